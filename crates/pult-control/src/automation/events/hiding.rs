//! Taking secrets out of an event before it is stored, so that no rule can pass one on.

use std::collections::BTreeSet;

use pult_api::secret::{KEY_PREFIX, Sha256, TOKEN_PREFIX};
use serde_json::Value;

const HIDDEN: &str = "[hidden]";
/// A prefix, and 256 bits in base64.
const OWN_LENGTH: usize = 47;
/// Keys that were imported keep the secrets that they had.
const FOREIGN_PREFIX: &str = "sk-";
const SHORTEST_FOREIGN: usize = 19;
/// A shorter secret would be found in ordinary text.
const SHORTEST_REPEATED: usize = 8;

/// Some senders repeat their webhook's secret in the event, whose readers must not learn it.
pub fn hide_repeats(secret: &str, text: &mut String) {
    if secret.len() >= SHORTEST_REPEATED && text.contains(secret) {
        *text = text.replace(secret, HIDDEN);
    }
}

pub fn each_text(value: &mut Value, change: &impl Fn(&mut String)) {
    match value {
        Value::String(text) => change(text),
        Value::Array(items) => items.iter_mut().for_each(|item| each_text(item, change)),
        Value::Object(fields) => fields.values_mut().for_each(|inner| each_text(inner, change)),
        _ => {}
    }
}

pub struct Hider<'a> {
    pub fields: &'a [String],
    pub found: BTreeSet<Sha256>,
}

impl Hider<'_> {
    pub fn value(&mut self, value: &mut Value, is_secret: bool) {
        match value {
            Value::String(text) if is_secret => {
                self.found.insert(Sha256::of(text.trim()));
                self.text(text);
                *value = HIDDEN.into();
            }
            Value::Number(_) if is_secret => *value = HIDDEN.into(),
            Value::String(text) => *text = self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.value(item, is_secret)),
            Value::Object(fields) => {
                for (name, mut inner) in std::mem::take(fields) {
                    self.value(&mut inner, is_secret || self.fields.contains(&name));
                    fields.insert(self.text(&name), inner);
                }
            }
            _ => {}
        }
    }

    pub fn text(&mut self, text: &str) -> String {
        let is_within = |it: char| it.is_ascii_alphanumeric() || it == '_' || it == '-';
        let (mut shown, mut escape) = (String::with_capacity(text.len()), 0);
        for piece in text.split_inclusive(|it| !is_within(it)) {
            let word = piece.trim_end_matches(|it| !is_within(it));
            match self.start_of_secret(word, escape) {
                Some(start) => shown.extend([&word[..start], HIDDEN]),
                None => shown += word,
            }
            shown += &piece[word.len()..];
            escape = usize::from(piece.ends_with('\\')) + 2 * usize::from(piece.ends_with('%'));
        }
        shown
    }

    /// One of pult's own is found wherever it starts. Another must start the word, or follow the rest of an
    /// escape such as `%3D` or `\n`, which is `escape` long.
    fn start_of_secret(&mut self, word: &str, escape: usize) -> Option<usize> {
        if word.len() < SHORTEST_FOREIGN {
            return None;
        }
        let mut first = [0, escape].into_iter().find(|&start| word[start..].starts_with(FOREIGN_PREFIX));
        self.found.extend(first.map(|start| Sha256::of(&word[start..])));
        for (start, _) in word.match_indices(KEY_PREFIX).chain(word.match_indices(TOKEN_PREFIX)) {
            if let Some(secret) = word.get(start..start + OWN_LENGTH) {
                self.found.insert(Sha256::of(secret));
                first = Some(first.unwrap_or(start).min(start));
            }
        }
        first
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn named_fields_and_imported_keys_are_hidden_and_the_rest_stays() {
        let mut hider = Hider { fields: &["pin".into()], found: BTreeSet::new() };
        let mut event = json!({"a": [{"pin": [" x ", 7]}], "b": "é sk-0123456789abcdef.", "c": "task-0123456789abcdef cpk_a"});
        hider.value(&mut event, false);
        let expected =
            json!({"a": [{"pin": [HIDDEN, HIDDEN]}], "b": "é [hidden].", "c": "task-0123456789abcdef cpk_a"});
        assert_eq!(event, expected);
        assert_eq!(hider.text(r"%3Dsk-0123456789abcdef\nsk-0123456789abcdef"), r"%3D[hidden]\n[hidden]");
        assert_eq!(hider.found, ["x", "sk-0123456789abcdef"].map(Sha256::of).into());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_key_is_found_and_hidden_whatever_surrounds_it(
            before in "(cpk_|sk-|[a=é ]){0,4}", key in "cp[kt]_[A-Za-z0-9_-]{43}", after in "(cpk_|[a=é ]){0,4}",
        ) {
            let mut hider = Hider { fields: &[], found: BTreeSet::new() };
            let text = format!("{before}{key}{after}");
            let mut event = json!({&text: [&text]});
            hider.value(&mut event, false);
            prop_assert!(!event.to_string().contains(&key[4..20]));
            prop_assert!(hider.found.contains(&Sha256::of(key)));
        }
    }
}
