//! Borderless tables with one line a row, so that `grep` and `awk` work on them.

use std::fmt;

use console::{Alignment, Term, measure_text_width, pad_str, style, truncate_str};

const GAP: &str = "  ";
/// No column is cut to less than this to make the table fit the terminal.
const NARROWEST_CUT: usize = 14;

/// Its cells may be styled, and must be fit for the terminal already.
#[derive(Default)]
pub struct Table {
    rows: Vec<Vec<String>>,
    widths: Vec<usize>,
}

impl Table {
    pub fn new(titles: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut table = Self::default();
        let heading = |title: &str| style(super::line(&title.to_uppercase())).bold().to_string();
        table.push(titles.into_iter().map(|title| heading(title.as_ref())));
        table
    }

    pub fn push(&mut self, row: impl IntoIterator<Item = String>) {
        let row: Vec<_> = row.into_iter().collect();
        self.make_room(&row);
        self.rows.push(row);
    }

    /// Widens the columns for a row that is to be printed later, with [`Self::line`].
    pub fn make_room(&mut self, row: &[String]) {
        self.widths.resize(self.widths.len().max(row.len()), 0);
        for (width, cell) in self.widths.iter_mut().zip(row) {
            *width = measure_text_width(cell).max(*width);
        }
    }

    pub fn line(&self, row: &[String]) -> String {
        lay_out(row, &self.fitted_widths())
    }

    fn fitted_widths(&self) -> Vec<usize> {
        match Term::stdout().size_checked() {
            Some((_, columns)) => fit(self.widths.clone(), columns.into()),
            None => self.widths.clone(),
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths = self.fitted_widths();
        formatter.write_str(&self.rows.iter().map(|row| lay_out(row, &widths)).collect::<Vec<_>>().join("\n"))
    }
}

/// Narrows the widest columns. The first, which people copy from, stays whole, and so does the last,
/// which can wrap without pushing anything out of line.
fn fit(mut widths: Vec<usize>, available: usize) -> Vec<usize> {
    let needed = widths.iter().sum::<usize>() + GAP.len() * widths.len().saturating_sub(1);
    if let [_, middle @ .., _] = widths.as_mut_slice() {
        for _ in available..needed {
            match middle.iter_mut().max() {
                Some(widest) if *widest > NARROWEST_CUT => *widest -= 1,
                _ => break,
            }
        }
    }
    widths
}

fn lay_out(row: &[String], widths: &[usize]) -> String {
    let cells = row.iter().zip(widths).map(|(cell, &width)| match measure_text_width(cell) > width {
        true => pad_str(&truncate_str(cell, width, "…"), width, Alignment::Left, None).into_owned(),
        false => pad_str(cell, width, Alignment::Left, None).into_owned(),
    });
    cells.collect::<Vec<_>>().join(GAP).trim_end().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_line_up_by_their_width_on_screen() {
        let row = ["日本".into(), "\x1b[32mok\x1b[0m".into(), "too long".into(), "z".into()];
        assert_eq!(lay_out(&row, &[5, 3, 4, 9]), "日本   \x1b[32mok\x1b[0m   too…  z");
    }

    #[test]
    fn only_wide_inner_columns_give_way() {
        assert_eq!(fit(vec![40, 60, 10, 4], 100), [40, 40, 10, 4]);
        assert_eq!(fit(vec![40, 60, 10, 4], 20), [40, NARROWEST_CUT, 10, 4]);
    }
}
