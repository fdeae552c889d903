//! The headers of an answer. Of an upstream's, only the type of a file reaches a caller.

use std::time::Duration;

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderMap, HeaderName, HeaderValue};
use pult_api::activity;
use pult_api::time::Time;
use pult_replica::Ticket;
use smallvec::SmallVec;

use crate::Reply;
use crate::body::Kind;
use crate::operation::{Dialect, Operation};

static REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
/// For requests and then for tokens: the limit, what remains, and when all is back.
static RATE_LIMITS: [[HeaderName; 3]; 2] = [
    [
        HeaderName::from_static("x-ratelimit-limit-requests"),
        HeaderName::from_static("x-ratelimit-remaining-requests"),
        HeaderName::from_static("x-ratelimit-reset-requests"),
    ],
    [
        HeaderName::from_static("x-ratelimit-limit-tokens"),
        HeaderName::from_static("x-ratelimit-remaining-tokens"),
        HeaderName::from_static("x-ratelimit-reset-tokens"),
    ],
];

/// Names a request to its caller and to its upstream.
#[derive(Clone, Copy)]
pub struct RequestId {
    id: activity::RequestId,
    text: [u8; 36],
}

impl RequestId {
    pub fn next() -> Self {
        let id = activity::RequestId::next();
        Self { id, text: id.to_ascii() }
    }

    pub const fn ticket(&self, operation: Operation) -> Ticket {
        Ticket { id: self.id, operation: operation.path() }
    }

    pub const fn as_bytes(&self) -> &[u8] {
        &self.text
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.text).unwrap_or_default()
    }
}

pub(crate) fn describe(headers: &mut HeaderMap, reply: &Reply, dialect: Dialect, id: &RequestId) {
    match reply.body.kind() {
        Kind::Json => _ = headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json")),
        Kind::Events => {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
            headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
            // Without it, an nginx in front holds events back.
            headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
        }
        Kind::File(content_type) => {
            headers.insert(CONTENT_TYPE, content_type.clone());
            headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        }
    }
    if dialect == Dialect::Anthropic {
        describe_for_anthropic(headers, reply, id);
    }

    // The values share one allocation.
    let (mut text, mut ends) = (Vec::with_capacity(128), SmallVec::<[_; 8]>::new());
    text.extend_from_slice(&id.text);
    ends.push((&REQUEST_ID, text.len()));
    let gauges = reply.standing.iter().flat_map(|standing| [&standing.requests, &standing.tokens]);
    for (gauge, [limit, remaining, reset]) in gauges.zip(&RATE_LIMITS) {
        ends.push((limit, push_number(&mut text, gauge.limit, "")));
        ends.push((remaining, push_number(&mut text, gauge.remaining, "")));
        ends.push((reset, push_duration(&mut text, gauge.reset)));
    }
    let (text, mut start) = (Bytes::from(text), 0);
    for (name, end) in ends {
        if let Ok(value) = HeaderValue::from_maybe_shared(text.slice(start..end)) {
            headers.insert(name, value);
        }
        start = end;
    }
}

/// Beside the others, which a caller may rely on whatever its protocol.
fn describe_for_anthropic(headers: &mut HeaderMap, reply: &Reply, id: &RequestId) {
    const NAMES: [[&str; 3]; 2] = [
        [
            "anthropic-ratelimit-requests-limit",
            "anthropic-ratelimit-requests-remaining",
            "anthropic-ratelimit-requests-reset",
        ],
        [
            "anthropic-ratelimit-tokens-limit",
            "anthropic-ratelimit-tokens-remaining",
            "anthropic-ratelimit-tokens-reset",
        ],
    ];
    let mut insert = |name, text: &str| HeaderValue::from_str(text).map(|value| headers.insert(name, value));
    let _ = insert("request-id", id.as_str());
    let gauges = reply.standing.iter().flat_map(|standing| [&standing.requests, &standing.tokens]);
    for (gauge, [limit, remaining, reset]) in gauges.zip(NAMES) {
        let _ = insert(limit, itoa::Buffer::new().format(gauge.limit));
        let _ = insert(remaining, itoa::Buffer::new().format(gauge.remaining));
        let _ = insert(reset, &(Time::now() + gauge.reset).to_string());
    }
}

/// Returns where the text now ends.
fn push_number(text: &mut Vec<u8>, number: u64, unit: &str) -> usize {
    text.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    text.extend_from_slice(unit.as_bytes());
    text.len()
}

/// In OpenAI's form, such as `20ms`, `6s` or `6m0s`, and rounded up.
fn push_duration(text: &mut Vec<u8>, duration: Duration) -> usize {
    if duration.as_secs() == 0 {
        return push_number(text, duration.subsec_millis().into(), "ms");
    }
    let seconds = duration.as_secs() + u64::from(duration.subsec_nanos() > 0);
    if seconds >= 60 {
        push_number(text, seconds / 60, "m");
    }
    push_number(text, seconds % 60, "s")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_openai_writes_them() {
        for (millis, expected) in
            [(0, "0ms"), (999, "999ms"), (1001, "2s"), (59_001, "1m0s"), (361_000, "6m1s")]
        {
            let mut text = Vec::new();
            push_duration(&mut text, Duration::from_millis(millis));
            assert_eq!(text, expected.as_bytes());
        }
    }
}
