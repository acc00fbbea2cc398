//! One run of a script or function, from its arguments to its reply.
//!
//! The caller's reply is set aside for the run, and the commands that the script calls write into a scratch
//! one. The caller's protocol and selected database are as they were afterwards, however the run ends.

use std::cell::{Cell, RefCell};
use std::mem;

use super::Host;
use super::bridge::Bridge;
use super::debugger::{Console, Debugger};
use super::failure::{Failure, OUT_OF_MEMORY};
use super::flags::Flags;
use super::lua::{Abort, Frame, Lua, Raise, Ref, Supervisor, Unsupervised};
use super::random;
use super::sandbox::{Fixtures, Purpose, Sandbox};
use super::stats::ScriptStats;
use super::to_resp::Writer;
use crate::client::{Wait, Wake};
use crate::command::{Context, Error, Outcome};
use crate::resp::{Protocol, Replied, Reply};

/// A scratch reply that has grown past this is not kept for the next run.
const KEPT_SCRATCH: usize = 64 * 1024;
/// A run that doubles the heap and adds this much besides is followed by a collection.
const KEPT_GARBAGE: usize = 8 << 20;

pub struct Invocation<'a> {
    pub purpose: Purpose,
    /// The script's SHA-1 or the function's name.
    pub name: &'a [u8],
    pub function: Ref,
    pub flags: Flags,
    pub stats: &'a RefCell<ScriptStats>,
    /// Whether it was called through an `_RO` command.
    pub read_only: bool,
    /// The whole command, which ends in the keys and arguments.
    pub command: &'a [&'a [u8]],
    pub key_count: usize,
}

/// With a console, the script runs under the debugger.
#[inline]
pub fn run(
    host: &mut dyn Host,
    sandbox: &mut Sandbox,
    scratch: &mut Reply,
    call: &Invocation,
    console: Option<&mut Console>,
) -> Outcome {
    if call.flags.contains(Flags::NO_CLUSTER) && host.cx().is_routing() {
        return Err(Error::Fixed("ERR Can not run script on cluster, 'no-cluster' flag is set."));
    }
    if call.read_only && !call.flags.intersects(Flags::NO_WRITES | Flags::UNDECLARED) {
        return Err(Error::Fixed("ERR Can not execute a script with write flag using *_ro command."));
    }
    let cx = host.cx();
    if !call.flags.intersects(Flags::NO_WRITES | Flags::UNDECLARED) {
        cx.check_writable().map_err(|error| match error.text().starts_with(b"READONLY") {
            true => Error::Fixed("READONLY Can not run script with write flag on readonly replica"),
            false => error,
        })?;
    }
    if cx.refuses_stale_data() && !call.flags.contains(Flags::ALLOW_STALE) {
        return Err(Error::Fixed(match call.flags.contains(Flags::UNDECLARED) {
            true => crate::command::PRIMARY_DOWN,
            false => {
                "MASTERDOWN Link with MASTER is down, replica-serve-stale-data is set to 'no' and 'allow-stale' flag is \
                      not set on the script."
            }
        }));
    }
    let (database, memory_limit, started) = (cx.db.selected, super::memory_limit(cx), cx.clock.last());
    mem::swap(&mut cx.reply, scratch);
    let reply = &mut *scratch;

    let Sandbox { lua, fixtures } = sandbox;
    let (protocol, heap_before) = (Cell::new(Protocol::Resp2), lua.heap_size());
    let mut bridge = Bridge::new(host, fixtures, call, &protocol);
    let mut debugger;
    let supervisor: &mut dyn Supervisor = match console {
        None => &mut bridge,
        Some(console) => {
            debugger = Debugger::new(&mut bridge, console);
            &mut debugger
        }
    };
    let mut inner_errors = Vec::new();
    let result = lua.enter(supervisor, memory_limit, |frame| {
        let returned = execute(frame, fixtures, call);
        let writer = Writer::new(reply, &mut inner_errors, fixtures, protocol.get() == Protocol::Resp3);
        match returned.and_then(|()| writer.write(frame)) {
            Ok(error) => error.map_or(Ok(()), |failure| Err((failure, None))),
            Err(_) => Err((explain(frame, fixtures, call), frame.aborted())),
        }
    });
    let (undo, commands) = bridge.finish();
    if lua.heap_size() > heap_before * 2 + KEPT_GARBAGE {
        clear_up(lua, fixtures);
    }

    let cx = host.cx();
    mem::swap(&mut cx.reply, scratch);
    cx.db.selected = database;
    if scratch.bytes.capacity() > KEPT_SCRATCH {
        *scratch = Reply::default();
    }

    let must_undo = match &result {
        Ok(()) => undo.is_rehearsal,
        // A plain kill leaves what the script has published, as in Redis.
        Err((_, None | Some(Abort::Killed | Abort::Stopped))) => undo.is_asked,
        Err(_) => true,
    };
    let is_undone = undo.finish(cx, must_undo);
    let stats = &mut *call.stats.borrow_mut();
    stats.record(cx.clock.read() - started);
    stats.commands += commands;
    match result {
        Ok(()) if inner_errors.is_empty() => Ok(Replied),
        Ok(()) => Ok(count_inner_errors(cx, call, &inner_errors)),
        Err((_, Some(Abort::Retry(timeout)))) => {
            stats.retries += 1;
            Ok(wait_for_keys(cx, call, timeout))
        }
        Err((failure, _)) => {
            stats.errors += 1;
            stats.rollbacks += u64::from(is_undone);
            cx.stats.scripts_rolled_back += u64::from(is_undone);
            Err(failure.into())
        }
    }
}

