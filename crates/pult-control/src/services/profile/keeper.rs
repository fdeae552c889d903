//! The leader's loop over the profiles, and what it stores of each round.

use std::collections::HashMap;
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use pult_api::resource::{DEFAULT_NAMESPACE, Phase, wire_name};
use pult_api::time::Time;
use pult_store::{Filter, Reader, Wake};
use secrecy::ExposeSecret as _;
use tokio::time::Instant;

use super::round::{Round, Wanted};
use super::state::{Entered, Obstacle, ProfileStatus};
use super::{ClusterProfile, claim, manifest};
use crate::agents::Secret;
use crate::error::{Error, Result};
use crate::model::{Kind as _, Typed, fetch, find, save, typed, untyped};
use crate::plane::Plane;
use crate::services::ServiceConfig;
use crate::services::state::Status;
use crate::services::verdict::{Verdict, verdict};

pub const SERVICE_UNDERWAY: &str = "service_underway";
const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// While it is not ready.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

type Profile = Typed<ClusterProfile>;

struct LastRound {
    /// The profile's revision, and when each of its services changed.
    saw: (i64, Vec<Option<Time>>),
    ended: Instant,
    pause: Duration,
}

pub async fn keep_profiles(plane: &Plane) {
    let (mut wakes, mut rounds) = (plane.store.subscribe(), HashMap::new());
    let watched = [ClusterProfile::ABOUT.collection, ServiceConfig::ABOUT.collection];
    loop {
        // An error has been logged where it arose, and the next wake tries again.
        let _ = Box::pin(tend_those_due(plane, &mut rounds)).await;
        wakes.wait(|wake| matches!(wake, Wake::Collection(name) if watched.contains(&name.as_str()))).await;
    }
}

/// One at a time, so that an object that moves between two profiles is not deleted by the first once the second has it.
async fn tend_those_due(plane: &Plane, rounds: &mut HashMap<String, LastRound>) -> Result<()> {
    let all = Filter::collection(ClusterProfile::ABOUT.collection);
    let records = plane.store.read().await?.list(&all, None, usize::MAX).await?;
    rounds.retain(|id, _| records.iter().any(|record| record.address.id == *id));
    for record in &records {
        let profile = typed::<ClusterProfile>(record)?;
        // Its objects stay until its children and its users have gone.
        if record.phase.is_leaving()
            && plane.store.read().await?.predecessor(&record.address, None).await?.is_some()
        {
            continue;
        }
        let mut changes = Vec::new();
        for id in &profile.spec.service_config_ids {
            let service = plane.store.read().await?.get(&ServiceConfig::address(id)).await?;
            changes.push(service.map(|service| service.updated_at));
        }
        let saw = (profile.revision, changes);
        let is_answered = profile.private.answered >= profile.private.asked;
        let last = rounds.get(&record.address.id).filter(|last| last.saw == saw && is_answered);
        if last.is_some_and(|last| last.ended.elapsed() < last.pause) {
            continue;
        }
        let interval = plane.settings.services.interval;
        let pause = match Box::pin(tend(plane, &profile)).await {
            Ok(ProfileStatus::Ready | ProfileStatus::NoCluster) => interval,
            _ if profile.state.ready => FIRST_PAUSE,
            _ => last.map_or(FIRST_PAUSE, |last| LONGEST_PAUSE.min(interval).min(last.pause * 2)),
        };
        rounds.insert(record.address.id.clone(), LastRound { saw, ended: Instant::now(), pause });
    }
    Ok(())
}

async fn tend(plane: &Plane, profile: &Profile) -> Result<ProfileStatus> {
    let Some(cluster) = &plane.settings.cluster else {
        let obstacle =
            Obstacle::new(ProfileStatus::NoCluster, "no_cluster", "pult's settings name no cluster");
        store(plane, profile, |stored| conclude(stored, profile, Some(&obstacle))).await?;
        return Ok(ProfileStatus::NoCluster);
    };
    // Installations in two namespaces may have one name, but not one data key.
    let installation = plane.vault.digest(b"cluster-profiles");
    let owner = format!("{}.{installation:.8}/{}", plane.settings.kube_instance, profile.address.id);
    let is_deleting = profile.phase.is_leaving();
    let (wanted, services) = if is_deleting {
        (Vec::new(), Some(Obstacle::new(ProfileStatus::Waiting, "deleting", "it is being deleted")))
    } else {
        let mut reader = plane.store.read().await?;
        (render(plane, &mut reader, profile, &owner).await?, services(plane, &mut reader, profile).await?)
    };

    let mut round =
        Round::new(cluster, &owner, &wanted, still_own(plane, profile).await?, services.is_some());
    let mut outcome = round.survey().await;
    if outcome.is_ok() {
        if !enter(plane, profile, &round.entered).await? {
            return Ok(ProfileStatus::Pending);
        }
        outcome = round.carry_out().await;
    }
    let obstacle = match (outcome.err(), services) {
        // What the manifests wait for may be a service's to bring.
        (Some(own), Some(service)) if own.status == ProfileStatus::Waiting && !is_deleting => Some(service),
        (own, service) => own.or(service),
    };
    let status = obstacle.as_ref().map_or(ProfileStatus::Ready, |obstacle| obstacle.status);
    let Round { entered, correction, .. } = round;
    let finish = |stored: &mut Profile| {
        stored.private.objects.clone_from(&entered);
        stored.state.last_correction = correction.clone().or(stored.state.last_correction.take());
        conclude(stored, profile, obstacle.as_ref());
    };
    store(plane, profile, finish).await?;
    Ok(status)
}

