//! Freeing large values on another thread, so that deleting one does not stall the executor.

use std::sync::LazyLock;
use std::sync::mpsc::{Sender, channel};

use super::Database;
use crate::value::{Body, Entry};

/// With no more elements than this, freeing on the spot is cheaper than waking a thread.
const FEW_ELEMENTS: usize = 512;

static RECLAIMER: LazyLock<Sender<Box<dyn Send>>> = LazyLock::new(|| {
    let (sender, garbage) = channel();
    let thread = std::thread::Builder::new().name("reclaim".into());
    if let Err(error) = thread.spawn(move || garbage.into_iter().for_each(drop)) {
        tracing::warn!("large values will be freed on the executor: cannot start a thread: {error}");
    }
    sender
});

fn send(garbage: Box<dyn Send>) {
    // With no thread to take it, the garbage comes back in the error and is dropped here.
    drop(RECLAIMER.send(garbage));
}

#[inline]
pub fn entry(entry: Entry) {
    if entry.is_large()
        && matches!(entry.body(), Body::Large(large) if large.measure().elements() > FEW_ELEMENTS)
    {
        send(Box::new(entry));
    }
}

pub fn database(database: Database) {
    if database.len() > FEW_ELEMENTS || database.table.iter().any(Entry::is_large) {
        send(Box::new(database));
    }
}