/// As in Redis, an error anywhere in the reply makes the call a failed one in the statistics.
#[cold]
fn count_inner_errors(cx: &mut Context, call: &Invocation, errors: &[Failure]) -> Replied {
    errors.iter().filter(|error| !error.counted).for_each(|error| cx.stats.count_error(&error.text));
    if let Ok(command) = crate::command::lookup(call.command) {
        cx.stats.commands[command.id].failed += 1;
    }
    Replied
}

#[cold]
fn wait_for_keys(cx: &mut Context, call: &Invocation, timeout: i64) -> Replied {
    let keys = call.command[3..][..call.key_count].iter().map(|key| key.to_vec()).collect();
    cx.wait_for(Wait { keys, wake: Wake::Change, timeout, on_timeout: Reply::null, rewritten: None })
}

/// Leaves what the code returned on top of the stack.
#[inline]
fn execute(frame: &mut Frame, fixtures: &Fixtures, call: &Invocation) -> Result<(), Raise> {
    const HANDLER: i32 = 1;
    const GLOBALS: i32 = 2;
    frame.library().reset();
    random::forget_seed();
    let (keys, arguments) = call.command[3..].split_at(call.key_count);
    frame.push_ref(fixtures.error_handler);
    match call.purpose {
        Purpose::Scripts => {
            frame.push_ref(fixtures.globals);
            for (name, strings) in [(fixtures.keys_name, keys), (fixtures.arguments_name, arguments)] {
                // A script can keep nothing from one run to the next, so it cannot tell the old table from a new one.
                frame.push_ref(name);
                frame.get(GLOBALS);
                if !frame.refill(strings) {
                    frame.push_ref(name);
                    push_strings(frame, strings);
                    frame.set(GLOBALS);
                }
                frame.pop(1);
            }
            frame.push_ref(call.function);
            frame.call_with_handler(0, 1, HANDLER)
        }
        Purpose::Functions => {
            frame.push_ref(call.function);
            push_strings(frame, keys);
            push_strings(frame, arguments);
            frame.call_with_handler(2, 1, HANDLER)
        }
    }
}

#[inline]
fn push_strings(frame: &mut Frame, strings: &[&[u8]]) {
    frame.push_table(strings.len(), 0);
    if frame.refill(strings) {
        return;
    }
    for (position, string) in (1..).zip(strings) {
        frame.push_bytes(string);
        frame.set_index(-2, position);
    }
}

/// What the script hoarded in KEYS or ARGV would otherwise stay until the next run.
fn forget_arguments(frame: &mut Frame, fixtures: &Fixtures) {
    frame.push_ref(fixtures.globals);
    for name in [fixtures.keys_name, fixtures.arguments_name] {
        frame.push_ref(name);
        frame.push_nil();
        frame.set(-3);
    }
}

/// The collector works only as scripts allocate, so one large run would otherwise hold its memory for long.
#[cold]
fn clear_up(lua: &mut Lua, fixtures: &Fixtures) {
    lua.enter(&mut Unsupervised, usize::MAX, |frame| {
        forget_arguments(frame, fixtures);
        frame.collect_garbage();
    });
}

#[cold]
fn explain(frame: &mut Frame, fixtures: &Fixtures, call: &Invocation) -> Failure {
    let text = match frame.aborted() {
        None => return Failure::from_handler(frame, call.name),
        Some(Abort::Retry(_)) => return Failure::new(""),
        Some(Abort::Killed | Abort::KilledWithRollback) => "ERR Script killed by user with SCRIPT KILL...",
        Some(Abort::Stopped) => "ERR script aborted for user request",
        Some(Abort::Abandoned) => {
            "ERR The debugging session was idle for longer than 'script-debug-timeout' allows."
        }
        Some(Abort::JournalFull) => crate::command::JOURNAL_FULL,
        Some(Abort::PastMaxmemory) => crate::command::OUT_OF_MEMORY,
        Some(Abort::TimedOut) => "ERR Script ran for longer than 'script-timeout' allows.",
        Some(Abort::OutOfMemory) => {
            forget_arguments(frame, fixtures);
            OUT_OF_MEMORY
        }
    };
    Failure::new(text).at(call.name, frame.abort_location())
}
