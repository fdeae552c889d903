//! The names of keys, whose ids are often random.

use std::collections::HashMap;

use pult_api::resource::{Page as List, Resource};
use pult_client::Link;

use crate::visit::Visit;

/// By namespace and id.
#[derive(Default)]
pub struct KeyNames(HashMap<(String, String), String>);

impl KeyNames {
    /// It asks only for keys that the visitor may read. One that is deleted has no name.
    pub async fn of(visit: &Visit, mut keys: Vec<(&str, &str)>) -> Self {
        keys.retain(|(_, id)| !id.is_empty() && !id.starts_with("token:"));
        keys.sort_unstable();
        keys.dedup();
        let mut found: Vec<Resource> = Vec::new();
        if visit.has("admin") {
            for (namespace, id) in keys {
                if visit.has("installation_admin") || namespace == visit.namespace {
                    found.extend(
                        visit.api.get(&Link::to("keys").join(id).with("namespace", namespace)).await.ok(),
                    );
                }
            }
        } else if !keys.is_empty() {
            let own = visit.api.get::<List<Resource>>(&visit.link("me").join("keys")).await;
            found = own.map(|own| own.items).unwrap_or_default();
        }
        let named = found.into_iter().filter_map(|key| {
            let name = key.fields.get("name")?.as_str().filter(|name| !name.is_empty())?.to_owned();
            Some(((key.namespace?, key.id), name))
        });
        Self(named.collect())
    }

    /// Or else the id.
    pub fn get<'a>(&'a self, namespace: &str, id: &'a str) -> &'a str {
        self.0.get(&(namespace.into(), id.into())).map_or(id, String::as_str)
    }
}
