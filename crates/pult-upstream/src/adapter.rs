//! Where each kind of provider has its APIs, and how it wants its credential.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use pult_api::snapshot::{Adapter, ProviderEntry};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The APIs that Azure's dated form has under a deployment.
const DEPLOYED: [&str; 8] = [
    "/chat/completions",
    "/completions",
    "/embeddings",
    "/audio/speech",
    "/audio/transcriptions",
    "/audio/translations",
    "/images/generations",
    "/images/edits",
];

pub fn escape(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, RESERVED)
}

/// All of the header's line before the credential.
pub const fn credential_prefix(adapter: Adapter) -> &'static str {
    match adapter {
        Adapter::Anthropic => "x-api-key: ",
        Adapter::AzureOpenai => "api-key: ",
        Adapter::Openai | Adapter::Echo => "authorization: Bearer ",
    }
}

/// A header that the provider requires, with its value for a call that brings none.
pub const fn default_header(adapter: Adapter) -> Option<(&'static str, &'static [u8])> {
    match adapter {
        Adapter::Anthropic => Some(("anthropic-version", b"2023-06-01")),
        Adapter::Openai | Adapter::AzureOpenai | Adapter::Echo => None,
    }
}

/// What surrounds an API's path in a request.
pub struct Layout {
    base: String,
    /// `api-version=…`, for Azure's dated form.
    dated: Option<String>,
}

impl Layout {
    /// `path` is that of the provider's endpoint.
    pub fn new(provider: &ProviderEntry, path: &str) -> Self {
        let path = path.trim_end_matches('/');
        let version = provider.api_version.as_deref().map(str::trim);
        let dated = version
            .filter(|version| provider.adapter == Adapter::AzureOpenai && !matches!(*version, "" | "v1"))
            .map(|version| format!("api-version={}", escape(version)));
        let base = match provider.adapter {
            Adapter::Anthropic => format!("{}/v1", without(without(path, "/v1/messages"), "/v1")),
            Adapter::AzureOpenai if dated.is_some() => format!("{}/openai", azure_root(path)),
            Adapter::AzureOpenai => format!("{}/openai/v1", azure_root(path)),
            Adapter::Openai | Adapter::Echo if path.is_empty() => "/v1".into(),
            Adapter::Openai | Adapter::Echo => path.into(),
        };
        Self { base, dated }
    }

    /// The model's part of the path, which is empty unless the provider wants it there.
    pub fn deployment(&self, upstream_model: &str) -> String {
        self.dated.as_ref().map(|_| format!("/deployments/{}", escape(upstream_model))).unwrap_or_default()
    }

    /// The path and the query, in pieces.
    pub fn locate<'a>(&'a self, deployment: &'a str, path: &'a str) -> [&'a str; 5] {
        let Some(version) = &self.dated else { return [&self.base, "", path, "", ""] };
        let (api, joint) = path.split_once('?').map_or((path, "?"), |(api, _)| (api, "&"));
        [&self.base, if DEPLOYED.contains(&api) { deployment } else { "" }, path, joint, version]
    }
}

fn without<'a>(path: &'a str, end: &str) -> &'a str {
    path.strip_suffix(end).unwrap_or(path)
}

/// The portal shows a resource's address, and also those of its APIs and of its deployments.
fn azure_root(path: &str) -> &str {
    let path = path.split_once("/deployments/").map_or(path, |(before, _)| before);
    match path.rsplit_once("/openai/") {
        Some((root, _)) if !path.ends_with("/openai") => root,
        _ => without(without(path, "/v1"), "/openai"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn locate(adapter: Adapter, version: Option<&str>, endpoint: &str, path: &str) -> String {
        let provider = ProviderEntry { adapter, api_version: version.map(Into::into), ..Default::default() };
        let layout = Layout::new(&provider, endpoint);
        layout.locate(&layout.deployment("my gpt/4.1"), path).concat()
    }

    #[test]
    fn base_urls_are_taken_as_people_paste_them() {
        for endpoint in ["/", "/v1", "/v1/"] {
            assert_eq!(locate(Adapter::Openai, None, endpoint, "/embeddings"), "/v1/embeddings");
        }
        assert_eq!(locate(Adapter::Openai, Some("1"), "/api/v3", "/embeddings"), "/api/v3/embeddings");
        for prefix in ["", "/team/a"] {
            for end in ["/", "/v1", "/v1/", "/v1/messages"] {
                let found = locate(Adapter::Anthropic, None, &format!("{prefix}{end}"), "/messages");
                assert_eq!(found, format!("{prefix}/v1/messages"));
            }
            for end in [
                "/",
                "/v1",
                "/openai",
                "/openai/v1/",
                "/openai/responses",
                "/openai/v1/chat/completions",
                "/openai/deployments/openai",
                "/openai/deployments/other/chat/completions",
            ] {
                let found =
                    |version| locate(Adapter::AzureOpenai, version, &format!("{prefix}{end}"), "/models");
                assert_eq!(found(None), format!("{prefix}/openai/v1/models"), "{end}");
                assert_eq!(found(Some("v1")), found(None));
                assert_eq!(
                    found(Some("2024-10-21")),
                    format!("{prefix}/openai/models?api-version=2024-10-21")
                );
            }
        }
    }

    #[test]
    fn the_dated_form_names_the_deployment_except_for_responses() {
        let dated = |path| locate(Adapter::AzureOpenai, Some("a&b"), "/", path);
        assert_eq!(dated("/embeddings"), "/openai/deployments/my%20gpt%2F4.1/embeddings?api-version=a%26b");
        assert_eq!(
            dated("/embeddings?x=1"),
            "/openai/deployments/my%20gpt%2F4.1/embeddings?x=1&api-version=a%26b"
        );
        assert_eq!(dated("/responses"), "/openai/responses?api-version=a%26b");
    }
}
