//! API Request: one HTTP request, with JSON in and out.

use std::time::Duration;

use reqwest::Method;
use reqwest::header::{CONTENT_TYPE, HeaderValue, USER_AGENT};
use serde_json::{Value, json};
use url::{Url, form_urlencoded};

use super::{Component, Kind, Outcome};
use crate::fields::Fields;
use crate::finding::FindingKind;
use crate::outside::settings::{Naming, Pairs, timeout};
use crate::outside::{FOR_MODEL, Home, Outside, OutsideError, Request, Response};
use crate::payload::{Payload, Record};
use crate::python;
use crate::run::{Input, Run, Source, StepError};
use crate::tool::{Offer, TOOL_OUTPUT};

pub(super) const KIND: Kind = Kind {
    name: "APIRequest",
    aliases: &[],
    title: "API Request",
    outputs: &["data", TOOL_OUTPUT],
    offers: &[Offer {
        name: "make_api_request",
        output: FOR_MODEL,
        description: "Send an HTTP request to a URL.",
        arguments: &[
            ("url_input", r#"{"default": "", "description": "Where to send it.", "type": "string"}"#),
            // Langflow offers it too, and reads it only in the editor.
            ("curl_input", r#"{"default": "", "description": "Has no effect.", "type": "string"}"#),
        ],
    }],
    read,
};

const METHODS: [Method; 5] = [Method::GET, Method::POST, Method::PATCH, Method::PUT, Method::DELETE];

#[derive(Debug)]
struct ApiRequest {
    method: Method,
    url: Input,
    home: Home,
    query: Input,
    headers: Pairs,
    body: Pairs,
    timeout: Duration,
    follow_redirects: bool,
    show_headers: bool,
}

fn read(fields: &mut Fields<'_, '_>) -> Box<dyn Component> {
    if fields.flag("save_to_file") {
        fields.report(
            FindingKind::Component,
            "save_to_file",
            "writes a local file, which an agent may not; turn it off",
        );
    }
    fields.ignore(&["curl_input"]);
    let method = fields.parsed("method", "GET, POST, PATCH, PUT or DELETE", |name| {
        METHODS
            .into_iter()
            .find(|method| name.as_str().is_some_and(|name| name.eq_ignore_ascii_case(method.as_str())))
    });
    let (url, query) = (fields.input("url_input"), fields.data_input("query_params"));
    let headers = Pairs::read(fields, "headers", Naming::Braced);
    let body = Pairs::read(fields, "body", Naming::Marked);
    let has_secret = headers.has_secret()
        || body.has_secret()
        || matches!(query.source, Source::Variable(_))
        || fields.gets_secret("query_params");
    Box::new(ApiRequest {
        method: method.unwrap_or_default(),
        url,
        home: Home::read(fields, "url_input", has_secret),
        query,
        headers,
        body,
        timeout: timeout(fields, "timeout", 30),
        follow_redirects: fields.flag("follow_redirects"),
        show_headers: fields.flag("include_httpx_metadata"),
    })
}

impl ApiRequest {
    fn request(&self, run: Run<'_>) -> Result<Request, StepError> {
        let url = run.text(&self.url);
        if url.trim().is_empty() {
            return Err(StepError::failed("URL cannot be empty"));
        }
        let url = self.home.admit(run, &url).map_err(StepError::failed)?;
        let url = with_query(url, &run.get(&self.query));

        let mut headers = self.headers.headers(run)?;
        headers.entry(USER_AGENT).or_insert(HeaderValue::from_static("langflow"));
        let body = (self.method != Method::GET).then(|| {
            headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
            Value::from(self.body.json(run)).to_string().into_bytes()
        });
        let (method, timeout, follow_redirects) = (self.method.clone(), self.timeout, self.follow_redirects);
        Ok(Request { method, url, headers, body, timeout, follow_redirects })
    }
}

impl Component for ApiRequest {
    fn run<'a>(&'a self, run: Run<'a>, output: &'a str) -> Outcome<'a> {
        Box::pin(async move {
            let (outside, request) = (&run.services.outside, self.request(run)?);
            let mut report = json!({"source": outside.scrub(request.url.as_str())});
            let sent = header_texts(outside, &request.headers);
            let response = match outside.fetch(request).await {
                Ok(response) => response,
                Err(error @ OutsideError::Refused { .. }) => return Err(StepError::failed(error)),
                // lfx adds the request's headers here, which a model must not see.
                Err(error) => {
                    (report["status_code"], report["error"]) = (500.into(), error.to_string().into());
                    return Ok(Payload::data(report));
                }
            };
            describe(outside, &response, &mut report);
            let parsed = serde_json::from_str::<Value>(&response.text).ok();
            let last = self.show_headers.then(|| Value::from(sent));
            if parsed.is_none() && output == FOR_MODEL {
                return Ok(Payload::text(as_python(&report, &response.text, last.as_ref())));
            }
            report["result"] = parsed.unwrap_or_else(|| response.text.into());
            if let Some(headers) = last {
                report["headers"] = headers;
            }
            // Parsing undoes escapes, under which a secret may have passed.
            let scrubbed = serde_json::from_str(&outside.scrub(report.to_string()));
            Ok(Payload::data(
                scrubbed.map_err(|_| StepError::failed("the answer's JSON is nested too deeply"))?,
            ))
        })
    }
}

