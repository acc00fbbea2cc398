//! A unit's writes as commands that reproduce them whenever they are replayed.

use crate::number::Digits;
use crate::resp::write_command;

#[derive(Default)]
pub struct Log {
    /// Whether anything consumes the log. If not, nothing is added to it.
    pub wanted: bool,
    /// Set while a script has asked, with `redis.set_repl`, that its writes be left out.
    pub muted: bool,
    bytes: Vec<u8>,
    commands: usize,
    /// The database that a replay of everything so far ends in.
    selected: Option<usize>,
    /// The database that the next command applies to.
    target: usize,
    /// Whether the running command has logged something in its own place.
    replaced: bool,
}

#[derive(Clone, Copy)]
pub struct Mark {
    bytes: usize,
    commands: usize,
    selected: Option<usize>,
}

impl Log {
    pub fn command(&mut self, words: &[&[u8]]) {
        if self.selected.replace(self.target) != Some(self.target) {
            write_command(&mut self.bytes, &[b"SELECT", &Digits::int(self.target)]);
        }
        write_command(&mut self.bytes, words);
        self.commands += 1;
    }

    #[inline]
    pub(super) fn instead(&mut self, db: usize) -> Option<&mut Self> {
        if !self.wanted || self.muted {
            return None;
        }
        (self.target, self.replaced) = (db, true);
        Some(self)
    }

    /// Logs a removal that no command asked for.
    pub(super) fn removed(&mut self, db: usize, key: &[u8]) {
        if self.wanted {
            self.target = db;
            self.command(&[b"DEL", key]);
        }
    }

    /// Logs a finished command as it was sent, if it changed something and gave no replacement.
    #[inline]
    pub fn finish_command(&mut self, db: usize, words: &[&[u8]], changed: bool) {
        if self.wanted && !std::mem::take(&mut self.replaced) && changed && !self.muted {
            self.target = db;
            self.command(words);
        }
    }

    /// Starts a log that is replayed on its own, or stops keeping one.
    pub fn restart(&mut self, wanted: bool) {
        (self.wanted, self.selected) = (wanted, None);
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.commands == 0
    }

    /// Moves the finished unit's commands to `out`, as a transaction if there are several, so that a replay
    /// has all of them or none.
    pub fn drain_into(&mut self, out: &mut Vec<u8>) {
        let (open, close): (&[u8], &[u8]) =
            if self.commands > 1 { (b"*1\r\n$5\r\nMULTI\r\n", b"*1\r\n$4\r\nEXEC\r\n") } else { (b"", b"") };
        for part in [open, &self.bytes, close] {
            out.extend_from_slice(part);
        }
        self.commands = 0;
        self.bytes.clear();
        self.bytes.shrink_to(1 << 20);
    }

    pub fn footprint(&self) -> usize {
        self.bytes.capacity()
    }

    pub(super) fn mark(&self) -> Mark {
        Mark { bytes: self.bytes.len(), commands: self.commands, selected: self.selected }
    }

    pub(super) fn truncate(&mut self, mark: Mark) {
        self.bytes.truncate(mark.bytes);
        (self.commands, self.selected) = (mark.commands, mark.selected);
    }
}
