//! Pauses: until when commands are held back, and whose are.

use super::{Clients, Identity, Phase};
use crate::collections::table::NEVER;

bitflags::bitflags! {
    /// Why the server itself has paused writes, until it says otherwise.
    #[derive(Clone, Copy, Default)]
    pub struct Reason: u8 {
        const FAILOVER = 1;
        const SHUTDOWN = 1 << 1;
    }
}

#[derive(Default)]
pub struct Pause {
    /// What CLIENT PAUSE asked for, in Unix milliseconds, or 0. A pause of everything is also one of writes.
    pub writes_until: i64,
    pub all_until: i64,
    pub reasons: Reason,
    /// In order of arrival.
    pub held: Vec<Identity>,
}

impl Pause {
    #[inline]
    pub fn is_on(&self) -> bool {
        (self.writes_until != 0) | !self.reasons.is_empty()
    }

    /// When it next becomes less strict.
    pub fn next_change(&self) -> Option<i64> {
        [self.all_until, self.writes_until]
            .into_iter()
            .find(|&until| until != 0)
            .or(self.is_on().then_some(NEVER))
    }

    /// Ends what has run out by `now`.
    pub fn advance(&mut self, now: i64, clients: &mut Clients) {
        if self.next_change().is_some_and(|until| now >= until) {
            self.all_until = 0;
            self.writes_until = if now < self.writes_until { self.writes_until } else { 0 };
            self.release(clients);
        }
    }

    pub fn lift(&mut self, reason: Reason, clients: &mut Clients) {
        self.reasons.remove(reason);
        self.release(clients);
    }

    /// The held clients try again, and may be held again.
    fn release(&mut self, clients: &mut Clients) {
        for held in self.held.drain(..) {
            if let Some(client) = held.find(clients).filter(|client| client.phase == Phase::Paused) {
                client.phase = Phase::Open;
                client.doorbell.ring();
            }
        }
    }
}
