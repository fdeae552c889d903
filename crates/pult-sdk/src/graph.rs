//! Which steps a step comes after. It is for people: replay does not depend on it.

use pult_api::automation::run::MOST_AFTER;

#[derive(Default)]
pub struct Graph {
    /// Steps whose results the code has had since it last began one.
    delivered: Vec<String>,
    /// What the latest step came after. Steps that begin together share it.
    latest: Vec<String>,
}

impl Graph {
    pub fn begin(&mut self, needed: &[String]) -> Vec<String> {
        if !self.delivered.is_empty() {
            self.latest = std::mem::take(&mut self.delivered);
        }
        let others = self.latest.iter().filter(|key| !needed.contains(key));
        needed.iter().chain(others).take(MOST_AFTER).cloned().collect()
    }

    pub fn deliver(&mut self, key: &str) {
        if self.delivered.len() < MOST_AFTER && !self.delivered.iter().any(|known| known == key) {
            self.delivered.push(key.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn branches_stay_apart_until_they_are_joined() {
        let mut graph = Graph::default();
        graph.deliver("start");
        assert_eq!([graph.begin(&[]), graph.begin(&[])], [["start"], ["start"]]);
        graph.deliver("b1");
        assert_eq!(graph.begin(&[]), ["b1"]);
        graph.deliver("a1");
        assert_eq!(graph.begin(&[]), ["a1"]);
        graph.deliver("a2");
        graph.deliver("b2");
        assert_eq!(graph.begin(&["b2".into(), "key".into()]), ["b2", "key", "a2"]);
    }
}
