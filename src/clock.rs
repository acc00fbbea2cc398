//! The source of time, which the engine is given so that tests can set it.

use std::time::{SystemTime, UNIX_EPOCH};
#[cfg(any(test, fuzzing))]
use std::{cell::Cell, rc::Rc};

/// A monotonic clock that is cheap enough to read for every command, tied to Unix time.
pub struct Clock {
    source: Source,
    /// The latest reading, in nanoseconds.
    last: u64,
    /// Unix time at reading 0, in microseconds.
    epoch_us: i64,
}

enum Source {
    System {
        counter: quanta::Clock,
        start: u64,
    },
    #[cfg(any(test, fuzzing))]
    Manual {
        now: Rc<Cell<u64>>,
        step: u64,
    },
}

impl Clock {
    pub fn system() -> Self {
        let counter = quanta::Clock::new();
        let mut clock =
            Self { source: Source::System { start: counter.raw(), counter }, last: 0, epoch_us: 0 };
        clock.synchronize();
        clock
    }

    /// A clock that shows `now` nanoseconds after `epoch_us`, and moves on by `step` at each reading.
    #[cfg(any(test, fuzzing))]
    pub fn manual(epoch_us: i64, now: Rc<Cell<u64>>, step: u64) -> Self {
        Self { source: Source::Manual { now, step }, last: 0, epoch_us }
    }

    /// Nanoseconds since the clock was made.
    #[inline]
    pub fn read(&mut self) -> u64 {
        let now = match &self.source {
            Source::System { counter, start } => counter.delta_as_nanos(*start, counter.raw()),
            #[cfg(any(test, fuzzing))]
            Source::Manual { now, step } => now.replace(now.get() + step),
        };
        self.last = self.last.max(now);
        self.last
    }

    /// What [`Self::read`] last returned.
    #[inline]
    pub fn last(&self) -> u64 {
        self.last
    }

    /// The last reading in microseconds of Unix time.
    #[inline]
    pub fn unix_us(&self) -> i64 {
        self.epoch_us + (self.last / 1000) as i64
    }

    /// Follows the system's wall clock. Drift of under a millisecond is not followed backwards, so that
    /// time does not stutter.
    pub fn synchronize(&mut self) {
        if matches!(self.source, Source::System { .. }) {
            let wall = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as i64;
            let epoch_us = wall - (self.read() / 1000) as i64;
            if !(self.epoch_us - 1000..self.epoch_us).contains(&epoch_us) {
                self.epoch_us = epoch_us;
            }
        }
    }
}
