//! The work that no command asks for: expiry, statistics and the return of memory.

use std::time::Duration;

use super::Executor;
use crate::memory;

/// The longest that one tick holds clients up, in nanoseconds.
const SLICE: u64 = 1_000_000;
/// While many keys are due, ticks follow each other at this distance.
const URGENT_PAUSE: Duration = Duration::from_millis(1);

impl Executor<'_> {
    /// Returns how long until the next tick is due.
    pub(super) fn tick(&mut self) -> Duration {
        let cx = &mut self.cx;
        cx.clock.synchronize();
        cx.stats.sample(cx.clock.read());
        cx.stats.peak_memory = cx.stats.peak_memory.max(memory::used());
        let period = Duration::from_micros(1_000_000 / cx.config.hz.clamp(1, 500));
        if self.is_occupied() {
            return period;
        }
        let cx = &mut self.cx;
        cx.tracking.trim(&mut cx.clients, cx.config.tracking_table_max_keys);
        if cx.sweeps_expired && !cx.pause.is_on() && self.expire_some() {
            return URGENT_PAUSE;
        }
        memory::maintain();
        period
    }

    /// Sweeps for one slice of time. Returns whether it was cut short while over a tenth of the deadlines
    /// that it read had passed.
    fn expire_some(&mut self) -> bool {
        let (started, mut examined, mut expired) = (self.cx.clock.last(), 0, 0);
        loop {
            self.begin_unit();
            let swept = self.cx.db.sweep();
            self.commit();
            (examined, expired) = (examined + swept.examined, expired + swept.expired);
            if swept.finished_round {
                return false;
            }
            if self.cx.clock.read() - started >= SLICE {
                return expired * 10 > examined;
            }
        }
    }
}
