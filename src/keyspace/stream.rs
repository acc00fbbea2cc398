//! Changes to a stream.
//!
//! As in Redis, only a change to the entries writes the key. Any other is *quiet*: it is undone like the
//! rest, but aborts no WATCH and wakes nobody, and counts as a change only through [`Writer::count`].

use std::ops::Bound;

use super::journal::Operands;
use super::writer::Undo;
use super::{Change, Event, Log, Writer};
use crate::value::stream::{
    Cursor, Delivery, Fill, Group, History, Id, LargeStream, Node, NodeLimits, Pending, Place, Times,
};
use crate::value::{Form, Kind, Large, Stream};

/// What the removal of an entry does about groups that still refer to it.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum References {
    #[default]
    Keep,
    Delete,
    /// The entry stays until every group has read and acknowledged it.
    Await,
}

#[derive(Clone, Copy)]
pub enum Threshold {
    MaxLen(usize),
    MinId(Id),
}

#[derive(Clone, Copy)]
pub struct Trim {
    pub threshold: Threshold,
    /// Whether to stop short rather than split a node.
    pub approximate: bool,
    /// No node is begun that could take the number of removed entries past this.
    pub limit: usize,
    pub references: References,
}

impl Writer<'_, Stream> {
    #[inline]
    fn open_stream(&mut self) -> (&mut LargeStream, Undo<'_>) {
        if !self.is_large() {
            self.upgrade(LargeStream::default());
        }
        self.large_mut()
    }

    fn quietly<R>(&mut self, change: impl FnOnce(&mut Stream, Undo) -> R) -> R {
        let changed = self.changed;
        let (stream, undo) = self.open_stream();
        let result = change(stream, undo);
        self.changed = changed || self.is_new();
        result
    }

    /// The group must exist.
    fn in_group<R>(&mut self, name: &[u8], change: impl FnOnce(&mut Group, Undo) -> R) -> R {
        self.quietly(|stream, undo| change(stream.groups.get_mut(name).expect("the group exists"), undo))
    }

    /// Counts the quiet changes so far as one, unless the key is written anyway, and announces `event`.
    pub fn count(&mut self, event: Option<&'static str>) {
        if !self.changed {
            self.slot.unit.changes += 1;
            event.into_iter().for_each(|name| self.slot.notify(Event::of(Kind::Stream, name)));
        }
    }

    /// As [`super::Keyspace::log_instead`].
    pub fn log_instead(&mut self) -> Option<&mut Log> {
        self.slot.unit.log.instead(self.slot.db)
    }

    /// The id must be greater than the last.
    #[inline]
    pub fn append(&mut self, id: Id, fields: &[[&[u8]; 2]], limits: NodeLimits) {
        let (stream, mut undo) = self.open_stream();
        let History { last, added, .. } = stream.history;
        (stream.history.last, stream.history.added) = (id, added.saturating_add(1));
        let (size, fill) =
            stream.append(id, fields, limits).unwrap_or((0, Fill { last, entries: 0, weight: 0 }));
        let history = pack([last.ms, last.seq, added as u64]);
        let node = pack([size as u64, fill.last.ms, fill.last.seq, fill.entries as u64, fill.weight as u64]);
        undo.log(take_back, &[history.as_flattened(), node.as_flattened()]);
    }

    /// Quiet.
    pub fn set_history(&mut self, history: History) {
        self.quietly(|stream, mut undo| {
            let History { last, max_deleted, added } = std::mem::replace(&mut stream.history, history);
            undo.log(restore_history, &[&last.to_bytes(), &max_deleted.to_bytes(), &added.to_ne_bytes()]);
        });
    }

    /// Returns whether the entry was there.
    pub fn delete(&mut self, id: Id) -> bool {
        let Some(place) = self.view().get(id).map(|item| item.place) else { return false };
        self.delete_at(place);
        let history = self.view().history;
        if id > history.max_deleted {
            self.set_history(History { max_deleted: id, ..history });
        }
        true
    }

    fn delete_at(&mut self, place: Place) {
        let (stream, mut undo) = self.open_stream();
        match stream.delete(place) {
            Some(node) => keep_node(undo, node),
            None => undo.log(revive, &[&place.node.to_bytes(), &place.offset.to_ne_bytes()]),
        }
    }

    /// Returns how many entries went, and an id that is no less than theirs and less than any that was spared
    /// for the threshold or the limit.
    #[inline]
    pub fn trim(&mut self, trim: Trim) -> (usize, Id) {
        let (before, mut reached, mut from) = (self.view().len(), Id::ZERO, Bound::Unbounded);
        let is_excess = |len: usize, id: Id| match trim.threshold {
            Threshold::MaxLen(most) => len > most,
            Threshold::MinId(least) => id < least,
        };
        while let Some(node) = self.view().node_from(from) {
            let (len, base) = (self.view().len(), node.base());
            if before - len + node.live() > trim.limit {
                break;
            }
            let is_all_excess = is_excess(len + 1 - node.live(), node.fill().last);
            if trim.references == References::Keep && is_all_excess {
                let (stream, undo) = self.open_stream();
                keep_node(undo, stream.remove_node(base));
                continue;
            }
            if trim.references == References::Keep && trim.approximate {
                break;
            }
            let mut next = node.items().next().map(|item| (item.id, item.place));
            while let Some((id, place)) = next.filter(|&(id, _)| is_excess(self.view().len(), id)) {
                let mut rest = self.view().nodes()[&base].items_from(place.offset);
                next = rest.nth(1).map(|item| (item.id, item.place));
                drop(rest);
                if self.release(id, trim.references) {
                    self.delete_at(place);
                    reached = id;
                }
            }
            if !is_all_excess {
                break;
            }
            from = Bound::Excluded(base);
        }
        (before - self.view().len(), reached)
    }

    /// Deals with the groups' references to an id. Returns whether its entry may go. Quiet, and logged.
    pub fn release(&mut self, id: Id, references: References) -> bool {
        if references == References::Delete {
            let holders = self.view().groups.iter().filter(|(_, group)| group.pending().contains_key(&id));
            for name in holders.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
                self.acknowledge_and_log(&name, id);
            }
        }
        references != References::Await || !self.view().is_awaited(id)
    }

    /// The name must be free. Quiet, unless it creates the key.
    pub fn create_group(&mut self, name: &[u8], cursor: Cursor) {
        self.quietly(|stream, mut undo| {
            stream.groups.insert(name.into(), Group::new(cursor));
            undo.log(|large, mut operands| drop(stream_of(large).groups.remove(operands.bytes())), &[name]);
        });
    }

    /// Returns whether the group was there. Quiet, but it is counted and announced, and wakes the key's waiters.
    pub fn destroy_group(&mut self, name: &[u8]) -> bool {
        let existed = self.quietly(|stream, mut undo| {
            let Some((name, group)) = stream.groups.remove_entry(name) else { return false };
            undo.keep(group.footprint(), move |large| drop(stream_of(large).groups.insert(name, group)));
            true
        });
        if existed {
            self.count(None);
            let event = Event::of(Kind::Stream, "xgroup-destroy");
            self.slot.unit.effects.push(self.slot.db, self.slot.key, Change::Stirred, event);
        }
        existed
    }

    /// Quiet, as are the changes below.
    pub fn set_cursor(&mut self, name: &[u8], cursor: Cursor) {
        self.in_group(name, |group, mut undo| {
            let Cursor { last, read } = std::mem::replace(&mut group.cursor, cursor);
            let read = read.map(i64::to_ne_bytes);
            undo.log(restore_cursor, &[name, &last.to_bytes(), read.as_slice().as_flattened()]);
        });
    }

    /// Creates the consumer if need be.
    pub fn set_consumer(&mut self, name: &[u8], consumer: &[u8], times: Times) {
        self.in_group(name, |group, mut undo| match group.set_consumer(consumer, times) {
            Some(old) if old == times => {}
            Some(old) => log_consumer(&mut undo, name, consumer, old),
            None => undo.log(remove_consumer, &[name, consumer]),
        });
    }

    /// Returns how many pending entries went with the consumer, if it was there.
    pub fn remove_consumer(&mut self, name: &[u8], consumer: &[u8]) -> Option<usize> {
        self.in_group(name, |group, mut undo| {
            let owned = group.consumers().get(consumer)?.pending.len();
            while let Some(&id) = group.consumers()[consumer].pending.first() {
                group.acknowledge(id).inspect(|old| log_pending(&mut undo, name, id, old));
            }
            log_consumer(&mut undo, name, consumer, group.remove_consumer(consumer)?);
            Some(owned)
        })
    }

    /// Makes an entry pending for a consumer, which must exist.
    pub fn assign(&mut self, name: &[u8], id: Id, consumer: &[u8], delivery: Delivery) {
        self.in_group(name, |group, mut undo| match group.assign(id, consumer, delivery) {
            Some(old) => log_pending(&mut undo, name, id, &old),
            None => undo.log(unassign, &[name, &id.to_bytes()]),
        });
    }

    /// As [`Self::acknowledge`], for a command that is logged as its steps.
    pub fn acknowledge_and_log(&mut self, name: &[u8], id: Id) -> bool {
        let (key, was_pending) = (self.slot.key, self.acknowledge(name, id));
        if was_pending && let Some(log) = self.log_instead() {
            log.command(&[b"XACK", key, name, &id.text()]);
        }
        was_pending
    }

    /// As [`Self::delete`], likewise.
    pub fn delete_and_log(&mut self, id: Id) -> bool {
        let (key, was_there) = (self.slot.key, self.delete(id));
        if was_there && let Some(log) = self.log_instead() {
            log.command(&[b"XDEL", key, &id.text()]);
        }
        was_there
    }

    /// Returns whether the entry was pending.
    pub fn acknowledge(&mut self, name: &[u8], id: Id) -> bool {
        self.in_group(name, |group, mut undo| {
            group.acknowledge(id).inspect(|old| log_pending(&mut undo, name, id, old)).is_some()
        })
    }
}

