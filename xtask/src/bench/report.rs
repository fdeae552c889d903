//! What was measured, and whether it is good enough.

use std::fmt;
use std::time::Instant;

use anyhow::Result;

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtLeast(ratio) => write!(formatter, "at least {ratio}"),
            Self::AtMost(ratio) => write!(formatter, "at most {ratio}"),
        }
    }
}

pub struct Finding {
    pub name: String,
    pub unit: &'static str,
    /// pult's figure, then the one that it is held against, each with a label.
    pub figures: [(&'static str, f64); 2],
    pub ratio: f64,
    pub target: Target,
}

impl Finding {
    pub fn new(name: &str, unit: &'static str, figures: [(&'static str, f64); 2], target: Target) -> Self {
        Self { name: name.into(), unit, figures, ratio: figures[0].1 / figures[1].1, target }
    }

    pub fn within(name: &str, unit: &'static str, figure: f64, limit: f64) -> Self {
        Self::new(name, unit, [("pult", figure), ("limit", limit)], Target::AtMost(1.0))
    }

    pub fn is_met(&self) -> bool {
        self.ratio.is_finite()
            && match self.target {
                Target::AtLeast(least) => self.ratio >= least,
                Target::AtMost(most) => self.ratio <= most,
            }
    }

    pub fn verdict(&self) -> &'static str {
        if self.is_met() { "met" } else { "missed" }
    }
}

#[derive(Default)]
pub struct Report {
    pub findings: Vec<Finding>,
    notes: Vec<String>,
}

impl Report {
    pub fn add(&mut self, finding: Finding) {
        self.findings.push(finding);
    }

    pub fn note(&mut self, note: String) {
        self.notes.push(note);
    }
}

/// As Markdown.
impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "| Measure | Unit | Result | Beside | Ratio | Target | |")?;
        writeln!(formatter, "|---|---|--:|--:|--:|---|---|")?;
        for finding @ Finding { name, unit, figures, ratio, target } in &self.findings {
            let [ours, theirs, ratio] = [figures[0].1, figures[1].1, *ratio].map(rounded);
            let verdict = finding.verdict();
            writeln!(formatter, "| {name} | {unit} | {ours} | {theirs} | {ratio} | {target} | {verdict} |")?;
        }
        writeln!(formatter)?;
        self.notes.iter().try_for_each(|note| writeln!(formatter, "- {note}"))
    }
}

pub fn rounded(figure: f64) -> String {
    let decimals = [100.0, 10.0].into_iter().filter(|step| figure < *step).count();
    format!("{figure:.decimals$}")
}

pub fn milliseconds(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let started = Instant::now();
    work().map(|()| started.elapsed().as_secs_f64() * 1e3)
}

/// By the nearest rank, so it is always a figure that was measured.
pub fn quantile(figures: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut figures: Vec<_> = figures.into_iter().collect();
    figures.sort_by(f64::total_cmp);
    let rank = (share * figures.len() as f64).ceil() as usize;
    figures.get(rank.saturating_sub(1)).copied().unwrap_or(f64::NAN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_met_only_from_its_own_side_and_by_a_real_figure() {
        let is_met = |ours, theirs, target| Finding::new("", "", [("", ours), ("", theirs)], target).is_met();
        assert!(is_met(8.0, 10.0, Target::AtLeast(0.8)) && !is_met(7.9, 10.0, Target::AtLeast(0.8)));
        assert!(is_met(1.0, 4.0, Target::AtMost(0.25)) && !is_met(1.1, 4.0, Target::AtMost(0.25)));
        assert!(!is_met(1.0, 0.0, Target::AtLeast(0.8)) && !is_met(0.0, 0.0, Target::AtMost(1.0)));
    }

    #[test]
    fn quantiles_go_by_the_nearest_rank() {
        let of_500 = |share| quantile((1..=500).rev().map(f64::from), share);
        assert_eq!([0.0, 0.5, 0.99, 1.0].map(of_500), [1.0, 250.0, 495.0, 500.0]);
        assert_eq!(quantile([3.0, 1.0, 2.0], 0.5), 2.0);
    }
}
