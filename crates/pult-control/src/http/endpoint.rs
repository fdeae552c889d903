//! The declaration of one route.

use std::sync::Arc;

use axum::body::Body;
use axum::http::HeaderMap;
use axum::response::Response;
use futures_util::future::BoxFuture;
use pult_api::resource::Accepted;
use pult_api::selector::is_id;
use pult_store::Address;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::Value;

use super::{Command, Confirmation, Request};
use crate::auth::{Caller, Place, Right, Role};
use crate::error::{Error, Result};
use crate::model::{AnyKind, Started};
use crate::plane::{Limits, Plane};

pub type QueryFn = fn(Request) -> BoxFuture<'static, Result<Response>>;
pub type CommandFn = for<'a> fn(&'a mut Command) -> BoxFuture<'a, Result<Started>>;
pub type UploadFn = for<'a> fn(Request, &'a mut Body) -> BoxFuture<'a, Result<Response>>;
pub type SignedFn =
    for<'a> fn(Arc<Plane>, Address, HeaderMap, &'a mut Body) -> BoxFuture<'a, Result<Response>>;
pub type PrepareFn = fn(&mut Request) -> Result<()>;
pub type Shape = Box<dyn Fn(&mut SchemaGenerator) -> Value + Send + Sync>;

/// The one placeholder whose value is no id, and holds a colon.
const DIGEST: &str = "{digest}";

pub enum Handler {
    /// Changes no resource on a client's behalf, and so needs no idempotency key.
    Query(QueryFn),
    /// Runs inside the write path's transaction.
    Command(CommandFn),
    /// Reads raw bytes as they arrive, and sees to its own limit and idempotency.
    Upload(UploadFn),
    /// Takes no token. It checks the request against a secret of the resource that the path names.
    Signed(SignedFn),
}

pub struct Endpoint {
    pub(super) method: String,
    /// Below the API's root. `{id}` names a resource of `kind`; a final `:verb` is literal.
    pub(super) path: String,
    pub(super) right: Right,
    pub(super) handler: Handler,
    pub(super) kind: Option<&'static dyn AnyKind>,
    pub(super) in_namespace: bool,
    pub(super) body_limit: fn(&Limits) -> usize,
    pub(super) prepare: Option<PrepareFn>,
    pub(super) confirmation: Option<Confirmation>,
    /// It needs an idempotency key, and each refusal of it is audited.
    pub(super) is_write: bool,
    pub(super) needs_if_match: bool,
    pub(super) takes_secret: bool,
    pub(super) is_for_replicas: bool,
    pub(super) summary: String,
    pub(super) parameters: Vec<(&'static str, &'static str)>,
    pub(super) body: Option<Shape>,
    pub(super) answer: (u16, Option<Shape>),
    pub(super) answers_bytes: bool,
}

fn shape<T: JsonSchema>() -> Shape {
    Box::new(|generator| generator.subschema_for::<T>().into())
}

impl Endpoint {
    /// `route` is a method and a path: `GET /usage`.
    pub fn query(route: &str, right: Right, handler: QueryFn) -> Self {
        Self::new(route, right, Handler::Query(handler))
    }

    pub fn command(route: &str, right: Right, handler: CommandFn) -> Self {
        Self { is_write: true, ..Self::new(route, right, Handler::Command(handler)) }.answers::<Accepted>(202)
    }

    /// Its handler stores a preview, through [`super::Previewing`].
    pub fn preview(route: &str, right: Right, handler: QueryFn) -> Self {
        Self { is_write: true, ..Self::query(route, right, handler) }
    }

    pub fn upload(route: &str, right: Right, handler: UploadFn) -> Self {
        Self { is_write: true, ..Self::new(route, right, Handler::Upload(handler)) }
    }

    /// Its right is that of those who can set the secret.
    pub fn signed(route: &str, handler: SignedFn) -> Self {
        Self::new(route, Right::Admin, Handler::Signed(handler))
    }

    fn new(route: &str, right: Right, handler: Handler) -> Self {
        let (method, path) = route.split_once(' ').unwrap_or_default();
        Self {
            method: method.into(),
            path: path.into(),
            right,
            handler,
            kind: None,
            in_namespace: false,
            body_limit: |limits| limits.body_bytes,
            prepare: None,
            confirmation: None,
            is_write: false,
            needs_if_match: false,
            takes_secret: false,
            is_for_replicas: false,
            summary: String::new(),
            parameters: Vec::new(),
            body: None,
            answer: (200, None),
            answers_bytes: false,
        }
    }

    pub fn on(self, kind: &'static dyn AnyKind) -> Self {
        Self { kind: Some(kind), in_namespace: kind.about().is_namespaced(), ..self }
    }

