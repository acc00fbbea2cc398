//! The databases, and the one path by which they change.
//!
//! Handlers read through typed views and write through guards ([`Slot`] for a whole key, [`Writer`]
//! inside a value). A real change records its inverse in the journal and appends to the effects of the
//! current *unit*: one outermost command, transaction, script, expiry step or eviction, with a fixed clock.

mod arrivals;
mod compaction;
mod database;
mod effects;
mod eviction;
mod expiry;
mod hash;
mod hash_expiry;
mod journal;
mod list;
mod log;
mod pressure;
pub mod reclaim;
mod set;
mod slot;
mod slot_index;
mod snapshot;
pub mod stream;
mod string;
mod unit;
mod usage;
mod writer;
mod zset;

pub use arrivals::Arrivals;
pub use database::Database;
pub use effects::{Change, Class, Effect, Event};
pub use log::Log;
pub use pressure::{Budget, Excess};
pub use slot::Slot;
pub use slot_index::{SLOTS, hash_tag, key_slot};
pub use snapshot::Sink;
pub use unit::{Savepoint, Unit};
pub use usage::Usage;
pub use writer::Writer;

use crate::collections::table::{Item, Position};
use crate::value::{Entry, Type};

/// The key holds a value of another type.
#[derive(Debug)]
pub struct WrongType;

#[derive(Default)]
pub struct Counters {
    pub hits: u64,
    pub misses: u64,
    pub expired: u64,
    pub expired_fields: u64,
    pub evicted: u64,
    /// Nanoseconds for which memory was past its limit, without any spell that is still going on.
    pub excess_time: u64,
    pub compacted_bytes: u64,
}

pub struct Keyspace {
    databases: Vec<Database>,
    /// The database that keys refer to.
    pub selected: usize,
    pub unit: Unit,
    pub counters: Counters,
    sweeper: expiry::Sweeper,
    aging: usage::Aging,
    pub pool: eviction::Pool,
    pub compactor: compaction::Compactor,
    pub pressure: pressure::Pressure,
}

impl Keyspace {
    pub fn new(databases: usize) -> Self {
        Self {
            databases: std::iter::repeat_with(Database::default).take(databases).collect(),
            selected: 0,
            unit: Unit::default(),
            counters: Counters::default(),
            sweeper: expiry::Sweeper::default(),
            aging: usage::Aging::default(),
            pool: eviction::Pool::default(),
            compactor: compaction::Compactor::default(),
            pressure: pressure::Pressure::default(),
        }
    }

    /// An empty keyspace that stamps keys as this one does now.
    pub fn like(other: &Self) -> Self {
        let mut new = Self::new(other.databases.len());
        new.databases[0] = other.databases[0].emptied();
        new.unit.usage = other.unit.usage;
        new.unit.begin(other.unit.now_us());
        new
    }

    /// Has the first database, which must be empty, know the keys of each hash slot from now on.
    pub fn index_slots(&mut self) {
        self.databases[0].slots = Some(slot_index::SlotIndex::new());
    }

    /// The unit's clock, in milliseconds of Unix time.
    #[inline]
    pub fn now(&self) -> i64 {
        self.unit.now
    }

    /// Deadlines before this have passed. It is the clock, except while a log is replayed.
    #[inline]
    pub fn horizon(&self) -> i64 {
        self.unit.horizon
    }

    /// Whether a key that is given this deadline goes at once.
    #[inline]
    pub fn has_passed(&self, deadline: i64) -> bool {
        deadline <= self.unit.horizon
    }

    pub fn databases(&self) -> &[Database] {
        &self.databases
    }

    /// The selected database as stored, with the keys that have expired but are not removed yet.
    #[inline]
    pub fn current(&self) -> &Database {
        &self.databases[self.selected]
    }

    /// Looks a key up for a reader: counts a hit or miss, but not a use.
    #[inline]
    pub fn inspect(&mut self, key: &[u8]) -> Option<&Entry> {
        self.lookup(key).map(|position| &self.databases[self.selected].table[position])
    }

    /// Looks a key up for a reader, and counts that as a use of it.
    #[inline]
    pub fn entry(&mut self, key: &[u8]) -> Option<&Entry> {
        let position = self.lookup(key)?;
        let entry = &mut self.databases[self.selected].table[position];
        self.unit.note_use(entry);
        Some(entry)
    }

    /// Counts a use of a key, even for a caller who leaves none otherwise. Returns whether it exists.
    pub fn touch(&mut self, key: &[u8]) -> bool {
        let access = std::mem::replace(&mut self.unit.access, self.unit.usage.trace);
        let exists = self.entry(key).is_some();
        self.unit.access = access;
        exists
    }

    /// As [`Self::inspect`], with the unit that can read the entry's stamp.
    pub fn inspect_use(&mut self, key: &[u8]) -> Option<(&Entry, &Unit)> {
        self.lookup(key).map(|position| (&self.databases[self.selected].table[position], &self.unit))
    }

    #[inline(always)]
    fn lookup(&mut self, key: &[u8]) -> Option<Position> {
        let is_hidden = self.unit.keeps_expired && self.current().live(key, self.horizon()).is_none();
        let Some(Ok(position)) = (if is_hidden { None } else { Some(self.locate(self.selected, key)) })
        else {
            self.counters.misses += 1;
            self.unit.effects.push(self.selected, key, Change::Notice, Event::MISS);
            return None;
        };
        self.counters.hits += 1;
        Some(position)
    }

