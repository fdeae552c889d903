//! Opening the control plane, and running it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt as _;
use futures_util::future::join_all;
use pult_api::secret::Sha256;
use pult_engine::Worker;
use pult_store::{Database, Schema, Store};
use secrecy::SecretString;
use tokio_util::sync::CancellationToken;

use crate::agents::{self, AgentPods, Supervisor};
use crate::auth::spicedb::{self, SpiceDb, SpiceDbSettings};
use crate::error::Error;
use crate::model::Writer;
use crate::oidc::{self, Oidc, OidcSettings};
use crate::vault::{self, MasterKey, Vault};
use crate::{access, auth, custody, fleet, http, kinds, leader, upkeep, usage};

/// The default serves only to open the data without a server.
#[derive(Default)]
pub struct Settings {
    /// The caller makes sure that no other server uses a SQLite file.
    pub database: Database,
    /// Where agent workloads keep their files.
    pub workloads: PathBuf,
    /// The binary that `workload` is a subcommand of.
    pub program: PathBuf,
    /// Plain HTTP to this process's gateway and registry, for workloads and probes.
    pub local_url: String,
    /// Plain HTTP to a gateway that runs apart. Workloads that call it go on while this process is away.
    pub agent_gateway: Option<String>,
    /// The Python of an environment that has lfx.
    pub lfx_python: Option<PathBuf>,
    /// What the replicas inside this process sign in with. It is never stored.
    pub local_replica_token: Sha256,
    /// Shown in the status of agents.
    pub environment: String,
    /// How long a key command waits for the replicas.
    pub verification_timeout: Duration,
    /// How long audit entries are kept. `None` is for ever.
    pub audit_retention: Option<Duration>,
    pub retention: crate::Retention,
    /// How long a sign-in to the console lasts.
    pub session_lifetime: Duration,
    pub limits: Limits,
    pub services: crate::ServiceSettings,
    pub blobs: crate::BlobSettings,
    pub backups: crate::backup::BackupSettings,
    pub oidc: Option<OidcSettings>,
    /// Without it, workers take operations straight from the store.
    pub temporal: Option<pult_engine::TemporalSettings>,
    pub spicedb: Option<SpiceDbSettings>,
    pub cluster: Option<pult_kube::Cluster>,
    /// With it and a cluster, agents run as pods.
    pub agent_pods: Option<AgentPods>,
    pub runs: crate::RunSettings,
    /// Tells this installation's objects in the cluster from another's.
    pub kube_instance: String,
}

