//! A replica's duties: taking its primary's data, and applying its commands a whole unit at a time.
//!
//! A command that fails stops the link with its unit undone, so the data is always the primary's as of the
//! offset that is reported.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Engine, Executor};
use crate::client::{Client, Doorbell, Handle, Peer, Role};
use crate::command::{self, Action, Args, Command, Error, Flags, Refusal};
use crate::keyspace::Keyspace;
use crate::persist::saver::SCRIPT_FIELD;
use crate::replication::incoming::Dataset;
use crate::replication::{History, Link, Position, Upstream};
use crate::script::Scripts;

const SECOND: u64 = 1_000_000_000;

/// How a primary has agreed to go on.
pub enum Resync {
    /// From where this server is, perhaps under a new id.
    Partial(Option<String>),
    Full(Position, Box<Dataset>),
}

impl Engine {
    /// Whether a script or a load is in the way of [`Self::link_up`].
    pub fn is_occupied(&mut self) -> bool {
        self.visit(|executor| executor.is_occupied())
    }

    /// Frees the data to make room for a primary's.
    pub fn discard_data(&mut self) {
        self.visit(|executor| {
            let mut nothing = Box::new(Keyspace::like(&executor.cx.db));
            executor.replace_data(&mut nothing, History::default());
        })
    }

    /// Makes a connection the primary's. On failure nothing has changed.
    pub fn link_up(&mut self, resync: Resync, peer: Peer, doorbell: Arc<Doorbell>) -> Result<Handle, String> {
        self.visit(|executor| executor.link_up(resync, peer, doorbell))
    }
}

