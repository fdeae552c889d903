//! What must hold of pult's parsers, whatever their input. `cargo xtask fuzz` lets libFuzzer search for
//! an input that breaks it, and a quick test here keeps the checks working in between.

mod body;
mod events;
mod flow;
mod frames;
mod json;
mod selector;

use std::hash::{DefaultHasher, Hash as _, Hasher as _};
use std::{env, fs, io, process};

use fastrand::Rng;

pub struct Target {
    name: &'static str,
    /// Panics at a fault. Otherwise it says whether the parser accepted the input.
    pub check: fn(&[u8]) -> bool,
    /// Inputs that the parser accepts.
    seeds: fn() -> Vec<Vec<u8>>,
    /// What mutations may insert, with `|` between.
    words: &'static str,
}

const TARGETS: &[Target] = &[
    json::TARGET,
    body::TARGET,
    events::TARGET,
    flow::TARGET,
    selector::TARGET,
    frames::ON_LINKS,
    frames::ON_CIRCUITS,
];

/// Gives the target that `FUZZ_TARGET` names, and puts its `seeds` and `words` in the current folder.
/// Without one, it prints all names and exits.
pub fn prepare_or_list() -> &'static Target {
    let name = env::var("FUZZ_TARGET").unwrap_or_default();
    let Some(target) = TARGETS.iter().find(|target| target.name == name) else {
        TARGETS.iter().for_each(|target| println!("{}", target.name));
        process::exit(0);
    };
    target.write_files().expect("cannot write the seeds and the words");
    target
}

impl Target {
    fn write_files(&self) -> io::Result<()> {
        fs::create_dir_all("seeds")?;
        for (number, seed) in (self.seeds)().iter().enumerate() {
            fs::write(format!("seeds/{number}"), seed)?;
        }
        let escaped = |word: &str| word.bytes().map(|byte| format!("\\x{byte:02x}")).collect::<String>();
        fs::write(
            "words",
            self.words.split('|').map(|word| format!("\"{}\"\n", escaped(word))).collect::<String>(),
        )
    }
}

fn bytes_of(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|text| text.as_bytes().to_vec()).collect()
}

/// The input in pieces, as a network might cut it. The cuts follow from the input, so a fault repeats.
fn pieces(input: &[u8]) -> Vec<&[u8]> {
    let mut hasher = DefaultHasher::new();
    input.hash(&mut hasher);
    let (mut rng, mut rest, mut pieces) = (Rng::with_seed(hasher.finish()), input, Vec::new());
    let longest = 1 << rng.u8(0..8);
    while !rest.is_empty() {
        pieces.extend(rest.split_off(..rng.usize(1..=rest.len().min(longest))));
    }
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_check_holds_of_its_seeds_and_of_some_mutations() {
        let mut rng = Rng::with_seed(1);
        for Target { name, check, seeds, words } in TARGETS {
            let (seeds, words) = (seeds(), Vec::from_iter(words.split('|')));
            for seed in &seeds {
                assert!(check(seed), "{name} refuses its seed {}", seed.escape_ascii());
            }
            let mut verdicts = Vec::new();
            for _ in 0..500 {
                let mut input = rng.choice(&seeds).unwrap().clone();
                let start = rng.usize(..input.len());
                let end =
                    if rng.u8(..8) == 0 { input.len() } else { input.len().min(start + rng.usize(..3)) };
                input.splice(start..end, rng.choice(&words).unwrap().bytes());
                println!("{name}: {}", input.escape_ascii());
                verdicts.push(check(&input));
            }
            assert!(verdicts.contains(&true) && verdicts.contains(&false), "{name} has only one verdict");
        }
    }
}
