//! Which nodes a run reaches.

use std::collections::{BTreeSet, HashMap};

use super::Port;
use crate::flow::Step;
use crate::payload::Payload;

/// A node behind a branch that was not taken is left out, unless the
/// branch that was taken leads to it too.
#[derive(Default)]
pub(super) struct Branches {
    /// For each node, the forks whose taken branch leads to it, and those that cut it off.
    nodes: HashMap<usize, Forks>,
}

#[derive(Default)]
struct Forks {
    taken: BTreeSet<usize>,
    cut: BTreeSet<usize>,
}

impl Branches {
    /// Steps must come in dependency order.
    pub fn reach(&mut self, step: &Step, results: &HashMap<Port, Payload>) -> bool {
        let mut forks = Forks::default();
        for port in &step.needs {
            let source = &self.nodes[&port.node];
            if !source.cut.is_empty() {
                forks.cut.extend(&source.cut);
            } else if matches!(results[port], Payload::LeftOut) {
                forks.cut.insert(port.node);
            } else {
                forks.taken.extend(source.taken.iter().chain([&port.node]));
            }
        }
        forks.cut.retain(|fork| !forks.taken.contains(fork));
        let is_reached = forks.cut.is_empty();
        self.nodes.insert(step.index, forks);
        is_reached
    }
}