fn pack<const N: usize>(numbers: [u64; N]) -> [[u8; 8]; N] {
    numbers.map(u64::to_ne_bytes)
}

fn unpack<const N: usize>(operands: &mut Operands) -> [u64; N] {
    let (numbers, _) = operands.bytes().as_chunks();
    std::array::from_fn(|index| u64::from_ne_bytes(numbers[index]))
}

fn stream_of(large: &mut Large) -> &mut Stream {
    LargeStream::of_mut(large)
}

fn group_of<'a>(large: &'a mut Large, operands: &mut Operands) -> &'a mut Group {
    stream_of(large).groups.get_mut(operands.bytes()).expect("later changes were undone")
}

fn keep_node(mut undo: Undo, node: Node) {
    undo.keep(node.footprint(), move |large| stream_of(large).insert_node(node));
}

fn take_back(large: &mut Large, mut operands: Operands) {
    let stream = stream_of(large);
    let [ms, seq, added] = unpack(&mut operands);
    (stream.history.last, stream.history.added) = (Id { ms, seq }, added as i64);
    let [size, ms, seq, entries, weight] = unpack(&mut operands);
    let fill = Fill { last: Id { ms, seq }, entries: entries as usize, weight: weight as usize };
    stream.take_back((entries > 0).then_some((size as usize, fill)));
}

