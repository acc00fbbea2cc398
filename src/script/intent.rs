//! What a script may do, as far as can be known before it runs.

use super::Scripts;
use super::flags::{Flags, read_script_header};
use crate::command::ScriptRequest;

impl Scripts {
    /// `name` is the command's first argument: a source, a SHA-1 or a function's name.
    fn flags(&mut self, request: ScriptRequest, name: &[u8]) -> Flags {
        let flags = match request {
            ScriptRequest::Eval => read_script_header(name).ok().map(|(flags, _)| flags),
            ScriptRequest::EvalSha => {
                self.cache.as_mut().and_then(|cache| Some(cache.open(cache.find_sha(name)?).0.flags))
            }
            ScriptRequest::Call => self.functions.as_mut().and_then(|all| Some(all.open(name)?.0.flags)),
            _ => Some(Flags::NO_WRITES),
        };
        flags.unwrap_or(Flags::UNDECLARED)
    }

    pub fn may_write(&mut self, request: ScriptRequest, name: &[u8]) -> bool {
        !self.flags(request, name).contains(Flags::NO_WRITES)
    }

    /// Whether it has flags, and `no-writes` is not among them.
    pub fn declares_writes(&mut self, request: ScriptRequest, name: &[u8]) -> bool {
        !self.flags(request, name).intersects(Flags::NO_WRITES | Flags::UNDECLARED)
    }

    /// Whether it is refused outright past `maxmemory`. One with no flags is judged command by command.
    pub fn needs_memory(&mut self, request: ScriptRequest, name: &[u8]) -> bool {
        !self.flags(request, name).intersects(Flags::NO_WRITES | Flags::ALLOW_OOM | Flags::UNDECLARED)
    }
}
