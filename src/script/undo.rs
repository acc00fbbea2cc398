//! Whether a run can be undone, and when it must be.
//!
//! Every run starts with a journal, so that it can be killed, timed out or retried after a write. A run that
//! did not ask for rollback gives its journal up rather than pass the limit, and then goes on as in Redis.

use super::flags::Flags;
use super::lua::Abort;
use crate::client::DebugMode;
use crate::command::{Command, Context};
use crate::config::RollbackScope;
use crate::keyspace::Savepoint;

/// With no journal nothing can take effects back, so they are announced whenever they reach this size.
const MOST_HELD_EFFECTS: usize = 1 << 20;

pub struct Undo {
    savepoint: Savepoint,
    /// Whether the script, or the transaction around it, asked for rollback.
    pub is_asked: bool,
    /// Whether the run is undone even if it succeeds, as in the debugger's default mode.
    pub is_rehearsal: bool,
    /// Whether the run ends rather than give its journal up.
    needs_journal: bool,
    /// Whether a write command was called, even one that changed nothing.
    pub wrote: bool,
    /// Whether passing `maxmemory` ends the run.
    minds_memory: bool,
}

impl Undo {
    #[inline]
    pub fn begin(cx: &mut Context, flags: Flags) -> Self {
        let is_asked = flags.contains(Flags::ROLLBACK)
            || cx.in_undoable_exec
            || cx.wants_rollback(RollbackScope::Scripts);
        let minds_memory = is_asked && !flags.contains(Flags::ALLOW_OOM);
        if minds_memory && !cx.in_undoable_exec {
            cx.open_memory_budget(0);
        }
        let is_rehearsal = cx.scripting.debugging == Some(DebugMode::Discard);
        // A debugging session can be abandoned at any line.
        let needs_journal = is_asked || cx.scripting.debugging.is_some();
        Self {
            savepoint: cx.db.unit.savepoint(),
            is_asked: is_asked || is_rehearsal,
            is_rehearsal,
            needs_journal,
            wrote: false,
            minds_memory,
        }
    }

    /// Whether stopping the run now can leave the data as it was.
    pub fn is_possible(&self, cx: &Context) -> bool {
        cx.db.unit.has_journal() || !self.wrote
    }

    #[inline]
    pub fn before_write(&mut self, cx: &mut Context, command: &Command) {
        self.wrote = true;
        if self.minds_memory {
            cx.charge_memory_budget(command);
        }
        if cx.config.journal_max_memory == 0 && !self.needs_journal {
            cx.db.unit.close_journal();
        }
    }

    #[inline(always)]
    pub fn after_command(&self, cx: &mut Context) -> Result<(), Abort> {
        if self.minds_memory && self.wrote && cx.has_passed_memory_limit() {
            return Err(Abort::PastMaxmemory);
        }
        if !cx.db.unit.has_journal() {
            if cx.db.unit.effects.size() > MOST_HELD_EFFECTS {
                cx.announce_effects();
            }
        } else if cx.journal_is_full() {
            if self.needs_journal {
                return Err(Abort::JournalFull);
            }
            tracing::warn!("a script passed journal-max-memory, and can no longer be undone");
            cx.stats.journals_dropped += 1;
            cx.db.unit.close_journal();
        }
        Ok(())
    }

    /// Ends the run, undoing it if that is wanted and possible. Returns whether it was undone.
    #[inline]
    pub fn finish(self, cx: &mut Context, is_wanted: bool) -> bool {
        let is_undone = is_wanted && cx.db.unit.has_journal();
        if is_undone {
            cx.db.roll_back(self.savepoint);
        }
        if !cx.in_undoable_exec {
            cx.db.unit.close_journal();
        }
        is_undone
    }
}
