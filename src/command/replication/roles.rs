//! Becoming a replica or a primary, and what each role refuses.

use crate::client::{Handle, Phase, Role};
use crate::command::prelude::*;
use crate::number::{Digits, parse_int};
use crate::replication::{Address, Link, Upstream, new_id};
use crate::resp::write_command;

const SECOND: u64 = 1_000_000_000;

pub fn address(host: &[u8], port: &[u8]) -> Result<Address, Error> {
    let port = parse_int(port).and_then(|port| port.try_into().ok());
    let host = str::from_utf8(host).ok().filter(|host| host.bytes().all(|byte| byte.is_ascii_graphic()));
    Ok((
        host.filter(|host| !host.is_empty()).ok_or(Error::Fixed("ERR Invalid master host"))?.into(),
        port.ok_or(Error::Fixed("ERR Invalid master port"))?,
    ))
}

pub fn replicaof(cx: &mut Context, args: Args) -> Outcome {
    cx.outside_cluster("ERR REPLICAOF not allowed in cluster mode.")?;
    if cx.replication.failover.is_some() {
        return Err(Error::Fixed("ERR REPLICAOF not allowed while failing over."));
    }
    if &*args.keyword(1) == b"NO" && &*args.keyword(2) == b"ONE" {
        cx.promote();
        return Ok(cx.reply.ok());
    }
    let address = address(args[1], args[2])?;
    let is_followed = |upstream: &Upstream| {
        let ((host, port), is_stopped) = (&upstream.address, matches!(upstream.link, Link::Stopped(_)));
        host.eq_ignore_ascii_case(&address.0) && *port == address.1 && !is_stopped
    };
    if cx.replication.upstream.as_ref().is_some_and(is_followed) {
        return Ok(cx.reply.status("OK Already connected to specified master"));
    }
    cx.follow(address);
    Ok(cx.reply.ok())
}

impl Context {
    /// Makes this server a replica. Its data stays until the primary has sent all of its own.
    pub fn follow(&mut self, address: Address) {
        tracing::info!("Now a replica of {}:{}", address.0, address.1);
        match self.change_upstream(Some(address)) {
            // To resume would only meet the same command again.
            Some(Upstream { link: Link::Stopped(_), .. }) => {
                self.drop_replicas();
                self.replication.history.start_over(false);
            }
            Some(old) => {
                self.replication.upstream.iter_mut().for_each(|new| new.own_keys = old.own_keys.clone())
            }
            None => {
                self.replication.history.db = self.db.unit.log.replicas.selected();
                self.db.unit.log.replicas.restart(false);
                self.turn_waiters_away();
            }
        }
    }

    /// Makes this server a primary, if it is not one.
    pub fn promote(&mut self) {
        if self.change_upstream(None).is_some() {
            tracing::info!("Now a primary");
            // The replicas learn the new id as they resume.
            self.drop_replicas();
            self.replication.history.branch(new_id());
            self.replication.had_replicas_at = self.clock.last();
            // Offsets from an earlier time as a primary may belong to another history.
            self.replication.asked_at = 0;
            self.clients.iter_mut().for_each(|(_, client)| client.replicated = 0);
            self.db.unit.log.replicas.restart(self.replication.history.is_kept());
        }
    }

    fn change_upstream(&mut self, address: Option<Address>) -> Option<Upstream> {
        self.config.replication.replicaof = address.clone();
        let old = std::mem::replace(&mut self.replication.upstream, address.map(Upstream::new));
        old.iter().filter_map(Upstream::client).for_each(|client| self.cut_connection(client));
        self.replication.upstream_bell.iter().for_each(|bell| bell.ring());
        old
    }

    /// What they wait for can no longer be theirs to take.
    fn turn_waiters_away(&mut self) {
        const WHY: Error = Error::Fixed(
            "UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)",
        );
        for client in self.waiters.iter().map(|waiter| waiter.client).collect::<Vec<_>>() {
            if let Phase::Waiting(ticket) = self.clients[client].phase {
                self.fail_waiter(ticket, &WHY);
                self.clients[client].phase = Phase::Closing;
            }
        }
    }

