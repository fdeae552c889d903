//! `pult serve`: the control plane, with every role or one of them.
//!
//! The gateway and the registry inside are ordinary replicas. They follow the control plane over a
//! second, loopback port without TLS, by which workloads and probes also reach them.

use std::fs::File;
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use futures_util::future::OptionFuture;
use pult_api::secret::{Sha256, TOKEN_PREFIX, random_secret};
use pult_api::snapshot::ReplicaRole;
use pult_client::{Client, Connection};
use pult_console::Console;
use pult_control::{ControlPlane, INTERNAL_REPLICA_PREFIX, Limits, OidcSettings, Settings};
use pult_gateway::{Gateway, GatewaySettings};
use pult_net::Listener;
use pult_replica::{Replica, ReplicaSettings};
use pult_telemetry::Telemetry;
use secrecy::SecretString;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::args::{Role, ServeArgs};
use super::data_folder::{self, DataFiles, DataFolder, URL_FILE};
use super::process::Process;
use super::replica::default_name;
use super::routes::{Routes, Vitals};
use super::set_aside;
use crate::failure::Failure;

/// A local replica is never cut off from its control plane, only from a failing database.
const LOCAL_STALENESS: Duration = Duration::from_secs(24 * 3600);
/// With one role, the replicas inside serve only the playground, probes and agents. After a crash, withdrawals
/// wait this long for them.
const INTERNAL_STALENESS: Duration = Duration::from_secs(5);
const LOCAL_DRAIN: Duration = Duration::from_secs(2);

pub struct Server {
    url: String,
    local_url: String,
    admin_token: Option<SecretString>,
    folder: DataFolder,
    _database_lock: Option<File>,
    control: ControlPlane,
    console: Console,
    telemetry: Telemetry,
    stop: CancellationToken,
    public_port: Part,
    work: Part,
    replicas: Part,
    local_port: Part,
}

/// Tasks that are stopped together.
#[derive(Default)]
struct Part {
    stop: CancellationToken,
    tasks: TaskTracker,
}

impl Part {
    /// If the task fails, the whole server stops.
    fn spawn<E: std::fmt::Display>(
        &self,
        server: &CancellationToken,
        task: impl Future<Output = Result<(), E>> + Send + 'static,
    ) {
        let stop_server = server.clone().drop_guard();
        self.tasks.spawn(async move {
            let _stop_server = stop_server;
            if let Err(error) = task.await {
                tracing::error!("a part of the server has failed: {error}");
            }
        });
    }

