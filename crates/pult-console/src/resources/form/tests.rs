use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::Draft;
use super::draft::difference;
use crate::resources::shape::{Schemas, Shape, Slot};

/// One field of each shape.
fn slots() -> Vec<Slot> {
    let texts = json!({"type": "string"});
    let schemas = Schemas(json!({
        "Row": {"type": "object", "required": ["id"], "properties": {"id": texts, "weight": {"type": "integer"}}},
        "ThingDocument": {"properties": {
            "name": texts,
            "amount": {"type": ["number", "null"]},
            "on": {"type": "boolean"},
            "at": {"type": ["string", "null"], "format": "date-time"},
            "mode": {"oneOf": [{"enum": ["a", "b"]}, {"const": "c"}]},
            "ids": {"type": ["array", "null"], "items": texts},
            "labels": {"type": "object", "additionalProperties": texts},
            "one": {"anyOf": [{"$ref": "#/Row"}, {"type": "null"}]},
            "rows": {"type": "array", "items": {"$ref": "#/Row"}},
            "odd": {"type": "array", "items": {"type": "integer"}},
        }},
    }));
    let kind = json!({
        "kind": "Thing", "collection": "things", "namespaced": false, "singleton": false, "deletable": true, "columns": [],
    });
    schemas.document(&serde_json::from_value(kind).unwrap())
}

fn document(text: &'static str, fraction: &'static str) -> impl Strategy<Value = Value> {
    use prop::collection::{btree_map, vec};
    use prop::option::of;
    let row = move || (text, any::<u64>()).prop_map(|(id, weight)| json!({"id": id, "weight": weight}));
    let amount = "(0|[1-9][0-9]{0,2})(\\.[0-9]{0,11}[1-9])?".prop_map(|text| text.parse::<Value>().unwrap());
    let at = ("20[3-9]1-0[1-9]-1[0-9]T1[0-9]:[0-5]0:[0-5]0", fraction)
        .prop_map(|(at, rest)| format!("{at}{rest}Z"));
    let scalars = (text, of(amount), any::<bool>(), of(at), "[abc]");
    let others =
        (of(vec(text, 0..3)), btree_map("[a-c]", text, 0..3), of(row()), vec(row(), 0..3), vec(0..9, 0..3));
    (scalars, others).prop_map(|((name, amount, on, at, mode), (ids, labels, one, rows, odd))| {
        json!({
            "name": name, "amount": amount, "on": on, "at": at, "mode": mode,
            "ids": ids, "labels": labels, "one": one, "rows": rows, "odd": odd,
        })
    })
}

/// A browser sends every line break as CRLF.
fn sent_back(document: &Value) -> Draft {
    let (slots, mut pairs) = (slots(), Vec::new());
    let shown = Draft::of(&slots, document);
    for slot in &slots {
        pairs.extend(shown.within(&slot.name).map(|(name, text)| (name.clone(), text.replace('\n', "\r\n"))));
    }
    pairs.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect()
}

const TIDY: &str = "[a-zé<\"=]([a-z ,=]{0,4}[a-z])?";

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn an_untouched_form_gives_an_empty_patch(document in document("[a é=\r\n\t\\x00]{0,6}", "(\\.[0-9]{3})?")) {
        prop_assert_eq!(sent_back(&document).patch(&slots(), &document), Ok(serde_json::Map::new()));
    }

    #[test]
    fn a_patch_is_exactly_what_was_changed(before in document(TIDY, ""), after in document(TIDY, "")) {
        let patch = Value::Object(sent_back(&after).patch(&slots(), &before).unwrap());
        let mut merged = before.clone();
        json_patch::merge(&mut merged, &patch);
        prop_assert_eq!(difference(&merged, &after), None);
        for (name, value) in before.as_object().unwrap() {
            prop_assert_eq!(patch.get(name).is_some(), *value != after[name], "{}", name);
        }
    }
}

#[test]
fn a_number_keeps_its_digits_or_is_refused() {
    let read = |name, text| Draft::from_iter([(name, text)]).patch(&slots(), &Value::Null);
    assert_eq!(Draft::of(&slots(), &json!({"amount": 1e-7})).get("amount"), "0.0000001");
    assert_eq!(read("amount", " 0.150").unwrap()["amount"], 0.15);
    for (name, text) in [
        ("amount", "1234567.123456789012"),
        ("amount", "1,5"),
        ("amount", "NaN"),
        ("one.weight", "1.5"),
        ("labels", "team"),
        ("at", "soon"),
        ("odd", "[1,"),
    ] {
        assert_eq!(read(name, text).unwrap_err()[0].field, name, "{text}");
    }
}

#[test]
fn rows_move_up_and_an_unknown_shape_is_json() {
    let rows = |ids: &[&str]| json!({"rows": ids.iter().map(|id| json!({"id": id})).collect::<Value>()});
    let mut draft = Draft::of(&slots(), &rows(&["a", "b", "c"]));
    assert_eq!([draft.remove_row("rows[3]"), draft.remove_row("rows[0]")], [None, Some(())]);
    assert_eq!(draft, Draft::of(&slots(), &rows(&["b", "c"])));
    assert_eq!(slots().pop().unwrap().shape, Shape::Json);
}
