//! The list type.

use super::Measure;

pub struct List;

#[derive(Clone)]
pub struct LargeList(Vec<Vec<u8>>);

impl Measure for LargeList {
    fn elements(&self) -> usize {
        self.0.len()
    }

    fn footprint(&self, samples: usize) -> usize {
        super::estimate(self.0.len(), samples, self.0.iter().map(Vec::len))
    }
}