    #[inline]
    pub fn read<T: Type>(&mut self, key: &[u8]) -> Result<Option<T::View<'_>>, WrongType> {
        typed::<T>(self.entry(key))
    }

    /// Reads without counting or expiring, so that several views can be held at once. Call
    /// [`Self::read`] on each key first.
    #[inline]
    pub fn peek<T: Type>(&self, key: &[u8]) -> Result<Option<T::View<'_>>, WrongType> {
        typed::<T>(self.current().live(key, self.horizon()))
    }

    /// Opens a key, present or not, to be replaced, removed or given a deadline.
    #[inline(always)]
    pub fn slot<'a>(&'a mut self, key: &'a [u8]) -> Slot<'a> {
        self.slot_in(self.selected, key)
    }

    #[inline(always)]
    pub fn slot_in<'a>(&'a mut self, db: usize, key: &'a [u8]) -> Slot<'a> {
        let place = self.locate(db, key);
        Slot::new(&mut self.databases[db], &mut self.unit, db, key, place)
    }

    /// Opens a value to be changed. `event` names the change in keyspace notifications.
    #[inline]
    pub fn write<'a, T: Type>(
        &'a mut self,
        key: &'a [u8],
        event: &'static str,
    ) -> Result<Option<Writer<'a, T>>, WrongType> {
        let slot = self.slot(key);
        if slot.entry().is_some() { Writer::open(slot, event).map(Some) } else { Ok(None) }
    }

    /// As [`Self::write`], but a missing key is an empty value, which is kept only if it is changed.
    #[inline]
    pub fn write_or_create<'a, T: Type>(
        &'a mut self,
        key: &'a [u8],
        event: &'static str,
    ) -> Result<Writer<'a, T>, WrongType> {
        Writer::open(self.slot(key), event)
    }

    /// Stores a computed value over whatever its key held. An empty collection deletes the key.
    pub fn store(&mut self, key: &[u8], entry: Entry, event: Event) {
        debug_assert!(entry.key() == key);
        if entry.is_spent() {
            self.slot(key).remove(Event::DELETE);
        } else {
            self.slot(key).put(entry, event);
        }
    }

    /// Moves the value and deadline of `from`, which must exist, over `to`. Each is a database and a key.
    pub fn relocate(&mut self, from: (usize, &[u8]), to: (usize, &[u8]), events: [Event; 2]) {
        let mut target = self.slot_in(to.0, to.1);
        let old = target.entry().map(Entry::kind);
        target.vacate();
        let mut entry = self.slot_in(from.0, from.1).take();
        let (new, stamp) = (entry.kind(), entry.stamp());
        entry.rename(to.1);
        entry.set_stamp(self.unit.first_stamp());
        self.databases[to.0].put(entry);
        self.unit.journal.moved(from, to, stamp);
        self.unit.effects.push(to.0, to.1, Change::Notice, Event::NEW);
        self.unit.changed(from.0, from.1, events[0]);
        self.unit.changed(to.0, to.1, events[1]);
        self.unit.count_as_move();
        if !self.unit.effects.notices.is_empty() {
            self.slot_in(to.0, to.1).notify_overwrite(old, new);
        }
    }

    /// Adds an entry from a file, with no effects. Returns false if its key was there already.
    #[inline]
    pub fn load(&mut self, db: usize, mut entry: Entry) -> bool {
        entry.set_stamp(self.unit.first_stamp());
        self.databases[db].put(entry).is_none()
    }

    /// Empties one database.
    pub fn flush(&mut self, db: usize) {
        // An empty flush is still a write: it must reach the log and stop a plain SCRIPT KILL.
        self.unit.changes += self.databases[db].len().max(1) as u64;
        self.unit.effects.push_whole(Effect::Flushed(db));
        if self.databases[db].len() > 0 {
            let empty = self.databases[db].emptied();
            self.unit.journal.flushed(db, std::mem::replace(&mut self.databases[db], empty));
        }
    }

    pub fn swap(&mut self, first: usize, second: usize) {
        self.unit.changes += 1;
        if first != second {
            self.databases.swap(first, second);
            self.unit.journal.swapped(first, second);
            self.unit.effects.push_whole(Effect::Swapped(first, second));
        }
    }

    /// Any key of the selected database.
    pub fn random_key(&mut self) -> Option<Vec<u8>> {
        if self.unit.keeps_expired {
            let table = &self.current().table;
            let live = std::iter::from_fn(|| table.random())
                .take(100)
                .find(|entry| !entry.is_expired(self.horizon()));
            return live.map(|entry| entry.key().to_vec());
        }
        loop {
            let key = self.current().table.random()?.key().to_vec();
            if self.locate(self.selected, &key).is_ok() {
                return Some(key);
            }
        }
    }

    /// Where a walk over every key goes on, given where it does in `db`.
    fn walk_on(&self, db: usize, next: Option<u64>) -> Option<(usize, u64)> {
        let later = || (db + 1..self.databases.len()).find(|&db| self.databases[db].len() > 0);
        next.map(|hash| (db, hash)).or_else(|| Some((later()?, 0)))
    }

    /// Undoes everything since `savepoint`, which the journal must cover.
    pub fn roll_back(&mut self, savepoint: Savepoint) {
        self.unit.roll_back(savepoint, &mut self.databases);
    }

    /// The log of writes, if one is kept, for a command that would not repeat itself when replayed: it
    /// depends on the clock, on chance or on floating point. What the handler adds stands in its place.
    #[inline]
    pub fn log_instead(&mut self) -> Option<&mut Log> {
        self.unit.log.instead(self.selected)
    }
}

#[inline(always)]
fn typed<T: Type>(entry: Option<&Entry>) -> Result<Option<T::View<'_>>, WrongType> {
    match entry {
        Some(entry) if entry.is::<T>() => Ok(Some(entry.view::<T>())),
        Some(_) => Err(WrongType),
        None => Ok(None),
    }
}
