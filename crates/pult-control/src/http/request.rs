//! A request that has been authenticated, authorized and read.

use std::fmt::Display;
use std::sync::Arc;

use axum::http::HeaderMap;
use bytes::Bytes;
use pult_store::Address;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::auth::{Caller, Right};
use crate::error::{Error, Findings, Result};
use crate::model::AnyKind;
use crate::model::document::{Fields, parse};
use crate::plane::Plane;

#[derive(Clone)]
pub struct Request {
    pub plane: Arc<Plane>,
    pub caller: Caller,
    /// Empty for a route of the installation.
    pub namespace: String,
    /// The values of the path's placeholders.
    pub path: Vec<String>,
    pub query: Vec<(String, String)>,
    pub headers: HeaderMap,
    pub body: Fields,
    /// The body as bytes. For a command they are canonical JSON.
    pub content: Bytes,
    pub(super) kind: Option<&'static dyn AnyKind>,
}

impl Request {
    pub fn kind(&self) -> Result<&'static dyn AnyKind> {
        self.kind.ok_or_else(|| Error::internal("a route without a kind asked for it"))
    }

    /// The resource that the path names.
    pub fn address(&self) -> Result<Address> {
        let id = self.path.first().map_or(crate::model::SINGLETON_ID, String::as_str);
        Ok(Address::new(self.kind()?.about().collection, &self.namespace, id))
    }

    /// For a log that spans namespaces: the one that was asked for or that the caller is bound to,
    /// or `None` for all of them and the installation.
    pub fn reach(&self, right: Right) -> Result<Option<String>> {
        let namespace = self.named_namespace()?;
        self.caller.authorize(right, namespace.as_deref().unwrap_or_default())?;
        Ok(namespace)
    }

    pub(super) fn named_namespace(&self) -> Result<Option<String>> {
        let named = self.parameter("namespace").or(self.caller.namespace.as_deref());
        named.map(|namespace| self.caller.enter(Some(namespace))).transpose()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// An empty parameter counts as absent, as in `?cursor=`.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.query
            .iter()
            .find(|(key, value)| key == name && !value.is_empty())
            .map(|(_, value)| value.as_str())
    }

    pub fn parameter_with<T, E: Display>(
        &self,
        name: &str,
        read: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>> {
        self.parameter(name).map(read).transpose().map_err(|error| Error::invalid(name, error.to_string()))
    }

    pub fn body_as<T: DeserializeOwned + JsonSchema>(&self) -> Result<T> {
        parse(self.body.clone(), Findings::default())
    }

    /// Lets unknown fields pass, since a replica may be a release ahead.
    pub fn replica_body<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.content).map_err(|error| Error::invalid("body", error.to_string()))
    }
}
