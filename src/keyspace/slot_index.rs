//! The hash slot of a key, and the index from slots to keys that cluster mode keeps.
//!
//! The index holds the first 32 bits of each key's hash in the table, which is enough to find the key there
//! again. A slot's prefixes lie unordered in buckets that split and merge one at a time (linear hashing), so a
//! new key costs one push, and a hash tag with millions of keys never causes a long pause. The push misses the
//! cache twice, so new keys are filed a group at a time, with their misses overlapped.

use smallvec::{SmallVec, smallvec};

use crate::collections::table::{Item, Table};
use crate::memory::prefetch;
use crate::value::Entry;

pub const SLOTS: usize = 16384;
/// A slot has a bucket for about this many keys. A removal searches one bucket.
const LOAD: usize = 96;
const GROUP: usize = 32;

/// `CRC[n][byte]` is the CRC-16/XMODEM of the byte and `n` zeros. Keys are too short for a general library's
/// set-up to pay, and this runs for every command.
static CRC: [[u16; 256]; 16] = {
    let (mut tables, mut byte) = ([[0; 256]; 16], 0);
    while byte < 256 {
        let (mut crc, mut bits) = ((byte as u16) << 8, 0);
        while bits < 8 * tables.len() {
            crc = if crc >> 15 == 1 { crc << 1 ^ 0x1021 } else { crc << 1 };
            tables[bits / 8][byte] = crc;
            bits += 1;
        }
        byte += 1;
    }
    tables
};

#[inline]
fn crc16(bytes: &[u8]) -> u16 {
    let sum = |bytes: &[u8]| {
        bytes.iter().rev().zip(&CRC).fold(0, |crc, (&byte, table)| crc ^ table[usize::from(byte)])
    };
    let (head, blocks) = bytes.as_rchunks::<16>();
    blocks.iter().fold(sum(head), |crc, block| {
        sum(block) ^ CRC[15][usize::from(crc >> 8)] ^ CRC[14][usize::from(crc & 0xff)]
    })
}

/// What lies between the first `{` and the next `}`, unless that is nothing.
#[inline]
pub fn hash_tag(key: &[u8]) -> Option<&[u8]> {
    let rest = &key[memchr::memchr(b'{', key)? + 1..];
    Some(&rest[..rest.iter().position(|&byte| byte == b'}')?]).filter(|tag| !tag.is_empty())
}

#[inline]
pub fn key_slot(key: &[u8]) -> u16 {
    crc16(hash_tag(key).unwrap_or(key)) % SLOTS as u16
}

fn prefix(table: &Table<Entry>, key: &[u8]) -> u32 {
    (table.hash(key) >> 32) as u32
}

/// The prefixes of one slot's keys. Keys with the same prefix have a copy each.
#[derive(Clone)]
struct Members {
    buckets: SmallVec<[Vec<u32>; 1]>,
    len: usize,
}

/// The bucket that `bucket` is split from: its number without the highest bit.
fn parent(bucket: usize) -> usize {
    bucket ^ 1 << bucket.ilog2()
}

impl Members {
    fn bucket_of(&self, prefix: u32) -> usize {
        let bucket = prefix as usize & (self.buckets.len().next_power_of_two() - 1);
        if bucket < self.buckets.len() { bucket } else { parent(bucket) }
    }

    fn add(&mut self, prefix: u32) {
        let (bucket, new) = (self.bucket_of(prefix), self.buckets.len());
        self.buckets[bucket].push(prefix);
        self.len += 1;
        if self.len > new * LOAD {
            let old = &mut self.buckets[parent(new)];
            let moved = old.extract_if(.., |prefix| *prefix >> new.ilog2() & 1 == 1).collect();
            old.shrink_to_fit();
            self.buckets.push(moved);
        }
    }

