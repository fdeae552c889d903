//! One round of making the cluster hold a profile's manifests.
//!
//! `survey` only reads and asks, and finds every obstacle that can be known ahead. `carry_out` then writes.

use std::collections::HashSet;

use pult_api::secret::Sha256;
use pult_api::time::Time;
use pult_kube::drift::changed_paths;
use pult_kube::{Cluster, Error, Id, Resource, Write};
use serde_json::Value;

use super::manifest::{self, ADOPT, PRUNE, identity};
use super::readiness::shortfall;
use super::rights::Needs;
use super::state::{Correction, Entered, Obstacle, ProfileStatus};

/// One for all profiles, so that an object that moves between two keeps no field of the first.
const MANAGER: &str = "pult-profile";
/// `INSTALLATION/PROFILE`.
const OWNER: &str = "pult.dev/profile";
/// A digest of the manifest that was applied.
const APPLIED: &str = "pult.dev/applied";

pub struct Wanted {
    pub id: Id,
    object: Value,
}

impl Wanted {
    pub fn new(mut object: Value, owner: &str, digest: &str) -> Result<Self, Error> {
        let id = Id::of(&object)?;
        object["metadata"]["annotations"][OWNER] = owner.into();
        object["metadata"]["annotations"][APPLIED] = digest.into();
        Ok(Self { id, object })
    }

    /// An object that can be deleted may have to be, so that right is asked for at the start.
    fn verbs(&self) -> &'static [&'static str] {
        if manifest::is_pruned(&self.object) {
            &["get", "create", "patch", "delete"]
        } else {
            &["get", "create", "patch"]
        }
    }
}

pub struct Round<'a> {
    cluster: &'a Cluster,
    owner: &'a str,
    wanted: &'a [Wanted],
    /// A service that is not ready yet may still bring a kind or a namespace.
    expects_services: bool,
    pub entered: Vec<Entered>,
    pub correction: Option<Correction>,
    /// With the object as it is.
    to_apply: Vec<(&'a Wanted, Option<Value>)>,
    to_delete: Vec<Id>,
    needs: Needs,
    obstacles: Vec<Obstacle>,
}

impl<'a> Round<'a> {
    pub fn new(
        cluster: &'a Cluster,
        owner: &'a str,
        wanted: &'a [Wanted],
        entered: Vec<Entered>,
        expects_services: bool,
    ) -> Self {
        Self {
            cluster,
            owner,
            wanted,
            expects_services,
            entered,
            correction: None,
            to_apply: Vec::new(),
            to_delete: Vec::new(),
            needs: Needs::default(),
            obstacles: Vec::new(),
        }
    }

    /// If it succeeds, `entered` names all that `carry_out` may make.
    pub async fn survey(&mut self) -> Result<(), Obstacle> {
        for wanted in self.wanted {
            self.examine(wanted).await.map_err(|error| Obstacle::at(&wanted.id, &error))?;
        }
        let declared: HashSet<_> = self.wanted.iter().map(|wanted| identity(&wanted.id)).collect();
        for entry in self.entered.clone().iter().rev() {
            let id = entry.id();
            if !declared.contains(&identity(&id)) {
                let stays =
                    entry.is_pruned && self.examine_former(&id).await.map_err(|it| Obstacle::at(&id, &it))?;
                self.entered.retain(|other| stays || other != entry);
            }
        }
        std::mem::take(&mut self.needs).require(self.cluster).await?;
        if let Some(at) = self.obstacles.iter().position(|it| it.status == ProfileStatus::Blocked) {
            return Err(self.obstacles.swap_remove(at));
        }
        self.rehearse().await?;
        for (wanted, _) in &self.to_apply {
            let mut entry = Entered::new(&wanted.id, manifest::is_pruned(&wanted.object));
            match self.entered.iter_mut().find(|other| identity(&other.id()) == identity(&wanted.id)) {
                Some(earlier) => {
                    entry.fields = earlier.fields.take();
                    *earlier = entry;
                }
                None => self.entered.push(entry),
            }
        }
        Ok(())
    }