/// An object that another profile declares by now is that one's, and is not deleted on its way there.
async fn still_own(plane: &Plane, profile: &Profile) -> Result<Vec<Entered>> {
    let (mut reader, mut own) = (plane.store.read().await?, Vec::new());
    for entry in &profile.private.objects {
        let holder = reader.claimant(&claim(&entry.id()).value).await?;
        if holder.is_none_or(|holder| holder.address == profile.address) {
            own.push(entry.clone());
        }
    }
    Ok(own)
}

/// Records what the round may make. False if the profile has changed since it was read, and the round is void.
async fn enter(plane: &Plane, profile: &Profile, entered: &[Entered]) -> Result<bool> {
    let stored = store(plane, profile, |stored| {
        if stored.revision == profile.revision {
            stored.private.objects = entered.to_vec();
        }
    });
    Ok(stored.await?.is_some_and(|stored| stored.revision == profile.revision))
}

/// A verdict speaks only of the revision that the round has read.
fn conclude(stored: &mut Profile, read: &Profile, obstacle: Option<&Obstacle>) {
    if stored.revision == read.revision {
        stored.state.conclude(obstacle);
        stored.verified_state = Some(stored.state.verified());
        stored.private.answered = read.private.asked;
        if stored.state.ready && stored.phase == Phase::Creating {
            stored.phase = Phase::Ready;
        }
    }
}

/// Changes the record as it is now, and gives the result. It takes the write lock only if there is a change.
async fn store(plane: &Plane, profile: &Profile, change: impl Fn(&mut Profile)) -> Result<Option<Profile>> {
    let changed = |found: Option<Profile>| -> Result<Option<(Profile, bool)>> {
        let Some(mut stored) = found.filter(|it| it.created_at == profile.created_at) else {
            return Ok(None);
        };
        let before = untyped::<ClusterProfile>(&stored)?;
        change(&mut stored);
        let differs = untyped::<ClusterProfile>(&stored)? != before;
        Ok(Some((stored, differs)))
    };
    let found = find::<ClusterProfile>(&mut plane.store.read().await?, &profile.address).await?;
    match changed(found)? {
        Some((_, true)) => {}
        same => return Ok(same.map(|(stored, _)| stored)),
    }
    let mut tx = plane.store.write().await?;
    let Some((stored, _)) = changed(find::<ClusterProfile>(&mut tx, &profile.address).await?)? else {
        return Ok(None);
    };
    save::<ClusterProfile>(&mut tx, &stored).await?;
    tx.commit().await?;
    Ok(Some(stored))
}

/// The manifests as they are applied, in their order.
async fn render(plane: &Plane, reader: &mut Reader, profile: &Profile, owner: &str) -> Result<Vec<Wanted>> {
    let mut wanted = Vec::new();
    for mut object in profile.spec.objects() {
        for (key, id) in manifest::secrets_of(&object) {
            let (value, _) = Secret::open(plane, reader, &Secret::address(DEFAULT_NAMESPACE, &id)).await?;
            object["data"][key] = STANDARD.encode(value.expose_secret()).into();
        }
        if manifest::is_secret(&object)
            && let Some(fields) = object.as_object_mut()
        {
            fields.shift_remove("stringData");
        }
        // Keyed, since it covers the secrets, and more people may read an annotation.
        let digest = format!("{:.32}", plane.vault.digest(format!("{owner} {object}").as_bytes()));
        wanted.push(Wanted::new(object, owner, &digest).map_err(Error::internal)?);
    }
    wanted.sort_by_key(|wanted| manifest::rank(&wanted.id));
    Ok(wanted)
}

async fn services(plane: &Plane, reader: &mut Reader, profile: &Profile) -> Result<Option<Obstacle>> {
    let mut underway = None;
    for id in &profile.spec.service_config_ids {
        let message = match verdict(plane, reader, id).await? {
            Verdict::Underway(message) => {
                let message = format!("the service {message}");
                underway
                    .get_or_insert_with(|| Obstacle::new(ProfileStatus::Waiting, SERVICE_UNDERWAY, message));
                continue;
            }
            Verdict::Failed { message, .. } => format!("the service {message}"),
            Verdict::Done => match fetch::<ServiceConfig>(reader, &ServiceConfig::address(id)).await?.state {
                state if state.status == Status::Ready => continue,
                state => format!("the service {id} is {}", wire_name(&state.status)),
            },
        };
        return Ok(Some(Obstacle::new(ProfileStatus::Failed, "service_not_ready", message)));
    }
    Ok(underway)
}
