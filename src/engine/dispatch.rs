//! The path of one command from a client: admit it, queue or run it, and commit its unit.

use super::Executor;
use crate::client::Phase;
use crate::command::{self, Action, Args, Command, Error, Flags, Outcome, Refusal, ScriptRequest};
use crate::config::RollbackScope;

impl Executor<'_> {
    #[inline]
    pub(super) fn dispatch(&mut self, found: Result<&'static Command, Refusal>, args: Args) {
        // A lock that has just expired goes to its waiters first, even if their alarm is late.
        if self.due_alarm().is_some() {
            self.sound_alarms();
        }
        let client = &mut self.cx.clients[self.cx.caller];
        client.active_at = self.cx.clock.last();
        if client.phase == Phase::Debugging {
            return self.pass_to_debugger(args);
        }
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
        if let Action::Script(ScriptRequest::Eval | ScriptRequest::EvalReadOnly) = command.action
            && let Some(mode) = self.cx.client().session.debug
        {
            return self.schedule_debugging(mode, args);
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
            self.close_unit();
            if let Some(wait) = self.cx.wait.take() {
                self.park(args, wait);
            }
            self.wake_waiters();
        }
    }

    #[inline]
    fn admit(&self, command: &Command, queues: bool) -> Result<(), Error> {
        if queues && command.is(Flags::NO_MULTI) {
            return Err(Error::Fixed("ERR Command not allowed inside a transaction"));
        }
        if queues && command.is(Flags::FINAL) && self.cx.wants_rollback(RollbackScope::All) {
            return Err(Error::irreversible(command.name));
        }
        if self.cx.persistence.loading.is_some() && !command.is(Flags::LOADING) {
            return Err(Error::Fixed("LOADING Redis is loading the dataset in memory"));
        }
        if let Err(error) = self.cx.check_disk()
            && self.would_write(command)
        {
            return Err(error);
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

    /// PING counts, as in Redis, so that health checks notice a failed disk.
    fn would_write(&self, command: &Command) -> bool {
        let mut queued = self.cx.clients[self.cx.caller].session.transaction.queue.iter();
        command.is(Flags::WRITE)
            || command.name == "ping"
            || matches!(command.action, Action::Exec)
                && queued.any(|(id, _)| command::by_id(id).is(Flags::WRITE))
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
            Action::Run(handler) => {
                let outcome = handler(&mut self.cx, args);
                self.cx.clock.read();
                outcome
            }
            // These end with a reading of the clock of their own.
            Action::Exec => self.exec(),
            Action::Control(control) => self.control(control, args),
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
        cx.note_listeners();
    }

    /// Ends the unit, and runs the commands that were waiting for what it did.
    #[inline]
    pub(super) fn commit(&mut self) {
        self.close_unit();
        self.wake_waiters();
    }

    #[inline]
    fn wake_waiters(&mut self) {
        if self.cx.waiters.has_ready() {
            self.serve_waiters();
        }
    }

    /// Makes the unit's writes final, and tells everyone who listens.
    #[inline]
    pub(super) fn close_unit(&mut self) {
        self.cx.db.unit.close_journal();
        if !self.cx.db.unit.log.is_empty() {
            self.append_to_log();
        }
        if !self.cx.db.unit.effects.is_empty() {
            self.cx.announce_effects();
        }
    }
}
