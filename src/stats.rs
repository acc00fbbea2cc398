//! The counters that INFO reports and CONFIG RESETSTAT clears.

use std::collections::{BTreeMap, VecDeque};

use hdrhistogram::Histogram;

/// Scripts can invent error codes, so only this many are counted apart.
const MOST_ERROR_CODES: usize = 128;

/// A distribution of durations in nanoseconds, good to 1% or 128 ns. It takes no memory until it is used.
#[derive(Clone, Default)]
pub struct Latencies(Option<Box<Histogram<u64>>>);

impl Latencies {
    const UNIT_BITS: u32 = 7;

    #[inline]
    pub fn record(&mut self, nanoseconds: u64) {
        let histogram = self.0.get_or_insert_with(|| Box::new(Histogram::new(2).expect("a valid precision")));
        // The histogram grows to hold any value, so this cannot fail.
        let _ = histogram.record(nanoseconds >> Self::UNIT_BITS);
    }

    pub fn len(&self) -> u64 {
        self.0.as_ref().map_or(0, |histogram| histogram.len())
    }

    pub fn percentile(&self, percent: f64) -> u64 {
        self.0.as_ref().map_or(0, |histogram| (histogram.value_at_percentile(percent) + 1) << Self::UNIT_BITS)
    }
}

#[derive(Clone, Default)]
pub struct CommandStats {
    pub calls: u64,
    pub nanoseconds: u64,
    pub rejected: u64,
    pub failed: u64,
}

#[derive(Default)]
pub struct Stats {
    /// Indexed by command id.
    pub commands: Vec<CommandStats>,
    pub commands_processed: u64,
    pub connections_received: u64,
    pub input_bytes: u64,
    pub output_bytes: u64,
    pub error_replies: u64,
    pub errors: BTreeMap<String, u64>,
    pub transactions_committed: u64,
    pub transactions_watch_aborted: u64,
    pub transactions_rolled_back: u64,
    pub scripts_rolled_back: u64,
    pub journals_dropped: u64,
    pub peak_memory: usize,
    /// Recent readings of the clock, with commands, input and output so far.
    samples: VecDeque<(u64, [u64; 3])>,
}

impl Stats {
    pub fn new(commands: usize) -> Self {
        Self { commands: vec![CommandStats::default(); commands], ..Self::default() }
    }

    /// Counts an error reply by its code, the first word of `text`.
    pub fn count_error(&mut self, text: &[u8]) {
        self.error_replies += 1;
        let code =
            text.iter().take(32).position(|&byte| byte == b' ').map_or(b"ERR".as_slice(), |end| &text[..end]);
        let code = String::from_utf8_lossy(code).replace(['#', ':', '\r', '\n'], "_");
        if self.errors.len() < MOST_ERROR_CODES || self.errors.contains_key(&code) {
            *self.errors.entry(code).or_default() += 1;
        }
    }

    pub fn sample(&mut self, now: u64) {
        if self.samples.back().is_none_or(|(at, _)| now - at >= 90_000_000) {
            self.samples.push_back((now, [self.commands_processed, self.input_bytes, self.output_bytes]));
            self.samples.drain(..self.samples.len().saturating_sub(16));
        }
    }

    /// Commands, input bytes and output bytes a second, over the last second or two.
    pub fn rates(&self) -> [f64; 3] {
        match (self.samples.front(), self.samples.back()) {
            (Some((from, old)), Some((to, new))) if to > from => {
                std::array::from_fn(|index| (new[index] - old[index]) as f64 * 1e9 / (to - from) as f64)
            }
            _ => [0.0; 3],
        }
    }
}
