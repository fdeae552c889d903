mod health;
mod mock;
mod routes;
mod wire;

use std::sync::Arc;

use pult_api::snapshot::{Adapter, ModelEntry, ProviderEntry};
use pult_replica::{Catalog, WithSecret};

use crate::{Attempt, Call, Failure, JSON, Network, Offers, Patience, Settings};

const CREDENTIAL: &str = "sk-upstream-4f9Qz81L";

fn provider(adapter: Adapter, endpoint: &str) -> ProviderEntry {
    ProviderEntry { adapter, endpoint: Some(endpoint.into()), ..ProviderEntry::default() }
}

fn model(id: &str) -> ModelEntry {
    let (gateway_name, provider_id) = (id.into(), id.into());
    ModelEntry { gateway_name, provider_id, upstream_model: "org/up".into(), ..ModelEntry::default() }
}

/// A provider, and a model on it, both called `id`.
fn add(catalog: &mut Catalog, id: &str, entry: ProviderEntry) {
    catalog.providers.insert(id.into(), Arc::new(WithSecret { entry, secret: Some(CREDENTIAL.into()) }));
    catalog.models.insert(id.into(), Arc::new(model(id)));
}

fn prepare(before: &Offers, catalog: Catalog, settings: &Settings) -> Offers {
    before.successor(&Arc::new(catalog), &Network::new(settings).unwrap(), Patience::new(settings.timeout))
}

/// The offer `m`.
fn only(entry: ProviderEntry, settings: &Settings) -> Offers {
    let mut catalog = Catalog::default();
    add(&mut catalog, "m", entry);
    prepare(&Offers::default(), catalog, settings)
}

fn attempt(offers: &Offers, name: &str) -> Attempt {
    offers.named(name).unwrap().attempts(1).unwrap().next().unwrap()
}

const fn call(path: &str) -> Call<'_> {
    Call { path, content_type: JSON, body: &[b"{", b"", b"}"], request_id: b"req-1", headers: &[] }
}

/// A whole call, reported as a gateway does it.
async fn ask(offers: &Offers, name: &str, path: &str) -> Result<String, Failure> {
    let attempt = attempt(offers, name);
    let answer = attempt.send(call(path)).await.and_then(|answer| answer.failure().map_or(Ok(answer), Err));
    let answer = answer.inspect_err(|failure| attempt.failed(*failure))?;
    if answer.status.is_success() {
        attempt.succeeded();
    }
    Ok(String::from_utf8(answer.body.read_to_end(1 << 20, std::time::Duration::from_secs(20)).await?)
        .unwrap())
}
