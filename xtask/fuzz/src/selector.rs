//! Label selectors.

use pult_api::resource::Labels;
use pult_api::selector::{Selector, is_label_name, is_label_value};

use crate::{Target, bytes_of};

pub const TARGET: Target = Target {
    name: "selector",
    check,
    seeds: || bytes_of(&["team=search", " pult.dev/артефакт = a=b ,, empty=", &"a=b,".repeat(64)]),
    words: "=|,|!=| |\t|\u{a0}|\u{85}|/|я|a=b,",
};

fn check(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    if let Some((name, value)) = text.split_once('=')
        && is_label_name(name)
        && is_label_value(value)
    {
        let selector: Selector = text.parse().expect("a valid label cannot be selected");
        assert_eq!(selector.terms(), [(name.to_owned(), value.to_owned())]);
    }

    let Ok(selector) = text.parse::<Selector>() else { return false };
    assert_eq!(selector.to_string().parse::<Selector>().ok().as_ref(), Some(&selector));
    // A term that got lost would select too much.
    assert_eq!(selector.terms().len(), text.split(',').filter(|term| !term.trim().is_empty()).count());

    let mut labels: Labels = selector.terms().iter().cloned().collect();
    assert!(labels.keys().all(|name| is_label_name(name)));
    if selector.matches(&labels) {
        assert!(labels.pop_first().is_none() || !selector.matches(&labels), "a missing label still matches");
    } else {
        assert!(labels.len() < selector.terms().len(), "a selector does not match its own labels");
    }
    true
}
