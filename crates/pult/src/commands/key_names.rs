//! The names of the keys in a usage report, as far as they still exist and its reader may see them.

use std::collections::{BTreeSet, HashMap};

use futures_util::future::join_all;
use pult_api::resource::Resource;
use pult_api::selector::is_id;
use pult_api::usage::{UsageItem, UsageReport};
use pult_client::Link;

use super::key;
use super::session::Session;

/// Up to this many are asked for one by one, so that a short report does not list every key.
const FEW: usize = 32;

/// By id, which keys of several namespaces may share.
#[derive(Default)]
pub struct KeyNames(HashMap<String, Vec<Resource>>);

impl KeyNames {
    pub async fn of(session: &Session, report: &UsageReport, spans_namespaces: bool) -> Self {
        let list = async |link: Link| session.client.list::<Resource>(&link).await.unwrap_or_default();
        let ids: BTreeSet<_> =
            report.items.iter().filter_map(|item| item.key.as_deref()).filter(|id| is_id(id)).collect();
        let mut keys: Vec<Resource> = Vec::new();
        if spans_namespaces {
            for namespace in list(Link::to("namespaces")).await {
                keys.extend(list(Link::to("keys").with("namespace", &*namespace.id)).await);
            }
        } else if ids.len() > FEW {
            keys = list(session.link("keys")).await;
        } else {
            let links: Vec<_> = ids.iter().map(|id| session.link("keys").join(id)).collect();
            let found = join_all(links.iter().map(|link| session.client.get::<Resource>(link))).await;
            keys.extend(found.into_iter().flatten());
        }
        let mut names = Self::default();
        for key in keys {
            names.0.entry(key.id.clone()).or_default().push(key);
        }
        names
    }

    /// Empty where none is known. A row that sums keys of several namespaces has the name of each.
    pub fn of_item(&self, item: &UsageItem) -> String {
        let keys = item.key.as_ref().and_then(|id| self.0.get(id)).into_iter().flatten();
        let keys = keys.filter(|key| item.namespace.is_none() || key.namespace == item.namespace);
        Vec::from_iter(keys.filter_map(key::name).collect::<BTreeSet<_>>()).join(", ")
    }
}
