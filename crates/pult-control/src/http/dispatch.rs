//! From an HTTP request to an endpoint's handler. There is no other way in.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use bytes::Bytes;
use percent_encoding::percent_decode_str;
use pult_api::API_ROOT;
use pult_api::selector::{ID_RULE, is_id};

use super::endpoint::Handler;
use super::{Endpoint, Request, body, command, docs, openapi};
use crate::auth;
use crate::error::{Error, Result};
use crate::plane::Plane;

struct Api {
    plane: Arc<Plane>,
    endpoints: Vec<Endpoint>,
}

pub fn router(plane: Arc<Plane>) -> Router {
    let endpoints = super::endpoints();
    let document = Bytes::from(openapi::document(&endpoints).to_string());
    Router::new()
        .route(
            &format!("{API_ROOT}/openapi.json"),
            get(|| async { ([(header::CONTENT_TYPE, "application/json")], document) }),
        )
        .route(&format!("{API_ROOT}/{{*path}}"), any(handle))
        .with_state(Arc::new(Api { plane, endpoints }))
        .merge(docs::router())
}

async fn handle(State(api): State<Arc<Api>>, request: axum::extract::Request) -> Response {
    let (parts, mut incoming) = request.into_parts();
    let mut response = dispatch(&api, parts, &mut incoming).await.into_response();
    pult_net::discard_body(incoming);
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

async fn dispatch(api: &Api, parts: Parts, incoming: &mut Body) -> Result<Response> {
    let secret =
        pult_api::secret::bearer(parts.headers.get(header::AUTHORIZATION).map(HeaderValue::as_bytes));
    let secret = secret
        .ok_or_else(|| Error::new(401, "unauthenticated", "send a token as `Authorization: Bearer cpt_…`"))?;
    let caller = auth::authenticate(&api.plane, secret).await?;

    // Many clients escape the colon before a verb.
    let path =
        parts.uri.path().strip_prefix(API_ROOT).unwrap_or_default().replace("%3A", ":").replace("%3a", ":");
    let candidates: Vec<_> =
        api.endpoints.iter().filter_map(|endpoint| Some((endpoint, endpoint.capture(&path)?))).collect();
    let Some((endpoint, values)) =
        candidates.iter().find(|(endpoint, _)| endpoint.method == parts.method.as_str())
    else {
        return Ok(unrouted(candidates.iter().map(|(endpoint, _)| endpoint.method.as_str()).collect()));
    };
    caller.authorize(endpoint.right)?;

    let limits = &api.plane.settings.limits;
    let content = body::read(incoming, (endpoint.body_limit)(limits)).await?;
    let mut request = Request {
        plane: Arc::clone(&api.plane),
        namespace: String::new(),
        path: values.iter().map(|value| percent_decode_str(value).decode_utf8_lossy().into_owned()).collect(),
        query: query_of(endpoint, parts.uri.query().unwrap_or_default())?,
        headers: parts.headers,
        body: body::parse(if endpoint.is_for_replicas { b"" } else { &content }, limits.json_depth)?,
        content,
        kind: endpoint.kind,
        caller,
    };
    if request.path.first().is_some_and(|id| !is_id(id)) {
        return Err(Error::new(404, "not_found", format!("nothing has this id: an id {ID_RULE}")));
    }
    if request.parameter("namespace").is_some_and(|namespace| !is_id(namespace)) {
        return Err(Error::invalid("namespace", ID_RULE));
    }
    if endpoint.in_namespace {
        request.namespace = request.caller.enter(request.parameter("namespace"))?;
    }
    match endpoint.handler {
        Handler::Query(handler) => handler(request).await,
        Handler::Command(handler) => command::execute(endpoint, handler, request).await,
    }
}

/// A misspelt filter would silently match everything, so an unknown parameter is refused.
fn query_of(endpoint: &Endpoint, query: &str) -> Result<Vec<(String, String)>> {
    let known: Vec<_> = endpoint.parameters.iter().map(|&(name, _)| name).chain(["namespace"]).collect();
    let mut pairs: Vec<(String, String)> = Vec::new();
    for (name, value) in form_urlencoded::parse(query.as_bytes()).into_owned() {
        if !known.contains(&name.as_str()) {
            return Err(Error::invalid(
                &format!("{name:.100}"),
                format!("unknown parameter; this route takes {}", known.join(", ")),
            ));
        }
        if pairs.iter().any(|(earlier, _)| *earlier == name) {
            return Err(Error::invalid(&name, "is given twice; put commas between several values"));
        }
        pairs.push((name, value));
    }
    Ok(pairs)
}

fn unrouted(methods: Vec<&str>) -> Response {
    if methods.is_empty() {
        return Error::new(404, "unknown_route", "there is no such route; /control-plane/docs lists them")
            .into_response();
    }
    let allowed = methods.join(", ");
    let error = Error::new(405, "method_not_allowed", format!("this route takes only {allowed}"));
    ([(header::ALLOW, allowed)], error).into_response()
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.0.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut headers = HeaderMap::new();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        if status == StatusCode::UNAUTHORIZED {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        (status, headers, axum::Json(self.0)).into_response()
    }
}
