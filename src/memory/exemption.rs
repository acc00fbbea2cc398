//! Memory that is in use but does not count towards `maxmemory`, wherever its owner travels.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

thread_local! {
    static TOTAL: Arc<AtomicUsize> = Arc::default();
}

/// The bytes in the live exemptions that this thread made.
pub fn exempted() -> usize {
    TOTAL.with(|total| total.load(Relaxed))
}

/// Kept beside a passing buffer, so that no key is evicted for that buffer's sake.
pub struct Exemption {
    total: Arc<AtomicUsize>,
    bytes: usize,
}

impl Exemption {
    pub fn new(bytes: usize) -> Self {
        let mut exemption = Self { total: TOTAL.with(Arc::clone), bytes: 0 };
        exemption.raise_to(bytes);
        exemption
    }

    pub fn raise_to(&mut self, bytes: usize) {
        self.total.fetch_add(bytes.saturating_sub(self.bytes), Relaxed);
        self.bytes = self.bytes.max(bytes);
    }
}

impl Drop for Exemption {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Relaxed);
    }
}
