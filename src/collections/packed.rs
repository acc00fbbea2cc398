//! A short sequence of byte strings in one run of bytes, which is how small collections are stored.
//!
//! ```text
//! | count: u16 | length: varint | bytes | length: varint | bytes | ...
//! ```
//!
//! No bytes at all is the empty sequence. An *offset* counts bytes from the first element.

use std::ops::Range;

use super::varint;

const HEADER: usize = 2;

/// Bytes that can be edited in the middle.
pub trait Buffer {
    fn bytes(&self) -> &[u8];

    /// Replaces `range` with `len` bytes of no particular value, and returns them to be filled.
    fn splice(&mut self, range: Range<usize>, len: usize) -> &mut [u8];
}

impl Buffer for Vec<u8> {
    fn bytes(&self) -> &[u8] {
        self
    }

    fn splice(&mut self, range: Range<usize>, len: usize) -> &mut [u8] {
        let (old, new) = (self.len(), self.len() - range.len() + len);
        self.resize(old.max(new), 0);
        self.copy_within(range.end..old, range.start + len);
        self.truncate(new);
        &mut self[range.start..range.start + len]
    }
}

#[derive(Clone, Copy, Default)]
pub struct Packed<'a> {
    len: usize,
    elements: &'a [u8],
}

impl<'a> Packed<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        match bytes.split_first_chunk() {
            Some((count, elements)) => Self { len: u16::from_le_bytes(*count).into(), elements },
            None => Self::default(),
        }
    }

    pub fn len(self) -> usize {
        self.len
    }

    /// The offset after the last element.
    pub fn end(self) -> usize {
        self.elements.len()
    }

    #[inline]
    pub fn iter(self) -> Iter<'a> {
        Iter { rest: self.elements, end: self.end() }
    }
}

#[derive(Clone)]
pub struct Iter<'a> {
    rest: &'a [u8],
    end: usize,
}

impl Iter<'_> {
    /// The offset of the element that comes next.
    #[inline]
    pub fn offset(&self) -> usize {
        self.end - self.rest.len()
    }
}

impl<'a> Iterator for Iter<'a> {
    type Item = &'a [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        if self.rest.is_empty() {
            return None;
        }
        let element;
        (element, self.rest) = varint::split_string(self.rest);
        Some(element)
    }
}

/// Equality for a scan over similar strings. They tend to differ at the end, so most comparisons
/// stop before the call to `memcmp`.
#[inline(always)]
pub fn same(left: &[u8], right: &[u8]) -> bool {
    left.len() == right.len() && left.last() == right.last() && left == right
}

/// Replaces the `removed` elements that lie at the offsets `span` with `added`. The caller keeps the
/// count within 65,535.
#[inline]
pub fn replace(buffer: &mut impl Buffer, span: Range<usize>, removed: usize, added: &[&[u8]]) {
    let before = Packed::new(buffer.bytes()).len();
    let count = u16::try_from(before - removed + added.len()).expect("a packed sequence is short");
    let size = added.iter().map(|element| varint::string_size(element)).sum::<usize>();
    let mut out = match (before, count) {
        (_, 0) => buffer.splice(0..buffer.bytes().len(), 0),
        (0, _) => &mut buffer.splice(0..0, HEADER + size)[HEADER..],
        _ => buffer.splice(HEADER + span.start..HEADER + span.end, size),
    };
    for element in added {
        out = varint::write_string(out, element);
    }
    if count > 0 && removed != added.len() {
        buffer.splice(0..HEADER, HEADER).copy_from_slice(&count.to_le_bytes());
    }
}

#[inline]
pub fn append(buffer: &mut impl Buffer, added: &[&[u8]]) {
    let end = Packed::new(buffer.bytes()).end();
    replace(buffer, end..end, 0, added);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edits_match_a_vector_of_strings() {
        let mut random = fastrand::Rng::with_seed(3);
        let (mut buffer, mut model) = (Vec::new(), Vec::<Vec<u8>>::new());
        for _ in 0..5000 {
            let first = random.usize(..=model.len());
            let removed = random.usize(..=model.len() - first);
            let added: Vec<_> =
                (0..random.usize(..4)).map(|_| vec![random.u8(..); random.usize(..300)]).collect();
            let offset = |index| {
                let mut elements = Packed::new(&buffer).iter();
                elements.by_ref().take(index).for_each(drop);
                elements.offset()
            };
            let span = offset(first)..offset(first + removed);
            replace(&mut buffer, span, removed, &added.iter().map(Vec::as_slice).collect::<Vec<_>>());
            model.splice(first..first + removed, added);
            assert!(Packed::new(&buffer).iter().eq(model.iter().map(Vec::as_slice)));
            assert_eq!((Packed::new(&buffer).len(), buffer.is_empty()), (model.len(), model.is_empty()));
        }
    }
}
