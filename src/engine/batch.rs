//! Running everything that one read brought in.
//!
//! Commands are parsed a window at a time, so that the memory of all their keys can be fetched at once
//! before the first of them runs.

use std::ops::Range;

use bytes::{Buf, BytesMut};

use super::prefetch::Prefetcher;
use super::{Executor, Prepared};
use crate::client::{Handle, Loan, Phase, Role};
use crate::command::{self, Args, Command, Refusal};
use crate::persist::Hold;
use crate::resp::{Limits, Parsed, Parser, ProtocolError};

/// A window ends at this many arguments, before its first keys can leave the cache again.
const WINDOW: usize = 96;
/// A batch ends once it has this much output, so that the connection can start sending it.
const MOST_OUTPUT: usize = 256 * 1024;
/// It also ends after this many nanoseconds, so that a pipeline of slow commands does not starve the others.
const TURN: u64 = 2_000_000;

/// A connection's buffers, lent to the engine.
#[derive(Default)]
pub struct Batch {
    pub client: Handle,
    /// What has been received. The engine removes what it has run.
    pub input: BytesMut,
    /// The engine appends the replies.
    pub output: Vec<u8>,
    /// A stored string that belongs in the output.
    pub loan: Option<Loan>,
    pub status: Status,
    /// How much the input lacks of an argument that has begun.
    pub lacking: usize,
    /// How much earlier output the connection has yet to send.
    pub unsent: usize,
    /// What the output must wait for.
    pub hold: Hold,
    /// The start of the input, if another thread has parsed it.
    pub prepared: Option<Prepared>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Status {
    /// Nothing more happens until input arrives or the doorbell rings.
    #[default]
    Idle,
    /// There are commands left in the input.
    Unfinished,
    /// Send the output, and close the connection.
    Close,
    /// Close the connection at once.
    Abort,
    /// Send what output can be sent at once, and stop the server.
    Shutdown,
}

pub(super) struct Frame {
    pub command: Result<&'static Command, Refusal>,
    pub arguments: Range<usize>,
    /// Where the frame ends in the input.
    pub end: usize,
}

/// Allocations that one batch leaves to the next.
#[derive(Default)]
pub struct Scratch {
    arguments: Vec<&'static [u8]>,
    frames: Vec<Frame>,
    prefetcher: Prefetcher,
}

/// Empties a vector of slices, and reuses its allocation for slices of another lifetime.
#[inline]
fn recycle<'new>(mut slices: Vec<&[u8]>) -> Vec<&'new [u8]> {
    slices.clear();
    slices.shrink_to(4096);
    slices.into_iter().map(|_| unreachable!("the vector is empty")).collect()
}

/// What ended a window.
enum Stop {
    Full,
    Incomplete(Parser),
    Inline(usize, Vec<Vec<u8>>),
    Malformed(ProtocolError),
}

impl Executor<'_> {
    pub(super) fn run_batch(&mut self, batch: &mut Batch) {
        let cx = &mut self.cx;
        let client = &mut cx.clients[batch.client];
        let output_before = batch.output.len();
        let now = cx.clock.read();
        if batch.input.len() > client.unread || batch.unsent < client.unsent {
            client.active_at = now;
        }
        (client.unread, client.unsent) = (batch.input.len(), batch.unsent);
        (cx.caller, cx.db.selected, cx.reply.protocol) =
            (batch.client, client.session.db, client.session.protocol);
        cx.reply.bytes = std::mem::take(&mut batch.output);
        self.collect_outbox();

        let (used, is_drained) = match self.cx.clients[batch.client].role {
            Role::Primary if self.is_occupied() || self.cx.pause.writes_until != 0 => (0, true),
            role => self.run_input(&batch.input, batch.prepared.as_mut(), now + TURN, role == Role::Primary),
        };
        let is_drained =
            is_drained & !(self.cx.client().role == Role::Replica && self.feed_replica(used > 0));

        let cx = &mut self.cx;
        batch.input.advance(used);
        batch.output = std::mem::take(&mut cx.reply.bytes);
        cx.stats.input_bytes += used as u64;
        let client = cx.client();
        (client.unread, batch.loan) = (batch.input.len(), client.loan.take());
        batch.lacking = if batch.input.is_empty() { 0 } else { client.parser.lacking(&batch.input) };
        let output = batch.output.len() + batch.loan.as_ref().map_or(0, |(_, value)| value.len());
        cx.stats.output_bytes += (output - output_before) as u64;
        if cx.client().phase != Phase::Killed {
            self.enforce_limits(output);
        }
        let cx = &self.cx;
        batch.hold = Hold { written: cx.clients[cx.caller].logged, seen: cx.persistence.logged };
        batch.status = match cx.clients[cx.caller].phase {
            _ if cx.stopping => Status::Shutdown,
            Phase::Closing => Status::Close,
            Phase::Killed => Status::Abort,
            Phase::Open | Phase::Debugging
                if !is_drained && (batch.loan.is_none() || !batch.input.is_empty()) =>
            {
                Status::Unfinished
            }
            Phase::Open | Phase::Debugging | Phase::Paused | Phase::Waiting(_) => Status::Idle,
        };
    }

