//! What the queries of usage and of activity share.

use std::ops::Range;

use axum::body::Body;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse as _, Response};
use pult_api::time::Time;

use crate::error::{Error, Result};
use crate::http::Request;

pub const FORMAT: &str = "`json`, the default, or `csv` for every match as a file.";

pub fn time(request: &Request, name: &str) -> Result<Option<Time>> {
    request.parameter_with(name, |text| {
        // In a query, the plus sign of an offset that was not escaped arrives as a space.
        let time = text.replace(' ', "+").parse::<Time>();
        time.or_else(|error| format!("{text}T00:00:00Z").parse().map_err(|_| error))
    })
}

pub fn range(from: Time, to: Time) -> Result<Range<Time>> {
    if from > to { Err(Error::invalid("from", "must not be later than to")) } else { Ok(from..to) }
}

/// The filters `key`, `owner`, `model` and `agent`.
pub fn names(request: &Request) -> [Option<String>; 4] {
    ["key", "owner", "model", "agent"].map(|name| request.parameter(name).map(str::to_owned))
}

pub fn wants_csv(request: &Request) -> Result<bool> {
    match request.parameter("format") {
        None | Some("json") => Ok(false),
        Some("csv") => Ok(true),
        Some(_) => Err(Error::invalid("format", "expected json or csv")),
    }
}

pub fn csv_answer(name: &str, body: Body) -> Response {
    let disposition = format!("attachment; filename=\"{name}.csv\"");
    ([(CONTENT_TYPE, pult_api::csv::CONTENT_TYPE), (CONTENT_DISPOSITION, &*disposition)], body)
        .into_response()
}