impl Settings {
    pub(crate) fn gateway_for_agents(&self) -> &str {
        self.agent_gateway.as_deref().unwrap_or(&self.local_url)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Limits {
    pub body_bytes: usize,
    pub flow_bytes: usize,
    pub json_depth: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("the master key is not the one that this data was encrypted with")]
    WrongMasterKey,
    #[error(transparent)]
    Store(#[from] pult_store::Error),
    #[error(transparent)]
    Http(#[from] pult_net::TlsError),
    #[error(transparent)]
    Issuer(#[from] pult_client::issuer::IssuerError),
    #[error("{0}")]
    Other(String),
}

impl From<Error> for OpenError {
    fn from(error: Error) -> Self {
        Self::Other(error.0.detail)
    }
}

/// What handlers and steps share.
pub struct Plane {
    pub settings: Settings,
    pub store: Store,
    pub vault: Vault,
    pub refusals: crate::audit::Refusals,
    pub roster: crate::replicas::Roster,
    pub oidc: Option<Oidc>,
    pub spicedb: Option<SpiceDb>,
    pub leadership: leader::Leadership,
    pub runtime: Supervisor,
    pub probes: reqwest::Client,
    pub nodes: fleet::nodes::Hub,
    pub mesh: fleet::mesh::MeshState,
    /// Ends watches and long waits, which would otherwise hold up a drain.
    pub draining: CancellationToken,
    /// Held while usage is being filed, so that a report can wait for it.
    pub folding: tokio::sync::Mutex<()>,
}

impl Plane {
    pub(crate) fn new(mut settings: Settings, store: Store, vault: Vault) -> Result<Arc<Self>, OpenError> {
        let probes = pult_net::local_http_client()?;
        let runtime = Supervisor::new(&settings, &probes);
        Ok(Arc::new(Self {
            oidc: settings.oidc.take().map(Oidc::new).transpose()?,
            spicedb: settings.spicedb.as_ref().map(SpiceDb::new).transpose().map_err(OpenError::Other)?,
            leadership: leader::Leadership::new(&store),
            settings,
            store,
            vault,
            refusals: crate::audit::Refusals::default(),
            roster: crate::replicas::Roster::default(),
            runtime,
            probes,
            nodes: fleet::nodes::Hub::default(),
            mesh: fleet::mesh::MeshState::default(),
            draining: CancellationToken::new(),
            folding: tokio::sync::Mutex::default(),
        }))
    }
}

/// The key is tried before the migrations, so that a wrong one leaves data that the earlier version runs on.
async fn unlock(store: &Store, master_key: &MasterKey) -> Result<Vault, OpenError> {
    if store.schema().await? == Schema::Behind {
        vault::data_key(&mut store.read().await?, master_key).await?;
    }
    store.migrate().await?;
    Vault::open(store, master_key).await
}

/// What one process at a time does. Two overlap only until a deposed leader learns of it.
async fn chores(plane: &Arc<Plane>) {
    // Boxed, since together they would overflow a thread's stack in a debug build.
    join_all([
        agents::watch_over(plane).boxed(),
        crate::replicas::forget_ended(plane).boxed(),
        usage::keep_folding(plane).boxed(),
        crate::retention::keep_pruning(plane).boxed(),
        upkeep::run(plane).boxed(),
        crate::services::keep_services(plane).boxed(),
        crate::services::keep_profiles(plane).boxed(),
        crate::model::search::catch_up(plane).boxed(),
        crate::audit::keep(plane).boxed(),
        crate::bulk::keep_tidy(plane).boxed(),
        spicedb::keep_in_step(plane).boxed(),
        crate::schedules::keep_running(plane).boxed(),
        fleet::keep(plane).boxed(),
        crate::automation::keep(plane).boxed(),
    ])
    .await;
}

#[derive(Clone)]
pub struct ControlPlane(Arc<Plane>);

impl ControlPlane {
    pub async fn open(settings: Settings, master_key: &MasterKey) -> Result<Self, OpenError> {
        let store = Store::connect(&settings.database).await?;
        let vault = match unlock(&store, master_key).await {
            Ok(vault) => vault,
            Err(error) => {
                store.close().await;
                return Err(error);
            }
        };
        let plane = Plane::new(settings, store, vault)?;

        let mut writer = Writer::for_system(&plane).await?;
        crate::audit::start(&mut writer.tx, &plane.vault).await?;
        access::Namespace::seed(&mut writer).await?;
        kinds::seed(&mut writer).await?;
        agents::ownership::seed(&mut writer).await?;
        spicedb::switch(&plane, &mut writer.tx).await?;
        crate::schedules::seed_chores(&mut writer).await?;
        crate::backup::seed(&mut writer).await?;
        if !plane.store.is_shared() {
            // Whoever holds a lease is dead.
            writer.tx.release_all_leases().await?;
        }
        writer.tx.commit().await?;

        // Whatever a rotation has left undone.
        if custody::switch_to(&plane, master_key).await? {
            tracing::info!("the new master key is in use, and the old one no longer opens the data");
        }
        plane.store.forget_old_pages().await?;
        plane.settings.blobs.storage.sweep().await;
        Ok(Self(plane))
    }

    /// Whether the database holds anything that only its master key opens.
    pub async fn needs_master_key(database: &Database) -> Result<bool, OpenError> {
        let store = Store::connect(database).await?;
        let is_locked =
            store.schema().await? != Schema::Empty && vault::is_made(&mut store.read().await?).await?;
        store.close().await;
        Ok(is_locked)
    }

    /// For a database whose schema is current. It needs no master key.
    pub async fn restore_status(store: &Store) -> Result<pult_api::restore::RestoreStatus, OpenError> {
        Ok(crate::after_restore::status(&mut store.read().await?).await?)
    }

    /// The present snapshot epoch, and those that restores have ended.
    pub async fn epochs(&self) -> Result<Vec<u64>, OpenError> {
        let mut reader = self.0.store.read().await?;
        let mut numbers = reader.restored().await?.unwrap_or_default().ancestors;
        numbers.push(reader.snapshot_head().await?);
        Ok(numbers.iter().map(|number| number.epoch).collect())
    }

    pub async fn has_had_admin(&self) -> Result<bool, OpenError> {
        Ok(access::Token::was_seeded(&self.0).await?)
    }

    pub fn is_shared(&self) -> bool {
        self.0.store.is_shared()
    }

    /// Makes `secret` an admin's token, without waiting for anything.
    pub async fn add_admin_token(&self, secret: &SecretString) -> Result<(), OpenError> {
        Ok(access::Token::seed_admin(&self.0, secret).await?)
    }

    /// The same for the secret in a server's settings, unless it has been a token before.
    pub async fn offer_admin_token(&self, secret: &SecretString) -> Result<(), OpenError> {
        Ok(access::Token::seed_given(&self.0, auth::Role::Admin, secret).await?)
    }

    pub async fn offer_replica_token(&self, secret: &SecretString) -> Result<(), OpenError> {
        Ok(access::Token::seed_given(&self.0, auth::Role::Replica, secret).await?)
    }

    pub async fn knows_token(&self, secret: &str) -> bool {
        auth::authenticate(&self.0, secret).await.is_ok_and(|caller| {
            caller.role == auth::Role::Replica || caller.has(auth::Right::Admin, auth::Place::Anywhere)
        })
    }

    /// By which the gateway in this process knows the control plane.
    pub fn gateway_pass(&self) -> Sha256 {
        Sha256::of_secret(&access::gateway_pass(&self.0))
    }

    pub(crate) const fn plane(&self) -> &Arc<Plane> {
        &self.0
    }

    pub async fn is_ready(&self) -> bool {
        async { self.0.store.read().await?.snapshot_head().await }.await.is_ok()
    }

    /// Everything under `/control-plane`.
    pub fn router(&self) -> axum::Router {
        http::router(Arc::clone(&self.0))
            .merge(oidc::router(self.0.oidc.as_ref()))
            .merge(fleet::mesh::router(Arc::clone(&self.0)))
    }

    /// Fails if this worker's settings would lose sight of agents' pods.
    pub async fn claim_agents_site(&self) -> Result<(), OpenError> {
        Ok(agents::home::claim_site(&self.0).await?)
    }

    /// Brings back the workloads of published agents, unless another worker leads. It needs the local replicas to be serving.
    pub async fn restore_agents(&self) {
        if self.0.leadership.is_held() || leader::campaign(&self.0).await {
            leader::while_leading(&self.0, agents::restore(&self.0).boxed()).await;
        }
    }

    /// What answering the API needs in the background, until `stop`.
    pub async fn attend(&self, stop: CancellationToken) {
        let plane = &self.0;
        tokio::join!(
            stop.run_until_cancelled(async {
                if let Some(oidc) = &plane.oidc {
                    oidc.follow_keys().await;
                }
            }),
            stop.run_until_cancelled(crate::clock::keep_reading()),
            stop.run_until_cancelled(crate::audit::keep_recording(plane)),
            stop.run_until_cancelled(crate::replicas::sight_new(plane).boxed()),
            stop.run_until_cancelled(fleet::nodes::attend(plane).boxed()),
        );
    }

    /// Runs operations, and while this process leads, observes agents and keeps house, until `stop`.
    pub async fn work(&self, stop: CancellationToken) {
        let plane = &self.0;
        tokio::join!(
            Worker::new(plane.store.clone(), Arc::clone(plane), kinds::programs())
                .run(plane.settings.temporal.clone(), stop.clone())
                .boxed(),
            stop.run_until_cancelled(leader::take_turns(plane, || chores(plane)).boxed()),
        );
    }

    pub fn start_draining(&self) {
        self.0.draining.cancel();
    }

    /// Ends the workloads' processes, unless their gateway stays. They start again with the next server.
    pub async fn stop_agents(&self) {
        if self.0.settings.agent_gateway.is_none() && self.0.leadership.is_held() {
            self.0.runtime.stop_processes().await;
        }
    }

    pub async fn close(&self) {
        crate::audit::record_folded(&self.0).await;
        let _ = leader::resign(&self.0).await;
        self.0.store.close().await;
    }
}
