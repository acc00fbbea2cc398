//! Removing keys whose deadline has passed: when they are looked up, and by a background sweep.
//!
//! There is no separate index of deadlines. Each segment of a table knows the earliest one in it, and
//! each pointer whether its entry has one, so a sweep reads only entries with deadlines in segments where
//! something is due, and setting a deadline costs no memory beyond its eight bytes.

use super::{Change, Event, Keyspace};
use crate::collections::table::{Item, Position, Vacancy};

/// Where the sweep goes on.
#[derive(Default)]
pub(super) struct Sweeper {
    db: usize,
    hash: u64,
}

/// What one step of the sweep found.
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

    #[inline(never)]
    fn expire(&mut self, db: usize, key: &[u8], position: Position) -> Result<Position, Vacancy> {
        self.unit.preserve(&mut self.databases[db], position);
        // Journaled like any write, so that an undone unit leaves nothing for the log to miss.
        self.unit.journal.replaced(db, self.databases[db].remove_at(position));
        self.unit.effects.push(db, key, Change::Expired, Event::EXPIRED);
        self.unit.log.expired(db, key);
        self.counters.expired += 1;
        self.databases[db].table.find(key)
    }

    /// Sweeps on until one segment has had something due, or the round ends.
    pub fn sweep(&mut self) -> Swept {
        loop {
            let Sweeper { db, hash } = self.sweeper;
            let (mut keys, mut ends) = (Vec::new(), Vec::new());
            let sweep = self.databases[db].table.sweep(hash, self.unit.horizon, |entry| {
                keys.extend_from_slice(entry.key());
                ends.push(keys.len());
            });
            let mut start = 0;
            for &end in &ends {
                let _ = self.locate(db, &keys[std::mem::replace(&mut start, end)..end]);
            }
            self.sweeper = match sweep.next {
                Some(hash) => Sweeper { db, hash },
                None => Sweeper { db: (db + 1) % self.databases.len(), hash: 0 },
            };
            let finished_round = sweep.next.is_none() && self.sweeper.db == 0;
            if sweep.examined > 0 || finished_round {
                return Swept { examined: sweep.examined, expired: ends.len(), finished_round };
            }
        }
    }
}
