//! Runs a library's top-level code, and collects what it passes to `redis.register_function`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::failure::{Failure, OUT_OF_MEMORY, raise};
use super::flags::{BAD_NAME, Flags, is_valid_name};
use super::lua::{Abort, Cursor, Frame, Index, Kind, Ref, Return, Service, Supervisor, Unsupervised};
use super::sandbox::Sandbox;
use super::stats::ScriptStats;
use crate::command::Context;

/// Loading cannot be killed and serves nobody meanwhile, so it gets little time.
const TIME_LIMIT: Duration = Duration::from_millis(500);
/// A library that once made it in time must not keep the server from starting on a slower day.
const TIME_LIMIT_FROM_FILE: Duration = Duration::from_secs(60);

/// What loading one library may take.
#[derive(Clone, Copy)]
pub struct Allowance {
    time: Duration,
    memory: usize,
}

impl Allowance {
    pub fn new(cx: &Context) -> Self {
        let time = if cx.persistence.loading.is_some() { TIME_LIMIT_FROM_FILE } else { TIME_LIMIT };
        Self { time, memory: super::memory_limit(cx) }
    }
}

pub struct Function {
    pub name: Vec<u8>,
    pub description: Option<Vec<u8>>,
    pub flags: Flags,
    pub callback: Ref,
    pub stats: RefCell<ScriptStats>,
}

/// Functions by their name in lower case.
pub type Registered = BTreeMap<Vec<u8>, Function>;

struct Loader {
    deadline: Instant,
    functions: Registered,
    /// The bytes of names and descriptions that have been copied out of Lua.
    copied: usize,
}

pub fn load(sandbox: &mut Sandbox, code: &[u8], allowance: Allowance) -> Result<Registered, Failure> {
    let mut loader =
        Loader { deadline: Instant::now() + allowance.time, functions: Registered::new(), copied: 0 };
    let Sandbox { lua, fixtures } = sandbox;
    let loaded: Result<(), Vec<u8>> = lua.enter(&mut loader, allowance.memory, |frame| {
        // About half of what a load allocates is garbage, which would otherwise wait for the heap to double.
        frame.advance_collector();
        let chunk = fixtures.while_loading(frame, |frame| {
            if fixtures.compile(frame, code, "@user_function").is_err() {
                return Err([b"ERR Error compiling function: ", frame.bytes(-1).unwrap_or_default()].concat());
            }
            frame.push_copy(-1);
            frame.call(0, 0).map_err(|_| {
                let problem = match frame.aborted() {
                    Some(Abort::OutOfMemory) => OUT_OF_MEMORY.into(),
                    Some(_) => "ERR FUNCTION LOAD timeout".into(),
                    None => Failure::from_value(frame, -1).text,
                };
                [b"ERR Error registering functions: ", &problem[..]].concat()
            })?;
            Ok(frame.pop_ref())
        })?;
        frame.push_ref(chunk);
        frame.release(chunk);
        fixtures.settle(frame);
        Ok(())
    });
    match loaded {
        Ok(()) if loader.functions.is_empty() => Err(Failure::new("ERR No functions registered")),
        Ok(()) => Ok(loader.functions),
        Err(text) => {
            release(sandbox, loader.functions.into_values());
            Err(Failure::new(text))
        }
    }
}

/// Lets the collector have the code of functions that are no longer registered.
pub fn release(sandbox: &mut Sandbox, functions: impl Iterator<Item = Function>) {
    sandbox.lua.enter(&mut Unsupervised, usize::MAX, |frame| {
        functions.for_each(|function| frame.release(function.callback));
    });
}

impl Supervisor for Loader {
    fn poll(&mut self) -> Result<(), Abort> {
        if Instant::now() > self.deadline { Err(Abort::TimedOut) } else { Ok(()) }
    }

    fn serve(&mut self, service: Service, frame: &mut Frame) -> Return {
        if service != Service::RegisterFunction {
            return Unsupervised.serve(service, frame);
        }
        self.register(frame).map_err(|text| raise(frame, text))?;
        frame.afford(self.copied).map(|()| 0)
    }
}

/// The arguments of `redis.register_function`, with the callback still on the stack.
#[derive(Default)]
struct Registration {
    name: Option<Vec<u8>>,
    description: Option<Vec<u8>>,
    flags: Flags,
    callback: Option<Index>,
}

impl Loader {
    fn register(&mut self, frame: &mut Frame) -> Result<(), &'static str> {
        let Registration { name, description, flags, callback } = match frame.arg_count() {
            1 => named_arguments(frame)?,
            2 => positional_arguments(frame)?,
            _ => return Err("ERR wrong number of arguments to redis.register_function"),
        };
        let name = name.ok_or("ERR redis.register_function must get a function name argument")?;
        let callback = callback.ok_or("ERR redis.register_function must get a callback argument")?;
        if !is_valid_name(&name) {
            return Err(BAD_NAME);
        }
        let key = name.to_ascii_lowercase();
        if self.functions.contains_key(&key) {
            return Err("ERR Function already exists in the library");
        }
        let size = name.len() + key.len() + description.as_ref().map_or(0, Vec::len);
        self.copied += size;
        frame.spend(size);
        frame.push_copy(callback);
        self.functions.insert(
            key,
            Function { name, description, flags, callback: frame.pop_ref(), stats: RefCell::default() },
        );
        Ok(())
    }
}

fn positional_arguments(frame: &Frame) -> Result<Registration, &'static str> {
    let name = frame.to_bytes(1).ok_or("ERR first argument to redis.register_function must be a string")?;
    if frame.kind(2) != Kind::Function {
        return Err("ERR second argument to redis.register_function must be a function");
    }
    Ok(Registration { name: Some(name.to_vec()), callback: Some(2), ..Registration::default() })
}

fn named_arguments(frame: &mut Frame) -> Result<Registration, &'static str> {
    if frame.kind(1) != Kind::Table {
        return Err(
            "ERR calling redis.register_function with a single argument is only applicable to Lua table \
                    (representing named arguments).",
        );
    }
    let (mut found, mut cursor) = (Registration::default(), Cursor::default());
    while frame.next(1, &mut cursor) {
        let key = frame
            .to_bytes(-2)
            .ok_or("ERR named argument key given to redis.register_function is not a string")?;
        let text = |problem| frame.to_bytes(-1).map(|text| Some(text.to_vec())).ok_or(problem);
        match &key.to_ascii_lowercase()[..] {
            b"function_name" => {
                found.name =
                    text("ERR function_name argument given to redis.register_function must be a string")?;
            }
            b"description" => {
                found.description =
                    text("ERR description argument given to redis.register_function must be a string")?;
            }
            b"callback" if frame.kind(-1) == Kind::Function => found.callback = Some(frame.top()),
            b"callback" => {
                return Err("ERR callback argument given to redis.register_function must be a function");
            }
            b"flags" => found.flags = read_flags(frame)?,
            _ => return Err("ERR unknown argument given to redis.register_function"),
        }
    }
    Ok(found)
}

fn read_flags(frame: &mut Frame) -> Result<Flags, &'static str> {
    if frame.kind(-1) != Kind::Table {
        return Err(
            "ERR flags argument to redis.register_function must be a table representing function flags",
        );
    }
    let mut flags = Flags::empty();
    for position in 1.. {
        frame.get_index(-1, position);
        if frame.is_nil(-1) {
            break;
        }
        let flag = frame.bytes(-1).and_then(|name| Flags::named(&name.to_ascii_lowercase()));
        flags |= flag.ok_or("ERR unknown flag given")?;
        frame.pop(1);
    }
    Ok(flags)
}
