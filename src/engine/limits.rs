//! Closing the connections that hold too much, or have been idle for too long.

use std::sync::Arc;

use super::{Engine, Executor};
use crate::client::{Client, Doorbell, Handle, Peer, Role};

/// The most input, and the most unsent output, that a client may hold before it has logged in.
const BEFORE_LOGIN: usize = 1 << 20;
const SECOND: u64 = 1_000_000_000;

impl Engine {
    /// As [`Self::connect`], unless there are `maxclients` already.
    pub fn admit_client(&mut self, peer: Peer, doorbell: Arc<Doorbell>) -> Option<Handle> {
        let has_room = self.with(|cx| {
            let has_room = (cx.clients.len() as u64) < cx.config.network.maxclients;
            cx.stats.connections_rejected += u64::from(!has_room);
            has_room
        });
        has_room.then(|| self.connect(peer, doorbell))
    }
}

impl Executor<'_> {
    /// Judges the caller at the end of its batch, which has made `output` more bytes.
    #[inline]
    pub(super) fn enforce_limits(&mut self, output: usize) {
        let (needs_login, cx) = (self.cx.needs_login(), &mut self.cx);
        let client = &mut cx.clients[cx.caller];
        let (limit, most_input) =
            (client.renew_output_limit(&cx.config), cx.config.client_query_buffer_limit);
        let most_input = if needs_login { BEFORE_LOGIN } else { most_input };
        let since = (1..=client.unsent)
            .contains(&limit.soft)
            .then(|| client.lagging_since.unwrap_or(cx.clock.last()));
        client.lagging_since = since;
        if client.unread + client.session.transaction.queue.size() > most_input
            && client.role != Role::Primary
        {
            cx.stats.input_disconnections += 1;
            self.drop_client(self.cx.caller, "passed client-query-buffer-limit");
        } else if client.has_overflowed
            || client.unsent + output >= client.most_output
            || since.is_some_and(|since| cx.clock.last() - since > limit.seconds * SECOND)
            || needs_login && client.unsent > BEFORE_LOGIN
        {
            cx.stats.output_disconnections += 1;
            self.drop_client(self.cx.caller, "passed client-output-buffer-limit");
        } else if let most @ 1.. = cx.config.network.maxmemory_clients.of(cx.config.eviction.maxmemory) {
            self.evict_clients(most, output);
        }
    }

    /// Keeps to `maxmemory-clients`, largest client first.
    #[inline(never)]
    fn evict_clients(&mut self, most: usize, output: usize) {
        let (most, client) = (most.max(128 << 10), &mut self.cx.clients[self.cx.caller]);
        let size = client.size() + output;
        // The sum also holds what has since been sent or has left, until it reaches the limit and is redone.
        self.client_memory += size.saturating_sub(std::mem::replace(&mut client.counted, size));
        while self.client_memory > most {
            let caller = self.cx.caller;
            let evictable = self.cx.clients.iter_mut().filter(|(_, client)| client.is_evictable());
            let sizes = evictable.map(|(handle, client)| {
                client.counted = if handle == caller { size } else { client.size() };
                (client.counted, handle)
            });
            let (total, largest) =
                sizes.fold((0, None), |(total, largest), it| (total + it.0, largest.max(Some(it))));
            self.client_memory = total;
            if let Some((_, handle)) = largest.filter(|_| total > most) {
                self.cx.stats.evicted_clients += 1;
                self.drop_client(handle, "was the largest past maxmemory-clients");
            }
        }
    }

    #[cold]
    fn drop_client(&mut self, handle: Handle, reason: &str) {
        tracing::warn!("closed the connection from {}, which {reason}", self.cx.clients[handle].peer.remote);
        self.cx.cut_connection(handle);
    }

    pub(super) fn tend_connections(&mut self) {
        self.tend_shutdown();
        let (now, upstream) = (self.cx.clock.last(), self.cx.replication.upstream.as_ref());
        // What a primary sent during a script is still to be applied.
        let primary = upstream.and_then(|upstream| upstream.client()).map(|client| &self.cx.clients[client]);
        primary.iter().filter(|primary| primary.unread > 0).for_each(|primary| primary.doorbell.ring());
        if now / SECOND != std::mem::replace(&mut self.tended_at, now) / SECOND {
            self.keep_replicas_alive();
            self.keep_primary_alive();
            if !self.is_occupied() {
                self.tend_clients();
            }
        }
    }

    /// Closes idle connections, and has those with stuck output report on it.
    fn tend_clients(&mut self) {
        let (now, cx) = (self.cx.clock.last(), &mut self.cx);
        cx.connections()
            .filter(|(_, client)| client.unsent > 0)
            .for_each(|(_, client)| client.doorbell.ring());
        let timeout = cx.config.network.timeout * SECOND;
        let is_idle = |(handle, client): &(Handle, &Client)| {
            now - client.active_at > timeout && !client.awaits_others() && !cx.monitors.contains(handle)
        };
        let clients = cx.connections().take_while(|_| timeout > 0);
        for handle in clients.filter(is_idle).map(|(handle, _)| handle).collect::<Vec<_>>() {
            tracing::debug!("closed the idle connection from {}", cx.clients[handle].peer.remote);
            cx.cut_connection(handle);
        }
    }
}
