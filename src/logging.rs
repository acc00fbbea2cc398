//! The log: Redis's lines, on standard output or in a file, and in syslog. One event is always one line.

use std::ffi::CString;
use std::fmt::{Debug, Write as _};
use std::fs::File;
use std::io::{self, Write};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use chrono::{DateTime, FixedOffset, Local, SecondsFormat};
use syslog_tracing::{Options, Syslog};
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;

use crate::config::LogLevel;
use crate::config::process::{LogFormat, Process, TimeFormat};

type Style = (LogFormat, TimeFormat);

static LEVEL: AtomicU8 = AtomicU8::new(LogLevel::Notice as u8);
static STYLE: Mutex<Style> = Mutex::new((LogFormat::Legacy, TimeFormat::Legacy));

pub fn set_level(level: LogLevel) {
    LEVEL.store(level as u8, Relaxed);
}

pub fn set_style(settings: &Process) {
    *STYLE.lock().expect("no holder panics") = (settings.log_format, settings.time_format);
}

/// Fails if the file cannot be written.
pub fn start(settings: &Process) -> Result<(), String> {
    set_style(settings);
    let ident =
        CString::new(&*settings.syslog_ident).map_err(|error| format!("bad syslog-ident: {error}"))?;
    let syslog =
        settings.syslog_enabled.then(|| Syslog::new(ident, Options::LOG_PID, settings.syslog_facility));
    let log = Log { file: settings.logfile.clone(), syslog: syslog.flatten() };
    log.write("").map_err(|error| format!("cannot open the log file {}: {error}", log.file))?;
    let filter = dynamic_filter_fn(|event, _| level_of(*event.level()).0 as u8 >= LEVEL.load(Relaxed));
    tracing_subscriber::registry().with(log.with_filter(filter)).init();
    Ok(())
}

/// With its name, and the mark of its lines.
fn level_of(level: Level) -> (LogLevel, &'static str, char) {
    match level {
        Level::TRACE => (LogLevel::Debug, "debug", '.'),
        Level::DEBUG => (LogLevel::Verbose, "verbose", '-'),
        Level::INFO => (LogLevel::Notice, "notice", '*'),
        _ => (LogLevel::Warning, "warning", '#'),
    }
}

struct Log {
    /// Empty for standard output.
    file: String,
    syslog: Option<Syslog>,
}

impl Log {
    fn write(&self, line: &str) -> io::Result<()> {
        if self.file.is_empty() {
            return io::stdout().write_all(line.as_bytes());
        }
        // Opened for every line, so that it can be rotated with no signal.
        File::options().append(true).create(true).open(&self.file)?.write_all(line.as_bytes())
    }
}

impl<S: Subscriber> Layer<S> for Log {
    fn on_event(&self, event: &Event, _: Context<S>) {
        let mut message = String::new();
        event.record(&mut |_: &Field, value: &dyn Debug| write!(message, "{value:?}").unwrap_or_default());
        let (message, style) = (on_one_line(&message), *STYLE.lock().expect("no holder panics"));
        // A full disk or a closed standard output must not take the server down with it.
        let _ = self.write(&line(
            style,
            std::process::id(),
            Local::now().into(),
            *event.metadata().level(),
            &message,
        ));
        if let Some(syslog) = &self.syslog {
            let _ = syslog.make_writer_for(event.metadata()).write_all(message.as_bytes());
        }
    }
}

/// Escapes whatever could end a line or steer a terminal.
fn on_one_line(message: &str) -> String {
    let mut text = String::with_capacity(message.len());
    for character in message.chars() {
        if character.is_control() || matches!(character, '\u{2028}' | '\u{2029}') {
            text.extend(character.escape_default());
        } else {
            text.push(character);
        }
    }
    text
}

fn line(style: Style, pid: u32, now: DateTime<FixedOffset>, level: Level, message: &str) -> String {
    let (_, level, mark) = level_of(level);
    let time = match style.1 {
        TimeFormat::Legacy => now.format("%d %b %Y %H:%M:%S%.3f").to_string(),
        TimeFormat::Iso8601 => now.to_rfc3339_opts(SecondsFormat::Millis, false),
        TimeFormat::Milliseconds => now.timestamp_millis().to_string(),
    };
    let quoted = || message.replace('\\', "\\\\").replace('"', "\\\"");
    let line = match style.0 {
        LogFormat::Legacy => format!("{pid}:M {time} {mark} {message}"),
        LogFormat::Logfmt => {
            format!(r#"pid={pid} role=primary timestamp="{time}" level={level} message="{}""#, quoted())
        }
        LogFormat::Json => format!(
            r#"{{"pid":{pid},"role":"primary","timestamp":"{time}","level":"{level}","message":"{}"}}"#,
            quoted()
        ),
    };
    line + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_stays_inside_its_line_in_every_format() {
        let now = DateTime::parse_from_rfc3339("2026-03-04T05:06:07.089+01:00").unwrap();
        let print = |style| line(style, 7, now, Level::WARN, &on_one_line("é\"\n\x1b"));
        assert_eq!(print(Default::default()), "7:M 04 Mar 2026 05:06:07.089 # é\"\\n\\u{1b}\n");
        assert_eq!(
            print((LogFormat::Logfmt, TimeFormat::Iso8601)).trim_end(),
            r#"pid=7 role=primary timestamp="2026-03-04T05:06:07.089+01:00" level=warning message="é\"\\n\\u{1b}""#
        );
        assert_eq!(
            print((LogFormat::Json, TimeFormat::Milliseconds)).trim_end(),
            r#"{"pid":7,"role":"primary","timestamp":"1772597167089","level":"warning","message":"é\"\\n\\u{1b}"}"#
        );
    }
}
