//! The set type.

use super::Measure;

pub struct Set;

#[derive(Clone)]
pub struct LargeSet(Vec<Vec<u8>>);

impl Measure for LargeSet {
    fn elements(&self) -> usize {
        self.0.len()
    }

    fn footprint(&self, samples: usize) -> usize {
        super::estimate(self.0.len(), samples, self.0.iter().map(Vec::len))
    }
}
