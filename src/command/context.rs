//! Everything that a handler can reach, and the bookkeeping around each call of one.

use super::scripting::Scripting;
use super::{Action, Args, Command, Error, Flags, Outcome, table};
use crate::client::{Client, Clients, Handle, Watches};
use crate::clock::Clock;
use crate::config::{Config, Exposure};
use crate::keyspace::Keyspace;
use crate::resp::Reply;
use crate::stats::Stats;

/// The state of the server, apart from the Lua interpreters.
pub struct Context {
    pub db: Keyspace,
    /// The caller's output.
    pub reply: Reply,
    pub caller: Handle,
    pub clients: Clients,
    pub watches: Watches,
    pub scripting: Scripting,
    pub config: Config,
    pub stats: Stats,
    pub clock: Clock,
    /// Identifies this run of the server.
    pub run_id: String,
    /// The server stops as soon as this is set.
    pub stopping: bool,
}

/// The state before a command ran.
pub struct Call {
    started: u64,
    reply_len: usize,
    changes: u64,
}

impl Context {
    pub fn new(config: Config, clock: Clock) -> Self {
        let mut cx = Self {
            db: Keyspace::new(config.databases),
            reply: Reply::default(),
            caller: 0,
            clients: Clients::new(),
            watches: Watches::default(),
            scripting: Scripting::default(),
            config,
            stats: Stats::new(table::all().len()),
            clock,
            run_id: std::iter::repeat_with(|| fastrand::digit(16)).take(40).collect(),
            stopping: false,
        };
        cx.apply_config();
        cx
    }

    /// Passes the settings on to the parts that keep their own copy.
    pub fn apply_config(&mut self) {
        crate::logging::set_level(self.config.loglevel);
    }

    #[inline]
    pub fn client(&mut self) -> &mut Client {
        &mut self.clients[self.caller]
    }

    /// Whether the caller may use a feature that a setting exposes this far.
    pub fn may_use(&self, exposure: Exposure) -> bool {
        let address = self.clients[self.caller].peer.remote.parse::<std::net::SocketAddr>();
        exposure == Exposure::Yes
            || exposure == Exposure::Local && address.is_ok_and(|at| at.ip().is_loopback())
    }

    /// Runs a command for a script. An error is returned and not replied.
    #[inline]
    pub fn call(&mut self, command: &'static Command, args: Args) -> Outcome {
        let Action::Run(handler) = command.action else {
            return Err(Error::Fixed("ERR This Redis command is not allowed from script"));
        };
        self.clock.read();
        let call = self.begin_call();
        let outcome = handler(self, args);
        self.end_call(call, command, args, outcome)
    }

    /// The command is timed from the last reading of the clock.
    #[inline(always)]
    pub fn begin_call(&self) -> Call {
        Call { started: self.clock.last(), reply_len: self.reply.bytes.len(), changes: self.db.unit.changes }
    }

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
        }
        self.stats.commands_processed += 1;
        let stats = &mut self.stats.commands[command.id];
        stats.calls += 1;
        stats.nanoseconds += self.clock.read() - call.started;
        if let Err(error) = &outcome {
            stats.failed += 1;
            self.stats.count_error(error.text());
            self.reply.bytes.truncate(call.reply_len);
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

    /// Ends the caller's transaction, if it has one, and its watches.
    #[inline]
    pub fn end_transaction(&mut self) {
        let client = &mut self.clients[self.caller];
        client.session.transaction.close();
        self.watches.clear(&mut client.watchlist);
    }
}
