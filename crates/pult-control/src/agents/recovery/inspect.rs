//! Holding what exists against what the agents' records say. Nothing here changes anything.

use std::collections::HashSet;

use pult_api::recovery::Classification::{self, Consistent, Drifted, Missing, UnknownOrigin};
use pult_api::recovery::{Part, RecoveryItem};
use pult_api::resource::wire_name;
use pult_store::Filter;

use crate::access::Key;
use crate::agents::gates::{Gate, Observation, Verdict};
use crate::agents::runtime::Condition;
use crate::agents::workload::Workload;
use crate::agents::{Agent, watch};
use crate::auth::SubjectType;
use crate::error::Result;
use crate::model::{Kind as _, Typed, entry_id, fetch, find, typed};
use crate::plane::Plane;

type Finding = (Classification, String);

const KEYS_A_PAGE: usize = 1000;

fn item(part: Part, agent_id: Option<&str>, name: &str, (classification, detail): Finding) -> RecoveryItem {
    let repair = match (part, classification) {
        (_, Consistent) => None,
        (Part::Key, UnknownOrigin) => Some("revoke it"),
        (Part::Workload, UnknownOrigin) => Some("end it, and remove its folder or its objects"),
        (Part::Route, UnknownOrigin) => Some("withdraw it"),
        (Part::Key, _) => Some("issue it again, as the version has it"),
        (Part::Workload, _) => Some("start it anew from the version"),
        (Part::Route, _) => Some("send it to the registries again"),
    };
    RecoveryItem {
        id: format!("{}:{name}", wire_name(&part)),
        part,
        name: name.into(),
        agent_id: agent_id.map(String::from),
        classification,
        detail,
        repair: repair.map(String::from),
    }
}

/// What a job is building or removing is that job's, and is left out.
pub async fn inventory(
    plane: &Plane,
    agents: &[Typed<Agent>],
    with_ownerless: bool,
) -> Result<Vec<RecoveryItem>> {
    crate::agents::home::require_sight(plane).await?;
    let mut items = Vec::new();
    for agent in agents {
        let id = Some(agent.address.id.as_str());
        let serving = match agent.private.serving() {
            Some(serving) => Workload::load(plane, &agent.address, &serving.name).await.map(Some),
            None => Ok(None),
        };
        let serving = serving.or_else(|error| if error.0.status == 409 { Ok(None) } else { Err(error) })?;
        if let Some(workload) = &serving {
            let name = &workload.deployment.name;
            items.extend(key(workload).await?.map(|found| item(Part::Key, id, name, found)));
            items.push(item(Part::Workload, id, name, running(workload).await?));
        }
        let found = route(plane, agent, serving.as_ref()).await?;
        items.extend(found.map(|found| item(Part::Route, id, &agent.address.id, found)));
    }

    // A deployment is stored before its key and its workload are made, and forgotten after they are gone.
    // So what is listed first, and no agent names afterwards, has no origin.
    let (keys, mut strays) = (live_agent_keys(plane).await?, plane.runtime.list().await?);
    let all = watch::all_agents(plane).await?;
    let named: HashSet<_> =
        all.iter().flat_map(|agent| &agent.private.deployments).map(|it| &it.name).collect();
    let is_wanted =
        |id: Option<&str>| with_ownerless || agents.iter().any(|agent| Some(&*agent.address.id) == id);
    for key in keys.iter().filter(|key| !named.contains(&key.address.id)) {
        let is_live = find::<Key>(&mut plane.store.read().await?, &key.address)
            .await?
            .is_some_and(|it| Key::is_user(&it));
        if is_live && is_wanted(Some(&key.spec.owner.id)) {
            let name = format!("{}/{}", key.address.namespace, key.address.id);
            let found = (UnknownOrigin, "it is an agent's key, and no published version has it".into());
            items.push(item(Part::Key, Some(&key.spec.owner.id), &name, found));
        }
    }
    strays.retain(|stray| !named.contains(&stray.name) && is_wanted(stray.agent_id.as_deref()));
    let still_there = if strays.is_empty() { Vec::new() } else { plane.runtime.list().await? };
    for stray in still_there.iter().filter(|now| strays.iter().any(|stray| stray.name == now.name)) {
        let found = (UnknownOrigin, format!("no agent names it; {}", stray.detail));
        items.push(item(Part::Workload, stray.agent_id.as_deref(), &stray.name, found));
    }
    Ok(items)
}

