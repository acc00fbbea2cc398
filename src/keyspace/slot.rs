//! The guard for changes to a whole key.

use super::{Change, Database, Event, Unit};
use crate::collections::table::{Position, Vacancy};
use crate::value::Entry;

/// A key that has been looked up once, and may be absent.
pub struct Slot<'a> {
    pub(super) database: &'a mut Database,
    pub(super) unit: &'a mut Unit,
    pub(super) db: usize,
    pub(super) key: &'a [u8],
    pub(super) place: Result<Position, Vacancy>,
}

impl<'a> Slot<'a> {
    #[inline(always)]
    pub(super) fn new(
        database: &'a mut Database,
        unit: &'a mut Unit,
        db: usize,
        key: &'a [u8],
        place: Result<Position, Vacancy>,
    ) -> Self {
        if let Ok(position) = place {
            unit.preserve(database, position);
            if let Some(access) = unit.access {
                database.table[position].set_access(access);
            }
        }
        Self { database, unit, db, key, place }
    }

    #[inline(always)]
    pub fn entry(&self) -> Option<&Entry> {
        self.place.ok().map(|position| &self.database.table[position])
    }

    /// Stores `entry`, which has this slot's key, in place of any old value and deadline.
    #[inline]
    pub fn put(&mut self, mut entry: Entry, event: Event) {
        entry.set_access(self.unit.second());
        match self.place {
            Ok(position) => {
                self.notify_overwrite(&entry);
                self.unit.journal.replaced(self.db, self.database.replace(position, entry));
            }
            Err(vacancy) => {
                self.place = Ok(self.database.insert(vacancy, entry));
                self.created();
            }
        }
        self.unit.changed(self.db, self.key, event);
    }

    #[inline(always)]
    fn notify_overwrite(&mut self, new: &Entry) {
        if !self.unit.effects.notices.is_empty() {
            self.notify(Event::OVERWRITTEN);
            if self.entry().is_some_and(|old| old.kind() != new.kind()) {
                self.notify(Event::TYPE_CHANGED);
            }
        }
    }

    #[inline]
    pub(super) fn created(&mut self) {
        self.unit.journal.created(self.db, self.key);
        self.notify(Event::NEW);
    }

    /// Returns whether there was a key to remove.
    #[inline]
    pub fn remove(mut self, event: Event) -> bool {
        let existed = self.vacate();
        if existed {
            self.unit.changed(self.db, self.key, event);
        }
        existed
    }

    /// Removes the key with no effect of its own. The slot must not be used afterwards.
    #[inline]
    pub(super) fn vacate(&mut self) -> bool {
        let Ok(position) = self.place else { return false };
        self.unit.journal.replaced(self.db, self.database.remove_at(position));
        true
    }

    /// Removes the key, which must exist, and leaves the journal to the caller.
    pub(super) fn take(self) -> Entry {
        self.database.remove_at(self.place.ok().expect("the key exists"))
    }

    /// Does nothing to a missing key.
    #[inline]
    pub fn set_deadline(&mut self, deadline: Option<i64>, event: Event) {
        if let Ok(position) = self.place {
            self.unit.journal.deadline(self.db, &self.database.table[position]);
            self.database.set_deadline(position, deadline);
            self.unit.changed(self.db, self.key, event);
        }
    }

    /// Makes a key that was just stored look as if it had not been used for this long.
    pub fn set_idle(&mut self, seconds: u32) {
        if let Ok(position) = self.place {
            self.database.table[position]
                .set_access(self.unit.second().wrapping_sub(seconds.min((1 << 24) - 1)));
        }
    }

    /// Adds a keyspace notification to those of the changes themselves.
    #[inline]
    pub fn notify(&mut self, event: Event) {
        self.unit.effects.push(self.db, self.key, Change::Notice, event);
    }
}
