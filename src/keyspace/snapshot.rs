//! Capturing the data as it was at one instant between units, while it goes on changing.
//!
//! A cursor walks each database in the order of its hashes. An entry ahead of the cursor that is about to
//! change is handed to the sink first and marked, and so is marked whatever is created there. The cursor
//! hands over the unmarked entries and clears the marks, so no mark outlives a snapshot. The cursor lives
//! in the database, and so follows it through a swap, a flush or the undoing of either.

use super::{Database, Keyspace, Unit, reclaim};
use crate::collections::table::{Item, Position};
use crate::value::Entry;

/// Receives each entry of a snapshot once, in no particular order.
pub trait Sink: std::any::Any {
    fn take(&mut self, db: usize, entry: &Entry);

    /// Follows the last entry.
    fn finish(self: Box<Self>);
}

/// How far the running snapshot has come in one database.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    /// The database's number when the snapshot began.
    db: usize,
    hash: u64,
}

impl Database {
    #[inline(always)]
    pub(super) fn is_ahead_of_cursor(&self, entry: &Entry) -> bool {
        if let Some(cursor) = self.cursor { self.table.hash(entry.key()) >= cursor.hash } else { false }
    }

    /// Captures one segment of the table.
    fn advance(&mut self, cursor: Cursor, sink: &mut dyn Sink) {
        let next = self.table.visit_segment(cursor.hash, |entry| {
            if entry.is_captured() {
                entry.set_captured(false);
            } else {
                sink.take(cursor.db, entry);
            }
        });
        self.cursor = next.map(|hash| Cursor { hash, ..cursor });
    }
}

impl Unit {
    /// Must come before any change to a stored entry, or its removal.
    #[inline(always)]
    pub(super) fn preserve(&mut self, database: &mut Database, position: Position) {
        if database.cursor.is_some() {
            self.preserve_for_snapshot(database, position);
        }
    }

    #[inline(never)]
    fn preserve_for_snapshot(&mut self, database: &mut Database, position: Position) {
        let entry = &database.table[position];
        if let (Some(cursor), Some(sink)) = (database.cursor, &mut self.sink)
            && !entry.is_captured()
            && database.is_ahead_of_cursor(entry)
        {
            sink.take(cursor.db, entry);
            database.table[position].set_captured(true);
        }
    }
}

impl Keyspace {
    /// Starts a snapshot of the data as it is now. No other may be running, and no unit may be half done.
    pub fn begin_snapshot(&mut self, sink: Box<dyn Sink>) {
        assert!(self.unit.sink.replace(sink).is_none() && !self.unit.has_journal());
        for (db, database) in self.databases.iter_mut().enumerate() {
            database.cursor = (database.len() > 0).then_some(Cursor { db, hash: 0 });
        }
    }

    /// The running snapshot's sink, if it is a `T`.
    #[inline]
    pub fn sink<T: Sink>(&mut self) -> Option<&mut T> {
        (self.unit.sink.as_deref_mut()? as &mut dyn std::any::Any).downcast_mut()
    }

    /// Captures up to about 2,000 more entries, between units. After the last, the snapshot is over.
    pub fn advance_snapshot(&mut self) {
        let (Some(sink), flushed) = (self.unit.sink.as_deref_mut(), &mut self.unit.journal.uncaptured) else {
            return;
        };
        // Flushed databases come first, since they hold memory for nothing else.
        let mut databases = flushed.iter_mut().map(|(database, _)| database).chain(&mut self.databases);
        let Some((cursor, database)) = databases.find_map(|database| Some((database.cursor?, database)))
        else {
            return self.unit.sink.take().map_or((), |sink| sink.finish());
        };
        database.advance(cursor, sink);
        flushed
            .extract_if(.., |(database, _)| database.cursor.is_none())
            .for_each(|(database, _)| reclaim::database(database));
    }
}
