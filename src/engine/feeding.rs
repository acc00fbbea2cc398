//! A primary's duties: full syncs, handing replicas the history, and dropping those that have gone quiet.
//!
//! Nothing here waits for a replica. A slow one pauses the snapshot's walk and has the history held for it,
//! until its output limit or `repl-timeout` drops it.

use std::collections::VecDeque;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use super::Executor;
use crate::client::{Handle, Phase};
use crate::persist::Purpose;
use crate::persist::saver::{Destination, Saver};
use crate::replication::{Contents, Offer, Replica, Stage, new_id};

const SECOND: u64 = 1_000_000_000;
/// With this much of a snapshot waiting for a replica, the walk over the data pauses.
const CONGESTED: usize = 4 << 20;

impl Executor<'_> {
    /// Moves the finished unit's writes to the history.
    #[inline]
    pub(super) fn append_to_history(&mut self) {
        let (cx, history) = (&mut self.cx.db.unit.log, &mut self.cx.replication.history);
        cx.replicas.drain(|bytes| history.append(bytes));
        if let Some(client) = self.cx.clients.get_mut(self.cx.caller) {
            client.replicated = history.offset();
        }
        self.announce_history();
    }

    #[inline]
    pub(super) fn announce_history(&mut self) {
        self.cx.replication.announce(&self.cx.clients, self.cx.config.replication.backlog_size);
    }

    fn tell_replicas(&mut self, command: &[u8]) {
        self.cx.replication.history.append(command);
        self.announce_history();
    }

    /// Ends the batch of a replica, with what it is due next. Returns whether it is due still more.
    pub(super) fn feed_replica(&mut self, has_spoken: bool) -> bool {
        let (now, cx) = (self.cx.clock.last(), &mut self.cx);
        let (state, client) = (&mut cx.replication, &mut cx.clients[cx.caller]);
        let Some(replica) = state.replicas.iter_mut().find(|replica| replica.client == cx.caller) else {
            return false;
        };
        let has_read = replica.is_being_sent_snapshot() && client.unsent < replica.unsent.max(1);
        if has_read || has_spoken && !matches!(replica.stage, Stage::Waiting) {
            replica.heard_at = now;
        }
        let before = cx.reply.bytes.len();
        let filled =
            if client.unsent == 0 { replica.fill(&state.history, &mut cx.reply.bytes, now) } else { Ok(()) };
        let added = cx.reply.bytes.len() - before;
        state.counters.output_bytes += added as u64;
        replica.unsent = client.unsent + added;
        let behind = if replica.has_begun() { (state.history.offset() - replica.sent) as usize } else { 0 };
        // What any healthy replica has in flight does not count against its limit.
        client.unsent += behind + replica.queued().saturating_sub(8 * CONGESTED);
        let is_due_more = added > 0 && (behind > 0 || !matches!(replica.stage, Stage::Online));
        if let Err(error) = filled {
            self.drop_replica(self.cx.caller, &format!("its snapshot cannot be read: {error}"));
        } else if replica.is_served() {
            cx.end_connection(cx.caller);
        }
        is_due_more
    }

    fn drop_replica(&mut self, client: Handle, cause: &str) {
        tracing::warn!("dropped the replica at {}: {cause}", self.cx.clients[client].peer.remote);
        self.cx.cut_connection(client);
    }

    fn drop_replicas_where(&mut self, cause: &str, holds: impl Fn(&Replica) -> bool) {
        let chosen = self.cx.replication.replicas.iter().filter(|replica| holds(replica));
        for client in chosen.map(|replica| replica.client).collect::<Vec<_>>() {
            self.drop_replica(client, cause);
        }
    }

    /// What cannot wait for the next second.
    pub(super) fn tend_replicas(&mut self) {
        let state = &mut self.cx.replication;
        if std::mem::take(&mut state.wants_offsets) && !state.is_replica() && state.online().next().is_some()
        {
            state.asked_at = state.history.offset();
            self.tell_replicas(b"*3\r\n$8\r\nREPLCONF\r\n$6\r\nGETACK\r\n$1\r\n*\r\n");
        }
        self.cx.advance_failover();
    }

    /// Once a second, even in the middle of a script, so that links outlive it.
    pub(super) fn keep_replicas_alive(&mut self) {
        let (now, settings) = (self.cx.clock.last(), &self.cx.config.replication);
        let (timeout, ttl) = (settings.timeout * SECOND, settings.backlog_ttl.saturating_mul(SECOND));
        let is_ping_due = (now / SECOND).is_multiple_of(settings.ping_replica_period);
        self.drop_replicas_where("repl-timeout has passed", |replica| {
            let is_its_turn = match replica.stage {
                Stage::Waiting | Stage::Spooling(_) => false,
                Stage::Reading(..) | Stage::Streaming { .. } => replica.unsent > 0,
                Stage::Loading | Stage::Online => !replica.offer.is_legacy,
            };
            is_its_turn && now - replica.heard_at > timeout
        });
        let (is_occupied, cx) = (self.is_occupied(), &mut self.cx);
        let state = &mut cx.replication;
        for replica in
            state.replicas.iter().filter(|it| matches!(it.stage, Stage::Waiting | Stage::Spooling(_)))
        {
            cx.clients[replica.client].deliver(b"\n");
        }
        if state.is_replica() || !state.history.is_kept() {
            return;
        }
        if !state.replicas.is_empty() {
            state.had_replicas_at = now;
            // A replica that is to take over must be able to reach the last offset.
            if is_ping_due && cx.pause.reasons.is_empty() {
                self.tell_replicas(b"*1\r\n$4\r\nPING\r\n");
            }
        } else if ttl > 0 && now - state.had_replicas_at > ttl && !is_occupied {
            state.history.start_over(false);
            cx.db.unit.log.replicas.restart(false);
        }
    }

    /// Begins a snapshot for the replica that has waited longest and those like it, if it is time to.
    pub(super) fn start_due_sync(&mut self) {
        let (settings, replicas) = (&self.cx.config.replication, &self.cx.replication.replicas);
        let mut waiting = replicas.iter().filter(|replica| matches!(replica.stage, Stage::Waiting));
        let Some(Replica { offer, heard_at, .. }) = waiting.next() else { return };
        let is_full = (1..=1 + waiting.count() as u64).contains(&settings.diskless_sync_max_replicas);
        let may_gather = self.cx.clock.last() - heard_at < settings.diskless_sync_delay * SECOND;
        if offer.takes_stream && !offer.wants_snapshot_only && may_gather && !is_full {
            return;
        }
        let offer = offer.clone();
        if let Err(error) = self.start_sync(&offer) {
            let cause = format!("a snapshot cannot be started: {error}");
            self.drop_replicas_where(&cause, |replica| matches!(replica.stage, Stage::Waiting));
        }
    }

    fn start_sync(&mut self, offer: &Offer) -> io::Result<()> {
        let cx = &mut self.cx;
        if !cx.replication.is_replica() {
            if !cx.replication.history.is_kept() {
                cx.replication.history.start_over(true);
            }
            cx.replication.had_replicas_at = cx.clock.last();
            cx.db.unit.log.replicas.restart(true);
        }
        let (parts, stream) = std::sync::mpsc::channel();
        let file = (!offer.takes_stream).then(|| tempfile::tempfile_in(&cx.config.dir)).transpose()?;
        let destination = match &file {
            Some(file) => Destination::Spool(file.try_clone()?),
            None => Destination::Stream(parts),
        };
        let mut preamble = self.preamble(&Purpose::Sync);
        (preamble.is_for_valkey, preamble.has_keys) = (offer.is_valkey, offer.contents == Contents::All);
        preamble.libraries.retain(|_| offer.contents != Contents::Nothing);
        preamble.scripts.retain(|_| offer.contents == Contents::All);
        self.start_job(destination, &preamble, Purpose::Sync)?;

        let (cx, file, mark) = (&mut self.cx, file.map(Rc::new), new_id());
        let state = &mut cx.replication;
        state.stream = Some(stream);
        let chosen =
            |replica: &&mut Replica| matches!(replica.stage, Stage::Waiting) && replica.offer.is_like(offer);
        for replica in state.replicas.iter_mut().filter(chosen) {
            let client = &mut cx.clients[replica.client];
            (replica.sent, replica.heard_at) = (state.history.offset(), cx.clock.last());
            if !replica.offer.is_legacy {
                client.deliver(format!("+FULLRESYNC {} {}\r\n", state.history.id, replica.sent).as_bytes());
            }
            replica.stage = file.clone().map(Stage::Spooling).unwrap_or_else(|| {
                client.deliver(format!("$EOF:{mark}\r\n").as_bytes());
                Stage::Streaming { parts: VecDeque::new(), mark: Some(mark.clone()) }
            });
        }
        Ok(())
    }

    /// Passes on what the snapshot's thread has written. Returns how long the walk should pause, if it should.
    pub(super) fn relay_snapshot(&mut self) -> Option<Duration> {
        let (cx, mut is_congested) = (&mut self.cx, false);
        let written: Vec<_> = cx.replication.stream.as_ref()?.try_iter().collect();
        for replica in cx.replication.replicas.iter_mut() {
            if let Stage::Streaming { parts, mark: Some(_) } = &mut replica.stage {
                parts.extend(written.iter().cloned());
                cx.clients
                    .get(replica.client)
                    .filter(|_| !written.is_empty())
                    .inspect(|it| it.doorbell.ring());
                is_congested |= replica.queued() > CONGESTED;
            }
        }
        if !cx.replication.replicas.iter().any(Replica::awaits_job) {
            cx.db.sink::<Saver>().map(Saver::cancel)?;
        }
        is_congested.then_some(Duration::from_millis(1))
    }

    pub(super) fn conclude_sync(&mut self, written: io::Result<u64>) {
        self.relay_snapshot();
        self.cx.replication.stream = None;
        let len = match written {
            Ok(len) => len,
            Err(error) => {
                return self.drop_replicas_where(&error.to_string(), Replica::awaits_job);
            }
        };
        for replica in self.cx.replication.replicas.iter_mut().filter(|replica| replica.awaits_job()) {
            let client = &mut self.cx.clients[replica.client];
            match &mut replica.stage {
                Stage::Spooling(file) => {
                    client.deliver(format!("${len}\r\n").as_bytes());
                    (replica.stage, replica.heard_at) =
                        (Stage::Reading(file.clone(), 0..len), self.cx.clock.last());
                }
                Stage::Streaming { parts, mark } => parts.extend(mark.take().map(Into::into)),
                _ => {}
            }
            client.doorbell.ring();
        }
    }

    /// Gives WAIT, WAITAOF and SHUTDOWN another try.
    pub(super) fn report_progress(&mut self) {
        for client in self.cx.waiters.awaiting_progress() {
            if let Phase::Waiting(ticket) = self.cx.clients[client].phase {
                self.try_again(ticket);
            }
        }
    }
}
