//! Telling those who listen what a unit did: watchers, waiters, subscribers and client-side caches.

use super::{Args, Command, Context, Error};
use crate::client::{Handle, Phase, Replies, Space, Ticket, Wait};
use crate::config::Class;
use crate::keyspace::{Change, Effect};
use crate::resp::{Replied, Reply};

impl Context {
    /// Has effects recorded only while something listens for them.
    #[inline]
    pub fn note_listeners(&mut self) {
        let effects = &mut self.db.unit.effects;
        effects.notices =
            if self.pubsub.has_listeners() { self.config.notify_keyspace_events } else { Class::empty() };
        effects.wanted = self.watches.len() > 0
            || !self.waiters.is_empty()
            || self.tracking.is_on()
            || !effects.notices.is_empty();
    }

    /// Notes the keys of a read-only command, if its caller caches them.
    #[inline(never)]
    pub(super) fn note_reads(&mut self, command: &Command, args: Args) {
        if self.client().tracker.as_ref().is_some_and(|tracker| tracker.tracks_reads()) {
            for (index, _) in command.keys_in(&args).unwrap_or_default() {
                self.db.unit.effects.read(args[index]);
            }
        }
    }

    /// Tells everyone who listens of the unit's effects so far, which must be final.
    pub fn announce_effects(&mut self) {
        let Self { db: keyspace, clients, caller, watches, waiters, pubsub, tracking, .. } = self;
        let (notices, mut are_caches_empty) = (keyspace.unit.effects.notices, false);
        for effect in keyspace.unit.effects.iter() {
            if watches.len() > 0 {
                watches.apply(&effect, keyspace);
            }
            if !waiters.is_empty() {
                waiters.apply(&effect, keyspace);
            }
            match effect {
                Effect::Key { db, key, change, event } => {
                    if tracking.is_on() && !matches!(change, Change::Notice | Change::Stirred) {
                        tracking.invalidate(clients, key, (change == Change::Written).then_some(*caller));
                    }
                    if !notices.is_empty() {
                        pubsub.notify(clients, notices, db, key, event);
                    }
                }
                Effect::Flushed(_) | Effect::Swapped(..) if are_caches_empty => {}
                Effect::Flushed(_) | Effect::Swapped(..) => {
                    tracking.invalidate_all(clients);
                    are_caches_empty = true;
                }
                Effect::Read(key) => {
                    tracking.remember(clients[*caller].identity(*caller), key);
                    are_caches_empty = false;
                }
                Effect::Published { is_shard, channel, message } => {
                    self.cluster.iter_mut().for_each(|member| member.spread(is_shard, channel, message));
                    pubsub.publish(
                        clients,
                        if is_shard { Space::Shards } else { Space::Channels },
                        channel,
                        message,
                    );
                }
            }
        }
        keyspace.unit.effects.clear();
        if tracking.is_on() {
            tracking.broadcast(clients, *caller);
            tracking.trim(clients, self.config.tracking_table_max_keys);
        }
    }

    /// Has the engine park the caller, and run its command again when a key changes. Nothing can change
    /// inside a transaction or a script, so there the answer is that of a timeout, at once.
    pub fn wait_for(&mut self, wait: Wait) -> Replied {
        if !self.can_wait() {
            return (wait.on_timeout)(&mut self.reply);
        }
        self.wait = Some(wait);
        Replied
    }

    pub fn can_wait(&mut self) -> bool {
        !self.scripting.is_running && !self.client().session.transaction.open
    }

    /// Ends a client's wait with this reply, and with it what CLIENT REPLY SKIP and CLIENT CACHING asked.
    pub fn release(&mut self, ticket: Ticket, reply: &[u8]) {
        let client = &mut self.clients[self.waiters.remove(ticket).client];
        client.phase = Phase::Open;
        client.deliver(if client.session.replies == Replies::On { reply } else { b"" });
        if client.session.replies == Replies::SkipThis {
            client.session.replies = Replies::On;
        }
        client.tracker.iter_mut().for_each(|tracker| tracker.has_exception = false);
    }

