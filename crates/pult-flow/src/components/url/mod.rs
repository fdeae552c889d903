//! URL: the text of web pages.

mod crawl;

use std::time::Duration;

use reqwest::header::{HeaderValue, USER_AGENT};

use self::crawl::{Crawl, MAX_PAGES};
use super::{Component, Kind, Outcome};
use crate::fields::Fields;
use crate::finding::FindingKind;
use crate::outside::settings::{Naming, Pairs, timeout, unless_off};
use crate::outside::{FOR_MODEL, Home, Request, Rows};
use crate::payload::Payload;
use crate::python;
use crate::run::{Input, Run, StepError};
use crate::tool::{Offer, TOOL_OUTPUT};

pub(super) const KIND: Kind = Kind {
    name: "URLComponent",
    aliases: &["URL"],
    title: "URL",
    outputs: &["page_results", "raw_results", TOOL_OUTPUT],
    offers: &[Offer {
        name: "fetch_content",
        output: FOR_MODEL,
        description: "Get the text of web pages.",
        arguments: &[(
            "urls",
            r#"{"default": "", "description": "The pages' addresses.", "items": {"type": "string"}, "type": "array"}"#,
        )],
    }],
    read,
};

const MAX_DEPTH: usize = 5;

#[derive(Debug)]
struct Pages {
    urls: Vec<Input>,
    home: Home,
    headers: Pairs,
    timeout: Duration,
    follow_redirects: bool,
    crawl: Crawl,
}

fn read(fields: &mut Fields<'_, '_>) -> Box<dyn Component> {
    let format = fields.text("format");
    if format == "Markdown" {
        fields.report(
            FindingKind::Component,
            "format",
            "is Markdown, which pult does not write; choose Text or HTML",
        );
    }
    let edges = fields.edges("urls");
    let headers = Pairs::read(fields, "headers", Naming::Braced);
    Box::new(Pages {
        urls: if edges.is_empty() { vec![fields.data_input("urls")] } else { edges },
        home: Home::read(fields, "urls", headers.has_secret()),
        headers,
        timeout: timeout(fields, "timeout", 30),
        follow_redirects: unless_off(fields, "follow_redirects"),
        crawl: Crawl {
            max_depth: fields.number("max_depth").map_or(1, |depth| depth as usize).min(MAX_DEPTH),
            same_host_only: unless_off(fields, "prevent_outside"),
            keep_html: format == "HTML",
            skip_css: unless_off(fields, "filter_text_html"),
            continue_on_failure: unless_off(fields, "continue_on_failure"),
            check_status: fields.flag("check_response_status"),
        },
    })
}

impl Pages {
    fn urls(&self, run: Run<'_>) -> Vec<String> {
        let texts = |input| match run.get(input) {
            Payload::Data(data) if data.is_null() => Vec::new(),
            Payload::Data(data) if data.is_array() => {
                data.as_array().into_iter().flatten().map(python::text).collect()
            }
            other => vec![other.to_text().to_string()],
        };
        self.urls.iter().flat_map(texts).filter(|url| !url.trim().is_empty()).collect()
    }

    async fn load(&self, run: Run<'_>) -> Result<Rows, StepError> {
        let failed = |cause: &str| StepError::Failed(format!("Error loading documents: {cause}"));
        let urls = self.urls(run);
        if urls.is_empty() {
            return Err(failed("No valid URLs provided."));
        }
        if urls.len() > MAX_PAGES {
            return Err(failed(&format!("there are over {MAX_PAGES} URLs")));
        }
        let mut headers = self.headers.headers(run)?;
        headers.entry(USER_AGENT).or_insert(HeaderValue::from_static("langflow"));
        let start = |url: &String| {
            let request = Request::get(self.home.admit(run, url)?, headers.clone(), self.timeout);
            Ok(Request { follow_redirects: self.follow_redirects, ..request })
        };
        self.crawl.run(&run.services.outside, urls.iter().map(start).collect()).await.map_err(|cause| {
            match cause {
                Some(cause) => failed(&cause.to_string()),
                None => failed("No documents were successfully loaded from any URL"),
            }
        })
    }
}

impl Component for Pages {
    fn run<'a>(&'a self, run: Run<'a>, output: &'a str) -> Outcome<'a> {
        Box::pin(async move {
            let pages = self.load(run).await?;
            if output == "raw_results" {
                return Ok(Payload::text(
                    pages.rows.iter().map(|row| &*row[0]).collect::<Vec<_>>().join("\n\n"),
                ));
            }
            Ok(pages.into_payload(output))
        })
    }
}

#[cfg(test)]
mod tests;
