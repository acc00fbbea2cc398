//! What the server knows of each connection.

mod pause;
mod pubsub;
mod route;
mod tracking;
mod transaction;
mod wait;
mod watch;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;

pub use pause::{Pause, Reason};
pub use pubsub::{PubSub, Space, Subscriptions};
pub use route::{Route, Span};
pub use tracking::{Mode, Tracker, Tracking};
pub use transaction::{Queue, Transaction};
pub use wait::{Ticket, Wait, Waiter, Waiters, Wake};
pub use watch::{Watches, Watchlist};

use crate::acl::Login;
use crate::config::Config;
use crate::config::network::OutputLimit;
use crate::resp::{Parser, Protocol};

/// A client's place in [`Clients`]. Unlike its id, it is reused.
pub type Handle = usize;
/// A place in a batch's output, and the string that belongs there.
pub type Loan = (usize, crate::value::string::LargeString);

pub type Clients = slab::Slab<Client>;

/// A reference to a client that may outlive it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Identity {
    pub id: u64,
    pub handle: Handle,
}

impl Identity {
    pub fn find(self, clients: &mut Clients) -> Option<&mut Client> {
        clients.get_mut(self.handle).filter(|client| client.id == self.id && !client.is_leaving())
    }
}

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

impl Peer {
    /// Both ends of a Unix socket are named by its path, with port 0.
    pub fn is_unix(&self) -> bool {
        self.local.ends_with(":0")
    }

    pub fn host(&self) -> &str {
        self.remote.rsplit_once(':').map_or("", |(host, _)| host.trim_matches(['[', ']']))
    }

    pub fn is_local(&self) -> bool {
        self.is_unix() || self.remote.parse::<std::net::SocketAddr>().is_ok_and(|at| at.ip().is_loopback())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Phase {
    #[default]
    Open,
    /// Its command is parked, and those after it stay unread.
    Waiting(Ticket),
    /// Its next command is held back by CLIENT PAUSE.
    Paused,
    /// Its commands go to the Lua debugger.
    Debugging,
    /// No more commands are read, and the connection closes once its replies are sent.
    Closing,
    /// The connection closes at once.
    Killed,
}

/// What the other end is to this server.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Role {
    #[default]
    Normal,
    Replica,
    Primary,
}

/// What CLIENT REPLY asked for.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Replies {
    #[default]
    On,
    Off,
    SkipNext,
    SkipThis,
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
    pub replies: Replies,
    pub no_evict: bool,
    pub no_touch: bool,
    pub route: Route,
}

pub struct Client {
    pub id: u64,
    pub peer: Peer,
    pub doorbell: Arc<Doorbell>,
    pub phase: Phase,
    pub role: Role,
    pub parser: Parser,
    pub session: Session,
    pub login: Login,
    pub watchlist: Watchlist,
    /// Present while there is at least one.
    pub subscriptions: Option<Box<Subscriptions>>,
    pub tracker: Option<Box<Tracker>>,
    /// Bytes of input and of output that the connection held at its last batch.
    pub unread: usize,
    pub unsent: usize,
    /// The hard limit on its output, as of its last batch.
    pub most_output: usize,
    /// Whether output has been dropped at that limit, so that the connection must close.
    pub has_overflowed: bool,
    /// The reading of the clock since which its output has been past the soft limit.
    pub lagging_since: Option<u64>,
    /// Its part in the sum that `maxmemory-clients` limits.
    pub counted: usize,
    pub library_name: String,
    pub library_version: String,
    /// Readings of the clock.
    pub connected_at: u64,
    pub active_at: u64,
    pub last_command: Option<&'static str>,
    /// The position in the append-only file after its last write.
    pub logged: u64,
    /// The offset of replication after it.
    pub replicated: u64,
    /// Output that arose outside the client's own batch.
    pub outbox: Vec<u8>,
    /// The last reply of its batch, if that is sent from where it is stored.
    pub loan: Option<Loan>,
}

impl Client {
    pub fn new(id: u64, peer: Peer, doorbell: Arc<Doorbell>, now: u64) -> Self {
        Self {
            id,
            peer,
            doorbell,
            phase: Phase::Open,
            role: Role::Normal,
            parser: Parser::default(),
            session: Session::default(),
            login: Login::default(),
            watchlist: Watchlist::default(),
            subscriptions: None,
            tracker: None,
            unread: 0,
            unsent: 0,
            most_output: usize::MAX,
            has_overflowed: false,
            lagging_since: None,
            counted: 0,
            library_name: String::new(),
            library_version: String::new(),
            connected_at: now,
            active_at: now,
            last_command: None,
            logged: 0,
            replicated: 0,
            outbox: Vec::new(),
            loan: None,
        }
    }

    pub fn identity(&self, handle: Handle) -> Identity {
        Identity { id: self.id, handle }
    }

    pub fn is_blocked(&self) -> bool {
        matches!(self.phase, Phase::Waiting(_) | Phase::Paused)
    }

    /// Whether its silence is the server's doing.
    pub fn awaits_others(&self) -> bool {
        self.is_blocked()
            || self.role != Role::Normal
            || self.subscriptions.is_some()
            || self.phase == Phase::Debugging
    }

    #[inline]
    pub fn renew_output_limit(&mut self, config: &Config) -> OutputLimit {
        let limits = &config.network.output_limits;
        let limit = match self.role {
            // It must be able to take the whole backlog.
            Role::Replica if limits.replica.hard > 0 => OutputLimit {
                hard: limits.replica.hard.max(2 * config.replication.backlog_size),
                ..limits.replica
            },
            Role::Replica => limits.replica,
            Role::Primary => OutputLimit::default(),
            Role::Normal if self.subscriptions.is_some() => limits.pubsub,
            Role::Normal => limits.normal,
        };
        self.most_output = if limit.hard == 0 { usize::MAX } else { limit.hard };
        limit
    }

    /// The bytes that it holds.
    pub fn size(&self) -> usize {
        let buffers = self.unread + self.unsent + self.outbox.len() + self.session.transaction.queue.size();
        let subscriptions = self.subscriptions.as_ref().map_or(0, |own| own.size());
        size_of::<Self>() + self.session.name.len() + buffers + self.watchlist.size() + subscriptions
    }

    pub fn is_evictable(&self) -> bool {
        self.id != 0 && self.role == Role::Normal && self.phase != Phase::Killed && !self.session.no_evict
    }

    pub fn is_leaving(&self) -> bool {
        matches!(self.phase, Phase::Closing | Phase::Killed)
    }

    /// The id that its invalidations go to: 0 for itself, and -1 if it has none.
    pub fn redirect(&self) -> i64 {
        self.tracker.as_ref().map_or(-1, |tracker| tracker.redirect.map_or(0, |target| target.id as i64))
    }

    /// Sends output that the client did not just ask for.
    pub fn deliver(&mut self, output: &[u8]) {
        self.has_overflowed |= self.unsent + self.outbox.len() + output.len() >= self.most_output;
        if self.has_overflowed {
            self.outbox = Vec::new();
        } else {
            self.outbox.extend_from_slice(output);
        }
        self.doorbell.ring();
    }
}
