//! Steps that wait for a resource: to be ready, or to be gone.

use pult_api::automation::run::Work;
use pult_api::resource::{Phase, VerifiedState};
use pult_store::{Address, OperationFilter, Reader, Record};
use serde_json::{Value, json};

use super::history::Verdict;
use super::work::locate;
use crate::auth::Caller;
use crate::automation::remote::Process;
use crate::error::Result;
use crate::fleet::machines::{self, Machine};
use crate::model::{Kind as _, admission, kind_of, typed, view};

/// None while there is more to wait for.
pub async fn verdict(reader: &mut Reader, caller: &Caller, work: &Work) -> Result<Option<Verdict>> {
    match work {
        Work::Ready { collection, id } => {
            let address = locate(caller, collection, id)?;
            match reader.get(&address).await? {
                Some(record) if caller.sees(&record)? => readiness(reader, &record).await,
                _ => {
                    let otherwise = match address.collection == Machine::ABOUT.collection {
                        true => "the pipeline's grants.machineIds and grants.machineLabels leave it out",
                        false => "the run may not see it",
                    };
                    Ok(Some(Err(format!("{}, or {otherwise}", admission::absence(&address)))))
                }
            }
        }
        Work::Delete { collection, id } => {
            let address = locate(caller, collection, id)?;
            // Whatever has its id now, and is not leaving, is another.
            Ok(match reader.get(&address).await?.filter(|record| record.phase.is_leaving()) {
                Some(record) => {
                    record.deletion.error.map(|why| Err(format!("{address} could not be deleted: {why}")))
                }
                None => Some(Ok(Value::Null)),
            })
        }
        Work::Fail { error, .. } => Ok(Some(Err(error.clone()))),
        _ => Ok(None),
    }
}

async fn readiness(reader: &mut Reader, record: &Record) -> Result<Option<Verdict>> {
    let address = &record.address;
    if record.phase.is_leaving() {
        return Ok(Some(Err(format!("{address} is being deleted"))));
    }
    if !reader.open_operations(address).await?.is_empty() {
        return Ok(None);
    }
    if record.verified_state == Some(VerifiedState::Disabled) && record.phase == Phase::Ready {
        return Ok(Some(Err(format!("{address} is disabled"))));
    }
    let is_ready = if address.collection == Machine::ABOUT.collection {
        let machine = typed::<Machine>(record)?;
        machines::is_connected(&machine) && machines::refusal(&machine, &[]).is_none()
    } else {
        record.phase == Phase::Ready
            && record.verified_state != Some(VerifiedState::Pending)
            && record.state["ready"] != false
            && (address.collection != Process::ABOUT.collection || record.state["status"] == "ready")
    };
    if is_ready {
        let mut resource = view::resource(record)?;
        let confidential = kind_of(address)?.about().confidential;
        resource.fields.retain(|name, _| !confidential.contains(&name.as_str()));
        return Ok(Some(Ok(json!(resource))));
    }
    let has_stopped = record.phase == Phase::CreateFailed || record.state["status"] == "exited";
    Ok(match last_failure(reader, address).await? {
        // A machine's operations say nothing about its link.
        _ if address.collection == Machine::ABOUT.collection => None,
        Some(cause) => Some(Err(format!("{address} did not become ready: {cause}"))),
        None => has_stopped.then(|| Err(format!("{address} will not become ready"))),
    })
}

/// The error of the resource's latest operation.
async fn last_failure(reader: &mut Reader, address: &Address) -> Result<Option<String>> {
    let filter = OperationFilter { resource: Some(address.clone()), ..OperationFilter::default() };
    let Some(row) = reader.operations(&filter, i64::MAX, 1).await?.pop() else { return Ok(None) };
    Ok(pult_engine::parse(&row)?.error.map(|failure| failure.message))
}
