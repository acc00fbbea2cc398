//! Turning a snapshot into an RDB file.
//!
//! The executor only copies entries into chunks. A thread compresses, checksums and writes them, and hands
//! each chunk back, which is how the executor knows how far ahead of the disk it is.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;

use super::files;
use super::rdb::{self, Chunk, FileWriter};
use crate::config::Config;
use crate::keyspace::{Database, Sink};
use crate::memory::Exemption;
use crate::value::Entry;

const CHUNK_SIZE: usize = 128 * 1024;
/// With this many bytes on their way to the disk, the walk over the data pauses.
const CONGESTED: usize = 4 << 20;
/// With this many, so do the clients whose writes push out entries that the walk has not reached.
const MOST_IN_FLIGHT: usize = 32 << 20;

/// The auxiliary field that holds one script. Redis wrote it up to version 6, and skips it since.
pub const SCRIPT_FIELD: &[u8] = b"lua";

/// What a file holds besides the keys.
pub struct Preamble {
    pub unix_seconds: i64,
    pub is_aof_base: bool,
    pub libraries: Vec<Vec<u8>>,
    pub scripts: Vec<Vec<u8>>,
}

pub struct Saver {
    chunk: Chunk,
    db: Option<usize>,
    /// Absent once the file has failed or is no longer wanted. `None` in the channel completes the file.
    to_disk: Option<Sender<Option<Chunk>>>,
    written: Receiver<Chunk>,
    in_flight: usize,
    spare: Option<Chunk>,
}

impl Saver {
    /// The thread's result is the size of the file.
    pub fn start(
        path: PathBuf,
        config: &Config,
        preamble: &Preamble,
        databases: &[Database],
    ) -> io::Result<(Self, JoinHandle<io::Result<u64>>)> {
        let ((to_disk, chunks), (done, written)) = (channel::<Option<Chunk>>(), channel());
        let (compress, checksum) = (config.rdbcompression, config.rdbchecksum);
        // For the chunk that is being filled, and the thread's compressed copy of the largest.
        let mut scratch = Exemption::new(4 * CHUNK_SIZE);
        let thread = std::thread::Builder::new().name("save".into()).spawn(move || {
            files::replace(&path, move |file| {
                let mut writer = FileWriter::new(file, compress, checksum);
                while let Some(chunk) =
                    chunks.recv().map_err(|_| io::Error::other("the snapshot was cancelled"))?
                {
                    scratch.raise_to(4 * CHUNK_SIZE + 2 * chunk.len());
                    writer.write(&chunk)?;
                    drop(done.send(chunk));
                }
                writer.finish()?.flush()
            })
        })?;
        let chunk = opening(preamble, databases);
        Ok((Self { chunk, db: None, to_disk: Some(to_disk), written, in_flight: 0, spare: None }, thread))
    }

    fn take_back(&mut self, mut chunk: Chunk) {
        self.in_flight -= chunk.len();
        if chunk.len() < 2 * CHUNK_SIZE {
            chunk.clear();
            self.spare = Some(chunk);
        }
    }

    pub fn is_congested(&mut self) -> bool {
        while let Ok(chunk) = self.written.try_recv() {
            self.take_back(chunk);
        }
        self.in_flight > CONGESTED && self.to_disk.is_some()
    }

    /// Waits for the disk until no more than `most` bytes are in flight.
    fn drain_to(&mut self, most: usize) {
        while self.in_flight > most && self.to_disk.is_some() {
            match self.written.recv() {
                Ok(chunk) => self.take_back(chunk),
                Err(_) => self.cancel(),
            }
        }
    }

    pub fn wait_for_room(&mut self) {
        self.drain_to(CONGESTED);
    }

    fn send(&mut self) {
        self.chunk.exempt();
        self.is_congested();
        self.drain_to(MOST_IN_FLIGHT);
        let chunk = std::mem::replace(&mut self.chunk, self.spare.take().unwrap_or_default());
        self.in_flight += chunk.len();
        if self.to_disk.as_ref().is_some_and(|to_disk| to_disk.send(Some(chunk)).is_err()) {
            self.cancel();
        }
    }

    /// Gives the file up. The snapshot must still run to its end, which is now quick.
    pub fn cancel(&mut self) {
        self.to_disk = None;
    }
}

impl Sink for Saver {
    #[inline]
    fn take(&mut self, db: usize, entry: &Entry) {
        if self.to_disk.is_none() {
            return;
        }
        if self.db.replace(db) != Some(db) {
            self.chunk.select(db);
        }
        self.chunk.entry(entry);
        if self.chunk.len() >= CHUNK_SIZE {
            self.send();
        }
    }

    fn finish(mut self: Box<Self>) {
        self.chunk.end();
        self.send();
        // If the thread is gone, its result says why.
        drop(self.to_disk.map(|to_disk| to_disk.send(None)));
    }
}

fn opening(preamble: &Preamble, databases: &[Database]) -> Chunk {
    let mut chunk = Chunk::default();
    let has_field_deadlines = databases.iter().any(|database| database.hashes_with_deadlines() > 0);
    chunk.header(if has_field_deadlines { rdb::VERSION_WITH_FIELD_DEADLINES } else { rdb::VERSION });
    chunk.aux(b"redis-ver", crate::REDIS_VERSION.as_bytes());
    chunk.aux(b"indivis-ver", env!("CARGO_PKG_VERSION").as_bytes());
    chunk.aux(b"ctime", preamble.unix_seconds.to_string().as_bytes());
    chunk.aux(b"aof-base", if preamble.is_aof_base { b"1" } else { b"0" });
    preamble.scripts.iter().for_each(|source| chunk.aux(SCRIPT_FIELD, source));
    preamble.libraries.iter().for_each(|source| chunk.function(source));
    // Entries come in any order, so every size is announced before the first of them.
    for (db, database) in databases.iter().enumerate().filter(|(_, database)| database.len() > 0) {
        chunk.select(db);
        chunk.resize(database.len(), database.volatile());
    }
    chunk
}
