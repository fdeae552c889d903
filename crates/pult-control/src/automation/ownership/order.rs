//! Who waits for whom in a deletion. It does no I/O.

use std::collections::HashSet;

/// A graph without cycles over the members of a subtree, by their positions.
pub struct Order {
    waits_for: Vec<Vec<usize>>,
}

impl Order {
    pub fn new(members: usize) -> Self {
        Self { waits_for: vec![Vec::new(); members] }
    }

    /// For a child and its parent, and for what an earlier deletion has settled.
    pub fn require(&mut self, first: usize, then: usize) {
        self.waits_for[then].push(first);
    }

    /// For a user and what it uses. It gives way where it would make a cycle, as when a parent uses its child.
    pub fn prefer(&mut self, first: usize, then: usize) -> bool {
        let is_possible = !self.waits(first, then);
        if is_possible {
            self.require(first, then);
        }
        is_possible
    }

    fn waits(&self, member: usize, other: usize) -> bool {
        let (mut pending, mut seen) = (vec![member], HashSet::new());
        while let Some(next) = pending.pop() {
            if next == other {
                return true;
            }
            pending.extend(self.waits_for[next].iter().filter(|earlier| seen.insert(**earlier)));
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_parent_that_uses_its_child_still_goes_last() {
        let (parent, child, sibling) = (0, 1, 2);
        let mut order = Order::new(3);
        order.require(child, parent);
        order.require(sibling, parent);
        assert!(!order.prefer(parent, child));
        assert!(order.prefer(sibling, child));
        assert!(!order.prefer(child, sibling));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_member_gets_its_turn(
            parents in prop::collection::vec(0..12usize, 11),
            uses in prop::collection::vec((0..12usize, 0..12usize), 0..40),
        ) {
            let mut order = Order::new(12);
            for (child, parent) in (1..).zip(parents) {
                order.require(child, parent % child);
            }
            for (user, used) in uses {
                order.prefer(user, used);
            }
            let mut gone = HashSet::new();
            while let Some(next) = (0..12).find(|member| {
                !gone.contains(member) && order.waits_for[*member].iter().all(|it| gone.contains(it))
            }) {
                gone.insert(next);
            }
            prop_assert_eq!(gone.len(), 12);
        }
    }
}
