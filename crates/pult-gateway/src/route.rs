//! What the head of a request asks for.

use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderValue, Method};
use percent_encoding::percent_decode_str;
use pult_telemetry::Arrival;

use crate::fault::Fault;
use crate::operation::{Dialect, Operation};

const ANTHROPIC_VERSION: &str = "anthropic-version";
const ANTHROPIC_BETA: &str = "anthropic-beta";

pub enum Route {
    Call(CallHead),
    /// The list, or the one with this name.
    Models(Option<String>),
    /// What the provider with this id offers. The control plane asks this on an admin's behalf.
    ProviderModels(String),
}

/// All that a call keeps of its head.
pub struct CallHead {
    pub operation: Operation,
    pub arrival: Arrival,
    /// Only where the body may be a form.
    pub content_type: Option<HeaderValue>,
    /// They choose features of Anthropic's protocol, and go to providers that speak it.
    pub anthropic_headers: Vec<(&'static str, HeaderValue)>,
    pub is_beta: bool,
}

impl Route {
    pub fn of(head: &Parts) -> (Dialect, Result<Self, Fault>) {
        let path = head.uri.path().strip_prefix("/v1").unwrap_or_default();
        let path = path.strip_suffix('/').unwrap_or(path);
        if let Some(operation) = Operation::at(path) {
            return (operation.dialect(), CallHead::of(head, operation).map(Self::Call));
        }
        let is_anthropic = head.headers.contains_key(ANTHROPIC_VERSION);
        (if is_anthropic { Dialect::Anthropic } else { Dialect::Openai }, Self::listing(head, path))
    }

    fn listing(head: &Parts, path: &str) -> Result<Self, Fault> {
        let decode = |name: &str| percent_decode_str(name).decode_utf8_lossy().into_owned();
        let route = if path == "/models" {
            Self::Models(None)
        } else if let Some(name) = path.strip_prefix("/models/") {
            Self::Models(Some(decode(name)))
        } else if let Some(id) = path.strip_prefix("/providers/").and_then(|it| it.strip_suffix("/models")) {
            Self::ProviderModels(decode(id))
        } else {
            return Err(Fault::no_route(head.uri.path()));
        };
        if head.method == Method::GET { Ok(route) } else { Err(Fault::wrong_method(Method::GET)) }
    }
}

impl CallHead {
    fn of(head: &Parts, operation: Operation) -> Result<Self, Fault> {
        if head.method != Method::POST {
            return Err(Fault::wrong_method(Method::POST));
        }
        if head.headers.get(CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
            return Err(Fault::compressed_body());
        }
        let mut call = Self {
            operation,
            arrival: Arrival::now(&head.headers),
            content_type: operation.takes_files().then(|| head.headers.get(CONTENT_TYPE).cloned()).flatten(),
            anthropic_headers: Vec::new(),
            is_beta: false,
        };
        if operation.dialect() == Dialect::Anthropic {
            for name in [ANTHROPIC_VERSION, ANTHROPIC_BETA] {
                let values = head.headers.get_all(name).iter();
                call.anthropic_headers.extend(values.map(|value| (name, value.clone())));
            }
            call.is_beta = head.uri.query().is_some_and(|query| query.split('&').any(|it| it == "beta=true"));
        }
        Ok(call)
    }
}
