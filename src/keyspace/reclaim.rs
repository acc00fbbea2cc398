//! Freeing large values on another thread, so that deleting one does not stall the executor.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Sender, channel};

use super::Database;
use crate::value::{Body, Entry};

/// With no more elements than this, freeing on the spot is cheaper than waking a thread.
const FEW_ELEMENTS: usize = 512;

/// Values that wait to be freed, and that have been.
pub static PENDING: AtomicUsize = AtomicUsize::new(0);
pub static FREED: AtomicUsize = AtomicUsize::new(0);

/// Some values, and how many.
type Garbage = (Box<dyn Send>, usize);

static RECLAIMER: LazyLock<Sender<Garbage>> = LazyLock::new(|| {
    let (sender, garbage) = channel();
    let thread = std::thread::Builder::new().name("reclaim".into());
    if let Err(error) = thread.spawn(move || garbage.into_iter().for_each(free)) {
        tracing::warn!("large values will be freed on the executor: cannot start a thread: {error}");
    }
    sender
});

fn free((values, count): Garbage) {
    drop(values);
    FREED.fetch_add(count, Relaxed);
    PENDING.fetch_sub(count, Relaxed);
}

fn send(count: usize, values: Box<dyn Send>) {
    PENDING.fetch_add(count, Relaxed);
    RECLAIMER.send((values, count)).unwrap_or_else(|unsent| free(unsent.0));
}

#[inline]
pub fn entry(entry: Entry) {
    if entry.is_large()
        && matches!(entry.body(), Body::Large(large) if large.measure().elements() > FEW_ELEMENTS)
    {
        send(1, Box::new(entry));
    }
}

pub fn database(database: Database) {
    if database.len() > FEW_ELEMENTS || database.table.iter().any(Entry::is_large) {
        send(database.len(), Box::new(database));
    }
}
