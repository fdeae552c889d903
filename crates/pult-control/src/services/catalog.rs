//! Every service with its patches, and the order among them.

use std::collections::{BTreeMap, BTreeSet};

use pult_api::resource::{DEFAULT_NAMESPACE, wire_name};
use pult_kube::helm::{Helm, Release};
use pult_store::Reader;
use serde_json::{Value, json};

use super::config::{Mode, ServiceConfigSpec};
use super::state::{Ledger, Outcome, Status};
use super::values::{self, Values};
use super::{ServiceConfig, ServicePatch};
use crate::agents::Secret;
use crate::error::{Error, Result};
use crate::model::document::Fields;
use crate::model::{Typed, all};
use crate::plane::Plane;

pub struct Catalog(BTreeMap<String, Service>);

pub struct Service {
    pub config: Typed<ServiceConfig>,
    /// Lowest first, without those that are being deleted.
    pub patches: Vec<Typed<ServicePatch>>,
    pub values: Fields,
    pub mode: Mode,
    /// Whatever sets the mode has `force`.
    pub is_forced: bool,
    /// Its dependencies, and its hidden chart of CRDs.
    pub needs: Vec<String>,
    pub marks: Marks,
    /// It follows from the data key, and so survives a restore.
    installation: String,
}

/// Keyed digests, each of which covers the one before.
#[derive(Default)]
pub struct Marks {
    /// Which chart.
    pub source: String,
    /// All that helm is given. When it changes, the release is out of date.
    pub inputs: String,
    /// When it changes, a failed upgrade is worth another try.
    pub attempt: String,
    /// All that is asked of the service. When it changes, the status is out of date.
    pub ask: String,
}

/// It changes with the secret's value, and with nothing else.
async fn ciphertext(reader: &mut Reader, id: &str) -> Result<Value> {
    Ok(reader.get(&Secret::address(DEFAULT_NAMESPACE, id)).await?.map(|it| it.private).unwrap_or_default())
}

impl Service {
    fn new(config: Typed<ServiceConfig>, mut patches: Vec<Typed<ServicePatch>>) -> Self {
        patches.retain(|patch| !patch.phase.is_leaving());
        patches.sort_by(|a, b| (a.spec.priority, &a.address.id).cmp(&(b.spec.priority, &b.address.id)));
        let spec = &config.spec;
        let (mut values, mut mode, mut is_forced) = (spec.customvalues.clone(), spec.mode, spec.force);
        for patch in &patches {
            values::lay_over(&mut values, &patch.spec.customvalues);
            if let Some(set) = patch.spec.mode {
                (mode, is_forced) = (set, patch.spec.force);
            }
        }
        // Patches that are deleted along with it must not change how it goes.
        if config.phase.is_leaving() {
            mode = config.state.mode;
        }
        Self {
            needs: spec.dependencies.clone(),
            config,
            patches,
            values,
            mode,
            is_forced,
            marks: Marks::default(),
            installation: String::new(),
        }
    }

    async fn mark(&mut self, plane: &Plane, reader: &mut Reader) -> Result<()> {
        let digest = |mut parts: Value| {
            parts.sort_all_objects();
            plane.vault.digest(parts.to_string().as_bytes())
        };
        let (spec, mut secrets, mut login) = (self.spec(), Vec::new(), Value::Null);
        for id in self.secret_ids() {
            secrets.push(ciphertext(reader, &id).await?);
        }
        if let Some(id) = &spec.repository_secret_id {
            login = ciphertext(reader, id).await?;
        }
        let source = digest(json!([spec.chart, spec.version, spec.repository]));
        let inputs = digest(json!([source, self.values, secrets]));
        let attempt = digest(json!([inputs, self.mode, spec.timeout_seconds, self.config.private.syncs]));
        let ask =
            digest(json!([attempt, spec, login, self.needs, self.is_deleting(), self.config.created_at]));
        self.marks = Marks { source, inputs, attempt, ask };
        self.installation = format!("{:.32}", plane.vault.digest(b"helm releases"));
        Ok(())
    }

    pub fn release<'a>(&'a self, helm: &'a Helm) -> Release<'a> {
        helm.release(self.id(), &self.spec().target_namespace, &self.installation)
    }

    pub fn id(&self) -> &str {
        &self.config.address.id
    }

    pub const fn spec(&self) -> &ServiceConfigSpec {
        &self.config.spec
    }

    pub const fn ledger(&self) -> &Ledger {
        &self.config.private.ledger
    }

    pub fn secret_ids(&self) -> BTreeSet<String> {
        values::references(&self.values).into_iter().map(|reference| reference.id).collect()
    }

    pub fn uses_secret(&self, id: &str) -> bool {
        self.secret_ids().contains(id) || self.spec().repository_secret_id.as_deref() == Some(id)
    }

    pub fn is_deleting(&self) -> bool {
        self.config.phase.is_leaving()
    }

