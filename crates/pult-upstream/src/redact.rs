//! Taking addresses and credentials out of a provider's own words.
//!
//! Callers need to read why a provider rejected their request. It goes word by word and errs on the
//! side of hiding, since providers quote keys in part, or masked, and name hosts behind their own.

use std::net::{IpAddr, SocketAddr};

use secrecy::{ExposeSecret as _, SecretString};

const HIDDEN: &str = "[hidden]";
const MAX_BYTES: usize = 2000;
/// A word that shares this many bytes in a row with the credential is taken to quote it.
const TELLING_RUN: usize = 6;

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
            let tells =
                self.names_address(word) || self.credentials.iter().any(|secret| quotes(word, secret));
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

fn quotes(word: &str, credential: &[u8]) -> bool {
    let (word, run) = (word.as_bytes(), TELLING_RUN.min(credential.len()));
    let holds = |part: &[u8]| memchr::memmem::find(word, part).is_some();
    let masked = || holds(b"**") || holds(b"...") || holds("…".as_bytes());
    let ends = [credential.first_chunk::<3>(), credential.last_chunk::<3>()];
    run > 0
        && (credential.windows(run).any(holds)
            || (masked() && ends.into_iter().flatten().any(|end| holds(end))))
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
            "9Qz81L",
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
    fn a_long_message_is_cut() {
        assert!(clean(&"word ".repeat(10_000)).len() < MAX_BYTES + 10);
    }
}
