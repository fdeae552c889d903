//! From a verified token's claims to a person and their groups.

use std::time::Duration;

use pult_api::time::Time;
use serde_json::Value;

use super::{OidcSettings, SignInError, refused};

const MOST_GROUPS: usize = 256;

#[derive(Debug)]
pub struct Person {
    pub id: String,
    pub groups: Vec<String>,
    pub expires_at: Time,
}

pub fn person(claims: &Value, settings: &OidcSettings) -> Result<Person, SignInError> {
    // A back-channel logout token has an ID token's issuer, audience and subject.
    if claims.get("events").is_some() {
        return Err(refused("reports an event, and signs nobody in"));
    }
    let subject = &settings.subject_claim;
    let id = find(claims, subject)
        .and_then(name)
        .ok_or_else(|| refused(format!("has no `{subject}` claim of one line and at most 256 characters")))?;
    // Some issuers write the flag as text.
    if subject == "email" && claims["email_verified"] != true && claims["email_verified"] != "true" {
        return Err(refused("does not say that its email address is verified"));
    }
    let seconds = claims["exp"].as_f64().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let expires_at = Time::default() + seconds.ok_or_else(|| refused("has no valid `exp` claim"))?;
    Ok(Person { id, groups: groups(claims, &settings.groups_claim)?, expires_at })
}

fn groups(claims: &Value, path: &str) -> Result<Vec<String>, SignInError> {
    let listed = match find(claims, path) {
        None | Some(Value::Null) => &[],
        Some(Value::Array(several)) => several.as_slice(),
        Some(one) => std::slice::from_ref(one),
    };
    if listed.len() > MOST_GROUPS {
        return Err(refused(format!("names more than {MOST_GROUPS} groups; have the issuer send fewer")));
    }
    let names: Option<Vec<_>> = listed.iter().filter(|group| *group != "").map(name).collect();
    let mut names = names.ok_or_else(|| {
        refused(format!("has a `{path}` claim that is not names of one line and at most 256 characters"))
    })?;
    names.sort_unstable();
    names.dedup();
    Ok(names)
}

/// Dots lead into objects. A name may also hold dots itself, as `https://example.com/groups` does.
fn find<'a>(claims: &'a Value, path: &str) -> Option<&'a Value> {
    claims.get(path).or_else(|| {
        path.match_indices('.').find_map(|(dot, _)| find(claims.get(&path[..dot])?, &path[dot + 1..]))
    })
}

fn name(value: &Value) -> Option<String> {
    let text = value.as_str()?;
    let fits = !text.trim().is_empty() && text.chars().count() <= 256 && !text.chars().any(char::is_control);
    fits.then(|| text.into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn groups_are_a_name_or_a_list_of_names() {
        let read = |value: Value| groups(&json!({"groups": value}), "groups").ok();
        assert_eq!(read(json!("a b")), Some(vec!["a b".into()]));
        assert_eq!(read(json!(["b", "", "a", "b"])), Some(vec!["a".into(), "b".into()]));
        assert_eq!(read(Value::Null), Some(vec![]));
        for wrong in [json!(7), json!([["a"]]), json!({"a": 1}), json!(["a\nb"]), json!(vec!["a"; 257])] {
            assert_eq!(read(wrong), None);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_path_finds_its_claim_whatever_dots_the_names_hold(names in prop::collection::vec("[aя./]{1,4}", 1..4)) {
            let claims = names.iter().rev().fold(json!("found"), |inner, name| json!({name: inner}));
            let path = names.join(".");
            prop_assert_eq!(find(&claims, &path), Some(&json!("found")));
            prop_assert_eq!(find(&claims, &(path + ".x")), None);
        }
    }
}
