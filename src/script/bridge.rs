//! The server's side of a run: the commands that a script calls, and what happens when it overruns.
//!
//! A command runs to its end before its reply becomes a Lua value, so no Lua call happens inside a handler.

use std::cell::Cell;

use smallvec::SmallVec;

use super::Host;
use super::failure::{push_command_error, raise};
use super::flags::Flags;
use super::lua::{Abort, Frame, Return, Service, Supervisor};
use super::run::Invocation;
use super::sandbox::Fixtures;
use super::to_lua::push_reply;
use super::undo::Undo;
use crate::command::scripting::{Kill, Overrun};
use crate::command::{self, Args, Command, Context, Error, Refusal};
use crate::number::Digits;
use crate::resp::Protocol;

/// How long an overrunning script runs between its turns of serving others.
const TURN_NS: u64 = 500_000;

pub struct Bridge<'a> {
    pub host: &'a mut dyn Host,
    pub fixtures: &'a Fixtures,
    call: &'a Invocation<'a>,
    /// The protocol of the replies that the script sees.
    protocol: &'a Cell<Protocol>,
    started: u64,
    /// The reading of the clock at which other clients are next served.
    next_turn: u64,
    /// The reading at which `script-timeout` passes.
    deadline: u64,
    undo: Undo,
    /// How many commands have been admitted.
    pub commands: u64,
    /// Whether the data may not be served.
    is_stale: bool,
}

impl<'a> Bridge<'a> {
    #[inline]
    pub fn new(
        host: &'a mut dyn Host,
        fixtures: &'a Fixtures,
        call: &'a Invocation<'a>,
        protocol: &'a Cell<Protocol>,
    ) -> Self {
        let cx = host.cx();
        let started = cx.clock.last();
        let after = |milliseconds: u64| match milliseconds {
            0 => u64::MAX,
            _ => started.saturating_add(milliseconds.saturating_mul(1_000_000)),
        };
        let (next_turn, deadline) = (after(cx.config.busy_reply_threshold), after(cx.config.script_timeout));
        let undo = Undo::begin(cx, call.flags);
        cx.scripting.is_running = true;
        let is_stale = cx.refuses_stale_data();
        Self { host, fixtures, call, protocol, started, next_turn, deadline, undo, commands: 0, is_stale }
    }

    /// Returns the state of undo, and how many commands were called.
    #[inline]
    pub fn finish(self) -> (Undo, u64) {
        let cx = self.host.cx();
        (cx.db.unit.log.file.muted, cx.db.unit.log.replicas.muted) = (false, false);
        cx.scripting.overrun = None;
        cx.scripting.is_running = false;
        (self.undo, self.commands)
    }

    /// Lets other clients have a turn, and sees whether one of them ended the script.
    #[cold]
    fn serve_others(&mut self) -> Result<(), Abort> {
        if self.host.cx().scripting.overrun.is_none() {
            tracing::warn!("{} is still running past busy-reply-threshold", self.call.name.escape_ascii());
        }
        self.show_to_others();
        self.host.serve_others();
        self.end_turn()
    }

    /// Serves other clients until the debugger has a command. The wait does not count against `script-timeout`.
    pub fn await_debugger(&mut self) -> Result<Vec<Vec<u8>>, Abort> {
        self.show_to_others();
        let stopped_at = self.host.cx().clock.read();
        let words = self.host.await_debugger();
        self.end_turn()?;
        self.deadline = self.deadline.saturating_add(self.host.cx().clock.last() - stopped_at);
        words.ok_or(Abort::Abandoned)
    }

    fn show_to_others(&mut self) {
        let (call, started, can_undo) = (self.call, self.started, self.undo.is_possible(self.host.cx()));
        let overrun = self.host.cx().scripting.overrun.get_or_insert_with(|| {
            let command = call.command.iter().map(|word| word.to_vec()).collect();
            let (purpose, name) = (call.purpose, call.name.to_vec());
            Box::new(Overrun { purpose, name, command, started, wrote: false, can_undo, kill: None })
        });
        (overrun.wrote, overrun.can_undo) = (self.undo.wrote, can_undo);
    }

    fn end_turn(&mut self) -> Result<(), Abort> {
        let cx = self.host.cx();
        self.next_turn = cx.clock.read() + TURN_NS;
        match cx.scripting.overrun.as_ref().and_then(|overrun| overrun.kill) {
            Some(Kill::Plain) => Err(Abort::Killed),
            Some(Kill::Rollback) => Err(Abort::KilledWithRollback),
            None => Ok(()),
        }
    }

