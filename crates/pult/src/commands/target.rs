//! The resource that a command is about, written as pult prints it or in two words.

use super::parse_id;

#[derive(clap::Args)]
pub struct Target {
    /// Such as keys, runs or providers. COLLECTION/ID may stand for both
    collection: String,
    #[arg(value_parser = parse_id)]
    id: Option<String>,
}

impl Target {
    /// Its collection and its id.
    pub fn parts(self) -> anyhow::Result<(String, String)> {
        match self.id {
            Some(id) => Ok((self.collection, id)),
            None => parse_name(&self.collection).map_err(anyhow::Error::msg),
        }
    }
}

pub fn parse_name(text: &str) -> Result<(String, String), &'static str> {
    let (collection, id) = text.split_once('/').ok_or("expected COLLECTION/ID, such as stands/nightly")?;
    Ok((collection.into(), parse_id(id)?))
}