fn restore_history(large: &mut Large, mut operands: Operands) {
    let [last, max_deleted] = [operands.array(), operands.array()].map(Id::from_bytes);
    stream_of(large).history = History { last, max_deleted, added: i64::from_ne_bytes(operands.array()) };
}

fn revive(large: &mut Large, mut operands: Operands) {
    let node = Id::from_bytes(operands.array());
    stream_of(large).revive(Place { node, offset: usize::from_ne_bytes(operands.array()) });
}

fn restore_cursor(large: &mut Large, mut operands: Operands) {
    let (group, last) = (group_of(large, &mut operands), Id::from_bytes(operands.array()));
    group.cursor = Cursor { last, read: operands.bytes().try_into().ok().map(i64::from_ne_bytes) };
}

fn log_consumer(undo: &mut Undo, group: &[u8], consumer: &[u8], times: Times) {
    let restore = |large: &mut Large, mut operands: Operands| {
        let (group, consumer) = (group_of(large, &mut operands), operands.bytes());
        let [seen, active] = [operands.array(), operands.array()].map(i64::from_ne_bytes);
        group.set_consumer(consumer, Times { seen, active });
    };
    undo.log(restore, &[group, consumer, &times.seen.to_ne_bytes(), &times.active.to_ne_bytes()]);
}

fn remove_consumer(large: &mut Large, mut operands: Operands) {
    group_of(large, &mut operands).remove_consumer(operands.bytes());
}

fn log_pending(undo: &mut Undo, group: &[u8], id: Id, old: &Pending) {
    let restore = |large: &mut Large, mut operands: Operands| {
        let (group, id) = (group_of(large, &mut operands), Id::from_bytes(operands.array()));
        let [time, count] = [operands.array(), operands.array()].map(i64::from_ne_bytes);
        group.assign(id, operands.bytes(), Delivery { time, count });
    };
    let Delivery { time, count } = old.delivery;
    undo.log(restore, &[group, &id.to_bytes(), &time.to_ne_bytes(), &count.to_ne_bytes(), &old.owner]);
}

fn unassign(large: &mut Large, mut operands: Operands) {
    group_of(large, &mut operands).acknowledge(Id::from_bytes(operands.array()));
}
