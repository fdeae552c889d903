//! What a component found, as a table of text.

use super::FOR_MODEL;
use crate::payload::Payload;

/// lfx prints a table for a terminal, even when the reader is a model.
const TERMINAL_WIDTH: usize = 80;
/// The spaces that one column may take in all.
const MAX_PADDING: usize = 64 << 10;

#[derive(Debug, PartialEq)]
pub(crate) struct Rows {
    pub columns: &'static [&'static str],
    /// Each has a cell for each column.
    pub rows: Vec<Vec<String>>,
}

impl Rows {
    pub fn into_payload(self, output: &str) -> Payload {
        if output == FOR_MODEL {
            return Payload::text(self.for_model());
        }
        let names = || self.columns.iter().map(|&name| name.to_owned());
        Payload::Table(
            self.rows.into_iter().map(|row| names().zip(row.into_iter().map(Into::into)).collect()).collect(),
        )
    }

    /// As lfx shows it to a model: cells are whole, but a wide table loses its middle columns.
    fn for_model(&self) -> String {
        let count = self.rows.len();
        if count == 0 {
            return format!("Empty Table\nColumns: [{}]\nIndex: []", self.columns.join(", "));
        }
        let mut columns: Vec<_> = (0..self.columns.len()).map(|index| self.column(index)).collect();
        let index_width = (count - 1).to_string().len();
        let fitting = fitting(index_width, &columns);
        let mut footer = String::new();
        if fitting < columns.len() {
            footer = format!("\n\n[{count} rows x {} columns]", columns.len());
            columns.splice(fitting / 2..columns.len() - fitting / 2, [vec![" ...".to_owned(); count + 1]]);
        }
        let widths: Vec<_> = columns.iter().map(|column| width(column)).collect();
        let lines = (0..=count).map(|line| {
            let index = line.checked_sub(1).map(|row| row.to_string()).unwrap_or_default();
            let mut text = format!("{index:<index_width$}");
            for (column, width) in columns.iter().zip(&widths) {
                // One long cell would pad every other row by as much.
                let padding = (width - column[line].chars().count()).min(MAX_PADDING / (count + 1));
                text.extend([&*" ".repeat(padding + 1), &column[line]]);
            }
            text
        });
        lines.collect::<Vec<_>>().join("\n") + &footer
    }

    fn column(&self, index: usize) -> Vec<String> {
        let cell =
            |text: &str| format!(" {}", text.replace('\t', "\\t").replace('\r', "\\r").replace('\n', "\\n"));
        [self.columns[index].to_owned()]
            .into_iter()
            .chain(self.rows.iter().map(|row| cell(&row[index])))
            .collect()
    }
}

fn width(column: &[String]) -> usize {
    column.iter().map(|cell| cell.chars().count()).max().unwrap_or_default()
}

/// How many columns are left once enough of the middle ones are gone.
fn fitting(index_width: usize, columns: &[Vec<String>]) -> usize {
    let mut widths: Vec<_> =
        [index_width].into_iter().chain(columns.iter().map(|column| width(column))).collect();
    while widths.len() > 1 && widths.iter().sum::<usize>() + widths.len() > TERMINAL_WIDTH {
        widths.remove((widths.len() as f64 / 2.0).round_ties_even() as usize);
    }
    (widths.len() - 1).max(2)
}
