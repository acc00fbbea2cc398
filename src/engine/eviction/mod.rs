//! Keeping to `maxmemory`, between units.
//!
//! Before each command, keys are evicted until the memory that counts is within the limit. A bout that
//! outlasts its slice of time goes on from the timer, and commands are admitted meanwhile, up to a ceiling
//! a little above where the bout has got to. The same goes while memory is being freed in the background,
//! when nothing is evicted at all: nobody knows yet whether that is needed.

#[cfg(test)]
mod tests;

use super::Executor;
use crate::client::Replies;
use crate::config::eviction::Policy;
use crate::keyspace::{Excess, reclaim};
use crate::memory;

/// The ceiling is this share of the limit above the memory in use.
const HEADROOM_SHARE: usize = 32;
/// A slice evicts at least this many keys, and reads the clock once for so many.
const FEWEST_STEPS: usize = 16;
/// Compaction looks at this many bytes for each that is evicted, while the resident size is too large. A
/// round then ends before that size has grown by more than this share.
const COMPACTION_PACE: usize = 24;
/// The longest that one command waits for compaction, in nanoseconds.
const COMPACTION_SLICE: u64 = 2_000_000;

#[derive(PartialEq)]
enum Room {
    Enough,
    /// There may be enough once more has been evicted or freed.
    Coming,
    None,
}

impl Executor<'_> {
    /// Frees what the policy allows, and notes whether memory is still past the limit.
    #[inline]
    pub(super) fn make_room(&mut self) {
        if self.cx.config.eviction.maxmemory > 0 {
            self.make_room_for_command();
        }
    }

    #[inline(never)]
    fn make_room_for_command(&mut self) {
        let cx = &mut self.cx;
        let is_left_to_timer = match cx.db.pressure.excess {
            None => memory::used() <= cx.config.eviction.maxmemory,
            Some(excess) => cx.clock.last() < excess.rests_until && cx.counted_memory() <= excess.ceiling,
        };
        if is_left_to_timer {
            cx.is_out_of_memory = false;
            return;
        }
        self.cx.is_out_of_memory = self.evict_for_a_slice() == Room::None;
        // A client that caches keys must hear of an eviction before a reply that may bring the key back.
        if self.cx.client().session.replies == Replies::On {
            self.collect_outbox();
        }
    }

    /// Returns whether the timer should come back soon.
    pub(super) fn make_room_from_timer(&mut self) -> bool {
        self.evict_for_a_slice() == Room::Coming
    }

    fn evict_for_a_slice(&mut self) -> Room {
        let (cx, is_freeing) = (&mut self.cx, reclaim::is_freeing());
        let (limit, level, started) = (cx.config.eviction.maxmemory, cx.counted_memory(), cx.clock.last());
        if !cx.keeps_to_limit() || level <= limit {
            cx.end_excess();
            return Room::Enough;
        }
        let headroom = limit / HEADROOM_SHARE;
        let mut excess =
            cx.db.pressure.excess.unwrap_or(Excess { since: started, ceiling: usize::MAX, rests_until: 0 });
        excess.ceiling = excess.ceiling.clamp(limit + headroom, level + headroom);

        let room = self.evict_down(level, excess.ceiling, is_freeing);
        self.pace_compaction();

        let (now, cx) = (self.cx.clock.read(), &mut self.cx);
        excess.ceiling = excess.ceiling.min(cx.counted_memory() + headroom);
        excess.rests_until = if room == Room::Coming { now + (now - started) } else { 0 };
        cx.db.pressure.excess = Some(excess);
        if room == Room::Enough {
            cx.end_excess();
        }
        let milliseconds = (now - started) / 1_000_000;
        if (1..=milliseconds).contains(&cx.config.latency_monitor_threshold) {
            let spikes = cx.slow.spikes.entry("eviction-cycle").or_default();
            spikes.record(cx.clock.unix_us() / 1_000_000, milliseconds);
        }
        room
    }

    /// `level` is the memory that counts. It follows only what the evictions free, since the messages about
    /// them may take more than that, and evicting for their sake would never end.
    fn evict_down(&mut self, mut level: usize, ceiling: usize, mut is_freeing: bool) -> Room {
        let settings = self.cx.config.eviction.clone();
        let (ends, mut steps) = (self.cx.clock.last().saturating_add(settings.slice()), 0);
        while level > settings.maxmemory {
            if is_freeing {
                std::thread::yield_now();
                is_freeing = reclaim::is_freeing();
                level = self.cx.counted_memory();
            } else {
                // A waiter that an eviction woke may have changed what is allowed.
                let (Policy::Evict(among, order), true) = (settings.policy, self.cx.keeps_to_limit()) else {
                    return Room::None;
                };
                self.begin_unit();
                let before = memory::used();
                if !self.cx.db.evict(among, order, settings.samples) {
                    return Room::None;
                }
                is_freeing = reclaim::pending() > 0 || memory::has_uncollected();
                let freed = before.saturating_sub(memory::used());
                level = level.saturating_sub(freed);
                self.cx.db.pressure.unchecked += freed;
                self.commit();
            }
            steps += 1;
            let may_stop = steps % FEWEST_STEPS == 0 && (settings.maxmemory + 1..=ceiling).contains(&level);
            if may_stop && self.cx.clock.read() >= ends {
                return Room::Coming;
            }
        }
        Room::Enough
    }

    /// When the sizes of values drift, the holes that evicted keys leave do not fit the new ones, and the
    /// process grows as fast as clients write. The timer alone could not keep up, so they do their share.
    fn pace_compaction(&mut self) {
        let cx = &mut self.cx;
        let limit = cx.config.eviction.maxmemory;
        if cx.db.pressure.unchecked >= (limit / 256).max(256 << 10) {
            let evicted = std::mem::take(&mut cx.db.pressure.unchecked);
            cx.review_memory();
            let is_owed = cx.db.pressure.is_swollen && cx.db.compactor.is_running();
            let owed = cx.db.pressure.compaction_owed + evicted * COMPACTION_PACE;
            cx.db.pressure.compaction_owed = if is_owed { owed.min(limit) } else { 0 };
            if cx.db.pressure.is_swollen {
                memory::purge_soon();
            }
        }
        if !cx.db.pressure.is_swollen {
            return;
        }
        memory::return_some();
        let ends = cx.clock.read() + COMPACTION_SLICE;
        // A step at a time, unless commands come too seldom for that.
        while cx.db.pressure.compaction_owed > 0 {
            let seen = cx.db.compact().unwrap_or(usize::MAX);
            cx.db.pressure.compaction_owed = cx.db.pressure.compaction_owed.saturating_sub(seen);
            if cx.db.pressure.compaction_owed < limit / 8 || cx.clock.read() >= ends {
                break;
            }
        }
    }
}
