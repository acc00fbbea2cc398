//! The table rows of scripts and functions, and the state of scripting that other clients can see.
//!
//! Whatever needs an interpreter is a [`ScriptRequest`], which the engine passes to `script`.

use super::Action;
use super::prelude::*;
use crate::client::DebugMode;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ScriptRequest {
    Eval,
    EvalSha,
    EvalReadOnly,
    EvalShaReadOnly,
    Call,
    CallReadOnly,
    ScriptLoad,
    ScriptExists,
    ScriptFlush,
    ScriptStats,
    FunctionLoad,
    FunctionList,
    FunctionDelete,
    FunctionFlush,
    FunctionDump,
    FunctionRestore,
}

impl ScriptRequest {
    pub fn runs_code(self) -> bool {
        use ScriptRequest::*;
        matches!(self, Eval | EvalSha | EvalReadOnly | EvalShaReadOnly | Call | CallReadOnly)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kill {
    Plain,
    Rollback,
}

/// EVAL scripts and function libraries have a Lua state each, and a command each that kills them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Scripts,
    Functions,
}

/// A script that has run past `busy-reply-threshold`. Until then no other client could see it.
pub struct Overrun {
    pub purpose: Purpose,
    pub name: Vec<u8>,
    pub command: Vec<Vec<u8>>,
    /// The clock's reading when it started.
    pub started: u64,
    pub wrote: bool,
    pub can_undo: bool,
    /// Set to have the script end as soon as it goes on.
    pub kill: Option<Kill>,
}

#[derive(Default)]
pub struct Scripting {
    pub is_running: bool,
    /// Set while the running script is being debugged.
    pub debugging: Option<DebugMode>,
    pub overrun: Option<Box<Overrun>>,
    pub census: Census,
}

/// For INFO and FUNCTION STATS.
#[derive(Default)]
pub struct Census {
    pub cached_scripts: usize,
    pub evicted_scripts: u64,
    pub libraries: usize,
    pub functions: usize,
    /// Bytes in the two Lua heaps.
    pub eval_memory: usize,
    pub functions_memory: usize,
}

impl Scripting {
    /// What other clients are told while a script is running.
    pub fn busy_error(&self) -> Option<Error> {
        self.overrun.as_deref().map(Overrun::busy_error)
    }
}

impl Context {
    /// Counts and logs a command that changed the pinned scripts, which are stored with the data.
    pub fn scripts_changed(&mut self, args: &[&[u8]]) {
        if self.config.script_cache_persist {
            self.db.unit.changes += 1;
            self.db.unit.log.file.offer(self.db.selected, args);
        }
        self.db.unit.log.replicas.offer(self.db.selected, args);
    }
}

impl Command {
    /// Whether it writes, or may do something else that a replica must hear of.
    #[inline]
    pub fn has_effects(&self) -> bool {
        self.is(WRITE) || matches!(self.name, "publish" | "spublish" | "pfcount")
    }
}

impl Overrun {
    fn busy_error(&self) -> Error {
        Error::Fixed(match self.purpose {
            Purpose::Scripts => {
                "BUSY Redis is busy running a script. You can only call SCRIPT KILL or SHUTDOWN NOSAVE."
            }
            Purpose::Functions => {
                "BUSY Redis is busy running a script. You can only call FUNCTION KILL or SHUTDOWN NOSAVE."
            }
        })
    }
}

#[rustfmt::skip]
pub fn commands() -> Vec<Command> {
    use ScriptRequest::*;
    const EVERY_NODE: &str = "request_policy:all_nodes response_policy:all_succeeded";
    const EVERY_SHARD: &str = "request_policy:all_shards response_policy:all_succeeded";
    const ANY_SHARD: &str = "request_policy:all_shards response_policy:one_succeeded";
    let row = |usage, arity, request| Command::interpreted(usage, arity, Action::Script(request));
    let runs = NOSCRIPT | STALE | SKIP_MONITOR | NO_MANDATORY_KEYS;
    let writer = |usage, request| row(usage, -3, request).flags(runs).keys(Keys::at(2).counted(), RW | ACCESS | UPDATE);
    let reader = |usage, request| row(usage, -3, request).flags(runs | READONLY).keys(Keys::at(2).counted(), RO | ACCESS);
    vec![
        writer("eval script #numkeys [@key]... [arg]...", Eval).since("2.6.0").about("Runs a Lua script as one unit."),
        writer("evalsha sha1 #numkeys [@key]... [arg]...", EvalSha).since("2.6.0").about("Runs a cached script."),
        writer("fcall function #numkeys [@key]... [arg]...", Call).since("7.0.0").about("Runs a function as one unit."),
        reader("eval_ro script #numkeys [@key]... [arg]...", EvalReadOnly).since("7.0.0").about("Runs a script that may not write."),
        reader("evalsha_ro sha1 #numkeys [@key]... [arg]...", EvalShaReadOnly).since("7.0.0").about("Runs a cached script that may not write."),
        reader("fcall_ro function #numkeys [@key]... [arg]...", CallReadOnly).since("7.0.0").about("Runs a function that is flagged no-writes."),

        Command::container("script").since("2.6.0").about("Manages the script cache and the running script."),
        row("script|load script", 3, ScriptLoad).flags(NOSCRIPT | STALE).tips(EVERY_NODE)
            .since("2.6.0").about("Adds a script to the cache, and gives its SHA-1."),
        row("script|exists sha1...", -3, ScriptExists).flags(NOSCRIPT).tips("request_policy:all_shards response_policy:agg_logical_and")
            .since("2.6.0").about("Tells which scripts are cached."),
        row("script|flush [ASYNC|SYNC]", -2, ScriptFlush).flags(NOSCRIPT | FINAL).tips(EVERY_NODE)
            .since("2.6.0").about("Empties the script cache."),
        Command::new("script|kill [ROLLBACK]", -2, |cx, args| kill(cx, args, Purpose::Scripts)).flags(NOSCRIPT | ALLOW_BUSY).tips(ANY_SHARD)
            .since("2.6.0").about("Stops the running script. One that has written needs ROLLBACK, which undoes it."),
        row("script|stats [RESET]", -2, ScriptStats).flags(NOSCRIPT | FINAL).tips("nondeterministic_output request_policy:all_nodes response_policy:special")
            .since("7.4.0").about("Gives the calls, errors, rollbacks and times of each script and function, or clears them."),
        Command::new("script|debug <YES|SYNC|NO>", 3, script_debug).flags(NOSCRIPT | FINAL)
            .since("3.2.0").about("Has this connection's next EVAL run under the debugger. Only SYNC keeps its writes."),
        Command::help("script|help").since("5.0.0"),

        Command::container("function").since("7.0.0").about("Manages libraries of functions."),
        row("function|load [REPLACE] function-code", -3, FunctionLoad).flags(WRITE | DENYOOM | NOSCRIPT | FINAL).tips(EVERY_SHARD)
            .since("7.0.0").about("Adds a library."),
        row("function|list [LIBRARYNAME library-name-pattern] [WITHCODE]", -2, FunctionList).flags(NOSCRIPT).tips("nondeterministic_output_order")
            .since("7.0.0").about("Describes the libraries and their functions."),
        row("function|delete library-name", 3, FunctionDelete).flags(WRITE | NOSCRIPT | FINAL).tips(EVERY_SHARD)
            .since("7.0.0").about("Removes a library."),
        row("function|flush [ASYNC|SYNC]", -2, FunctionFlush).flags(WRITE | NOSCRIPT | FINAL).tips(EVERY_SHARD)
            .since("7.0.0").about("Removes every library."),
        row("function|dump", 2, FunctionDump).flags(NOSCRIPT)
            .since("7.0.0").about("Gives every library as one payload for FUNCTION RESTORE."),
        row("function|restore serialized-value [FLUSH|APPEND|REPLACE]", -3, FunctionRestore).flags(WRITE | DENYOOM | NOSCRIPT | FINAL).tips(EVERY_SHARD)
            .since("7.0.0").about("Adds all the libraries in a payload, or none of them."),
        Command::new("function|kill [ROLLBACK]", -2, |cx, args| kill(cx, args, Purpose::Functions)).flags(NOSCRIPT | ALLOW_BUSY).tips(ANY_SHARD)
            .since("7.0.0").about("Stops the running function. One that has written needs ROLLBACK, which undoes it."),
        Command::new("function|stats", 2, function_stats).flags(NOSCRIPT | ALLOW_BUSY).tips("nondeterministic_output request_policy:all_shards response_policy:special")
            .since("7.0.0").about("Describes the running function, and counts libraries and functions."),
        Command::help("function|help").since("7.0.0"),
    ]
}

/// SCRIPT DEBUG YES|SYNC|NO
fn script_debug(cx: &mut Context, args: Args) -> Outcome {
    if !cx.reply.bytes.is_empty() {
        return Err(Error::Fixed("ERR SCRIPT DEBUG must be called outside a pipeline"));
    }
    cx.client().session.debug = match &*args.keyword(2) {
        b"YES" => Some(DebugMode::Discard),
        b"SYNC" => Some(DebugMode::Keep),
        b"NO" => None,
        _ => return Err(Error::Fixed("ERR Use SCRIPT DEBUG YES/SYNC/NO")),
    };
    Ok(cx.reply.ok())
}

/// SCRIPT KILL [ROLLBACK] and FUNCTION KILL [ROLLBACK]
fn kill(cx: &mut Context, args: Args, purpose: Purpose) -> Outcome {
    let kill = match args.rest(2) {
        [] => Kill::Plain,
        [word] if word.eq_ignore_ascii_case(b"ROLLBACK") => Kill::Rollback,
        _ => return Err(Error::Syntax),
    };
    let overrun =
        cx.scripting.overrun.as_mut().ok_or(Error::Fixed("NOTBUSY No scripts in execution right now."))?;
    let keeps_writes = overrun.wrote && cx.scripting.debugging != Some(DebugMode::Discard);
    if keeps_writes && kill == Kill::Plain || !overrun.can_undo {
        let own = if overrun.purpose == Purpose::Scripts { "SCRIPT" } else { "FUNCTION" };
        let advice = if overrun.can_undo {
            "stops it and undoes its writes"
        } else {
            "cannot help: the script has no undo journal"
        };
        let text = format!(
            "UNKILLABLE Sorry the script already executed write commands against the dataset. You can either wait \
             the script termination or kill the server in a hard way using the SHUTDOWN NOSAVE command. \
             {own} KILL ROLLBACK {advice}."
        );
        return Err(Error::Text(text.into_bytes().into()));
    }
    if overrun.purpose != purpose {
        return Err(overrun.busy_error());
    }
    overrun.kill = overrun.kill.max(Some(kill));
    Ok(cx.reply.ok())
}

/// FUNCTION STATS
fn function_stats(cx: &mut Context, _: Args) -> Outcome {
    let (reply, census) = (&mut cx.reply, &cx.scripting.census);
    reply.map(2);
    reply.bulk("running_script");
    match &cx.scripting.overrun {
        None => reply.null(),
        Some(overrun) if overrun.purpose == Purpose::Scripts => return Err(overrun.busy_error()),
        Some(overrun) => {
            reply.map(3);
            reply.bulk("name");
            reply.bulk(&overrun.name);
            reply.bulk("command");
            reply.bulks(&overrun.command);
            reply.bulk("duration_ms");
            reply.int(((cx.clock.read() - overrun.started) / 1_000_000) as i64)
        }
    };
    reply.bulk("engines");
    reply.map(1);
    reply.bulk("LUA");
    reply.map(2);
    reply.bulk("libraries_count");
    reply.count(census.libraries);
    reply.bulk("functions_count");
    Ok(reply.count(census.functions))
}
