//! From an HTTP request to an answer.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{HeaderValue, Request, header};
use axum::response::{IntoResponse as _, Response};
use hyper::body::Incoming;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::entity::Entity;
use super::read::{Page, Window};
use super::route::Route;
use super::{ModelApi, configure, read, task, write};
use crate::error::{Error, Result};
use crate::http::{parse_body, read_body};
use crate::model::document::Fields;

const LONGEST_ADDRESS: usize = 2048;

pub async fn handle(api: Arc<ModelApi>, request: Request<Incoming>) -> Result<Response, Infallible> {
    let (parts, incoming) = request.into_parts();
    let mut body = Body::new(incoming);
    let mut response = Box::pin(dispatch(&api, &parts, &mut body)).await.into_response();
    pult_net::discard_body(body);
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}

async fn dispatch(api: &ModelApi, parts: &Parts, body: &mut Body) -> Result<Response> {
    api.certificates.check(&api.plane, parts.extensions.get()).await?;
    if parts.uri.path_and_query().is_some_and(|address| address.as_str().len() > LONGEST_ADDRESS) {
        return Err(Error::new(
            414,
            "too_long",
            format!("the address is longer than {LONGEST_ADDRESS} bytes"),
        ));
    }
    let segments = parts.uri.path().split('/').filter(|segment| !segment.is_empty());
    let segments: Vec<_> = segments.map(|segment| percent_decode_str(segment).decode_utf8_lossy()).collect();
    let segments: Vec<_> = segments.iter().map(AsRef::as_ref).collect();
    let route = Route::parse(&segments)?;
    if !route.methods().contains(&parts.method.as_str()) {
        let allowed = route.methods().join(", ");
        let error = Error::new(405, "method_not_allowed", format!("this route takes only {allowed}"));
        return Ok(([(header::ALLOW, allowed)], error).into_response());
    }
    let query = parts.uri.query().unwrap_or_default();
    if !query.is_empty() && !matches!(route, Route::Tasks | Route::List(..)) {
        return Err(Error::invalid("query", "only a list takes parameters"));
    }
    let fields = read_fields(api, parts, body).await?;
    if parts.method != "GET" {
        // The certificate may have been withdrawn while the body was arriving.
        api.certificates.check(&api.plane, parts.extensions.get()).await?;
    }
    let one = |name: &str, document: Value| Json(json!({name: document})).into_response();
    Ok(match route {
        Route::Index => one("model", Entity::names().into()),
        Route::Tasks => page(parts, "task", task::list(api, Window::parse(query)?).await?),
        Route::Task(guid) => one("task", task::get(api, guid).await?),
        Route::Terminate(guid) => one("task", task::terminate(api, guid).await?),
        Route::List(within, entity) => {
            page(parts, entity.name(), read::list(api, within, entity, Window::parse(query)?).await?)
        }
        Route::One(target) if parts.method == "GET" => {
            one(target.entity.name(), read::get(api, &target).await?)
        }
        Route::One(target) => one(target.entity.name(), write::put(api, &target, fields).await?),
        Route::Field(target, name, value) => {
            one(target.entity.name(), write::put_field(api, &target, name, value).await?)
        }
        Route::Configure(target) => one("task", configure::start(api, &target, fields).await?),
    })
}

async fn read_fields(api: &ModelApi, parts: &Parts, body: &mut Body) -> Result<Fields> {
    let limits = api.plane.settings.limits;
    let content = read_body(body, limits.body_bytes).await?;
    let declared = parts.headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let media_type = declared.and_then(|value| value.split(';').next()).unwrap_or_default().trim();
    if !content.is_empty() && !media_type.eq_ignore_ascii_case("application/json") {
        return Err(Error::invalid("Content-Type", "a body needs the header Content-Type: application/json"));
    }
    parse_body(&content, limits.json_depth)
}

/// The body has one key, so the way to the next page is in a header.
fn page(parts: &Parts, name: &str, Page { items, next }: Page) -> Response {
    let link = next.map(|next| [(header::LINK, format!("<{}?{next}>; rel=\"next\"", parts.uri.path()))]);
    (link, Json(Fields::from_iter([(name.to_owned(), items.into())]))).into_response()
}
