//! Taking the agent's secrets out of errors, and out of what a server says, since some echo a request.

use secrecy::{ExposeSecret as _, SecretString};

use crate::Secrets;

/// A shorter value occurs in ordinary text, which replacing it would wreck.
const MIN_SECRET_BYTES: usize = 6;
/// For a value in a secret query, most of which are plain settings.
const MIN_KEY_BYTES: usize = 12;
const MASK: &str = "[secret]";

pub(crate) struct Scrubber {
    spellings: Vec<SecretString>,
}

impl Scrubber {
    pub fn new(secrets: &Secrets) -> Self {
        let values = secrets.values().flat_map(|secret| with_parts(secret.expose_secret().trim()));
        let mut spellings: Vec<_> =
            values.filter(|value| !value.is_empty()).flat_map(|value| spell(&value)).collect();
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

    /// For data, where a very short secret is left alone.
    pub fn scrub(&self, text: String) -> String {
        self.replace(text, MIN_SECRET_BYTES, MASK)
    }

    /// For an error or a log, where no secret is too short.
    pub fn scrub_error(&self, text: String) -> String {
        self.replace(text, 1, MASK)
    }

    pub fn replace(&self, mut text: String, min_bytes: usize, mask: &str) -> String {
        let spellings = self.spellings.iter().map(|spelling| spelling.expose_secret());
        for spelling in spellings.take_while(|spelling| spelling.len() >= min_bytes) {
            if text.contains(spelling) {
                text = text.replace(spelling, mask);
            }
        }
        text
    }
}

/// A server may repeat only the token of `Bearer abc`, or the key within a URL or a query.
/// A log is read line by line.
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
        .chain(value.lines().map(str::trim))
        .map(str::to_owned)
        .chain(keys.filter(|key| key.len() >= MIN_KEY_BYTES))
        .collect()
}

/// As it is, and as a host, a query, a path, JSON and Python write it.
fn spell(value: &str) -> [String; 7] {
    let quoted = serde_json::Value::from(value).to_string();
    let json = &quoted[1..quoted.len() - 1];
    let query: String = url::form_urlencoded::byte_serialize(value.as_bytes()).collect();
    let (path, python) = (query.replace('+', "%20"), value.replace('\\', "\\\\"));
    [value.to_owned(), value.to_lowercase(), query, path, json.to_owned(), json.replace('/', "\\/"), python]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Caller;

    #[tokio::test]
    async fn errors_and_answers_lose_the_same_spellings() {
        let mut services = Caller::start().await.services;
        let values = [r#"Open "a/b\c"#, "Bearer abcdefgh", "line one\nline two", "4711"];
        services.secrets = values.map(|value| (value.to_owned(), value.into())).into();
        let scrubber = Scrubber::new(&services.secrets);
        for said in [
            r#"open "a/b\c"#,
            r#"Open \"a\/b\\c"#,
            r#"Open "a/b\\c"#,
            "Open+%22a%2Fb%5Cc",
            "Open%20%22a%2Fb%5Cc",
            "abcdefgh",
            "line two",
        ] {
            assert_eq!(
                [scrubber.scrub(said.into()), services.without_secrets(said.into())],
                [MASK; 2],
                "{said}"
            );
        }
        assert_eq!([scrubber.scrub("4711".into()), services.without_secrets("4711".into())], ["4711", MASK]);
    }
}
