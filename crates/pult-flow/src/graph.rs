//! The order in which nodes run.

/// Orders the nodes that `roots` depend on, each after all that it needs. `needs[n]` lists the
/// nodes that node `n` needs. The error holds one node of each cycle met.
pub(crate) fn dependency_order(
    needs: &[Vec<usize>],
    roots: impl IntoIterator<Item = usize>,
) -> Result<Vec<usize>, Vec<usize>> {
    let mut walk = Walk { needs, marks: vec![Mark::New; needs.len()], order: Vec::new(), cyclic: Vec::new() };
    roots.into_iter().for_each(|root| walk.visit(root));
    if walk.cyclic.is_empty() { Ok(walk.order) } else { Err(walk.cyclic) }
}

#[derive(Clone, Copy)]
enum Mark {
    New,
    Open,
    Done,
}

struct Walk<'a> {
    needs: &'a [Vec<usize>],
    marks: Vec<Mark>,
    order: Vec<usize>,
    cyclic: Vec<usize>,
}

impl Walk<'_> {
    /// The limit on nodes bounds the recursion.
    fn visit(&mut self, node: usize) {
        match self.marks[node] {
            Mark::Done => {}
            Mark::Open => self.cyclic.push(node),
            Mark::New => {
                self.marks[node] = Mark::Open;
                self.needs[node].iter().for_each(|&needed| self.visit(needed));
                self.marks[node] = Mark::Done;
                self.order.push(node);
            }
        }
    }
}
