//! The hash type.
//!
//! Packed, it is a sequence of alternating fields and values in the order they were added. Boxed, it is
//! a table of pairs:
//!
//! ```text
//! | field length: varint | field | value |
//! ```

use std::ops::Range;

use super::{Body, Kind, Measure, Type};
use crate::collections::packed::{self, Packed};
use crate::collections::table::{self, Table, blob_item};
use crate::collections::varint;
use crate::memory::Blob;

const MOST_PACKED_FIELDS: usize = 512;
const SHORT_STRING: usize = 64;
const SMALL_HASH: usize = 2048;

/// Whether a packed hash stays packed when it gains `field` and `value`. It does wherever Redis's does,
/// since clients see that as the order of the fields, and with longer strings while the whole is small.
#[inline]
pub fn stays_packed(packed: Packed, is_new: bool, field: &[u8], value: &[u8]) -> bool {
    packed.len() / 2 + usize::from(is_new) <= MOST_PACKED_FIELDS
        && (field.len().max(value.len()) <= SHORT_STRING
            || packed.end() + field.len() + value.len() <= SMALL_HASH)
}

pub struct Hash;

#[derive(Clone)]
pub struct Pair(Blob);
blob_item!(Pair, |bytes| varint::split_string(bytes).0);

impl Pair {
    #[inline]
    pub fn new(field: &[u8], value: &[u8]) -> Self {
        let mut length = [0; 10];
        varint::write(&mut length, field.len());
        Self(Blob::concat([&length[..varint::size(field.len())], field, value]))
    }

    #[inline]
    pub fn parts(&self) -> (&[u8], &[u8]) {
        varint::split_string(&self.0)
    }
}

#[derive(Clone, Default)]
pub struct LargeHash {
    pub pairs: Table<Pair>,
}

impl<'a> FromIterator<(&'a [u8], &'a [u8])> for LargeHash {
    fn from_iter<I: IntoIterator<Item = (&'a [u8], &'a [u8])>>(pairs: I) -> Self {
        let mut hash = Self::default();
        for (field, value) in pairs {
            hash.pairs.put(Pair::new(field, value));
        }
        hash
    }
}

impl Measure for LargeHash {
    fn elements(&self) -> usize {
        self.pairs.len()
    }

    fn footprint(&self, samples: usize) -> usize {
        let sizes = self.pairs.iter().map(|pair| pair.0.footprint());
        self.pairs.footprint() + super::estimate(self.pairs.len(), samples, sizes)
    }
}

#[derive(Clone, Copy)]
pub enum HashView<'a> {
    Packed(Packed<'a>),
    Large(&'a LargeHash),
}

impl Type for Hash {
    const KIND: Kind = Kind::Hash;
    type Large = LargeHash;
    type View<'a> = HashView<'a>;

    #[inline]
    fn view<'a>(body: Body<'a, &'a LargeHash>) -> HashView<'a> {
        match body {
            Body::Packed(bytes) => HashView::Packed(Packed::new(bytes)),
            Body::Large(large) => HashView::Large(large),
        }
    }
}

/// A missing key reads as an empty hash.
impl Default for HashView<'_> {
    fn default() -> Self {
        Self::Packed(Packed::default())
    }
}

/// A field of a packed hash, with the offsets of its name and its value.
pub struct Found<'a> {
    pub value: &'a [u8],
    pub field_at: usize,
    pub value_span: Range<usize>,
}

#[inline]
pub fn find<'a>(packed: Packed<'a>, field: &[u8]) -> Option<Found<'a>> {
    let mut elements = packed.iter();
    loop {
        let (field_at, name, value_at) = (elements.offset(), elements.next()?, elements.offset());
        let value = elements.next()?;
        if packed::same(name, field) {
            return Some(Found { value, field_at, value_span: value_at..elements.offset() });
        }
    }
}

impl<'a> HashView<'a> {
    pub fn len(self) -> usize {
        match self {
            Self::Packed(packed) => packed.len() / 2,
            Self::Large(large) => large.pairs.len(),
        }
    }

    #[inline]
    pub fn get(self, field: &[u8]) -> Option<&'a [u8]> {
        match self {
            Self::Packed(packed) => find(packed, field).map(|found| found.value),
            Self::Large(large) => large.pairs.get(field).map(|pair| pair.parts().1),
        }
    }

    pub fn iter(self) -> Iter<'a> {
        match self {
            Self::Packed(packed) => Iter::Packed(packed.iter()),
            Self::Large(large) => Iter::Large(large.pairs.iter()),
        }
    }

    /// As [`Table::scan`]. A packed hash is visited whole.
    pub fn scan(self, cursor: u64, count: usize, mut visit: impl FnMut((&'a [u8], &'a [u8]))) -> u64 {
        if let Self::Large(large) = self {
            return large.pairs.scan(cursor, count, |pair| visit(pair.parts()));
        }
        self.iter().for_each(visit);
        0
    }

    /// A fair choice from a hash that is not empty.
    pub fn random(self) -> (&'a [u8], &'a [u8]) {
        match self {
            Self::Packed(_) => self.iter().nth(fastrand::usize(..self.len())),
            Self::Large(large) => large.pairs.random().map(Pair::parts),
        }
        .expect("a stored hash has a field")
    }
}

pub enum Iter<'a> {
    Packed(packed::Iter<'a>),
    Large(table::Iter<'a, Pair>),
}

impl<'a> Iterator for Iter<'a> {
    type Item = (&'a [u8], &'a [u8]);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        match self {
            Self::Packed(elements) => elements.next().zip(elements.next()),
            Self::Large(pairs) => pairs.next().map(Pair::parts),
        }
    }
}
