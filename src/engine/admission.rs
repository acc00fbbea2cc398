//! Whether a command may run now, must be refused, or must wait for a pause to end.

use super::Executor;
use crate::client::Role;
use crate::command::{self, Action, Args, Command, Error, Flags};
use crate::resp::Protocol;
use crate::script::Scripts;

impl Executor<'_> {
    #[inline]
    pub(super) fn admit(&mut self, command: &Command, args: Args, queues: bool) -> Result<(), Error> {
        let cx = &self.cx;
        if command.is(Flags::GUARDED) && !cx.may_use(cx.config.enable_debug_command) {
            return Err(Error::Fixed(
                "ERR DEBUG command not allowed. If the enable-debug-command option is set to \"local\", you can run it from \
                 a local connection, otherwise you need to set this option in the configuration file, and then restart \
                 the server.",
            ));
        }
        if queues && command.is(Flags::NO_MULTI) {
            return Err(Error::Fixed("ERR Command not allowed inside a transaction"));
        }
        self.cx.authorize(command, args)?;
        self.route(command, args, queues)?;
        if queues && command.is(Flags::FINAL) && self.is_all_or_nothing(Some(command)) {
            return Err(Error::irreversible(command.name));
        }
        if !self.is_busy() {
            self.make_room();
        }
        if self.cx.is_out_of_memory && self.involves(command, args, needs_memory) {
            return Err(Error::Fixed(command::OUT_OF_MEMORY));
        }
        // PING counts, as in Redis, so that health checks notice a failed disk.
        if let Err(error) = self.cx.check_writable()
            && (command.name == "ping" && error.text().starts_with(b"MISCONF")
                || self.involves(command, args, |_, it, _| it.is(Flags::WRITE)))
        {
            return Err(error);
        }
        let (cx, client) = (&self.cx, &self.cx.clients[self.cx.caller]);
        if client.subscriptions.is_some()
            && client.session.protocol == Protocol::Resp2
            && !suits_subscribers(command)
        {
            let allowed = "(P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET";
            return Err(Error::new(format_args!(
                "Can't execute '{}': only {allowed} are allowed in this context",
                command.name
            )));
        }
        if client.role == Role::Replica && !["replconf", "ping", "quit"].contains(&command.name) {
            return Err(Error::Fixed("ERR Replica can't interact with the keyspace"));
        }
        if cx.refuses_stale_data() && self.involves(command, args, |_, it, _| !it.is(Flags::STALE)) {
            return Err(Error::Fixed(command::PRIMARY_DOWN));
        }
        let cx = &self.cx;
        if cx.persistence.loading.is_some() && !command.is(Flags::LOADING) {
            return Err(Error::Fixed("LOADING Redis is loading the dataset in memory"));
        }
        if self.is_busy() && !command.is(Flags::ALLOW_BUSY) {
            return Err(cx
                .scripting
                .busy_error()
                .unwrap_or(Error::Fixed("BUSY Redis is busy running a script.")));
        }
        if !cx.monitors.is_empty()
            && cx.monitors.contains(&cx.caller)
            && command.is(Flags::WRITE | Flags::READONLY)
        {
            return Err(Error::Fixed("ERR Replica can't interact with the keyspace"));
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn route(&mut self, command: &Command, args: Args, queues: bool) -> Result<(), Error> {
        if self.cx.cluster.is_none() || self.cx.is_surely_served(command, args, queues) {
            return Ok(());
        }
        let writes = self.involves(command, args, needs_primary);
        self.cx.route(command, args, writes)
    }

    /// Whether `holds` for the command or, if that is EXEC, for one of those that it would run. It is given
    /// the scripts, a command and its first argument.
    #[cold]
    fn involves(
        &mut self,
        command: &Command,
        args: Args,
        holds: fn(&mut Scripts, &Command, &[u8]) -> bool,
    ) -> bool {
        let Some(scripts) = &mut self.scripts else { return false };
        let mut queued = self.cx.clients[self.cx.caller].session.transaction.queue.iter();
        match command.action {
            Action::Exec => queued
                .any(|(id, mut words)| holds(scripts, command::by_id(id), words.nth(1).unwrap_or_default())),
            _ => holds(scripts, command, args.get(1).copied().unwrap_or_default()),
        }
    }

    /// Whether the pause that is on holds this command back.
    pub(super) fn is_paused(&mut self, command: &Command, args: Args) -> bool {
        self.cx.pause.all_until != 0 && !self.is_busy() && self.cx.client().role == Role::Normal
            || self.involves(command, args, has_effects)
    }
}

fn needs_memory(scripts: &mut Scripts, command: &Command, first: &[u8]) -> bool {
    command.is(Flags::DENYOOM)
        || matches!(command.action, Action::Script(request) if scripts.needs_memory(request, first))
}

fn needs_primary(scripts: &mut Scripts, command: &Command, first: &[u8]) -> bool {
    command.is(Flags::WRITE)
        || matches!(command.action, Action::Script(request) if scripts.declares_writes(request, first))
}

fn has_effects(scripts: &mut Scripts, command: &Command, first: &[u8]) -> bool {
    command.has_effects()
        || matches!(command.action, Action::Script(request) if scripts.may_write(request, first))
}

/// Whether it is SUBSCRIBE or one of its five relatives.
pub fn changes_subscriptions(command: &Command) -> bool {
    command.flags.contains(Flags::PUBSUB | Flags::NOSCRIPT)
}

fn suits_subscribers(command: &Command) -> bool {
    changes_subscriptions(command) || ["ping", "quit", "reset"].contains(&command.name)
}
