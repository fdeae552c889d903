//! Stands in for the cluster in a build without the feature `kubernetes`. None can be made.

use std::convert::Infallible;

use futures_util::stream::BoxStream;
use serde_json::Value;

use crate::{Access, Change, Collection, Error, Id, Resource, Write};

#[derive(Clone)]
pub struct Cluster(Infallible);

impl Cluster {
    pub async fn connect(_: &Access) -> Result<Self, Error> {
        Err(Error::Settings("this pult was built without Kubernetes".into()))
    }

    pub const fn access(&self) -> &Access {
        match self.0 {}
    }

    pub fn namespace(&self) -> &str {
        match self.0 {}
    }

    pub async fn resource(&self, _: &Collection) -> Result<Resource, Error> {
        match self.0 {}
    }

    pub async fn apply(&self, _: &Value, _: Write) -> Result<Value, Error> {
        match self.0 {}
    }

    pub async fn apply_as(&self, _: &str, _: &Value, _: Write) -> Result<Value, Error> {
        match self.0 {}
    }

    pub async fn create(&self, _: &Collection, _: &Value, _: Write) -> Result<Value, Error> {
        match self.0 {}
    }

    pub async fn merge(&self, _: &Id, _: &Value) -> Result<Value, Error> {
        match self.0 {}
    }

    pub async fn apply_status(&self, _: &Id, _: &Value) -> Result<Value, Error> {
        match self.0 {}
    }

    pub async fn get(&self, _: &Id) -> Result<Option<Value>, Error> {
        match self.0 {}
    }

    pub async fn list(&self, _: &Collection, _: &str) -> Result<Vec<Value>, Error> {
        match self.0 {}
    }

    pub async fn delete(&self, _: &Id) -> Result<bool, Error> {
        match self.0 {}
    }

    pub async fn logs(&self, _: &Id, _: i64, _: bool) -> Result<String, Error> {
        match self.0 {}
    }

    pub async fn exists(&self, _: &Id) -> Result<bool, Error> {
        match self.0 {}
    }

    pub async fn delete_within(&self, _: &Id, _: u32) -> Result<(), Error> {
        match self.0 {}
    }

    pub async fn list_by_fields(&self, _: &Collection, _: &str) -> Result<Vec<Value>, Error> {
        match self.0 {}
    }

    pub async fn log_since(&self, _: &Id, _: &str, _: Option<i64>, _: bool) -> Result<String, Error> {
        match self.0 {}
    }

    pub async fn watch(
        &self,
        _: &Collection,
        _: &str,
    ) -> Result<BoxStream<'static, Result<Change, Error>>, Error> {
        match self.0 {}
    }
}
