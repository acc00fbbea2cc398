use std::collections::VecDeque;

use fastrand::Rng;

use super::*;

type Model = VecDeque<Vec<u8>>;

fn element(random: &mut Rng, longest: usize) -> Vec<u8> {
    let len = if random.u8(..40) == 0 { random.usize(..longest) } else { random.usize(..longest.min(140)) };
    let mut element = vec![random.u8(..); len];
    element.iter_mut().take(2).for_each(|byte| *byte = random.u8(..));
    element
}

fn check(deque: &Deque, model: &Model, skipped: usize) {
    assert_eq!(deque.len(), model.len());
    assert!(deque.iter(End::Front, skipped).eq(model.iter().skip(skipped).map(Vec::as_slice)));
    assert!(deque.iter(End::Back, skipped).eq(model.iter().rev().skip(skipped).map(Vec::as_slice)));
    assert!(deque.chunks.iter().all(|chunk| chunk.len() == 1 || chunk.len() > 1 && chunk.size() <= LIMIT));
    let size: usize = deque.chunks.iter().map(Chunk::size).sum();
    assert!(deque.chunks.len() <= 4 + 3 * size / LIMIT, "{} chunks for {size} bytes", deque.chunks.len());
}

fn edit_at_random(deque: &mut Deque, model: &mut Model, random: &mut Rng, element: &[u8]) {
    let edit = [Edit::Insert(element), Edit::Replace(element), Edit::Remove][random.usize(..3)];
    let places = model.len() + 1 - edit.removed();
    let count = if random.bool() { 1 } else { random.usize(..30) }.min(places * 3);
    let mut indexes: Vec<_> = (0..count).map(|_| random.usize(..places)).collect();
    indexes.sort_unstable();
    if edit.removed() > 0 {
        indexes.dedup();
    }
    deque.edit(&indexes, edit);
    for &index in indexes.iter().rev() {
        model.drain(index..index + edit.removed());
        edit.added().inspect(|element| model.insert(index, element.to_vec()));
    }
}

#[test]
fn random_operations_match_a_deque_of_vectors() {
    for (seed, longest) in [10, 300, 5000, 20_000].into_iter().enumerate() {
        let mut random = Rng::with_seed(seed as u64);
        let (mut deque, mut model) = (Deque::default(), Model::new());
        for _ in 0..500 {
            let end = if random.bool() { End::Front } else { End::Back };
            let count = random.usize(..=model.len()) >> random.u8(..6);
            match random.u8(..8) {
                0 | 1 => {
                    for _ in 0..random.usize(..100) {
                        let element = element(&mut random, longest);
                        deque.push(end, &element);
                        model.insert(if end == End::Front { 0 } else { model.len() }, element);
                    }
                }
                2 => deque.remove(end, count, |run| {
                    for element in Iter::over(run, end, 0) {
                        let expected = if end == End::Front { model.pop_front() } else { model.pop_back() };
                        assert_eq!(expected.as_deref(), Some(element));
                    }
                }),
                3 => {
                    let part = deque.detach(end, count);
                    assert!(part.len() <= count && part.len() + deque.len() == model.len());
                    deque.attach(end, part);
                }
                _ => {
                    let element = element(&mut random, longest);
                    edit_at_random(&mut deque, &mut model, &mut random, &element);
                }
            }
            check(&deque, &model, random.usize(..=model.len() + 1) >> random.u8(..12));
        }
    }
}

#[test]
fn a_short_element_costs_little_more_than_two_bytes_extra() {
    for end in [End::Front, End::Back] {
        let mut deque = Deque::default();
        (0..100_000).for_each(|_| deque.push(end, b"0123456789"));
        assert!(deque.footprints().sum::<usize>() < 100_000 * 123 / 10);
    }
}

#[test]
fn thinning_out_gives_the_memory_back() {
    let mut full = Deque::default();
    (0..5000).for_each(|_| full.push(End::Back, &[7; 98]));
    let indexes: Vec<_> = (0..5000).filter(|index| index % 50 != 0).collect();
    let mut at_once = full.clone();
    at_once.edit(&indexes, Edit::Remove);
    indexes.iter().rev().for_each(|&index| full.edit(&[index], Edit::Remove));
    for deque in [at_once, full] {
        assert_eq!(deque.len(), 100);
        assert!(deque.chunks.len() <= 3 && deque.footprints().sum::<usize>() < 25_000);
    }
}
