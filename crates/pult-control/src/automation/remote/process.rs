//! The kind: a program that a machine's node keeps running. Each version of it is one unit.

use futures_util::future::BoxFuture;
use pult_api::automation::remote::{ProcessSpec, ProcessState};
use pult_engine::StepResult;
use pult_store::{Address, Transaction};
use serde::{Deserialize, Serialize};

use super::{logs, spec, wait};
use crate::agents::Secret;
use crate::auth::{Caller, Place, Right, RunScope};
use crate::automation::ownership::side_at;
use crate::automation::runs::Pipeline;
use crate::error::{Error, Findings, Result};
use crate::fleet::machines::{self, Machine};
use crate::http::{Command, Endpoint};
use crate::model::programs::Attempt;
use crate::model::{
    About, Kind, Nothing, Reference, Scope, Started, Typed, Writer, commands, fetch, find, save, typed,
    untyped,
};

pub struct Process;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ProcessPrivate {
    /// The latest one. The one before was seen gone, or is among `lost`.
    pub(super) unit: Option<String>,
    /// What the unit was ordered with.
    pub(super) marks: Marks,
    pub(super) is_stopped: bool,
    /// Units of which something may still run. The next one ends that first.
    pub(super) lost: Vec<String>,
    /// Counts the restarts that were asked for.
    pub(super) generation: u64,
    pub(super) is_abandoned: bool,
    pub(super) loan: Option<Loan>,
}

/// The secrets that a run gave it by a relationship of its pipeline.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Loan {
    pub subject: String,
    pub secret_ids: Vec<String>,
}

/// Keyed digests.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks {
    pub spec: String,
    pub secrets: String,
}

impl Kind for Process {
    const ABOUT: About = About {
        converges: true,
        immutable: &["machineId"],
        confidential: &["environment"],
        refers: &[("machineId", &["machines"])],
        columns: &[("MACHINE", "/machineId"), ("RESTARTS", "/state/restarts"), ("COMMAND", "/command")],
        ..About::new("Process", "processes", "process", Scope::Namespace)
    };

    type Spec = ProcessSpec;
    type State = ProcessState;
    type Private = ProcessPrivate;
    type Derived = Nothing;

    fn validate(process: &mut Typed<Self>, _: Option<&Typed<Self>>, findings: &mut Findings) {
        spec::validate(&mut process.spec, findings);
    }

    /// Before references are checked, so that a refusal does not tell which machines exist.
    fn bound_by(process: &mut Typed<Self>, creator: &Caller) -> Result<()> {
        check_rights(process, creator)
    }

    fn references(process: &Typed<Self>) -> Vec<Reference> {
        let secrets = process.spec.secret_environment.iter();
        let secrets =
            secrets.map(|(name, id)| Reference::to::<Secret>(&format!("secretEnvironment.{name:.100}"), id));
        secrets.chain([Reference::to::<Machine>("machineId", &process.spec.machine_id)]).collect()
    }

    /// It sees the spec as changed, which `authorize` does not. To delete takes no right to the machine.
    fn accompany<'a>(
        writer: &'a mut Writer,
        process: &'a Typed<Self>,
        is_new: bool,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            if let Some(caller) = writer.caller.as_ref().filter(|_| !process.phase.is_leaving()) {
                check_rights(process, caller)?;
                if let Some(run) = caller.run() {
                    note_loan(&mut writer.tx, run, &process.address).await?;
                }
            }
            let machine =
                find::<Machine>(&mut writer.tx, &Machine::address(&process.spec.machine_id)).await?;
            match machine.filter(|_| is_new).and_then(|machine| machines::refusal(&machine, &[])) {
                Some(reason) => Err(Error::invalid("machineId", reason)),
                None => Ok(()),
            }
        })
    }

    fn brief<'a>(attempt: &'a Attempt, process: &'a Typed<Self>) -> BoxFuture<'a, StepResult> {
        Box::pin(wait::await_ready(attempt, process))
    }

    fn release<'a>(attempt: &'a Attempt, process: &'a Typed<Self>) -> BoxFuture<'a, StepResult> {
        Box::pin(wait::await_gone(attempt, &process.address))
    }

    fn endpoints() -> Vec<Endpoint> {
        let change = Self::ABOUT.rights.change;
        vec![
            logs::endpoint(),
            Endpoint::command("POST /processes/{id}:restart", change, |command| Box::pin(restart(command)))
                .summary("Stop a process if it runs, start it afresh, and wait until it is ready"),
            Endpoint::command("POST /processes/{id}:abandon", Right::Admin, |command| {
                Box::pin(abandon(command))
            })
            .summary(
                "Finish a deletion that failed, without seeing the process gone. For installation admins",
            ),
        ]
    }
}

/// A run's machines and secrets are checked one by one, by `runs::guard`.
fn check_rights(process: &Typed<Process>, caller: &Caller) -> Result<()> {
    if caller.run().is_some() || caller.has(Right::ChangeInstallation, Place::Installation) {
        return Ok(());
    }
    let detail = format!(
        "a process on machines/{:.100} needs an admin of the installation, or a run whose pipeline was granted that machine",
        process.spec.machine_id
    );
    Err(Error::forbidden(detail))
}

/// The process may outlive the run, and keeps these secrets only while the pipeline is their user.
async fn note_loan(tx: &mut Transaction, run: &RunScope, address: &Address) -> Result<()> {
    let (mut process, mut secret_ids) = (fetch::<Process>(tx, address).await?, Vec::new());
    for id in process.spec.secret_environment.values() {
        let parent = tx.get(&Secret::address(&address.namespace, id)).await?.and_then(|secret| secret.parent);
        if side_at(tx, run, parent.as_ref()).await?.is_none() {
            secret_ids.push(id.clone());
        }
    }
    process.private.loan = Some(Loan { subject: Pipeline::subject(&run.stand.id), secret_ids });
    save::<Process>(tx, &process).await
}

async fn restart(command: &mut Command) -> Result<Started> {
    command.request.body_as::<Nothing>()?;
    let before = command.target().await?;
    commands::guard_change(&before)?;
    let mut after = typed::<Process>(&before)?;
    after.private.generation += 1;
    commands::start_change(&mut command.writer, "restart", &before, untyped::<Process>(&after)?).await
}

/// For a machine that will not come back, and that cannot be deleted while a process names it.
async fn abandon(command: &mut Command) -> Result<Started> {
    command.request.body_as::<Nothing>()?;
    command.request.caller.authorize(Right::ChangeInstallation, "")?;
    let mut process = typed::<Process>(&command.target().await?)?;
    let address = process.address.clone();
    if !process.phase.is_leaving() {
        return Err(Error::conflict(
            "not_deleting",
            format!("{address} is not being deleted; delete it first"),
        ));
    }
    process.private.is_abandoned = true;
    let record = untyped::<Process>(&process)?;
    crate::model::put(&mut command.writer.tx, record.clone()).await?;
    command.writer.audit_on("process.abandon", &address, Default::default()).await?;
    commands::delete(&mut command.writer, &record).await
}
