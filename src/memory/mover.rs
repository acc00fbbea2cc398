//! Moving blocks out of thinly used pages, so that those pages can go back to the system.
//!
//! A copy lands in the page that its allocator is filling. So after one visit to every block, each page is
//! either nearly full or empty, with no list of pages to drain and no cost to any other allocation.

use super::{Blob, global};

/// Counts the bytes that one round of compaction has looked at, and those that it has moved.
#[derive(Default)]
pub struct Mover {
    pub seen: usize,
    pub moved: usize,
}

impl Mover {
    #[inline]
    fn tally(&mut self, bytes: usize, moves: bool) -> bool {
        self.seen += bytes;
        self.moved += if moves { bytes } else { 0 };
        moves
    }

    /// Whether the caller is to replace the blob with a clone.
    #[inline]
    pub fn wants(&mut self, blob: &Blob) -> bool {
        self.tally(blob.footprint(), blob.is_stranded())
    }

    #[inline]
    pub fn blob(&mut self, blob: &mut Blob) {
        if self.wants(blob) {
            *blob = blob.clone();
        }
    }

    pub fn vector<T>(&mut self, vector: &mut Vec<T>) {
        let bytes = vector.capacity() * size_of::<T>();
        // SAFETY: a vector that has bytes has them from the global allocator.
        if self.tally(bytes, bytes > 0 && unsafe { global::is_stranded(vector.as_ptr().cast()) }) {
            let mut moved = Vec::with_capacity(vector.capacity());
            moved.append(vector);
            *vector = moved;
        }
    }

    pub fn boxed<T>(&mut self, value: Box<T>) -> Box<T> {
        const { assert!(size_of::<T>() > 0) };
        // SAFETY: the box is from the global allocator.
        if self.tally(size_of::<T>(), unsafe { global::is_stranded((&raw const *value).cast()) }) {
            Box::write(Box::new_uninit(), *value)
        } else {
            value
        }
    }
}
