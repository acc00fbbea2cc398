//! The zset type.

use super::Measure;

pub struct ZSet;

#[derive(Clone)]
pub struct LargeZSet(Vec<Vec<u8>>);

impl Measure for LargeZSet {
    fn elements(&self) -> usize {
        self.0.len()
    }

    fn footprint(&self, samples: usize) -> usize {
        super::estimate(self.0.len(), samples, self.0.iter().map(Vec::len))
    }
}
