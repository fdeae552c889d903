//! The words by which a search finds a record.

use std::time::{Duration, Instant};

use pult_store::{Address, Record};
use tokio::time::sleep;

use super::kind_of;
use crate::error::Result;
use crate::plane::Plane;

const MOST_CHARACTERS: usize = 64;
/// Of each name. Every word is a row of the index.
const MOST_WORDS: usize = 6;
/// The setting that holds the last address that has its words, or [`DONE`].
const PROGRESS: &str = "search_indexed";
const DONE: &[u8] = b"all";
const BATCH: usize = 128;

/// As the index holds it.
pub fn fold(text: &str) -> String {
    text.trim().chars().flat_map(char::to_lowercase).take(MOST_CHARACTERS).collect()
}

/// Each runs on to the end of its name, so that `ada@example.com` is found as it is typed.
fn words_of<'a>(id: &str, names: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut words = vec![id.to_owned()];
    for name in names {
        let mut is_within = false;
        let starts = name.char_indices().filter(|&(at, character)| {
            let was_within = std::mem::replace(&mut is_within, character.is_alphanumeric());
            at == 0 || (is_within && !was_within)
        });
        words.extend(starts.take(MOST_WORDS).map(|(at, _)| fold(&name[at..])));
    }
    // Whatever finds a word also finds a longer one that starts with it.
    words.sort_unstable_by(|a, b| b.cmp(a));
    words.dedup_by(|shorter, longer| longer.starts_with(shorter.as_str()));
    words
}

pub fn words(record: &Record) -> Result<Vec<String>> {
    let names = kind_of(&record.address)?.about().names.iter();
    Ok(words_of(&record.address.id, names.filter_map(|pointer| record.spec.pointer(pointer)?.as_str())))
}

/// Gives their words to the records of a version that had no search.
pub async fn catch_up(plane: &Plane) {
    loop {
        let started = Instant::now();
        match index_batch(plane).await {
            Ok(true) => return,
            // Commands get most of the time.
            Ok(false) => sleep(started.elapsed() * 3).await,
            // It has been logged where it arose.
            Err(_) => sleep(Duration::from_secs(5)).await,
        }
    }
}

/// Whether nothing is left.
async fn index_batch(plane: &Plane) -> Result<bool> {
    let mut tx = plane.store.write().await?;
    let after: Option<Address> = match tx.setting(PROGRESS).await? {
        Some(progress) if progress == DONE => return Ok(true),
        progress => progress.map(|address| serde_json::from_slice(&address)).transpose()?,
    };
    let records = tx.all_after(after.as_ref(), BATCH).await?;
    // A later version may have stored kinds that this one does not know.
    for record in records.iter().filter(|it| crate::kinds::by_collection(&it.address.collection).is_some()) {
        tx.add_words(&record.address, &words(record)?).await?;
    }
    let last = records.get(BATCH - 1).map(|record| serde_json::to_vec(&record.address)).transpose()?;
    tx.put_setting(PROGRESS, last.as_deref().unwrap_or(DONE)).await?;
    tx.commit().await?;
    Ok(last.is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_has_few_words() {
        assert_eq!(words_of("key-1f", ["key-1f", "Ada"].into_iter()), ["key-1f", "ada", "1f"]);
        assert_eq!(words_of("se", ["Search ÜBER", ""].into_iter()), ["über", "search über"]);
        assert_eq!(words_of("x", ["a b c d e f g h i"].into_iter()).len(), 1 + MOST_WORDS);
    }
}
