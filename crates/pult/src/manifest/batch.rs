//! Dividing documents among plans, each of which the server limits in size.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use super::Document;

const MOST_DOCUMENTS: usize = 1_000;
/// Below the 1 MiB of a request.
const MOST_BYTES: usize = 900_000;
/// A plan holds up the server's other writes, so a long series is made of short ones.
const MOST_IN_A_SERIES: usize = 200;

/// The positions of each plan's documents. A plan also holds all that its documents may refer to, so
/// that every one can be checked before any is applied.
pub fn batches(documents: &[Document]) -> Vec<Vec<usize>> {
    let size = |it: &Document| serde_json::to_vec(&it.fields).map_or(0, |json| json.len() + 1);
    let sizes: Vec<_> = documents.iter().map(size).collect();
    if documents.len() <= MOST_DOCUMENTS && sizes.iter().sum::<usize>() <= MOST_BYTES {
        return vec![(0..documents.len()).collect()];
    }
    let mut by_id = HashMap::<_, Vec<_>>::new();
    for (position, document) in documents.iter().enumerate() {
        by_id.entry(document.fields.get("id").and_then(Value::as_str)).or_default().push(position);
    }
    let (mut batches, mut batch, mut own) = (Vec::new(), BTreeSet::new(), 0);
    for position in 0..documents.len() {
        let needed = with_references(position, documents, &by_id);
        let (count, bytes) =
            batch.union(&needed).fold((0, 0), |(count, bytes), &it| (count + 1, bytes + sizes[it]));
        if own > 0 && (own == MOST_IN_A_SERIES || count > MOST_DOCUMENTS || bytes > MOST_BYTES) {
            batches.push(Vec::from_iter(std::mem::take(&mut batch)));
            own = 0;
        }
        batch.extend(needed);
        own += 1;
    }
    batches.push(Vec::from_iter(batch));
    batches
}

/// Any text that ends in a document's id counts as a reference, which needs no knowledge of kinds.
fn with_references(
    start: usize,
    documents: &[Document],
    by_id: &HashMap<Option<&str>, Vec<usize>>,
) -> BTreeSet<usize> {
    let mut found = BTreeSet::from([start]);
    let mut values: Vec<_> = documents[start].fields.values().collect();
    while let Some(value) = values.pop() {
        match value {
            Value::Array(items) => values.extend(items),
            Value::Object(fields) => values.extend(fields.values()),
            Value::String(text) => {
                for &position in by_id.get(&text.rsplit(['/', ':']).next()).into_iter().flatten() {
                    if found.insert(position) {
                        values.extend(documents[position].fields.values());
                    }
                }
            }
            _ => {}
        }
    }
    found
}