/// A parameter replaces those of its name in the URL.
fn with_query(mut url: Url, parameters: &Payload) -> Url {
    let added: Vec<_> = match parameters {
        Payload::Data(data) if !data.is_string() => data
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, value)| (name.clone(), python::text(value)))
            .collect(),
        other => form_urlencoded::parse(other.to_text().as_bytes()).into_owned().collect(),
    };
    if !added.is_empty() {
        let is_kept = |(name, _): &(String, String)| added.iter().all(|(other, _)| other != name);
        let kept: Vec<_> = url.query_pairs().into_owned().filter(is_kept).collect();
        url.query_pairs_mut().clear().extend_pairs(kept).extend_pairs(added);
    }
    url
}

fn describe(outside: &Outside, response: &Response, report: &mut Value) {
    report["status_code"] = response.status.as_u16().into();
    report["response_headers"] = header_texts(outside, &response.headers).into();
    if !response.redirects.is_empty() {
        let hops = response.redirects.iter();
        let hops =
            hops.map(|(status, url)| json!({"url": outside.scrub(url), "status_code": status.as_u16()}));
        report["redirection_history"] = hops.collect();
    }
}

fn header_texts(outside: &Outside, headers: &reqwest::header::HeaderMap) -> Record {
    let text = |value: &HeaderValue| match value.is_sensitive() {
        true => "[secret]".to_owned(),
        false => outside.scrub(String::from_utf8_lossy(value.as_bytes())),
    };
    let joined = |name| headers.get_all(name).iter().map(text).collect::<Vec<_>>().join(", ");
    headers.keys().map(|name| (name.to_string(), joined(name).into())).collect()
}

/// lfx keeps a body that is not JSON as bytes, so its model reads a Python literal.
fn as_python(report: &Value, body: &str, headers: Option<&Value>) -> String {
    let quote = if body.contains('\'') && !body.contains('"') { '"' } else { '\'' };
    let mut text = python::text(report);
    text.pop();
    text.push_str(&format!(", 'result': b{quote}"));
    for byte in body.bytes() {
        match char::from(byte) {
            other @ ('"' | '\'') if other != quote => text.push(other),
            _ => text.extend(byte.escape_ascii().map(char::from)),
        }
    }
    text.push(quote);
    text.extend(headers.map(|headers| format!(", 'headers': {}", python::text(headers))));
    text + "}"
}

#[cfg(test)]
mod tests;