    /// Ends `redis.call` and `redis.pcall`, which differ only in how they hand over an error.
    #[inline(always)]
    pub fn hand_over(
        &mut self,
        frame: &mut Frame,
        outcome: Result<Result<(), Error>, &str>,
        protected: bool,
    ) -> Return {
        let cx = self.host.cx();
        // Each command reads the clock anyway, so even a few slow ones notice an overrun.
        if cx.clock.last() >= self.next_turn.min(self.deadline) {
            frame.spend(usize::MAX);
        }
        if let Err(reason) = self.undo.after_command(cx) {
            cx.reply.bytes.clear();
            return Err(frame.abort(reason));
        }
        let error = match outcome {
            Ok(Ok(())) => {
                let count = usize::from(!frame.results_are_unused());
                if count > 0 {
                    push_reply(frame, self.fixtures, &cx.reply.bytes);
                }
                cx.reply.bytes.clear();
                return Ok(count);
            }
            Ok(Err(error)) => {
                push_command_error(frame, error.text());
                frame.raise()
            }
            Err(text) => raise(frame, text),
        };
        if protected { Ok(1) } else { Err(error) }
    }

    /// Leaves the command's reply in the context. An error has been counted.
    #[inline(always)]
    pub fn execute(&mut self, words: &mut [&[u8]]) -> Result<(), Error> {
        let found = self.host.cx().resolve(words);
        let admitted = self.admit(found);
        let cx = self.host.cx();
        match admitted {
            Ok(command) => {
                check(cx, command, Args(words), self.call.flags, self.undo.wrote)
                    .inspect_err(|error| cx.count_rejection(Some(command), error))?;
                if command.is(command::Flags::WRITE) {
                    self.undo.before_write(cx, command);
                }
                self.commands += 1;
                cx.reply.protocol = self.protocol.get();
                cx.call(command, Args(words)).map(drop)
            }
            Err((command, text)) => {
                cx.count_rejection(command, &Error::Fixed(text));
                Err(Error::Fixed(text))
            }
        }
    }

    #[inline]
    fn admit(
        &self,
        found: Result<&'static Command, Refusal>,
    ) -> Result<&'static Command, (Option<&'static Command>, &'static str)> {
        let command = found.map_err(|refusal| match refusal {
            Refusal::Arity(command) => {
                (Some(command), "ERR Wrong number of args calling Redis command from script")
            }
            _ => (None, "ERR Unknown Redis command called from script"),
        })?;
        if command.is(command::Flags::NOSCRIPT) {
            return Err((Some(command), "ERR This Redis command is not allowed from script"));
        }
        if (self.call.read_only || self.call.flags.contains(Flags::NO_WRITES)) && command.has_effects() {
            return Err((Some(command), "ERR Write commands are not allowed from read-only scripts."));
        }
        if self.is_stale && !command.is(command::Flags::STALE) {
            return Err((Some(command), "ERR Can not execute the command on a stale replica"));
        }
        if command.is(command::Flags::FINAL) && self.undo.is_asked {
            return Err((
                Some(command),
                "ERR This command cannot be undone, so it is not allowed where rollback was asked for",
            ));
        }
        Ok(command)
    }

    /// The timeout of a call to `redis.retry` that can be honoured.
    fn retry_timeout(&mut self, frame: &Frame) -> Result<i64, &'static str> {
        let timeout =
            (frame.arg_count() == 1).then(|| frame.to_number(1)).flatten().filter(|&timeout| timeout >= 0.0);
        let timeout =
            timeout.ok_or("ERR redis.retry() requires a timeout in milliseconds, or 0 for none.")?.ceil();
        let cx = self.host.cx();
        if timeout == 0.0 && self.call.key_count == 0 && !cx.client().session.transaction.open {
            return Err("ERR redis.retry() with no keys and no timeout would wait for ever.");
        }
        if !self.undo.is_possible(cx) {
            return Err("ERR redis.retry() cannot undo this script's writes: see 'journal-max-memory'.");
        }
        Ok(timeout as i64)
    }

    fn set_protocol(&self, frame: &Frame) -> Result<usize, &'static str> {
        self.protocol.set(match sole_int(frame).ok_or("ERR redis.setresp() requires one argument.")? {
            2 => Protocol::Resp2,
            3 => Protocol::Resp3,
            _ => return Err("ERR RESP version must be 2 or 3."),
        });
        Ok(0)
    }

    fn set_replication(&mut self, frame: &Frame) -> Result<usize, &'static str> {
        let targets = sole_int(frame).ok_or("ERR redis.set_repl() requires one argument.")?;
        if !(0..=3).contains(&targets) {
            return Err("ERR Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE.");
        }
        let log = &mut self.host.cx().db.unit.log;
        (log.file.muted, log.replicas.muted) = (targets & 1 == 0, targets & 2 == 0);
        Ok(0)
    }
}

