//! Where this server stands in replication: its history of writes, its replicas, and its primary.
//!
//! The history is the stream of commands that Redis's protocol counts in bytes. It only ever grows by whole
//! units, so any offset that this server reports is a state between units.

mod history;
pub mod incoming;
mod replica;
mod upstream;

use std::sync::Arc;
use std::sync::mpsc::Receiver;

use bytes::Bytes;
use foldhash::HashMap;

pub use history::{History, Position, new_id};
pub use replica::{Contents, Offer, Replica, Stage};
pub use upstream::{Link, Upstream};

use crate::client::{Clients, Doorbell, Handle};

/// A host and a port.
pub type Address = (String, u16);

/// A FAILOVER that has begun.
pub struct Failover {
    pub target: Option<Address>,
    pub is_forced: bool,
    /// A reading of the clock.
    pub deadline: u64,
}

#[derive(Clone, Copy)]
pub struct Shutdown {
    pub saves: bool,
    pub is_forced: bool,
}

#[derive(Default)]
pub struct Counters {
    pub full_syncs: u64,
    pub partial_syncs: u64,
    pub refused_partial_syncs: u64,
    pub input_bytes: u64,
    pub output_bytes: u64,
}

#[derive(Default)]
pub struct Replication {
    pub history: History,
    pub replicas: Vec<Replica>,
    /// What connections have said of themselves before asking to be replicas.
    pub offers: HashMap<Handle, Offer>,
    /// The snapshot that is being written straight to replicas.
    pub stream: Option<Receiver<Bytes>>,
    /// Present on a replica.
    pub upstream: Option<Upstream>,
    /// Tells the task that links to the primary that `upstream` has changed.
    pub upstream_bell: Option<Arc<Doorbell>>,
    /// While there is also an `upstream`, the roles are being exchanged.
    pub failover: Option<Failover>,
    /// Until which reading of the clock a shutdown waits for replicas.
    pub stopping_by: Option<u64>,
    /// What SHUTDOWN has asked for, which holds even if its client leaves.
    pub shutdown: Option<Shutdown>,
    /// Whether replicas are to be asked for their offsets, and the offset at which they last were.
    pub wants_offsets: bool,
    pub asked_at: u64,
    /// Whether something has happened that WAIT or SHUTDOWN may be waiting for.
    pub has_news: bool,
    /// The reading of the clock when there last were any.
    pub had_replicas_at: u64,
    pub counters: Counters,
}

impl Replication {
    #[inline]
    pub fn is_replica(&self) -> bool {
        self.upstream.is_some()
    }

    /// Whether this is a replica that is not hearing from its primary.
    #[inline]
    pub fn is_stale(&self) -> bool {
        self.upstream.as_ref().is_some_and(|upstream| upstream.client().is_none())
    }

    pub fn replica(&mut self, client: Handle) -> Option<&mut Replica> {
        self.replicas.iter_mut().find(|replica| replica.client == client)
    }

    pub fn online(&self) -> impl Iterator<Item = &Replica> {
        self.replicas.iter().filter(|replica| matches!(replica.stage, Stage::Online))
    }

    /// Follows additions to the history: calls the replicas, and forgets what nobody can need.
    #[inline]
    pub fn announce(&mut self, clients: &Clients, backlog_size: usize) {
        let mut oldest = self.history.offset().saturating_sub(backlog_size as u64);
        for replica in self.replicas.iter().filter(|replica| replica.has_begun()) {
            oldest = oldest.min(replica.sent);
            clients[replica.client].doorbell.ring();
        }
        self.history.forget_before(oldest);
    }

    /// Memory that is held only until slow replicas have read it.
    pub fn buffered(&self, backlog_size: usize) -> usize {
        let snapshot = self.replicas.iter().map(Replica::queued).max().unwrap_or(0);
        self.history.held().saturating_sub(backlog_size) + snapshot
    }
}
