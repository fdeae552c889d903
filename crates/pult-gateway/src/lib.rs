//! The model gateway: everything under `/v1`.
//!
//! A call runs in the task of its caller's connection from end to end, upstream included. So when
//! the caller hangs up, dropping that one future closes the upstream connection and settles the
//! call's tab, and a caller who reads slowly holds its upstream back.

mod body;
mod call;
mod echo;
mod fault;
mod headers;
mod json;
mod openai;
mod redact;
mod sse;
mod tab;
mod targets;
mod upstream;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use pult_api::secret::Sha256;
use pult_net::TlsError;
use pult_replica::{Credential, Grant, KeyGrant, Replica, Standing, View};

pub use crate::body::GatewayBody;
use crate::fault::Fault;
use crate::headers::RequestId;
use crate::openai::Operation;
use crate::targets::Directory;
use crate::upstream::Trust;

#[derive(Clone, Debug)]
pub struct GatewaySettings {
    pub max_body_bytes: usize,
    pub max_json_depth: usize,
    /// A PEM file with authorities to trust besides the system's.
    pub upstream_ca: Option<PathBuf>,
    /// The longest wait for a plain answer, and for each event of a stream.
    pub upstream_timeout: Duration,
}

impl Default for GatewaySettings {
    fn default() -> Self {
        Self {
            max_body_bytes: 64 << 20,
            max_json_depth: 128,
            upstream_ca: None,
            upstream_timeout: Duration::from_secs(600),
        }
    }
}

pub struct Gateway {
    replica: Arc<Replica>,
    settings: GatewaySettings,
    directory: Directory,
    responses: ResponseCounters,
}

impl Gateway {
    pub fn new(replica: Arc<Replica>, settings: GatewaySettings) -> Result<Arc<Self>, TlsError> {
        let directory = Directory::new(Trust::new(settings.upstream_ca.as_deref())?);
        Ok(Arc::new(Self { replica, settings, directory, responses: ResponseCounters::new() }))
    }

    pub async fn handle(self: Arc<Self>, request: Request<Incoming>) -> Response<GatewayBody> {
        let (route, secret, mut headers, body) = {
            let (mut head, body) = request.into_parts();
            let (route, secret) = (Route::of(&head), pult_replica::presented_secret(&head.headers));
            // None of the caller's headers goes further. The answer reuses their map.
            head.headers.clear();
            (route, secret, head.headers, body)
        };
        let id = RequestId::next();
        let outcome = match self.with_key(secret, |_, _, _| route) {
            Ok(Route::Call(operation)) => self.call(operation, secret, body, &id).await,
            Ok(Route::Models(name)) => self.with_key(secret, |view, _, key| {
                openai::describe_models(
                    &self.directory.targets(view.catalog()),
                    view.catalog(),
                    key,
                    name.as_deref(),
                )
            }),
            Err(fault) => {
                pult_net::discard_body(body);
                Err(fault)
            }
        };
        let reply = outcome.unwrap_or_else(|fault| fault.into_reply(&mut headers));
        headers::describe(&mut headers, &reply, &id);
        self.responses.count(reply.status);

        let mut response = Response::new(reply.body);
        *response.status_mut() = reply.status;
        *response.headers_mut() = headers;
        response
    }

    /// Runs `decide` on the current snapshot, if that accepts the secret as a key.
    fn with_key<T>(
        &self,
        secret: Option<Sha256>,
        decide: impl FnOnce(&View<'_>, &Credential, &KeyGrant) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let view = self.replica.view().ok_or_else(Fault::no_lease)?;
        let credential = view.credential(&secret.ok_or_else(Fault::no_key)?).ok_or_else(Fault::bad_key)?;
        match credential.grant() {
            Grant::Key(key) => decide(&view, credential, key),
            Grant::Token { .. } => Err(Fault::bad_key()),
        }
    }
}

enum Route {
    Call(Operation),
    /// The list, or the one with this name.
    Models(Option<String>),
}

impl Route {
    fn of(head: &http::request::Parts) -> Result<Self, Fault> {
        let path = head.uri.path().strip_prefix("/v1").unwrap_or_default();
        let path = path.strip_suffix('/').unwrap_or(path);
        let (route, method) = if let Some(operation) = Operation::at(path) {
            (Self::Call(operation), Method::POST)
        } else if path == "/models" {
            (Self::Models(None), Method::GET)
        } else if let Some(name) = path.strip_prefix("/models/") {
            (
                Self::Models(Some(percent_encoding::percent_decode_str(name).decode_utf8_lossy().into())),
                Method::GET,
            )
        } else {
            return Err(Fault::no_route(head.uri.path()));
        };
        if head.method != method {
            return Err(Fault::wrong_method(method));
        }
        match head.headers.get(http::header::CONTENT_ENCODING) {
            Some(encoding) if encoding != "identity" => Err(Fault::compressed_body()),
            _ => Ok(route),
        }
    }
}

/// An answer, before it has its headers.
struct Reply {
    status: StatusCode,
    body: GatewayBody,
    /// The caller's allowances, if the request was held against them.
    standing: Option<Standing>,
}

impl Reply {
    fn ok(body: impl Into<GatewayBody>, standing: Option<Standing>) -> Self {
        Self { status: StatusCode::OK, body: body.into(), standing }
    }
}

struct ResponseCounters(Vec<(StatusCode, metrics::Counter)>);

impl ResponseCounters {
    /// Every status that the gateway answers with, the most frequent first.
    const STATUSES: [u16; 13] = [200, 429, 400, 401, 404, 405, 408, 413, 415, 422, 502, 503, 504];

    fn new() -> Self {
        let statuses = Self::STATUSES.into_iter().filter_map(|status| StatusCode::from_u16(status).ok());
        let counter = |status: StatusCode| {
            (
                status,
                metrics::counter!("pult_gateway_responses_total", "status" => status.as_str().to_owned()),
            )
        };
        Self(statuses.map(counter).collect())
    }

    fn count(&self, status: StatusCode) {
        if let Some((_, counter)) = self.0.iter().find(|(counted, _)| *counted == status) {
            counter.increment(1);
        }
    }
}
