//! The global allocator: mimalloc, with a count of the bytes it has handed out.

use std::alloc::{GlobalAlloc, Layout};
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

use mimalloc::MiMalloc;

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[cfg(not(test))]
fn with_count<T>(use_count: impl FnOnce(&AtomicIsize) -> T) -> T {
    static USED: AtomicIsize = AtomicIsize::new(0);
    use_count(&USED)
}

/// Tests run many servers in one process, each on its own thread.
#[cfg(test)]
fn with_count<T>(use_count: impl FnOnce(&AtomicIsize) -> T) -> T {
    thread_local!(static USED: AtomicIsize = const { AtomicIsize::new(0) });
    USED.with(use_count)
}

#[inline]
pub fn used() -> usize {
    with_count(|count| count.load(Relaxed)).max(0) as usize
}

#[inline]
fn count(bytes: isize) {
    // A fuzzer's inputs are small, so only a length that was taken on trust asks for this much.
    if cfg!(fuzzing) && bytes > 64 << 20 {
        std::process::abort();
    }
    with_count(|count| count.fetch_add(bytes, Relaxed));
}

/// What an allocation really takes, which can be a quarter more than it asks for.
#[inline]
fn block_size(size: usize) -> isize {
    // SAFETY: the call has no precondition.
    unsafe { libmimalloc_sys::mi_good_size(size) as isize }
}

/// Returns free pages to the system: all of them if `is_urgent`, and otherwise those that have lain a while.
pub fn maintain(is_urgent: bool) {
    /// mimalloc's default of several seconds would keep all that a growing table has just outgrown.
    const PURGE_DELAY_MS: std::ffi::c_long = 20;
    // SAFETY: neither call has a precondition.
    unsafe {
        libmimalloc_sys::mi_option_set(libmimalloc_sys::mi_option_purge_delay, PURGE_DELAY_MS);
        libmimalloc_sys::mi_collect(is_urgent);
    }
}

/// Blocks of these sizes share pages that mimalloc takes off its lists once they have been full, so that
/// [`is_stranded`] misses them. Having it keep those pages listed would make it walk all of them at intervals.
pub const UNREPORTED_SIZES: std::ops::RangeInclusive<usize> = (20 << 10) + 1..=80 << 10;

/// Whether a block lies in a thinly used page that is not the one being filled.
///
/// # Safety
/// `block` is a live allocation of the global allocator.
pub unsafe fn is_stranded(block: *const u8) -> bool {
    const MOST_PERCENT: usize = 90;
    // SAFETY: the block keeps its page alive. The call only reads that page's header, so a free on another
    // thread can at worst make the answer stale.
    unsafe {
        libmimalloc_sys::mi_unsafe_heap_page_is_under_utilized(
            std::ptr::null_mut(),
            block.cast_mut().cast(),
            MOST_PERCENT,
        )
    }
}

// SAFETY: every call goes to mimalloc unchanged.
unsafe impl GlobalAlloc for Counting {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(block_size(layout.size()));
        // SAFETY: the caller's contract is mimalloc's.
        unsafe { MiMalloc.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(block_size(layout.size()));
        // SAFETY: the caller's contract is mimalloc's.
        unsafe { MiMalloc.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-block_size(layout.size()));
        // SAFETY: the caller's contract is mimalloc's.
        unsafe { MiMalloc.dealloc(pointer, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(block_size(size) - block_size(layout.size()));
        // SAFETY: the caller's contract is mimalloc's.
        unsafe { MiMalloc.realloc(pointer, layout, size) }
    }
}
