//! Putting an event's values into an action, where they stay data.
//!
//! A template is split once, before any value is in it. A value then fills a segment of the path or a
//! part of one JSON value, and is never read as a template, a route or JSON.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::intake::{DEEPEST, is_deeper};
use crate::error::{Error, Result};
use crate::http::Action;

pub const LARGEST_BODY: usize = 64 << 10;
const IN_A_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const SHELLS: [&str; 7] = ["sh", "bash", "dash", "ash", "zsh", "ksh", "fish"];

/// Gives an expression's value, or says why not.
pub type Evaluate<'a> = &'a dyn Fn(&str) -> Result<Value, String>;

#[derive(Debug, PartialEq)]
enum Part<'a> {
    Text(&'a str),
    Expression(&'a str),
}

fn split(mut rest: &str) -> Result<Vec<Part<'_>>, String> {
    let mut parts = Vec::new();
    while let Some((text, after)) = rest.split_once("{{") {
        let end = end_of_expression(after).ok_or("has a {{ that no }} closes")?;
        parts.extend([Part::Text(text), Part::Expression(after[..end].trim())]);
        rest = &after[end + 2..];
    }
    parts.push(Part::Text(rest));
    parts.retain(|part| *part != Part::Text(""));
    Ok(parts)
}

/// The first `}}` that is in no string and in no object.
fn end_of_expression(text: &str) -> Option<usize> {
    let (mut quote, mut is_escaped, mut depth) = (None, false, 0usize);
    for (index, character) in text.char_indices() {
        match (quote, character) {
            _ if is_escaped => is_escaped = false,
            (Some(_), '\\') => is_escaped = true,
            (Some(open), _) if open == character => quote = None,
            (Some(_), _) => {}
            (None, '"' | '\'') => quote = Some(character),
            (None, '{') => depth += 1,
            (None, '}') if depth == 0 && text[index..].starts_with("}}") => return Some(index),
            (None, '}') => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    None
}

fn join(parts: &[Part<'_>], show: &dyn Fn(&str) -> Result<String, String>) -> Result<String, String> {
    let mut text = String::new();
    for part in parts {
        match part {
            Part::Text(literal) => text += literal,
            Part::Expression(expression) => text += &show(expression)?,
        }
        if text.len() > LARGEST_BODY {
            return Err("is larger than 64 KiB".into());
        }
    }
    Ok(text)
}

fn fill_path(template: &str, evaluate: Evaluate<'_>) -> Result<String> {
    let segment = |expression: &str| match evaluate(expression)? {
        Value::String(text) if !text.is_empty() => Ok(utf8_percent_encode(&text, IN_A_SEGMENT).to_string()),
        Value::Number(number) if !number.is_f64() => Ok(number.to_string()),
        _ => Err(format!("`{expression}` must be a whole number, or text that is not empty")),
    };
    split(template).and_then(|parts| join(&parts, &segment)).map_err(|why| Error::invalid("action.path", why))
}

/// A string that is one expression and nothing else takes that value's type. Names are never filled.
pub fn fill_body(template: &Value, field: &str, evaluate: Evaluate<'_>) -> Result<Value> {
    let mut body = template.clone();
    fill_within(&mut body, field, evaluate, &mut 0)?;
    if body.to_string().len() > LARGEST_BODY || is_deeper(&body, DEEPEST + 16) {
        return Err(Error::invalid(field, "is larger than 64 KiB, or nested too deeply"));
    }
    Ok(body)
}

fn fill_within(value: &mut Value, field: &str, evaluate: Evaluate<'_>, size: &mut usize) -> Result<()> {
    let as_text = |expression: &str| match evaluate(expression)? {
        Value::String(text) => Ok(text),
        other => Ok(other.to_string()),
    };
    match value {
        // A playbook is code, and its braces are Ansible's.
        Value::String(_) if field == "action.body.playbook" => {}
        Value::String(text) => {
            let filled = split(text).and_then(|parts| match parts.as_slice() {
                [Part::Expression(expression)] => evaluate(expression),
                parts => join(parts, &as_text).map(Value::from),
            });
            *value = filled.map_err(|why| Error::invalid(field, why))?;
            *size += value.to_string().len();
        }
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                fill_within(item, &format!("{field}[{index}]"), evaluate, size)?;
            }
        }
        Value::Object(fields) => {
            for (name, inner) in fields {
                fill_within(inner, &format!("{field}.{name:.100}"), evaluate, size)?;
            }
        }
        _ => {}
    }
    if *size > LARGEST_BODY {
        Err(Error::invalid(field, "makes the body larger than 64 KiB"))
    } else {
        Ok(())
    }
}

/// The action with some id for each value in its path, which shows its route and the right that it needs.
pub fn sample(action: &Action) -> Action {
    let path = fill_path(action.path(), &|_| Ok("0".into())).unwrap_or_default();
    action.with(path, action.body().cloned())
}

pub fn fill(action: &Action, evaluate: Evaluate<'_>) -> Result<Action> {
    let body =
        action.body().map(|body| fill_body(&body.clone().into(), "action.body", evaluate)).transpose()?;
    Ok(action.with(fill_path(action.path(), evaluate)?, body.and_then(|body| body.as_object().cloned())))
}

/// Refuses an action that a value has turned into no command, or into another.
pub fn check_route(template: &Action, filled: &Action) -> Result<()> {
    if filled.declared_path().is_some_and(|route| sample(template).declared_path() == Some(route)) {
        return Ok(());
    }
    Err(Error::invalid("action.path", "a value from the event is no id"))
}

/// Refuses a job or a process whose code an event would choose.
pub fn check_code(action: &Action) -> Result<()> {
    if !matches!(sample(action).declared_path(), Some("/jobs" | "/processes" | "/processes/{id}")) {
        return Ok(());
    }
    for (name, value) in action.body().into_iter().flatten().filter(|(_, it)| it.to_string().contains("{{")) {
        let is_in_tag = |text: &str| text.split("{{").next().is_some_and(|start| start.contains([':', '@']));
        let objection = match (name.as_str(), value.as_str()) {
            ("environment" | "variables", Some(_)) => "an event may give values here, but not names",
            ("image", Some(text)) if !is_in_tag(text) => "an event may give the tag, but not the image",
            (
                "containerOptions" | "secretEnvironment" | "workingDirectory" | "playbookArtifactId"
                | "playbookFile",
                _,
            ) => "takes no template",
            _ if name.starts_with("collection") => "takes no template",
            _ => continue,
        };
        return Err(Error::invalid(&format!("action.body.{name}"), objection));
    }
    check_command(action)
}

fn check_command(action: &Action) -> Result<()> {
    let command = action.body().and_then(|body| body.get("command")).unwrap_or(&Value::Null);
    let is_templated = |value: &Value| value.as_str().is_some_and(|text| text.contains("{{"));
    if is_templated(command) || is_templated(&command[0]) {
        return Err(Error::invalid(
            "action.body.command",
            "an event may give arguments, but not the program",
        ));
    }
    let words: Vec<_> =
        command.as_array().into_iter().flatten().map(|it| it.as_str().unwrap_or_default()).collect();
    let is_shell = |word: &str| SHELLS.contains(&word.rsplit('/').next().unwrap_or_default());
    let takes_script = |word: &str| word.starts_with('-') && !word.starts_with("--") && word.contains('c');
    let after_shell = words.iter().enumerate().skip_while(|(_, word)| !is_shell(word));
    match after_shell.skip_while(|(_, word)| !takes_script(word)).find(|(_, word)| !word.starts_with('-')) {
        Some((index, script)) if script.contains("{{") => Err(Error::invalid(
            &format!("action.body.command[{index}]"),
            "a shell would run the event's text; put the value in `environment`, and write \"$NAME\" here",
        )),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn action(path: &str, body: Value) -> Action {
        serde_json::from_value(json!({"method": "POST", "path": path, "body": body})).unwrap()
    }

    #[test]
    fn braces_in_strings_and_objects_do_not_end_an_expression() {
        let parts = split(r#"a{{ {"x": {"y": '}}\''}} }}b{{c}}"#).unwrap();
        let expression = Part::Expression(r#"{"x": {"y": '}}\''}}"#);
        assert_eq!(parts, [Part::Text("a"), expression, Part::Text("b"), Part::Expression("c")]);
        assert!(split("{{ 'a }}").is_err());
    }

    #[test]
    fn an_event_gives_a_shell_arguments_and_never_its_script() {
        let check = |command| check_command(&action("/jobs", json!({"command": command}))).is_ok();
        assert!(check(json!(["sh", "-c", "echo \"$1\"", "sh", "{{ event.x }}"])));
        assert!(check(json!(["grep", "-c", "{{ event.x }}"])));
        assert!(!check(json!(["sudo", "/bin/bash", "-ec", "--", "echo {{ event.x }}"])));
        assert!(!check(json!(["{{ event.x }}"])) && !check(json!("{{ event.x }}")));
    }

    #[test]
    fn an_event_gives_values_and_never_names_or_code() {
        let check = |body| check_code(&action("/jobs", body)).is_ok();
        assert!(check(
            json!({"environment": {"A": "{{ event.a }}"}, "image": "example.com/a:{{ event.tag }}"})
        ));
        for field in ["environment", "variables", "image", "containerOptions", "playbookArtifactId"] {
            assert!(!check(json!({field: "{{ event.x }}"})), "{field}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_text_stays_one_value(text in r#"(\{\{|\}\}|[a/:?&%.#"\\é ]){1,8}"#) {
            let template = action("/keys/{{ x }}:revoke", json!({"a": "{{ x }}", "b": ["<{{ x }}>"], "playbook": "{{ x }}"}));
            let filled = fill(&template, &|_| Ok(text.clone().into())).unwrap();
            let expected = json!({"a": text, "b": [format!("<{text}>")], "playbook": "{{ x }}"});
            prop_assert_eq!(filled.body(), expected.as_object());
            prop_assert_eq!(check_route(&template, &filled).is_ok(), pult_api::selector::is_id(&text));
        }
    }
}
