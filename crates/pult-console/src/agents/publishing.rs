//! From a file to a publish job: the source, the agent, the version.
//!
//! An agent is never deleted, so whatever can be foreseen is refused before one is made.

use axum::body::{Body, Bytes};
use axum::http::{Method, Request};
use pult_api::auth::Decision;
use pult_api::resource::Accepted;
use pult_api::selector::{ID_RULE, is_id};
use serde_json::{Value, json};

use super::agent::Agent;
use super::report::{Check, Source};
use super::upload::FILE_FIELD;
use super::{access, versions};
use crate::operations::settle;
use crate::page::{Result, Trouble};
use crate::submission::Submission;
use crate::visit::Visit;

const LONGEST_VERSION: usize = 128;

pub async fn check(visit: &Visit, file: &Bytes) -> Result<Check> {
    if file.is_empty() {
        return Err(Trouble::invalid(FILE_FIELD, "choose a flow file that is not empty"));
    }
    let request = Request::post(visit.link("sources").verb("check").to_string());
    visit.api.json(request, Body::from(file.clone())).await.map_err(|trouble| match trouble.0.status {
        400 | 413 => Trouble::invalid(FILE_FIELD, trouble.0.detail.replacen("the body", "the file", 1)),
        _ => trouble,
    })
}

/// It may be run again after a refusal. `agent` is the one that the page is about.
pub async fn publish(
    submission: &Submission,
    agent: Option<&Agent>,
    file: &Bytes,
    source: &Source,
) -> Result<Accepted> {
    let form = &submission.form;
    let id = agent.map_or(form.get("id").unwrap_or_default(), Agent::id);
    let version = form.get("version").unwrap_or_default();
    if !is_id(id) {
        return Err(Trouble::invalid("id", ID_RULE));
    }
    if version.len() > LONGEST_VERSION || semver::Version::parse(version).is_err() {
        return Err(Trouble::invalid("version", "must be a semantic version, such as 1.0.0"));
    }
    let owner = form.get("owner").map(access::owner).transpose()?;
    let description = form.raw("description").trim().replace("\r\n", "\n");
    let name = form.get("displayName").unwrap_or_default();
    let card = json!({"id": id, "displayName": name, "description": description, "owner": owner});
    let is_new = agent.is_none() && !is_resumed(submission, id, &card).await?;
    if is_new && owner.is_none() && submission.has("admin") && !source.variables.is_empty() {
        return Err(Trouble::invalid(
            "owner",
            "is required, since an agent gets its secrets by its owner's right",
        ));
    }
    let known = if is_new { Vec::new() } else { versions::all(submission, id).await? };
    let same = known.iter().find(|known| known.version == version);
    if same.is_some_and(|same| same.source_digest != source.digest) {
        let next = versions::next(&known);
        return Err(Trouble::invalid(
            "version",
            format!("holds another flow, and never changes; {next} is free"),
        ));
    }

    let link = submission.link("agents").join(id);
    if same.is_none() {
        let flow = String::from_utf8(file.to_vec()).map_err(Trouble::internal)?;
        let stored: Accepted = submission.send(Method::POST, &submission.link("sources"), flow, None).await?;
        settle(submission, &stored).await?;
        if is_new {
            let made = submission.post(&submission.link("agents"), &card).await.map_err(|trouble| {
                if trouble.0.code == "already_exists" {
                    Trouble::invalid("id", "is taken; choose another")
                } else {
                    trouble
                }
            })?;
            settle(submission, &made).await?;
        }
        let body = json!({"version": version, "sourceId": stored.resource_id});
        settle(submission, &submission.post(&link.join("versions"), &body).await?).await?;
    }
    submission.post(&link.verb("publish"), &json!({"version": version})).await
}

/// Whether the agent is there already. A form that makes a new one only goes on with what it left itself.
async fn is_resumed(visit: &Visit, id: &str, card: &Value) -> Result<bool> {
    let question = visit.link("auth").join("can").with("method", "POST");
    let decision: Decision = visit.api.get(&question.with("path", &*format!("/agents/{id}:publish"))).await?;
    if !decision.allowed {
        return Ok(false);
    }
    let Agent { resource, state, .. } = Agent::load(visit, id).await?;
    let differs = |field: &str| !card[field].is_null() && resource.fields.get(field) != Some(&card[field]);
    // An admin's form that names no owner asks for none.
    let has_other_owner = card["owner"].is_null()
        && visit.has("admin")
        && !resource.fields.get("owner").is_none_or(Value::is_null);
    let which = if state.operation_id.is_some() {
        "an agent that has been published"
    } else if has_other_owner || ["owner", "displayName", "description"].into_iter().any(differs) {
        "an agent with another owner, name or description"
    } else {
        return Ok(true);
    };
    Err(Trouble::invalid("id", format!("is that of {which}; choose another, or add a version on its page")))
}
