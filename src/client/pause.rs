//! CLIENT PAUSE: until when commands are held back, and whose are.

use super::{Clients, Identity, Phase};

#[derive(Default)]
pub struct Pause {
    /// Unix milliseconds, or 0. A pause of everything is also a pause of writes.
    pub writes_until: i64,
    pub all_until: i64,
    /// In order of arrival.
    pub held: Vec<Identity>,
}

impl Pause {
    #[inline]
    pub fn is_on(&self) -> bool {
        self.writes_until != 0
    }

    /// When it next becomes less strict.
    pub fn next_change(&self) -> Option<i64> {
        [self.all_until, self.writes_until].into_iter().find(|&until| until != 0)
    }

    /// Ends what has run out by `now`. The held clients then try again, and may be held again.
    pub fn advance(&mut self, now: i64, clients: &mut Clients) {
        if self.next_change().is_none_or(|until| now < until) {
            return;
        }
        self.all_until = 0;
        self.writes_until = if now < self.writes_until { self.writes_until } else { 0 };
        for held in self.held.drain(..) {
            if let Some(client) = held.find(clients).filter(|client| client.phase == Phase::Paused) {
                client.phase = Phase::Open;
                client.doorbell.ring();
            }
        }
    }
}
