//! What reaches the terminal. Data goes to stdout; progress and advice go to stderr.
//!
//! Text from outside passes through [`line`] or [`paragraphs`] first, so that it cannot move the
//! cursor, recolour the screen or pose as a line of ours.

mod format;
mod graph;
mod progress;
mod table;

use std::fmt::Display;
use std::io::{self, Write as _};

use anyhow::Context as _;
use console::style;
pub use format::{Format, ago, cell, elapsed, fields, status};
pub use graph::Graph;
pub use progress::{Detail, Progress, waiting};
pub use table::Table;

/// Writes a line of data. A reader that has had enough, such as `head`, does not stop the work.
pub fn print(text: impl Display) -> anyhow::Result<()> {
    deliver(text).map(drop)
}

/// Like [`print`], and tells whether anybody still reads.
pub fn deliver(text: impl Display) -> anyhow::Result<bool> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot write to standard output"),
    }
}

pub fn note(text: impl Display) {
    // There is nowhere left to report that this failed.
    let _ = writeln!(io::stderr(), "{text}");
}

pub fn done(text: &str) {
    note(format!("{} {}", style("✓").for_stderr().green(), line(text)));
}

pub fn warn(text: &str) {
    note(format!("{} {}", style("warning:").for_stderr().yellow().bold(), line(text)));
}

pub fn hint(text: &str) {
    note(format!("{} {}", style("hint:").for_stderr().cyan().bold(), line(text)));
}

/// `text` on one line, with its control characters spelled out.
pub fn line(text: &str) -> String {
    escape(text, |_| false)
}

/// The same for text that may have lines and tabs.
pub fn paragraphs(text: &str) -> String {
    escape(&text.replace("\r\n", "\n"), |character| matches!(character, '\n' | '\t'))
}

fn escape(text: &str, is_allowed: fn(char) -> bool) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if steers_terminal(character) && !is_allowed(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Control characters, and those that reorder the text around them.
fn steers_terminal(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out() {
        let text = "пульт \x1b[2J\u{9b}\u{202e}\r\n\tend\r";
        assert_eq!(line(text), r"пульт \u{1b}[2J\u{9b}\u{202e}\r\n\tend\r");
        assert_eq!(paragraphs(text), "пульт \\u{1b}[2J\\u{9b}\\u{202e}\n\tend\\r");
    }
}
