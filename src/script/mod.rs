//! Lua scripts and functions: the commands that need an interpreter.
//!
//! [`lua`] is the interpreter behind a safe interface, and [`sandbox`] the world that scripts see in it.
//! [`cache`] and [`functions`] hold compiled code. [`run`] takes one call from arguments to reply, and
//! [`bridge`] answers the commands that it makes on the way. [`debugger`] runs a script line by line.

mod api;
mod bridge;
mod builtins;
mod cache;
mod debugger;
mod failure;
mod flags;
mod functions;
mod intent;
mod lib;
mod loader;
mod lua;
mod random;
mod run;
mod sandbox;
mod sort;
mod stats;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
mod to_lua;
mod to_resp;
mod undo;

use std::cell::RefCell;

use cache::Cache;
use failure::Failure;
use functions::{Functions, Policy};
use loader::Allowance;
use run::Invocation;
use sandbox::Purpose;
pub use stats::ScriptStats;

use crate::command::{Args, Context, Error, Outcome, ScriptRequest};
use crate::persist::rdb::payload::{self, Payload};
use crate::resp::Reply;

const NO_SCRIPT: Error = Error::Fixed("NOSCRIPT No matching script. Please use EVAL.");
const WRONG_POLICY: Error =
    Error::Fixed("ERR Wrong restore policy given, value should be either FLUSH, APPEND or REPLACE.");

/// The engine, as a running script needs it.
pub trait Host {
    fn cx(&mut self) -> &mut Context;

    /// Answers other clients, who may ask for the script to be killed, and then returns.
    fn serve_others(&mut self);

    /// Sends RESP to the client that is debugging the script.
    fn tell_debugger(&mut self, output: &[u8]);

    /// Answers other clients until the debugging one has sent a command. `None` means that the session must
    /// end: its client has left or been idle for too long, or the script has been killed.
    fn await_debugger(&mut self) -> Option<Vec<Vec<u8>>>;
}

/// Each Lua state is made on first use, and a flush drops it whole. Its memory belongs to this thread's
/// allocator, so an ASYNC flush frees it here too.
#[derive(Default)]
pub struct Scripts {
    cache: Option<Cache>,
    functions: Option<Functions>,
    /// Takes the replies of the commands that scripts call.
    scratch: Reply,
}

impl Scripts {
    pub fn new() -> Self {
        Self::default()
    }

    /// Ends with a reading of the clock.
    pub fn run(&mut self, host: &mut dyn Host, request: ScriptRequest, args: Args) -> Outcome {
        use ScriptRequest::*;
        let outcome = match request {
            Eval | EvalReadOnly => self.eval(host, args, request == EvalReadOnly),
            EvalSha | EvalShaReadOnly => self.eval_sha(host, args, request == EvalShaReadOnly),
            Call | CallReadOnly => self.call(host, args, request == CallReadOnly),
            ScriptLoad => self.script_load(host.cx(), args),
            ScriptExists => self.script_exists(host.cx(), args),
            ScriptFlush => self.script_flush(host.cx(), args),
            ScriptStats => self.script_stats(host.cx(), args),
            FunctionLoad => self.function_load(host.cx(), args),
            FunctionList => self.function_list(host.cx(), args),
            FunctionDelete => self.function_delete(host.cx(), args),
            FunctionFlush => self.function_flush(host.cx(), args),
            FunctionDump => self.function_dump(host.cx()),
            FunctionRestore => self.function_restore(host.cx(), args),
        };
        let cx = host.cx();
        // A run that succeeds has just read it.
        if outcome.is_err() || !request.runs_code() {
            cx.clock.read();
        }
        self.take_census(cx);
        outcome
    }

    /// The source of each library, in the order of their names.
    pub fn libraries(&self) -> Vec<Vec<u8>> {
        self.functions.iter().flat_map(Functions::sources).map(<[u8]>::to_vec).collect()
    }

    /// The source of each script that SCRIPT LOAD has pinned, in the order of their SHA-1.
    pub fn pinned_scripts(&self) -> Vec<Vec<u8>> {
        self.cache.iter().flat_map(Cache::pinned).map(<[u8]>::to_vec).collect()
    }

    /// Adds a library from a file, with no effects.
    pub fn restore_library(&mut self, cx: &mut Context, source: &[u8]) -> Result<(), Error> {
        let loaded =
            self.functions.get_or_insert_with(Functions::default).load(source, false, Allowance::new(cx));
        self.take_census(cx);
        Ok(loaded.map(drop)?)
    }

    /// Adds and pins a script from a file, with no effects.
    pub fn restore_script(&mut self, cx: &mut Context, source: &[u8]) -> Result<(), Error> {
        let cache = self.cache.get_or_insert_with(Cache::default);
        let pinned = cache.find_or_add(source, memory_limit(cx)).map(|id| cache.pin(id));
        self.take_census(cx);
        Ok(pinned.map(drop)?)
    }

