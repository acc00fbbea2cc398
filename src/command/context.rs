//! Everything that a handler can reach, and the bookkeeping around each call of one.

mod cluster;

use std::collections::BTreeSet;

use super::migrate::Couriers;
use super::scripting::Scripting;
use super::{Action, Args, Command, Error, Flags, Outcome};
use crate::acl::Acl;
use crate::client::{Client, Clients, Handle, Pause, Phase, PubSub, Role, Tracking, Wait, Waiters, Watches};
use crate::clock::Clock;
use crate::cluster::Member;
use crate::config::{Config, Exposure, RollbackScope};
use crate::keyspace::Keyspace;
use crate::persist::Persistence;
use crate::replication::Replication;
use crate::resp::Reply;
use crate::stats::{SlowCommands, Stats};

/// The state of the server, apart from the Lua interpreters.
pub struct Context {
    pub db: Keyspace,
    /// The caller's output.
    pub reply: Reply,
    pub caller: Handle,
    pub clients: Clients,
    pub acl: Acl,
    pub watches: Watches,
    pub waiters: Waiters,
    pub pubsub: PubSub,
    pub tracking: Tracking,
    pub monitors: BTreeSet<Handle>,
    pub pause: Pause,
    /// Set by a command that has no answer yet, for the engine to park its caller.
    pub wait: Option<Wait>,
    /// Whether the running transaction asked for rollback.
    pub in_undoable_exec: bool,
    /// Whether memory was past `maxmemory` when the client's command arrived.
    pub is_out_of_memory: bool,
    pub scripting: Scripting,
    pub persistence: Persistence,
    pub replication: Replication,
    /// Present in cluster mode.
    pub cluster: Option<Box<Member>>,
    pub couriers: Couriers,
    pub config: Config,
    /// Has the listeners follow a change from the first settings to the second, or says why they cannot.
    pub front_end: Option<Box<Reconfigure>>,
    pub stats: Stats,
    pub slow: SlowCommands,
    pub clock: Clock,
    /// Whether expired keys are removed in the background. Only DEBUG turns that off.
    pub sweeps_expired: bool,
    /// Identifies this run of the server.
    pub run_id: String,
    /// The server stops as soon as this is set.
    pub stopping: bool,
}

type Reconfigure = dyn FnMut(&Config, &Config) -> Result<(), String>;

/// The state before a command ran.
pub struct Call {
    started: u64,
    reply_len: usize,
    changes: u64,
}

impl Context {
    pub fn new(mut config: Config, clock: Clock) -> Self {
        if config.cluster.enabled {
            config.databases = 1;
        }
        let mut cx = Self {
            db: Keyspace::new(config.databases),
            reply: Reply::default(),
            caller: 0,
            clients: Clients::new(),
            acl: Acl::default(),
            watches: Watches::default(),
            waiters: Waiters::default(),
            pubsub: PubSub::default(),
            tracking: Tracking::default(),
            monitors: BTreeSet::new(),
            pause: Pause::default(),
            slow: SlowCommands::default(),
            sweeps_expired: true,
            wait: None,
            in_undoable_exec: false,
            is_out_of_memory: false,
            scripting: Scripting::default(),
            persistence: Persistence::default(),
            replication: Replication::default(),
            cluster: None,
            couriers: Couriers::default(),
            config,
            front_end: None,
            stats: Stats::new(super::all().len()),
            clock,
            run_id: std::iter::repeat_with(|| fastrand::digit(16)).take(40).collect(),
            stopping: false,
        };
        if cx.config.cluster.enabled {
            cx.db.index_slots();
        }
        cx.apply_config();
        cx
    }

    /// Puts new settings in force, or fails with the cause and changes nothing.
    pub fn change_config(&mut self, config: Config) -> Result<(), String> {
        self.front_end.as_mut().map_or(Ok(()), |change| change(&self.config, &config))?;
        self.config = config;
        self.apply_config();
        Ok(())
    }

    /// Passes the settings on to the parts that keep their own copy.
    pub fn apply_config(&mut self) {
        crate::logging::set_level(self.config.loglevel);
        self.persistence.ring();
        self.apply_access_config();
        self.apply_memory_config();
        self.cluster.iter_mut().for_each(|member| member.follow_settings(&self.config));
        for (_, client) in &mut self.clients {
            client.renew_output_limit(&self.config);
        }
        let for_slowlog = u64::try_from(self.config.slowlog_log_slower_than).ok();
        let for_spikes =
            Some(self.config.latency_monitor_threshold.saturating_mul(1000)).filter(|&it| it > 0);
        self.slow.threshold =
            for_slowlog.into_iter().chain(for_spikes).min().unwrap_or(u64::MAX).saturating_mul(1000);
        self.note_listeners();
    }

