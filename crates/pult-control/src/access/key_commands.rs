//! Rotating, revoking and finding keys.

use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse as _, Response};
use pult_api::resource::Page;
use pult_api::secret::{KEY_PREFIX, Sha256, random_id, random_secret};
use pult_api::snapshot::AcceptedSecret;
use pult_api::time::Time;
use pult_engine::{Journal, Program, Step, StepResult};
use pult_store::Record;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::key::KnownSecret;
use super::{Ending, Key};
use crate::auth::{Place, Right};
use crate::error::{Error, Result};
use crate::http::{self, Command, Confirmation, Endpoint, Request};
use crate::model::programs::{self, Attempt, HANDOVER, Issue};
use crate::model::{Claim, Nothing, Started, Writer, commands, erase, find, save, typed, untyped};
use crate::plane::Plane;
use crate::replicas::{self, ReplicaConfirmation};

const LONGEST_GRACE: u64 = 365 * 24 * 3600;
const MOST_IN_GRACE: usize = 16;

pub const ROTATION: Confirmation =
    Confirmation { status: StatusCode::OK, shows_secret: true, on_handover: swap_secrets };

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RotateRequest {
    /// How long the old secret goes on working.
    #[serde(default)]
    #[schemars(range(max = LONGEST_GRACE))]
    grace_seconds: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rotation {
    id: String,
    grace_seconds: u64,
    #[serde(flatten)]
    issue: Issue,
}

#[derive(Deserialize, JsonSchema)]
struct LookupRequest {
    secret: String,
}

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::command("POST /keys/{id}:rotate", Right::Admin, |command| Box::pin(rotate(command)))
            .summary("Give a key a new secret")
            .takes::<RotateRequest>()
            .confirmed(ROTATION),
        Endpoint::command("POST /keys/{id}:revoke", Right::Admin, |command| Box::pin(revoke(command)))
            .summary("Revoke a key. After a 200, no replica accepts it again")
            .confirmed(Confirmation::WITHDRAWAL),
        Endpoint::query("GET /keys/{id}/confirmations", Right::SignedIn, |request| {
            Box::pin(confirmations(request))
        })
        .summary(
            "List the replicas that hold a lease, and whether each has confirmed the key's latest change",
        )
        .answers::<Page<ReplicaConfirmation>>(200),
        Endpoint::query("POST /keys:lookup", Right::Admin, |request| Box::pin(lookup(request)))
            .summary("Find the key that a secret belongs to, in any namespace that the caller is an admin of")
            .takes::<LookupRequest>()
            .shows(erase::<Key>()),
    ]
}

pub fn rotation() -> Program<Plane> {
    let steps = vec![
        Step::new("confirming_secret", programs::confirm_secret).undone_by(drop_incoming),
        Step::new(HANDOVER, programs::await_handover).point_of_no_return(),
        Step::new("confirming_withdrawal", programs::confirm_withdrawal),
    ];
    Program { name: "rotate", version: 1, steps }
}

pub async fn rotate(command: &mut Command) -> Result<Started> {
    let before = command.target().await?;
    commands::guard_change(&before)?;
    let RotateRequest { grace_seconds } = command.request.body_as()?;
    if grace_seconds > LONGEST_GRACE {
        return Err(Error::invalid("graceSeconds", "must be at most a year (31536000)"));
    }
    let mut key = typed::<Key>(&before)?;
    if grace_seconds > 0
        && key.private.outgoing.iter().filter(|old| old.until > Some(Time::now())).count() >= MOST_IN_GRACE
    {
        return Err(Error::conflict(
            "too_many_secrets",
            "16 old secrets are still in their grace; rotate without one to end them all",
        ));
    }
    let secret = random_secret(KEY_PREFIX);
    let input = Rotation {
        id: random_id("rotation"),
        grace_seconds,
        issue: Issue::starting_now(&command.request.plane),
    };
    key.private.incoming.push((input.id.clone(), KnownSecret::of(&secret)));
    let started = command
        .writer
        .start("rotate", (Some(&before), &untyped::<Key>(&key)?), &rotation(), input, false)
        .await?;
    Ok(Started { secret: Some(secret), ..started })
}

/// The grace covers every earlier secret, so a rotation without one leaves only the new secret.
fn swap_secrets(record: Record, journal: &Journal) -> Result<Record> {
    let Rotation { id, grace_seconds, .. } = Rotation::deserialize(&journal.request.input)?;
    let mut key = typed::<Key>(&record)?;
    let secrets = &mut key.private;
    let position = secrets.incoming.iter().position(|(rotation, _)| *rotation == id);
    let (_, new) =
        secrets.incoming.remove(position.ok_or_else(|| Error::internal("a rotation has lost its secret"))?);
    let now = Time::now();
    let end = Some(now + Duration::from_secs(grace_seconds));
    secrets
        .outgoing
        .extend(secrets.current.replace(new).map(|old| AcceptedSecret { hash: old.hash, until: end }));
    for old in &mut secrets.outgoing {
        old.until = old.until.min(end);
    }
    secrets.retire_ended(now);
    key.revision += 1;
    untyped::<Key>(&key)
}

async fn drop_incoming(attempt: Attempt) -> StepResult {
    let Rotation { id, .. } = attempt.input()?;
    let mut tx = attempt.write().await?;
    let Some(mut key) = find::<Key>(&mut tx, attempt.resource()).await? else { return Ok(()) };
    key.private.incoming.retain(|(rotation, _)| *rotation != id);
    save::<Key>(&mut tx, &key).await?;
    tx.commit().await?;
    // Nobody holds the dropped secret, so a replica that is away need not be waited for.
    programs::confirm_grant(attempt).await
}

pub async fn revoke(command: &mut Command) -> Result<Started> {
    let before = command.target().await?;
    let Nothing {} = command.request.body_as()?;
    start_revocation(&mut command.writer, &before).await
}

pub async fn start_revocation(writer: &mut Writer, before: &Record) -> Result<Started> {
    let mut key = typed::<Key>(before)?;
    Key::guard_owner(&key)?;
    key.revision += i64::from(key.state.ended.is_none());
    key.state.end(Ending::Revoked);
    writer.withdraw("revoke", before, &untyped::<Key>(&key)?).await
}

async fn confirmations(request: Request) -> Result<Response> {
    let (address, mut reader) = (request.address()?, request.plane.store.read().await?);
    request.caller.reveal(&address, reader.get(&address).await?)?;
    let items = replicas::confirmations(&mut reader, &address).await?;
    Ok(Json(Page { items, next_cursor: None }).into_response())
}

async fn lookup(request: Request) -> Result<Response> {
    let LookupRequest { secret } = request.body_as()?;
    let claim = Claim::of_secret::<Key>(Sha256::of(secret.trim()));
    let key = request.plane.store.read().await?.claimant(&claim.value).await?;
    let key = key.filter(|key| request.caller.has(Right::Admin, Place::of(&key.address.namespace)));
    http::show(&request, &key.ok_or_else(|| Error::new(404, "not_found", "no key has this secret"))?.address)
        .await
}
