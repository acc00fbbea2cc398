//! Whether a command may run now, must be refused, or must wait for a pause to end.

use super::Executor;
use crate::command::{self, Action, Args, Command, Error, Flags};
use crate::config::RollbackScope;
use crate::resp::Protocol;

impl Executor<'_> {
    #[inline]
    pub(super) fn admit(&self, command: &Command, queues: bool) -> Result<(), Error> {
        let (cx, client) = (&self.cx, &self.cx.clients[self.cx.caller]);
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
        if queues && command.is(Flags::FINAL) && cx.wants_rollback(RollbackScope::All) {
            return Err(Error::irreversible(command.name));
        }
        if let Err(error) = cx.check_disk()
            && self.would_write(command)
        {
            return Err(error);
        }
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

    /// PING counts, as in Redis, so that health checks notice a failed disk.
    fn would_write(&self, command: &Command) -> bool {
        let mut queued = self.cx.clients[self.cx.caller].session.transaction.queue.iter();
        command.is(Flags::WRITE)
            || command.name == "ping"
            || matches!(command.action, Action::Exec)
                && queued.any(|(id, _)| command::by_id(id).is(Flags::WRITE))
    }

    /// Whether the pause that is on holds this command back.
    #[cold]
    pub(super) fn is_paused(&mut self, command: &Command, args: Args) -> bool {
        let Some(scripts) = &mut self.scripts else { return false };
        let mut has_effects = |command: &Command, first: Option<&[u8]>| {
            command.is(Flags::WRITE)
                || ["publish", "spublish", "pfcount"].contains(&command.name)
                || matches!(command.action, Action::Script(request) if scripts.may_write(request, first.unwrap_or_default()))
        };
        let mut queued = self.cx.clients[self.cx.caller].session.transaction.queue.iter();
        self.cx.pause.all_until != 0
            || has_effects(command, args.get(1).copied())
            || matches!(command.action, Action::Exec)
                && queued.any(|(id, mut words)| has_effects(command::by_id(id), words.nth(1)))
    }
}

/// Whether it is SUBSCRIBE or one of its five relatives.
pub fn changes_subscriptions(command: &Command) -> bool {
    command.flags.contains(Flags::PUBSUB | Flags::NOSCRIPT)
}

fn suits_subscribers(command: &Command) -> bool {
    changes_subscriptions(command) || ["ping", "quit", "reset"].contains(&command.name)
}
