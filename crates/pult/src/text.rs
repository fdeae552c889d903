//! Reading the text that users hand in.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context as _, ensure};

/// More than a server takes in any request. It stops a wrong file, or an endless pipe, early.
const LIMIT_MIB: u64 = 64;

/// Reads a file, or standard input for `-`.
pub fn read(path: &Path) -> anyhow::Result<String> {
    read_at_most(path, LIMIT_MIB)
}

/// Reads an exported table, which no request has to hold.
pub fn read_table(path: &Path) -> anyhow::Result<String> {
    read_at_most(path, 1024)
}

fn read_at_most(path: &Path, limit_mib: u64) -> anyhow::Result<String> {
    let text = match is_stdin(path) {
        true => decode(io::stdin(), limit_mib),
        false => File::open(path).map_err(Into::into).and_then(|file| decode(file, limit_mib)),
    };
    text.with_context(|| format!("cannot read {}", name(path)))
}

/// What messages call the file.
pub fn name(path: &Path) -> String {
    if is_stdin(path) { "<stdin>".into() } else { path.display().to_string() }
}

/// For a syntax error in text that was copied from a web page, whose cause no editor shows.
pub fn no_break_space_hint(text: &str) -> Option<String> {
    let line = text.lines().position(|line| line.contains('\u{a0}'))? + 1;
    Some(format!("line {line} has a no-break space (U+00A0), which does not count as a space"))
}

pub fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

fn decode(source: impl Read, limit_mib: u64) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    source.take((limit_mib << 20) + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= limit_mib << 20, "it is larger than {limit_mib} MiB");
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!malformed, "it is not UTF-8 text; save it as UTF-8");
    Ok(text.into_owned())
}