    fn remove(&mut self, prefix: u32) {
        let bucket = self.bucket_of(prefix);
        let bucket = &mut self.buckets[bucket];
        bucket.swap_remove(bucket.iter().position(|&own| own == prefix).expect("every key is indexed"));
        if bucket.len() * 4 < bucket.capacity() {
            bucket.shrink_to_fit();
        }
        self.len -= 1;
        // Listing starts at the last bucket, so a slot that is being drained must leave no empty ones there.
        while let last @ 1.. = self.buckets.len() - 1
            && (self.buckets[last].is_empty() || self.len < last * LOAD / 2)
        {
            let moved = self.buckets.remove(last);
            self.buckets[parent(last)].extend(moved);
            if last * 4 <= self.buckets.capacity() {
                self.buckets.shrink_to_fit();
            }
        }
    }
}

pub(super) struct SlotIndex {
    filed: Box<[Members]>,
    /// The slots and prefixes of the newest keys.
    unfiled: Vec<(u16, u32)>,
}

impl SlotIndex {
    pub fn new() -> Self {
        let filed = vec![Members { buckets: smallvec![Vec::new()], len: 0 }; SLOTS].into();
        Self { filed, unfiled: Vec::new() }
    }

    #[inline(never)]
    pub fn add(&mut self, table: &Table<Entry>, key: &[u8]) {
        let slot = key_slot(key);
        prefetch(&self.filed[usize::from(slot)]);
        self.unfiled.push((slot, prefix(table, key)));
        if self.unfiled.len() == GROUP {
            for &(slot, prefix) in &self.unfiled {
                let members = &self.filed[usize::from(slot)];
                prefetch(members.buckets[members.bucket_of(prefix)].as_ptr_range().end);
            }
            self.unfiled.drain(..).for_each(|(slot, prefix)| self.filed[usize::from(slot)].add(prefix));
        }
    }

    #[inline(never)]
    pub fn remove(&mut self, table: &Table<Entry>, key: &[u8]) {
        let (slot, prefix) = (key_slot(key), prefix(table, key));
        match self.unfiled.iter().position(|&new| new == (slot, prefix)) {
            Some(at) => _ = self.unfiled.swap_remove(at),
            None => self.filed[usize::from(slot)].remove(prefix),
        }
    }

    fn unfiled_in(&self, slot: u16) -> impl Iterator<Item = u32> {
        self.unfiled.iter().filter(move |(own, _)| *own == slot).map(|&(_, prefix)| prefix)
    }

    pub fn count(&self, slot: u16) -> usize {
        self.filed[usize::from(slot)].len + self.unfiled_in(slot).count()
    }

