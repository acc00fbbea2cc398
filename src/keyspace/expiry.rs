//! Removing keys whose deadline has passed: when they are looked up, and by a background sweep.
//!
//! There is no separate index of deadlines. Each segment of a table knows the earliest one in it, and
//! each pointer whether its entry has one, so a sweep reads only entries with deadlines in segments where
//! something is due, and setting a deadline costs no memory beyond its eight bytes.

use super::hash_expiry::Names;
use super::{Change, Event, Keyspace};
use crate::collections::table::{Item, Position, Vacancy};

/// Where the sweep goes on.
#[derive(Default)]
pub(super) struct Sweeper {
    db: usize,
    hash: u64,
    /// Hashes that were found to have fields due, each with its database and where its own sweep goes on.
    /// They stay due in their tables, so one that moves meanwhile is found again.
    hashes: Vec<(usize, Vec<u8>, u64)>,
}

impl Sweeper {
    fn is_between_rounds(&self) -> bool {
        (self.db, self.hash) == (0, 0) && self.hashes.is_empty()
    }
}

/// What one step of the sweep found.
#[derive(Default)]
pub struct Swept {
    pub examined: usize,
    pub expired: usize,
    /// Whether the step reached the end of the last database.
    pub finished_round: bool,
}

impl Keyspace {
    /// Finds a key, removing it first if it has expired.
    #[inline]
    pub(super) fn locate(&mut self, db: usize, key: &[u8]) -> Result<Position, Vacancy> {
        let table = &self.databases[db].table;
        let position = table.find(key)?;
        if table[position].is_expired(self.unit.horizon) {
            self.expire(db, key, position)
        } else {
            Ok(position)
        }
    }

    /// Removes a key that a reader has found expired, if reads may remove anything.
    pub fn expire_key(&mut self, key: &[u8]) {
        if !self.unit.keeps_expired {
            let _ = self.locate(self.selected, key);
        }
    }

    #[inline(never)]
    fn expire(&mut self, db: usize, key: &[u8], position: Position) -> Result<Position, Vacancy> {
        self.unit.preserve(&mut self.databases[db], position);
        // Journaled like any write, so that an undone unit leaves nothing for the log to miss.
        self.unit.journal.replaced(db, self.databases[db].remove_at(position));
        self.unit.effects.push(db, key, Change::Expired, Event::EXPIRED);
        self.unit.log.removed(db, &[b"DEL", key]);
        self.counters.expired += 1;
        self.databases[db].table.find(key)
    }

    /// Sweeps on until one segment has had something due, or the round ends.
    pub fn sweep(&mut self) -> Swept {
        if let Some((db, key, from)) = self.sweeper.hashes.pop() {
            let (swept, next) = self.sweep_fields(db, &key, from);
            self.sweeper.hashes.extend(next.map(|from| (db, key, from)));
            return Swept { finished_round: self.sweeper.is_between_rounds(), ..swept };
        }
        loop {
            let (db, hash, mut keys) = (self.sweeper.db, self.sweeper.hash, Names::default());
            let sweep =
                self.databases[db].table.sweep(hash, self.unit.horizon, |entry| keys.push(entry.key()));
            let mut expired = 0;
            for key in keys.iter() {
                expired += 1;
                if let Ok(position) = self.locate(db, key) {
                    self.databases[db].table.reschedule(position);
                    self.sweeper.hashes.push((db, key.to_vec(), 0));
                }
            }
            (self.sweeper.db, self.sweeper.hash) = match sweep.next {
                Some(hash) => (db, hash),
                None => ((db + 1) % self.databases.len(), 0),
            };
            if sweep.examined > 0 || self.sweeper.is_between_rounds() {
                let finished_round = self.sweeper.is_between_rounds();
                return Swept { examined: sweep.examined, expired, finished_round };
            }
        }
    }
}
