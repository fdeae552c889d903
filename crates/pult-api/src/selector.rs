//! Label selectors, and the rules for labels and ids.

use std::fmt;
use std::str::FromStr;

use crate::resource::Labels;

/// Labels under this prefix are written by the system alone.
pub const SYSTEM_LABEL_PREFIX: &str = "pult.dev/";
/// Marks what every installation makes for itself.
pub const OWN_LABEL: &str = "pult.dev/own";

pub const ID_RULE: &str = "must be 1 to 63 of a-z, 0-9, '.', '_' and '-', and not only dots";
pub const LABEL_NAME_RULE: &str = "a label's name must be 1 to 253 letters, digits, '.', '_', '-' or '/'";
pub const LABEL_VALUE_RULE: &str = "a label's value must be at most 253 characters, without commas, control characters or spaces at its ends";

/// Ids stand in paths, where `.` and `..` would be resolved away.
pub fn is_id(text: &str) -> bool {
    text.len() <= 63
        && text.bytes().any(|byte| byte != b'.')
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'_' | b'-'))
}

pub fn is_label_name(text: &str) -> bool {
    (1..=253).contains(&text.chars().count())
        && text.chars().all(|c| c.is_alphanumeric() || "._-/".contains(c))
}

/// Every value that passes can be written in a selector.
pub fn is_label_value(text: &str) -> bool {
    text.chars().count() <= 253 && text.trim() == text && !text.chars().any(|c| c == ',' || c.is_control())
}

/// `k=v,k2=v2`: matches what has every one of these labels.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector(Vec<(String, String)>);

#[derive(Debug, thiserror::Error)]
pub enum InvalidSelector {
    #[error("'{0}' is not of the form name=value")]
    Term(String),
    #[error("a selector has at most {} terms", Selector::MAX_TERMS)]
    TooLong,
}

impl Selector {
    const MAX_TERMS: usize = 64;

    pub fn terms(&self) -> &[(String, String)] {
        &self.0
    }

    /// Narrows it by a label, which is looked up first.
    #[must_use]
    pub fn and(mut self, name: &str, value: &str) -> Self {
        self.0.insert(0, (name.into(), value.into()));
        self
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|(name, value)| labels.get(name) == Some(value))
    }
}

impl FromStr for Selector {
    type Err = InvalidSelector;

    fn from_str(text: &str) -> Result<Self, InvalidSelector> {
        let terms =
            text.split(',').filter(|term| !term.trim().is_empty()).map(|term| match term.split_once('=') {
                Some((name, value)) if is_label_name(name.trim()) => {
                    Ok((name.trim().into(), value.trim().into()))
                }
                _ => Err(InvalidSelector::Term(term.into())),
            });
        let terms: Vec<_> = terms.collect::<Result<_, _>>()?;
        if terms.len() > Self::MAX_TERMS { Err(InvalidSelector::TooLong) } else { Ok(Self(terms)) }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let terms: Vec<_> = self.0.iter().map(|(name, value)| format!("{name}={value}")).collect();
        formatter.write_str(&terms.join(","))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn ids() {
        for id in ["a", "gpt-4.1_mini", &"x".repeat(63)] {
            assert!(is_id(id), "{id}");
        }
        for id in ["", ".", "..", "A", "a/b", "a:b", "é", &"x".repeat(64)] {
            assert!(!is_id(id), "{id}");
        }
    }

    #[test]
    fn operators_that_pult_lacks_are_refused() {
        for text in ["team", "team!=a", "=a", "a=b,c"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_valid_labels_can_be_selected(labels in prop::collection::btree_map("[a-zя./_-]{1,8}", "\\PC{0,8}", 1..4)) {
            let labels: Labels = labels.into_iter().filter(|(_, value)| is_label_value(value)).collect();
            let written = Selector(labels.clone().into_iter().collect());
            let read: Selector = written.to_string().parse().unwrap();
            prop_assert_eq!(&read, &written);
            prop_assert!(read.matches(&labels));
            prop_assert_eq!(read.matches(&Labels::new()), labels.is_empty());
        }
    }
}
