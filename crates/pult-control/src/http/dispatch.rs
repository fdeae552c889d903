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
use pult_api::resource::DEFAULT_NAMESPACE;
use pult_api::selector::{ID_RULE, is_id};
use pult_store::Address;

use super::endpoint::Handler;
use super::{ENDPOINTS, Endpoint, Request, body, command, docs, openapi, refusal};
use crate::auth;
use crate::error::{Error, Result};
use crate::model::document::Fields;
use crate::plane::Plane;

pub fn router(plane: Arc<Plane>) -> Router {
    let document = Bytes::from(openapi::document(&ENDPOINTS).to_string());
    Router::new()
        .route(
            &format!("{API_ROOT}/openapi.json"),
            get(|| async { ([(header::CONTENT_TYPE, "application/json")], document) }),
        )
        .route(&format!("{API_ROOT}/{{*path}}"), any(handle))
        .with_state(plane)
        .merge(docs::router())
}

async fn handle(State(plane): State<Arc<Plane>>, request: axum::extract::Request) -> Response {
    let (parts, mut incoming) = request.into_parts();
    let mut response = dispatch(&plane, parts, &mut incoming).await.into_response();
    pult_net::discard_body(incoming);
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

async fn dispatch(plane: &Arc<Plane>, parts: Parts, incoming: &mut Body) -> Result<Response> {
    // Many clients escape the colon before a verb.
    let path =
        parts.uri.path().strip_prefix(API_ROOT).unwrap_or_default().replace("%3A", ":").replace("%3a", ":");
    let candidates: Vec<_> =
        ENDPOINTS.iter().filter_map(|endpoint| Some((endpoint, endpoint.capture(&path)?))).collect();
    let route = candidates.iter().find(|(endpoint, _)| endpoint.method == parts.method.as_str());
    if let Some((endpoint, values)) = route
        && let Handler::Signed(handler) = endpoint.handler
    {
        let address = signed_address(endpoint, values, parts.uri.query().unwrap_or_default())?;
        let answer = handler(Arc::clone(plane), address, parts.headers, incoming).await;
        if let Err(error) = &answer {
            refusal::record(plane, endpoint, None, error).await;
        }
        return answer;
    }
    let caller = authenticate(plane, &parts.headers).await;
    if let (Err(error), Some((endpoint, _))) = (&caller, route) {
        refusal::record(plane, endpoint, None, error).await;
    }
    let caller = caller?;
    let Some((endpoint, values)) = route else {
        return Ok(unrouted(candidates.iter().map(|(endpoint, _)| endpoint.method.as_str()).collect()));
    };
    let mut request = Request {
        plane: Arc::clone(plane),
        namespace: String::new(),
        path: values.iter().map(|value| percent_decode_str(value).decode_utf8_lossy().into_owned()).collect(),
        query: form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes())
            .into_owned()
            .collect(),
        headers: parts.headers,
        body: Fields::new(),
        content: Bytes::new(),
        kind: endpoint.kind,
        caller,
    };
    let located = locate(endpoint, &mut request);
    // The handler takes the request, and a refusal must still say whose it was.
    let asked = request.clone();
    match async {
        located?;
        serve(endpoint, request, incoming).await
    }
    .await
    {
        Err(error) => Err(refused(endpoint, &asked, error).await),
        answer => answer,
    }
}

async fn authenticate(plane: &Plane, headers: &HeaderMap) -> Result<auth::Caller> {
    let secret = pult_api::secret::bearer(headers.get(header::AUTHORIZATION).map(HeaderValue::as_bytes));
    let secret = secret
        .ok_or_else(|| Error::new(401, "unauthenticated", "send a token as `Authorization: Bearer cpt_…`"))?;
    auth::authenticate(plane, secret).await
}

/// Senders add parameters of their own, so those are passed over.
fn signed_address(endpoint: &Endpoint, values: &[&str], query: &str) -> Result<Address> {
    let named =
        form_urlencoded::parse(query.as_bytes()).find(|(name, it)| name == "namespace" && !it.is_empty());
    let namespace = named.as_ref().map_or(DEFAULT_NAMESPACE, |(_, namespace)| namespace);
    match (endpoint.kind, values) {
        (Some(kind), [id]) if is_id(id) && is_id(namespace) => {
            Ok(Address::new(kind.about().collection, namespace, id))
        }
        _ => Err(Error::new(404, "not_found", format!("nothing has this address: an id {ID_RULE}"))),
    }
}

/// Checks the names in the address, and enters its namespace.
pub(super) fn locate(endpoint: &Endpoint, request: &mut Request) -> Result<()> {
    if request.path.first().is_some_and(|id| !endpoint.takes_id(id)) {
        return Err(Error::new(404, "not_found", format!("nothing has this id: an id {ID_RULE}")));
    }
    if request.parameter("namespace").is_some_and(|namespace| !is_id(namespace)) {
        return Err(Error::invalid("namespace", ID_RULE));
    }
    if endpoint.in_namespace {
        request.namespace = request.caller.enter(request.parameter("namespace"))?;
    }
    Ok(())
}

async fn serve(endpoint: &Endpoint, mut request: Request, incoming: &mut Body) -> Result<Response> {
    endpoint.admit(&request.caller, &request.namespace, request.path.first().map(String::as_str))?;
    check_query(endpoint, &request.query)?;
    if !matches!(endpoint.handler, Handler::Upload(_)) {
        let limits = request.plane.settings.limits;
        request.content = body::read(incoming, (endpoint.body_limit)(&limits)).await?;
        request.body =
            body::parse(if endpoint.is_for_replicas { b"" } else { &request.content }, limits.json_depth)?;
    }
    match endpoint.handler {
        Handler::Upload(handler) => handler(request, incoming).await,
        Handler::Query(handler) => handler(request).await,
        Handler::Command(handler) => command::execute(endpoint, handler, request).await,
        Handler::Signed(_) => Err(Error::internal("a signed route was reached with a token")),
    }
}

/// Every error of a known route passes here. `asked` has no body, and its path may be any text.
async fn refused(endpoint: &Endpoint, asked: &Request, error: Error) -> Error {
    refusal::record(&asked.plane, endpoint, Some(asked), &error).await;
    error
}

/// A misspelt filter would silently match everything, so an unknown parameter is refused.
pub(super) fn check_query(endpoint: &Endpoint, query: &[(String, String)]) -> Result<()> {
    let known: Vec<_> = endpoint.parameters.iter().map(|&(name, _)| name).chain(["namespace"]).collect();
    for (index, (name, _)) in query.iter().enumerate() {
        if !known.contains(&name.as_str()) {
            return Err(Error::invalid(
                &format!("{name:.100}"),
                format!("unknown parameter; this route takes {}", known.join(", ")),
            ));
        }
        if query[..index].iter().any(|(earlier, _)| earlier == name) {
            return Err(Error::invalid(name, "is given twice; put commas between several values"));
        }
    }
    Ok(())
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
        (status, headers, axum::Json(self.into_problem())).into_response()
    }
}
