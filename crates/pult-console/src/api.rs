//! The server's own routes, called within the process with a visitor's token.

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::request::Builder;
use axum::http::{Request, header};
use axum::response::Response;
use pult_api::problem::Problem;
use pult_api::resource::Page as List;
use pult_client::Link;
use secrecy::{ExposeSecret as _, SecretString};
use serde::de::DeserializeOwned;
use tower_service::Service as _;

use crate::page::{Result, Trouble};

#[derive(Clone)]
pub struct Api {
    routes: Router,
    token: SecretString,
}

impl Api {
    pub const fn new(routes: Router, token: SecretString) -> Self {
        Self { routes, token }
    }

    pub async fn get<T: DeserializeOwned>(&self, link: &Link) -> Result<T> {
        self.json(Request::get(link.to_string()), Body::empty()).await
    }

    /// Every page of a list that stays small.
    pub async fn all<T: DeserializeOwned>(&self, link: &Link) -> Result<Vec<T>> {
        let (mut items, mut cursor) = (Vec::new(), None::<String>);
        loop {
            let page: List<T> =
                self.get(&link.with("limit", "1000").with("cursor", cursor.as_deref())).await?;
            items.extend(page.items);
            cursor = page.next_cursor;
            if cursor.is_none() {
                return Ok(items);
            }
        }
    }

    pub async fn json<T: DeserializeOwned>(&self, request: Builder, body: Body) -> Result<T> {
        let bytes = to_bytes(self.send(request, body).await?.into_body(), usize::MAX).await;
        pult_api::json::read(bytes.map_err(Trouble::internal)?).map_err(Trouble::internal)
    }

    /// A successful answer as it comes, for a download or a stream.
    pub async fn send(&self, request: Builder, body: Body) -> Result<Response> {
        let response = self.forward(request, body).await?;
        if response.status().is_success() {
            return Ok(response);
        }
        let bytes = to_bytes(response.into_body(), usize::MAX).await.map_err(Trouble::internal)?;
        Err(serde_json::from_slice::<Problem>(&bytes).map_err(Trouble::internal)?.into())
    }

    /// Whatever the route answers.
    pub async fn forward(&self, request: Builder, body: Body) -> Result<Response> {
        let request = request.header(header::AUTHORIZATION, format!("Bearer {}", self.token.expose_secret()));
        let Ok(response) = self.routes.clone().call(request.body(body).map_err(Trouble::internal)?).await;
        Ok(response)
    }
}
