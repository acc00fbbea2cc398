//! Replacing files atomically, and keeping other servers away from them.

use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

/// `path` with text before and after its file name.
fn beside(path: &Path, before: &str, after: &str) -> PathBuf {
    path.with_file_name(format!("{before}{}{after}", path.file_name().unwrap_or_default().display()))
}

/// Says which file an error is about.
pub fn about(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// Makes a change to the names in a file's folder durable.
pub fn sync_folder_of(path: &Path) -> io::Result<()> {
    File::open(path.parent().unwrap_or(path))?.sync_all()
}

/// Where [`replace`] writes. The caller holds the lock, so the name can be fixed, and a crash leaves one stray
/// file at most.
pub fn temporary(path: &Path) -> PathBuf {
    beside(path, "temp-", "")
}

/// Has `fill` write a new file, which takes the place of `path` only once it is whole and on disk. Returns
/// its size.
pub fn replace(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<u64> {
    let temporary = temporary(path);
    let attempt = || {
        let mut file = File::create(&temporary)?;
        fill(&mut file)?;
        file.sync_all()?;
        fs::rename(&temporary, path)?;
        sync_folder_of(path)?;
        Ok(file.metadata()?.len())
    };
    attempt().inspect_err(|_| drop(fs::remove_file(&temporary))).map_err(about(path))
}

/// The data files that this process has claimed. The system ends the claims when the process ends.
#[derive(Default)]
pub struct Locks(HashMap<PathBuf, File>);

impl Locks {
    /// Claims `path`, through a file beside it, since `path` itself gets replaced.
    pub fn claim(&mut self, path: &Path) -> io::Result<()> {
        if !self.0.contains_key(path) {
            let lock = beside(path, "", ".lock");
            let file = File::options().append(true).create(true).open(&lock).map_err(about(&lock))?;
            file.try_lock().map_err(|error| match error {
                TryLockError::WouldBlock => io::Error::new(
                    io::ErrorKind::ResourceBusy,
                    format!("another server is using {}", path.display()),
                ),
                TryLockError::Error(error) => about(&lock)(error),
            })?;
            self.0.insert(path.to_owned(), file);
        }
        Ok(())
    }
}

/// Removes a file's name now, and leaves the slow freeing of its blocks to a thread.
pub fn remove_in_background(path: &Path) {
    let last_handle = File::open(path);
    if let Err(error) = fs::remove_file(path) {
        tracing::warn!("cannot remove {}: {error}", path.display());
    }
    // If no thread can be had, the file is closed here.
    drop(std::thread::Builder::new().spawn(move || drop(last_handle)));
}