    #[inline]
    fn can_go_on(&self, until: u64) -> bool {
        let (cx, client) = (&self.cx, &self.cx.clients[self.cx.caller]);
        matches!(client.phase, Phase::Open | Phase::Debugging)
            && cx.clock.last() < until
            && cx.reply.bytes.len() < MOST_OUTPUT
            && client.loan.is_none()
            && !cx.stopping
    }

    /// Returns how many bytes were used, and whether no whole command is left.
    fn run_input(
        &mut self,
        input: &[u8],
        mut prepared: Option<&mut Prepared>,
        until: u64,
        is_primary: bool,
    ) -> (usize, bool) {
        let Scratch { mut arguments, mut frames, mut prefetcher } = std::mem::take(&mut self.scratch);
        let (mut used, mut is_drained) = (0, false);
        'input: while !is_drained && self.can_go_on(until) {
            arguments.clear();
            frames.clear();
            let (stop, parsed) =
                self.parse_window(input, used, &mut prepared, &mut arguments, &mut frames, &mut prefetcher);
            prefetcher.finish(self.cx.db.current().table(), &arguments, &frames);
            for frame in &frames {
                let args = Args(&arguments[frame.arguments.clone()]);
                if is_primary {
                    self.apply(frame.command, args, &input[used..frame.end]);
                    used = frame.end;
                } else if self.dispatch(frame.command, args) {
                    used = frame.end;
                }
                if !self.can_go_on(until) {
                    break 'input;
                }
            }
            if is_primary && parsed > used {
                self.record(&input[used..parsed]);
            }
            used = parsed;
            match stop {
                Stop::Full => {}
                Stop::Incomplete(parser) => (self.cx.client().parser, is_drained) = (parser, true),
                Stop::Inline(len, words) if is_primary && words.is_empty() => {
                    self.record(&input[used..][..len]);
                    used += len;
                }
                Stop::Inline(..) | Stop::Malformed(_) if is_primary => self.stop_link("it is not a command"),
                Stop::Inline(len, words) => used += if self.run_inline(&words) { len } else { 0 },
                Stop::Malformed(error) => self.refuse_input(&error),
            }
        }
        self.scratch = Scratch { arguments: recycle(arguments), frames, prefetcher };
        (used, is_drained)
    }

    /// Parses frames from `at` on, and returns where it stopped and why.
    #[inline]
    fn parse_window<'a>(
        &mut self,
        input: &'a [u8],
        mut at: usize,
        prepared: &mut Option<&mut Prepared>,
        arguments: &mut Vec<&'a [u8]>,
        frames: &mut Vec<Frame>,
        prefetcher: &mut Prefetcher,
    ) -> (Stop, usize) {
        let mut parser = std::mem::take(&mut self.cx.client().parser);
        let (mut window, mut limits) = (WINDOW, Limits::bulk(self.cx.config.proto_max_bulk_len));
        if self.cx.needs_login() {
            // Each command may be the one that lifts the limits.
            (window, limits, *prepared) = (1, Limits::BEFORE_LOGIN, None);
        } else if self.cx.client().role == Role::Primary {
            limits = Limits::bulk(i64::MAX as usize);
        }
        let table = self.cx.db.current().table();
        let mut add = |frame: Frame, arguments: &[&[u8]]| {
            if let Ok(command) = frame.command {
                prefetcher.begin(table, command, &arguments[frame.arguments.start..]);
            }
            frames.push(frame);
        };
        while arguments.len() < window {
            if let Some(frame) = prepared.as_mut().and_then(|prepared| prepared.next(input, arguments)) {
                (at, parser) = (frame.end, Parser::default());
                add(frame, arguments);
                continue;
            }
            let first = arguments.len();
            match parser.parse(&input[at..], limits, arguments) {
                Ok(Parsed::Frame(len)) => at += len,
                Ok(Parsed::Inline(len, words)) => return (Stop::Inline(len, words), at),
                Ok(Parsed::Incomplete) => return (Stop::Incomplete(parser), at),
                Err(error) => return (Stop::Malformed(error), at),
            }
            if arguments.len() > first {
                let command = command::lookup(&arguments[first..]);
                add(Frame { command, arguments: first..arguments.len(), end: at }, arguments);
            }
        }
        (Stop::Full, at)
    }

    /// Returns what [`Self::dispatch`] does.
    fn run_inline(&mut self, words: &[Vec<u8>]) -> bool {
        let args: Vec<&[u8]> = words.iter().map(Vec::as_slice).collect();
        let Some(name) = args.first() else { return true };
        // A web page can make a browser send a request here, with commands in its body.
        if name.eq_ignore_ascii_case(b"POST") || name.eq_ignore_ascii_case(b"Host:") {
            tracing::warn!("closed a connection from {} that speaks HTTP", self.cx.client().peer.remote);
            self.cx.client().phase = Phase::Closing;
            return true;
        }
        self.dispatch(command::lookup(&args), Args(&args))
    }

    fn refuse_input(&mut self, error: &ProtocolError) {
        let message = error.message();
        self.cx.stats.count_error(&message);
        self.cx.reply.error(message);
        self.cx.client().phase = Phase::Closing;
    }
}
