//! Stands in for the client in a build without the feature `spicedb`. None can be made.

use std::collections::HashSet;
use std::convert::Infallible;

use super::tuple::{Node, Tuple, Update};
use super::{Fault, Page, SpiceDbSettings};

pub struct Client(Infallible);

impl Client {
    pub fn new(_: &SpiceDbSettings) -> Result<Self, String> {
        Err("this pult was built without SpiceDB".into())
    }

    pub async fn read_schema(&self) -> Result<String, Fault> {
        match self.0 {}
    }

    pub async fn write_schema(&self, _: String) -> Result<(), Fault> {
        match self.0 {}
    }

    pub async fn read(&self, _: &str, _: Option<String>) -> Result<Page, Fault> {
        match self.0 {}
    }

    pub async fn write(&self, _: (&str, Option<&Node>), _: &[Update]) -> Result<String, Fault> {
        match self.0 {}
    }

    pub async fn check(&self, _: &[Tuple], _: &str) -> Result<HashSet<Tuple>, Fault> {
        match self.0 {}
    }
}