    async fn finish(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

impl Server {
    /// Returns once models and published agents answer.
    pub async fn start(args: ServeArgs, quiet: bool) -> anyhow::Result<Self> {
        let Process { telemetry, stop } =
            Process::set_up(&args.listening.telemetry, quiet, args.listening.shutdown_delay)?;
        let (data, files) = args.locate()?;
        let has_one_role = !(args.has(Role::Api) && args.has(Role::Worker));
        if has_one_role && !files.database.is_shared() {
            let failure = Failure::new("a process with one role needs others, and SQLite serves only one");
            return Err(failure
                .hint("name a PostgreSQL database with --database, or leave out --role")
                .into());
        }
        let given_tokens = args.tokens.read()?;
        let sharing = args.valkey.sharing(true)?;
        let oidc = args.oidc.settings(&data)?;
        // A wrong setting must leave no new folder behind.
        args.temporal.settings()?;
        args.spicedb.settings()?;
        let cluster = args.cluster.connect().await?;
        let agent_pods = args.agent_pods(cluster.is_some())?;
        let runs = args.runs.settings(&data, agent_pods.as_ref())?;
        // A second server on the same folder usually wants the same port too, and the folder is the
        // cause. Yet a port in use must leave no new folder behind.
        let early_lock = data.exists().then(|| DataFolder::lock(&data)).transpose()?;
        let public = args.listening.bind(args.listen)?;
        let local = Listener::bind((Ipv4Addr::LOCALHOST, 0).into(), None)?;
        let has_data = match files.database.file() {
            Some(file) => file.metadata().is_ok_and(|file| file.len() > 0),
            None => {
                ControlPlane::needs_master_key(&files.database).await.map_err(|error| files.explain(error))?
            }
        };
        // A new installation would take in the replicas, and stand in the way of a restore.
        if files.database.is_shared() && !has_data && data_folder::has_served(&data) {
            return Err(Failure::new(data_folder::EMPTY_DATABASE)
                .hint(data_folder::EMPTY_DATABASE_HINT)
                .into());
        }
        anyhow::ensure!(
            has_data || !args.require_installation,
            "the database {} is empty, and should hold an installation",
            files.database
        );
        let folder = early_lock.map_or_else(|| DataFolder::lock(&data), Ok)?;
        let database_lock = data_folder::lock_database(&files.database)?;

        let replica_token = random_secret(TOKEN_PREFIX);
        let turn = data_folder::take_turn(&folder.path)?;
        let master_key = data_folder::master_key(&files.master_key, has_data)?;
        if files.database.is_shared() && !has_data {
            let file = files.master_key.display();
            tracing::warn!(
                "the data opens only with the key in {file}; keep a copy, and give it to each server"
            );
        }
        let settings = control_settings(&args, &folder.path, &files, oidc, local.url(), &replica_token)?;
        let services = args.helm.settings(cluster.as_ref(), &folder.path, &args.kube_instance)?;
        let url = args.listening.public_url.clone().unwrap_or_else(|| public.url());
        let runs = pult_control::RunSettings { public_url: url.clone(), ..runs };
        let settings = Settings { cluster, agent_pods, runs, services, ..settings };
        let control =
            ControlPlane::open(settings, &master_key).await.map_err(|error| files.explain(error))?;
        if args.has(Role::Worker) {
            control.claim_agents_site().await?;
        }
        given_tokens.offer(&control).await?;
        let admin_token = if given_tokens.has_admin() { None } else { folder.admin_token(&control).await? };
        drop(turn);
        let (prefix, staleness) = match (has_one_role, files.database.is_shared()) {
            (true, _) => (format!("{INTERNAL_REPLICA_PREFIX}{}/", default_name(&public)), INTERNAL_STALENESS),
            (false, true) => (format!("{}/", default_name(&public)), LOCAL_STALENESS),
            (false, false) => ("local-".into(), LOCAL_STALENESS),
        };
        let max_staleness = args.local_staleness.map_or(Some(staleness), |given| given.0);
        let epochs = control.epochs().await.map_err(|error| files.explain(error))?;
        let open_replica = |role, name: &str| {
            set_aside::choose_folder(&folder.path, name, &epochs)?;
            let (data, name) = (folder.path.join(name), format!("{prefix}{name}"));
            let (sharing, pod) = (sharing.clone(), args.listening.pod.clone());
            let settings = ReplicaSettings { data, name, role, max_staleness, sharing, pod };
            anyhow::Ok(Replica::open(settings)?)
        };
        let replicas = [
            open_replica(ReplicaRole::Gateway, "gateway")?,
            open_replica(ReplicaRole::Registry, "registry")?,
        ];
        let router = pult_registry::router(Arc::clone(&replicas[1]), args.listening.registry_settings())?
            .merge(control.router());
        let console = Console::new(router.clone(), control.clone(), &url);
        let router = router.merge(console.router());
        let vitals = Vitals {
            replicas: replicas.to_vec(),
            serves_applications: !has_one_role,
            control: Some(control.clone()),
            metrics: telemetry.metrics(),
        };
        let worker_routes =
            (!args.has(Role::Api)).then(|| Routes::new(None, axum::Router::new(), vitals.clone()));
        let routes = Routes::new(
            Some(Gateway::new(
                Arc::clone(&replicas[0]),
                GatewaySettings {
                    control_plane_pass: Some(control.gateway_pass()),
                    ..args.gateway.settings()
                },
            )?),
            router,
            vitals,
        );
        let client =
            Client::new(Connection { url: local.url(), token: replica_token, ca: None, insecure: false })?;
        data_folder::write_private(&folder.path.join(URL_FILE), &public.url())?;

        let [public_port, work, following, local_port] = std::array::from_fn(|_| Part::default());
        let local_url = local.url();
        local_port.spawn(&stop, routes.clone().serve(local, local_port.stop.clone(), LOCAL_DRAIN));
        for replica in &replicas {
            following.spawn(&stop, Arc::clone(replica).follow(client.clone(), following.stop.clone()));
        }
        stop.run_until_cancelled(async {
            futures_util::future::join_all(replicas.iter().map(|replica| replica.wait_until_serving())).await;
            // After a restore, what they know to be revoked must not work when the port opens.
            futures_util::future::join_all(replicas.iter().map(|replica| replica.wait_until_heard())).await;
            if args.has(Role::Worker) {
                control.restore_agents().await;
            }
        })
        .await;
        let (worker, stop_work, is_worker) = (control.clone(), work.stop.clone(), args.has(Role::Worker));
        work.spawn::<anyhow::Error>(&stop, async move {
            let working = OptionFuture::from(is_worker.then(|| worker.work(stop_work.clone())));
            tokio::join!(worker.attend(stop_work.clone()), working);
            Ok(())
        });
        if args.has(Role::Api) {
            args.mesh.start(&control, public_port.stop.clone()).await?;
            args.model_api.start(&control, &folder.path, public_port.stop.clone()).await?;
        }
        let routes = worker_routes.unwrap_or(routes);
        public_port
            .spawn(&stop, routes.serve(public, public_port.stop.clone(), args.listening.drain_timeout));
        Ok(Self {
            url,
            local_url,
            admin_token,
            folder,
            _database_lock: database_lock,
            control,
            console,
            telemetry,
            stop,
            public_port,
            work,
            replicas: following,
            local_port,
        })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn local_url(&self) -> &str {
        &self.local_url
    }

    pub fn admin_token(&self) -> Option<&SecretString> {
        self.admin_token.as_ref()
    }

    /// Signs its first visitor in to the console, as the first admin.
    pub fn console_link(&self) -> String {
        self.admin_token.clone().map_or_else(|| self.url.clone(), |token| self.console.link_for(token))
    }

    pub fn data(&self) -> &Path {
        &self.folder.path
    }

    pub async fn stop_requested(&self) {
        self.stop.cancelled().await;
    }

    /// Each part stops only after those that need it.
    pub async fn shut_down(self) -> anyhow::Result<()> {
        let has_failed =
            [&self.public_port, &self.work, &self.local_port].iter().any(|part| part.tasks.is_empty())
                || self.replicas.tasks.len() < 2;
        self.control.start_draining();
        self.public_port.finish().await;
        self.work.finish().await;
        self.control.stop_agents().await;
        self.replicas.finish().await;
        self.local_port.finish().await;
        self.control.close().await;
        self.telemetry.flush().await;
        anyhow::ensure!(
            !has_failed,
            "the server stopped because a part of it failed; the log above has the cause"
        );
        Ok(())
    }
}

fn control_settings(
    args: &ServeArgs,
    folder: &Path,
    files: &DataFiles,
    oidc: Option<OidcSettings>,
    local_url: String,
    replica_token: &SecretString,
) -> anyhow::Result<Settings> {
    if let Some(file) = files.database.file() {
        // SQLite gives its other files the mode of this one.
        data_folder::open_private(file)
            .with_context(|| format!("cannot open the database {}", file.display()))?;
    }
    if files.database.is_shared() && args.storage.place.blobs.is_none() {
        tracing::warn!("blobs go to this process's data folder; several processes need one --blobs for all");
    }
    Ok(Settings {
        database: files.database.clone(),
        workloads: std::path::absolute(folder)?.join("workloads"),
        program: std::env::current_exe().context("cannot find pult's own binary")?,
        local_url,
        agent_gateway: args.agent_gateway.clone(),
        lfx_python: args.lfx.clone(),
        local_replica_token: Sha256::of_secret(replica_token),
        environment: args.environment.clone(),
        verification_timeout: args.verification_timeout,
        audit_retention: args.audit_retention.0,
        oidc,
        temporal: args.temporal.settings()?,
        spicedb: args.spicedb.settings()?,
        cluster: None,
        agent_pods: None,
        runs: pult_control::RunSettings::default(),
        kube_instance: args.kube_instance.clone(),
        retention: args.retention.settings(),
        services: pult_control::ServiceSettings::default(),
        blobs: args.storage.blobs(folder)?,
        backups: args.storage.backups(folder)?,
        session_lifetime: args.session_lifetime,
        limits: Limits {
            body_bytes: args.max_body,
            flow_bytes: args.max_flow,
            json_depth: args.gateway.max_json_depth,
        },
    })
}
