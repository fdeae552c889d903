//! YAML, and so JSON, read with the line of every field.

use std::collections::HashMap;
use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::{Spanned, UserMessageFormatter};

use super::{Document, Origin};
use crate::failure::Failure;

/// The documents in a file. Each may also be a list of them.
pub fn documents(file: &str, text: &str) -> Result<Vec<Document>, Failure> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        emit_comments: false,
        // Otherwise the id `no` and the label `on` would be booleans.
        strict_booleans: true,
        // A tag such as `!env` would otherwise be dropped, and its argument taken for the value.
        reject_unsupported_tags: true,
        // Many documents that share one anchor are usual here. The limits on size still hold.
        budget: serde_saphyr::budget! {
            max_documents: 1_000_000,
            max_nodes: 20_000_000,
            max_events: 40_000_000,
            enforce_alias_anchor_ratio: false,
        },
    };
    let roots: Vec<Spanned<Node>> =
        serde_saphyr::from_str_multiple_with_options::<Spanned<Node>, _>(text, options)
            .map_err(|error| syntax_error(file, text, &error))?;
    let nodes = roots.into_iter().flat_map(|root| match root.value {
        Node::List(items) => items,
        _ => vec![root],
    });
    nodes.map(|node| document(file, node)).collect()
}

/// One value, from a file that was written for Python's reader: of two equal names, the last counts.
pub fn foreign_yaml(file: &str, text: &str) -> Result<(Value, Origin), Failure> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        emit_comments: false,
        // Only the reader of a setting knows whether `no` is a name.
        strict_booleans: true,
        reject_unsupported_tags: true,
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        budget: serde_saphyr::budget! { enforce_alias_anchor_ratio: false },
    };
    let root: Spanned<Node> = serde_saphyr::from_str_with_options(text, options)
        .map_err(|error| syntax_error(file, text, &error))?;
    let mut origin = Origin { file: file.into(), lines: HashMap::new() };
    Ok((root.value.into_value("", &mut origin.lines), origin))
}

fn document(file: &str, node: Spanned<Node>) -> Result<Document, Failure> {
    let line = node.referenced.line();
    let mut lines = HashMap::from([(String::new(), line)]);
    match node.value.into_value("", &mut lines) {
        Value::Object(fields) => {
            Ok(Document { fields, credential: None, origin: Origin { file: file.into(), lines } })
        }
        _ => Err(Failure::new(format!(
            "{file}:{line}: expected a document, with `kind`, `id` and the kind's fields"
        ))),
    }
}

fn syntax_error(file: &str, text: &str, error: &serde_saphyr::Error) -> Failure {
    use serde_saphyr::MessageFormatter as _;
    let place = error.location().map(|at| format!(":{}:{}", at.line(), at.column())).unwrap_or_default();
    let message = UserMessageFormatter.format_message(error);
    let failure = Failure::new(format!("{file}{place}: {message}"));
    if message.contains("reference to unknown") {
        failure.hint("put a text that starts with * in quotes")
    } else if let Some(hint) = crate::text::no_break_space_hint(text) {
        failure.hint(hint)
    } else {
        failure
    }
}

enum Node {
    Scalar(Value),
    List(Vec<Spanned<Node>>),
    Map(Vec<(Spanned<String>, Node)>),
}

impl Node {
    /// The plain value of the node at `path`. The lines of all that it holds go into `lines`.
    fn into_value(self, path: &str, lines: &mut HashMap<String, u64>) -> Value {
        let mut child = |path: String, line, node: Self| {
            let value = node.into_value(&path, lines);
            lines.insert(path, line);
            value
        };
        match self {
            Self::Scalar(value) => value,
            Self::List(items) => (items.into_iter().enumerate())
                .map(|(index, item)| child(format!("{path}[{index}]"), item.referenced.line(), item.value))
                .collect(),
            Self::Map(entries) => {
                let dot = if path.is_empty() { "" } else { "." };
                (entries.into_iter())
                    .map(|(key, node)| {
                        let value = child(format!("{path}{dot}{}", key.value), key.referenced.line(), node);
                        (key.value, value)
                    })
                    .collect()
            }
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

macro_rules! visit_scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E: de::Error>(self, value: $type) -> Result<Node, E> {
            Ok(Node::Scalar(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a value that JSON can hold")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E: de::Error>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>().map(Node::Map)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;
    use crate::ui::Format;

    fn values(text: &str) -> Value {
        documents("f", text).unwrap().into_iter().map(|document| Value::from(document.fields)).collect()
    }

    #[test]
    fn every_way_to_write_two_documents_reads_the_same() {
        for text in [
            "id: no\nrpm: 6\n---\nid: b\nrpm: 6\n",
            "# tiers\r\n---\r\nid: no\r\nrpm: 6 # a minute\r\n---\r\n---\r\nid: b\r\nrpm: 6\r\n...\r\n",
            "- &first {id: no, rpm: 6}\n- <<: *first\n  id: b\n",
            "[\n\t{\"id\": \"no\", \"rpm\": 6},\n\t{\"id\":\"b\",\"rpm\":6}\n]",
        ] {
            assert_eq!(values(text), json!([{"id": "no", "rpm": 6}, {"id": "b", "rpm": 6}]), "{text}");
        }
        assert_eq!(values(r#"{"name": "\ud83d\ude00\/"}"#), json!([{"name": "😀/"}]));
    }

    #[test]
    fn a_field_is_placed_on_its_line_or_on_the_closest_one_written() {
        let text = "id: a\n---\n# b\nid: b\nprice:\n  input: 1\nmodelIds:\n  - x\n  - y\n";
        let document = documents("f", text).unwrap().remove(1);
        for (field, line) in
            [("", 4), ("tierId", 4), ("price.input", 6), ("price.output", 5), ("modelIds[1]", 9)]
        {
            assert_eq!(document.place(field), format!("f:{line}"), "{field}");
        }
    }

    #[test]
    fn a_mistake_is_refused_with_its_line() {
        for text in
            ["id: a\nid: b\n", "id: a\nx: y: z\n", "id: a\nx: *y\n", "id: a\nx: !env Y\n", "- {}\n- 7\n"]
        {
            let message = documents("f", text).err().expect(text).to_string();
            assert!(message.starts_with("f:2:"), "{text}: {message}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn what_get_prints_reads_back(name in "(.|[ \n#:'\"0-9-]){0,30}", count: i64, price in 0.0..1e6_f64) {
            let document = json!([{"displayName": name, "count": count, "price": {"input": price}}]);
            for format in [Format::Json, Format::Yaml] {
                prop_assert_eq!(&values(&(format.render(&document).unwrap() + "\n")), &document);
            }
        }
    }
}
