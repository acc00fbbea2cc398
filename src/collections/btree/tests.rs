use super::*;

/// Checks the invariants, and returns the depth and the number of leaves.
fn check(node: &Node<u32>) -> (usize, usize) {
    assert!(node.width() <= node.capacity());
    let Node::Branch(children) = node else { return (0, 1) };
    assert!(children.len() >= 2);
    let shapes: Vec<_> = children.iter().map(|child| check(&child.node)).collect();
    for (child, shape) in children.iter().zip(&shapes) {
        let len = if let Node::Branch(below) = &child.node { total(below) } else { child.node.width() };
        assert_eq!((child.first, child.len, shape.0), (*child.node.first(), len, shapes[0].0));
        assert!(!child.node.is_sparse());
    }
    (shapes[0].0 + 1, shapes.iter().map(|shape| shape.1).sum())
}

#[test]
fn random_changes_match_a_sorted_vector() {
    let mut random = fastrand::Rng::with_seed(5);
    for start in [0, 1, 64, 65, 2049, 5000, 70_000] {
        let mut model: Vec<u32> = (0..start).map(|item| item * 3).collect();
        let mut tree = BTree::from_sorted(model.clone());
        for round in 0..8000 {
            let item = random.u32(..(start * 3).max(9000));
            let found = model.binary_search(&item);
            assert_eq!(tree.partition_point(|other| *other < item), found.unwrap_or_else(|rank| rank));
            let first = random.usize(..=model.len());
            let most = if round < 6000 { 3 } else { model.len() / 8 + 2 };
            let ranks = first..model.len().min(first + random.usize(..most));
            match (random.u8(..10), found) {
                (0, _) => {
                    let mut taken = Vec::new();
                    tree.remove_ranks(ranks.clone(), |item| taken.push(item));
                    assert!(model.drain(ranks).eq(taken));
                }
                (1, _) => {
                    let (mut ours, mut theirs) = (tree.range(ranks.clone()), model[ranks].iter());
                    for _ in 0..=theirs.len() {
                        match random.bool() {
                            true => assert_eq!(ours.next(), theirs.next()),
                            false => assert_eq!(ours.next_back(), theirs.next_back()),
                        }
                    }
                }
                (_, Ok(rank)) => assert!(tree.remove(&model.remove(rank))),
                (_, Err(rank)) => {
                    assert!(!tree.remove(&item));
                    tree.insert(item);
                    model.insert(rank, item);
                }
            }
            if round % 199 == 0 {
                check(&tree.root);
            }
        }
        assert!(tree.range(0..tree.len()).eq(&model));
        tree.remove_ranks(0..tree.len(), drop);
        assert_eq!((tree.len(), check(&tree.root)), (0, (0, 1)));
    }
}

#[test]
fn leaves_are_well_filled_in_any_order_of_insertion() {
    let ascending: Vec<u32> = (0..30_000).collect();
    let (descending, mut scattered) = (ascending.iter().rev().copied().collect(), ascending.clone());
    fastrand::Rng::with_seed(6).shuffle(&mut scattered);
    for (items, least) in [(ascending, 97), (descending, 97), (scattered, 82)] {
        let mut tree = BTree::default();
        items.into_iter().for_each(|item| tree.insert(item));
        let percent = tree.len() * 100 / (check(&tree.root).1 * LEAF_WIDTH);
        assert!(percent >= least, "{percent}% is under {least}%");
    }
}
