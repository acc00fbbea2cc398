//! The work that no command asks for: expiry, eviction, statistics and the return of memory.

use std::time::Duration;

use super::Executor;
use crate::keyspace::reclaim;
use crate::memory;

/// The longest that one tick holds clients up, in nanoseconds. Each duty gets a step even so.
const SLICE: u64 = 1_000_000;
/// While much is left to do, ticks follow each other at this distance.
const URGENT_PAUSE: Duration = Duration::from_millis(1);
/// How long a page lies empty before it goes back to the system, and how often the resident size is read.
const REVIEW_PERIOD: u64 = 90_000_000;

impl Executor<'_> {
    /// Returns how long until the next tick is due.
    pub(super) fn tick(&mut self) -> Duration {
        let cx = &mut self.cx;
        cx.clock.synchronize();
        cx.stats.sample(cx.clock.read());
        cx.stats.peak_memory = cx.stats.peak_memory.max(memory::used());
        cx.couriers.close_idle(cx.clock.last());
        let period = Duration::from_micros(1_000_000 / cx.config.hz.clamp(1, 500));
        if self.is_occupied() {
            return period;
        }
        let cx = &mut self.cx;
        let ends = cx.clock.last() + SLICE;
        cx.tracking.trim(&mut cx.clients, cx.config.tracking_table_max_keys);
        let (may_expire, is_replica) = (cx.sweeps_expired && !cx.pause.is_on(), cx.replication.is_replica());
        if may_expire && is_replica {
            self.expire_own_keys();
        }
        let is_expiring = may_expire && !is_replica && self.expire_some(ends);
        let is_evicting = self.make_room_from_timer();
        self.begin_unit();
        while self.cx.db.age_stamps() && self.cx.clock.read() < ends {}
        let is_returning = self.return_memory(ends, is_expiring);
        if is_expiring || is_evicting || is_returning { URGENT_PAUSE } else { period }
    }

    /// Returns whether the sweep was cut short while over a tenth of the deadlines that it read had passed.
    fn expire_some(&mut self, ends: u64) -> bool {
        let (mut examined, mut expired) = (0, 0);
        loop {
            self.begin_unit();
            let swept = self.cx.db.sweep();
            self.commit();
            (examined, expired) = (examined + swept.examined, expired + swept.expired);
            if swept.finished_round {
                return false;
            }
            if self.cx.clock.read() >= ends {
                return expired * 10 > examined;
            }
        }
    }

    /// Hands empty pages to the system, and empties more by compaction. Returns whether there is much left.
    fn return_memory(&mut self, ends: u64, is_expiring: bool) -> bool {
        let cx = &mut self.cx;
        if cx.db.pressure.review_at <= cx.clock.last() {
            cx.db.pressure.review_at = cx.clock.last() + REVIEW_PERIOD;
            memory::maintain();
            cx.review_memory();
        }
        let is_collecting = memory::collect();
        while memory::return_some() {
            if cx.clock.read() >= ends {
                return true;
            }
        }
        // Pages that are emptying anyway need no help.
        if is_expiring || is_collecting || reclaim::pending() > 0 {
            return is_collecting;
        }
        while cx.db.compact().is_some() {
            if cx.clock.read() >= ends {
                return cx.db.pressure.is_swollen || cx.db.pressure.is_wasteful;
            }
        }
        false
    }
}
