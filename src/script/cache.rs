//! The compiled scripts of EVAL and SCRIPT LOAD, found by SHA-1 or by source.
//!
//! SCRIPT LOAD pins a script until the next flush. Of those that only EVAL has seen, the 500 most recently
//! used are kept, so a client that puts values into the source cannot fill memory.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;
use slab::Slab;

use super::api::{Sha, sha1_hex};
use super::failure::Failure;
use super::flags::{Flags, read_script_header};
use super::lua::{Ref, Unsupervised};
use super::run::Invocation;
use super::sandbox::{Purpose, Sandbox};
use super::stats::ScriptStats;
use crate::command::Args;

/// What Lua calls the source of every script.
pub const SOURCE_NAME: &str = "@user_script";
const MAX_UNPINNED: usize = 500;

pub struct Script {
    pub sha: Sha,
    pub function: Ref,
    pub flags: Flags,
    pub stats: RefCell<ScriptStats>,
    source: Rc<[u8]>,
    is_pinned: bool,
    last_use: u64,
}

impl Script {
    #[inline]
    pub fn invocation<'a>(&'a self, args: Args<'a>, key_count: usize, read_only: bool) -> Invocation<'a> {
        Invocation {
            purpose: Purpose::Scripts,
            name: &self.sha,
            function: self.function,
            flags: self.flags,
            stats: &self.stats,
            read_only,
            command: args.0,
            key_count,
        }
    }
}

#[derive(Clone, Copy)]
pub struct ScriptId(usize);

pub struct Cache {
    sandbox: Sandbox,
    scripts: Slab<Script>,
    by_sha: HashMap<Sha, usize>,
    by_source: HashMap<Rc<[u8]>, usize>,
    unpinned: Vec<usize>,
    uses: u64,
}

impl Default for Cache {
    fn default() -> Self {
        Self {
            sandbox: Sandbox::new(Purpose::Scripts),
            scripts: Slab::new(),
            by_sha: HashMap::default(),
            by_source: HashMap::default(),
            unpinned: Vec::new(),
            uses: 0,
        }
    }
}

impl Cache {
    pub fn len(&self) -> usize {
        self.scripts.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Script> {
        self.scripts.iter().map(|(_, script)| script)
    }

    pub fn heap_size(&self) -> usize {
        self.sandbox.lua.heap_size()
    }

    #[inline]
    pub fn find_sha(&self, sha: &[u8]) -> Option<ScriptId> {
        let sha: &Sha = sha.try_into().ok()?;
        let found =
            self.by_sha.get(sha).or_else(|| self.by_sha.get(&sha.map(|byte| byte.to_ascii_lowercase())));
        found.copied().map(ScriptId)
    }

    #[inline]
    pub fn find_source(&self, source: &[u8]) -> Option<ScriptId> {
        self.by_source.get(source).copied().map(ScriptId)
    }

    /// The script, which now counts as the most recently used, and the state to run it in.
    #[inline]
    pub fn open(&mut self, id: ScriptId) -> (&Script, &mut Sandbox) {
        self.uses += 1;
        let script = &mut self.scripts[id.0];
        script.last_use = self.uses;
        (script, &mut self.sandbox)
    }

    /// Compiles a script that is not here yet. It starts unpinned.
    pub fn add(&mut self, source: &[u8], memory_limit: usize) -> Result<ScriptId, Failure> {
        let (flags, code) = read_script_header(source).map_err(Failure::new)?;
        let Sandbox { lua, fixtures } = &mut self.sandbox;
        let function = lua.enter(&mut Unsupervised, memory_limit, |frame| {
            if fixtures.compile(frame, code, SOURCE_NAME).is_err() {
                let problem = frame.bytes(-1).unwrap_or_default();
                return Err(Failure::new([b"ERR Error compiling script (new function): ", problem].concat()));
            }
            fixtures.settle(frame);
            Ok(frame.pop_ref())
        })?;
        let (sha, source) = (sha1_hex(source), Rc::<[u8]>::from(source));
        // Two sources with one SHA-1 can be made. The name stays with the first.
        let id = self.scripts.insert(Script {
            sha,
            function,
            flags,
            stats: RefCell::default(),
            source: source.clone(),
            is_pinned: false,
            last_use: self.uses + 1,
        });
        self.by_sha.entry(sha).or_insert(id);
        self.by_source.insert(source, id);
        self.unpinned.push(id);
        Ok(ScriptId(id))
    }

    pub fn find_or_add(&mut self, source: &[u8], memory_limit: usize) -> Result<ScriptId, Failure> {
        self.find_source(source).map_or_else(|| self.add(source, memory_limit), Ok)
    }

    /// Says whether the script was unpinned until now.
    pub fn pin(&mut self, id: ScriptId) -> bool {
        self.unpinned.retain(|&other| other != id.0);
        !std::mem::replace(&mut self.scripts[id.0].is_pinned, true)
    }

    /// The sources of the pinned scripts, in the order of their SHA-1.
    pub fn pinned(&self) -> impl Iterator<Item = &[u8]> {
        let mut pinned: Vec<_> = self.iter().filter(|script| script.is_pinned).collect();
        pinned.sort_by_key(|script| &script.sha);
        pinned.into_iter().map(|script| &*script.source)
    }

    /// Drops the least recently used script if there are too many, and says whether it did.
    pub fn evict(&mut self) -> bool {
        if self.unpinned.len() <= MAX_UNPINNED {
            return false;
        }
        let oldest = (0..self.unpinned.len()).min_by_key(|&at| self.scripts[self.unpinned[at]].last_use);
        let id = self.unpinned.swap_remove(oldest.unwrap_or_default());
        let script = self.scripts.remove(id);
        if self.by_sha.get(&script.sha) == Some(&id) {
            self.by_sha.remove(&script.sha);
        }
        self.by_source.remove(&script.source);
        self.sandbox.lua.enter(&mut Unsupervised, usize::MAX, |frame| frame.release(script.function));
        true
    }
}
