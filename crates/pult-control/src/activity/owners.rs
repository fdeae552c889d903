//! Whose a request was. A replica knows only a hash of a key's owner, and nothing of a token's subject.

use std::collections::HashMap;

use pult_api::activity::Caller;
use pult_api::budget::Payer;
use pult_store::Reader;

use crate::error::Result;
use crate::usage::holder_of;

/// Remembers its answers, for one page.
#[derive(Default)]
pub struct Owners(HashMap<(String, Option<[u8; 8]>), Option<String>>);

impl Owners {
    pub async fn of(
        &mut self,
        reader: &mut Reader,
        namespace: &str,
        caller: Caller<'_>,
    ) -> Result<Option<String>> {
        let name = (format!("{namespace}/{}", caller.key), caller.owner);
        if let Some(known) = self.0.get(&name) {
            return Ok(known.clone());
        }
        // The key may be gone, and its id may be somebody else's by now.
        let fits = |owner: &String| {
            caller.owner.is_none_or(|hash| hash == Payer::owner(namespace, owner).to_bytes())
        };
        let owner = match holder_of(reader, namespace, caller.key).await?.filter(fits) {
            None => reader.past_owners(namespace, caller.key).await?.into_iter().find(fits),
            current => current,
        };
        self.0.insert(name, owner.clone());
        Ok(owner)
    }
}
