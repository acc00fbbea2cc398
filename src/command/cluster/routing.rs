//! Whether a request's keys are served here and, if not, where its client should go.
//!
//! The usual request has its keys in one slot that this node owns undisturbed, and is settled by a checksum for
//! each key and one lookup. Everything else is judged at leisure.

use std::cell::Cell;

use smallvec::SmallVec;

use super::report::is_secure;
use crate::client::{Handle, Phase, Role, Space, Span};
use crate::cluster::{Cluster, Node};
use crate::command::prelude::*;
use crate::command::{Action, by_id};
use crate::keyspace::key_slot;
use crate::resp::Reply;

const DOWN: &str = "CLUSTERDOWN The cluster is down";

enum Redirect<'a> {
    Moved(u16, &'a Node),
    Ask(u16, &'a Node),
    /// Some keys have been migrated, and others have not.
    TryAgain,
    CrossSlot,
    Unserved,
    Down,
    DownToWrites,
}

/// What routing must know of a command, or of all those in a transaction.
#[derive(Default)]
struct Request<'a> {
    keys: SmallVec<[&'a [u8]; 4]>,
    /// Shard channels count as keys, but are never missing and are served by replicas too.
    has_channels: bool,
    writes: bool,
}

/// A client may leave a shard channel wherever it is.
#[inline]
fn is_routed(command: &Command) -> bool {
    !command.is(PUBSUB) || command.name != "sunsubscribe"
}

#[inline]
fn span_of(command: &Command, args: Args) -> Span {
    let span = Cell::new(Span::Empty);
    if is_routed(command) {
        command.find_key(&args, |key, _| {
            span.set(span.get().and(Span::One(key_slot(key))));
            false
        });
    }
    span.get()
}

#[inline]
fn serves(cluster: &Cluster, span: Span) -> bool {
    span == Span::Empty || matches!(span, Span::One(slot) if cluster.serves(slot))
}

/// Whether the slot belongs to this node or to its primary.
fn is_in_shard(cluster: &Cluster, slot: u16) -> bool {
    let myself = cluster.myself();
    cluster.owner(slot).is_some_and(|owner| owner.id == myself.primary.unwrap_or(myself.id))
}

impl<'a> Request<'a> {
    fn add(&mut self, command: &Command, args: &[&'a [u8]]) {
        let keys = command.keys_in(args).filter(|_| is_routed(command)).unwrap_or_default();
        self.has_channels |= command.is(PUBSUB) && !keys.is_empty();
        self.keys.extend(keys.into_iter().map(|(index, _)| args[index]));
    }
}

/// EXEC passes these on as they are, and not as the cause of an EXECABORT.
pub fn is_redirect(error: &Error) -> bool {
    let codes = ["MOVED ", "ASK ", "TRYAGAIN ", "CROSSSLOT ", "CLUSTERDOWN "];
    codes.iter().any(|code| error.text().starts_with(code.as_bytes()))
}

impl Context {
    /// Notes the slots of a client's command. If this is false, [`Self::route`] must decide.
    #[inline]
    pub fn is_surely_served(&mut self, command: &Command, args: Args, queues: bool) -> bool {
        let Some(cluster) = &self.cluster else { return true };
        let (session, mut span) = (&mut self.clients[self.caller].session, span_of(command, args));
        match (session.transaction.open, command.action) {
            (false, _) => session.route.span = span,
            (true, Action::Exec) => span = session.route.span,
            (true, _) if queues => session.route.span = session.route.span.and(span),
            (true, _) => {}
        }
        serves(cluster, span)
    }

    #[inline(never)]
    pub fn route(&self, command: &Command, args: Args, writes: bool) -> Result<(), Error> {
        let mut request = Request { writes, ..Request::default() };
        request.add(command, args.0);
        if let Action::Exec = command.action {
            for (id, words) in self.clients[self.caller].session.transaction.queue.iter() {
                request.add(by_id(id), &words.collect::<SmallVec<[_; 16]>>());
            }
        }
        let cluster = self.cluster()?;
        self.judge(cluster, command, &request, self.clock.unix_us() / 1000)
            .map_err(|redirect| self.spell(cluster, self.caller, redirect))
    }

    /// Whether the caller is subject to slots. What a primary or the log has already done is not.
    #[inline]
    pub fn is_routing(&self) -> bool {
        self.cluster.is_some()
            && self.clients[self.caller].role != Role::Primary
            && self.persistence.loading.is_none()
    }

    /// A script cannot follow a redirect, so its command fails instead. One that `keeps_to_slot` may use only the
    /// slot of its own keys, of its transaction, or else of the first key that it touches.
    #[inline]
    pub fn route_for_script(
        &mut self,
        command: &Command,
        args: Args,
        keeps_to_slot: bool,
    ) -> Result<(), Error> {
        let Some(cluster) = &self.cluster else { return Ok(()) };
        let span = span_of(command, args);
        if !serves(cluster, span) && self.is_routing() {
            self.judge_for_script(cluster, command, args)?;
        }
        if keeps_to_slot {
            match self.client().session.route.span.and(span) {
                Span::Many if self.is_routing() => {
                    return Err(Error::Fixed(
                        "ERR Script attempted to access keys that do not hash to the same slot",
                    ));
                }
                joined => self.client().session.route.span = joined,
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn judge_for_script(&self, cluster: &Cluster, command: &Command, args: Args) -> Result<(), Error> {
        let (mut request, name) = (Request { writes: command.is(WRITE), ..Request::default() }, command.name);
        request.add(command, args.0);
        let Err(redirect) = self.judge(cluster, command, &request, self.db.now()) else { return Ok(()) };
        let attempted = |what| format!("Script attempted to {what}");
        Err(Error::new(match redirect {
            Redirect::Moved(..) | Redirect::Ask(..) => attempted("access a non local key in a cluster node"),
            Redirect::Unserved => attempted("access a slot not served"),
            Redirect::Down => attempted("execute a command while the cluster is down"),
            Redirect::DownToWrites => {
                attempted("execute a write command while the cluster is down and readonly")
            }
            Redirect::CrossSlot => {
                format!(
                    "Command '{name}' in script attempted to access keys that don't hash to the same slot"
                )
            }
            Redirect::TryAgain => format!(
                "Unable to execute command '{name}' in script because undeclared keys were accessed during \
                 rehashing of the slot"
            ),
        }))
    }

    fn judge<'a>(
        &self,
        cluster: &'a Cluster,
        command: &Command,
        request: &Request,
        now: i64,
    ) -> Result<(), Redirect<'a>> {
        let Some((first, others)) = request.keys.split_first() else { return Ok(()) };
        let (slot, settings) = (key_slot(first), &self.config.cluster);
        let owner = cluster.owner(slot).ok_or(Redirect::Unserved)?;
        if others.iter().any(|key| key_slot(key) != slot) {
            return Err(Redirect::CrossSlot);
        }
        match request.has_channels {
            _ if cluster.is_up() => {}
            true if !settings.allow_pubsubshard_when_down => return Err(Redirect::Down),
            false if !settings.allow_reads_when_down => return Err(Redirect::Down),
            _ if request.writes && !request.has_channels => return Err(Redirect::DownToWrites),
            _ => {}
        }
        let route = &self.clients[self.caller].session.route;
        let target = cluster.migrating_to(slot).filter(|_| owner.is_myself());
        let is_importing = cluster.importing_from(slot).is_some();
        let missing = || {
            let is_missing =
                |key: &&&[u8]| !request.has_channels && self.db.current().live(key, now).is_none();
            request.keys.iter().filter(is_missing).count()
        };
        if command.name == "migrate" && (target.is_some() || is_importing) {
            Ok(())
        } else if let Some(target) = target {
            match missing() {
                0 => Ok(()),
                all if all == request.keys.len() => Err(Redirect::Ask(slot, target)),
                _ => Err(Redirect::TryAgain),
            }
        } else if is_importing && (route.is_asking || command.is(ASKING)) {
            if others.iter().any(|key| key != first) && missing() > 0 {
                Err(Redirect::TryAgain)
            } else {
                Ok(())
            }
        } else {
            let suits_replicas = (route.reads_replicas || request.has_channels) && !request.writes;
            let is_here = owner.is_myself() || suits_replicas && is_in_shard(cluster, slot);
            if is_here { Ok(()) } else { Err(Redirect::Moved(slot, owner)) }
        }
    }

    fn spell(&self, cluster: &Cluster, client: Handle, redirect: Redirect) -> Error {
        let send = |code, slot, node| {
            let host = cluster.endpoint(node).unwrap_or_default();
            let port = node.client_port(is_secure(self, client));
            Error::Text(format!("{code} {slot} {host}:{port}").into_bytes().into())
        };
        Error::Fixed(match redirect {
            Redirect::Moved(slot, node) => return send("MOVED", slot, node),
            Redirect::Ask(slot, node) => return send("ASK", slot, node),
            Redirect::TryAgain => "TRYAGAIN Multiple keys request during rehashing of slot",
            Redirect::CrossSlot => "CROSSSLOT Keys in request don't hash to the same slot",
            Redirect::Unserved => "CLUSTERDOWN Hash slot not served",
            Redirect::Down => DOWN,
            Redirect::DownToWrites => "CLUSTERDOWN The cluster is down and only accepts read commands",
        })
    }

    /// Ends the waits and shard subscriptions that this node can no longer serve. It must be called between units.
    pub fn turn_away_strays(&mut self) {
        let Some(cluster) = &self.cluster else { return };
        let stays = |slot| is_in_shard(cluster, slot) || cluster.importing_from(slot).is_some();
        let redirects = self.waiters.iter().filter_map(|waiter| {
            let slot = key_slot(waiter.wait.keys.first()?);
            let redirect = match cluster.owner(slot) {
                _ if !cluster.is_up() => Redirect::Down,
                _ if stays(slot) => return None,
                Some(owner) => Redirect::Moved(slot, owner),
                None => Redirect::Unserved,
            };
            Some((waiter.client, self.spell(cluster, waiter.client, redirect)))
        });
        let subscriptions =
            self.clients.iter().filter_map(|(handle, client)| Some((handle, client.subscriptions.as_ref()?)));
        let channels = subscriptions
            .flat_map(|(handle, own)| own.names(Space::Shards).into_iter().map(move |name| (handle, name)));
        let (redirects, channels): (Vec<_>, Vec<_>) =
            (redirects.collect(), channels.filter(|(_, name)| !stays(key_slot(name))).collect());
        for (client, error) in redirects {
            if let Phase::Waiting(ticket) = self.clients[client].phase {
                self.fail_waiter(ticket, &error);
            }
        }
        for (handle, name) in channels {
            self.pubsub.unsubscribe(&mut self.clients, handle, Space::Shards, &name);
            let client = &mut self.clients[handle];
            let mut notice = Reply { bytes: Vec::new(), protocol: client.session.protocol };
            notice.push(3);
            notice.bulk("sunsubscribe");
            notice.bulk(name);
            notice.count(client.subscriptions.as_ref().map_or(0, |own| own.count(Space::Shards)));
            client.deliver(&notice.bytes);
        }
    }

    /// Fails with `text` in cluster mode.
    pub fn outside_cluster(&self, text: &'static str) -> Result<(), Error> {
        if self.config.cluster.enabled { Err(Error::Fixed(text)) } else { Ok(()) }
    }

    /// What HELLO and INFO call the mode.
    pub fn mode(&self) -> &'static str {
        if self.config.cluster.enabled { "cluster" } else { "standalone" }
    }
}