    pub fn drop_replicas(&mut self) {
        while let Some(replica) = self.replication.replicas.last() {
            self.cut_connection(replica.client);
        }
    }

    /// Ends the part that a connection has in replication.
    pub(in crate::command) fn stop_replicating(&mut self, client: Handle) {
        let state = &mut self.replication;
        state.offers.remove(&client);
        for replica in state.replicas.extract_if(.., |replica| replica.client == client) {
            tracing::info!("The replica {}:{} is gone", replica.address.0, replica.address.1);
            state.has_news = true;
        }
        if let Some(upstream) = state.upstream.as_mut().filter(|upstream| upstream.client() == Some(client)) {
            tracing::warn!("lost the link to the primary");
            (upstream.link, upstream.lost_at) = (Link::Down, Some(self.clock.last()));
            upstream.unfinished = Vec::new();
        }
    }

    /// Tells the primary how far this server has come.
    pub fn acknowledge(&mut self) -> Replied {
        if let Some(upstream) = &self.replication.upstream
            && let Some(client) = upstream.client()
        {
            let (applied, synced) =
                (Digits::int(self.replication.history.offset()), Digits::int(upstream.synced));
            let (words, mut line): ([&[u8]; 5], _) =
                ([b"REPLCONF", b"ACK", &applied, b"FACK", &synced], Vec::new());
            write_command(&mut line, &words[..if self.persistence.aof.is_some() { 5 } else { 3 }]);
            self.clients[client].deliver(&line);
        }
        Replied
    }

    /// The replicas that count toward `min-replicas-to-write`.
    pub fn good_replicas(&self) -> usize {
        let lag = |heard_at: u64| (self.clock.last() - heard_at) / SECOND;
        self.replication
            .online()
            .filter(|it| lag(it.heard_at) <= self.config.replication.min_replicas_max_lag)
            .count()
    }

    /// Fails while the role, or a lack of replicas, forbids the caller to write.
    #[inline(never)]
    pub(in crate::command) fn check_role(&self) -> Result<(), Error> {
        let settings = &self.config.replication;
        if self.persistence.loading.is_some() {
            Ok(())
        } else if self.replication.is_replica() {
            (!settings.read_only)
                .then_some(())
                .ok_or(Error::Fixed("READONLY You can't write against a read only replica."))
        } else if settings.min_replicas_max_lag > 0
            && self.good_replicas() < self.config.min_replicas_to_write
        {
            Err(Error::Fixed("NOREPLICAS Not enough good replicas to write."))
        } else {
            Ok(())
        }
    }

    /// Whether only what is flagged as allowed on stale data may run.
    #[inline]
    pub fn refuses_stale_data(&self) -> bool {
        let settings = &self.config.replication;
        self.replication.upstream.as_ref().is_some_and(|upstream| match upstream.link {
            Link::Up(_) => false,
            Link::Syncing(..) if settings.flushes_before_load() => true,
            _ => !settings.serve_stale_data,
        })
    }

    /// Why this replica takes no more writes from its primary, if they could not be stored.
    pub fn disk_stops_following(&self) -> Option<String> {
        self.persistence.refusal(&self.config).filter(|_| !self.config.replication.ignore_disk_write_errors)
    }

    /// Remembers what a replica's own client has written, so that it can expire here.
    #[inline(never)]
    pub(in crate::command) fn note_own_write(&mut self, command: &Command, args: Args) {
        let (db, is_own) = (self.db.selected, self.clients[self.caller].role != Role::Primary);
        if let Some(upstream) =
            self.replication.upstream.as_mut().filter(|_| is_own && self.persistence.loading.is_none())
        {
            let keys = command.keys_in(&args).unwrap_or_default();
            upstream.own_keys.extend(keys.into_iter().map(|(index, _)| (db, args[index].to_vec())));
        }
    }
}
