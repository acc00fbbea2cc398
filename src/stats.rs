//! The counters that INFO reports and CONFIG RESETSTAT clears.

use std::collections::{BTreeMap, VecDeque};

use hdrhistogram::Histogram;

/// Scripts can invent error codes, so only this many are counted apart.
const MOST_ERROR_CODES: usize = 128;

/// A distribution of durations in nanoseconds, good to 1% or 128 ns. It takes no memory until it is used.
#[derive(Clone, Default)]
pub struct Latencies(Option<Box<Counts>>);

#[derive(Clone)]
struct Counts {
    /// Nearly every duration lands here, for the price of one increment.
    short: [u64; 128],
    long: Histogram<u64>,
}

impl Latencies {
    const UNIT_BITS: u32 = 7;

    #[inline]
    pub fn record(&mut self, nanoseconds: u64) {
        let units = nanoseconds >> Self::UNIT_BITS;
        match self.0.as_mut().and_then(|counts| counts.short.get_mut(units as usize)) {
            Some(count) => *count += 1,
            None => self.record_long(units),
        }
    }

    #[inline(never)]
    fn record_long(&mut self, units: u64) {
        let new = || Box::new(Counts { short: [0; _], long: Histogram::new(2).expect("a valid precision") });
        // The histogram grows to hold any value, so this cannot fail.
        let _ = self.0.get_or_insert_with(new).long.record(units);
    }

    fn merged(&self) -> Option<Histogram<u64>> {
        let Counts { short, mut long } = *self.0.clone()?;
        (0..)
            .zip(short)
            .filter(|(_, count)| *count > 0)
            .try_for_each(|(units, count)| long.record_n(units, count))
            .ok()?;
        Some(long)
    }

    pub fn len(&self) -> u64 {
        self.0.as_ref().map_or(0, |counts| counts.long.len() + counts.short.iter().sum::<u64>())
    }

    pub fn percentile(&self, percent: f64) -> u64 {
        self.merged().map_or(0, |all| (all.value_at_percentile(percent) + 1) << Self::UNIT_BITS)
    }

    /// How many durations are within each power of two of microseconds that adds any.
    pub fn cumulative(&self) -> Vec<(u64, u64)> {
        let Some(all) = self.merged() else { return Vec::new() };
        let within = |microseconds: u64| all.count_between(0, (microseconds * 1000) >> Self::UNIT_BITS);
        let mut steps: Vec<_> =
            (0..40).map(|power| (1 << power, within(1 << power))).filter(|(_, count)| *count > 0).collect();
        steps.dedup_by_key(|(_, count)| *count);
        steps
    }
}

/// What SLOWLOG and LATENCY keep, which CONFIG RESETSTAT leaves alone.
#[derive(Default)]
pub struct SlowCommands {
    /// In nanoseconds: nothing quicker is of interest to either.
    pub threshold: u64,
    /// Newest first.
    pub entries: VecDeque<SlowEntry>,
    pub next_id: i64,
    pub spikes: BTreeMap<&'static str, Spikes>,
}

pub struct SlowEntry {
    pub id: i64,
    /// Unix seconds.
    pub at: i64,
    pub microseconds: u64,
    pub words: Vec<Vec<u8>>,
    pub address: String,
    pub name: String,
}

#[derive(Default)]
pub struct Spikes {
    /// The most milliseconds in each of the latest Unix seconds that had a spike.
    pub recent: VecDeque<(i64, u64)>,
    pub highest: u64,
}

impl Spikes {
    pub fn record(&mut self, at: i64, milliseconds: u64) {
        let same_second =
            self.recent.pop_back_if(|(second, _)| *second == at).map_or(0, |(_, earlier)| earlier);
        self.recent.push_back((at, milliseconds.max(same_second)));
        self.recent.drain(..self.recent.len().saturating_sub(160));
        self.highest = self.highest.max(milliseconds);
    }
}

#[derive(Clone, Default)]
pub struct CommandStats {
    pub calls: u64,
    pub nanoseconds: u64,
    pub times: Latencies,
    pub rejected: u64,
    pub failed: u64,
}

#[derive(Default)]
pub struct Stats {
    /// Indexed by command id.
    pub commands: Vec<CommandStats>,
    pub commands_processed: u64,
    pub connections_received: u64,
    pub connections_rejected: u64,
    /// Connections closed at each of the limits.
    pub input_disconnections: u64,
    pub output_disconnections: u64,
    pub evicted_clients: u64,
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
