//! Whether a user may run a command, and what is said and logged if not.
//!
//! Each entry point costs a caller with every right one test of its standing.

use crate::acl::{Denial, KeyAccess, Place, Reason, Selector, Standing, User};
use crate::client::Handle;
use crate::command::keys::Usage;
use crate::command::prelude::*;
use crate::command::{client, table};

/// Why a command is refused. Of several, the greatest is the nearest miss.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Objection {
    reason: Reason,
    /// The index of the key or channel.
    index: usize,
}

impl Objection {
    fn object<'a>(self, command: &Command, args: Args<'a>) -> &'a [u8] {
        if self.reason == Reason::Command { command.name.as_bytes() } else { args[self.index] }
    }

    pub fn in_full(self, user: &[u8], command: &Command, args: Args) -> Vec<u8> {
        let verb = if self.reason == Reason::Command { "run" } else { "access" };
        let (before, after) =
            (format!(" has no permissions to {verb} the '"), format!("' {}", self.reason.names().0));
        [b"User ", user, before.as_bytes(), self.object(command, args), after.as_bytes()].concat()
    }

    /// Names no key or channel.
    fn in_brief(self, user: &[u8], command: &Command, args: Args) -> Vec<u8> {
        match self.reason {
            Reason::Command => self.in_full(user, command, args),
            reason => format!("No permissions to access a {}", reason.names().0).into_bytes(),
        }
    }
}

fn needed(usage: Usage) -> KeyAccess {
    let mut access = KeyAccess::empty();
    access.set(KeyAccess::READ, usage.contains(ACCESS));
    access.set(KeyAccess::WRITE, usage.intersects(INSERT | UPDATE | DELETE));
    access
}

fn judge_by(selector: &Selector, command: &Command, args: Args) -> Result<(), Objection> {
    let object =
        |reason, index: Option<usize>| index.map_or(Ok(()), |index| Err(Objection { reason, index }));
    if !selector.commands.allow(command.id, &args) && !command.is(NO_AUTH) {
        return object(Reason::Command, Some(0));
    }
    if command.is(PUBSUB) {
        let (mut channels, is_pattern) = match command.name {
            "publish" | "spublish" => (1..2, false),
            "subscribe" | "ssubscribe" => (1..args.len(), false),
            "psubscribe" => (1..args.len(), true),
            _ => return Ok(()),
        };
        return object(
            Reason::Channel,
            channels.find(|&index| !selector.allows_channel(args[index], is_pattern)),
        );
    }
    if selector.has_all_keys() {
        return Ok(());
    }
    object(Reason::Key, command.find_key(&args, |key, usage| !selector.allows_key(key, needed(usage))))
}

pub fn judge(user: &User, command: &Command, args: Args) -> Result<(), Objection> {
    let mut nearest = Objection { reason: Reason::Command, index: 0 };
    for selector in &user.selectors {
        let Err(objection) = judge_by(selector, command, args) else { return Ok(()) };
        nearest = nearest.max(objection);
    }
    Err(nearest)
}

impl Context {
    #[inline(always)]
    fn is_free(&self) -> bool {
        self.clients[self.caller].login.standing == Standing::Free
    }

    /// Whether the caller may only log in.
    #[inline]
    pub fn needs_login(&self) -> bool {
        self.clients[self.caller].login.standing == Standing::Stranger
    }

    /// Refuses, and logs, a command that the caller has sent or is blocked in, and may not run.
    #[inline]
    pub fn authorize(&mut self, command: &Command, args: Args) -> Result<(), Error> {
        if self.is_free() { Ok(()) } else { self.authorize_restricted(command, args) }
    }

    #[inline(never)]
    fn authorize_restricted(&mut self, command: &Command, args: Args) -> Result<(), Error> {
        if self.needs_login() && !command.is(NO_AUTH) {
            return Err(Error::Fixed("NOAUTH Authentication required."));
        }
        self.enforce(command, args, self.place()).map_err(|it| self.refusal("NOPERM ", it, command, args))
    }

    /// Refuses, and logs, a script's command that its caller may not run.
    #[inline]
    pub fn authorize_for_script(&mut self, command: &Command, args: Args) -> Result<(), Error> {
        if self.is_free() {
            return Ok(());
        }
        self.enforce(command, args, Place::Script)
            .map_err(|it| self.refusal("ERR ACL failure in script: ", it, command, args))
    }

    /// Refuses, logs and counts a command that the caller has lost the right to since it was queued.
    #[inline]
    pub fn authorize_queued(&mut self, command: &Command, args: Args) -> Result<(), Error> {
        if self.is_free() {
            return Ok(());
        }
        self.enforce(command, args, Place::Transaction).map_err(|it| self.late_refusal(it))
    }

    /// Whether the caller may run this. Nothing is logged.
    pub fn is_permitted(&self, command: &Command, args: Args) -> bool {
        self.judge_caller(command, args).is_ok()
    }

    /// Whether the running command may also read keys that its arguments do not name.
    pub fn may_read_any_key(&self, args: Args) -> bool {
        let allows = |selector: &Selector| {
            selector.may_read_any_key()
                && table::lookup(&args).is_ok_and(|it| judge_by(selector, it, args).is_ok())
        };
        self.is_free()
            || self.clients[self.caller].login.user.iter().any(|user| user.selectors.iter().any(allows))
    }

    fn judge_caller(&self, command: &Command, args: Args) -> Result<(), Objection> {
        self.clients[self.caller].login.user.as_ref().map_or(Ok(()), |user| judge(user, command, args))
    }

    #[inline(never)]
    fn enforce(&mut self, command: &Command, args: Args, place: Place) -> Result<(), Objection> {
        self.judge_caller(command, args).inspect_err(|objection| {
            let user = self.clients[self.caller].login.name();
            self.log_denial(
                self.caller,
                Denial::new(objection.reason, place, objection.object(command, args), user),
            );
        })
    }

    #[cold]
    fn refusal(&self, preface: &str, objection: Objection, command: &Command, args: Args) -> Error {
        Error::quoting(
            preface,
            &objection.in_brief(self.clients[self.caller].login.name(), command, args),
            "",
        )
    }

    #[cold]
    fn late_refusal(&mut self, objection: Objection) -> Error {
        let preface = "NOPERM ACLs rules changed between the moment the transaction was accumulated and the EXEC call. \
                       This command is no longer allowed for the following reason: no permission to ";
        let action = match objection.reason {
            Reason::Command => "execute the command or subcommand",
            Reason::Key => "touch the specified keys",
            _ => "access one of the channels used as arguments",
        };
        let error = Error::quoting(preface, action.as_bytes(), "");
        self.count_rejection(None, &error);
        error
    }

    pub(super) fn place(&self) -> Place {
        if self.clients[self.caller].session.transaction.open { Place::Transaction } else { Place::TopLevel }
    }

    #[cold]
    pub(super) fn log_denial(&mut self, client: Handle, denial: Denial) {
        let (description, now) = (client::description(self, client), self.clock.unix_us() / 1000);
        self.acl.log.record(denial, description, now, self.config.access.acllog_max_len);
    }
}
