//! Taking the agent's secrets out of what a server says, since some echo a request.

use secrecy::{ExposeSecret as _, SecretString};

use crate::Secrets;

/// A shorter value occurs in ordinary text, which replacing it would wreck.
const MIN_SECRET_BYTES: usize = 6;
/// For a value in a secret query, most of which are plain settings.
const MIN_KEY_BYTES: usize = 12;
const MASK: &str = "[secret]";

pub(super) struct Scrubber {
    spellings: Vec<SecretString>,
}

impl Scrubber {
    pub fn new(secrets: &Secrets) -> Self {
        let values = secrets.values().flat_map(|secret| with_parts(secret.expose_secret().trim()));
        let mut spellings: Vec<_> =
            values.filter(|value| value.len() >= MIN_SECRET_BYTES).flat_map(|value| spell(&value)).collect();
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

/// A server may repeat only the token of `Bearer abc`, or the key within a URL or a query.
fn with_parts(value: &str) -> Vec<String> {
    let token = ["Bearer ", "Basic "].iter().find_map(|scheme| value.strip_prefix(scheme));
    let url = url::Url::parse(value).ok();
    let query = url.as_ref().map_or(Some(value), url::Url::query).unwrap_or_default();
    let keys = url::form_urlencoded::parse(query.as_bytes()).map(|(_, key)| key.into_owned());
    let password = url.as_ref().and_then(url::Url::password);
    let whole = [Some(value), token, password, url.as_ref().map(url::Url::as_str)];
    whole
        .into_iter()
        .flatten()
        .map(str::to_owned)
        .chain(keys.filter(|key| key.len() >= MIN_KEY_BYTES))
        .collect()
}

/// As it is, and as a host, a query and JSON write it.
fn spell(value: &str) -> [String; 5] {
    let quoted = serde_json::Value::from(value).to_string();
    let json = &quoted[1..quoted.len() - 1];
    let query = url::form_urlencoded::byte_serialize(value.as_bytes()).collect();
    [value.to_owned(), value.to_lowercase(), query, json.to_owned(), json.replace('/', "\\/")]
}
