//! Keeping to `maxmemory`, between units.

use super::Executor;
use crate::memory;

impl Executor<'_> {
    /// Frees what the policy allows, and notes whether memory is still past the limit.
    #[inline]
    pub(super) fn make_room(&mut self) {
        let limit = self.cx.config.eviction.maxmemory;
        self.cx.is_out_of_memory = limit > 0 && memory::used() > limit;
    }
}