    pub fn keys<'a>(&'a self, table: &'a Table<Entry>, slot: u16) -> impl Iterator<Item = &'a [u8]> {
        let members = &self.filed[usize::from(slot)];
        members.buckets.iter().enumerate().rev().flat_map(move |(number, filed)| {
            let unfiled = self.unfiled_in(slot).filter(|&prefix| members.bucket_of(prefix) == number);
            let bucket: Vec<_> = filed.iter().copied().chain(unfiled).collect();
            (0..bucket.len()).filter_map(move |at| {
                let wanted = bucket[at];
                let from = table.iter_from(u64::from(wanted) << 32).map(Item::key);
                let copies_before = bucket[..at].iter().filter(|&&other| other == wanted).count();
                from.take_while(|key| prefix(table, key) == wanted)
                    .filter(|key| key_slot(key) == slot)
                    .nth(copies_before)
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeSet, HashMap};

    use super::*;
    use crate::keyspace::{Event, Keyspace};
    use crate::value::Kind;

    #[test]
    fn a_slot_is_the_checksum_of_the_key_or_of_its_tag() {
        for (key, slot) in
            [("", 0), ("123456789", 0x31c3), ("a", 15495), ("x{a}{b}", 15495), ("}{a}}", 15495)]
        {
            assert_eq!(key_slot(key.as_bytes()), slot, "{key}");
        }
        assert_eq!([b"{}{a}", b"{aaaa", b"}a{aa"].map(|key| hash_tag(key)), [None; 3]);
        let mut random = fastrand::Rng::with_seed(1);
        for len in 0..100 {
            let bytes: Vec<_> = (0..len).map(|_| random.u8(..)).collect();
            let expected = crc_fast::checksum(crc_fast::CrcAlgorithm::Crc16Xmodem, &bytes);
            assert_eq!(u64::from(crc16(&bytes)), expected);
        }
    }

    fn indexed() -> Keyspace {
        let mut keyspace = Keyspace::new(1);
        keyspace.index_slots();
        keyspace
    }

    fn put(keyspace: &mut Keyspace, key: &[u8]) {
        keyspace.slot(key).put(Entry::packed(key, Kind::String, b"v", None), Event::NEW);
    }

    #[track_caller]
    fn assert_indexed(keyspace: &Keyspace, slot: u16) {
        let db = keyspace.current();
        let stored: BTreeSet<_> =
            db.table().iter().map(Item::key).filter(|key| key_slot(key) == slot).collect();
        let mut listed: Vec<_> = db.keys_in_slot(slot).collect();
        listed.sort();
        assert!(db.count_in_slot(slot) == stored.len() && listed.into_iter().eq(stored));
    }

    #[test]
    fn the_index_follows_writes_flushes_rollbacks_and_adoption() {
        let (mut keyspace, mut random) = (indexed(), fastrand::Rng::with_seed(2));
        for round in 0..60 {
            let savepoint = keyspace.unit.savepoint();
            if round % 19 == 18 {
                keyspace.flush(0);
            }
            for _ in 0..600 {
                let [key, other] =
                    [(); 2].map(|()| format!("{{{}}}{}", random.u8(..2), random.u16(..1500)).into_bytes());
                match (random.u8(..10), keyspace.slot(&key).entry().is_some()) {
                    (0, true) if key != other => keyspace.relocate((0, &key), (0, &other), [Event::NEW; 2]),
                    (choice, _) if (choice > 1) == (round / 10 % 2 == 0) => put(&mut keyspace, &key),
                    _ => drop(keyspace.slot(&key).remove(Event::DELETE)),
                }
            }
            if round % 3 == 0 {
                keyspace.roll_back(savepoint);
            }
            keyspace.unit.close_journal();
            [b"0", b"1"].into_iter().for_each(|tag| assert_indexed(&keyspace, key_slot(tag)));
        }
        let mut other = Keyspace::like(&keyspace);
        put(&mut other, b"0");
        keyspace.adopt(&mut other);
        assert_eq!([b"0", b"1"].map(|tag| keyspace.current().count_in_slot(key_slot(tag))), [1, 0]);
    }

    #[test]
    fn keys_with_the_same_prefix_are_told_apart() {
        fastrand::seed(3);
        let (mut keyspace, mut seen) = (indexed(), HashMap::new());
        let mut twins =
            (0..).map(|number| format!("{{{}}}{number}", number % 2).into_bytes()).filter_map(|key| {
                Some([seen.insert(prefix(keyspace.current().table(), &key), key.clone())?, key])
            });
        let pairs = [true, false]
            .map(|share| twins.find(|[one, other]| (key_slot(one) == key_slot(other)) == share).unwrap());
        pairs.as_flattened().iter().for_each(|key| put(&mut keyspace, key));
        for key in pairs.as_flattened() {
            [b"0", b"1"].into_iter().for_each(|tag| assert_indexed(&keyspace, key_slot(tag)));
            keyspace.slot(key).remove(Event::DELETE);
        }
    }

    #[test]
    fn a_crowded_slot_keeps_small_buckets_as_it_fills_and_drains() {
        let mut members = Members { buckets: smallvec![Vec::new()], len: 0 };
        let mut random = fastrand::Rng::with_seed(4);
        (0..50_000).for_each(|_| members.add(random.u32(..)));
        while let Some(&prefix) = members.buckets.last().unwrap().first() {
            assert!(
                !members.len.is_multiple_of(1000)
                    || members.buckets.iter().all(|bucket| bucket.len() < 4 * LOAD)
            );
            members.remove(prefix);
        }
        assert_eq!((members.len, members.buckets.spilled(), members.buckets[0].capacity()), (0, false, 0));
    }
}
