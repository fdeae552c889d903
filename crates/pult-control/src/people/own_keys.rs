//! `/me/keys`: the commands of keys, for one's own and within the key issuance policy.

use std::time::Duration;

use axum::response::Response;
use pult_api::time::Time;
use pult_store::Reader;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::IssuancePolicy;
use crate::access::{Key, key_commands};
use crate::auth::{Audience, Right, Subject};
use crate::error::{Error, Findings, Result};
use crate::http::{self, Command, Confirmation, Endpoint, Request};
use crate::model::{Kind as _, Started, commands, erase, fetch};

/// A client that adds the longest lifetime to its own clock is not refused for being a little ahead.
const CLOCK_ALLOWANCE: Duration = Duration::from_secs(5);

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct OwnKeyRequest {
    name: String,
    /// Left out, it is all that the policy offers.
    model_ids: Option<Vec<String>>,
    /// Left out, the key lasts as long as the policy allows.
    expires_at: Option<Time>,
}

pub fn endpoints() -> Vec<Endpoint> {
    let key = erase::<Key>();
    let endpoints = [
        Endpoint::query("GET /me/keys", Right::SignedIn, |request| Box::pin(list(request)))
            .summary("List or watch your own keys")
            .lists(key),
        Endpoint::query("GET /me/keys/{id}", Right::SignedIn, |request| Box::pin(get(request)))
            .summary("Read one of your own keys")
            .shows(key),
        Endpoint::command("POST /me/keys", Right::Member, |command| Box::pin(issue(command)))
            .summary("Issue a key to yourself, within the key issuance policy")
            .takes::<OwnKeyRequest>()
            .confirmed(Confirmation::CREATION),
        Endpoint::command("POST /me/keys/{id}:rotate", Right::SignedIn, |command| Box::pin(rotate(command)))
            .summary("Give one of your own keys a new secret, while the key issuance policy is enabled")
            .takes::<key_commands::RotateRequest>()
            .confirmed(key_commands::ROTATION),
        Endpoint::command("POST /me/keys/{id}:revoke", Right::SignedIn, |command| Box::pin(revoke(command)))
            .summary("Revoke one of your own keys")
            .confirmed(Confirmation::WITHDRAWAL),
    ];
    endpoints.into_iter().map(|endpoint| endpoint.on(key)).collect()
}

/// In every namespace, and up to `most`. An expired key counts until that is recorded, within a second.
pub async fn count_working(reader: &mut Reader, owner: &str, most: usize) -> Result<usize> {
    Ok(reader.count_for(&Audience::HeldBy(owner.into()).to_string(), Key::ABOUT.collection, most).await?)
}

/// An admin sees every key, and a member those of their groups, but neither has them under `/me`.
async fn require_own(reader: &mut Reader, request: &Request) -> Result<()> {
    let address = request.address()?;
    let key = fetch::<Key>(reader, &address).await?;
    if key.spec.owner.to_string() == request.caller.subject { Ok(()) } else { Err(Error::hidden(&address)) }
}

async fn list(request: Request) -> Result<Response> {
    let own = Audience::Of(request.caller.subject.clone());
    http::list_matching(request, erase::<Key>(), Some(own)).await
}

async fn get(request: Request) -> Result<Response> {
    require_own(&mut request.plane.store.read().await?, &request).await?;
    http::show(&request, &request.address()?).await
}

/// Write transactions run one at a time, so two requests cannot both take the last place.
async fn issue(Command { request, writer }: &mut Command) -> Result<Started> {
    let policy = IssuancePolicy::within(&mut writer.tx, &request.namespace).await?;
    let OwnKeyRequest { name, model_ids, expires_at } = request.body_as()?;
    let mut findings = Findings::default();
    for (index, id) in model_ids.iter().flatten().enumerate() {
        let rule = "must be the id of a model that the key issuance policy offers; /me/models lists them";
        findings.require(policy.model_ids.contains(id), &format!("modelIds[{index}]"), rule);
    }
    let latest = policy.max_lifetime_seconds.map(|seconds| Time::now() + Duration::from_secs(seconds));
    if let Some(latest) = latest.filter(|&latest| expires_at > Some(latest + CLOCK_ALLOWANCE)) {
        findings.add("expiresAt", format!("the key issuance policy allows no later than {latest}"));
    }
    findings.into_result()?;

    let owner = &request.caller.subject;
    if let Some(most) = policy.max_keys_per_owner
        && count_working(&mut writer.tx, owner, most as usize).await? >= most as usize
    {
        let detail =
            format!("{owner} has as many working keys as the policy allows ({most}); revoke one first");
        return Err(Error::conflict("key_limit_reached", detail));
    }
    let body = serde_json::from_value(json!({
        "name": name,
        "owner": owner.parse::<Subject>().map_err(Error::internal)?,
        "tierId": policy.tier_id,
        "modelIds": model_ids.unwrap_or(policy.model_ids),
        "expiresAt": expires_at.into_iter().chain(latest).min(),
    }))?;
    commands::create(writer, &request.caller, erase::<Key>(), &request.namespace, body).await
}

async fn rotate(command: &mut Command) -> Result<Started> {
    require_own(&mut command.writer.tx, &command.request).await?;
    IssuancePolicy::within(&mut command.writer.tx, &command.request.namespace).await?;
    key_commands::rotate(command).await
}

async fn revoke(command: &mut Command) -> Result<Started> {
    require_own(&mut command.writer.tx, &command.request).await?;
    key_commands::revoke(command).await
}
