//! A release's revisions, as helm keeps them in Secrets.

use std::io::{Read as _, Write as _};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use pult_api::time::Time;
use serde_json::{Value, json};

use super::process::longest_run;
use super::{Release, manifest};
use crate::{Collection, Error, Id};

/// Without the superseded revisions, oldest first.
pub struct History(Vec<Revision>);

pub struct Revision {
    pub number: u64,
    /// In helm's words.
    pub status: String,
    pub is_ours: bool,
    secret: Value,
}

/// What a chart and its values came to.
pub struct Rendering {
    pub chart: String,
    pub version: String,
    pub app_version: Option<String>,
    /// The chart's own values, and its schema for them.
    pub defaults: Value,
    pub schema: Value,
    /// In the order of installation, without hooks.
    pub objects: Vec<Value>,
}

impl History {
    pub fn latest(&self) -> Option<&Revision> {
        self.0.last()
    }

    /// The last one that worked. A failed upgrade leaves it so.
    pub fn deployed(&self) -> Option<&Revision> {
        self.0.iter().rfind(|revision| revision.is_deployed())
    }

    pub fn is_foreign(&self) -> bool {
        self.latest().is_some_and(|latest| !latest.is_ours)
    }
}

impl Revision {
    pub fn is_deployed(&self) -> bool {
        self.status == "deployed"
    }

    pub fn is_pending(&self) -> bool {
        self.status.starts_with("pending-")
    }

    /// Being uninstalled, or uninstalled with its history kept.
    pub fn is_removed(&self) -> bool {
        self.status.starts_with("uninstall")
    }

    /// Whether a helm with this timeout must have ended by now.
    pub fn is_overdue(&self, timeout: Duration) -> bool {
        let created =
            self.secret["metadata"]["creationTimestamp"].as_str().and_then(|time| time.parse().ok());
        created.is_some_and(|created| Time::now().since(created) > longest_run(timeout))
    }

    /// Tells it from a revision of the same number in an earlier life of the release.
    pub fn uid(&self) -> &str {
        self.secret["metadata"]["uid"].as_str().unwrap_or_default()
    }

    pub fn rendering(&self) -> Result<Rendering, Error> {
        Rendering::of(self.document()?)
    }

    fn document(&self) -> Result<Value, Error> {
        let unreadable =
            || Error::Malformed(format!("helm's record of revision {} cannot be read", self.number));
        self.secret["data"]["release"].as_str().and_then(unpack).ok_or_else(unreadable)
    }
}

impl Rendering {
    pub(super) fn of(mut release: Value) -> Result<Self, Error> {
        let text = |pointer: &str| release.pointer(pointer).and_then(Value::as_str).map(String::from);
        let schema = text("/chart/schema").and_then(|schema| BASE64_STANDARD.decode(schema).ok());
        Ok(Self {
            chart: text("/chart/metadata/name").unwrap_or_default(),
            version: text("/chart/metadata/version").unwrap_or_default(),
            app_version: text("/chart/metadata/appVersion"),
            schema: schema.and_then(|schema| serde_json::from_slice(&schema).ok()).unwrap_or_default(),
            objects: manifest::objects(release["manifest"].as_str().unwrap_or_default())?,
            defaults: release.pointer_mut("/chart/values").map(Value::take).unwrap_or_default(),
        })
    }
}

impl Release<'_> {
    pub async fn history(&self) -> Result<History, Error> {
        let secrets = Collection::new("v1", "Secret").within(self.namespace);
        let selector = format!("owner=helm,name={},status!=superseded", self.name);
        let revision = |secret: Value| {
            let label = |name: &str| secret["metadata"]["labels"][name].as_str();
            let (number, status) = (label("version")?.parse().ok()?, label("status")?.into());
            let is_ours = self.labels.iter().all(|&(name, value)| label(name) == Some(value));
            Some(Revision { number, status, is_ours, secret })
        };
        let listed = self.helm.cluster.list(&secrets, &selector).await?;
        let mut revisions: Vec<_> = listed.into_iter().filter_map(revision).collect();
        revisions.sort_by_key(|revision| revision.number);
        Ok(History(revisions))
    }

    /// Marks a pending revision as failed, without which helm refuses all further upgrades.
    pub async fn give_up(&self, revision: &Revision) -> Result<(), Error> {
        let mut document = revision.document()?;
        let info = json!({"info": {"status": "failed", "description": "helm was interrupted"}});
        json_patch::merge(&mut document, &info);
        let packed = pack(&document).map_err(|error| Error::Malformed(error.to_string()))?;
        // The version makes this fail if helm has recorded an outcome after all.
        let seen = &revision.secret["metadata"]["resourceVersion"];
        let patch = json!({"metadata": {"resourceVersion": seen, "labels": {"status": "failed"}}, "data": {"release": packed}});
        self.helm.cluster.merge(&Id::of(&revision.secret)?, &patch).await.map(drop)
    }
}

/// One layer of base64 is the Secret's, and one is helm's.
fn unpack(data: &str) -> Option<Value> {
    let zipped = BASE64_STANDARD.decode(BASE64_STANDARD.decode(data).ok()?).ok()?;
    let mut text = Vec::new();
    GzDecoder::new(zipped.as_slice()).take(256 << 20).read_to_end(&mut text).ok()?;
    serde_json::from_slice(&text).ok().filter(Value::is_object)
}

fn pack(document: &Value) -> std::io::Result<String> {
    let mut zip = GzEncoder::new(Vec::new(), Compression::best());
    zip.write_all(document.to_string().as_bytes())?;
    Ok(BASE64_STANDARD.encode(BASE64_STANDARD.encode(zip.finish()?)))
}
