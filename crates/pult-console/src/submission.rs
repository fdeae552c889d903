//! A command from a page. Taking one as an argument is what checks it against forgery.

use std::ops::Deref;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, FromRequestParts as _, Request};
use axum::http::{self, Method, header};
use axum::response::{IntoResponse as _, Redirect, Response};
use pult_api::resource::{Accepted, etag};
use pult_api::secret::Sha256;
use pult_client::Link;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::page::{Result, Trouble};
use crate::visit::Visit;

pub const PROOF_FIELD: &str = "_proof";
/// New for each form that is shown, so that sending one twice does its work once.
pub const NONCE_FIELD: &str = "_nonce";

/// Of a query or a form.
#[derive(Clone, Default)]
pub struct Fields(Vec<(String, String)>);

impl Fields {
    pub fn parse(encoded: &[u8]) -> Self {
        Self(form_urlencoded::parse(encoded).into_owned().collect())
    }

    /// Without the space around it. An empty one counts as absent.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.all(name).next()
    }

    /// As it was typed.
    pub fn raw(&self, name: &str) -> &str {
        self.iter().find(|(own, _)| *own == name).map_or("", |(_, value)| value)
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        let values = self.iter().filter(move |(own, _)| *own == name).map(|(_, value)| value.trim());
        values.filter(|value| !value.is_empty())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }
}

impl FromIterator<(String, String)> for Fields {
    fn from_iter<T: IntoIterator<Item = (String, String)>>(pairs: T) -> Self {
        Self(pairs.into_iter().collect())
    }
}

pub struct Submission {
    pub visit: Visit,
    pub form: Fields,
}

impl Deref for Submission {
    type Target = Visit;

    fn deref(&self) -> &Visit {
        &self.visit
    }
}

impl<S: Send + Sync> FromRequest<S> for Submission {
    type Rejection = Trouble;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let (mut parts, body) = request.into_parts();
        let visit = Visit::from_request_parts(&mut parts, state).await?;
        let content = Bytes::from_request(Request::from_parts(parts, body), state).await;
        let content = content
            .map_err(|refusal| Trouble::new(refusal.status().as_u16(), "unreadable", refusal.body_text()))?;
        Self::of(visit, Fields::parse(&content))
    }
}

impl Submission {
    pub fn of(visit: Visit, form: Fields) -> Result<Self> {
        if Sha256::of(form.raw(PROOF_FIELD)) != Sha256::of(&visit.proof) {
            return Err(Trouble::new(
                403,
                "stale_form",
                "this form is from another session; load its page again",
            ));
        }
        Ok(Self { visit, form })
    }

    pub async fn post<T: DeserializeOwned>(&self, link: &Link, body: &Value) -> Result<T> {
        self.send(Method::POST, link, body.to_string(), None).await
    }

    /// `revision` is the one that the visitor saw.
    pub async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        link: &Link,
        body: String,
        revision: Option<i64>,
    ) -> Result<T> {
        let nonce = self
            .form
            .get(NONCE_FIELD)
            .ok_or_else(|| Trouble::new(400, "stale_form", "this form is incomplete"))?;
        // One form may send several commands.
        let key = Sha256::of(format!("{nonce} {method} {link} {body}"));
        let request = http::Request::builder()
            .method(method)
            .uri(link.to_string())
            .header("idempotency-key", key.to_string());
        let request =
            revision.into_iter().fold(request, |request, seen| request.header(header::IF_MATCH, etag(seen)));
        self.api.json(request, Body::from(body)).await
    }
}

/// Goes on to a page, which says how the command's operation stands until it has ended.
pub fn follow(accepted: &Accepted, page: &Link) -> Response {
    Redirect::to(&page.with("operation", &*accepted.operation_id).to_string()).into_response()
}
