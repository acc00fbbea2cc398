//! A consumer group: how far it has read, and which entries its consumers have not acknowledged.
//!
//! Each pending id is in the group's list and in that of its one owner.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use super::Id;

#[derive(Clone, Default)]
pub struct Group {
    pub cursor: Cursor,
    pending: BTreeMap<Id, Pending>,
    consumers: BTreeMap<Arc<[u8]>, Consumer>,
    /// The pending ids by time of delivery. Few groups need it, so it is built on first use.
    by_time: OnceLock<BTreeSet<(i64, Id)>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Cursor {
    /// The last id that was delivered.
    pub last: Id,
    /// How many entries the stream had up to that id, if that is known.
    pub read: Option<i64>,
}

#[derive(Clone)]
pub struct Pending {
    pub owner: Arc<[u8]>,
    pub delivery: Delivery,
}

#[derive(Clone, Copy)]
pub struct Delivery {
    /// Unix milliseconds.
    pub time: i64,
    pub count: i64,
}

impl Delivery {
    pub fn idle(self, now: i64) -> i64 {
        now.saturating_sub(self.time).max(0)
    }
}

#[derive(Clone)]
pub struct Consumer {
    pub times: Times,
    pub pending: BTreeSet<Id>,
}

/// Unix milliseconds.
#[derive(Clone, Copy, PartialEq)]
pub struct Times {
    /// The last attempt to read or claim.
    pub seen: i64,
    /// The last one that got something, or [`Times::NEVER`].
    pub active: i64,
}

impl Times {
    pub const NEVER: i64 = -1;
}

impl Group {
    pub fn new(cursor: Cursor) -> Self {
        Self { cursor, ..Self::default() }
    }

    pub fn pending(&self) -> &BTreeMap<Id, Pending> {
        &self.pending
    }

    pub fn consumers(&self) -> &BTreeMap<Arc<[u8]>, Consumer> {
        &self.consumers
    }

    /// The pending entries, longest idle first.
    pub fn pending_by_time(&self) -> impl Iterator<Item = (Id, Delivery)> {
        let build = || self.pending.iter().map(|(id, pending)| (pending.delivery.time, *id)).collect();
        self.by_time.get_or_init(build).iter().map(|(_, id)| (*id, self.pending[id].delivery))
    }

    /// Creates the consumer if need be. Returns the times that it had.
    pub fn set_consumer(&mut self, name: &[u8], times: Times) -> Option<Times> {
        if let Some(consumer) = self.consumers.get_mut(name) {
            return Some(std::mem::replace(&mut consumer.times, times));
        }
        self.consumers.insert(name.into(), Consumer { times, pending: BTreeSet::new() });
        None
    }

    /// The consumer must own nothing.
    pub fn remove_consumer(&mut self, name: &[u8]) -> Option<Times> {
        self.consumers.remove(name).map(|consumer| consumer.times)
    }

    /// Makes an entry pending for `owner`, which must exist. Returns its earlier state.
    pub fn assign(&mut self, id: Id, owner: &[u8], delivery: Delivery) -> Option<Pending> {
        let name = self.consumers.get_key_value(owner).expect("the consumer exists").0.clone();
        let old = self.pending.insert(id, Pending { owner: name, delivery });
        old.iter().for_each(|old| self.unlink(id, old));
        self.consumers.get_mut(owner).expect("the consumer exists").pending.insert(id);
        if let Some(by_time) = self.by_time.get_mut() {
            by_time.insert((delivery.time, id));
        }
        old
    }

    pub fn acknowledge(&mut self, id: Id) -> Option<Pending> {
        self.pending.remove(&id).inspect(|old| self.unlink(id, old))
    }

    fn unlink(&mut self, id: Id, old: &Pending) {
        self.consumers.get_mut(&old.owner).expect("an owner outlives its entries").pending.remove(&id);
        if let Some(by_time) = self.by_time.get_mut() {
            by_time.remove(&(old.delivery.time, id));
        }
    }

    pub fn footprint(&self) -> usize {
        let indexed = self.by_time.get().map_or(0, |_| size_of::<(i64, Id)>());
        let pending = self.pending.len() * (size_of::<(Id, Pending)>() + size_of::<Id>() + indexed);
        // The nodes of a B-tree that is filled in order stay a little over half full.
        size_of::<Self>() + (pending + self.consumers.len() * size_of::<(Arc<[u8]>, Consumer)>()) * 7 / 4
    }
}
