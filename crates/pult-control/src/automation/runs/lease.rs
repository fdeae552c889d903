//! One leader at a time. The run has one token, so giving the next leader theirs fences the last one out.

use std::time::Duration;

use axum::Json;
use axum::response::{IntoResponse as _, Response};
use pult_api::audit::AuditEntry;
use pult_api::automation::run::{
    LEASE_SECONDS, LED_ELSEWHERE, Lead, Lease, RUN_ENDED, RUN_ENDING, RunMode, RunStatus,
};
use pult_api::secret::{Sha256, TOKEN_PREFIX, random_secret};
use pult_api::time::Time;
use pult_store::{Address, Reader, Transaction};
use secrecy::{ExposeSecret as _, SecretString};
use serde_json::json;

use super::logs::SERVER;
use super::pipeline::authorize_grants;
use super::{Pipeline, Run, Stand, say};
use crate::auth::{Author, Caller, Right, RunScope};
use crate::error::{Error, Findings, Result};
use crate::http::{Endpoint, Request};
use crate::model::{Nothing, Typed, Writer, fetch, save, typed, untyped};

pub const LEASE: Duration = Duration::from_secs(LEASE_SECONDS as u64);

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::query("POST /runs/{id}:lead", Right::Admin, |request| Box::pin(lead(request)))
            .summary("Become a run's leader and get its token, or with that token renew the lease")
            .takes::<Lead>()
            .answers::<Lease>(200),
        Endpoint::query("POST /runs/{id}:resign", Right::Admin, |request| Box::pin(resign(request)))
            .summary("Give up the run's token and its lease, and leave the run to the next leader")
            .answers::<Nothing>(200),
    ]
}

/// The run whose token has this hash, as a caller.
pub async fn caller(reader: &mut Reader, hash: Sha256) -> Result<Option<Caller>> {
    let Some(record) = reader.claimant(&Run::token_claim(hash).value).await? else { return Ok(None) };
    let run = typed::<Run>(&record)?;
    if !Run::is_sponsored(reader, &run).await? {
        let detail = format!("whoever started or leads {} no longer has the right to", run.address);
        return Err(Error::new(401, "unauthenticated", detail));
    }
    let scope = RunScope {
        stand: Stand::of(&Pipeline::address(&run.address.namespace, &run.spec.pipeline_id)),
        address: run.address,
        grants: run.private.grants,
        status: run.state.status,
        is_issuing_key: false,
    };
    Ok(Some(Caller::of_run(hash, Pipeline::subject(&run.spec.pipeline_id), scope)))
}

pub fn scope(caller: &Caller) -> Result<&RunScope> {
    let refusal = || Error::forbidden("this takes the run's own token, which `:lead` gives");
    caller.run().ok_or_else(refusal)
}

/// A transaction in which the request's token is still the run's.
pub async fn as_leader(request: &Request) -> Result<(Writer, Caller, Typed<Run>)> {
    scope(&request.caller)?;
    let mut writer = Writer::for_system(&request.plane).await?;
    let caller = request.caller.as_of(&mut writer.tx).await?;
    let run = fetch::<Run>(&mut writer.tx, &scope(&caller)?.address).await?;
    writer.caller = Some(caller.clone());
    Ok((writer, caller, run))
}

/// Makes the token of a new leader, and ends that of the last.
pub async fn appoint(tx: &mut Transaction, run: &Address, leader: &str) -> Result<SecretString> {
    let mut run = fetch::<Run>(tx, run).await?;
    hand_over(tx, &mut run, leader).await
}

async fn hand_over(tx: &mut Transaction, run: &mut Typed<Run>, leader: &str) -> Result<SecretString> {
    check_open(run)?;
    let token = random_secret(TOKEN_PREFIX);
    (run.private.token, run.private.batch) = (Some(Sha256::of_secret(&token)), 0);
    // A managed binary that is started again and again, and never calls, is as good as away.
    if run.spec.mode == RunMode::Inplace {
        run.private.heard_at = Some(Time::now());
    }
    (run.state.status, run.state.leader) = (RunStatus::Running, Some(leader.into()));
    run.state.leaders += 1;
    let verb = if run.state.leaders == 1 { "leads" } else { "resumes" };
    say(tx, run, SERVER, &format!("{leader} {verb} the run")).await?;
    save::<Run>(tx, run).await.map(|()| token)
}

pub fn check_open(run: &Typed<Run>) -> Result<()> {
    match run.state.status {
        status if status.is_open() => Ok(()),
        RunStatus::Ending => Err(Error::conflict(RUN_ENDING, format!("{} is ending", run.address))),
        ended => Err(Error::conflict(RUN_ENDED, format!("{} has ended: {}", run.address, ended.name()))),
    }
}

async fn lead(request: Request) -> Result<Response> {
    let (asked, mut findings): (Lead, _) = (request.body_as()?, Findings::default());
    findings.require(!asked.leader.is_empty(), "leader", "must not be empty");
    findings.require_line(&asked.leader, "leader");
    findings.into_result()?;
    let (run, token) = if request.caller.run().is_some() {
        (renew(&request).await?, None)
    } else {
        let (run, token) = take(&request, &asked).await?;
        (run, Some(token.expose_secret().into()))
    };
    let (status, pipeline_id, input) = (run.state.status, run.spec.pipeline_id, run.spec.input);
    Ok(Json(Lease { token, lease_seconds: LEASE_SECONDS, status, pipeline_id, input }).into_response())
}

async fn renew(request: &Request) -> Result<Typed<Run>> {
    let (mut writer, _, mut run) = as_leader(request).await?;
    run.private.heard_at = Some(Time::now());
    writer.tx.touch(&untyped::<Run>(&run)?).await?;
    writer.tx.commit().await?;
    Ok(run)
}

async fn take(request: &Request, asked: &Lead) -> Result<(Typed<Run>, SecretString)> {
    let mut writer = Writer::for_caller(&request.plane, &request.caller).await?;
    let caller = request.caller.as_of(&mut writer.tx).await?;
    caller.authorize(Right::Admin, &request.namespace)?;
    let mut run = fetch::<Run>(&mut writer.tx, &request.address()?).await?;
    authorize_grants(&run.private.grants, &run.spec.pipeline_id, &caller)?;
    check_open(&run)?;
    if run.spec.mode == RunMode::Managed {
        return Err(Error::conflict("managed", format!("{} is managed: the server leads it", run.address)));
    }
    let is_held =
        run.private.token.is_some() && run.private.heard_at.is_some_and(|at| at + LEASE > Time::now());
    if let Some(other) =
        run.state.leader.as_ref().filter(|it| is_held && !asked.take_over && **it != asked.leader)
    {
        return Err(Error::conflict(LED_ELSEWHERE, format!("{other} leads {}", run.address)));
    }
    run.private.sponsor = Some(Author::of(&mut writer.tx, &caller).await?);
    let token = hand_over(&mut writer.tx, &mut run, &asked.leader).await?;
    let entry = AuditEntry { input: json!({"leader": asked.leader}), ..AuditEntry::default() };
    writer.audit_on("run.lead", &run.address, entry).await?;
    writer.tx.commit().await?;
    Ok((run, token))
}

async fn resign(request: Request) -> Result<Response> {
    let (mut writer, _, mut run) = as_leader(&request).await?;
    (run.private.token, run.private.heard_at) = (None, Some(Time::now()));
    say(&mut writer.tx, &run, SERVER, "its leader has left the run").await?;
    save::<Run>(&mut writer.tx, &run).await?;
    writer.tx.commit().await?;
    Ok(Json(Nothing {}).into_response())
}
