//! What must exist before a resource's document can be applied.

use std::fmt;

use pult_api::kind::KindInfo;
use pult_api::resource::{DEFAULT_NAMESPACE, Resource};
use serde_json::Value;

pub struct Need<'a> {
    pub collection: &'a str,
    /// Where it is looked for, if its kind has namespaces.
    namespace: &'a str,
    id: &'a str,
}

impl Need<'_> {
    pub fn is(&self, kind: &KindInfo, resource: &Resource) -> bool {
        (self.collection, self.id) == (kind.collection.as_str(), resource.id.as_str())
            && resource.namespace.as_deref().is_none_or(|own| own == self.namespace)
    }
}

impl fmt::Display for Need<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.collection, self.id)
    }
}

pub fn parent(child: &Resource) -> Option<Need<'_>> {
    let named = child.parent.as_deref()?;
    let (name, namespace) = named.split_once("?namespace=").unwrap_or((named, home(child)));
    name.split_once('/').map(|(collection, id)| Need { collection, namespace, id })
}

pub fn all<'a>(kind: &'a KindInfo, resource: &'a Resource) -> Vec<Need<'a>> {
    let mut named: Vec<(&str, &str)> =
        resource.namespace.iter().map(|id| ("namespaces", id.as_str())).collect();
    for (name, value) in resource.fields.iter().filter(|(name, _)| !kind.derived_fields.contains(name)) {
        visit_texts(name, value, &mut |path, text| {
            let declared = kind.references.iter().filter(|it| it.field == path);
            named.extend(
                declared.flat_map(|it| &it.collections).map(|collection| (collection.as_str(), text)),
            );
            named.extend(undeclared(kind, path, text));
        });
    }
    let namespace = home(resource);
    named
        .into_iter()
        .map(|(collection, id)| Need { collection, namespace, id })
        .chain(parent(resource))
        .collect()
}

fn home(resource: &Resource) -> &str {
    resource.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE)
}

/// `GET /kinds` lists neither a relationship's object nor the secrets that lie deeper in a spec.
fn undeclared<'a>(kind: &KindInfo, path: &str, text: &'a str) -> Option<(&'static str, &'a str)> {
    if (kind.kind.as_str(), path) == ("Relationship", "resource") {
        let (noun, id) = text.split_once(':')?;
        return ["agents", "secrets"].into_iter().find(|it| it.strip_suffix('s') == Some(noun)).zip(Some(id));
    }
    let is_secret =
        ["ssh.secretId", "webhook.secretId", "webhook.urlSecretId", "kafka.tls.clientKeySecretId"]
            .contains(&path)
            || path.starts_with("secretEnvironment.")
            || path.ends_with(".$secret");
    is_secret.then_some(("secrets", text))
}

/// Paths have no positions in lists, as a kind's references have none.
fn visit_texts<'a>(path: &str, value: &'a Value, visit: &mut impl FnMut(&str, &'a str)) {
    match value {
        Value::String(text) => visit(path, text),
        Value::Array(items) => items.iter().for_each(|item| visit_texts(path, item, visit)),
        Value::Object(fields) => {
            fields.iter().for_each(|(name, inner)| visit_texts(&format!("{path}.{name}"), inner, visit));
        }
        _ => {}
    }
}
