use std::collections::{BTreeSet, HashMap};

use super::*;
use crate::memory::Blob;

#[derive(Clone)]
struct Word(Blob);
blob_item!(Word, |bytes| bytes);

fn word(n: u32) -> Word {
    Word(Blob::new(&n.to_le_bytes()))
}

fn number(word: &Word) -> u32 {
    u32::from_le_bytes(word.key().try_into().unwrap())
}

fn filled(numbers: impl Iterator<Item = u32>) -> Table<Word> {
    let mut table = Table::default();
    numbers.for_each(|n| drop(table.put(word(n))));
    table
}

#[test]
fn it_matches_a_set_while_it_grows_and_shrinks() {
    let mut random = fastrand::Rng::with_seed(4);
    let (mut table, mut model) = (Table::default(), BTreeSet::new());
    for share_of_inserts in [90, 50, 0, 70, 0] {
        for _ in 0..70_000 {
            let n = random.u32(..14_000);
            if random.u32(..100) < share_of_inserts {
                assert_eq!(table.put(word(n)).is_none(), model.insert(n));
            } else {
                assert_eq!(table.remove(word(n).key()).is_some(), model.remove(&n));
            }
        }
        assert_eq!(table.len(), model.len());
        assert_eq!(table.iter().map(number).collect::<BTreeSet<_>>(), model);
        assert!(table.iter().is_sorted_by_key(|item| table.hash(item.key())));
    }
    assert_eq!((table.segments.len(), table.directory.len()), (1, 1));
}

#[test]
fn a_scan_sees_each_lasting_item_once_across_resizes() {
    let mut table = filled(0..1000);
    let (mut seen, mut cursor) = (Vec::new(), 0);
    for round in 0.. {
        cursor = table.scan(cursor, 200, |item| seen.push(number(item)));
        if cursor == 0 {
            break;
        }
        for n in 1000..9000 {
            drop(if round % 2 == 0 { table.put(word(n)) } else { table.remove(word(n).key()) });
        }
    }
    seen.retain(|&n| n < 1000);
    seen.sort_unstable();
    assert!(seen.into_iter().eq(0..1000));
}

#[test]
fn deleting_in_scan_order_gives_the_memory_back() {
    let mut table = filled(0..30_000);
    for n in table.iter().map(number).collect::<Vec<_>>() {
        assert!(table.remove(word(n).key()).is_some());
    }
    assert!(table.footprint() < 1000);
}

#[test]
fn sampling_is_fair() {
    let table = filled(0..4000);
    let mut draws = HashMap::<u32, u32>::new();
    fastrand::seed(5);
    for _ in 0..400_000 {
        *draws.entry(number(table.random().unwrap())).or_default() += 1;
    }
    assert_eq!(draws.len(), 4000);
    assert!(draws.values().all(|count| (40..180).contains(count)));
    assert!(Table::<Word>::default().random().is_none());
}
