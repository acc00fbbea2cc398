//! The path of one command from a client: admit it, queue or run it, and commit its unit.

use smallvec::SmallVec;

use super::Executor;
use super::admission::changes_subscriptions;
use crate::client::{Phase, Replies, Role};
use crate::command::{Action, Args, Command, Error, Flags, Outcome, Refusal, ScriptRequest, is_redirect};

impl Executor<'_> {
    /// Returns false if the command must be offered again when a pause has ended.
    #[inline]
    pub(super) fn dispatch(&mut self, found: Result<&'static Command, Refusal>, args: Args) -> bool {
        if self.cx.has_renames() { self.dispatch_renamed(args) } else { self.dispatch_resolved(found, args) }
    }

    #[inline(never)]
    fn dispatch_renamed(&mut self, args: Args) -> bool {
        let mut words = SmallVec::<[&[u8]; 16]>::from_slice(&args);
        let found = self.cx.resolve(&mut words);
        self.dispatch_resolved(found, Args(&words))
    }

    #[inline]
    fn dispatch_resolved(&mut self, found: Result<&'static Command, Refusal>, args: Args) -> bool {
        // A lock that has just expired goes to its waiters first, even if their alarm is late.
        if self.due_alarm().is_some() {
            self.sound_alarms();
            self.collect_outbox();
        }
        let (client, reply_start) = (&mut self.cx.clients[self.cx.caller], self.cx.reply.bytes.len());
        client.active_at = self.cx.clock.last();
        match found {
            _ if client.phase == Phase::Debugging => self.pass_to_debugger(args),
            Err(refusal @ Refusal::Arity(command)) => self.reject(Some(command), refusal.error(&args)),
            // In Redis, DEBUG is one command, which is admitted before its first argument is read.
            Err(refusal @ Refusal::UnknownSubcommand(debug)) if debug.is(Flags::GUARDED) => {
                let error = self.admit(debug, args, false).err().unwrap_or_else(|| refusal.error(&args));
                self.reject(None, error);
            }
            Err(refusal) => self.reject(None, refusal.error(&args)),
            Ok(command) => {
                client.last_command = Some(command.name);
                let queues = client.session.transaction.open && !command.is(Flags::UNQUEUED);
                if let Err(error) = self.admit(command, args, queues) {
                    self.reject(Some(command), error);
                } else if self.cx.pause.is_on() && self.is_paused(command, args) {
                    let client = &mut self.cx.clients[self.cx.caller];
                    client.phase = Phase::Paused;
                    self.cx.pause.held.push(client.identity(self.cx.caller));
                    return false;
                } else if queues {
                    self.cx.client().session.transaction.queue.push(command.id, &args);
                    self.cx.reply.raw(b"+QUEUED\r\n");
                } else {
                    self.run(command, args);
                }
            }
        }
        let client = self.cx.client();
        if client.session.replies != Replies::On || client.tracker.is_some() || client.session.route.is_asking
        {
            self.end_exceptions(found.ok(), reply_start);
        }
        self.collect_outbox();
        true
    }

    #[inline]
    fn run(&mut self, command: &'static Command, args: Args) {
        if let Action::Script(ScriptRequest::Eval | ScriptRequest::EvalReadOnly) = command.action
            && let Some(mode) = self.cx.client().session.debug
        {
            return self.schedule_debugging(mode, args);
        }
        // What is admitted in the middle of a script writes nothing, and must leave that unit alone.
        let is_unit = !self.is_busy();
        if is_unit {
            self.begin_unit();
            if self.cx.client().session.no_touch {
                self.cx.db.unit.leave_access_times();
            }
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

    /// Applies CLIENT REPLY, and ends what CLIENT REPLY SKIP, CLIENT CACHING and ASKING asked of one command.
    #[inline(never)]
    fn end_exceptions(&mut self, command: Option<&Command>, reply_start: usize) {
        let client = &mut self.cx.clients[self.cx.caller];
        if let Phase::Waiting(_) = client.phase {
            // The command has not ended yet.
            return;
        }
        // What a replica is sent is counted in bytes, so it gets no replies.
        if client.session.replies != Replies::On
            && (!command.is_some_and(changes_subscriptions) || client.role == Role::Replica)
        {
            self.cx.reply.bytes.truncate(reply_start);
        }
        client.session.replies = match client.session.replies {
            Replies::SkipNext => Replies::SkipThis,
            Replies::SkipThis => Replies::On,
            lasting => lasting,
        };
        client.session.route.is_asking &=
            client.session.transaction.open || command.is_some_and(|command| command.name == "asking");
        if !client.session.transaction.open
            && !command.is_some_and(|command| command.name.starts_with("client|"))
        {
            client.tracker.iter_mut().for_each(|tracker| tracker.has_exception = false);
        }
    }

    /// Puts what has been delivered to the caller after its replies so far.
    #[inline]
    pub(super) fn collect_outbox(&mut self) {
        let outbox = &mut self.cx.clients[self.cx.caller].outbox;
        if !outbox.is_empty() {
            self.cx.reply.raw(&std::mem::take(outbox));
        }
    }

    /// Refuses a command, which spoils the transaction that it was meant for.
    #[cold]
    fn reject(&mut self, command: Option<&Command>, mut error: Error) {
        let transaction = &mut self.cx.client().session.transaction;
        transaction.spoiled |= transaction.open;
        if command.is_some_and(|command| matches!(command.action, Action::Exec)) {
            self.cx.end_transaction();
            if !is_redirect(&error) {
                let cause = error.text().strip_prefix(b"ERR ").unwrap_or(error.text());
                error = Error::quoting("EXECABORT Transaction discarded because of: ", cause, "");
            }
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
                // A monitor sees a script before its commands.
                if !self.cx.monitors.is_empty() && command.is(Flags::SKIP_MONITOR) {
                    self.cx.feed_monitors(command, args);
                }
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
        cx.db.unit.keeps_expired = cx.pause.is_on() | cx.replication.is_replica();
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
        if self.cx.waiters.has_ready() || self.cx.pause.is_on() {
            self.serve_waiters();
        }
    }

    /// Makes the unit's writes final, and tells everyone who listens.
    #[inline]
    pub(super) fn close_unit(&mut self) {
        self.cx.db.unit.close_journal();
        if !self.cx.db.unit.log.file.is_empty() {
            self.append_to_log();
        }
        if !self.cx.db.unit.log.replicas.is_empty() {
            self.append_to_history();
        }
        if !self.cx.db.unit.effects.is_empty() {
            self.cx.announce_effects();
        }
    }
}