impl Supervisor for Bridge<'_> {
    fn poll(&mut self) -> Result<(), Abort> {
        let cx = self.host.cx();
        let now = cx.clock.read();
        if now >= self.deadline {
            if self.undo.is_possible(cx) {
                return Err(Abort::TimedOut);
            }
            self.deadline = u64::MAX;
        }
        if now < self.next_turn { Ok(()) } else { self.serve_others() }
    }

    fn serve(&mut self, service: Service, frame: &mut Frame) -> Return {
        let result = match service {
            Service::Call | Service::ProtectedCall => {
                let outcome = with_words(frame, |words| self.execute(words));
                return self.hand_over(frame, outcome, service == Service::ProtectedCall);
            }
            // These act only under the debugger.
            Service::Debug | Service::Line => Ok(0),
            Service::Breakpoint => {
                frame.push_bool(false);
                Ok(1)
            }
            Service::SetProtocol => self.set_protocol(frame),
            Service::SetReplication => self.set_replication(frame),
            Service::CheckAcl => check_acl(self.host.cx(), frame),
            Service::Retry => match self.retry_timeout(frame) {
                Ok(timeout) => return Err(frame.abort(Abort::Retry(timeout))),
                Err(text) => Err(text),
            },
            Service::RegisterFunction => {
                Err("ERR redis.register_function can only be called on FUNCTION LOAD command")
            }
        };
        result.map_err(|text| raise(frame, text))
    }
}

#[inline(always)]
fn check(cx: &mut Context, command: &Command, args: Args, flags: Flags, wrote: bool) -> Result<(), Error> {
    cx.authorize_for_script(command, args)?;
    // A script that has begun to write is not stopped halfway.
    if command.is(command::Flags::WRITE) && !wrote {
        check_first_write(cx, command, flags)?;
    }
    if cx.cluster.is_none() {
        return Ok(());
    }
    cx.route_for_script(command, args, !flags.intersects(Flags::ALLOW_CROSS_SLOT_KEYS | Flags::UNDECLARED))
}

#[inline]
fn check_first_write(cx: &Context, command: &Command, flags: Flags) -> Result<(), Error> {
    // A script with flags was judged before it started.
    if cx.is_out_of_memory && command.is(command::Flags::DENYOOM) && flags.contains(Flags::UNDECLARED) {
        return Err(Error::Fixed(command::OUT_OF_MEMORY));
    }
    cx.check_writable()
}

fn check_acl(cx: &Context, frame: &Frame) -> Result<usize, &'static str> {
    match with_words(frame, |words| cx.resolve(words).map(|it| cx.is_permitted(it, Args(words))))? {
        Ok(is_permitted) => frame.push_bool(is_permitted),
        Err(Refusal::Arity(_)) => return Err("ERR Wrong number of args for redis.acl_check_cmd()"),
        Err(_) => return Err("ERR Invalid command passed to redis.acl_check_cmd()"),
    }
    Ok(1)
}

/// The only argument, where anything that is not a number counts as 0.
fn sole_int(frame: &Frame) -> Option<i64> {
    (frame.arg_count() == 1).then(|| frame.to_number(1).unwrap_or_default() as i64)
}

/// Lends the native's arguments as the words of a command.
#[inline]
pub fn with_words<T>(frame: &Frame, use_words: impl FnOnce(&mut [&[u8]]) -> T) -> Result<T, &'static str> {
    if frame.arg_count() == 0 {
        return Err("ERR Please specify at least one argument for this redis lib call");
    }
    let (mut few, mut many, len) = ([&[][..]; 8], Vec::new(), frame.arg_strings().len());
    let words = few.get_mut(..len).unwrap_or_else(|| {
        many.resize(len, &[][..]);
        &mut many
    });
    let (mut numbers, mut are_all_strings) = (SmallVec::<[Digits; 8]>::new(), true);
    for (word, string) in words.iter_mut().zip(frame.arg_strings()) {
        *word = string.unwrap_or_default();
        are_all_strings &= string.is_some();
    }
    if !are_all_strings {
        let others = || (1..).zip(frame.arg_strings()).filter(|(_, string)| string.is_none());
        for (index, _) in others() {
            let number = frame
                .number(index)
                .ok_or("ERR Lua redis lib command arguments must be strings or integers")?;
            numbers.push(spell(number));
        }
        others().zip(&numbers).for_each(|((index, _), digits)| words[index as usize - 1] = digits);
    }
    Ok(use_words(words))
}

/// A number in full precision. Zero has no sign, so that it is an integer to commands.
#[inline]
fn spell(number: f64) -> Digits {
    if number == 0.0 { Digits::int(0) } else { Digits::float(number) }
}
