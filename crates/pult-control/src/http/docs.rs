//! The API's documentation page. It is inside the binary, and loads nothing from elsewhere.

use std::sync::Arc;

use axum::Router;
use axum::extract::Path;
use axum::http::header;
use axum::response::{Html, IntoResponse as _, Response};
use axum::routing::get;
use pult_api::API_ROOT;
use utoipa_swagger_ui::Config;

use crate::error::Error;

const PAGE: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>pult API</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="/control-plane/docs/swagger-ui.css">
<div id="swagger-ui"></div>
<script src="/control-plane/docs/swagger-ui-bundle.js"></script>
<script src="/control-plane/docs/swagger-ui-standalone-preset.js"></script>
<script src="/control-plane/docs/swagger-initializer.js"></script>
</html>
"#;

const POLICY: &str =
    "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; frame-ancestors 'none'";

pub fn router() -> Router {
    let page = get(|| async { ([(header::CONTENT_SECURITY_POLICY, POLICY)], Html(PAGE)) });
    Router::new()
        .route("/control-plane/docs", page.clone())
        .route("/control-plane/docs/", page)
        .route("/control-plane/docs/{file}", get(asset))
}

async fn asset(Path(name): Path<String>) -> Response {
    let config = Config::new([format!("{API_ROOT}/openapi.json")]).use_base_layout().validator_url("none");
    match utoipa_swagger_ui::serve(&name, Arc::new(config)) {
        Ok(Some(file)) => {
            ([(header::CONTENT_TYPE, file.content_type.to_string())], file.bytes.into_owned()).into_response()
        }
        _ => Error::new(404, "not_found", "the documentation has no such file").into_response(),
    }
}
