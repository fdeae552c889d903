//! The Secrets that a Platform needs. Each is made once, and outlives it.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use pult_api::secret::{Sha256, TOKEN_PREFIX, random_bytes, random_secret};
use secrecy::ExposeSecret as _;
use serde_json::{Value, json};

use super::plan::Plan;
use super::pod::Pod;
use super::record::Place;
use crate::frame::{NotReady, Pass};
use crate::observe::text;

const DIGEST: &str = "pult.dev/secrets";

pub async fn provide(pass: &Pass, plan: &Plan, place: &Place, has_data: bool) -> Result<(), NotReady> {
    let random = |prefix| random_secret(prefix).expose_secret().to_owned();
    let mut secrets = vec![
        ("admin", json!({"token": random(TOKEN_PREFIX)})),
        ("replica", json!({"token": random(TOKEN_PREFIX)})),
    ];
    if plan.spec.valkey.url_from.is_none() {
        let password = random("");
        let url = format!("redis://:{password}@{}:6379", plan.named("valkey"));
        secrets.push(("valkey", json!({"url": url, "valkey.conf": format!("requirepass {password}\n")})));
    }
    let mut bound_to_data = Vec::new();
    if plan.spec.master_key_secret.is_none() {
        bound_to_data.push(("master-key", json!({"master.key": STANDARD.encode(random_bytes::<32>())})));
    }
    if !place.is_external {
        let password = random("");
        let url = format!("postgres://pult:{password}@{}:5432/postgres", plan.named("postgres"));
        bound_to_data.push(("postgres", json!({"url": url, "password": password})));
    }
    for (suffix, data) in bound_to_data {
        let name = plan.named(suffix);
        if !has_data {
            secrets.push((suffix, data));
        } else if pass.get("v1", "Secret", &name).await?.is_none() {
            let message =
                format!("the Secret {name} is gone, and a new one would not open the data; put it back");
            return Err(NotReady::stalled("SecretLost", message));
        }
    }
    for (suffix, data) in secrets {
        let mut secret = plan.object("v1", "Secret", suffix, "api");
        secret["stringData"] = data;
        if suffix == "master-key" {
            // Backups and restored Platforms need it, so it must not be cleared away with what has the Platform's labels.
            secret["metadata"]["labels"] = json!({});
        }
        pass.provide(secret).await?;
    }
    Ok(())
}

/// The template, with a digest of the secrets that the pod reads as it starts, so that a change replaces it.
pub async fn seal(pass: &Pass, plan: &Plan, mut pod: Pod) -> Result<Value, NotReady> {
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let container = pod.container().clone();
    let variables = items(&container["env"]).into_iter().map(|it| it["valueFrom"]["secretKeyRef"].clone());
    let whole = items(&container["envFrom"]).into_iter().map(|it| it["secretRef"].clone());
    let files = items(&pod.0["spec"]["volumes"]).into_iter().flat_map(|volume| {
        let keys = items(&volume["projected"]["sources"]).into_iter();
        let keys =
            keys.map(|it| json!({"name": it["secret"]["name"], "key": it["secret"]["items"][0]["key"]}));
        keys.chain([json!({"name": volume["secret"]["secretName"]})])
    });
    let references: Vec<_> =
        variables.chain(whole).chain(files).filter(|it| it["name"].is_string()).collect();

    // A digest of a password alone could be guessed at.
    let mut contents = vec![json!(pass.secret(&plan.named("replica"), "token").await?.expose_secret())];
    for reference in references {
        let name = text(&reference["name"]);
        let secret = pass.get("v1", "Secret", name).await?.unwrap_or_default();
        let (content, lack) = match reference["key"].as_str() {
            Some(key) if !secret.is_null() => (&secret["data"][key], format!("has no key {key}")),
            _ => (&secret["data"], "is missing or empty".into()),
        };
        if content.is_null() && reference["optional"] != true {
            return Err(NotReady::waiting("SecretMissing", format!("the Secret {name} {lack}")));
        }
        contents.push(content.clone());
    }
    pod.0["metadata"]["annotations"][DIGEST] = Sha256::of(json!(contents).to_string()).to_string().into();
    Ok(pod.0)
}
