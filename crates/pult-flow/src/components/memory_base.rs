//! Memory Base: the earlier messages of the conversation that share the most words with a query.

use std::collections::{BTreeSet, HashMap};

use super::{Component, Kind, Outcome, message_history};
use crate::fields::Fields;
use crate::memory::Entry;
use crate::payload::{Payload, Record};
use crate::run::{Input, Run};
use crate::tool::{Offer, TOOL_OUTPUT};

pub(super) const KIND: Kind = Kind {
    name: "MemoryBase",
    aliases: &[],
    title: "Memory Base",
    outputs: &["retrieve_data", TOOL_OUTPUT],
    offers: &[Offer {
        name: "retrieve_memory",
        output: "retrieve_data",
        description: "Searches the earlier messages of this conversation.",
        arguments: &[("search_query", r#"{"type": "string", "default": ""}"#)],
    }],
    read,
};

#[derive(Debug)]
struct MemoryBase {
    query: Input,
    count: usize,
    has_metadata: bool,
}

fn read(fields: &mut Fields<'_, '_>) -> Box<dyn Component> {
    Box::new(MemoryBase {
        query: fields.input("search_query"),
        count: fields.count("top_k", 5),
        has_metadata: fields.flag_or("include_metadata", true),
    })
}

impl Component for MemoryBase {
    fn run<'a>(&'a self, run: Run<'a>, _output: &'a str) -> Outcome<'a> {
        Box::pin(async move {
            let row = |(score, entry): (f64, &Entry)| {
                let mut row = Record::new();
                row.insert("content".into(), entry.text.as_str().into());
                row.insert("_score".into(), ((score * 1000.0).round() / 1000.0).into());
                if self.has_metadata {
                    row.extend(message_history::record(entry).into_iter().filter(|(name, _)| name != "text"));
                }
                row
            };
            let ranked = rank(run.history().await?, &run.text(&self.query));
            Ok(Payload::Table(ranked.into_iter().take(self.count).map(row).collect()))
        })
    }

    fn reads_memory(&self) -> bool {
        true
    }
}

/// A rare word counts for more than a common one. Among equals the latest comes first.
fn rank<'a>(entries: &'a [Entry], query: &str) -> Vec<(f64, &'a Entry)> {
    let query = words(query);
    if query.is_empty() {
        return Vec::new();
    }
    let shared: Vec<_> = entries.iter().map(|entry| &words(&entry.text) & &query).collect();
    let mut holders = HashMap::new();
    shared.iter().flatten().for_each(|word| *holders.entry(word).or_insert(0.0) += 1.0);
    let weight = |word: &String| (entries.len() as f64 / holders[word]).ln_1p();
    let scores = shared.iter().map(|words| words.iter().map(weight).fold(0.0, |sum, weight| sum + weight));
    let mut ranked: Vec<_> = scores.zip(entries).rev().collect();
    ranked.sort_by(|(a, _), (b, _)| b.total_cmp(a));
    ranked
}

fn words(text: &str) -> BTreeSet<String> {
    let words = text.split(|character: char| !character.is_alphanumeric());
    words.filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
}