impl Executor<'_> {
    fn link_up(&mut self, resync: Resync, peer: Peer, doorbell: Arc<Doorbell>) -> Result<Handle, String> {
        self.last_client_id += 1;
        let client = Client {
            role: Role::Primary,
            ..Client::new(self.last_client_id, peer, doorbell, self.cx.clock.read())
        };
        let client = self.cx.clients.insert(client);
        self.cx.caller = client;
        match resync {
            Resync::Full(position, dataset) => {
                self.adopt(position, *dataset).inspect_err(|_| drop(self.cx.clients.remove(client)))?
            }
            Resync::Partial(Some(id)) if id != self.cx.replication.history.id => {
                self.cx.replication.history.branch(id);
                self.cx.drop_replicas();
            }
            Resync::Partial(_) => {}
        }
        let cx = &mut self.cx;
        cx.clients[client].session.db = cx.replication.history.db;
        cx.replication.upstream.iter_mut().for_each(|upstream| upstream.link = Link::Up(client));
        cx.end_failover(Ok(()));
        cx.acknowledge();
        Ok(client)
    }

    fn adopt(&mut self, mut position: Position, mut dataset: Dataset) -> Result<(), String> {
        let mut scripts = Box::<Scripts>::default();
        // Scripts that clients have loaded here stay, as they do in Redis.
        let own = self.scripts.as_ref().map(|own| own.pinned_scripts()).unwrap_or_default();
        let sources =
            dataset.fields.iter().filter(|(name, _)| name == SCRIPT_FIELD).map(|(_, source)| source);
        let restored =
            (dataset.libraries.iter().try_for_each(|source| scripts.restore_library(&mut self.cx, source)))
                .and_then(|()| {
                    sources.chain(&own).try_for_each(|source| scripts.restore_script(&mut self.cx, source))
                });
        position.db = Position::from_fields(&dataset.fields).map_or(0, |stored| stored.db);
        let restored = restored.map_err(|error| error.for_log()).and_then(|()| {
            let has_db = position.db < self.cx.config.databases;
            has_db.then_some(()).ok_or(format!("database {} is beyond the setting 'databases'", position.db))
        });
        self.scripts.iter_mut().for_each(|own| {
            if restored.is_ok() {
                std::mem::swap(own, &mut scripts);
            }
            own.take_census(&mut self.cx);
        });
        restored?;
        self.replace_data(&mut dataset.keyspace, History::from(position));
        Ok(())
    }

    fn replace_data(&mut self, keyspace: &mut Keyspace, history: History) {
        self.cx.drop_replicas();
        // The old log stays whole on disk until a rewrite of the new data has replaced it.
        self.stop_logging();
        self.begin_unit();
        self.cx.db.adopt(keyspace);
        self.cx.replication.history = history;
        if let Some(upstream) = &mut self.cx.replication.upstream {
            *upstream = Upstream::new(upstream.address.clone());
        }
        self.cx.persistence.ring();
        self.commit();
    }

    /// Takes one frame of the primary's stream. `raw` is its bytes.
    #[inline(never)]
    pub(super) fn apply(&mut self, found: Result<&'static Command, Refusal>, args: Args, raw: &[u8]) {
        let applied =
            found.map_err(|refusal| refusal.error(&args)).and_then(|command| self.take(command, args));
        match applied {
            Ok(()) => self.record(raw),
            Err(error) => self.stop_link(&format!(
                "{:.64} failed: {}",
                args[0].escape_ascii().to_string(),
                error.for_log()
            )),
        }
        if found.is_ok_and(|command| command.name == "replconf") {
            self.cx.acknowledge();
        }
    }

    /// Counts bytes of the stream, once the unit that they are part of is over.
    pub(super) fn record(&mut self, raw: &[u8]) {
        let (is_open, cx) = (self.cx.client().session.transaction.open, &mut self.cx);
        let state = &mut cx.replication;
        let Some(upstream) = &mut state.upstream else { return };
        state.counters.input_bytes += raw.len() as u64;
        if is_open {
            return upstream.unfinished.extend_from_slice(raw);
        }
        state.history.append(&upstream.unfinished);
        state.history.append(raw);
        upstream.unfinished.clear();
        upstream.unfinished.shrink_to(64 << 10);
        state.history.db = cx.db.selected;
        cx.client().session.db = cx.db.selected;
        self.announce_history();
    }

    fn take(&mut self, command: &'static Command, args: Args) -> Result<(), Error> {
        let client = self.cx.client();
        client.last_command = Some(command.name);
        let transaction = &mut client.session.transaction;
        match command.name {
            "multi" if !transaction.open => transaction.open = true,
            "exec" if transaction.open => {
                let queue = std::mem::take(&mut transaction.queue);
                let outcome = self.apply_unit(true, |executor| {
                    queue.iter().try_for_each(|(id, words)| {
                        let (command, words) = (command::by_id(id), words.collect::<SmallVec<[&[u8]; 16]>>());
                        let preface = || format!("{} failed: ", command.name.to_uppercase());
                        let outcome = executor.replay_command(command, Args(&words));
                        outcome.map_err(|error| Error::quoting(&preface(), error.text(), ""))
                    })
                });
                self.cx.client().session.transaction.queue = queue;
                self.cx.end_transaction();
                return outcome;
            }
            // It is answered once it has been counted.
            "replconf" => {}
            _ if transaction.open && !command.is(Flags::UNQUEUED) => {
                transaction.queue.push(command.id, &args)
            }
            _ => {
                let may_half_fail = !matches!(command.action, Action::Run(_));
                return self.apply_unit(may_half_fail, |executor| executor.replay_command(command, args));
            }
        }
        Ok(())
    }

    fn apply_unit(
        &mut self,
        journals: bool,
        run: impl FnOnce(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.begin_replayed_unit();
        let savepoint = journals.then(|| self.cx.db.unit.savepoint());
        let outcome = run(self);
        if let Some(savepoint) = savepoint.filter(|_| outcome.is_err() && self.cx.db.unit.has_journal()) {
            self.cx.db.roll_back(savepoint);
        }
        self.commit();
        outcome
    }

    #[cold]
    pub(super) fn stop_link(&mut self, cause: &str) {
        let offset = self.cx.replication.history.offset();
        tracing::error!(
            "REPLICATION HAS STOPPED at offset {offset}, because the primary sent what cannot be applied: {cause}. \
             REPLICAOF starts it again with a full sync"
        );
        self.cx.cut_connection(self.cx.caller);
        self.cx
            .replication
            .upstream
            .iter_mut()
            .for_each(|upstream| upstream.link = Link::Stopped(cause.into()));
    }

    /// Tells the primary as soon as more of its stream is on disk here, which its WAITAOF waits for.
    pub(super) fn report_syncs(&mut self) {
        let cx = &mut self.cx;
        let (Some(upstream), Some(aof)) = (&mut cx.replication.upstream, &cx.persistence.aof) else { return };
        let (before, position) = (upstream.synced, cx.persistence.logged);
        upstream.unsynced.pop_back_if(|(last, _)| *last == position);
        if upstream.unsynced.len() >= 4096 {
            upstream.unsynced.pop_back();
        }
        upstream.unsynced.push_back((position, cx.replication.history.offset()));
        while let Some((_, offset)) =
            upstream.unsynced.pop_front_if(|(at, _)| aof.is_complete && *at <= aof.synced())
        {
            upstream.synced = offset;
        }
        if upstream.synced != before {
            cx.acknowledge();
        }
    }

    /// Once a second.
    pub(super) fn keep_primary_alive(&mut self) {
        let cx = &mut self.cx;
        let Some(client) = cx.replication.upstream.as_ref().and_then(|upstream| upstream.client()) else {
            return;
        };
        if cx.clock.last() - cx.clients[client].active_at > cx.config.replication.timeout * SECOND {
            tracing::warn!("the primary has been silent for longer than repl-timeout");
            return cx.cut_connection(client);
        }
        if cx.disk_stops_following().is_some() {
            return cx.cut_connection(client);
        }
        cx.acknowledge();
    }

    /// Expires a sample of the keys that a writable replica's own clients have written.
    pub(super) fn expire_own_keys(&mut self) {
        let written = self.cx.replication.upstream.as_ref().map_or(0, |upstream| upstream.own_keys.len());
        for _ in 0..written.min(1000) {
            let Some(keys) = self.cx.replication.upstream.as_mut().map(|upstream| &mut upstream.own_keys)
            else {
                return;
            };
            let Some((db, key)) = keys.swap_remove_index(fastrand::usize(..keys.len().max(1))) else {
                return;
            };
            self.begin_unit();
            let is_volatile =
                self.cx.db.slot_in(db, &key).entry().is_some_and(|entry| entry.deadline().is_some());
            if let Some(upstream) = self.cx.replication.upstream.as_mut().filter(|_| is_volatile) {
                upstream.own_keys.insert((db, key));
            }
            self.commit();
        }
    }
}
