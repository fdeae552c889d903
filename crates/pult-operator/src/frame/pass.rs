//! One look at one resource. All that it reaches lies in the resource's own namespace.

use std::sync::Arc;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use pult_api::secret::Sha256;
use pult_client::{Client, Connection};
use pult_kube::drift::{self, Drift};
use pult_kube::{Cluster, Collection, Id, Write};
use secrecy::SecretString;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::run::Shared;
use super::{API_VERSION, NotReady, PORT, Settings};

pub(super) const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "pult-operator");
/// `KIND/NAME`. Unlike an owner reference, it also holds for a resource that was deleted and made again.
const OWNER: &str = "pult.dev/owner";

pub struct Pass {
    pub(super) shared: Arc<Shared>,
    pub(super) id: Id,
    /// The resource, as just read.
    pub object: Value,
    /// Starts as the stored status, and is written after the pass if it differs, whatever the verdict.
    pub status: Value,
}

impl Pass {
    pub fn name(&self) -> &str {
        &self.id.name
    }

    pub fn namespace(&self) -> &str {
        self.id.collection.namespace.as_deref().unwrap_or_default()
    }

    pub fn cluster(&self) -> &Cluster {
        &self.shared.cluster
    }

    pub fn settings(&self) -> &Settings {
        &self.shared.settings
    }

    pub fn spec<T: DeserializeOwned>(&self) -> Result<T, NotReady> {
        serde_path_to_error::deserialize(&self.object["spec"])
            .map_err(|error| NotReady::stalled("InvalidSpec", format!("spec.{error}")))
    }

    pub fn id_of(&self, api_version: &str, kind: &str, name: &str) -> Id {
        Collection::new(api_version, kind).within(self.namespace()).named(name)
    }

