//! A command of this API that is stored, and that pult later runs on somebody's behalf.
//!
//! It passes the same checks and the same handler as a request, in a transaction that its runner
//! opens. The runner notes the run in that transaction, which is what makes it happen once, and so
//! there is no use for an idempotency key or an ETag.

use std::sync::Arc;

use axum::http::HeaderMap;
use percent_encoding::percent_decode_str;
use pult_api::API_ROOT;
use pult_api::resource::wire_name;
use pult_api::selector::is_id;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::endpoint::{CommandFn, Handler};
use super::{Command, ENDPOINTS, Endpoint, Request, body, dispatch};
use crate::auth::Caller;
use crate::automation::events::Rule;
use crate::error::{Error, Result};
use crate::model::document::Fields;
use crate::model::{Kind as _, Started, Writer};
use crate::plane::Plane;
use crate::schedules::Schedule;

const LONGEST_PATH: usize = 512;
const LARGEST_BODY: usize = 64 << 10;
const SHOWS_SECRET: &str = "answers with a secret, which nobody would receive";

/// Any command of this API that neither takes nor returns a secret.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Action {
    method: ActionMethod,
    /// Such as `/agents/support:revalidate`.
    path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<Fields>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
enum ActionMethod {
    Post,
    Put,
    Patch,
    Delete,
}

struct Route {
    endpoint: &'static Endpoint,
    handler: CommandFn,
    path: Vec<String>,
    query: Vec<(String, String)>,
}

/// An action that its caller has the route's right to.
pub struct Call {
    endpoint: &'static Endpoint,
    handler: CommandFn,
    request: Request,
}

impl Action {
    pub fn post(path: &str) -> Self {
        Self { method: ActionMethod::Post, path: path.into(), body: None }
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub const fn body(&self) -> Option<&Fields> {
        self.body.as_ref()
    }

    /// The same method with another path and body.
    pub const fn with(&self, path: String, body: Option<Fields>) -> Self {
        Self { method: self.method, path, body }
    }

    /// Refuses what nobody could run. Whether its target exists and its body is right shows when it runs.
    pub fn validate(&self) -> Result<()> {
        let about = self.route()?.endpoint.kind.map(|kind| kind.about());
        self.refuse_fields(about.map(|about| about.confidential).unwrap_or_default())
    }

    /// The same for an action that is itself kept out of the audit log, and so may set confidential fields.
    pub fn validate_as_confidential(&self) -> Result<()> {
        self.route().map(drop)
    }

    /// The path below the API's root, if it is a command of the API.
    pub fn declared_path(&self) -> Option<&'static str> {
        self.route().ok().map(|route| route.endpoint.path.as_str())
    }

    fn route(&self) -> Result<Route> {
        let refuse = |message: &str| Error::invalid("action.path", message);
        if self.path.len() > LONGEST_PATH {
            return Err(refuse("must be at most 512 characters"));
        }
        let (path, query) = self.path.split_once('?').unwrap_or((&self.path, ""));
        let (path, method) = (path.strip_prefix(API_ROOT).unwrap_or(path), wire_name(&self.method));
        let mut candidates = ENDPOINTS.iter().filter(|endpoint| endpoint.method == method);
        let found = candidates.find_map(|endpoint| Some((endpoint, endpoint.capture(path)?)));
        let (endpoint, values) =
            found.filter(|(_, values)| values.first().is_none_or(|id| is_id(id))).ok_or_else(|| {
                refuse("is no route for this method; /control-plane/docs lists them, and each starts with /")
            })?;
        let Handler::Command(handler) = endpoint.handler else {
            return Err(refuse("is no command: it starts no operation"));
        };
        if endpoint.confirmation.is_some_and(|confirmation| confirmation.shows_secret) {
            return Err(refuse(SHOWS_SECRET));
        }
        // It would lend this editor's rights to whatever action somebody else has put there by then.
        let holders = [Schedule::ABOUT.noun, Rule::ABOUT.noun];
        let holder = endpoint.kind.map(|kind| kind.about().noun).filter(|noun| holders.contains(noun));
        if let Some(noun) = holder.filter(|_| self.method != ActionMethod::Delete) {
            return Err(refuse(&format!("creates or changes a {noun}, which no action may")));
        }
        let query: Vec<_> = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        dispatch::check_query(endpoint, &query).map_err(|error| refuse(&error.0.detail))?;
        if endpoint.takes_secret {
            return Err(refuse("takes a secret, which would rest here for others to read"));
        }
        self.check_body(endpoint)?;
        let path = values.iter().map(|value| percent_decode_str(value).decode_utf8_lossy().into_owned());
        Ok(Route { endpoint, handler, path: path.collect(), query })
    }

    fn check_body(&self, endpoint: &Endpoint) -> Result<()> {
        let Some(fields) = &self.body else { return Ok(()) };
        if body::canonical(fields).len() > LARGEST_BODY {
            return Err(Error::invalid("action.body", "must be at most 64 KiB"));
        }
        self.refuse_fields(endpoint.kind.and_then(|kind| kind.about().write_only).as_slice())
    }

    fn refuse_fields(&self, hidden: &[&str]) -> Result<()> {
        match hidden.iter().find(|name| self.body.as_ref().is_some_and(|fields| fields.contains_key(**name)))
        {
            Some(name) => Err(Error::invalid(
                &format!("action.body.{name}"),
                "cannot be set by an action, since it may hold what others must not read",
            )),
            None => Ok(()),
        }
    }

    /// It acts in `namespace`, unless its path names another.
    pub fn call_by(&self, plane: &Arc<Plane>, caller: &Caller, namespace: &str) -> Result<Call> {
        let Route { endpoint, handler, path, mut query } = self.route()?;
        query.retain(|(_, value)| !value.is_empty());
        if query.iter().all(|(name, _)| name != "namespace") {
            query.push(("namespace".into(), namespace.into()));
        }
        let fields = self.body.clone().unwrap_or_default();
        let mut request = Request {
            plane: Arc::clone(plane),
            caller: caller.clone(),
            namespace: String::new(),
            path,
            query,
            headers: HeaderMap::new(),
            content: body::canonical(&fields).into(),
            body: fields,
            kind: endpoint.kind,
        };
        dispatch::locate(endpoint, &mut request)?;
        let call = Call { endpoint, handler, request };
        call.admit().map(|()| call)
    }
}

impl std::fmt::Display for Action {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} {}", wire_name(&self.method), self.path)
    }
}

impl Call {
    fn admit(&self) -> Result<()> {
        let Request { caller, namespace, path, .. } = &self.request;
        self.endpoint.admit(caller, namespace, path.first().map(String::as_str)).map(drop)
    }

    /// The slow work, which comes before the transaction.
    pub async fn prepared(mut self) -> Result<Self> {
        let Some(prepare) = self.endpoint.prepare else { return Ok(self) };
        let work = move || prepare(&mut self.request).map(|()| self);
        tokio::task::spawn_blocking(work).await.map_err(Error::internal)?
    }

    /// `caller` is as of the writer's transaction. After an error, that has been rolled back.
    pub async fn run(mut self, writer: Writer, caller: Caller) -> Result<(Writer, Started)> {
        self.request.caller = caller;
        self.admit()?;
        let mut command = Command { request: self.request, writer };
        let started = (self.handler)(&mut command).await?;
        if started.secret.is_some() {
            return Err(Error::invalid("action.path", SHOWS_SECRET));
        }
        Ok((command.writer, started))
    }
}
