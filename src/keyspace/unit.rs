//! The state of the running unit: its clock, journal, effects and log.

use super::effects::Effects;
use super::journal::{self, Journal};
use super::usage::{Trace, Usage};
use super::{Change, Database, Event, Log, Sink, log};

#[derive(Default)]
pub struct Unit {
    /// The frozen clock, in microseconds and milliseconds of Unix time.
    now_us: i64,
    pub(super) now: i64,
    /// Deadlines before this have passed.
    pub(super) horizon: i64,
    pub usage: Usage,
    /// What a use leaves on a key, unless the caller or the policy leaves keys alone.
    pub(super) access: Option<Trace>,
    /// Whether reads leave expired keys in place, hidden, because writes are paused or this is a replica.
    pub keeps_expired: bool,
    /// Writes since the server started, not counting expiry.
    pub changes: u64,
    pub effects: Effects,
    pub log: Log,
    pub(super) journal: Journal,
    /// Present while a snapshot runs.
    pub(super) sink: Option<Box<dyn Sink>>,
}

/// A point in a unit that it can be rolled back to.
#[derive(Clone, Copy)]
pub struct Savepoint {
    changes: u64,
    effects: (usize, usize),
    log: log::Mark,
    journal: journal::Mark,
}

impl Unit {
    /// Fixes the clock for a new unit.
    #[inline]
    pub fn begin(&mut self, now_us: i64) {
        (self.now_us, self.now) = (now_us, now_us / 1000);
        self.horizon = self.now;
        self.access = self.usage.trace;
    }

    /// Lets nothing expire in this unit. A log that is being replayed says itself what expired, and when.
    pub fn suspend_expiry(&mut self) {
        self.horizon = i64::MIN;
    }

    pub fn leave_access_times(&mut self) {
        self.access = None;
    }

    pub fn now_us(&self) -> i64 {
        self.now_us
    }

    #[inline(always)]
    pub(super) fn changed(&mut self, db: usize, key: &[u8], event: Event) {
        self.changes += 1;
        self.effects.push(db, key, Change::Written, event);
    }

    /// Has the last two changes count as one, since they moved something from one key to another.
    pub fn count_as_move(&mut self) {
        self.changes -= 1;
    }

    /// Keeps a journal from here until [`Self::close_journal`].
    #[inline]
    pub fn savepoint(&mut self) -> Savepoint {
        let (effects, log) = (self.effects.mark(), self.log.mark());
        Savepoint { changes: self.changes, effects, log, journal: self.journal.mark() }
    }

    pub fn has_journal(&self) -> bool {
        self.journal.is_kept()
    }

    /// The memory that is held only so that the unit can still be undone.
    #[inline]
    pub fn journal_cost(&self) -> usize {
        self.journal.cost() + self.effects.size()
    }

    /// The memory of the journal and the effects, which the unit's end frees or leaves to the next.
    pub fn footprint(&mut self) -> usize {
        self.journal.footprint() + self.effects.footprint()
    }

    /// Makes the changes so far final. Earlier savepoints must not be used again.
    #[inline]
    pub fn close_journal(&mut self) {
        self.journal.close();
    }

    pub(super) fn roll_back(&mut self, savepoint: Savepoint, databases: &mut [Database]) {
        self.journal.roll_back(savepoint.journal, databases);
        self.effects.truncate(savepoint.effects);
        self.log.truncate(savepoint.log);
        self.changes = savepoint.changes;
    }
}