    pub fn in_namespace(self) -> Self {
        Self { in_namespace: true, ..self }
    }

    pub fn limited_to(self, body_limit: fn(&Limits) -> usize) -> Self {
        Self { body_limit, ..self }
    }

    /// Slow work on the body, which is done before the transaction and off the async threads.
    pub fn prepared_by(self, prepare: PrepareFn) -> Self {
        Self { prepare: Some(prepare), ..self }
    }

    /// The answer waits for the data planes, and is the resource itself.
    pub fn confirmed(self, confirmation: Confirmation) -> Self {
        Self { answer: (confirmation.status.as_u16(), None), confirmation: Some(confirmation), ..self }
    }

    pub fn needs_if_match(self) -> Self {
        Self { needs_if_match: true, ..self }
    }

    /// Its body is a secret, so it cannot be stored as an [`super::Action`].
    pub fn takes_secret(self) -> Self {
        Self { takes_secret: true, ..self }
    }

    /// Only pult's own processes call it, so the OpenAPI document leaves it out, and its body is
    /// left as it came.
    pub fn for_replicas(self) -> Self {
        Self { is_for_replicas: true, ..self }
    }

    pub fn summary(self, summary: impl Into<String>) -> Self {
        Self { summary: summary.into(), ..self }
    }

    /// A query parameter. Any that is not declared is refused.
    pub fn parameter(mut self, name: &'static str, description: &'static str) -> Self {
        self.parameters.push((name, description));
        self
    }

    pub fn paged(self) -> Self {
        self.parameter("limit", "Items on a page: 100 by default, 1,000 at most.")
            .parameter("cursor", "The `nextCursor` of the page before.")
    }

    pub fn takes<T: JsonSchema>(self) -> Self {
        self.takes_shape(shape::<T>())
    }

    pub fn takes_shape(self, body: Shape) -> Self {
        Self { body: Some(body), ..self }
    }

    pub fn answers<T: JsonSchema>(self, status: u16) -> Self {
        Self { answer: (status, Some(shape::<T>())), ..self }
    }

    pub fn answers_bytes(self) -> Self {
        Self { answers_bytes: true, ..self }
    }

    /// The answer is a page of this kind, which can also be watched.
    pub fn lists(self, kind: &'static dyn AnyKind) -> Self {
        Self { answer: (200, Some(Box::new(move |_| super::schemas::page_of(kind)))), ..self }
            .paged()
            .parameter(
                "search",
                "Only those whose id, or a word of whose names, starts with this, in any case.",
            )
            .parameter("labels", "Only those with all of these labels: `team=search,env=prod`.")
            .parameter("phase", "Only those in this phase.")
            .parameter("parent", "Only the children of `<collection>/<id>`.")
            .parameter(
                "watch",
                "With `true`, server-sent `WatchEvent`s: one for each match, and then the changes.",
            )
    }

    pub fn shows(self, kind: &'static dyn AnyKind) -> Self {
        Self { answer: (200, Some(Box::new(move |_| super::schemas::resource_of(kind)))), ..self }
    }

    /// Why the caller may use the route, or else the refusal.
    pub(super) fn admit(&self, caller: &Caller, namespace: &str, id: Option<&str>) -> Result<String> {
        if let Some(run) = caller.run() {
            return run.admit(&self.method, &self.path, id);
        }
        let place = if self.in_namespace { Place::Namespace(namespace) } else { Place::Anywhere };
        caller.decide(self.right, place, id).map_err(|refusal| match self.kind.zip(id) {
            // What the caller may not see is not there.
            Some((kind, id))
                if self.method == "GET" && caller.role != Role::Replica && self.right != Right::OwnAgent =>
            {
                Error::hidden(&Address::new(kind.about().collection, namespace, id))
            }
            _ => refusal,
        })
    }

    /// Whether the value of the path's first placeholder can name anything.
    pub(super) fn takes_id(&self, id: &str) -> bool {
        self.path.ends_with(DIGEST) || is_id(id)
    }

    /// The values of the path's placeholders, if this is the endpoint's path.
    pub(super) fn capture<'a>(&self, path: &'a str) -> Option<Vec<&'a str>> {
        let (mut patterns, mut segments) = (self.path.split('/'), path.split('/'));
        let mut values = Vec::new();
        loop {
            match (patterns.next(), segments.next()) {
                (None, None) => return Some(values),
                (Some(pattern), Some(segment)) => {
                    match pattern.split_once('}') {
                        Some((_, verb)) => values.push(segment.strip_suffix(verb).filter(|value| {
                            !value.is_empty() && (pattern == DIGEST || !value.contains(':'))
                        })?),
                        None if pattern == segment => {}
                        None => return None,
                    }
                }
                _ => return None,
            }
        }
    }
}
