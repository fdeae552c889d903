//! Addresses within the management API.

use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use pult_api::API_ROOT;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(crate) fn segment(text: &str) -> impl fmt::Display {
    utf8_percent_encode(text, RESERVED)
}

/// An absolute path with its query. Whatever text goes in stays one segment or one value.
#[derive(Clone, Debug)]
pub struct Link {
    path: String,
    query: String,
}

impl Link {
    pub fn to(collection: &str) -> Self {
        Self { path: API_ROOT.into(), query: String::new() }.join(collection)
    }

    /// A link that the server gave.
    pub fn given(link: &str) -> Self {
        let (path, query) = link.split_once('?').unwrap_or((link, ""));
        // The slash keeps the link from reading as a part of the server's host name.
        Self { path: format!("/{}", path.trim_start_matches('/')), query: query.into() }
    }

    pub fn join(&self, name: &str) -> Self {
        Self { path: format!("{}/{}", self.path, segment(name)), query: self.query.clone() }
    }

    pub fn verb(&self, verb: &str) -> Self {
        Self { path: format!("{}:{verb}", self.path), query: self.query.clone() }
    }

    /// Adds a query parameter, if it has a value.
    pub fn with<'a>(&self, name: &str, value: impl Into<Option<&'a str>>) -> Self {
        let mut link = self.clone();
        if let Some(value) = value.into() {
            form_urlencoded::Serializer::for_suffix(&mut link.query, 0).append_pair(name, value);
        }
        link
    }

    pub fn last_segment(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

impl fmt::Display for Link {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.query.is_empty() { "" } else { "?" };
        write!(formatter, "{}{separator}{}", self.path, self.query)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_within_its_segment_or_value() {
        let link =
            Link::to("keys").with("namespace", "a&b=c").join("x/y?z:w").verb("revoke").with("no", None);
        assert_eq!(link.to_string(), "/control-plane/api/v1/keys/x%2Fy%3Fz%3Aw:revoke?namespace=a%26b%3Dc");
    }

    #[test]
    fn a_given_link_keeps_its_query() {
        let link = Link::given("/operations/op-1?namespace=a").with("wait", "5");
        assert_eq!(link.to_string(), "/operations/op-1?namespace=a&wait=5");
        assert_eq!(link.last_segment(), "op-1");
    }
}
