//! Calls to the API server.

use std::collections::HashMap;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt as _;
use futures_util::stream::BoxStream;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, DeleteParams, DynamicObject, ListParams, LogParams, Patch, PatchParams, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::core::{ApiResource, GroupVersionKind, TypeMeta};
use kube::discovery::{Scope, pinned_kind};
use kube::runtime::{WatchStreamExt as _, watcher};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{Access, Change, Collection, Error, Id, MANAGER, Resource, Write};

/// Longer than an admission webhook may take.
const CALL_TIMEOUT: Duration = Duration::from_secs(35);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

type Kinds = HashMap<GroupVersionKind, (ApiResource, bool)>;

#[derive(Clone)]
pub struct Cluster {
    client: kube::Client,
    access: Access,
    kinds: Arc<Mutex<Kinds>>,
}

impl Cluster {
    /// Reads the settings, and calls nothing.
    pub async fn connect(access: &Access) -> Result<Self, Error> {
        let mut config = match access {
            Access::InCluster => kube::Config::incluster()
                .map_err(|_| Error::Settings("this is no pod with a service account's token".into()))?,
            Access::Kubeconfig { file, context } => {
                let unusable = |error| match error {
                    // The parser would quote the file, which holds credentials.
                    KubeconfigError::Parse(_) => {
                        Error::Settings(format!("{} is no kubeconfig", file.display()))
                    }
                    error => Error::Settings(format!("{}: {error}", file.display())),
                };
                let options = KubeConfigOptions { context: context.clone(), ..KubeConfigOptions::default() };
                let kubeconfig = Kubeconfig::read_from(file).map_err(unusable)?;
                kube::Config::from_custom_kubeconfig(kubeconfig, &options).await.map_err(unusable)?
            }
        };
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        let client = kube::Client::try_from(config).map_err(|error| Error::Settings(root_cause(&error)))?;
        Ok(Self { client, access: access.clone(), kinds: Arc::default() })
    }

    pub const fn access(&self) -> &Access {
        &self.access
    }

    /// The pod's own namespace, or that of the kubeconfig's context.
    pub fn namespace(&self) -> &str {
        self.client.default_namespace()
    }

    pub async fn resource(&self, collection: &Collection) -> Result<Resource, Error> {
        let (found, is_namespaced) = self.discover(collection).await?;
        Ok(Resource { group: found.group, plural: found.plural, is_namespaced })
    }

    /// Server-side apply. It takes over fields that others have changed.
    pub async fn apply(&self, object: &Value, write: Write) -> Result<Value, Error> {
        self.apply_as(MANAGER, object, write).await
    }

    pub async fn apply_as(&self, manager: &str, object: &Value, write: Write) -> Result<Value, Error> {
        let id = Id::of(object)?;
        let params = PatchParams { dry_run: write == Write::DryRun, ..PatchParams::apply(manager).force() };
        let (api, params) = (self.api(&id.collection, false).await?, params.validation_strict());
        Ok(json!(call(api.patch(&id.name, &params, &Patch::Apply(object))).await?))
    }

    /// The object needs no name, as an access review has none.
    pub async fn create(
        &self,
        collection: &Collection,
        object: &Value,
        write: Write,
    ) -> Result<Value, Error> {
        let object: DynamicObject =
            serde_json::from_value(object.clone()).map_err(|error| Error::Malformed(error.to_string()))?;
        let params = PostParams { dry_run: write == Write::DryRun, field_manager: Some(MANAGER.into()) };
        Ok(json!(call(self.api(collection, false).await?.create(&params, &object)).await?))
    }

    /// JSON Merge Patch.
    pub async fn merge(&self, id: &Id, patch: &Value) -> Result<Value, Error> {
        let (api, params) = (self.api(&id.collection, false).await?, PatchParams::apply(MANAGER));
        Ok(json!(call(api.patch(&id.name, &params, &Patch::Merge(patch))).await?))
    }

    pub async fn apply_status(&self, id: &Id, status: &Value) -> Result<Value, Error> {
        let object =
            json!({"apiVersion": id.collection.api_version, "kind": id.collection.kind, "status": status});
        let (api, params) = (self.api(&id.collection, false).await?, PatchParams::apply(MANAGER).force());
        Ok(json!(call(api.patch_status(&id.name, &params, &Patch::Apply(object))).await?))
    }

    pub async fn get(&self, id: &Id) -> Result<Option<Value>, Error> {
        let found = call(self.api(&id.collection, false).await?.get_opt(&id.name)).await?;
        Ok(found.map(|object| json!(object)))
    }

    pub async fn list(&self, collection: &Collection, selector: &str) -> Result<Vec<Value>, Error> {
        self.list_with(collection, ListParams::default().labels(selector)).await
    }

    /// Whether there was such an object. Its dependents go after it, and a finalizer can keep it.
    pub async fn delete(&self, id: &Id) -> Result<bool, Error> {
        let api = self.api(&id.collection, false).await?;
        Ok(call(api.delete_opt(&id.name, &DeleteParams::background())).await?.is_some())
    }

    /// The last lines of a pod's only container, or of its run before the present one.
    pub async fn logs(&self, pod: &Id, lines: i64, previous: bool) -> Result<String, Error> {
        let params = LogParams { tail_lines: Some(lines), previous, ..LogParams::default() };
        self.log_with(pod, params).await
    }

    /// Fetches only the metadata.
    pub async fn exists(&self, id: &Id) -> Result<bool, Error> {
        Ok(call(self.api(&id.collection, false).await?.get_metadata_opt(&id.name)).await?.is_some())
    }

