//! A control plane, and gateways apart from it. It is set up through its public API, as an operator
//! would. Only the bulk of its keys is copied in SQL, since a million commands would take hours.

use std::cell::Cell;
use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use pult_api::usage::Counts;
use reqwest::Method;
use serde_json::json;
use tempfile::TempDir;

use super::api::Api;
use super::load::{Door, Proxy};
use super::mock::{self, Mock};
use super::process::{Process, children_of};
use super::rig::{Cores, Rig, free_address, output_of};

/// Longer than a gateway keeps usage in memory.
const USAGE_FLUSH: Duration = Duration::from_millis(350);
const USAGE_TIMEOUT: Duration = Duration::from_secs(60);

pub fn id_of(key: u32) -> String {
    format!("key-{key:016x}")
}

pub fn secret_of(key: u32) -> String {
    format!("cpk_{key:043}")
}

pub struct Installation {
    pub control_plane: Process,
    pub api: Api,
    pub address: SocketAddr,
    admin_token: String,
    replica_token: String,
    keys: u32,
    folder: TempDir,
}

impl Installation {
    pub fn start(rig: &Rig, mock: &Mock, keys: u32, cores: Cores) -> Result<Self> {
        Self::with_usage(rig, mock, keys, None, cores)
    }

    /// `usage` is `REQUESTS:FROM:TO`, with times in milliseconds.
    pub fn with_usage(rig: &Rig, mock: &Mock, keys: u32, usage: Option<&str>, cores: Cores) -> Result<Self> {
        let folder = rig.folder()?;
        let (control_plane, address, admin_token) = serve(rig, folder.path(), cores, &[])?;
        let replica_token = provision(&Api::new(address, &admin_token)?, mock)?;
        control_plane.stop()?;
        work_on_store(folder.path(), "clone-keys", keys)?;
        usage.map(|usage| work_on_store(folder.path(), "load-usage", usage)).transpose()?;
        let (control_plane, address, admin_token) = serve(rig, folder.path(), cores, &[])?;
        let api = Api::new(address, &admin_token)?;
        Ok(Self { control_plane, api, address, admin_token, replica_token, keys, folder })
    }

    pub fn add_gateway(&self, rig: &Rig, cores: Cores) -> Result<Gateway> {
        self.add_gateway_with(rig, cores, &[])
    }

    pub fn add_gateway_with(&self, rig: &Rig, cores: Cores, flags: &[String]) -> Result<Gateway> {
        let (folder, address) = (rig.folder()?, free_address()?);
        let mut command = rig.command(cores, &rig.pult, folder.path());
        command
            .args(["gateway", "--threads", "1", "--data", "data", "--listen", &address.to_string()])
            .args(["--control-plane", &format!("http://{}", self.address)])
            .args(flags)
            .env("PULT_TOKEN", &self.replica_token);
        let mut process = Process::start(&mut command, &folder.path().join("log"))?;
        let api = Api::new(address, &self.admin_token)?;
        process.wait_until(|| api.page("/readyz").is_ok())?;
        Ok(Gateway { process, address, api, keys: self.keys, answered: Cell::new(0), _folder: folder })
    }

    pub fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// The admin's cookie.
    pub fn console_session(&self) -> Result<String> {
        self.api.sign_in(self.admin_token.trim())
    }

    /// Runs `pult` as the admin, and gives what it prints.
    pub fn command_line(&self, rig: &Rig) -> impl Fn(&[&str]) -> Result<String> + Sync {
        move |arguments| run_pult(rig, self.folder.path(), self.address, &self.admin_token, arguments)
    }

    /// The process ids of the agents' workloads. They exit by themselves once the folder is removed.
    pub fn workloads(&self) -> Result<Vec<u32>> {
        children_of(self.control_plane.id())
    }

    /// Holds the usage report against what wrk and the mock saw of the only gateway.
    ///
    /// wrk hangs up on the calls that are open when its time is over. Those are counted as estimated,
    /// and the mock may or may not have received them.
    pub fn check_usage(&self, gateway: &Gateway, mock: &Mock) -> Result<()> {
        let mut report = self.api.send(Method::GET, "/usage", None)?;
        let counts: Counts = serde_json::from_value(report["items"][0].take())?;
        let (answered, received) = (gateway.answered.get(), mock.requests_from_pult());
        let exact = counts.requests - counts.estimated_requests;
        let output = [exact * mock::CHUNKS, counts.output_tokens, counts.requests * mock::CHUNKS];
        ensure!(
            [answered, exact, received, counts.requests].is_sorted()
                && output.is_sorted()
                && counts.errors == 0
                && counts.input_tokens >= exact * mock::INPUT_TOKENS,
            "wrk got {answered} answers and the mock {received} requests, but usage is {counts:?}"
        );
        Ok(())
    }