    #[inline]
    pub fn take_census(&self, cx: &mut Context) {
        let census = &mut cx.scripting.census;
        (census.cached_scripts, census.eval_memory) =
            self.cache.as_ref().map_or((0, 0), |cache| (cache.len(), cache.heap_size()));
        (census.libraries, census.functions, census.functions_memory) = self
            .functions
            .as_ref()
            .map_or((0, 0, 0), |all| (all.library_count(), all.function_count(), all.heap_size()));
    }

    /// EVAL script numkeys [key]... [arg]...
    fn eval(&mut self, host: &mut dyn Host, args: Args, read_only: bool) -> Outcome {
        if host.cx().client().session.debug.is_some() {
            return debugger::eval(host, args, read_only);
        }
        let key_count = key_count(args, args.int(2)?)?;
        let (cx, cache) = (host.cx(), self.cache.get_or_insert_with(Cache::default));
        let id = match cache.find_source(args[1]) {
            Some(id) => id,
            None => {
                let id = cache.add(args[1], memory_limit(cx))?;
                cx.scripting.census.evicted_scripts += u64::from(cache.evict());
                id
            }
        };
        let (script, sandbox) = cache.open(id);
        run::run(host, sandbox, &mut self.scratch, &script.invocation(args, key_count, read_only), None)
    }

    /// EVALSHA sha1 numkeys [key]... [arg]...
    fn eval_sha(&mut self, host: &mut dyn Host, args: Args, read_only: bool) -> Outcome {
        if args[1].len() != size_of::<api::Sha>() {
            return Err(NO_SCRIPT);
        }
        if host.cx().client().session.debug.is_some() {
            return Err(Error::Fixed("ERR Please use EVAL instead of EVALSHA for debugging"));
        }
        let key_count = key_count(args, args.int(2)?)?;
        let cache = self.cache.as_mut().ok_or(NO_SCRIPT)?;
        let id = cache.find_sha(args[1]).ok_or(NO_SCRIPT)?;
        let (script, sandbox) = cache.open(id);
        run::run(host, sandbox, &mut self.scratch, &script.invocation(args, key_count, read_only), None)
    }

    /// FCALL function numkeys [key]... [arg]...
    fn call(&mut self, host: &mut dyn Host, args: Args, read_only: bool) -> Outcome {
        let found = self.functions.as_mut().and_then(|functions| functions.open(args[1]));
        let (function, sandbox) = found.ok_or(Error::Fixed("ERR Function not found"))?;
        let call = Invocation {
            purpose: Purpose::Functions,
            name: &function.name,
            function: function.callback,
            flags: function.flags,
            stats: &function.stats,
            read_only,
            command: args.0,
            key_count: key_count(
                args,
                args.int(2).map_err(|_| Error::Fixed("ERR Bad number of keys provided"))?,
            )?,
        };
        run::run(host, sandbox, &mut self.scratch, &call, None)
    }

    /// SCRIPT LOAD script
    fn script_load(&mut self, cx: &mut Context, args: Args) -> Outcome {
        let cache = self.cache.get_or_insert_with(Cache::default);
        let id = cache.find_or_add(args[2], memory_limit(cx))?;
        if cache.pin(id) {
            cx.scripts_changed(&args);
        }
        Ok(cx.reply.bulk(cache.open(id).0.sha))
    }

    /// SCRIPT EXISTS sha1...
    fn script_exists(&self, cx: &mut Context, args: Args) -> Outcome {
        let replied = cx.reply.array(args.len() - 2);
        for sha in args.rest(2) {
            cx.reply.flag(self.cache.as_ref().is_some_and(|cache| cache.find_sha(sha).is_some()));
        }
        Ok(replied)
    }

    /// SCRIPT FLUSH [ASYNC|SYNC]
    fn script_flush(&mut self, cx: &mut Context, args: Args) -> Outcome {
        if !is_flush_mode(args) {
            return Err(Error::Fixed("ERR SCRIPT FLUSH only support SYNC|ASYNC option"));
        }
        self.cache = None;
        cx.scripts_changed(&args);
        Ok(cx.reply.ok())
    }

    /// The name, kind and figures of each script and function that has run.
    pub fn figures(&self) -> impl Iterator<Item = (&[u8], &'static str, &RefCell<ScriptStats>)> {
        let scripts = self.cache.iter().flat_map(Cache::iter).map(|it| (&it.sha[..], "script", &it.stats));
        let functions =
            self.functions.iter().flat_map(Functions::iter).map(|it| (&it.name[..], "function", &it.stats));
        scripts.chain(functions).filter(|(_, _, stats)| stats.borrow().times.len() > 0)
    }