    pub fn reset_stats(&mut self) {
        self.stats = Stats::new(self.stats.commands.len());
        self.db.counters = Default::default();
        self.replication.counters = Default::default();
        self.scripting.census.evicted_scripts = 0;
        crate::keyspace::reclaim::FREED.store(0, std::sync::atomic::Ordering::Relaxed);
    }

    /// Fails while writes cannot be made as safe as the settings ask.
    #[inline]
    pub fn check_writable(&self) -> Result<(), Error> {
        if self.config.min_replicas_to_write > 0 || self.replication.is_replica() {
            if self.clients[self.caller].role == Role::Primary {
                return Ok(());
            }
            self.check_role()?;
        }
        self.persistence
            .refusal(&self.config)
            .map_or(Ok(()), |text| Err(Error::Text(text.into_bytes().into())))
    }

    #[inline]
    pub fn client(&mut self) -> &mut Client {
        &mut self.clients[self.caller]
    }

    /// The clients that have a connection and keep it.
    pub fn connections(&self) -> impl Iterator<Item = (Handle, &Client)> {
        self.clients.iter().filter(|(_, client)| client.id != 0 && client.phase != Phase::Killed)
    }

    /// Whether the caller may use a feature that a setting exposes this far.
    pub fn may_use(&self, exposure: Exposure) -> bool {
        exposure == Exposure::Yes || exposure == Exposure::Local && self.clients[self.caller].peer.is_local()
    }

    /// Runs a command for a script. An error is returned and not replied. Its time includes the Lua code since the
    /// last command or poll, which is a few microseconds at most.
    #[inline]
    pub fn call(&mut self, command: &'static Command, args: Args) -> Outcome {
        let Action::Run(handler) = command.action else {
            return Err(Error::Fixed("ERR This Redis command is not allowed from script"));
        };
        let call = self.begin_call();
        let outcome = handler(self, args);
        self.clock.read();
        self.end_call(call, command, args, outcome)
    }

    /// The command is timed from the last reading of the clock.
    #[inline(always)]
    pub fn begin_call(&self) -> Call {
        Call { started: self.clock.last(), reply_len: self.reply.bytes.len(), changes: self.db.unit.changes }
    }

    /// It is timed up to the last reading of the clock, and counts once however often it waits.
    #[inline(always)]
    pub fn end_call(
        &mut self,
        call: Call,
        command: &'static Command,
        args: Args,
        outcome: Outcome,
    ) -> Outcome {
        if command.is(Flags::WRITE) {
            let changed = self.db.unit.changes != call.changes;
            self.db.unit.log.finish_command(self.db.selected, &args, changed);
            if self.replication.is_replica() {
                self.note_own_write(command, args);
            }
        }
        let finished = u64::from(self.wait.is_none());
        self.stats.commands_processed += finished;
        let stats = &mut self.stats.commands[command.id];
        stats.calls += finished;
        let elapsed = self.clock.last() - call.started;
        stats.nanoseconds += elapsed * finished;
        if self.config.latency_tracking && finished == 1 {
            stats.times.record(elapsed);
        }
        if let Err(error) = &outcome {
            stats.failed += 1;
            if !matches!(error, Error::Counted(_)) {
                self.stats.count_error(error.text());
            }
            self.reply.bytes.truncate(call.reply_len);
        }
        if elapsed >= self.slow.threshold && finished == 1 {
            self.note_slow_command(command, args, elapsed / 1000);
        }
        // Scripts are shown before they run, and what they read is noted command by command.
        if !command.is(Flags::SKIP_MONITOR) {
            if !self.monitors.is_empty() {
                self.feed_monitors(command, args);
            }
            if self.tracking.is_on() && command.is(Flags::READONLY) {
                self.note_reads(command, args);
            }
        }
        outcome
    }

    /// Counts a command that was refused before it ran.
    pub fn count_rejection(&mut self, command: Option<&Command>, error: &Error) {
        if let Some(command) = command {
            self.stats.commands[command.id].rejected += 1;
        }
        self.stats.count_error(error.text());
    }

    /// Whether the caller or the settings ask for rollback. The setting must reach at least as far as `scope`.
    #[inline]
    pub fn wants_rollback(&self, scope: RollbackScope) -> bool {
        self.config.rollback_on_error >= scope || self.clients[self.caller].session.rollback
    }

    /// Whether the unit's journal has passed `journal-max-memory`, where 0 is no limit.
    #[inline]
    pub fn journal_is_full(&self) -> bool {
        (1..self.db.unit.journal_cost()).contains(&self.config.journal_max_memory)
    }

    /// Ends the caller's transaction, if it has one, and its watches.
    #[inline]
    pub fn end_transaction(&mut self) {
        let client = &mut self.clients[self.caller];
        client.session.transaction.close();
        self.watches.clear(&mut client.watchlist);
    }
}
