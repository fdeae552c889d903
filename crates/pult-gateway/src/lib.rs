//! The model gateway: everything under `/v1`.
//!
//! A call runs in the task of its caller's connection from end to end, upstream included. So when
//! the caller hangs up, dropping that one future closes the upstream connection and settles the
//! call's tab, and a caller who reads slowly holds its upstream back.

mod answer;
mod body;
mod call;
mod echo;
mod exchange;
mod fault;
mod headers;
mod json;
mod models;
mod operation;
mod outgoing;
mod port;
mod request;
mod route;
mod stream;
mod tab;
mod upload;

/// For the fuzzer.
#[doc(hidden)]
pub mod parsers {
    pub use crate::answer::Findings;
    pub use crate::json::{Invalid, Scanner};
    pub use crate::operation::Operation;
    pub use crate::request::{Content, Request};
    pub use crate::stream::sse::{Event, Splitter, write as write_event};
}

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use pult_api::secret::Sha256;
use pult_replica::{Credential, Grant, KeyGrant, Replica, Standing, View};
use pult_upstream::{Directory, SetupError};

pub use crate::body::GatewayBody;
use crate::fault::Fault;
use crate::headers::RequestId;
pub use crate::port::Port;
use crate::route::Route;
use crate::upload::Uploads;

#[derive(Clone)]
pub struct GatewaySettings {
    pub max_body_bytes: usize,
    pub max_json_depth: usize,
    /// A PEM file with authorities to trust besides the system's.
    pub upstream_ca: Option<PathBuf>,
    /// The URL of an HTTP proxy through which providers are reached.
    pub upstream_proxy: Option<String>,
    /// Hosts that are reached directly all the same.
    pub upstream_no_proxy: Vec<String>,
    /// For an answer's start and for a pause within it, unless a route or a provider says otherwise.
    pub upstream_timeout: Duration,
    /// What the control plane in the same process shows, to ask a provider for its models.
    pub control_plane_pass: Option<Sha256>,
}

impl Default for GatewaySettings {
    fn default() -> Self {
        Self {
            max_body_bytes: 64 << 20,
            max_json_depth: 128,
            upstream_ca: None,
            upstream_proxy: None,
            upstream_no_proxy: Vec::new(),
            upstream_timeout: Duration::from_secs(600),
            control_plane_pass: None,
        }
    }
}

pub struct Gateway {
    replica: Arc<Replica>,
    settings: GatewaySettings,
    directory: Arc<Directory>,
    uploads: Uploads,
    responses: ResponseCounters,
}

impl Gateway {
    pub fn new(replica: Arc<Replica>, settings: GatewaySettings) -> Result<Arc<Self>, SetupError> {
        let upstream = pult_upstream::Settings {
            ca: settings.upstream_ca.clone(),
            proxy: settings.upstream_proxy.as_deref().map(Into::into),
            no_proxy: settings.upstream_no_proxy.clone(),
            timeout: settings.upstream_timeout,
        };
        let directory = Directory::new(&replica, &upstream)?;
        let uploads = Uploads::new(settings.max_body_bytes);
        Ok(Arc::new(Self { replica, settings, directory, uploads, responses: ResponseCounters::new() }))
    }

    async fn handle(self: Arc<Self>, request: Request<Incoming>) -> Response<GatewayBody> {
        let ((dialect, route), secret, mut headers, body) = {
            let (mut head, body) = request.into_parts();
            let (route, secret) = (Route::of(&head), pult_replica::presented_secret(&head.headers));
            // The answer reuses the map of the caller's headers.
            head.headers.clear();
            (route, secret, head.headers, body)
        };
        let id = RequestId::next();
        // A caller without a key learns nothing else, and has none of its body read.
        let route = match route {
            Ok(Route::ProviderModels(_)) => route,
            _ => self.with_key(secret, |_, _, _| route),
        };
        let outcome = match route {
            Ok(Route::Call(ref head)) => self.call(head, secret, body, &id).await,
            Ok(Route::Models(name)) => self.describe_models(secret, dialect, name.as_deref()),
            Ok(Route::ProviderModels(provider)) => {
                Box::pin(self.list_provider_models(secret, &provider)).await
            }
            Err(fault) => {
                pult_net::discard_body(body);
                Err(fault)
            }
        };
        let reply = outcome.unwrap_or_else(|fault| fault.into_reply(&mut headers, dialect, &id));
        headers::describe(&mut headers, &reply, dialect, &id);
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
            Grant::Token { .. } | Grant::User { .. } => Err(Fault::bad_key()),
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
