//! Making what Python libraries say fit for a caller or a log.

use crate::finding::first_chars;
use crate::scrub::Scrubber;
use crate::{Secrets, screen};

const WITHHELD: &str = "[withheld]";
const MAX_CHARS: usize = 1000;

pub(super) struct Redactor(Scrubber);

impl Redactor {
    pub fn new(secrets: &Secrets) -> Self {
        Self(Scrubber::new(secrets))
    }

    /// One short line, without the agent's secrets, and without URLs, paths and internal addresses.
    pub fn clean(&self, text: &str) -> String {
        // The control character takes its whole word with it.
        let text = self.0.replace(text.to_owned(), 1, "\0");
        let words = first_chars(&text, 2 * MAX_CHARS).split_whitespace().map(|word| {
            let is_place = word.contains('/') || word.contains("host=") || word.contains("127.0.0.1");
            if is_place || word.contains(char::is_control) || screen::is_sensitive(word) {
                WITHHELD
            } else {
                word
            }
        });
        let line = words.collect::<Vec<_>>().join(" ");
        // Some secrets are known only by the word before them.
        if screen::is_sensitive(&line) { WITHHELD.into() } else { first_chars(&line, MAX_CHARS).into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cause_stays_and_secrets_and_places_go() {
        let values = ["open sesame&1", "line one\nline two"];
        let redactor = Redactor::new(&values.map(|value| (value.to_owned(), value.into())).into());
        for (said, shown) in [
            ("Error building\n  Component: bad value", "Error building Component: bad value"),
            ("bad key 'open sesame&1' given", "bad key [withheld] given"),
            ("sent open+sesame%261", "sent [withheld]"),
            ("got 'line one\\nline two'", "got [withheld]"),
            ("403 for https://example.com/a?b=c", "403 for [withheld]"),
            ("Pool(host='example.com', port=1) to 10.1.2.3:80", "[withheld] port=1) to [withheld]"),
            ("File \"/srv/data/bridge.py\", line 3", "File [withheld] line 3"),
        ] {
            assert_eq!(redactor.clean(said), shown);
        }
        assert_eq!(redactor.clean(&"é ".repeat(9000)).chars().count(), MAX_CHARS);
    }
}
