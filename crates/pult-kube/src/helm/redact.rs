//! Keeping secrets and addresses out of what helm and the cluster say.

use std::cmp::Reverse;
use std::net::{IpAddr, SocketAddr};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::Value;

const LONGEST_MESSAGE: usize = 1500;
/// A shorter line of a secret, such as a brace, gives nothing away.
const SHORTEST_LINE: usize = 4;

#[derive(Default)]
pub struct Redactor {
    /// Longest first, so that no part of a long one is left over by a short one.
    secrets: Vec<String>,
    hosts: Vec<String>,
}

impl Redactor {
    pub const HIDDEN: &str = "(hidden)";

    /// As it is, quoted, in base64, and line by line.
    pub fn add_secret(&mut self, secret: &str) {
        let quoted = Value::from(secret).to_string();
        let lines = secret.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_LINE);
        self.secrets.extend(lines.chain([secret, &quoted[1..quoted.len() - 1]]).map(String::from));
        self.secrets.extend([secret.replace('\'', "\\'"), BASE64_STANDARD.encode(secret)]);
        self.secrets.retain(|form| !form.is_empty());
        self.secrets.sort_by(|one, other| (Reverse(one.len()), one).cmp(&(Reverse(other.len()), other)));
        self.secrets.dedup();
    }

    pub fn add_host(&mut self, host: &str) {
        self.hosts.push(host.into());
    }

    pub fn without_secrets(&self, text: &str) -> String {
        // No secret holds a NUL, so none can match what stands in for another.
        let marked = self.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "\0"));
        marked.replace('\0', Self::HIDDEN)
    }

    /// One line of bounded length, for a status, an error or a log.
    pub fn message(&self, text: &str) -> String {
        let (text, mut words, mut previous) = (self.without_secrets(text), Vec::new(), "");
        for word in
            text.split(|it: char| it.is_whitespace() || it.is_control()).filter(|word| !word.is_empty())
        {
            words.push(if previous == "lookup" || self.is_address(word) { "(address)" } else { word });
            previous = word;
        }
        format!("{:.LONGEST_MESSAGE$}", words.join(" "))
    }

    fn is_address(&self, word: &str) -> bool {
        let is_numeric = |part: &str| part.parse::<SocketAddr>().is_ok() || part.parse::<IpAddr>().is_ok();
        word.contains("://")
            || self.hosts.iter().any(|host| word.contains(host))
            || word.trim_matches(['"', '\'', ',', ':', '(', ')']).split("->").any(is_numeric)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_of_a_secret_and_no_address_is_left() {
        let mut redactor = Redactor::default();
        for secret in ["hid", "p\"w'd", "first line\nsecond line"] {
            redactor.add_secret(secret);
        }
        redactor.add_host("charts.example");
        for (said, shown) in [
            ("got hid, aGlk and \"p\\\"w'd\"", "got (hidden), (hidden) and \"(hidden)\""),
            ("at '/a': 'p\"w\\'d' is short", "at '/a': '(hidden)' is short"),
            ("key: |\n    first line\n    second line", "key: | (hidden) (hidden)"),
            (
                "Get \"https://api.example/v\": dial tcp 10.0.0.1:443: no",
                "Get (address) dial tcp (address) no",
            ),
            ("lookup api.example on [::1]:53: no", "lookup (address) on (address) no"),
            ("charts.example/web:1.0.0: not found in 1.2.3", "(address) not found in 1.2.3"),
        ] {
            assert_eq!(redactor.message(said), shown);
        }
    }
}
