//! What a run's token may do. It has no [`super::Right`]: it may call the routes that are listed here, and
//! each change that it makes then passes `automation::runs::guard`.

use pult_api::automation::run::{Grants, RUN_ENDED, RUN_ENDING, RunStatus};
use pult_store::{Address, Record};

use super::{Caller, Object, Place, Right};
use crate::error::{Error, Result};

/// On what a run made in the installation, where a run's id alone does not say whose it is.
pub const PIPELINE_LABEL: &str = "pult.dev/pipeline";

#[derive(Clone, Debug)]
pub struct RunScope {
    pub address: Address,
    pub stand: Address,
    pub grants: Grants,
    pub status: RunStatus,
    /// The secret of the key that it is creating was made by pult, and not brought by the run.
    pub is_issuing_key: bool,
}

impl RunScope {
    /// Refuses a kind that the run may not create, change or delete.
    pub fn check_ownable(&self, collection: &str) -> Result<()> {
        let (is_granted, grant) = match collection {
            "keys" | "secrets" | "artifacts" => return Ok(()),
            "providers" | "models" | "routes" | "tiers" => (self.grants.models, "grants.models"),
            "processes" | "jobs" => (self.grants.has_machines(), "grants.machineIds or grants.machineLabels"),
            "cluster-profiles" => (self.grants.kubernetes, "grants.kubernetes"),
            _ => return Err(Error::forbidden(format!("a run cannot own {collection:.100}"))),
        };
        if is_granted { Ok(()) } else { Err(self.lacks(&format!("own {collection}"), grant)) }
    }

    pub fn lacks(&self, deed: &str, grant: &str) -> Error {
        Error::forbidden(format!(
            "to {deed}, a run needs {grant} on pipelines/{} when it starts; an admin of the installation sets that",
            self.stand.id
        ))
    }

    pub fn does_not_own(&self, address: &Address) -> Error {
        Error::forbidden(format!("{address} belongs neither to {} nor to {}", self.address, self.stand))
    }

    pub fn check_open(&self) -> Result<()> {
        match self.status {
            RunStatus::Pending | RunStatus::Running => Ok(()),
            RunStatus::Ending => Err(Error::conflict(RUN_ENDING, format!("{} is ending", self.address))),
            ended => Err(Error::new(401, RUN_ENDED, format!("{} has ended: {}", self.address, ended.name()))),
        }
    }

    /// Why the token may use a route, or else the refusal. `path` is the route's, with its placeholders.
    pub fn admit(&self, method: &str, path: &str, id: Option<&str>) -> Result<String> {
        let path = path.trim_start_matches('/');
        let (collection, rest) = path.split_at(path.find(['/', ':']).unwrap_or(path.len()));
        let is_own = collection == "runs" && id == Some(&self.address.id);
        let reason = || Ok(format!("the token is that of {}", self.address));
        let is_allowed_while_ending = method == "GET" || matches!(rest, "/{id}:lead" | "/{id}/logs");
        if is_own && (rest == "/{id}:finish" || self.status == RunStatus::Ending && is_allowed_while_ending) {
            return reason();
        }
        self.check_open()?;
        match (method, collection, rest) {
            ("GET" | "POST", "runs", _) if is_own && rest != "/{id}:transfer" => reason(),
            ("POST", "blobs", "") | ("GET", "blobs" | "kinds", _) => reason(),
            // What these show is decided record by record.
            ("GET", _, "/{id}") | ("GET", "machines", "/{id}/facts") => reason(),
            ("GET", "keys" | "secrets" | "artifacts" | "processes", _) => reason(),
            ("GET", "tiers" | "models" | "routes", "") => reason(),
            ("POST", _, "" | "/{id}:transfer")
            | ("PATCH" | "PUT" | "DELETE", _, "/{id}")
            | ("POST", "keys", "/{id}:revoke")
            | ("POST", "processes", "/{id}:restart")
            | ("PUT", "providers", "/{id}/credential") => {
                self.check_ownable(collection).and_then(|()| reason())
            }
            _ => Err(Error::forbidden("a run's token is not good for this route")),
        }
    }

    /// The one right that handlers ask of it: that to store blobs.
    pub(super) fn decide(&self, right: Right, place: Place<'_>) -> Result<String> {
        self.check_open()?;
        match (right, place) {
            (Right::Publish, Place::Namespace(name)) if name == self.address.namespace => {
                Ok(format!("{name} is the namespace of {}", self.address))
            }
            _ => Err(Error::forbidden("a run's token does not have this right")),
        }
    }

    pub fn pipeline_label(&self) -> String {
        format!("{}/{}", self.stand.namespace, self.stand.id)
    }

    pub fn has_machine(&self, machine: &Record) -> bool {
        self.grants.has_machine(&machine.address.id, &machine.labels)
    }

    /// What it may attach.
    pub(super) fn sees(&self, record: &Record) -> bool {
        let address = &record.address;
        let is_near = address.namespace == self.address.namespace;
        match address.collection.as_str() {
            "runs" => *address == self.address,
            "pipelines" | "stands" => is_near && address.id == self.stand.id,
            "keys" | "secrets" | "artifacts" | "processes" => is_near,
            "tiers" | "models" | "routes" => true,
            "machines" => self.has_machine(record),
            other => {
                let is_its_pipelines = record.labels.get(PIPELINE_LABEL) == Some(&self.pipeline_label())
                    || record.parent.as_ref().is_some_and(|it| [&self.address, &self.stand].contains(&it));
                is_its_pipelines && self.check_ownable(other).is_ok()
            }
        }
    }
}

impl Caller {
    /// Of a run's token.
    pub fn run(&self) -> Option<&RunScope> {
        self.run.as_deref()
    }

    /// The same caller, for creating a key whose secret pult has just made.
    pub fn issuing_key(&self) -> Self {
        let mut caller = self.clone();
        caller.run.iter_mut().for_each(|run| run.is_issuing_key = true);
        caller
    }

    pub fn is_user_of(&self, secret: &Address) -> bool {
        self.held.iter().any(|held| {
            held.address.namespace == secret.namespace
                && matches!(&held.object, Object::Secret(id) if *id == secret.id)
        })
    }
}
