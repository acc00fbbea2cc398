//! The process as a service: going into the background, the pid file, and telling systemd how things stand.
//!
//! The calls come in this order: [`start`], [`listening`], [`ready`], [`stop`].

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::sync::OnceLock;

use nix::unistd::{daemon, dup2_stderr, dup2_stdin, dup2_stdout};
use sd_notify::NotifyState;

use crate::config::Config;
use crate::logging;

const DAEMON_PID_FILE: &str = "/var/run/redis.pid";

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Foreground,
    Daemon,
    Systemd,
}

static MODE: OnceLock<Mode> = OnceLock::new();
/// Set once this process has written it.
static PID_FILE: OnceLock<PathBuf> = OnceLock::new();

fn is(mode: Mode) -> bool {
    MODE.get() == Some(&mode)
}

/// Enters `dir`, opens the log and detaches. It may fork, so no thread may have been started.
pub fn start(config: &Config) -> Result<(), String> {
    let settings = &config.process;
    config.take_over_process()?;
    logging::set_level(config.loglevel);
    logging::start(settings)?;
    MODE.get_or_init(|| match std::env::var_os("NOTIFY_SOCKET") {
        Some(_) if settings.supervised != "no" => Mode::Systemd,
        _ if settings.daemonize => Mode::Daemon,
        _ => Mode::Foreground,
    });
    if settings.supervised == "systemd" && !is(Mode::Systemd) {
        tracing::warn!("supervised is systemd, but NOTIFY_SOCKET is not set");
    }
    if is(Mode::Daemon) {
        detach().map_err(|error| format!("cannot daemonize: {error}"))?;
    }
    if let Err(cause) = config.apply_to_process() {
        tracing::warn!("{cause}");
    }
    Ok(())
}

fn nowhere() -> io::Result<File> {
    File::options().read(true).write(true).open("/dev/null")
}

/// Standard error stays until the server is ready, so that whoever started it learns of a failure.
fn detach() -> io::Result<()> {
    daemon(true, true)?;
    dup2_stdin(nowhere()?)?;
    Ok(dup2_stdout(nowhere()?)?)
}

/// Writes the pid file. A second server that fails to get the port thus leaves the first one's alone.
pub fn listening(config: &Config) {
    notify(&[NotifyState::Status("Loading the data")]);
    let path = match &*config.process.pidfile {
        "" if is(Mode::Daemon) => DAEMON_PID_FILE.into(),
        "" => return,
        path => config.dir.join(path),
    };
    // Stock files name a folder that only root may write to, so this is no reason to stop.
    match fs::write(&path, format!("{}\n", std::process::id())) {
        Ok(()) => drop(PID_FILE.set(path)),
        Err(error) => tracing::warn!("cannot write the pid file {}: {error}", path.display()),
    }
}

/// The data has been loaded.
pub fn ready() {
    notify(&[NotifyState::Status("Ready to accept connections"), NotifyState::Ready]);
    if is(Mode::Daemon)
        && let Err(error) = nowhere().and_then(|null| Ok(dup2_stderr(null)?))
    {
        tracing::warn!("cannot close standard error: {error}");
    }
}

pub fn stop() {
    notify(&[NotifyState::Stopping]);
    if let Some(Err(error)) = PID_FILE.get().map(fs::remove_file) {
        tracing::warn!("cannot remove the pid file: {error}");
    }
}

fn notify(states: &[NotifyState]) {
    if is(Mode::Systemd)
        && let Err(error) = sd_notify::notify(states)
    {
        tracing::warn!("cannot notify systemd: {error}");
    }
}