    /// SCRIPT STATS [RESET]
    fn script_stats(&self, cx: &mut Context, args: Args) -> Outcome {
        let all = self.figures();
        match args.rest(2) {
            [] => {
                let header = cx.reply.defer();
                let len =
                    all.map(|(name, kind, stats)| stats.borrow().describe(&mut cx.reply, name, kind)).count();
                Ok(cx.reply.finish(header, |reply| reply.array(len)))
            }
            [word] if word.eq_ignore_ascii_case(b"RESET") => {
                all.for_each(|(_, _, stats)| drop(stats.take()));
                Ok(cx.reply.ok())
            }
            _ => Err(Error::Syntax),
        }
    }

    /// FUNCTION LOAD [REPLACE] function-code
    fn function_load(&mut self, cx: &mut Context, args: Args) -> Outcome {
        let (options, source) = (&args[2..args.len() - 1], args[args.len() - 1]);
        if let Some(option) = options.iter().find(|option| !option.eq_ignore_ascii_case(b"REPLACE")) {
            return Err(Error::quoting("ERR Unknown option given: ", option, ""));
        }
        let functions = self.functions.get_or_insert_with(Functions::default);
        let name = functions.load(source, !options.is_empty(), Allowance::new(cx))?;
        cx.db.unit.changes += 1;
        Ok(cx.reply.bulk(name))
    }

    /// FUNCTION LIST [LIBRARYNAME pattern] [WITHCODE]
    fn function_list(&self, cx: &mut Context, args: Args) -> Outcome {
        let (mut words, mut pattern, mut with_code) = (args.rest(2).iter().copied(), None, false);
        while let Some(word) = words.next() {
            if !with_code && word.eq_ignore_ascii_case(b"WITHCODE") {
                with_code = true;
            } else if pattern.is_none() && word.eq_ignore_ascii_case(b"LIBRARYNAME") {
                pattern = Some(words.next().ok_or(Error::Fixed("ERR library name argument was not given"))?);
            } else {
                return Err(Error::quoting("ERR Unknown argument ", word, ""));
            }
        }
        Ok(match &self.functions {
            Some(functions) => functions.list(&mut cx.reply, pattern, with_code),
            None => cx.reply.array(0),
        })
    }

    /// FUNCTION DELETE library-name
    fn function_delete(&mut self, cx: &mut Context, args: Args) -> Outcome {
        if !self.functions.as_mut().is_some_and(|functions| functions.delete(args[2])) {
            return Err(Error::Fixed("ERR Library not found"));
        }
        cx.db.unit.changes += 1;
        Ok(cx.reply.ok())
    }

    /// FUNCTION FLUSH [ASYNC|SYNC]
    fn function_flush(&mut self, cx: &mut Context, args: Args) -> Outcome {
        if args.len() > 3 {
            return Err(too_many_arguments(args));
        }
        if !is_flush_mode(args) {
            return Err(Error::Fixed("ERR FUNCTION FLUSH only supports SYNC|ASYNC option"));
        }
        self.functions = None;
        cx.db.unit.changes += 1;
        Ok(cx.reply.ok())
    }

    /// FUNCTION DUMP
    fn function_dump(&self, cx: &mut Context) -> Outcome {
        Ok(cx.reply.bulk(payload::of_libraries(self.functions.iter().flat_map(Functions::sources))))
    }

    /// FUNCTION RESTORE serialized-value [FLUSH|APPEND|REPLACE]
    fn function_restore(&mut self, cx: &mut Context, args: Args) -> Outcome {
        let policy = match args.rest(3) {
            [] => Policy::Append,
            [_] => match &*args.keyword(3) {
                b"FLUSH" => Policy::Flush,
                b"APPEND" => Policy::Append,
                b"REPLACE" => Policy::Replace,
                _ => return Err(WRONG_POLICY),
            },
            _ => return Err(too_many_arguments(args)),
        };
        let payload = Payload::verify(args[2]).map_err(Error::Fixed)?;
        let sources = payload.libraries().map_err(Error::Fixed)?;
        self.functions.get_or_insert_with(Functions::default).restore(
            &sources,
            policy,
            Allowance::new(cx),
        )?;
        cx.db.unit.changes += 1;
        Ok(cx.reply.ok())
    }
}

fn too_many_arguments(args: Args) -> Error {
    let before = "ERR unknown subcommand or wrong number of arguments for '";
    Error::quoting(before, args[1], "'. Try FUNCTION HELP.")
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        if failure.counted { Self::Counted(failure.text.into()) } else { Self::Text(failure.text.into()) }
    }
}

#[inline]
fn key_count(args: Args, count: i64) -> Result<usize, Error> {
    if count > args.len() as i64 - 3 {
        return Err(Error::Fixed("ERR Number of keys can't be greater than number of args"));
    }
    count.try_into().map_err(|_| Error::Fixed("ERR Number of keys can't be negative"))
}

fn is_flush_mode(args: Args) -> bool {
    args.len() == 2 || args.len() == 3 && matches!(&*args.keyword(2), b"SYNC" | b"ASYNC")
}

#[inline]
fn memory_limit(cx: &Context) -> usize {
    if cx.config.script_max_memory == 0 { usize::MAX } else { cx.config.script_max_memory }
}
