//! Clients that are parked until a key changes, and the order in which they get another try.
//!
//! A waiter holds a copy of its command, which the engine runs again from the top. Tickets rise in order
//! of arrival, a waiter keeps its ticket however often it tries, and the lowest eligible ticket goes first.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use foldhash::HashMap;

use super::Handle;
use crate::collections::table::NEVER;
use crate::keyspace::{Change, Effect, Keyspace};
use crate::resp::{Replied, Reply};
use crate::value::Kind;

pub type Ticket = u64;

/// What makes another try worth while.
#[derive(Clone, Copy, PartialEq)]
pub enum Wake {
    /// Any write to one of the keys, or its removal.
    Change,
    /// A write that leaves a value of this kind.
    Value(Kind),
    /// News of the disk or of a replica.
    Progress,
    /// As [`Self::Change`], or the coming of this Unix millisecond.
    ChangeOr(i64),
}

impl Wake {
    fn is_eager(self) -> bool {
        matches!(self, Self::Change | Self::ChangeOr(_))
    }

    /// When to try again although nothing has changed.
    pub fn due(self) -> i64 {
        if let Self::ChangeOr(at) = self { at } else { NEVER }
    }
}

/// What a command waits for.
pub struct Wait {
    pub keys: Vec<Vec<u8>>,
    pub wake: Wake,
    /// In milliseconds from the first try. 0 is no limit.
    pub timeout: i64,
    pub on_timeout: fn(&mut Reply) -> Replied,
    /// What to run next time, if the command as it was sent means something else by then.
    pub rewritten: Option<Vec<Vec<u8>>>,
}

pub struct Waiter {
    pub client: Handle,
    pub db: usize,
    pub command: Rc<[Vec<u8>]>,
    pub wait: Wait,
    /// Unix milliseconds.
    pub since: i64,
    /// When the engine must next look at this waiter: its timeout, its next try, or the expiry of a key.
    alarm: i64,
    /// The value of [`Waiters::changes`] at the last try.
    tried: u64,
}

impl Waiter {
    pub fn new(client: Handle, db: usize, command: &[&[u8]], mut wait: Wait, since: i64) -> Self {
        let command = wait
            .rewritten
            .take()
            .unwrap_or_else(|| command.iter().map(|word| word.to_vec()).collect())
            .into();
        Self { client, db, command, wait, since, alarm: NEVER, tried: 0 }
    }

    /// The first millisecond in which the whole timeout has surely passed.
    pub fn times_out_at(&self) -> i64 {
        if self.wait.timeout == 0 {
            NEVER
        } else {
            self.since.saturating_add(self.wait.timeout).saturating_add(1)
        }
    }
}

/// The waiters on one key.
#[derive(Default)]
struct Line {
    tickets: BTreeSet<Ticket>,
    /// How many of them wake on [`Wake::Change`].
    eager: usize,
    /// The value of [`Waiters::changes`] when the key last changed.
    changed: u64,
    /// Whether the key existed at the latest try.
    existed: bool,
}

#[derive(Default)]
pub struct Waiters {
    all: BTreeMap<Ticket, Waiter>,
    lines: HashMap<usize, HashMap<Rc<[u8]>, Line>>,
    /// For each changed key, the next waiter to be considered.
    ready: BTreeSet<(Ticket, usize, Rc<[u8]>)>,
    alarms: BTreeSet<(i64, Ticket)>,
    /// Those that wake on [`Wake::Progress`].
    for_progress: BTreeSet<Ticket>,
    last_ticket: Ticket,
    changes: u64,
}

impl Waiters {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Waiter> {
        self.all.values()
    }

    pub fn get(&self, ticket: Ticket) -> &Waiter {
        &self.all[&ticket]
    }

    pub fn awaiting_progress(&self) -> Vec<Handle> {
        self.for_progress.iter().map(|ticket| self.all[ticket].client).collect()
    }

    pub fn key_count(&self) -> usize {
        self.lines.values().map(HashMap::len).sum()
    }

    /// How many of the keys wake someone by going away.
    pub fn eager_key_count(&self) -> usize {
        self.lines.values().flat_map(HashMap::values).filter(|line| line.eager > 0).count()
    }

    pub fn park(&mut self, waiter: Waiter, keyspace: &Keyspace) -> Ticket {
        self.last_ticket += 1;
        for key in &waiter.wait.keys {
            let line = self.lines.entry(waiter.db).or_default().entry(key[..].into()).or_default();
            line.eager += usize::from(line.tickets.insert(self.last_ticket) && waiter.wait.wake.is_eager());
        }
        self.for_progress.extend((waiter.wait.wake == Wake::Progress).then_some(self.last_ticket));
        self.all.insert(self.last_ticket, waiter);
        self.rest(self.last_ticket, None, keyspace);
        self.last_ticket
    }

