//! DuckDuckGo's result page, Google News, and any RSS feed.

use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderValue, USER_AGENT};
use url::Url;
use url::form_urlencoded::byte_serialize;

use super::read::{hits, items};
use crate::outside::html::words;
use crate::outside::{Outside, OutsideError, Request, Response, Rows, off_thread, parse_url};

const WEB_ORIGIN: &str = "https://html.duckduckgo.com";
const NEWS_ORIGIN: &str = "https://news.google.com";
const WEB_COLUMNS: &[&str] = &["title", "link", "snippet", "content"];
const FEED_COLUMNS: &[&str] = &["title", "link", "published", "summary"];
const CUT: &str = "... [truncated]";

#[derive(Debug)]
pub(super) struct Search {
    pub language: String,
    pub country: String,
    pub topic: String,
    pub location: String,
    pub timeout: Duration,
    pub max_results: usize,
    /// In characters, for each cell.
    pub max_length: usize,
}

/// An engine that is down gives a row that says so, as in lfx. One that the policy refuses is an error.
type Found = Result<Rows, OutsideError>;

impl Search {
    pub async fn web(&self, outside: &Outside, origin: Option<&str>, query: &str) -> Found {
        let failed = |reason: &str| one_row(WEB_COLUMNS, ["Error", "", reason, ""]);
        let url = format!("{}/html/?q={}&kl=us-en", or(origin, WEB_ORIGIN), encode(query));
        let response = match self.get(outside, &url).await {
            Ok(response) if response.content_type.contains("text/html") && !response.text.is_empty() => {
                response
            }
            Ok(_) => return Ok(failed("No results found")),
            Err(error @ OutsideError::Refused { .. }) => return Err(error),
            Err(error) => return Ok(failed(&error.to_string())),
        };
        let (mut rows, limit) = (Vec::new(), self.max_results);
        for hit in off_thread(move || hits(&response.text, limit)).await {
            let link = target(hit.link);
            let content = match self.get(outside, &link).await {
                Ok(page) => off_thread(move || words(&page.text)).await,
                // The snippet is then all that the model can learn of the page.
                Err(error) => format!("(Failed to fetch: {error}) {}", hit.snippet),
            };
            let whole = [hit.title, link, hit.snippet].map(|cell| outside.scrub(cell));
            rows.push(whole.into_iter().chain([self.cut(outside.scrub(content))]).collect());
        }
        Ok(Rows { columns: if rows.is_empty() { &[] } else { WEB_COLUMNS }, rows })
    }

    pub async fn news(&self, outside: &Outside, origin: Option<&str>, query: &str) -> Found {
        let path = if !self.topic.is_empty() {
            format!("headlines/section/topic/{}?", encode(&self.topic.to_uppercase()))
        } else if !self.location.is_empty() {
            format!("headlines/section/geo/{}?", encode(&self.location))
        } else if !query.is_empty() {
            format!("search?q={}&", encode(query))
        } else {
            return Ok(one_row(FEED_COLUMNS, ["Error", "", "", "No search parameters provided"]));
        };
        let (language, country) = (encode(&self.language), encode(&self.country));
        let edition = format!("{country}:{}", language.split('-').next().unwrap_or_default());
        let url = format!("{}/rss/{path}hl={language}&gl={country}&ceid={edition}", or(origin, NEWS_ORIGIN));
        let found = self.feed(outside, &url, words).await?;
        Ok(if found.rows.is_empty() {
            one_row(FEED_COLUMNS, ["No articles found", "", "", ""])
        } else {
            found
        })
    }

    pub async fn rss(&self, outside: &Outside, url: &str) -> Found {
        if url.is_empty() {
            return Ok(one_row(FEED_COLUMNS, ["Error", "", "", "No RSS URL provided"]));
        }
        self.feed(outside, url, str::to_owned).await
    }

    async fn feed(&self, outside: &Outside, url: &str, prose: fn(&str) -> String) -> Found {
        let failed = |reason: &str| Ok(one_row(FEED_COLUMNS, ["Error", "", "", reason]));
        let response = match self.get(outside, url).await {
            Ok(response) if response.text.trim().is_empty() => return failed("Empty response received"),
            Ok(response) => response,
            Err(error @ OutsideError::Refused { .. }) => return Err(error),
            Err(error) => return failed(&error.to_string()),
        };
        let limit = self.max_results;
        let Some(items) = off_thread(move || items(&response.text, limit, prose)).await else {
            return failed("the answer is not well-formed XML");
        };
        let rows = items.into_iter().map(|item| item.map(|cell| self.cut(outside.scrub(cell))).into());
        Ok(Rows { columns: FEED_COLUMNS, rows: rows.collect() })
    }

    async fn get(&self, outside: &Outside, url: &str) -> Result<Response, OutsideError> {
        let headers = HeaderMap::from_iter([(USER_AGENT, HeaderValue::from_static("langflow"))]);
        outside.fetch(Request::get(parse_url(url)?, headers, self.timeout)).await?.successful()
    }

    fn cut(&self, text: String) -> String {
        if text.chars().nth(self.max_length).is_none() {
            return text;
        }
        let mark = if self.max_length < CUT.len() { "…" } else { CUT };
        text.chars().take(self.max_length.saturating_sub(mark.chars().count())).chain(mark.chars()).collect()
    }
}

fn or<'a>(origin: Option<&'a str>, engine: &'a str) -> &'a str {
    origin.map_or(engine, |origin| origin.trim_end_matches('/'))
}

fn encode(text: &str) -> String {
    byte_serialize(text.as_bytes()).collect()
}

fn one_row(columns: &'static [&'static str], cells: [&str; 4]) -> Rows {
    Rows { columns, rows: vec![cells.map(str::to_owned).into()] }
}

/// DuckDuckGo links to a redirector of its own, with the page's address in `uddg`.
fn target(link: String) -> String {
    let url = Url::parse(WEB_ORIGIN).and_then(|origin| origin.join(&link)).ok();
    let inner = url.as_ref().and_then(|url| url.query_pairs().find(|(name, _)| name == "uddg"));
    inner.map_or(link, |(_, target)| target.into_owned())
}
