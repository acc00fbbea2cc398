//! The function libraries. A library is loaded whole or not at all.
//!
//! Function names ignore case and are unique across libraries. Library names are case-sensitive.

use std::collections::BTreeMap;
use std::mem;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::failure::Failure;
use super::flags::read_library_header;
use super::loader::{self, Allowance, Function};
use super::sandbox::{Purpose, Sandbox};
use crate::glob;
use crate::resp::{Replied, Reply};

struct Library {
    source: Vec<u8>,
    /// Keys of [`Functions::functions`], sorted.
    members: Vec<Vec<u8>>,
}

/// What FUNCTION RESTORE does with the libraries that are there.
#[derive(Clone, Copy, PartialEq)]
pub enum Policy {
    Flush,
    Append,
    Replace,
}

pub struct Functions {
    sandbox: Sandbox,
    libraries: BTreeMap<Vec<u8>, Library>,
    /// By name in lower case.
    functions: HashMap<Vec<u8>, Function>,
}

impl Default for Functions {
    fn default() -> Self {
        let sandbox = Sandbox::new(Purpose::Functions);
        Self { sandbox, libraries: BTreeMap::new(), functions: HashMap::default() }
    }
}

impl Functions {
    pub fn library_count(&self) -> usize {
        self.libraries.len()
    }

    pub fn function_count(&self) -> usize {
        self.functions.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Function> {
        self.libraries.values().flat_map(|library| &library.members).map(|key| &self.functions[key])
    }

    pub fn sources(&self) -> impl Iterator<Item = &[u8]> {
        self.libraries.values().map(|library| &library.source[..])
    }

    pub fn heap_size(&self) -> usize {
        self.sandbox.lua.heap_size()
    }

    /// The function, and the state to run it in.
    #[inline]
    pub fn open(&mut self, name: &[u8]) -> Option<(&Function, &mut Sandbox)> {
        let lower_case = || name.iter().map(u8::to_ascii_lowercase).collect::<SmallVec<[u8; 128]>>();
        let function = self.functions.get(name).or_else(|| self.functions.get(&lower_case()[..]))?;
        Some((function, &mut self.sandbox))
    }

    /// Returns the library's name.
    pub fn load(&mut self, source: &[u8], replace: bool, allowance: Allowance) -> Result<Vec<u8>, Failure> {
        let (name, code) = read_library_header(source).map_err(Failure::new)?;
        let old = self.libraries.get(&name);
        if old.is_some() && !replace {
            return Err(Failure::new([b"ERR Library '", &name[..], b"' already exists"].concat()));
        }
        let registered = loader::load(&mut self.sandbox, code, allowance)?;
        let is_taken = |key: &Vec<u8>| {
            self.functions.contains_key(key) && old.is_none_or(|old| old.members.binary_search(key).is_err())
        };
        if let Some((_, function)) = registered.iter().find(|(key, _)| is_taken(key)) {
            let failure = Failure::new([b"ERR Function ", &function.name[..], b" already exists"].concat());
            loader::release(&mut self.sandbox, registered.into_values());
            return Err(failure);
        }
        self.delete(&name);
        let library = Library { source: source.to_vec(), members: registered.keys().cloned().collect() };
        self.libraries.insert(name.clone(), library);
        self.functions.extend(registered);
        Ok(name)
    }

    /// Loads all of the libraries, or changes nothing.
    pub fn restore(
        &mut self,
        sources: &[Vec<u8>],
        policy: Policy,
        allowance: Allowance,
    ) -> Result<(), Failure> {
        let load_all =
            |into: &mut Self| sources.iter().try_for_each(|it| into.load(it, false, allowance).map(drop));
        if policy == Policy::Flush {
            let mut fresh = Self::default();
            return load_all(&mut fresh).map(|()| *self = fresh);
        }
        // The new libraries are loaded with the old ones set aside, since together they may trade functions.
        let old = (mem::take(&mut self.libraries), mem::take(&mut self.functions));
        let loaded = load_all(self);
        let libraries = mem::replace(&mut self.libraries, old.0);
        let functions = mem::replace(&mut self.functions, old.1);
        if let Err(failure) = loaded.and_then(|()| self.check_clashes(&libraries, &functions, policy)) {
            loader::release(&mut self.sandbox, functions.into_values());
            return Err(failure);
        }
        for (name, library) in libraries {
            self.delete(&name);
            self.libraries.insert(name, library);
        }
        self.functions.extend(functions);
        Ok(())
    }

    fn check_clashes(
        &self,
        libraries: &BTreeMap<Vec<u8>, Library>,
        functions: &HashMap<Vec<u8>, Function>,
        policy: Policy,
    ) -> Result<(), Failure> {
        let clash = |what: &[u8], name: &[u8]| Err(Failure::new([what, name, b" already exists"].concat()));
        let (replaced, kept): (Vec<_>, Vec<_>) =
            self.libraries.iter().partition(|(name, _)| libraries.contains_key(*name));
        if let (Policy::Append, Some((name, _))) = (policy, replaced.first()) {
            return clash(b"ERR Library ", name);
        }
        let taken = kept.iter().flat_map(|(_, library)| &library.members).find_map(|key| functions.get(key));
        taken.map_or(Ok(()), |function| clash(b"ERR Function ", &function.name))
    }

    /// Says whether there was such a library.
    pub fn delete(&mut self, name: &[u8]) -> bool {
        let Some(library) = self.libraries.remove(name) else { return false };
        loader::release(
            &mut self.sandbox,
            library.members.iter().filter_map(|key| self.functions.remove(key)),
        );
        true
    }

    /// The reply to FUNCTION LIST.
    pub fn list(&self, reply: &mut Reply, pattern: Option<&[u8]>, with_code: bool) -> Replied {
        let pattern = pattern.map(<[u8]>::to_ascii_lowercase);
        let wanted =
            |name: &[u8]| pattern.as_ref().is_none_or(|it| glob::matches(it, &name.to_ascii_lowercase()));
        let (header, mut count) = (reply.defer(), 0);
        for (name, library) in self.libraries.iter().filter(|(name, _)| wanted(name)) {
            reply.map(3 + usize::from(with_code));
            for word in [b"library_name", &name[..], b"engine", b"LUA", b"functions"] {
                reply.bulk(word);
            }
            reply.array(library.members.len());
            for function in library.members.iter().map(|key| &self.functions[key]) {
                reply.map(3);
                for word in [b"name", &function.name[..], b"description"] {
                    reply.bulk(word);
                }
                reply.bulk_or_null(function.description.as_deref());
                reply.bulk("flags");
                reply.set(function.flags.names().count());
                for flag in function.flags.names() {
                    reply.status(flag);
                }
            }
            if with_code {
                reply.bulk("library_code");
                reply.bulk(&library.source);
            }
            count += 1;
        }
        reply.finish(header, |reply| reply.array(count))
    }
}
