//! Taking the agent's secrets out of what a server says, since some echo a request.

use secrecy::{ExposeSecret as _, SecretString};

use crate::Secrets;

/// A shorter value occurs in ordinary text, which replacing it would wreck.
const MIN_SECRET_BYTES: usize = 6;
const MASK: &str = "[secret]";

pub(super) struct Scrubber {
    spellings: Vec<SecretString>,
}

impl Scrubber {
    pub fn new(secrets: &Secrets) -> Self {
        // Of `Bearer abc`, a server may repeat the token alone.
        let values = secrets.values().map(|secret| secret.expose_secret().trim()).flat_map(|value| {
            let token = ["Bearer ", "Basic "].iter().find_map(|scheme| value.strip_prefix(scheme));
            [value].into_iter().chain(token)
        });
        let mut spellings: Vec<_> =
            values.filter(|value| value.len() >= MIN_SECRET_BYTES).flat_map(spell).collect();
        // The longest first, in case one holds another.
        spellings.sort_by(|left, right| (right.len(), right).cmp(&(left.len(), left)));
        spellings.dedup();
        Self { spellings: spellings.into_iter().map(SecretString::from).collect() }
    }

    /// A host that comes from a secret URL is a secret too.
    pub fn host(&self, host: &str) -> String {
        let authority = format!("://{host}");
        let is_secret = self.spellings.iter().any(|spelling| spelling.expose_secret().contains(&authority));
        if is_secret { MASK.to_owned() } else { self.scrub(host.to_owned()) }
    }

    pub fn scrub(&self, mut text: String) -> String {
        for spelling in self.spellings.iter().map(|spelling| spelling.expose_secret()) {
            if text.contains(spelling) {
                text = text.replace(spelling, MASK);
            }
        }
        text
    }
}

/// As it is, and as a host, a query and JSON write it.
fn spell(value: &str) -> [String; 5] {
    let quoted = serde_json::Value::from(value).to_string();
    let json = &quoted[1..quoted.len() - 1];
    let query = url::form_urlencoded::byte_serialize(value.as_bytes()).collect();
    [value.to_owned(), value.to_lowercase(), query, json.to_owned(), json.replace('/', "\\/")]
}