    /// Succeeds if every object is applied and ready, and those that were taken out are gone.
    pub async fn carry_out(&mut self) -> Result<(), Obstacle> {
        for (wanted, before) in std::mem::take(&mut self.to_apply) {
            let applying = self.cluster.apply_as(MANAGER, &wanted.object, Write::Real).await;
            let live = applying.map_err(|error| Obstacle::at(&wanted.id, &error))?;
            let entry = self.entered.iter_mut().find(|entry| entry.id() == wanted.id);
            if entry.and_then(|entry| std::mem::replace(&mut entry.fields, own_fields(&live))).is_some() {
                self.note_correction(wanted, before.as_ref(), &live);
            }
            self.note_readiness(&wanted.id, &live);
        }
        for id in std::mem::take(&mut self.to_delete) {
            let deleting = async { self.cluster.delete(&id).await.and(self.cluster.get(&id).await) }.await;
            match deleting.map_err(|error| Obstacle::at(&id, &error))? {
                Some(_) => self.wait("terminating", format!("{id} is being deleted")),
                None => self.entered.retain(|entry| entry.id() != id),
            }
        }
        self.obstacles.drain(..).next().map_or(Ok(()), Err)
    }

    async fn examine(&mut self, wanted: &'a Wanted) -> Result<(), Error> {
        let id = &wanted.id;
        let resource = match self.cluster.resource(&id.collection).await {
            Err(unknown @ Error::UnknownKind { .. }) => {
                let defined = self.wanted.iter().find_map(|other| manifest::defined_by(&other.object, id));
                if let Some(resource) = defined.as_ref().filter(|resource| self.fits(id, resource)) {
                    self.needs.add(wanted.verbs(), resource, id);
                }
                if defined.is_some() || self.expects_services {
                    self.wait("unknown_kind", format!("{id}: {unknown}"));
                } else {
                    self.block("unknown_kind", format!("{id}: {unknown}"));
                }
                return Ok(());
            }
            found => found?,
        };
        if !self.fits(id, &resource) {
            return Ok(());
        }
        match self.cluster.get(id).await {
            Err(refusal) if refusal.status() == Some(403) => self.obstacles.push(Obstacle::at(id, &refusal)),
            Err(error) => return Err(error),
            Ok(Some(live)) if is_terminating(&live) => {
                self.wait("terminating", format!("{id} is being deleted"))
            }
            Ok(Some(live)) if self.is_current(wanted, &live) => {
                self.note_readiness(id, &live);
                return Ok(());
            }
            Ok(Some(live)) if !self.may_take(wanted, &live) => self.block(
                "name_taken",
                format!(
                    "{id} exists, and no profile made it; the annotation {ADOPT}: \"true\" takes it over"
                ),
            ),
            Ok(live) => self.to_apply.push((wanted, live)),
        }
        self.needs.add(wanted.verbs(), &resource, id);
        Ok(())
    }

    /// Whether an object that has left the profile is still the profile's to delete.
    async fn examine_former(&mut self, id: &Id) -> Result<bool, Error> {
        let resource = match self.cluster.resource(&id.collection).await {
            Err(Error::UnknownKind { .. }) => return Ok(false),
            found => found?,
        };
        match self.cluster.get(id).await {
            Err(refusal) if refusal.status() == Some(403) => self.obstacles.push(Obstacle::at(id, &refusal)),
            Err(error) => return Err(error),
            Ok(None) => return Ok(false),
            Ok(Some(live))
                if owner_of(&live) != self.owner || manifest::flag(&live, PRUNE) == Some(false) =>
            {
                return Ok(false);
            }
            Ok(Some(live)) if is_terminating(&live) => {
                self.wait("terminating", format!("{id} is being deleted"))
            }
            Ok(Some(_)) => self.to_delete.push(id.clone()),
        }
        self.needs.add(&["get", "delete"], &resource, id);
        Ok(true)
    }

