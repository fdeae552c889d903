//! `GET /providers/ID/models`. The local gateway asks the provider, since only gateways know how.

use std::time::Duration;

use axum::Json;
use axum::response::{IntoResponse as _, Response};
use pult_api::resource::Page;
use pult_api::secret::TOKEN_PREFIX;
use schemars::JsonSchema;
use secrecy::{ExposeSecret as _, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Provider;
use crate::auth::Right;
use crate::error::{Error, Result};
use crate::http::{Endpoint, Request};
use crate::model::{Kind as _, fetch};
use crate::plane::Plane;

const TIMEOUT: Duration = Duration::from_secs(25);

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct UpstreamModel {
    /// What a model's `upstreamModel` would be.
    id: String,
    /// The models that stand for it already.
    #[serde(default)]
    model_ids: Vec<String>,
}

pub fn endpoint() -> Endpoint {
    Endpoint::query("GET /providers/{id}/models", Right::SeeInstallation, |request| Box::pin(list(request)))
        .summary("Ask a provider which models it offers")
        .answers::<Page<UpstreamModel>>(200)
}

pub fn gateway_pass(plane: &Plane) -> SecretString {
    plane.vault.derive(TOKEN_PREFIX, "gateway-pass")
}

async fn list(request: Request) -> Result<Response> {
    let (plane, address) = (&request.plane, request.address()?);
    if !Provider::is_enabled(&fetch::<Provider>(&mut plane.store.read().await?, &address).await?) {
        return Err(Error::conflict(
            "provider_disabled",
            format!("{address} is disabled, so nothing is sent to it"),
        ));
    }
    let failed = |cause: &str| {
        Error::new(502, "upstream_error", format!("cannot list the models of {address}: {cause}"))
    };
    let call = plane.probes.get(format!("{}/v1/providers/{}/models", plane.settings.local_url, address.id));
    let call = call.bearer_auth(gateway_pass(plane).expose_secret()).timeout(TIMEOUT);
    let answer: Value =
        async { call.send().await?.json().await }.await.map_err(|_| failed("it did not answer in time"))?;
    if let Some(cause) = answer["error"]["message"].as_str() {
        return Err(failed(cause));
    }
    let mut page = Page::<UpstreamModel>::deserialize(&answer)?;
    for model in plane.store.read().await?.referrers(&address, None, usize::MAX).await? {
        if let Some(offered) =
            page.items.iter_mut().find(|offered| model.spec["upstreamModel"] == *offered.id)
        {
            offered.model_ids.push(model.address.id);
        }
    }
    Ok(Json(page).into_response())
}
