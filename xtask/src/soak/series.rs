//! Figures over time, and whether they stay flat.

use std::fmt;

use crate::bench::report::{quantile, rounded};

/// How far a figure may rise by chance.
#[derive(Clone, Copy)]
pub enum Slack {
    Fixed(f64),
    /// A share of where it stood, or the fixed amount if that is more.
    Share(f64, f64),
}

struct Series {
    name: String,
    slack: Slack,
    figures: Vec<f64>,
}

impl Series {
    /// The median of each quarter. The first is the warm-up.
    fn quarters(&self) -> [f64; 4] {
        let end = |quarter: usize| self.figures.len() * quarter / 4;
        [0, 1, 2, 3]
            .map(|quarter| quantile(self.figures[end(quarter)..end(quarter + 1)].iter().copied(), 0.5))
    }

    /// Too few figures are not flat: they give no median.
    fn is_flat(&self) -> bool {
        let [_, settled, _, last] = self.quarters();
        let allowed = match self.slack {
            Slack::Fixed(amount) => amount,
            Slack::Share(share, least) => least.max(settled * share),
        };
        last - settled <= allowed
    }
}

#[derive(Default)]
pub struct Table(Vec<Series>);

impl Table {
    pub fn add(&mut self, name: &str, slack: Slack, figure: f64) {
        match self.0.iter_mut().find(|series| series.name == name) {
            Some(series) => series.figures.push(figure),
            None => self.0.push(Series { name: name.into(), slack, figures: vec![figure] }),
        }
    }

    pub fn rising(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|series| !series.is_flat()).map(|series| series.name.as_str())
    }
}

/// As Markdown.
impl fmt::Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "| Figure | Warm-up | 2nd quarter | 3rd | 4th | Peak | |")?;
        writeln!(formatter, "|---|--:|--:|--:|--:|--:|---|")?;
        let shown = |figure: f64| if figure.fract() == 0.0 { figure.to_string() } else { rounded(figure) };
        for series in &self.0 {
            let quarters = series.quarters().map(shown).join(" | ");
            let peak = shown(quantile(series.figures.iter().copied(), 1.0));
            let verdict = if series.is_flat() { "flat" } else { "rises" };
            writeln!(formatter, "| {} | {quarters} | {peak} | {verdict} |", series.name)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leak_rises_and_a_warm_up_or_a_spike_does_not() {
        let (mut table, count, memory) = (Table::default(), Slack::Fixed(2.0), Slack::Share(0.1, 1.0));
        table.add("one sample", count, 7.0);
        for at in (0..120).map(f64::from) {
            table.add("warms up", memory, at.min(30.0));
            table.add("spikes", count, if at % 7.0 == 0.0 { at } else { 0.0 });
            table.add("saws", count, at % 10.0);
            table.add("drifts within its share", memory, 100.0 + at / 10.0);
            table.add("leaks memory", memory, 100.0 + at / 5.0 + at % 3.0);
            table.add("leaks a descriptor now and then", count, 40.0 + (at / 15.0).floor());
            table.add("falls behind late", count, (at - 95.0).max(0.0));
        }
        assert_eq!(
            Vec::from_iter(table.rising()),
            ["one sample", "leaks memory", "leaks a descriptor now and then", "falls behind late"]
        );
        assert!(table.to_string().contains("| warms up | 14 | 30 | 30 | 30 | 30 | flat |"), "{table}");
    }
}