    pub fn is_leaving(&self) -> bool {
        self.is_deleting() || self.mode == Mode::Absent
    }

    /// `Pending` while the stored one speaks of an earlier config.
    pub fn status(&self) -> Status {
        if self.ledger().judged == self.marks.ask { self.config.state.status } else { Status::Pending }
    }

    pub const fn may_be_installed(&self) -> bool {
        self.config.state.release.is_some() || self.ledger().is_applying
    }

    pub fn values_with_sources(&self) -> Values {
        let patches = self.patches.iter().map(|patch| (&*patch.address.id, &patch.spec.customvalues));
        let layers: Vec<_> = [(self.id(), &self.spec().customvalues)].into_iter().chain(patches).collect();
        Values { sources: values::sources(&self.values, &layers), values: self.values.clone() }
    }
}

impl Catalog {
    pub async fn read(plane: &Plane, reader: &mut Reader) -> Result<Self> {
        let (configs, mut services) = (all::<ServiceConfig>(reader).await?, BTreeMap::new());
        if configs.is_empty() {
            return Ok(Self(services));
        }
        let mut patches = BTreeMap::<_, Vec<_>>::new();
        for patch in all::<ServicePatch>(reader).await? {
            patches.entry(patch.spec.service_config_id.clone()).or_default().push(patch);
        }
        let hidden: BTreeSet<_> =
            configs.iter().filter(|it| it.spec.hidden).map(|it| it.address.id.clone()).collect();
        for config in configs {
            let id = config.address.id.clone();
            let mut service = Service::new(config, patches.remove(&id).unwrap_or_default());
            service.needs.extend(hidden.get(&format!("{id}-crds")).cloned());
            service.mark(plane, reader).await?;
            services.insert(id, service);
        }
        Ok(Self(services))
    }

    pub fn get(&self, id: &str) -> Option<&Service> {
        self.0.get(id)
    }

    pub fn take(mut self, id: &str) -> Result<Service> {
        self.0.remove(id).ok_or_else(|| Error::not_found(&ServiceConfig::address(id)))
    }

    pub fn services(&self) -> impl Iterator<Item = &Service> {
        self.0.values()
    }

    pub fn dependents<'a>(&'a self, id: &'a str) -> impl Iterator<Item = &'a Service> {
        self.services().filter(move |service| service.needs.iter().any(|need| need == id))
    }

    /// The ids on a way from the service back to itself. Every command rules that out.
    pub fn cycle_through<'a>(&'a self, id: &'a str) -> Option<Vec<&'a str>> {
        let (mut ways, mut seen) = (vec![vec![id]], BTreeSet::new());
        while let Some(way) = ways.pop() {
            for need in way.last().and_then(|last| self.get(last)).into_iter().flat_map(|it| &it.needs) {
                let longer = [way.as_slice(), &[need.as_str()]].concat();
                if need == id {
                    return Some(longer);
                }
                ways.extend(seen.insert(need).then_some(longer));
            }
        }
        None
    }

    /// Why helm may not run for the service now: `Blocked`, or `Waiting` for what is on its way.
    pub fn obstacle(&self, service: &Service) -> Option<Outcome> {
        let mut waiting = None;
        let others: Vec<_> = if service.is_leaving() {
            self.dependents(service.id()).filter(|dependent| dependent.may_be_installed()).collect()
        } else {
            service.needs.iter().filter_map(|need| self.get(need)).collect()
        };
        for other in others {
            let obstacle =
                if service.is_leaving() { Some(as_dependent(other)) } else { self.as_dependency(other) };
            match obstacle {
                Some(outcome) if outcome.status == Status::Blocked => return Some(outcome),
                outcome => waiting = waiting.or(outcome),
            }
        }
        waiting
    }

    fn as_dependency(&self, dependency: &Service) -> Option<Outcome> {
        let id = dependency.id();
        let status = match dependency.status() {
            _ if dependency.is_leaving() => Status::Absent,
            Status::Ready => return None,
            Status::OutOfSync if dependency.config.state.ready => return None,
            // What held it back may have been mended since it was last looked at.
            Status::Blocked => self.obstacle(dependency).map_or(Status::Waiting, |it| it.status),
            status => status,
        };
        Some(if status.is_underway() {
            Outcome::new(Status::Waiting, "dependency_not_ready", format!("waits for its dependency {id}"))
        } else {
            let message = format!("its dependency {id} is not ready: {}", wire_name(&status));
            Outcome::new(Status::Blocked, "dependency_not_ready", message)
        })
    }
}

fn as_dependent(dependent: &Service) -> Outcome {
    let id = dependent.id();
    if dependent.is_leaving() && !dependent.status().is_trouble() {
        Outcome::new(Status::Waiting, "in_use", format!("waits for its dependent {id} to be uninstalled"))
    } else {
        Outcome::new(Status::Blocked, "in_use", format!("its dependent {id} is still installed"))
    }
}
