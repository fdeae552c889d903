//! Numbers, times and names as people read them.

use std::time::Duration;

use maud::{Markup, html};
use pult_api::time::Time;
use serde_json::Value;

/// The API's messages start in lower case, have no full stop, and put commands between backticks.
pub fn sentence(message: &str) -> String {
    let starts_with_a_name =
        message.split(' ').next().is_some_and(|word| !word.chars().all(char::is_lowercase));
    let text = if starts_with_a_name { message.into() } else { capitalized(message) };
    let is_paired = text.matches('`').count().is_multiple_of(2);
    let mut quotes = ['“', '”'].into_iter().cycle();
    let text: String =
        text.chars().filter_map(|it| if it == '`' && is_paired { quotes.next() } else { Some(it) }).collect();
    if text.ends_with(['.', '?', '!']) { text } else { text + "." }
}

fn capitalized(text: &str) -> String {
    let mut characters = text.chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).collect()
}

/// `requestsPerMinute`, `retry_wait` or `my-keys`, as a title.
pub fn words(name: &str) -> String {
    let mut spaced = String::new();
    for character in name.chars() {
        match character {
            '_' | '-' => spaced.push(' '),
            _ if character.is_uppercase() => spaced.extend([' '].into_iter().chain(character.to_lowercase())),
            _ => spaced.push(character),
        }
    }
    let acronyms = ["api", "cidr", "guid", "mac", "mtu", "sasl", "ssh", "tls", "url", "vlan"];
    let spell = |word: &str| if acronyms.contains(&word) { word.to_uppercase() } else { word.into() };
    capitalized(&spaced.split_whitespace().map(spell).collect::<Vec<_>>().join(" "))
}

pub fn count(number: u64) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// Prices have no currency. A small cost keeps its first digits.
pub fn money(amount: f64) -> String {
    if amount > 0.0 && amount < 0.1 {
        let places = (1.0 - amount.log10().floor()).min(12.0) as usize;
        return format!("{amount:.places$}");
    }
    let cents = (amount * 100.0).round() as u64;
    format!("{}.{:02}", count(cents / 100), cents % 100)
}

pub fn duration(span: Duration) -> String {
    match span.as_secs() {
        0 => format!("{} ms", span.as_millis()),
        1..10 => format!("{:.1} s", span.as_secs_f64()),
        seconds @ 10..60 => format!("{seconds} s"),
        seconds @ 60..3600 => format!("{} min", seconds / 60),
        seconds @ 3600..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

/// How far it is from now, with the moment itself on hover.
pub fn time(at: Time) -> Markup {
    let now = Time::now();
    let text = match (now.since(at), at.since(now)) {
        (ago, ahead) if ago.max(ahead).as_secs() < 10 => "just now".into(),
        (ago, Duration::ZERO) => format!("{} ago", duration(ago)),
        (_, ahead) => format!("in {}", duration(ahead)),
    };
    html! { time datetime=(at) title=(at) { (text) } }
}

/// Any field of a resource, on one line.
pub fn value(field: &Value) -> Markup {
    match field {
        Value::Null => html! { span.muted { "–" } },
        Value::Bool(yes) => html! { (if *yes { "Yes" } else { "No" }) },
        Value::Number(number) => html! { (number.as_u64().map_or_else(|| number.to_string(), count)) },
        Value::String(text) if text.is_empty() => value(&Value::Null),
        Value::String(text) => text.parse().map_or_else(|_| html! { (text) }, time),
        Value::Array(items) if items.is_empty() => value(&Value::Null),
        Value::Array(items) => html! { span.chips { @for item in items { span.chip { (value(item)) } } } },
        Value::Object(fields) => match (fields.get("type"), fields.get("id")) {
            _ if fields.is_empty() => value(&Value::Null),
            (Some(Value::String(category)), Some(Value::String(id))) => {
                html! { span.muted { (category) ":" } (id) }
            }
            _ => html! {
                span.chips {
                    @for (name, item) in fields.iter().filter(|(_, item)| !item.is_null()) {
                        span.chip { span.muted { (name) " " } (value(item)) }
                    }
                }
            },
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_numbers_read_as_people_write_them() {
        assert_eq!(
            ["requestsPerMinute", "retry_wait", "KeyPolicy"].map(words),
            ["Requests per minute", "Retry wait", "Key policy"]
        );
        assert_eq!([0, 999, 1_234_567].map(count), ["0", "999", "1,234,567"]);
        assert_eq!(
            [0.0, 0.000_009_1, 0.05, 0.999, 1234.5].map(money),
            ["0.00", "0.0000091", "0.050", "1.00", "1,234.50"]
        );
        assert_eq!([words("apiVersion"), sentence("run `pult me`")], ["API version", "Run “pult me”."]);
        assert_eq!(["it failed", "keys/a is gone"].map(sentence), ["It failed.", "keys/a is gone."]);
    }
}
