//! Taking addresses and credentials out of a provider's own words.
//!
//! Callers need to read why a provider rejected their request. It goes word by word and errs on the
//! side of hiding, since providers quote keys in part, or masked, and name hosts behind their own.
//!
//! A part of a key is known by its shape, never by comparing it with the key. Providers repeat what a
//! caller sent, so the caller would see which guess gets hidden, and learn the key letter by letter.

use std::net::{IpAddr, SocketAddr};

use secrecy::{ExposeSecret as _, SecretString};

const HIDDEN: &str = "[hidden]";
const MAX_BYTES: usize = 2000;
/// This many letters and digits in a row look like a key.
const RANDOM_RUN: usize = 16;

pub struct Redactor<'a> {
    hosts: Vec<&'a str>,
    credentials: Vec<&'a [u8]>,
}

impl<'a> Redactor<'a> {
    pub fn new(host: Option<&'a str>, credential: Option<&'a SecretString>) -> Self {
        Self { hosts: Vec::new(), credentials: Vec::new() }.and(host, credential)
    }

    pub(crate) fn and(mut self, host: Option<&'a str>, credential: Option<&'a SecretString>) -> Self {
        self.hosts.extend(host);
        self.credentials.extend(credential.map(|secret| secret.expose_secret().trim().as_bytes()));
        self
    }

    pub fn clean(&self, text: &str) -> String {
        let mut cleaned = String::new();
        for piece in text.split_inclusive(char::is_whitespace) {
            let word = piece.trim_end();
            if cleaned.len() + word.len() > MAX_BYTES {
                cleaned.push('…');
                break;
            }
            let holds = |secret: &&[u8]| {
                !secret.is_empty() && memchr::memmem::find(word.as_bytes(), secret).is_some()
            };
            let tells =
                self.names_address(word) || looks_like_key(word) || self.credentials.iter().any(holds);
            cleaned.push_str(if tells { HIDDEN } else { word });
            cleaned.push_str(&piece[word.len()..]);
        }
        cleaned
    }

    fn names_address(&self, word: &str) -> bool {
        let in_address = |character: char| character.is_ascii_alphanumeric() || "-.:".contains(character);
        word.contains("://")
            || self.hosts.iter().any(|host| word.to_lowercase().contains(host))
            || word.split(|character| !in_address(character)).any(is_address)
    }
}

fn looks_like_key(word: &str) -> bool {
    let is_random = |run: &str| run.len() >= RANDOM_RUN && run.contains(|it: char| it.is_ascii_digit());
    let is_masked =
        |mask: &str| word.rsplit_once(mask).is_some_and(|(_, end)| end.starts_with(char::is_alphanumeric));
    word.split(|it: char| !it.is_ascii_alphanumeric()).any(is_random)
        || word.split(|it: char| !it.is_ascii_alphanumeric() && it != '-').any(|it| it.starts_with("sk-"))
        || word.contains("***")
        || ["...", "…"].into_iter().any(is_masked)
}

/// An IP address, or a name with a port.
fn is_address(token: &str) -> bool {
    let token = token.trim_end_matches(['.', ':']);
    let has_port = token.rsplit_once(':').is_some_and(|(name, port)| {
        name.contains(|character: char| character.is_ascii_alphabetic())
            && port.len() > 1
            && port.parse::<u16>().is_ok()
    });
    has_port || token.parse::<IpAddr>().is_ok() || token.parse::<SocketAddr>().is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn clean(text: &str) -> String {
        Redactor::new(Some("llm.corp.example"), Some(&"sk-live-4f9Qz81LmXw7".into())).clean(text)
    }

    #[test]
    fn addresses_and_any_part_of_the_credential_are_hidden() {
        for word in [
            "sk-live-4f9Qz81LmXw7",
            "'Bearer%20sk-live-4f9Qz81LmXw7'.",
            "sk-l**********mXw7",
            "...Xw7",
            "sk-live-4f",
            "key=AIzaSyD4f9Qz81LmXw7",
            "LLM.corp.example.",
            "https://other.example/v1",
            "('192.0.2.7',",
            "host=192.0.2.7:8000",
            "[2001:db8::7]:443",
            "worker-3.internal:8000.",
        ] {
            assert_eq!(clean(&format!("failed at {word}\nagain")), "failed at [hidden]\nagain", "{word}");
        }
    }

    #[test]
    fn an_ordinary_complaint_is_kept() {
        let text = "This model's maximum context length is 4096 tokens. Check messages[0].content: 1.5 > 1 at 12:30...";
        assert_eq!(clean(text), text);
        assert_eq!(Redactor::new(None, None).clean(text), text);
    }

    #[test]
    fn what_is_hidden_tells_nothing_about_the_credential() {
        let guesses = "live-4f9 live-4f8 4f9Qz81L 4f9Qz81M ...Xw7 ...Xw8 sk-live-4 sk-live-5";
        assert_eq!(clean(guesses), Redactor::new(None, Some(&"another".into())).clean(guesses));
    }

    #[test]
    fn a_long_message_is_cut() {
        assert!(clean(&"word ".repeat(10_000)).len() < MAX_BYTES + 10);
    }
}
