//! The kind.

use futures_util::future::BoxFuture;
use pult_api::resource::Phase;
use pult_api::selector::{ID_RULE, is_id};
use pult_api::time::Time;
use pult_engine::{Program, StepResult};
use pult_store::Address;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::guid::{Guid, guid_claim};
use super::install::{self, Installation, SshSpec};
use super::needs::{self, Capability, Need};
use super::{Column, Settings, routes, validate_settings};
use crate::access::tidy_name;
use crate::agents::Secret;
use crate::error::{Findings, Result};
use crate::http::Endpoint;
use crate::model::programs::Attempt;
use crate::model::{About, Claim, Kind, Reference, Scope, Typed, Writer, find, save};
use crate::plane::Plane;

pub struct Machine;

/// A server that pult configures and runs work on, through the node there.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MachineSpec {
    /// Left out, it is the id.
    #[serde(default)]
    pub name: String,
    /// What it is for, in your own words.
    #[serde(default)]
    pub role: String,
    /// Its place in the rack.
    pub rackunit: Option<u32>,
    /// The id of its group of machines, which is created if it is missing.
    pub column: Option<String>,
    /// Free values for templates.
    #[serde(default)]
    pub settings: Settings,
    /// What it is declared to be able to do.
    #[serde(default)]
    pub capabilities: Vec<Capability>,
    /// It is sent no work until its capabilities meet these.
    #[serde(default)]
    pub needs: Vec<Need>,
    /// With it, pult installs the node. Without it, the machine waits for one.
    pub ssh: Option<SshSpec>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// No node has connected yet.
    #[default]
    Waiting,
    Installing,
    InstallFailed,
    NeedsUnmet,
    Ready,
    /// Its node was connected, and is not now.
    Offline,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct MachineState {
    pub status: Status,
    pub connected: bool,
    /// When its node last connected, or was last lost.
    pub since: Option<Time>,
    /// The hops between its node and the control plane.
    pub via: Vec<String>,
    pub unmet_needs: Vec<String>,
    /// When its node last reported new facts.
    pub facts_at: Option<Time>,
    /// The latest installation over SSH.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub installation: Option<Installation>,
    /// What its node has confirmed of its files, and how they have drifted since.
    pub config: pult_api::fleet::files::ConfigState,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct MachinePrivate {
    /// The column that is known to exist. Until then it is no reference, which would have to.
    column: Option<String>,
    /// The `ssh` for which an installation has been started.
    pub(super) installed_by: Option<SshSpec>,
}

impl Machine {
    pub fn address(id: &str) -> Address {
        Address::new(Self::ABOUT.collection, "", id)
    }

    /// Lets its status and phase say what follows from the rest, and tells whether they changed.
    pub(super) fn assess(machine: &mut Typed<Self>) -> bool {
        let (state, spec) = (&mut machine.state, &machine.spec);
        let before = (state.status, std::mem::take(&mut state.unmet_needs), machine.phase);
        state.unmet_needs = needs::unmet(&spec.needs, &spec.capabilities);
        state.status = match &state.installation {
            _ if state.connected && state.unmet_needs.is_empty() => Status::Ready,
            _ if state.connected => Status::NeedsUnmet,
            Some(installation) if installation.ended_at.is_none() => Status::Installing,
            Some(failed) if failed.error.is_some() && failed.ended_at >= state.since => Status::InstallFailed,
            _ if state.since.is_some() => Status::Offline,
            _ => Status::Waiting,
        };
        if matches!(machine.phase, Phase::Creating | Phase::Ready) {
            machine.phase = if state.status == Status::Ready { Phase::Ready } else { Phase::Creating };
        }
        (before.0, &before.1, before.2) != (state.status, &state.unmet_needs, machine.phase)
    }
}

impl Kind for Machine {
    const ABOUT: About = About {
        observed: true,
        confidential: &["ssh"],
        names: &["/name", "/role"],
        refers: &[("column", &["columns"])],
        columns: &[
            ("CONFIG", "/state/config/status"),
            ("ROLE", "/role"),
            ("COLUMN", "/column"),
            ("SINCE", "/state/since"),
        ],
        ..About::new("Machine", "machines", "machine", Scope::Installation)
    };

    type Spec = MachineSpec;
    type State = MachineState;
    type Private = MachinePrivate;
    type Derived = Guid;

    fn validate(machine: &mut Typed<Self>, _: Option<&Typed<Self>>, findings: &mut Findings) {
        let spec = &mut machine.spec;
        tidy_name(&mut spec.name, &machine.address.id, "name", findings);
        findings.require_line(&spec.role, "role");
        findings.require(spec.column.as_deref().is_none_or(is_id), "column", ID_RULE);
        validate_settings(&spec.settings, findings);
        needs::validate_capabilities(&spec.capabilities, findings);
        needs::validate_needs(&spec.needs, "needs", findings);
        if let Some(ssh) = &mut spec.ssh {
            ssh.validate(findings);
        }
        Self::assess(machine);
    }

    fn derived(machine: &Typed<Self>) -> Guid {
        Guid::of(&machine.address)
    }

    fn references(machine: &Typed<Self>) -> Vec<Reference> {
        let column = machine.spec.column.iter().filter(|_| machine.spec.column == machine.private.column);
        let key = machine.spec.ssh.iter().map(|ssh| Reference::to::<Secret>("ssh.secretId", &ssh.secret_id));
        column.map(|id| Reference::to::<Column>("column", id)).chain(key).collect()
    }

    fn claims(machine: &Typed<Self>) -> Vec<Claim> {
        vec![guid_claim(&machine.address)]
    }

    fn accompany<'a>(writer: &'a mut Writer, machine: &'a Typed<Self>, _: bool) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            if machine.phase == Phase::Deleting {
                return Ok(());
            }
            let mut machine = machine.clone();
            let (before, spec) = (machine.private.clone(), &machine.spec);
            if spec.column != before.column {
                if let Some(column) = &spec.column {
                    Column::ensure(writer, column).await?;
                }
                machine.private.column.clone_from(&spec.column);
            }
            if spec.ssh != before.installed_by {
                install::guard_idle(&machine)?;
                machine.private.installed_by.clone_from(&spec.ssh);
            }
            if spec.ssh.is_some() && spec.ssh != before.installed_by {
                install::start(writer, machine).await?;
            } else if machine.private != before {
                save::<Self>(&mut writer.tx, &machine).await?;
            }
            Ok(())
        })
    }

    /// An undo brings back an earlier spec, and leaves the status of the later one.
    fn brief<'a>(attempt: &'a Attempt, machine: &'a Typed<Self>) -> BoxFuture<'a, StepResult> {
        Box::pin(async move {
            if !machine.previous.as_ref().is_some_and(serde_json::Value::is_string) {
                return Ok(());
            }
            let mut tx = attempt.write().await?;
            if let Some(mut machine) = find::<Self>(&mut tx, &machine.address).await? {
                Self::assess(&mut machine);
                machine.private.column.clone_from(&machine.spec.column);
                machine.private.installed_by.clone_from(&machine.spec.ssh);
                save::<Self>(&mut tx, &machine).await?;
            }
            Ok(tx.commit().await?)
        })
    }

    fn endpoints() -> Vec<Endpoint> {
        routes::endpoints()
    }

    fn programs() -> Vec<Program<Plane>> {
        crate::fleet::config::programs().into_iter().chain([install::program()]).collect()
    }
}