async fn live_agent_keys(plane: &Plane) -> Result<Vec<Typed<Key>>> {
    let (filter, mut keys, mut after) = (Filter::collection(Key::ABOUT.collection), Vec::new(), None);
    loop {
        let page = plane.store.read().await?.list(&filter, after.as_ref(), KEYS_A_PAGE).await?;
        let Some(last) = page.last() else { return Ok(keys) };
        after = Some(last.address.clone());
        for record in &page {
            let key = typed::<Key>(record)?;
            keys.extend((key.spec.owner.category == SubjectType::Agent && Key::is_user(&key)).then_some(key));
        }
    }
}

fn fault_of(observations: &[Observation], gates: &[Gate]) -> Option<String> {
    let failed =
        observations.iter().find(|seen| gates.contains(&seen.gate) && seen.verdict != Verdict::Passed);
    failed.map(|seen| seen.detail.clone())
}

async fn key(workload: &Workload<'_>) -> Result<Option<Finding>> {
    let Some(wanted) = workload.wanted_key() else { return Ok(None) };
    let mut reader = workload.plane.store.read().await?;
    let Some(stored) = find::<Key>(&mut reader, &wanted.address).await?.filter(Key::is_user) else {
        return Ok(Some((Missing, "it is gone or revoked".into())));
    };
    let entry = |key: &Typed<Key>| Key::enforced(key).map(|enforced| enforced.entry);
    let published = match entry_id(&wanted.address)? {
        Some(id) => reader.snapshot_entry(&id).await?,
        None => None,
    };
    drop(reader);
    Ok(Some(if published.is_none() {
        (Missing, "the gateways have not been given it".into())
    } else if entry(&stored) != entry(&wanted) || published != entry(&wanted) {
        (Drifted, "its secret, tier or models are not the version's".into())
    } else if let Some(fault) =
        fault_of(&workload.observe_gateway().await?, &[Gate::CredentialAccepted, Gate::CredentialScoped])
    {
        (Drifted, fault)
    } else {
        (Consistent, "the gateway accepts it, for the version's models alone".into())
    }))
}

async fn running(workload: &Workload<'_>) -> Result<Finding> {
    let (launch, runtime) = (workload.launch().await?, &workload.plane.runtime);
    let turn = runtime.turn(&workload.deployment.name).await;
    let Condition { classification, detail, is_stopped, .. } = runtime.examine(&launch).await?;
    drop(turn);
    Ok(match classification {
        Missing if is_stopped && workload.deployment.suspended => {
            (Consistent, "it is stopped until a revalidation passes".into())
        }
        Consistent => {
            let gates = [Gate::WorkloadReady, Gate::WorkloadMatchesVersion];
            let fault = fault_of(&workload.observe_runtime().await, &gates);
            fault.map_or((Consistent, detail), |fault| (Drifted, fault))
        }
        _ => (classification, detail),
    })
}

async fn route(
    plane: &Plane,
    agent: &Typed<Agent>,
    serving: Option<&Workload<'_>>,
) -> Result<Option<Finding>> {
    let Some(id) = entry_id(&agent.address)? else { return Ok(None) };
    // Only a write transaction shows the record and its entry as of one moment. It is rolled back.
    let mut tx = plane.store.write().await?;
    let wanted = Agent::enforced(&fetch::<Agent>(&mut tx, &agent.address).await?).map(|it| it.entry);
    let published = tx.snapshot_entry(&id).await?;
    drop(tx);
    Ok(Some(match (wanted, published, serving) {
        (None, None, _) => return Ok(None),
        (None, Some(_), _) => (UnknownOrigin, "the registries route an agent that is not published".into()),
        (Some(_), None, _) => (Missing, "the registries have not been given it".into()),
        (wanted, published, _) if wanted != published => {
            (Drifted, "the registries have another route".into())
        }
        (_, _, None) => return Ok(None),
        (_, _, Some(workload)) if workload.deployment.suspended => {
            (Consistent, "it is withheld until a revalidation passes".into())
        }
        // A route that ends at a dead workload is right. The workload's item has the fault.
        (_, _, Some(workload)) => {
            match fault_of(&[workload.observe_selection().await], &[Gate::VersionSelected]) {
                Some(fault) if running(workload).await?.0 == Consistent => (Drifted, fault),
                Some(_) => (Consistent, "the registries have it, and its workload is at fault".into()),
                None => (Consistent, "the registry sends callers to the active version".into()),
            }
        }
    }))
}
