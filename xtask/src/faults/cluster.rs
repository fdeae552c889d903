//! The installation under test: its processes, and a link of ours between any two that talk.

use std::ffi::OsStr;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context as _, Result, ensure};
use pult_client::Client;
use tokio::process::Command;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::history::{Fact, History};
use super::link::Link;
use super::node::Node;
use super::plan::{Fault, Group, Strike};
use super::{Engine, PATIENCE};
use crate::e2e::output_of;

/// Each with its lease. A withdrawal waits for the first however long it is away, and outwaits the others.
pub const GATEWAYS: [(&str, &str); 3] = [("gateway-1", "24h"), ("gateway-2", "6s"), ("gateway-3", "3s")];
const SERVERS: [(&str, &str, Group); 4] = [
    ("api-1", "api", Group::Api),
    ("api-2", "api", Group::Api),
    ("worker-1", "worker", Group::Worker),
    ("worker-2", "worker", Group::Worker),
];

pub struct Cluster {
    pub folder: PathBuf,
    pub nodes: Vec<Arc<Node>>,
    /// Each is named `<from>><to>`.
    links: Vec<(String, Group, Arc<Link>)>,
    pult: PathBuf,
    test_service: PathBuf,
    /// The folder with `psql` and `temporal`.
    tools: PathBuf,
    postgres: SocketAddr,
    temporal: Option<SocketAddr>,
    apis: Vec<(&'static str, SocketAddr)>,
    history: Arc<History>,
}

impl Cluster {
    /// Starts nothing yet, so that whatever is started later can be stopped in order.
    pub fn new(folder: &Path, pult: &Path, engine: Engine, history: &Arc<History>) -> Result<Self> {
        let test_service = crate::services::script();
        let tools = output_of(std::process::Command::new(&test_service).arg("bin"))?.trim_end().into();
        fs::create_dir(folder.join("data"))?;
        Ok(Self {
            folder: folder.canonicalize()?,
            nodes: Vec::new(),
            links: Vec::new(),
            pult: pult.canonicalize().with_context(|| format!("cannot find {}", pult.display()))?,
            test_service,
            tools,
            postgres: lasting_address()?,
            temporal: (engine == Engine::Temporal).then(lasting_address).transpose()?,
            apis: Vec::new(),
            history: Arc::clone(history),
        })
    }

    /// Gives the admin's token.
    pub async fn start_control_plane(&mut self) -> Result<String> {
        self.start_service("postgres", Group::Postgres, self.postgres)?;
        if let Some(address) = self.temporal {
            self.start_service("temporal", Group::Temporal, address)?;
        }
        until("PostgreSQL", async || self.sql("SELECT 1").await.is_ok()).await?;
        for (name, role, group) in SERVERS {
            let address = lasting_address()?;
            let database = self.link(name, "postgres", Group::DatabaseLink, self.postgres).await?;
            let mut command = self.pult("serve", name, address);
            command.args(["--role", role, "--master-key-file", "data/master.key"]);
            command.args(["--database", &database_url(database.address)]);
            if let Some(temporal) = self.temporal.filter(|_| group == Group::Worker) {
                let temporal = self.link(name, "temporal", Group::TemporalLink, temporal).await?;
                command.args(["--temporal", &temporal.address.to_string()]);
            }
            let node = self.start((name, group), command, Some(address))?;
            if self.apis.is_empty() {
                // The first makes the master key and the admin's token.
                until(name, async || node.has_served().await).await?;
            }
            if group == Group::Api {
                self.link("clients", name, Group::ClientLink, address).await?;
                self.apis.push((name, address));
            }
        }
        Ok(fs::read_to_string(self.folder.join("data/api-1/admin.token"))?.trim().into())
    }

    pub async fn start_gateways(&mut self, token: &str) -> Result<()> {
        for (index, (name, lease)) in GATEWAYS.into_iter().enumerate() {
            let (address, mut urls) = (lasting_address()?, Vec::new());
            for (api, api_address) in self.apis.clone() {
                urls.push(self.link(name, api, Group::ReplicaLink, api_address).await?.url());
            }
            urls.rotate_left(index % self.apis.len());
            let mut command = self.pult("gateway", name, address);
            command.args(["--name", name, "--max-staleness", lease, "--control-plane", &urls.join(",")]);
            command.env("PULT_TOKEN", token);
            self.start((name, Group::Gateway), command, Some(address))?;
            self.link("clients", name, Group::CallLink, address).await?;
        }
        Ok(())
    }

    fn start_service(&mut self, name: &str, group: Group, address: SocketAddr) -> Result<()> {
        let mut command = self.command(&self.test_service);
        command.args([name, &address.port().to_string(), &format!("data/{name}")]);
        self.start((name, group), command, None).map(drop)
    }

    fn start(
        &mut self,
        what: (&str, Group),
        command: Command,
        http: Option<SocketAddr>,
    ) -> Result<Arc<Node>> {
        let health = http.map(|address| client(&format!("http://{address}"))).transpose()?;
        let log = self.folder.join(format!("{}.log", what.0));
        let node = Node::start(what, command, health, log, &self.history)?;
        self.nodes.push(Arc::clone(&node));
        Ok(node)
    }

