//! What the server knows of each connection.

mod transaction;
mod wait;
mod watch;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;

pub use transaction::{Queue, Transaction};
pub use wait::{Ticket, Wait, Waiter, Waiters, Wake};
pub use watch::{Watches, Watchlist};

use crate::resp::{Parser, Protocol};

/// A client's place in [`Clients`]. Unlike its id, it is reused.
pub type Handle = usize;
pub type Clients = slab::Slab<Client>;

/// How the engine tells a task that there is something for it which it did not ask for.
pub struct Doorbell {
    rung: AtomicBool,
    waker: Waker,
}

impl Doorbell {
    pub fn new(waker: Waker) -> Arc<Self> {
        Arc::new(Self { rung: AtomicBool::new(false), waker })
    }

    pub fn ring(&self) {
        if !self.rung.swap(true, Ordering::AcqRel) {
            self.waker.wake_by_ref();
        }
    }

    /// Whether it has rung since the last call.
    #[inline]
    pub fn answer(&self) -> bool {
        self.rung.load(Ordering::Acquire) && self.rung.swap(false, Ordering::AcqRel)
    }
}

/// The two ends of a connection.
#[derive(Default)]
pub struct Peer {
    pub remote: String,
    pub local: String,
    pub descriptor: i32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Phase {
    #[default]
    Open,
    /// Its command is parked, and those after it stay unread.
    Waiting(Ticket),
    /// Its commands go to the Lua debugger.
    Debugging,
    /// No more commands are read, and the connection closes once its replies are sent.
    Closing,
}

/// What SCRIPT DEBUG asked for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DebugMode {
    /// The script's writes are undone when the session ends.
    Discard,
    Keep,
}

/// What RESET returns to its first state.
#[derive(Default)]
pub struct Session {
    pub db: usize,
    pub protocol: Protocol,
    pub name: String,
    pub transaction: Transaction,
    /// CLIENT ROLLBACK
    pub rollback: bool,
    pub debug: Option<DebugMode>,
}

pub struct Client {
    pub id: u64,
    pub peer: Peer,
    pub doorbell: Arc<Doorbell>,
    pub phase: Phase,
    pub parser: Parser,
    pub session: Session,
    pub watchlist: Watchlist,
    pub library_name: String,
    pub library_version: String,
    /// Readings of the clock.
    pub connected_at: u64,
    pub active_at: u64,
    pub last_command: Option<&'static str>,
    /// The position in the append-only file after its last write.
    pub logged: u64,
    /// Output that arose outside the client's own batch.
    pub outbox: Vec<u8>,
}

impl Client {
    pub fn new(id: u64, peer: Peer, doorbell: Arc<Doorbell>, now: u64) -> Self {
        Self {
            id,
            peer,
            doorbell,
            phase: Phase::Open,
            parser: Parser::default(),
            session: Session::default(),
            watchlist: Watchlist::default(),
            library_name: String::new(),
            library_version: String::new(),
            connected_at: now,
            active_at: now,
            last_command: None,
            logged: 0,
            outbox: Vec::new(),
        }
    }

    /// Sends output that the client did not just ask for.
    pub fn deliver(&mut self, output: &[u8]) {
        self.outbox.extend_from_slice(output);
        self.doorbell.ring();
    }
}
