//! The commands of the playground's script. A refusal has the shape of the gateway's errors.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::http::{Request, header};
use axum::response::{IntoResponse as _, Response};
use pult_api::resource::Confirmed;
use pult_api::secret::random_id;
use pult_api::time::Time;
use pult_client::Link;
use serde_json::{Value, json};

use crate::keys::catalog;
use crate::keys::mine::Policy;
use crate::page::Result;
use crate::submission::Submission;
use crate::ui;
use crate::visit::Visit;

const LIFETIME: Duration = Duration::from_secs(3600);
const MOST_GRANTS: usize = 1024;

pub fn lifetime(visit: &Visit) -> Duration {
    let policy = Policy::of(visit).filter(|_| !visit.has("admin"));
    policy.and_then(|policy| policy.longest).map_or(LIFETIME, |longest| longest.min(LIFETIME))
}

async fn temporary_key(submission: &Submission) -> Result<Confirmed> {
    let (name, end) = ("Playground", Time::now() + lifetime(submission));
    if !submission.has("admin") {
        return submission
            .post(&submission.link("me").join("keys"), &json!({"name": name, "expiresAt": end}))
            .await;
    }
    let mut offers = catalog::offers(submission).await?;
    // Only an admin of the installation can tell which others the namespace may grant.
    if !submission.has("installation_admin") || offers.len() > MOST_GRANTS {
        offers.retain(|offer| offer.gateway_name == submission.form.raw("model"));
    }
    let me = &submission.me.subject;
    let body = json!({
        "name": name,
        "owner": {"type": me.r#type, "id": me.id},
        "tierId": catalog::chosen_tier(submission).await?,
        "modelIds": offers.iter().map(|offer| &offer.id).collect::<Vec<_>>(),
        "expiresAt": end,
        "labels": {"made-by": "playground"},
    });
    submission.post(&submission.link("keys"), &body).await
}

pub async fn issue_key(submission: Submission) -> Json<Value> {
    Json(match temporary_key(&submission).await {
        Ok(key) => json!({"secret": key.one_time_secret, "expiresAt": key.resource.fields.get("expiresAt")}),
        Err(trouble) => json!({"error": {"message": ui::sentence(&trouble.0.detail)}}),
    })
}

async fn call_agent(submission: &Submission, method: &str, params: Value) -> Result<Response> {
    let agent = Link::given("/agent-registry/agents").join(submission.form.raw("agent"));
    let request = Request::post(agent.to_string())
        .header(header::CONTENT_TYPE, "application/json")
        .header("a2a-version", "1.0");
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
    Ok(submission.api.forward(request, Body::from(call.to_string())).await?.into_response())
}

pub async fn ask_agent(submission: Submission) -> Result<Response> {
    let parts = json!([{"text": submission.form.raw("text")}]);
    let mut message = json!({"messageId": random_id("message"), "role": "ROLE_USER", "parts": parts});
    if let Some(context) = submission.form.get("context") {
        message["contextId"] = context.into();
    }
    call_agent(&submission, "SendStreamingMessage", json!({"message": message})).await
}

/// Hanging up on a stream leaves its task running.
pub async fn cancel_task(submission: Submission) -> Result<Response> {
    call_agent(&submission, "CancelTask", json!({"id": submission.form.raw("task")})).await
}
