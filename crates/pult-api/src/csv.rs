//! CSV that is safe to open in a spreadsheet.

pub const CONTENT_TYPE: &str = "text/csv; charset=utf-8";

/// One line, with its line feed. A cell that a spreadsheet would run as a formula gets a leading `'`.
pub fn row(cells: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<u8> {
    let mut writer = ::csv::WriterBuilder::new().buffer_capacity(256).from_writer(Vec::new());
    // A first record cannot differ in length from another, and writing to memory does not fail.
    for cell in cells {
        let _ = writer.write_field(as_text(cell.as_ref()).as_bytes());
    }
    let _ = writer.write_record(None::<&[u8]>);
    writer.into_inner().unwrap_or_default()
}

/// Spreadsheets skip what is blank before a formula, and some take the full-width signs for one too.
/// In many locales they also start a new cell at a semicolon or a tab.
fn as_text(cell: &str) -> String {
    let blank = |c: char| c.is_whitespace() || c.is_control() || matches!(c, '"' | '\u{200b}' | '\u{feff}');
    let mut text = String::from(if cell.starts_with(['\t', '\r', '\n']) { "'" } else { "" });
    for part in cell.split_inclusive([';', '\t']) {
        let is_formula =
            part.trim_start_matches(blank).starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        if is_formula && text != "'" {
            text.push('\'');
        }
        text += part;
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_formula_stays_text_whatever_stands_before_it() {
        for cell in ["=1+1", "+1", "-1-1", "@SUM(A1)", "  =1", "\t1", "\u{a0}\u{feff}=1", "＝1"] {
            assert_eq!(row([cell, "x"]), format!("'{cell},x\n").as_bytes());
        }
        assert_eq!(row(["x;=1+1;y"]), b"x;'=1+1;y\n");
        assert_eq!(row(["\r\n=1"]), b"\"'\r\n=1\"\n");
    }

    #[test]
    fn other_cells_are_only_quoted() {
        let line = row(["human:Doe, \"J\"", "", "a=b", "0.00000015", "ключ"]);
        assert_eq!(line, "\"human:Doe, \"\"J\"\"\",,a=b,0.00000015,ключ\n".as_bytes());
    }
}