    /// Ends a wait whose command will not run again, and counts that command.
    fn give_up(&mut self, ticket: Ticket, failed: bool, answer: impl FnOnce(&Self, &mut Reply) -> Replied) {
        let waiter = self.waiters.get(ticket);
        if let Ok(command) = super::lookup(&waiter.command.iter().map(Vec::as_slice).collect::<Vec<_>>()) {
            self.stats.commands_processed += 1;
            self.stats.commands[command.id].calls += 1;
            self.stats.commands[command.id].failed += u64::from(failed);
        }
        let mut reply = Reply { bytes: Vec::new(), protocol: self.clients[waiter.client].session.protocol };
        answer(self, &mut reply);
        self.release(ticket, &reply.bytes);
    }

    pub fn time_out(&mut self, ticket: Ticket) {
        self.give_up(ticket, false, |cx, reply| match cx.waiters.get(ticket) {
            waiter if waiter.command[0].starts_with(b"WAIT") => {
                cx.answer_wait(waiter.client, &waiter.command[0], reply)
            }
            waiter => (waiter.wait.on_timeout)(reply),
        });
    }

    pub fn fail_waiter(&mut self, ticket: Ticket, error: &Error) {
        self.stats.count_error(error.text());
        self.give_up(ticket, true, |_, reply| reply.error(error.text()));
    }

    /// Takes a client out of everything that it listens to or waits for.
    pub fn stop_listening(&mut self, handle: Handle) {
        self.pubsub.unsubscribe_all(&mut self.clients, handle);
        self.tracking.disable(&mut self.clients, handle);
        self.monitors.remove(&handle);
        self.stop_replicating(handle);
        let client = &mut self.clients[handle];
        self.watches.clear(&mut client.watchlist);
        if let Phase::Waiting(ticket) = client.phase {
            client.phase = Phase::Open;
            self.waiters.remove(ticket);
        }
    }

    /// Closes a connection: the caller's after its reply, any other at once.
    pub fn end_connection(&mut self, handle: Handle) {
        self.stop_listening(handle);
        let client = &mut self.clients[handle];
        client.phase = if handle == self.caller { Phase::Closing } else { Phase::Killed };
        client.doorbell.ring();
    }

    /// Closes a connection at once, even the caller's.
    pub fn cut_connection(&mut self, handle: Handle) {
        self.end_connection(handle);
        self.clients[handle].phase = Phase::Killed;
    }
}

#[cfg(test)]
mod tests {
    use crate::engine::testing::TestEngine;

    #[test]
    fn a_skipped_reply_stays_skipped_however_its_wait_ends() {
        for ending in ["RPUSH l v", "PING"] {
            let mut db = TestEngine::new();
            db.feed("waiter", b"CLIENT REPLY SKIP\r\nBLPOP l 1\r\nECHO next\r\n").is_pending();
            db.run(ending);
            db.advance_ms(1001);
            db.tick();
            db.receive("waiter").is("next");
        }
    }

    #[test]
    fn opting_in_covers_a_command_to_the_end_of_its_wait() {
        let mut db = TestEngine::new();
        db.feed("reader", b"HELLO 3\r\nCLIENT TRACKING ON OPTIN\r\nCLIENT CACHING YES\r\n");
        db.run_as("reader", "XREAD BLOCK 0 STREAMS s $").is_pending();
        db.run("XADD s 1 f v").is("1-0");
        db.receive("reader").is("[invalidate [s]] {s [[1-0 [f v]]]}");
        db.run_as("reader", "GET k").is_null();
        db.feed("main", b"SET k v\r\nXADD s 2 f v\r\n").is("OK 2-0");
        db.receive("reader").is("[invalidate [s]]");
    }

    #[test]
    fn no_touch_holds_for_a_command_that_has_waited() {
        let mut db = TestEngine::new();
        db.run("CONFIG SET maxmemory-policy allkeys-lfu lfu-log-factor 0").is("OK");
        db.feed("reader", b"CLIENT NO-TOUCH ON\r\nBLPOP l 0\r\n").is("OK");
        db.feed("main", b"RPUSH l a b\r\nOBJECT FREQ l\r\n").is("2 5");
    }
}
