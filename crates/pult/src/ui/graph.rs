//! Steps and what each came after: as lanes beside a table's rows, or for Graphviz.

use pult_api::automation::step_view::edges;

use super::{hint, line};

/// More cannot be followed by eye.
const MOST_LANES: usize = 16;

pub struct Graph {
    /// For each step, the earlier ones that it came after.
    parents: Vec<Vec<usize>>,
}

impl Graph {
    /// Each step is its key, and the keys that it came after. A key that no earlier step has is left out.
    pub fn new<'a>(steps: impl IntoIterator<Item = (&'a str, &'a [String])>) -> Self {
        Self { parents: edges(steps) }
    }

    /// Each step's name, after its part of the drawing.
    pub fn beside<'a>(&self, names: impl Iterator<Item = &'a str>) -> Vec<String> {
        let Some(lanes) = self.lanes() else {
            hint("it has too many branches to draw here; --dot draws it for Graphviz");
            return names.map(line).collect();
        };
        lanes.iter().zip(names).map(|(lanes, name)| format!("{lanes} {}", line(name))).collect()
    }

    /// None where too many branches are open at once.
    fn lanes(&self) -> Option<Vec<String>> {
        let mut last_child = vec![None; self.parents.len()];
        for (step, parents) in self.parents.iter().enumerate() {
            parents.iter().for_each(|&parent| last_child[parent] = Some(step));
        }
        // A lane carries a step down to its last child.
        let (mut lanes, mut rows, mut above) = ([None::<usize>; MOST_LANES], Vec::new(), None);
        for (step, parents) in self.parents.iter().enumerate() {
            let joins = |lane: usize| lanes[lane].is_some_and(|held| parents.contains(&held));
            let ends = |lane: usize| lanes[lane].is_some_and(|held| last_child[held] == Some(step));
            // Right below a step, it would seem to come after that one.
            let is_free = |&lane: &usize| lanes[lane].is_none() && above != Some(lane);
            let own = (0..MOST_LANES).find(|&lane| ends(lane)).or_else(|| (0..MOST_LANES).find(is_free))?;
            let reached = (0..MOST_LANES).filter(|&lane| lane == own || joins(lane));
            let (first, last) = (reached.clone().min()?, reached.max()?);
            let mut row = String::new();
            for (lane, held) in lanes.iter().enumerate() {
                let side = usize::from(lane > first) + usize::from(lane == last);
                let onward = if (first..last).contains(&lane) { '─' } else { ' ' };
                row.push(match held {
                    _ if lane == own => '●',
                    Some(_) if ends(lane) => ['╰', '┴', '╯'][side],
                    Some(_) if joins(lane) => ['├', '┼', '┤'][side],
                    Some(_) => '│',
                    None => onward,
                });
                row.push(onward);
            }
            rows.push(row.trim_end().to_owned());
            lanes = lanes.map(|held| held.filter(|&held| last_child[held] != Some(step)));
            lanes[own] = last_child[step].map(|_| step);
            above = Some(own);
        }
        let width = rows.iter().map(|row| row.chars().count()).max().unwrap_or(0);
        Some(rows.into_iter().map(|row| format!("{row:width$}")).collect())
    }

    /// In the DOT language. Each label has two lines.
    pub fn dot(&self, labels: impl IntoIterator<Item = [String; 2]>) -> String {
        let mut text = String::from("digraph {\n  node [shape=box, style=rounded]\n");
        for (step, (label, parents)) in labels.into_iter().zip(&self.parents).enumerate() {
            let quoted = |text: String| line(&text).replace('\\', r"\\").replace('"', "\\\"");
            text += &format!("  {step} [label=\"{}\"]\n", label.map(quoted).join(r"\n"));
            text.extend(parents.iter().map(|parent| format!("  {parent} -> {step}\n")));
        }
        text + "}"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each word is a step's letter, and then those that it came after.
    fn graph(words: &str) -> Graph {
        let steps: Vec<Vec<String>> =
            words.split(' ').map(|word| word.chars().map(String::from).collect()).collect();
        Graph::new(steps.iter().map(|step| (&*step[0], &step[1..])))
    }

    fn drawn(words: &str) -> Vec<String> {
        graph(words).lanes().unwrap().iter().map(|row| row.trim_end().into()).collect()
    }

    #[test]
    fn branches_part_and_meet_and_strangers_do_not_touch() {
        assert_eq!(drawn("a ba cab"), ["●", "●", "●"]);
        assert_eq!(drawn("a ba ca da ebcd"), ["●", "├─●", "├─│─●", "● │ │", "●─┴─╯"]);
        assert_eq!(drawn("a b cz dd"), ["●", "  ●", "●", "  ●"]);
    }

    #[test]
    fn a_graph_that_is_too_wide_has_no_lanes() {
        assert!(graph("a b c d e f g h i j k l m n o p q zabcdefghijklmnopq").lanes().is_none());
    }

    #[test]
    fn a_label_stays_within_its_quotes() {
        let labels = [["x\\\"]\n".into(), "y".into()], ["b".into(), "c".into()]];
        let dot = graph("a ba").dot(labels);
        assert!(dot.contains(r#"0 [label="x\\\"]\\n\ny"]"#) && dot.contains("0 -> 1"), "{dot}");
    }
}
