//! How saving and loading stand, as the engine, the commands and INFO need to know it.

use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;

use super::aof::{Aof, Manifest};
use super::files::Locks;
use crate::client::Doorbell;
use crate::config::{Config, Fsync};

pub enum Purpose {
    /// The RDB file, as of this many changes.
    Save { changes: u64 },
    /// A new base for the append-only file, which this manifest lists.
    Rewrite(Manifest),
    /// A full sync of replicas.
    Sync,
}

/// The one snapshot that is being captured or written.
pub struct Job {
    pub purpose: Purpose,
    pub thread: JoinHandle<io::Result<u64>>,
    /// Unix seconds.
    pub started: i64,
}

/// The record of one kind of job.
#[derive(Default)]
pub struct History {
    pub is_scheduled: bool,
    pub successes: u64,
    /// How many attempts in a row have failed.
    pub failures: u64,
    /// When the latest attempt ended, in Unix seconds.
    pub ended: i64,
    pub last_seconds: Option<i64>,
}

impl History {
    pub fn record(&mut self, started: i64, now: i64, succeeded: bool) {
        (self.ended, self.last_seconds) = (now, Some(now - started));
        self.successes += u64::from(succeeded);
        self.failures = if succeeded { 0 } else { self.failures + 1 };
    }

    /// Whether enough time has passed since a failure to try again unasked.
    pub fn may_retry(&self, now: i64) -> bool {
        self.failures == 0 || now.abs_diff(self.ended) > self.failures.min(5)
    }
}

/// The positions in the log that a client's replies depend on.
#[derive(Clone, Copy, Default)]
pub struct Hold {
    /// After its own last write.
    pub written: u64,
    /// After anyone's, which it may have read.
    pub seen: u64,
}

/// How far the log is as safe as the settings ask.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Release {
    position: u64,
    is_stuck: bool,
}

impl Release {
    /// Whether replies may leave. A failed disk does not stop those who only read.
    #[inline]
    pub fn covers(self, hold: Hold) -> bool {
        self.position >= if self.is_stuck { hold.written } else { hold.seen }
    }
}

pub struct Loading {
    /// Unix milliseconds.
    pub started: i64,
    pub total_bytes: u64,
    pub loaded_bytes: u64,
}

#[derive(Default)]
pub struct Persistence {
    pub job: Option<Job>,
    pub saves: History,
    pub rewrites: History,
    /// When the RDB file last matched the data, in Unix seconds and as a count of changes.
    pub saved_at: i64,
    pub saved_changes: u64,
    pub aof: Option<Aof>,
    /// How many bytes have ever been logged. A *position* is a value of this.
    pub logged: u64,
    /// Whether some client may be in WAITAOF.
    pub is_awaited: bool,
    pub loading: Option<Loading>,
    pub keys_loaded: u64,
    pub keys_expired_on_load: u64,
    pub locks: Locks,
    /// Calls the engine to the disk's business.
    pub bell: Option<Arc<Doorbell>>,
}

impl Persistence {
    #[inline]
    pub fn ring(&self) {
        self.bell.iter().for_each(|bell| bell.ring());
    }

    pub fn is_saving(&self) -> bool {
        matches!(self.job, Some(Job { purpose: Purpose::Save { .. } | Purpose::Sync, .. }))
    }

    pub fn is_rewriting(&self) -> bool {
        matches!(self.job, Some(Job { purpose: Purpose::Rewrite(_), .. }))
    }

    pub fn release(&self, config: &Config) -> Release {
        match &self.aof {
            Some(aof) if config.appendfsync == Fsync::Always => {
                Release { position: aof.synced(), is_stuck: aof.fault().is_some() }
            }
            // If the write failed it is tried again, and new writes are refused meanwhile.
            _ => Release { position: self.logged, is_stuck: false },
        }
    }

    /// Why writes are refused, if they are.
    #[inline]
    pub fn refusal(&self, config: &Config) -> Option<String> {
        if self.saves.failures > 0 && config.stop_writes_on_bgsave_error && !config.save.is_empty() {
            let text = "MISCONF Redis is configured to save RDB snapshots, but it's currently unable to persist to \
                disk. Commands that may modify the data set are disabled, because this instance is configured to \
                report errors during writes if RDB snapshotting fails (stop-writes-on-bgsave-error option). Please \
                check the Redis logs for details about the RDB error.";
            return Some(text.into());
        }
        Some(format!("MISCONF Errors writing to the AOF file: {}", self.aof.as_ref()?.fault()?))
    }
}