    /// Gives a pod less time to end than it asks for.
    pub async fn delete_within(&self, id: &Id, seconds: u32) -> Result<(), Error> {
        let api = self.api(&id.collection, false).await?;
        call(api.delete_opt(&id.name, &DeleteParams::background().grace_period(seconds))).await.map(drop)
    }

    pub async fn list_by_fields(&self, collection: &Collection, fields: &str) -> Result<Vec<Value>, Error> {
        self.list_with(collection, ListParams::default().fields(fields)).await
    }

    /// A container's lines from a second of Unix time on, or else the latest. Each starts with its time.
    pub async fn log_since(
        &self,
        pod: &Id,
        container: &str,
        second: Option<i64>,
        previous: bool,
    ) -> Result<String, Error> {
        let params = LogParams {
            container: Some(container.into()),
            since_time: second.and_then(|second| k8s_openapi::jiff::Timestamp::from_second(second).ok()),
            tail_lines: second.is_none().then_some(1000),
            limit_bytes: Some(4 << 20),
            timestamps: true,
            previous,
            ..LogParams::default()
        };
        self.log_with(pod, params).await
    }

    /// It never ends: after an error it backs off, and goes on.
    pub async fn watch(
        &self,
        collection: &Collection,
        selector: &str,
    ) -> Result<BoxStream<'static, Result<Change, Error>>, Error> {
        let events = watcher(self.api(collection, true).await?, watcher::Config::default().labels(selector));
        let (collection, mut listed) = (collection.clone(), Vec::new());
        let changes = events.default_backoff().filter_map(move |event| {
            ready(match event {
                Ok(watcher::Event::Init) => {
                    listed.clear();
                    None
                }
                Ok(watcher::Event::InitApply(object)) => {
                    listed.push(typed(&collection, object));
                    None
                }
                Ok(watcher::Event::InitDone) => Some(Ok(Change::Listed(std::mem::take(&mut listed)))),
                Ok(watcher::Event::Apply(object)) => Some(Ok(Change::Applied(typed(&collection, object)))),
                Ok(watcher::Event::Delete(object)) => Some(Ok(Change::Deleted(typed(&collection, object)))),
                Err(
                    watcher::Error::InitialListFailed(error)
                    | watcher::Error::WatchStartFailed(error)
                    | watcher::Error::WatchFailed(error),
                ) => Some(Err(explain(error))),
                // The watcher lists again.
                Err(watcher::Error::WatchError(status)) if status.code == 410 => None,
                Err(error) => Some(Err(Error::Unreachable(root_cause(&error)))),
            })
        });
        Ok(changes.boxed())
    }

    async fn list_with(&self, collection: &Collection, params: ListParams) -> Result<Vec<Value>, Error> {
        let api = self.api(collection, true).await?;
        Ok(call(api.list(&params)).await?.into_iter().map(|item| typed(collection, item)).collect())
    }

    async fn log_with(&self, pod: &Id, params: LogParams) -> Result<String, Error> {
        let namespace = pod.collection.namespace.as_deref().unwrap_or_else(|| self.namespace());
        call(Api::<Pod>::namespaced(self.client.clone(), namespace).logs(&pod.name, &params)).await
    }

    async fn api(&self, collection: &Collection, may_span: bool) -> Result<Api<DynamicObject>, Error> {
        let ((resource, is_namespaced), client) = (self.discover(collection).await?, self.client.clone());
        Ok(match &collection.namespace {
            Some(namespace) if is_namespaced => Api::namespaced_with(client, namespace, &resource),
            None if is_namespaced && !may_span => Api::default_namespaced_with(client, &resource),
            _ => Api::all_with(client, &resource),
        })
    }

    async fn discover(&self, collection: &Collection) -> Result<(ApiResource, bool), Error> {
        let Collection { api_version, kind, .. } = collection;
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let name = GroupVersionKind::gvk(group, version, kind);
        if let Some(known) = self.kinds.lock().get(&name) {
            return Ok(known.clone());
        }
        let found = call(async {
            match pinned_kind(&self.client, &name).await {
                Err(kube::Error::Discovery(_)) => Ok(None),
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
                other => other.map(Some),
            }
        });
        let unknown = || Error::UnknownKind { api_version: api_version.clone(), kind: kind.clone() };
        let (resource, capabilities) = found.await?.ok_or_else(unknown)?;
        let known = (resource, capabilities.scope == Scope::Namespaced);
        self.kinds.lock().insert(name, known.clone());
        Ok(known)
    }
}

/// The items of a list come without their kind.
fn typed(collection: &Collection, object: DynamicObject) -> Value {
    let types = TypeMeta { api_version: collection.api_version.clone(), kind: collection.kind.clone() };
    json!(DynamicObject { types: Some(types), ..object })
}

async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    let silent = |_| Error::Unreachable(format!("no answer in {} s", CALL_TIMEOUT.as_secs()));
    tokio::time::timeout(CALL_TIMEOUT, Box::pin(request)).await.map_err(silent)?.map_err(explain)
}

fn explain(error: kube::Error) -> Error {
    match error {
        kube::Error::Api(status) => Error::Refused { status: status.code, message: status.message },
        kube::Error::BuildRequest(error) => Error::Malformed(error.to_string()),
        other => Error::Unreachable(root_cause(&other)),
    }
}

/// The outer errors repeat the address, and so does the one for a certificate of another name.
fn root_cause(error: &dyn std::error::Error) -> String {
    match error.source() {
        Some(cause) => root_cause(cause),
        None => error.to_string().split(" \"").next().unwrap_or_default().into(),
    }
}
