//! `GET /me` and `GET /me/models`.

use axum::Json;
use axum::response::{IntoResponse as _, Response};
use pult_api::money::Price;
use pult_api::resource::Page;
use pult_api::time::Time;
use pult_store::Reader;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::issuance::IssuanceSpec;
use super::{IssuancePolicy, own_keys};
use crate::access::offer;
use crate::auth::{Place, RelationshipSpec, Right, Role, Subject};
use crate::error::{Error, Result};
use crate::http::{Endpoint, Request};
use crate::model::kind_of;

const MOST_COUNTED: usize = 10_000;

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Me {
    subject: Subject,
    groups: Vec<String>,
    role: Role,
    /// Null for a sign-in.
    token_id: Option<String>,
    /// The one that the token is bound to.
    namespace: Option<String>,
    expires_at: Option<Time>,
    /// Those that the caller is related to, and their own.
    namespaces: Vec<String>,
    /// In the request's namespace: any of `installation_admin`, `admin`, `publisher`, `usage_reader`,
    /// `activity_reader`, `auditor` and `member`.
    rights: Vec<&'static str>,
    relationships: Vec<RelationshipSpec>,
    /// Null where the caller can issue no key.
    key_issuance: Option<IssuanceSpec>,
    /// What counts towards `maxKeysPerOwner`, up to 10,000.
    working_keys: usize,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct OfferedModel {
    /// What a key's `modelIds` take.
    #[serde(default)]
    id: String,
    /// What calls send as `model`.
    gateway_name: String,
    /// Null for a route.
    profile: Option<String>,
    price: Option<Price>,
}

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::query("GET /me", Right::SignedIn, |request| Box::pin(describe(request)))
            .summary("Say who you are, and what you may do")
            .in_namespace()
            .answers::<Me>(200),
        Endpoint::query("GET /me/models", Right::SignedIn, |request| Box::pin(models(request)))
            .summary("List the enabled models that you can issue a key for")
            .in_namespace()
            .answers::<Page<OfferedModel>>(200),
    ]
}

async fn issuance(reader: &mut Reader, request: &Request) -> Result<Option<IssuanceSpec>> {
    match IssuancePolicy::within(reader, &request.namespace).await {
        Err(error) if error.0.status != 403 => Err(error),
        policy => {
            Ok(policy.ok().filter(|_| request.caller.has(Right::Member, Place::of(&request.namespace))))
        }
    }
}

async fn describe(request: Request) -> Result<Response> {
    const RIGHTS: [(Right, &str); 7] = [
        (Right::ChangeInstallation, "installation_admin"),
        (Right::Admin, "admin"),
        (Right::Publish, "publisher"),
        (Right::ReadUsage, "usage_reader"),
        (Right::ReadActivity, "activity_reader"),
        (Right::ReadAudit, "auditor"),
        (Right::Member, "member"),
    ];
    let (caller, mut reader) = (&request.caller, request.plane.store.read().await?);
    let rights = RIGHTS.into_iter().filter(|&(right, _)| caller.has(right, Place::of(&request.namespace)));
    let me = Me {
        subject: caller.subject.parse().map_err(Error::internal)?,
        groups: caller.groups.clone(),
        role: caller.role,
        token_id: caller.token_id().map(String::from),
        namespace: caller.namespace.clone(),
        expires_at: caller.expires_at,
        namespaces: caller.namespaces(),
        rights: rights.map(|(_, name)| name).collect(),
        relationships: caller.relationships().collect(),
        key_issuance: issuance(&mut reader, &request).await?,
        working_keys: own_keys::count_working(&mut reader, &caller.subject, MOST_COUNTED).await?,
    };
    Ok(Json(me).into_response())
}

async fn models(request: Request) -> Result<Response> {
    let (mut reader, mut items) = (request.plane.store.read().await?, Vec::new());
    for id in issuance(&mut reader, &request).await?.unwrap_or_default().model_ids {
        if let Some(record) = offer::by_id(&mut reader, &id).await?
            && kind_of(&record.address)?.facts(&record)?.is_enabled
        {
            items.push(OfferedModel { id, ..serde_json::from_value(record.spec)? });
        }
    }
    Ok(Json(Page { items, next_cursor: None }).into_response())
}
