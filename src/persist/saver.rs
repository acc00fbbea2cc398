//! Turning a snapshot into an RDB file.
//!
//! The executor only copies entries into chunks. A thread compresses, checksums and writes them, and hands
//! each chunk back, which is how the executor knows how far ahead of the disk it is.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;

use bytes::Bytes;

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
    /// Further auxiliary fields.
    pub fields: Vec<(&'static [u8], String)>,
    pub has_keys: bool,
    /// Whether the deadlines of hash fields are to be in Valkey's format.
    pub is_for_valkey: bool,
}

pub enum Destination {
    /// A file that is replaced atomically.
    File(PathBuf),
    /// An open file that need not survive a crash.
    Spool(File),
    Stream(Sender<Bytes>),
}

impl Destination {
    /// Returns the size of the file, if it is one.
    fn fill(self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<u64> {
        match self {
            Self::File(path) => files::replace(&path, |file| write(file)),
            Self::Spool(mut file) => write(&mut file).and_then(|()| Ok(file.metadata()?.len())),
            Self::Stream(parts) => write(&mut Pipe(parts)).map(|()| 0),
        }
    }
}

struct Pipe(Sender<Bytes>);

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.send(Bytes::copy_from_slice(bytes)).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Saver {
    chunk: Chunk,
    db: Option<usize>,
    is_for_valkey: bool,
    /// Absent once the file has failed or is no longer wanted. `None` in the channel completes the file.
    to_disk: Option<Sender<Option<Chunk>>>,
    written: Receiver<Chunk>,
    in_flight: usize,
    spare: Option<Chunk>,
}

impl Saver {
    /// The thread's result is the size of the file.
    pub fn start(
        destination: Destination,
        config: &Config,
        preamble: &Preamble,
        databases: &[Database],
    ) -> io::Result<(Self, JoinHandle<io::Result<u64>>)> {
        let ((to_disk, chunks), (done, written)) = (channel::<Option<Chunk>>(), channel());
        let (compress, checksum) = (config.rdbcompression, config.rdbchecksum);
        // For the chunk that is being filled, and the thread's compressed copy of the largest.
        let mut scratch = Exemption::new(4 * CHUNK_SIZE);
        let thread = std::thread::Builder::new().name("save".into()).spawn(move || {
            destination.fill(move |out| {
                let mut writer = FileWriter::new(out, compress, checksum);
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
        Ok((
            Self {
                chunk,
                db: None,
                is_for_valkey: preamble.is_for_valkey,
                to_disk: Some(to_disk),
                written,
                in_flight: 0,
                spare: None,
            },
            thread,
        ))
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
        if self.is_for_valkey && entry.has_field_deadlines() {
            self.chunk.entry_for_valkey(entry);
        } else {
            self.chunk.entry(entry);
        }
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
    match has_field_deadlines {
        true if preamble.is_for_valkey => chunk.header_for_valkey(),
        true => chunk.header(rdb::VERSION_WITH_FIELD_DEADLINES),
        false => chunk.header(rdb::VERSION),
    }
    chunk.aux(b"redis-ver", crate::REDIS_VERSION.as_bytes());
    chunk.aux(b"indivis-ver", env!("CARGO_PKG_VERSION").as_bytes());
    chunk.aux(b"ctime", preamble.unix_seconds.to_string().as_bytes());
    chunk.aux(b"aof-base", if preamble.is_aof_base { b"1" } else { b"0" });
    preamble.fields.iter().for_each(|(name, value)| chunk.aux(name, value.as_bytes()));
    preamble.scripts.iter().for_each(|source| chunk.aux(SCRIPT_FIELD, source));
    preamble.libraries.iter().for_each(|source| chunk.function(source));
    // Entries come in any order, so every size is announced before the first of them.
    for (db, database) in databases.iter().enumerate().filter(|(_, database)| database.len() > 0) {
        chunk.select(db);
        chunk.resize(database.len(), database.volatile());
    }
    chunk
}
