//! Where the nodes of a graph stand: in layers along its edges, each near its neighbours.

pub const NODE_HEIGHT: f64 = 52.0;
const NODE_ROOM: f64 = NODE_HEIGHT + 24.0;
const WAYPOINT_ROOM: f64 = 16.0;
/// Beyond this, long edges are drawn straight, behind the nodes in their way.
const MOST_WAYPOINTS: usize = 600;

#[derive(Clone, Copy, Debug)]
pub struct Slot {
    pub layer: usize,
    pub middle: f64,
    room: f64,
}

pub struct Arrangement {
    /// The nodes, and then the points at which edges pass through a layer.
    pub slots: Vec<Slot>,
    /// For each edge, the slots from its source to its target. `None` if it closes a cycle.
    pub routes: Vec<Option<Vec<usize>>>,
    pub layers: usize,
    pub height: f64,
}

pub fn arrange(nodes: usize, edges: &[(usize, usize)]) -> Arrangement {
    let layer_of = layer_of(nodes, edges);
    let mut slots: Vec<_> =
        layer_of.iter().map(|&layer| Slot { layer, middle: 0.0, room: NODE_ROOM }).collect();
    let crossed = |&(source, target): &(usize, usize)| layer_of[source] + 1..layer_of[target];
    let has_waypoints = edges.iter().map(|edge| crossed(edge).len()).sum::<usize>() <= MOST_WAYPOINTS;
    let mut routes = Vec::new();
    for edge @ &(source, target) in edges {
        let mut route = vec![source];
        for layer in crossed(edge).filter(|_| has_waypoints) {
            route.push(slots.len());
            slots.push(Slot { layer, middle: 0.0, room: WAYPOINT_ROOM });
        }
        route.push(target);
        routes.push((layer_of[source] < layer_of[target]).then_some(route));
    }

    let (mut before, mut after) = (vec![Vec::new(); slots.len()], vec![Vec::new(); slots.len()]);
    for hop in routes.iter().flatten().flat_map(|route| route.windows(2)) {
        after[hop[0]].push(hop[1]);
        before[hop[1]].push(hop[0]);
    }
    let layers = layer_of.iter().max().map_or(0, |last| last + 1);
    for _ in 0..3 {
        (0..layers).for_each(|layer| settle(&mut slots, layer, &before));
        (0..layers).rev().for_each(|layer| settle(&mut slots, layer, &after));
    }
    let top = slots.iter().map(|slot| slot.middle - slot.room / 2.0).fold(f64::INFINITY, f64::min);
    slots.iter_mut().for_each(|slot| slot.middle = (slot.middle - top).round());
    let height = slots.iter().map(|slot| slot.middle + slot.room / 2.0).fold(0.0, f64::max);
    Arrangement { slots, routes, layers, height }
}

/// Every edge leads to a later layer, but for one or more of each cycle.
fn layer_of(nodes: usize, edges: &[(usize, usize)]) -> Vec<usize> {
    let mut targets = vec![Vec::new(); nodes];
    edges.iter().for_each(|&(source, target)| targets[source].push(target));
    let is_start = |node: &usize| edges.iter().all(|(_, target)| target != node);
    let (mut is_seen, mut finished) = (vec![false; nodes], Vec::new());
    (0..nodes)
        .filter(is_start)
        .chain(0..nodes)
        .for_each(|node| walk(node, &targets, &mut is_seen, &mut finished));

    let mut is_placed = vec![false; nodes];
    let mut layers = vec![0usize; nodes];
    for &node in finished.iter().rev() {
        is_placed[node] = true;
        targets[node].retain(|&target| !is_placed[target]);
        targets[node].iter().for_each(|&target| layers[target] = layers[target].max(layers[node] + 1));
    }
    // What only feeds a late node stands just before it.
    for &node in &finished {
        if let Some(next) = targets[node].iter().map(|&target| layers[target]).min() {
            layers[node] = next - 1;
        }
    }
    layers
}

/// The validator's limit on nodes bounds the recursion.
fn walk(node: usize, targets: &[Vec<usize>], is_seen: &mut [bool], finished: &mut Vec<usize>) {
    if !std::mem::replace(&mut is_seen[node], true) {
        targets[node].iter().for_each(|&target| walk(target, targets, is_seen, finished));
        finished.push(node);
    }
}

/// Moves a layer's slots as near to their neighbours as they can be without overlapping.
fn settle(slots: &mut [Slot], layer: usize, neighbours: &[Vec<usize>]) {
    let wish = |slot: usize| match neighbours[slot].as_slice() {
        [] => slots[slot].middle,
        others => others.iter().map(|&other| slots[other].middle).sum::<f64>() / others.len() as f64,
    };
    let members = (0..slots.len()).filter(|&slot| slots[slot].layer == layer);
    let mut wishes: Vec<_> = members.map(|slot| (slot, wish(slot))).collect();
    wishes.sort_by(|(_, one), (_, other)| one.total_cmp(other));
    let (mut floor, mut pushed) = (f64::NEG_INFINITY, 0.0);
    for &(slot, wish) in &wishes {
        let slot = &mut slots[slot];
        slot.middle = wish.max(floor + slot.room / 2.0);
        floor = slot.middle + slot.room / 2.0;
        pushed += slot.middle - wish;
    }
    wishes.iter().for_each(|&(slot, _)| slots[slot].middle -= pushed / wishes.len() as f64);
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_nodes_overlap_and_only_a_cycle_leads_back(edges in vec((0..12usize, 0..12usize), 0..30)) {
            let Arrangement { slots, height, .. } = arrange(12, &edges);
            for (index, one) in slots[..12].iter().enumerate() {
                prop_assert!((NODE_HEIGHT / 2.0..=height - NODE_HEIGHT / 2.0).contains(&one.middle));
                for other in slots[..index].iter().filter(|other| other.layer == one.layer) {
                    prop_assert!((one.middle - other.middle).abs() > NODE_HEIGHT);
                }
            }
            let acyclic: Vec<_> = edges.into_iter().filter(|(source, target)| source > target).collect();
            prop_assert!(arrange(12, &acyclic).routes.iter().all(Option::is_some));
        }
    }
}