    /// Stops the control plane. Gives the milliseconds of commits to its store, and of synced appends.
    pub fn time_bare_writes(self, count: u32) -> Result<[Vec<f64>; 2]> {
        self.control_plane.stop()?;
        Ok(serde_json::from_slice(&work_on_store(self.folder.path(), "time-writes", count)?)?)
    }
}

pub struct Gateway {
    pub process: Process,
    pub address: SocketAddr,
    api: Api,
    keys: u32,
    answered: Cell<u64>,
    _folder: TempDir,
}

impl Gateway {
    pub fn metric(&self, name: &str) -> Result<f64> {
        self.api.metric(name)
    }
}

impl Proxy for Gateway {
    fn process(&self) -> &Process {
        &self.process
    }

    fn door(&self) -> Door {
        let url = format!("http://{}/v1/chat/completions", self.address);
        Door { url, model: "mock", secret: secret_of(0), keys: self.keys }
    }

    /// Delivering a request's usage is a part of serving it.
    fn settle(&self, answered: u64) -> Result<()> {
        self.answered.set(self.answered.get() + answered);
        let started = Instant::now();
        std::thread::sleep(USAGE_FLUSH);
        while self.metric("pult_usage_queue_bytes")? > 0.0 {
            ensure!(started.elapsed() < USAGE_TIMEOUT, "the gateway's usage queue does not empty");
            std::thread::sleep(Duration::from_millis(200));
        }
        Ok(())
    }
}

/// Also gives its address, and the admin's token.
pub fn serve(
    rig: &Rig,
    folder: &Path,
    cores: Cores,
    options: &[&str],
) -> Result<(Process, SocketAddr, String)> {
    serve_at(rig, folder, cores, free_address()?, options)
}

pub fn serve_at(
    rig: &Rig,
    folder: &Path,
    cores: Cores,
    address: SocketAddr,
    options: &[&str],
) -> Result<(Process, SocketAddr, String)> {
    let mut command = rig.command(cores, &rig.pult, folder);
    command.args(["serve", "--data", "data", "--listen", &address.to_string()]).args(options);
    let mut process = Process::start(&mut command, &folder.join("log"))?;
    let token_file = folder.join("data/admin.token");
    process.wait_until(|| token_file.exists() && TcpStream::connect(address).is_ok())?;
    let token = fs::read_to_string(token_file)?;
    let api = Api::new(address, &token)?;
    process.wait_until(|| api.page("/readyz").is_ok())?;
    Ok((process, address, token))
}

/// Gives what it prints.
pub fn run_pult(
    rig: &Rig,
    folder: &Path,
    server: SocketAddr,
    token: &str,
    arguments: &[&str],
) -> Result<String> {
    let mut command = rig.command(Cores::Both, &rig.pult, folder);
    command.args(arguments).env("PULT_URL", format!("http://{server}")).env("PULT_TOKEN", token.trim());
    let output = command.output()?;
    ensure!(output.status.success(), "pult failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// Makes one key, whose limits are all checked and too high to be reached. Gives a token for replicas.
fn provision(api: &Api, mock: &Mock) -> Result<String> {
    let tier = json!({
        "id": "bench", "requestsPerMinute": 100_000_000, "tokensPerMinute": 1_000_000_000_000_u64,
        "maxConcurrentRequests": 10_000,
    });
    api.command(Method::POST, "/tiers", tier)?;
    let endpoint = format!("http://{}/v1", mock.address);
    api.command(
        Method::POST,
        "/providers",
        json!({"id": "mock", "adapter": "openai", "endpoint": endpoint}),
    )?;
    api.command(Method::PUT, "/providers/mock/credential", json!({"secret": mock::CREDENTIAL}))?;
    let model = json!({
        "id": "mock", "gatewayName": "mock", "providerId": "mock", "upstreamModel": "mock-upstream",
        "price": {"input": 0.15, "output": 0.6},
    });
    api.command(Method::POST, "/models", model)?;
    let owner = json!({"type": "service", "id": "bench"});
    api.secret("/keys", json!({"name": "bench", "owner": owner, "tierId": "bench", "modelIds": ["mock"]}))?;
    api.secret("/tokens", json!({"role": "replica", "subject": owner}))
}

pub fn work_on_store(folder: &Path, task: &str, amount: impl ToString) -> Result<Vec<u8>> {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/bench/store.py");
    let store = folder.join("data/pult.db");
    output_of(Command::new("python3").arg(script).arg(task).arg(store).arg(amount.to_string()))
}
