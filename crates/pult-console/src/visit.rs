//! A request of someone who is signed in.

use std::ops::Deref;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse as _, Response};
use pult_api::kind::KindInfo;
use pult_api::resource::{DEFAULT_NAMESPACE, Page as List};
use pult_api::secret::Sha256;
use pult_client::Link;
use secrecy::ExposeSecret as _;
use serde::Deserialize;
use serde_json::Value;

use crate::api::Api;
use crate::page::{Page, Result, Trouble};
use crate::submission::Fields;
use crate::{Console, ROOT, layout, sign_in};

#[derive(Clone)]
pub struct Visit(Arc<Visitor>);

pub struct Visitor {
    pub api: Api,
    pub me: Me,
    pub kinds: Vec<KindInfo>,
    /// The one that the address names, else the token's, else the default one.
    pub namespace: String,
    pub path: String,
    pub query: Fields,
    /// What a form must send back, to show that it came from a page of this session.
    pub proof: String,
    pub theme: Option<String>,
    /// Where applications reach this server.
    pub public_url: String,
}

/// What `GET /me` says.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Me {
    pub subject: Subject,
    pub token_id: String,
    pub namespace: Option<String>,
    pub namespaces: Vec<String>,
    rights: Vec<String>,
    pub key_issuance: Option<Value>,
    pub working_keys: u64,
}

#[derive(Deserialize)]
pub struct Subject {
    pub r#type: String,
    pub id: String,
}

impl Deref for Visit {
    type Target = Visitor;

    fn deref(&self) -> &Visitor {
        &self.0
    }
}

impl Visitor {
    /// It only decides what is offered. The API decides what is allowed.
    pub fn has(&self, right: &str) -> bool {
        self.me.rights.iter().any(|own| own == right)
    }

    pub fn kind(&self, collection: &str) -> Result<&KindInfo> {
        self.kinds.iter().find(|kind| kind.collection == collection).ok_or_else(Trouble::no_such_page)
    }

    /// A route of the API, within the visit's namespace.
    pub fn link(&self, collection: &str) -> Link {
        Link::to(collection).with("namespace", &*self.namespace)
    }

    /// A page of the console, within the visit's namespace. No segments mean the overview.
    pub fn href(&self, segments: &[&str]) -> Link {
        self.href_in(&self.namespace, segments)
    }

    pub fn href_in(&self, namespace: &str, segments: &[&str]) -> Link {
        let root = Link::given(if segments.is_empty() { "/" } else { ROOT });
        let is_implied = namespace == self.me.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE);
        let page = segments.iter().fold(root, |link, segment| link.join(segment));
        page.with("namespace", (!is_implied).then_some(namespace))
    }

    /// The page of what a link of the API leads to, such as a `resourceLink`.
    pub fn href_of(&self, api_link: &str) -> String {
        api_link.replacen(pult_api::API_ROOT, ROOT, 1)
    }

    /// This page, with some parameters replaced or, by `None`, left out.
    pub fn here(&self, changes: &[(&str, Option<&str>)]) -> Link {
        let is_kept = |name: &str| name != "operation" && changes.iter().all(|(changed, _)| *changed != name);
        let kept = self.query.iter().filter(|(name, value)| is_kept(name) && !value.is_empty());
        let pairs = kept.map(|(name, value)| (name, Some(value))).chain(changes.iter().copied());
        pairs.fold(Link::given(&self.path), |link, (name, value)| link.with(name, value))
    }
}

impl<S: Sync> FromRequestParts<S> for Visit {
    type Rejection = Trouble;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        parts.extensions.get().cloned().ok_or_else(|| Trouble::internal("a page is outside the sign-in"))
    }
}

/// Turns strangers away, and puts the layout around the page that the handler makes.
pub async fn admit(State(console): State<Console>, request: Request, next: Next) -> Response {
    let (mut parts, body) = request.into_parts();
    let mut response = match identify(&console, &parts).await {
        Ok(visit) => {
            parts.extensions.insert(visit.clone());
            let mut response = next.run(Request::from_parts(parts.clone(), body)).await;
            if response.status() != StatusCode::UNAUTHORIZED
                && let Some(page) = response.extensions_mut().remove::<Page>()
            {
                return (page.status, layout::signed_in(&visit, &page).await).into_response();
            }
            response
        }
        Err(trouble) => trouble.into_response(),
    };
    match response.extensions_mut().remove::<Page>() {
        Some(_) if response.status() == StatusCode::UNAUTHORIZED => sign_in::invite(&parts),
        Some(page) => (page.status, layout::bare(&parts.headers, &page)).into_response(),
        None => response,
    }
}

async fn identify(console: &Console, parts: &Parts) -> Result<Visit> {
    let token =
        sign_in::session(console, &parts.headers).ok_or_else(|| Trouble::new(401, "unauthenticated", ""))?;
    let proof = Sha256::of(format!("form of {}", token.expose_secret())).to_string();
    let api = Api::new(console.0.api.clone(), token);
    let query = Fields::parse(parts.uri.query().unwrap_or_default().as_bytes());
    let asked = query.get("namespace");
    let me: Me = api.get(&Link::to("me").with("namespace", asked)).await?;
    let kinds: List<KindInfo> = api.get(&Link::to("kinds").with("namespace", asked)).await?;
    Ok(Visit(Arc::new(Visitor {
        namespace: asked.or(me.namespace.as_deref()).unwrap_or(DEFAULT_NAMESPACE).into(),
        path: parts.uri.path().into(),
        theme: layout::theme(&parts.headers),
        public_url: console.0.public_url.clone(),
        kinds: kinds.items,
        api,
        me,
        query,
        proof,
    })))
}

pub fn cookie(headers: &axum::http::HeaderMap, name: &str) -> Option<String> {
    let lines = headers.get_all(header::COOKIE).into_iter().filter_map(|line| line.to_str().ok());
    let mut cookies = lines.flat_map(cookie::Cookie::split_parse).flatten();
    cookies.find(|cookie| cookie.name() == name).map(|cookie| cookie.value().into())
}
