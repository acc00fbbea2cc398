//! What SCRIPT STATS reports for one script or function.

use crate::resp::Reply;
use crate::stats::Latencies;

#[derive(Default)]
pub struct ScriptStats {
    /// Every run counts, also one that ends in a retry.
    pub times: Latencies,
    pub nanoseconds: u64,
    pub longest: u64,
    pub errors: u64,
    pub rollbacks: u64,
    pub retries: u64,
    pub commands: u64,
}

impl ScriptStats {
    #[inline]
    pub fn record(&mut self, nanoseconds: u64) {
        self.times.record(nanoseconds);
        self.nanoseconds += nanoseconds;
        self.longest = self.longest.max(nanoseconds);
    }

    pub fn describe(&self, reply: &mut Reply, name: &[u8], kind: &str) {
        let numbers = [
            ("calls", self.times.len()),
            ("errors", self.errors),
            ("rollbacks", self.rollbacks),
            ("retries", self.retries),
            ("commands", self.commands),
            ("total_usec", self.nanoseconds / 1000),
            ("p99_usec", self.times.percentile(99.0).min(self.longest) / 1000),
            ("max_usec", self.longest / 1000),
        ];
        reply.map(2 + numbers.len());
        for word in [b"name", name, b"type", kind.as_bytes()] {
            reply.bulk(word);
        }
        for (field, number) in numbers {
            reply.bulk(field);
            reply.int(number as i64);
        }
    }
}