    /// Has the API server validate and admit each object, and store none.
    async fn rehearse(&mut self) -> Result<(), Obstacle> {
        let absent = self.to_apply.iter().filter(|(_, live)| live.is_none());
        let coming: Vec<_> = absent.map(|(wanted, _)| format!("\"{}\" not found", wanted.id.name)).collect();
        let changing: Vec<_> = self.to_apply.iter().map(|(wanted, _)| *wanted).collect();
        for (wanted, live) in std::mem::take(&mut self.to_apply) {
            let id = &wanted.id;
            if changing.iter().any(|other| manifest::defined_by(&other.object, id).is_some()) {
                self.wait("unknown_kind", format!("{id} waits for its new definition"));
                continue;
            }
            match self.cluster.apply_as(MANAGER, &wanted.object, Write::DryRun).await {
                Ok(_) => {}
                // It needs an object that this round makes first, such as its namespace.
                Err(Error::Refused { message, .. }) if coming.iter().any(|it| message.contains(it)) => {}
                Err(error) if error.status() == Some(404) && self.expects_services => {
                    self.wait("awaiting_services", format!("{id}: {error}"));
                    continue;
                }
                Err(error) => return Err(Obstacle::at(id, &error)),
            }
            self.to_apply.push((wanted, live));
        }
        Ok(())
    }

    fn fits(&mut self, id: &Id, resource: &Resource) -> bool {
        let fits = resource.is_namespaced == id.collection.namespace.is_some();
        if !fits {
            let rule = if resource.is_namespaced { "needs a" } else { "takes no" };
            self.block("manifest_refused", format!("{id}: this kind {rule} metadata.namespace"));
        }
        fits
    }

    /// Whoever changes or removes a field takes it from its manager. So this needs no comparison of values, which
    /// the API server and webhooks rewrite.
    fn is_current(&self, wanted: &Wanted, live: &Value) -> bool {
        let entry = self.entered.iter().find(|entry| entry.id() == wanted.id);
        applied(live) == applied(&wanted.object)
            && entry.is_some_and(|entry| entry.fields.is_some() && entry.fields == own_fields(live))
    }

    fn may_take(&self, wanted: &Wanted, live: &Value) -> bool {
        let instance = |owner: &str| owner.split('/').next().map(String::from);
        let is_unmarked = owner_of(live).is_empty();
        // No two profiles declare one object, so any other of this installation has let it go.
        instance(owner_of(live)) == instance(self.owner)
            || manifest::flag(&wanted.object, ADOPT) == Some(true)
            // Somebody has taken the mark away, or has replaced the object.
            || is_unmarked && self.entered.iter().any(|entry| entry.id() == wanted.id && entry.fields.is_some())
            // A service may have made it first, and it is never deleted.
            || is_unmarked && wanted.id.collection.kind == "Namespace" && !manifest::is_pruned(&wanted.object)
    }

    fn note_correction(&mut self, wanted: &Wanted, before: Option<&Value>, after: &Value) {
        // It is the manifest that has changed.
        if before.is_some_and(|before| !applied(before).is_null() && applied(before) != applied(after)) {
            return;
        }
        let rewritten = changed_paths(&wanted.object, after);
        let mut fields = before.map(|before| changed_paths(&wanted.object, before)).unwrap_or_default();
        fields.retain(|path| !rewritten.contains(path));
        tracing::info!("the profile {} has corrected {}", self.owner, wanted.id);
        let object = wanted.id.to_string();
        self.correction = Some(Correction { at: Time::now(), object, deleted: before.is_none(), fields });
    }

    fn note_readiness(&mut self, id: &Id, live: &Value) {
        if let Some(why) = shortfall(id, live) {
            self.wait("object_not_ready", format!("{id} {why}"));
        }
    }

    fn wait(&mut self, reason: &'static str, message: String) {
        self.obstacles.push(Obstacle::new(ProfileStatus::Waiting, reason, message));
    }

    fn block(&mut self, reason: &'static str, message: String) {
        self.obstacles.push(Obstacle::new(ProfileStatus::Blocked, reason, message));
    }
}

fn own_fields(live: &Value) -> Option<String> {
    let mut entries = live["metadata"]["managedFields"].as_array()?.iter();
    let own = entries.find(|entry| entry["manager"] == MANAGER && entry["operation"] == "Apply")?;
    Some(format!("{:.32}", Sha256::of(own["fieldsV1"].to_string())))
}

fn owner_of(live: &Value) -> &str {
    live["metadata"]["annotations"][OWNER].as_str().unwrap_or_default()
}

fn applied(object: &Value) -> &Value {
    &object["metadata"]["annotations"][APPLIED]
}

fn is_terminating(live: &Value) -> bool {
    !live["metadata"]["deletionTimestamp"].is_null()
}
