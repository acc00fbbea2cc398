//! A replica's link to its primary.

use std::collections::VecDeque;

use indexmap::IndexSet;

use super::Address;
use crate::client::Handle;

pub enum Link {
    Down,
    Connecting,
    /// From the first command to the answer to PSYNC.
    Handshake,
    /// A snapshot is arriving: the bytes so far, and how many there will be if that is known.
    Syncing(u64, Option<u64>),
    Up(Handle),
    /// A command could not be applied, for this reason. Only an operator starts the link again.
    Stopped(String),
}

pub struct Upstream {
    pub address: Address,
    pub link: Link,
    /// The reading of the clock when the link was lost, if it was ever up.
    pub lost_at: Option<u64>,
    /// The bytes of a transaction that has not arrived whole. They are not part of the history yet.
    pub unfinished: Vec<u8>,
    /// Positions in the append-only file that are not on disk yet, each with the offset that it holds.
    pub unsynced: VecDeque<(u64, u64)>,
    /// The offset that the append-only file has on disk.
    pub synced: u64,
    /// The keys that this server's own clients have written, by database. The primary will not expire those.
    pub own_keys: IndexSet<(usize, Vec<u8>), foldhash::fast::RandomState>,
}

impl Upstream {
    pub fn new(address: Address) -> Self {
        let (unfinished, unsynced, own_keys) = Default::default();
        Self { address, link: Link::Down, lost_at: None, unfinished, unsynced, synced: 0, own_keys }
    }

    /// The primary's connection, while the link is up.
    #[inline]
    pub fn client(&self) -> Option<Handle> {
        if let Link::Up(client) = self.link { Some(client) } else { None }
    }

    pub fn link_name(&self) -> &'static str {
        match self.link {
            Link::Down | Link::Stopped(_) => "connect",
            Link::Connecting => "connecting",
            Link::Handshake => "handshake",
            Link::Syncing(..) => "sync",
            Link::Up(_) => "connected",
        }
    }
}
