//! The thread that waits for the disk, so that the executor does not. Requests that pile up during one sync
//! are served by the next, which is the group commit of `appendfsync always`.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use crate::client::Doorbell;

pub struct Syncer {
    requests: Sender<(Arc<File>, u64)>,
    results: Receiver<io::Result<u64>>,
}

impl Syncer {
    /// The bell rings whenever there is a result.
    pub fn start(bell: Option<Arc<Doorbell>>) -> io::Result<Self> {
        let ((requests, incoming), (outgoing, results)) = (channel::<(Arc<File>, u64)>(), channel());
        std::thread::Builder::new().name("fsync".into()).spawn(move || {
            while let Ok(first) = incoming.recv() {
                let pending: Vec<_> = std::iter::once(first).chain(incoming.try_iter()).collect();
                for same_file in pending.chunk_by(|one, next| Arc::ptr_eq(&one.0, &next.0)) {
                    let (file, position) = &same_file[same_file.len() - 1];
                    drop(outgoing.send(file.sync_data().map(|()| *position)));
                }
                bell.iter().for_each(|bell| bell.ring());
            }
        })?;
        Ok(Self { requests, results })
    }

    /// Asks for a file to be synced, which will make everything up to `position` durable.
    pub fn request(&self, file: &Arc<File>, position: u64) {
        // The thread lives as long as this sender.
        drop(self.requests.send((file.clone(), position)));
    }

    pub fn results(&self) -> impl Iterator<Item = io::Result<u64>> {
        self.results.try_iter()
    }
}
