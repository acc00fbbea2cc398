//! One replica, as its primary sees it: how far it has come, and what it is sent next.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use bytes::Bytes;

use super::{Address, History};
use crate::client::Handle;

/// About how much is handed to the connection at a time.
const PORTION: usize = 512 * 1024;

/// What a snapshot is to hold.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Contents {
    #[default]
    All,
    Functions,
    Nothing,
}

/// What a replica says with REPLCONF before it asks for data.
#[derive(Clone, Default)]
pub struct Offer {
    pub host: Option<String>,
    pub port: u16,
    /// Whether it takes a snapshot whose length is not known beforehand.
    pub takes_stream: bool,
    pub follows_new_ids: bool,
    /// Valkey 9 has a format of its own for the deadlines of hash fields.
    pub is_valkey: bool,
    pub wants_snapshot_only: bool,
    pub contents: Contents,
    /// It asked with SYNC, so it is told no offset and never acknowledges one.
    pub is_legacy: bool,
}

impl Offer {
    /// Whether one snapshot can serve both.
    pub fn is_like(&self, other: &Self) -> bool {
        let form = |offer: &Self| (offer.takes_stream, offer.is_valkey, offer.contents);
        form(self) == form(other)
    }
}

pub enum Stage {
    /// For a snapshot to begin.
    Waiting,
    /// A snapshot is going into a file, and is sent once its length is known.
    Spooling(Rc<File>),
    /// The file, and the part of it that is yet to be sent.
    Reading(Rc<File>, std::ops::Range<u64>),
    /// A snapshot is sent as it is made, and ends with the mark once that has been taken.
    Streaming {
        parts: VecDeque<Bytes>,
        mark: Option<String>,
    },
    /// A stream's end is found only if nothing follows it, so the history waits for the first acknowledgement.
    Loading,
    Online,
}

pub struct Replica {
    pub client: Handle,
    pub address: Address,
    pub offer: Offer,
    pub stage: Stage,
    /// Offsets: what it has been sent, what it has applied, and what its append-only file has on disk.
    pub sent: u64,
    pub applied: u64,
    pub synced: Option<u64>,
    /// Until it has, nothing says that it has loaded its snapshot.
    pub has_acknowledged: bool,
    /// What its connection has been handed and has not sent.
    pub unsent: usize,
    /// The reading of the clock when it last spoke, took some of its snapshot, or reached its stage.
    pub heard_at: u64,
}

impl Replica {
    /// Whether the history from `sent` on must be held for it.
    #[inline]
    pub fn has_begun(&self) -> bool {
        !matches!(self.stage, Stage::Waiting) && !self.offer.wants_snapshot_only
    }

    /// Whether the running snapshot is for it.
    pub fn awaits_job(&self) -> bool {
        matches!(self.stage, Stage::Spooling(_) | Stage::Streaming { mark: Some(_), .. })
    }

    pub fn is_being_sent_snapshot(&self) -> bool {
        matches!(self.stage, Stage::Reading(..) | Stage::Streaming { .. })
    }

    /// The bytes of a snapshot that wait for it in memory.
    pub fn queued(&self) -> usize {
        if let Stage::Streaming { parts, .. } = &self.stage { parts.iter().map(Bytes::len).sum() } else { 0 }
    }

    /// Appends the next portion of whatever it is due.
    pub fn fill(&mut self, history: &History, out: &mut Vec<u8>, now: u64) -> io::Result<()> {
        let start = out.len();
        match &mut self.stage {
            Stage::Online if !self.offer.wants_snapshot_only => {
                self.sent = history.read(self.sent, PORTION, out)
            }
            Stage::Reading(file, left) => {
                let len = (left.end - left.start).min(PORTION as u64);
                out.resize(start + len as usize, 0);
                file.read_exact_at(&mut out[start..], left.start)?;
                left.start += len;
                if left.is_empty() {
                    (self.stage, self.heard_at) = (Stage::Online, now);
                }
            }
            Stage::Streaming { parts, mark } => {
                while let Some(part) = parts.pop_front_if(|_| out.len() - start < PORTION) {
                    out.extend_from_slice(&part);
                }
                if parts.is_empty() && mark.is_none() {
                    (self.stage, self.heard_at) = (Stage::Loading, now);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Whether it came only for a snapshot, and has had it.
    pub fn is_served(&self) -> bool {
        self.offer.wants_snapshot_only && matches!(self.stage, Stage::Loading | Stage::Online)
    }

    pub fn stage_name(&self) -> &'static str {
        match self.stage {
            Stage::Waiting | Stage::Spooling(_) => "wait_bgsave",
            Stage::Reading(..) | Stage::Streaming { .. } => "send_bulk",
            Stage::Loading | Stage::Online => "online",
        }
    }
}
