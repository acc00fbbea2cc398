//! The path of one command from a client: admit it, queue or run it, and commit its unit.

use super::Executor;
use crate::command::{Action, Args, Command, Error, Flags, Outcome, Refusal};

impl Executor<'_> {
    #[inline]
    pub(super) fn dispatch(&mut self, found: Result<&'static Command, Refusal>, args: Args) {
        let client = &mut self.cx.clients[self.cx.caller];
        client.active_at = self.cx.clock.last();
        let command = match found {
            Ok(command) => command,
            Err(refusal @ Refusal::Arity(command)) => {
                return self.reject(Some(command), refusal.error(&args));
            }
            Err(refusal) => return self.reject(None, refusal.error(&args)),
        };
        client.last_command = Some(command.name);
        let queues = client.session.transaction.open && !command.is(Flags::UNQUEUED);
        if let Err(error) = self.admit(command, queues) {
            return self.reject(Some(command), error);
        }
        if queues {
            self.cx.client().session.transaction.queue.push(command.id, &args);
            self.cx.reply.raw(b"+QUEUED\r\n");
            return;
        }
        // What is admitted in the middle of a script writes nothing, and must leave that unit alone.
        let is_unit = !self.is_busy();
        if is_unit {
            self.begin_unit();
        }
        if let Err(error) = self.perform(command, args) {
            self.cx.reply.error(error.text());
        }
        let session = &mut self.cx.clients[self.cx.caller].session;
        (session.db, session.protocol) = (self.cx.db.selected, self.cx.reply.protocol);
        if is_unit {
            self.commit();
        }
    }

    #[inline]
    fn admit(&self, command: &Command, queues: bool) -> Result<(), Error> {
        if queues && command.is(Flags::NO_MULTI) {
            return Err(Error::Fixed("ERR Command not allowed inside a transaction"));
        }
        if self.is_busy() && !command.is(Flags::ALLOW_BUSY) {
            return Err(self
                .cx
                .scripting
                .busy_error()
                .unwrap_or(Error::Fixed("BUSY Redis is busy running a script.")));
        }
        Ok(())
    }

    /// Refuses a command, which spoils the transaction that it was meant for.
    #[cold]
    fn reject(&mut self, command: Option<&Command>, mut error: Error) {
        let transaction = &mut self.cx.client().session.transaction;
        transaction.spoiled |= transaction.open;
        if command.is_some_and(|command| matches!(command.action, Action::Exec)) {
            self.cx.end_transaction();
            let cause = error.text().strip_prefix(b"ERR ").unwrap_or(error.text());
            error = Error::quoting("EXECABORT Transaction discarded because of: ", cause, "");
        }
        self.cx.count_rejection(command, &error);
        self.cx.reply.error(error.text());
    }

    /// Runs a command inside the current unit. An error is returned and not replied.
    #[inline]
    pub(super) fn perform(&mut self, command: &'static Command, args: Args) -> Outcome {
        let call = self.cx.begin_call();
        let outcome = match command.action {
            Action::Run(handler) => handler(&mut self.cx, args),
            Action::Exec => self.exec(),
            Action::Script(request) => {
                let mut scripts = self.scripts.take().expect("no script is admitted while one runs");
                let outcome = scripts.run(self, request, args);
                self.scripts = Some(scripts);
                outcome
            }
        };
        self.cx.end_call(call, command, args, outcome)
    }

    #[inline]
    pub(super) fn begin_unit(&mut self) {
        let cx = &mut self.cx;
        cx.db.unit.begin(cx.clock.unix_us());
        cx.db.unit.effects.wanted = cx.watches.len() > 0;
    }

    /// Makes the unit's writes final, and tells everyone who listens.
    #[inline]
    pub(super) fn commit(&mut self) {
        self.cx.db.unit.close_journal();
        if !self.cx.db.unit.effects.is_empty() {
            self.announce_effects();
        }
    }

    fn announce_effects(&mut self) {
        let cx = &mut self.cx;
        for effect in cx.db.unit.effects.iter() {
            cx.watches.apply(&effect, &cx.db);
        }
        cx.db.unit.effects.clear();
    }
}
