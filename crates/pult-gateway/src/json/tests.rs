use proptest::prelude::*;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::*;

/// Any JSON value, with strings rich in what could be mistaken for structure.
pub fn any_json() -> impl Strategy<Value = Value> {
    const TEXT: &str = r#"["\\a{}\[\],:é😀 \n]{0,40}"#;
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        (-1e300..1e300).prop_map(Value::from),
        TEXT.prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 24, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((TEXT, inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

fn scan(json: &[u8], max_depth: usize) -> Result<(), Invalid> {
    let mut scanner = Scanner::new(json, max_depth);
    scanner.value().and_then(|_| scanner.end())
}

#[test]
fn depth_is_limited_exactly_and_costs_no_stack() {
    let nested = |depth: usize| ["[".repeat(depth), "]".repeat(depth)].concat().into_bytes();
    assert_eq!(scan(&nested(128), 128), Ok(()));
    assert_eq!(scan(&nested(129), 128), Err(Invalid::TooDeep { limit: 128, at: 128 }));
    assert_eq!(scan(&nested(200_000), usize::MAX), Ok(()));
}

#[test]
fn an_error_names_its_place() {
    let error = scan(br#"{"a": 1,}"#, 8).unwrap_err();
    assert_eq!(error.to_string(), "is not valid JSON: expected a name in double quotes at byte 8");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default()
    })]

    #[test]
    fn members_are_those_that_serde_json_sees(first in any_json(), second in any_json(), pretty: bool) {
        let object = serde_json::json!({"a\\\"": first, "b": second});
        let json = if pretty { format!(" {object:#}\r\n") } else { object.to_string() };
        let (mut scanner, mut found) = (Scanner::new(json.as_bytes(), 16), serde_json::Map::new());
        scanner.object(|scanner, name| {
            let value = serde_json::from_str(&json[scanner.value()?]).unwrap();
            found.insert(serde_json::from_slice(name).unwrap(), value);
            Ok::<_, Invalid>(())
        })?;
        scanner.end()?;
        prop_assert_eq!(Value::from(found), object);
    }

    #[test]
    fn a_long_string_ends_where_it_was_written_to(text in r#"(a{0,40}\\{0,1}"?){0,12}\\?"#) {
        let string = Value::from(text).to_string();
        let json = format!(r#"[{string},"\"{:64}"]"#, "");
        prop_assert_eq!(strings::end_of(json.as_bytes(), 1), Some(1 + string.len()));
    }

    #[test]
    fn damaged_json_is_judged_as_serde_json_judges_it(
        value in any_json(),
        at: prop::sample::Index,
        removed in 0..3usize,
        inserted in r#"["\\{}\[\],:0-9eE.+\- tn/]{0,2}"#,
    ) {
        let mut json = value.to_string().into_bytes();
        let at = at.index(json.len());
        json.splice(at..json.len().min(at + removed), inserted.bytes());
        match serde_json::from_slice::<IgnoredAny>(&json) {
            Ok(_) => prop_assert_eq!(scan(&json, 16), Ok(())),
            // The inside of a string is not the scanner's to judge.
            Err(error) if error.to_string().contains("escape") => _ = scan(&json, 16),
            Err(error) => prop_assert!(scan(&json, 16).is_err(), "{error}"),
        }
    }
}
