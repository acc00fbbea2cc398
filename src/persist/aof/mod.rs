//! The append-only file: a snapshot as its base, and increments that log each unit since.
//!
//! Units gather in a buffer, which is written once for all the connections that had a turn. The files on
//! disk always hold whole units, but for a torn end after a crash.

mod manifest;
mod reader;
mod syncer;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use manifest::Manifest;
pub use reader::{Fault, Reader};

use super::files;
use crate::client::Doorbell;
use syncer::Syncer;

const KEPT_BUFFER: usize = 1 << 20;

/// A failed sync. The system may have dropped what it could not write, so syncing again proves nothing:
/// only a rewrite that starts afterwards ends the doubt.
struct Doubt {
    cause: String,
    is_being_rewritten: bool,
}

pub struct Aof {
    /// Its last increment is the open file.
    pub manifest: Manifest,
    /// Whether the manifest on disk is this one. It is not until the first rewrite has ended.
    pub is_complete: bool,
    file: Arc<File>,
    file_size: u64,
    pub buffer: Vec<u8>,
    /// Positions, as in [`super::Persistence::logged`].
    written: u64,
    requested: u64,
    synced: u64,
    /// The clock's reading at the last request to sync.
    pub requested_at: u64,
    syncer: Syncer,
    write_error: Option<String>,
    doubt: Option<Doubt>,
    /// Bytes in all the files, now and after the last rewrite or load.
    pub size: u64,
    pub size_when_rewritten: u64,
}

fn create(path: &Path) -> io::Result<File> {
    let created = File::create(path).and_then(|_| files::sync_folder_of(path));
    created.and_then(|()| File::options().append(true).open(path)).map_err(files::about(path))
}

/// The operating system's words for an error, as Redis quotes them.
fn cause(error: &io::Error) -> String {
    error.to_string().split(" (os error").take(1).collect()
}

impl Aof {
    /// Goes on with files that have just been loaded.
    pub fn resume(mut manifest: Manifest, position: u64, bell: Option<Arc<Doorbell>>) -> io::Result<Self> {
        let file = if let Some(last) = manifest.increments.last() {
            let path = manifest.path_of(last);
            File::options().append(true).open(&path).map_err(files::about(&path))?
        } else {
            let file = create(&manifest.add_increment())?;
            manifest.write()?;
            file
        };
        let mut aof = Self::over(manifest, file, position, bell)?;
        aof.complete();
        Ok(aof)
    }

    /// Starts logging beside whatever files there are, which stay in force until a rewrite replaces them.
    pub fn begin(mut manifest: Manifest, position: u64, bell: Option<Arc<Doorbell>>) -> io::Result<Self> {
        let file = create(&manifest.add_increment())?;
        Self::over(manifest, file, position, bell)
    }

    fn over(manifest: Manifest, file: File, position: u64, bell: Option<Arc<Doorbell>>) -> io::Result<Self> {
        Ok(Self {
            manifest,
            is_complete: false,
            file_size: file.metadata()?.len(),
            file: Arc::new(file),
            buffer: Vec::new(),
            written: position,
            requested: position,
            synced: position,
            requested_at: 0,
            syncer: Syncer::start(bell)?,
            write_error: None,
            doubt: None,
            size: 0,
            size_when_rewritten: 0,
        })
    }

    fn complete(&mut self) {
        let size_of = |path: PathBuf| path.metadata().map_or(0, |metadata| metadata.len());
        self.size = self.manifest.parts().map(|part| size_of(self.manifest.path_of(part))).sum();
        (self.size_when_rewritten, self.is_complete) = (self.size, true);
    }

    /// Why writes must be refused, if they must.
    #[inline]
    pub fn fault(&self) -> Option<&str> {
        self.write_error.as_deref().or(self.doubt.as_ref().map(|doubt| &*doubt.cause))
    }

    pub fn needs_rewrite(&self) -> bool {
        self.doubt.is_some()
    }

    pub fn is_syncing(&self) -> bool {
        self.synced < self.requested
    }

    pub fn synced(&self) -> u64 {
        self.synced
    }

    /// Hands the buffer to the system. On an error, what is left of it stays for the next try.
    pub fn write(&mut self) -> io::Result<()> {
        if self.buffer.is_empty() {
            return Ok(());
        }
        let result = (&*self.file).write_all(&self.buffer);
        let written = match &result {
            Ok(()) => self.buffer.len(),
            // Half a unit is cut off again. If even that fails, the rest of it must follow.
            Err(_) if self.file.set_len(self.file_size).is_ok() => 0,
            Err(_) => self.file.metadata().map_or(0, |now| now.len().saturating_sub(self.file_size) as usize),
        };
        self.buffer.drain(..written.min(self.buffer.len()));
        self.buffer.shrink_to(KEPT_BUFFER);
        for total in [&mut self.written, &mut self.file_size, &mut self.size] {
            *total += written as u64;
        }
        match (&result, &self.write_error) {
            (Err(error), None) => {
                tracing::error!("cannot write to the append-only file, so writes are refused: {error}")
            }
            (Ok(()), Some(_)) => tracing::warn!("the append-only file can be written again"),
            _ => {}
        }
        self.write_error = result.as_ref().err().map(cause);
        result
    }

    /// Has everything that is written synced in the background.
    pub fn request_sync(&mut self) {
        if self.requested < self.written {
            self.requested = self.written;
            self.syncer.request(&self.file, self.written);
        }
    }

    /// Takes note of the syncs that have ended.
    pub fn collect_syncs(&mut self) {
        for result in self.syncer.results() {
            match result {
                Ok(position) if self.doubt.is_none() => self.synced = position,
                Ok(_) => {}
                Err(error) => {
                    tracing::error!(
                        "cannot sync the append-only file, so writes are refused until it is rewritten: {error}"
                    );
                    self.doubt = Some(Doubt { cause: cause(&error), is_being_rewritten: false });
                }
            }
        }
    }

    /// Makes everything durable before returning.
    pub fn flush(&mut self) -> io::Result<()> {
        self.write()?;
        // The open file alone may not be enough: an earlier one may still be waiting for its sync.
        for part in self.manifest.increments.iter().rev().take(2) {
            File::open(self.manifest.path_of(part))?.sync_data()?;
        }
        self.collect_syncs();
        self.fault().map_or(Ok(()), |cause| Err(io::Error::other(cause)))
    }

    /// Moves on to a new increment, at the instant of a rewrite's snapshot.
    pub fn rotate(&mut self) -> io::Result<()> {
        self.write()?;
        if self.file_size > 0 {
            let mut manifest = self.manifest.clone();
            let file = create(&manifest.add_increment())?;
            manifest.write()?;
            self.request_sync();
            (self.manifest, self.file, self.file_size) = (manifest, Arc::new(file), 0);
        }
        self.doubt.iter_mut().for_each(|doubt| doubt.is_being_rewritten = true);
        Ok(())
    }

    /// Takes on the manifest of a finished rewrite, which is on disk.
    pub fn rewritten(&mut self, manifest: Manifest) {
        self.manifest = manifest;
        self.complete();
        if self.doubt.take_if(|doubt| doubt.is_being_rewritten).is_some() {
            self.syncer.request(&self.file, self.written);
        }
    }
}