    /// If the object is one of pult's custom resources, or is owned by one, its next change brings another pass.
    pub async fn get(&self, api_version: &str, kind: &str, name: &str) -> Result<Option<Value>, NotReady> {
        // The name becomes part of a path.
        let is_name = name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte));
        if !is_name {
            return Err(NotReady::stalled("InvalidSpec", format!("{name:?} cannot be the name of a {kind}")));
        }
        let id = self.id_of(api_version, kind, name);
        self.shared.readers.lock().entry(id.clone()).or_default().insert(self.id.clone());
        Ok(self.cluster().get(&id).await?)
    }

    /// Users' Secrets are not watched, so a change shows at the next resync.
    pub async fn secret(&self, name: &str, key: &str) -> Result<SecretString, NotReady> {
        let missing = |message| NotReady::waiting("SecretMissing", message);
        let secret = self.get("v1", "Secret", name).await?;
        let secret = secret.ok_or_else(|| missing(format!("there is no Secret {name}")))?;
        let bytes = secret["data"][key].as_str().and_then(|text| STANDARD.decode(text).ok());
        let text = bytes.and_then(|bytes| String::from_utf8(bytes).ok());
        text.map(Into::into)
            .ok_or_else(|| missing(format!("the Secret {name} has no text under the key {key}")))
    }

    /// An admin's client of a Platform in this namespace. None if there is no such Platform, or it is being deleted.
    pub async fn platform_api(&self, platform: &str) -> Result<Option<Client>, NotReady> {
        let found = self.get(API_VERSION, "Platform", platform).await?;
        if found.is_none_or(|found| !found["metadata"]["deletionTimestamp"].is_null()) {
            return Ok(None);
        }
        // The token must not go to somebody else's Service of that name.
        let service = self.get("v1", "Service", &format!("{platform}-api")).await?;
        if service.is_none_or(|it| it["metadata"]["annotations"][OWNER] != format!("Platform/{platform}")) {
            return Err(NotReady::waiting(
                "PlatformUnavailable",
                format!("the Platform {platform} has no API yet"),
            ));
        }
        let token = self.secret(&format!("{platform}-admin"), "token").await?;
        let url = self.url_of(&format!("{platform}-api"));
        Ok(Some(Client::new(Connection { url, token, ca: None, insecure: true })?))
    }

    pub fn url_of(&self, service: &str) -> String {
        format!("http://{service}.{}.svc:{PORT}", self.namespace())
    }

    /// Applies the object unless the cluster holds it, and gives the live one. It is deleted with the resource.
    pub async fn own(&self, mut wanted: Value) -> Result<Value, NotReady> {
        let uid = &self.object["metadata"]["uid"];
        wanted["metadata"]["ownerReferences"] = json!([{
            "apiVersion": API_VERSION, "kind": self.id.collection.kind, "name": self.name(), "uid": uid,
            "controller": true,
        }]);
        self.keep(wanted).await
    }

    /// The same for an object that outlives the resource.
    pub async fn keep(&self, wanted: Value) -> Result<Value, NotReady> {
        let wanted = self.marked(wanted);
        let id = Id::of(&wanted)?;
        match self.get(&id.collection.api_version, &id.collection.kind, &id.name).await? {
            // The operator may write more than the resource's author may, so it takes nothing over.
            Some(live) if !self.is_own(&live) => Err(NotReady::failed(
                "NameTaken",
                format!(
                    "the {} {} exists, and does not belong to {}",
                    id.collection.kind,
                    id.name,
                    self.owner()
                ),
            )),
            Some(live) if !live["metadata"]["deletionTimestamp"].is_null() => Err(NotReady::waiting(
                "Terminating",
                format!("the {} {} is being deleted", id.collection.kind, id.name),
            )),
            Some(live) if self.is_current(&id, &wanted, &live) => Ok(live),
            live => {
                tracing::info!("{} {id}", if live.is_some() { "updating" } else { "creating" });
                let live = self.cluster().apply(&drift::stamped(&wanted), Write::Real).await?;
                if let Drift::Changed(paths) = drift::compare(&wanted, Some(&live)) {
                    self.shared.rewritten.lock().insert(id, contents(&live, &paths));
                }
                Ok(live)
            }
        }
    }

    fn is_current(&self, id: &Id, wanted: &Value, live: &Value) -> bool {
        match drift::compare(wanted, Some(live)) {
            Drift::None => true,
            Drift::Changed(paths) => self.shared.rewritten.lock().get(id) == Some(&contents(live, &paths)),
            Drift::Missing | Drift::Outdated => false,
        }
    }

    /// Makes an object that outlives the resource, unless one of that name exists. It is never changed.
    pub async fn provide(&self, wanted: Value) -> Result<(), NotReady> {
        let wanted = self.marked(wanted);
        let id = Id::of(&wanted)?;
        if self.get(&id.collection.api_version, &id.collection.kind, &id.name).await?.is_none() {
            tracing::info!("creating {id}");
            self.cluster().create(&id.collection, &wanted, Write::Real).await?;
        }
        Ok(())
    }

    /// Deletes the object if it is this resource's, and says whether it was still there.
    pub async fn remove(&self, api_version: &str, kind: &str, name: &str) -> Result<bool, NotReady> {
        let live = self.get(api_version, kind, name).await?;
        let Some(live) = live.filter(|live| self.is_own(live)) else { return Ok(false) };
        if live["metadata"]["deletionTimestamp"].is_null() {
            let id = self.id_of(api_version, kind, name);
            tracing::info!("deleting {id}");
            self.cluster().delete(&id).await?;
        }
        Ok(true)
    }

    /// Writes the status now, for a fact that must be on record before the next step.
    pub async fn save_status(&mut self) -> Result<(), NotReady> {
        super::status::drop_nulls(&mut self.status);
        if self.status != self.object["status"] {
            self.cluster().apply_status(&self.id, &self.status).await?;
            self.object["status"] = self.status.clone();
        }
        Ok(())
    }

    pub fn is_own(&self, object: &Value) -> bool {
        object["metadata"]["annotations"][OWNER] == self.owner()
    }

    /// As this resource's, in its namespace.
    fn marked(&self, mut object: Value) -> Value {
        let metadata = &mut object["metadata"];
        metadata["namespace"] = self.namespace().into();
        metadata["labels"][MANAGED_BY.0] = MANAGED_BY.1.into();
        metadata["annotations"][OWNER] = self.owner().into();
        super::status::drop_nulls(&mut object);
        object
    }

    fn owner(&self) -> String {
        format!("{}/{}", self.id.collection.kind, self.name())
    }
}

/// The metadata counts only where it differs from what is wanted, since controllers write there too.
fn contents(object: &Value, changed: &[String]) -> Sha256 {
    let rest = object.as_object().into_iter().flatten();
    let rest: Vec<_> = rest.filter(|(name, _)| !matches!(name.as_str(), "metadata" | "status")).collect();
    Sha256::of(json!([changed, rest]).to_string())
}