    fn pult(&self, subcommand: &str, name: &str, address: SocketAddr) -> Command {
        let mut command = self.command(&self.pult);
        command.args([subcommand, "--data", &format!("data/{name}"), "--listen", &address.to_string()]);
        command.args(["--drain-timeout", "1s"]);
        command
    }

    /// In the run's folder, by which a stray process is known, and without the user's settings.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        let is_kept = |name: &OsStr| ["PATH", "HOME", "XDG_CACHE_HOME"].iter().any(|kept| name == *kept);
        command.current_dir(&self.folder).kill_on_drop(true);
        command.env_clear().envs(env::vars_os().filter(|(name, _)| is_kept(name)));
        command
    }

    pub async fn link(
        &mut self,
        from: &str,
        to: &str,
        group: Group,
        server: SocketAddr,
    ) -> Result<Arc<Link>> {
        let link = Link::to(server).await?;
        self.links.push((format!("{from}>{to}"), group, Arc::clone(&link)));
        Ok(link)
    }

    /// The links whose names start so, each with the name of its far end.
    pub fn links<'a>(&'a self, start: &'a str) -> impl Iterator<Item = (&'a str, &'a Link)> {
        let named = self.links.iter().filter(move |(name, ..)| name.starts_with(start));
        named.filter_map(|(name, _, link)| Some((name.split_once('>')?.1, &**link)))
    }

    /// The nodes, and then the links.
    pub fn targets(&self) -> Vec<Group> {
        self.nodes.iter().map(|node| node.group).chain(self.links.iter().map(|link| link.1)).collect()
    }

    /// Returns once the fault is over.
    pub async fn strike(&self, &Strike { after, target, fault, length }: &Strike, successes: &Notify) {
        sleep(after).await;
        // What was answered for but is not yet on disk is lost only by a kill that comes right after.
        if fault == Fault::Kill {
            let _ = timeout(Duration::from_secs(1), successes.notified()).await;
        }
        let name = if let Some(node) = self.nodes.get(target) {
            node.suffer(fault, length).await;
            &node.name
        } else {
            let (name, _, link) = &self.links[target - self.nodes.len()];
            link.fail(fault);
            self.history.record(Fact::Struck { target: name.clone(), fault });
            sleep(length).await;
            link.heal();
            name
        };
        self.history.record(Fact::Healed { target: name.clone() });
    }

    pub async fn wait_until_up(&self) -> Result<()> {
        for node in &self.nodes {
            until(&node.name, async || node.has_served().await).await?;
        }
        Ok(())
    }

    /// Each process stops before those that it needs.
    pub async fn stop(&self) {
        for node in self.nodes.iter().rev() {
            node.stop().await;
        }
    }

    /// Gives a line for each row.
    pub async fn sql(&self, statements: &str) -> Result<String> {
        let mut psql = self.command(self.tools.join("psql"));
        psql.args(["--no-psqlrc", "--quiet", "--tuples-only", "--no-align", "--command", statements]);
        output(psql.arg(database_url(self.postgres)).env("PGOPTIONS", "-c search_path=control_plane")).await
    }

    /// Runs Temporal's own command line. It gives nothing where the engine is the journal.
    pub async fn temporal(&self, arguments: &[&str]) -> Result<String> {
        let Some(address) = self.temporal else { return Ok(String::new()) };
        let mut command = self.command(self.tools.join("temporal"));
        command.args(arguments).args(["--namespace", "control-plane", "--address", &address.to_string()]);
        output(&mut command).await
    }
}

pub fn client(url: &str) -> Result<Client> {
    Ok(Client::anonymous(url, None, false)?)
}

pub async fn until(what: &str, mut is_met: impl AsyncFnMut() -> bool) -> Result<()> {
    let waiting = async {
        while !is_met().await {
            sleep(Duration::from_millis(200)).await;
        }
    };
    timeout(PATIENCE, waiting).await.ok().with_context(|| format!("waited {PATIENCE:?} for {what}"))
}

async fn output(command: &mut Command) -> Result<String> {
    let program = command.as_std().get_program().display().to_string();
    let output = timeout(PATIENCE, command.output()).await.with_context(|| format!("{program} hangs"))??;
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

fn database_url(address: SocketAddr) -> String {
    format!("postgres://pult@{address}/postgres")
}

/// A free port below those that the kernel hands out, so that none takes it while its process is down.
fn lasting_address() -> Result<SocketAddr> {
    use std::sync::atomic::{AtomicU32, Ordering};
    static TRIED: AtomicU32 = AtomicU32::new(0);
    let next = || 20_000 + (std::process::id() % 600 * 20 + TRIED.fetch_add(1, Ordering::Relaxed)) % 12_000;
    let free = (0..100).find_map(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, next() as u16)).ok());
    Ok(free.context("found no free port")?.local_addr()?)
}
