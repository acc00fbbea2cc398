//! Requests that a network thread has parsed and looked up before the engine sees them.
//!
//! This only saves the engine work. Whatever is left unprepared, the engine parses itself.

use std::ops::Range;

use super::batch::Frame;
use crate::command;
use crate::resp::{Limits, Parsed, Parser};

/// No setting can refuse a frame of this size, and input that arrives bit by bit is not read over and over.
const MOST_BYTES: usize = 32 * 1024;

#[derive(Default)]
pub struct Prepared(Box<Parts>);

#[derive(Default)]
struct Parts {
    frames: Vec<Frame>,
    /// Where each argument is in the input.
    spans: Vec<Range<u16>>,
    /// How many frames the engine has taken.
    taken: usize,
}

impl Prepared {
    pub fn parse(mut self, input: &[u8]) -> Self {
        let (input, Parts { frames, spans, taken }) = (&input[..input.len().min(MOST_BYTES)], &mut *self.0);
        let (mut arguments, mut end) = (Vec::with_capacity(64), 0);
        let offset = |argument: &[u8]| (argument.as_ptr().addr() - input.as_ptr().addr()) as u16;
        frames.clear();
        spans.clear();
        *taken = 0;
        while let Ok(Parsed::Frame(len)) =
            Parser::default().parse(&input[end..], Limits::bulk(MOST_BYTES), &mut arguments)
            && !arguments.is_empty()
        {
            let (first, command) = (spans.len(), command::lookup(&arguments));
            spans.extend(arguments.drain(..).map(|word| offset(word)..offset(word) + word.len() as u16));
            end += len;
            frames.push(Frame { command, arguments: first..spans.len(), end });
        }
        self
    }

    /// Gives the next frame, and appends its arguments.
    #[inline]
    pub(super) fn next<'a>(&mut self, input: &'a [u8], arguments: &mut Vec<&'a [u8]>) -> Option<Frame> {
        let (frame, first) = (self.0.frames.get(self.0.taken)?, arguments.len());
        self.0.taken += 1;
        let spans = self.0.spans[frame.arguments.clone()].iter();
        arguments.extend(spans.map(|span| &input[span.start.into()..span.end.into()]));
        Some(Frame { arguments: first..arguments.len(), ..*frame })
    }
}
