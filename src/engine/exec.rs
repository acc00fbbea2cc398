//! EXEC: running a client's queued commands as one unit.

use smallvec::SmallVec;

use super::Executor;
use crate::client::Queue;
use crate::command::{self, Args, Command, Error, Flags, Outcome};
use crate::config::RollbackScope;
use crate::resp::Replied;

impl Executor<'_> {
    pub(super) fn exec(&mut self) -> Outcome {
        let cx = &mut self.cx;
        let client = &mut cx.clients[cx.caller];
        let transaction = &mut client.session.transaction;
        if !transaction.open {
            return Err(Error::Fixed("ERR EXEC without MULTI"));
        }
        if transaction.spoiled {
            cx.end_transaction();
            return Err(Error::Fixed("EXECABORT Transaction discarded because of previous errors."));
        }
        if !cx.watches.holds(&client.watchlist, cx.db.now()) {
            cx.end_transaction();
            cx.stats.transactions_watch_aborted += 1;
            return Ok(cx.reply.null_array());
        }
        cx.watches.clear(&mut client.watchlist);
        let (is_all_or_nothing, cx) = (self.is_all_or_nothing(None), &mut self.cx);
        let queue = std::mem::take(&mut cx.client().session.transaction.queue);
        cx.note_listeners();
        cx.reply.array(queue.len());
        let outcome = if is_all_or_nothing { self.run_all_or_nothing(&queue) } else { self.run_all(&queue) };
        self.cx.stats.transactions_committed += u64::from(outcome.is_ok());
        self.cx.client().session.transaction.queue = queue;
        self.cx.end_transaction();
        outcome
    }

    /// Whether the caller's transaction, with `next` if that is being queued, is undone when it fails. The setting
    /// leaves out one that begins by changing the server's role, since that is how Sentinel fails over.
    #[inline]
    pub(super) fn is_all_or_nothing(&self, next: Option<&Command>) -> bool {
        let session = &self.cx.clients[self.cx.caller].session;
        let changes_role = || {
            let first = session.transaction.queue.iter().next().map(|(id, _)| command::by_id(id)).or(next);
            first.is_some_and(|first| ["replicaof", "slaveof"].contains(&first.name))
        };
        self.cx.wants_rollback(RollbackScope::All) && (session.rollback || !changes_role())
    }

    #[inline]
    fn perform_queued<'a>(
        &mut self,
        command: &'static Command,
        arguments: impl Iterator<Item = &'a [u8]>,
    ) -> Outcome {
        let mut words = SmallVec::<[&[u8]; 16]>::new();
        words.extend(arguments);
        self.cx.authorize_queued(command, Args(&words))?;
        self.perform(command, Args(&words))
    }

    /// As in Redis: a failure fills its own place in the reply.
    #[inline]
    fn run_all(&mut self, queue: &Queue) -> Outcome {
        let (start, most_output) = (self.cx.reply.bytes.len(), self.cx.client().most_output);
        for (id, arguments) in queue.iter() {
            if let Err(error) = self.perform_queued(command::by_id(id), arguments) {
                self.cx.reply.error(error.text());
            }
            if self.cx.reply.bytes.len() > most_output {
                self.cx.client().has_overflowed = true;
                self.cx.reply.bytes.truncate(start);
            }
        }
        Ok(Replied)
    }

    fn run_all_or_nothing(&mut self, queue: &Queue) -> Outcome {
        let (savepoint, selected) = (self.cx.db.unit.savepoint(), self.cx.db.selected);
        self.cx.in_undoable_exec = true;
        self.cx.open_memory_budget(queue.size());
        let failure = queue.iter().zip(1..).find_map(|((id, arguments), position)| {
            let command = command::by_id(id);
            self.cx.charge_memory_budget(command);
            let error = if command.is(Flags::FINAL) {
                // The setting changed after the command was queued.
                Error::irreversible(command.name)
            } else if let Err(error) = self.perform_queued(command, arguments) {
                error
            } else if self.cx.has_passed_memory_limit() {
                Error::Fixed(command::OUT_OF_MEMORY)
            } else {
                self.cx.journal_is_full().then_some(Error::Fixed(command::JOURNAL_FULL))?
            };
            let preface = format!(
                "EXECABORT Transaction rolled back because command {position} ({}) failed: ",
                command.name
            );
            Some(Error::quoting(&preface, error.text(), ""))
        });
        self.cx.in_undoable_exec = false;
        let Some(failure) = failure else { return Ok(Replied) };
        self.cx.db.roll_back(savepoint);
        self.cx.db.selected = selected;
        self.cx.stats.transactions_rolled_back += 1;
        Err(failure)
    }
}
