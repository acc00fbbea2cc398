//! The log, whose level can change while the server runs.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use tracing::Level;
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::prelude::*;

use crate::config::LogLevel;

static LEVEL: AtomicU8 = AtomicU8::new(LogLevel::Notice as u8);

pub fn set_level(level: LogLevel) {
    LEVEL.store(level as u8, Relaxed);
}

pub fn start() {
    let filter = dynamic_filter_fn(|event, _| {
        let level = match *event.level() {
            Level::TRACE => LogLevel::Debug,
            Level::DEBUG => LogLevel::Verbose,
            Level::INFO => LogLevel::Notice,
            _ => LogLevel::Warning,
        };
        level as u8 >= LEVEL.load(Relaxed)
    });
    // A closed standard output must not take the server down with it.
    let lines = tracing_subscriber::fmt::layer().with_target(false).log_internal_errors(false);
    tracing_subscriber::registry().with(lines.with_filter(filter)).init();
}
