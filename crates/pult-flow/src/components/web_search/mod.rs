//! Web Search: the web, the news, or one RSS feed.

mod read;
mod search;

use self::search::Search;
use super::{Component, Kind, Outcome};
use crate::fields::Fields;
use crate::outside::FOR_MODEL;
use crate::outside::settings::timeout;
use crate::run::{Input, Run, StepError};
use crate::tool::{Offer, TOOL_OUTPUT};

pub(super) const KIND: Kind = Kind {
    name: "UnifiedWebSearch",
    aliases: &[],
    title: "Web Search",
    outputs: &["results", TOOL_OUTPUT],
    offers: &[Offer {
        name: "perform_search",
        output: FOR_MODEL,
        description: "Look something up on the web, in the news or in an RSS feed.",
        arguments: &[
            ("search_mode", r#"{"default": "Web", "enum": ["Web", "News", "RSS"], "type": "string"}"#),
            ("query", r#"{"description": "Keywords, or the URL of the feed.", "type": "string"}"#),
        ],
    }],
    read,
};

/// What a setting of 0, for no limit, comes to.
const MAX_RESULTS: usize = 50;
const MAX_LENGTH: usize = 100_000;

#[derive(Debug)]
struct WebSearch {
    mode: Input,
    query: Input,
    search: Search,
}

fn read(fields: &mut Fields<'_, '_>) -> Box<dyn Component> {
    let mut limit = |name, stock, most| match fields.number(name).map_or(stock, |limit| limit as usize) {
        0 => most,
        limit => limit.min(most),
    };
    let (max_results, max_length) =
        (limit("max_results", 5, MAX_RESULTS), limit("max_content_length", 2000, MAX_LENGTH));
    let mut text =
        |name, stock| Some(fields.text(name)).filter(|text| !text.is_empty()).unwrap_or(stock).to_owned();
    let search = Search {
        language: text("hl", "en-US"),
        country: text("gl", "US"),
        topic: text("topic", ""),
        location: text("location", ""),
        timeout: timeout(fields, "timeout", 5),
        max_results,
        max_length,
    };
    Box::new(WebSearch { mode: fields.input("search_mode"), query: fields.input("query"), search })
}

impl Component for WebSearch {
    fn run<'a>(&'a self, run: Run<'a>, output: &'a str) -> Outcome<'a> {
        Box::pin(async move {
            let (outside, origin) = (&run.services.outside, run.services.search_url.as_deref());
            let query = run.text(&self.query);
            let found = match &*run.text(&self.mode) {
                "News" => self.search.news(outside, origin, &query).await,
                "RSS" => self.search.rss(outside, &query).await,
                _ => match query.trim().replace(['<', '>', '"', '\''], "") {
                    query if query.is_empty() => return Err(StepError::failed("Empty search query")),
                    query => self.search.web(outside, origin, &query).await,
                },
            };
            Ok(found.map_err(StepError::failed)?.into_payload(output))
        })
    }
}

#[cfg(test)]
mod tests;
