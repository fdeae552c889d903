//! A request, and what becomes of it at a redirect.

use std::time::Duration;

use reqwest::header::{ACCEPT, ACCEPT_LANGUAGE, CONTENT_TYPE, HeaderMap, USER_AGENT};
use reqwest::{Method, StatusCode};
use url::Url;

use super::{MAX_URL_BYTES, OutsideError};

#[derive(Clone)]
pub(crate) struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Option<Vec<u8>>,
    pub timeout: Duration,
    pub follow_redirects: bool,
}

/// Without a scheme, it is https.
pub(crate) fn parse_url(text: &str) -> Result<Url, OutsideError> {
    let text = text.trim();
    if text.len() > MAX_URL_BYTES {
        return Err(OutsideError::BadUrl);
    }
    let has_scheme = text.split_once("://").is_some_and(|(scheme, _)| !scheme.contains(['/', '?', '#']));
    let url = if has_scheme { Url::parse(text) } else { Url::parse(&format!("https://{text}")) };
    url.ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or(OutsideError::BadUrl)
}

impl Request {
    pub fn get(url: Url, headers: HeaderMap, timeout: Duration) -> Self {
        Self { method: Method::GET, url, headers, body: None, timeout, follow_redirects: true }
    }

    /// Aims it at `url`. Any header may be a credential, so only a few harmless ones change origin.
    pub fn move_to(&mut self, url: Url) {
        if !self.trusts(&url) {
            let harmless = [USER_AGENT, ACCEPT, ACCEPT_LANGUAGE].into_iter().filter_map(|name| {
                let value = self.headers.get(&name).filter(|value| !value.is_sensitive())?;
                Some((name, value.clone()))
            });
            self.headers = harmless.collect();
        }
        self.url = url;
    }

    pub(super) fn redirect(&mut self, status: StatusCode, location: &str) -> Result<(), OutsideError> {
        let url = self.url.join(location).map_err(|_| OutsideError::BadUrl)?;
        if matches!((status.as_u16(), &self.method), (303, _) | (301 | 302, &Method::POST)) {
            (self.method, self.body) = (Method::GET, None);
            self.headers.remove(CONTENT_TYPE);
        }
        if self.body.is_some() && !self.trusts(&url) {
            return Err(OutsideError::BodyRedirected);
        }
        self.move_to(url);
        Ok(())
    }

    /// The same origin, or its upgrade to https on the default ports.
    fn trusts(&self, next: &Url) -> bool {
        let upgraded = next.scheme() == "https" && self.url.port().is_none() && next.port().is_none();
        self.url.origin() == next.origin() || (upgraded && self.url.host() == next.host())
    }
}