    /// Notes that a waiter has seen its keys as they are now, and may have stated another timeout.
    pub fn rest(&mut self, ticket: Ticket, restated: Option<Wait>, keyspace: &Keyspace) {
        let waiter = self.all.get_mut(&ticket).expect("the ticket is current");
        if let Some(wait) = restated {
            (waiter.wait.timeout, waiter.wait.on_timeout) = (wait.timeout, wait.on_timeout);
            if waiter.wait.wake.is_eager() && wait.wake.is_eager() {
                waiter.wait.wake = wait.wake;
            }
        }
        waiter.tried = self.changes;
        let mut alarm = waiter.times_out_at().min(waiter.wait.wake.due());
        for key in waiter.wait.keys.iter().filter(|_| waiter.wait.wake.is_eager()) {
            let entry = keyspace.databases()[waiter.db].table().get(key);
            // A replica cannot act on a deadline that has passed.
            let deadline = entry
                .and_then(|entry| entry.deadline())
                .filter(|&at| at >= keyspace.now() || !keyspace.unit.keeps_expired);
            alarm = alarm.min(deadline.map_or(NEVER, |at| at.saturating_add(1)));
            if let Some(line) = self.lines.get_mut(&waiter.db).and_then(|lines| lines.get_mut(&key[..])) {
                line.existed = entry.is_some();
            }
        }
        if alarm != waiter.alarm {
            self.alarms.remove(&(waiter.alarm, ticket));
            self.alarms.extend((alarm != NEVER).then_some((alarm, ticket)));
            waiter.alarm = alarm;
        }
    }

    pub fn remove(&mut self, ticket: Ticket) -> Waiter {
        let waiter = self.all.remove(&ticket).expect("the ticket is current");
        self.alarms.remove(&(waiter.alarm, ticket));
        self.for_progress.remove(&ticket);
        let lines = self.lines.entry(waiter.db).or_default();
        for key in &waiter.wait.keys {
            let Some(line) = lines.get_mut(&key[..]) else { continue };
            line.eager -= usize::from(line.tickets.remove(&ticket) && waiter.wait.wake.is_eager());
            if line.tickets.is_empty() {
                lines.remove(&key[..]);
            }
        }
        if lines.capacity() > 8 * lines.len().max(128) {
            lines.shrink_to_fit();
        }
        waiter
    }

    /// The earliest alarm, in Unix milliseconds, and whose it is.
    #[inline]
    pub fn next_alarm(&self) -> Option<(i64, Ticket)> {
        self.alarms.first().copied()
    }

    /// Takes note of a committed effect.
    pub fn apply(&mut self, effect: &Effect<&[u8]>, keyspace: &Keyspace) {
        match *effect {
            Effect::Key { change: Change::Notice, .. } | Effect::Read(_) | Effect::Published { .. } => {}
            Effect::Key { db, key, .. } => self.signal(db, key),
            Effect::Flushed(db) => self.signal_database(db, keyspace),
            Effect::Swapped(first, second) => {
                self.signal_database(first, keyspace);
                self.signal_database(second, keyspace);
            }
        }
    }

    fn signal(&mut self, db: usize, key: &[u8]) {
        let Some(lines) = self.lines.get_mut(&db) else { return };
        let Some(key) = lines.get_key_value(key).map(|(key, _)| key.clone()) else { return };
        let line = lines.get_mut(&key).expect("just found");
        self.changes += 1;
        line.changed = self.changes;
        self.ready.extend(line.tickets.first().map(|&first| (first, db, key)));
    }

    fn signal_database(&mut self, db: usize, keyspace: &Keyspace) {
        let table = keyspace.databases()[db].table();
        let lines = self.lines.get(&db).into_iter().flatten();
        let affected = lines.filter(|(key, line)| line.existed || table.get(key).is_some());
        for key in affected.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.signal(db, &key);
        }
    }

    #[inline]
    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// The waiter whose turn it is to try again.
    pub fn next_ready(&mut self, keyspace: &Keyspace) -> Option<Ticket> {
        while let Some((ticket, db, key)) = self.ready.pop_first() {
            let Some(line) = self.lines.get(&db).and_then(|lines| lines.get(&key)) else { continue };
            let kind = keyspace.databases()[db].live(&key, keyspace.now()).map(|entry| entry.kind());
            // So one push costs one try, however many clients wait to pop.
            if kind.is_none() && line.eager == 0 {
                continue;
            }
            self.ready.extend(line.tickets.range(ticket + 1..).next().map(|&next| (next, db, key)));
            let Some(waiter) = self.all.get(&ticket).filter(|waiter| waiter.tried < line.changed) else {
                continue;
            };
            if waiter.wait.wake.is_eager() || kind.map(Wake::Value) == Some(waiter.wait.wake) {
                return Some(ticket);
            }
        }
        None
    }
}
