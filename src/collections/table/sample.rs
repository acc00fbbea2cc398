//! Picking items by chance.
//!
//! Neighbours in a table have nothing in common but their hashes, so a run of them is as good a sample as
//! separate draws, and its cache misses overlap.

use super::{Item, NEVER, Table};

/// One sample searches no more segments than this.
const MOST_SEARCHED: usize = 16;

impl<T: Item> Table<T> {
    /// The segment and slot of any item, each with the same chance.
    fn random_place(&self) -> Option<(usize, usize)> {
        let width = if let [only] = &*self.segments { only.slots.len() } else { self.widest };
        let draw = || (fastrand::usize(..self.segments.len()), fastrand::usize(..width));
        let is_item = |&(segment, slot): &(usize, usize)| self.segments[segment].item(slot).is_some();
        if self.is_empty() { None } else { std::iter::repeat_with(draw).find(is_item) }
    }

    /// Any item, each with the same chance.
    pub fn random(&self) -> Option<&T> {
        self.random_place().and_then(|(segment, slot)| self.segments[segment].item(slot))
    }

    /// Visits `count` different items, or all if there are fewer.
    pub fn sample(&self, count: usize, visit: impl FnMut(&T)) {
        let Some((first, slot)) = self.random_place() else { return };
        let (before, after) = self.segments.split_at(first);
        let (skipped, rest) = after[0].slots.split_at(slot);
        let others = after[1..].iter().chain(before).flat_map(|segment| &segment.slots);
        let items = rest.iter().chain(skipped).chain(others).flatten().take(count);
        items.clone().for_each(Item::prefetch);
        items.for_each(visit);
    }

    /// Visits up to `count` different timed items that pass `is_wanted`. That test must be the same in every
    /// call, and an item that comes to pass it must be [rescheduled](Self::reschedule).
    ///
    /// Segments that have none are remembered and skipped, so rare items are cheap to find. Until they are
    /// known, a call may give up early, and later ones get further.
    pub fn sample_timed(&mut self, count: usize, is_wanted: impl Fn(&T) -> bool, mut visit: impl FnMut(&T)) {
        let Some((first, slot)) = self.random_place() else { return };
        let (before, after) = self.segments.split_at_mut(first);
        let promising = after.iter_mut().chain(before).filter(|it| it.earliest != NEVER && !it.is_barren);
        let mut missing = count;
        for segment in promising.take(MOST_SEARCHED.max(count)) {
            let (skipped, rest) = segment.slots.split_at(slot.min(segment.slots.len()));
            let timed = rest.iter().chain(skipped).flatten().filter(|item| item.is_timed());
            timed.clone().take(missing).for_each(Item::prefetch);
            let found = timed.filter(|item| is_wanted(item)).take(missing).map(&mut visit).count();
            segment.is_barren = found == 0 && missing > 0;
            missing -= found;
            if missing == 0 {
                return;
            }
        }
    }
}
