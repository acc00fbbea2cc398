//! A unit's writes as commands that reproduce them whenever they are replayed.
//!
//! The append-only file and the replicas have a stream each, since a script can keep its writes from either,
//! and each has its own selected database.

use crate::number::Digits;
use crate::resp::write_command;

/// A buffer that one large unit grew beyond this is not kept for the next.
const KEPT_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Stream {
    /// Whether anything consumes it. If not, nothing is added to it.
    pub wanted: bool,
    /// Set while a script has asked, with `redis.set_repl`, that its writes be left out.
    pub muted: bool,
    bytes: Vec<u8>,
    commands: usize,
    /// The database that a replay of everything so far ends in.
    selected: Option<usize>,
}

#[derive(Default)]
pub struct Log {
    pub file: Stream,
    pub replicas: Stream,
    /// The database that the next command applies to.
    target: usize,
    /// Whether the running command has logged something in its own place.
    replaced: bool,
}

/// For each stream: its bytes, its commands and its selected database.
#[derive(Clone, Copy)]
pub struct Mark([(usize, usize, Option<usize>); 2]);

impl Stream {
    #[inline]
    fn is_listening(&self) -> bool {
        self.wanted && !self.muted
    }

    /// Logs a command, unless nobody is listening.
    #[inline]
    pub fn offer(&mut self, db: usize, words: &[&[u8]]) {
        if self.is_listening() {
            self.push(db, words);
        }
    }

    fn push(&mut self, db: usize, words: &[&[u8]]) {
        if self.selected.replace(db) != Some(db) {
            write_command(&mut self.bytes, &[b"SELECT", &Digits::int(db)]);
        }
        write_command(&mut self.bytes, words);
        self.commands += 1;
    }

    /// Starts a stream that is replayed on its own, or stops keeping one.
    pub fn restart(&mut self, wanted: bool) {
        (self.wanted, self.selected) = (wanted, None);
    }

    /// With none, the next command selects its own.
    pub fn selected(&self) -> usize {
        self.selected.unwrap_or(0)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.commands == 0
    }

    /// Hands over the finished unit's commands, as a transaction if there are several, so that a replay has
    /// all of them or none.
    #[inline]
    pub fn drain(&mut self, mut take: impl FnMut(&[u8])) {
        if self.commands > 1 {
            [b"*1\r\n$5\r\nMULTI\r\n", &self.bytes[..], b"*1\r\n$4\r\nEXEC\r\n"].into_iter().for_each(take);
        } else {
            take(&self.bytes);
        }
        self.commands = 0;
        self.bytes.clear();
        self.bytes.shrink_to(KEPT_BYTES);
    }
}

impl Log {
    #[inline]
    fn is_wanted(&self) -> bool {
        self.file.wanted | self.replicas.wanted
    }

    pub fn command(&mut self, words: &[&[u8]]) {
        self.file.offer(self.target, words);
        self.replicas.offer(self.target, words);
    }

    #[inline]
    pub(super) fn instead(&mut self, db: usize) -> Option<&mut Self> {
        if !self.is_wanted() {
            return None;
        }
        (self.target, self.replaced) = (db, true);
        Some(self)
    }

    /// Logs a removal that no command asked for, and that no script can keep out.
    pub(super) fn removed(&mut self, db: usize, words: &[&[u8]]) {
        for stream in [&mut self.file, &mut self.replicas].into_iter().filter(|stream| stream.wanted) {
            stream.push(db, words);
        }
    }

    /// Logs a finished command as it was sent, if it changed something and gave no replacement.
    #[inline]
    pub fn finish_command(&mut self, db: usize, words: &[&[u8]], changed: bool) {
        if self.is_wanted() && !std::mem::take(&mut self.replaced) && changed {
            self.target = db;
            self.command(words);
        }
    }

    pub fn footprint(&self) -> usize {
        self.file.bytes.capacity() + self.replicas.bytes.capacity()
    }

    #[inline]
    pub(super) fn mark(&self) -> Mark {
        Mark(
            [&self.file, &self.replicas].map(|stream| (stream.bytes.len(), stream.commands, stream.selected)),
        )
    }

    pub(super) fn truncate(&mut self, mark: Mark) {
        for (stream, (bytes, commands, selected)) in
            [&mut self.file, &mut self.replicas].into_iter().zip(mark.0)
        {
            stream.bytes.truncate(bytes);
            if bytes == 0 {
                stream.bytes.shrink_to(KEPT_BYTES);
            }
            (stream.commands, stream.selected) = (commands, selected);
        }
    }
}
