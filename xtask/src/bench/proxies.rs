//! Starting the two proxies. pult is set up through its public API, as an operator would.

use std::fs;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use pult_api::API_ROOT;
use pult_api::secret::random_id;
use pult_api::usage::Counts;
use pult_client::{Client, Connection};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::mock::{self, Mock};
use super::process::Process;

const USAGE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Proxy {
    pub process: Process,
    pub address: SocketAddr,
}

impl Proxy {
    pub fn nginx(binary: &Path, folder: &Path, core: usize, mock: &Mock) -> Result<Self> {
        let (address, upstream) = (free_address()?, mock.address);
        // Without a master, the one process is the worker. The buffer keeps large bodies off the disk.
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; error_log stderr;
             events {{ worker_connections 4096; }}
             http {{
               access_log off; client_body_buffer_size 256k; keepalive_requests 100000000;
               client_body_temp_path tmp; proxy_temp_path tmp;
               fastcgi_temp_path tmp; scgi_temp_path tmp; uwsgi_temp_path tmp;
               upstream mock {{ server {upstream}; keepalive 256; keepalive_requests 100000000; }}
               server {{
                 listen {address};
                 location / {{
                   proxy_pass http://mock; proxy_http_version 1.1;
                   proxy_set_header Connection \"\"; proxy_buffering off;
                 }}
               }}
             }}"
        );
        fs::write(folder.join("nginx.conf"), config)?;
        let mut command = on_core(core, binary);
        command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder);
        let mut process = Process::start(&mut command, &folder.join("nginx.log"))?;
        process.wait_until(|| TcpStream::connect(address).is_ok())?;
        Ok(Self { process, address })
    }
}

/// A control plane, and a gateway apart from it.
pub struct Pult {
    pub gateway: Proxy,
    pub key: String,
    api: Api,
    _control_plane: Process,
}

impl Pult {
    pub fn start(binary: &Path, folder: &Path, core: usize, mock: &Mock) -> Result<Self> {
        let (control_address, data) = (free_address()?, folder.join("control-plane"));
        let mut serve = Command::new(binary);
        serve.args(["serve", "--listen", &control_address.to_string(), "--data"]).arg(&data);
        let mut control_plane = Process::start(&mut serve, &folder.join("control-plane.log"))?;
        let token_file = data.join("admin.token");
        control_plane.wait_until(|| token_file.exists() && TcpStream::connect(control_address).is_ok())?;
        let api = Api::new(control_address, &fs::read_to_string(token_file)?)?;
        control_plane.wait_until(|| api.is_ready())?;

        let token =
            api.secret("/tokens", json!({"role": "replica", "subject": {"type": "service", "id": "bench"}}))?;
        let address = free_address()?;
        let mut command = on_core(core, binary);
        command
            .args(["gateway", "--threads", "1", "--listen", &address.to_string()])
            .env("PULT_TOKEN", &token);
        command.args(["--control-plane", api.client.server(), "--data"]).arg(folder.join("gateway"));
        let mut process = Process::start(&mut command, &folder.join("gateway.log"))?;
        let gateway_api = Api::new(address, &token)?;
        process.wait_until(|| gateway_api.is_ready())?;

        Ok(Self {
            gateway: Proxy { process, address },
            key: api.provision(mock)?,
            api,
            _control_plane: control_plane,
        })
    }

    /// Holds the usage report against what wrk and the mock saw, and returns the requests counted.
    ///
    /// wrk hangs up on the calls that are open when its time is over. Those are counted as estimated,
    /// and the mock may or may not have received them.
    pub fn check_usage(&self, answered: u64, mock: &Mock) -> Result<u64> {
        let started = Instant::now();
        loop {
            let mut report = self.api.send(Method::GET, "/usage", None)?;
            let counts: Counts = serde_json::from_value(report["items"][0].take())?;
            let (exact, received) = (counts.requests - counts.estimated_requests, mock.requests_from_pult());
            if [answered, exact, received, counts.requests].is_sorted()
                && counts.errors == 0
                && counts.output_tokens == exact * mock::OUTPUT_TOKENS
                && counts.input_tokens >= exact * mock::INPUT_TOKENS
            {
                return Ok(counts.requests);
            }
            if started.elapsed() > USAGE_TIMEOUT {
                bail!("wrk got {answered} answers and the mock {received} requests, but usage is {counts:?}");
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

struct Api {
    runtime: Runtime,
    client: Client,
}

impl Api {
    fn new(address: SocketAddr, token: &str) -> Result<Self> {
        let connection =
            Connection { url: format!("http://{address}"), token: token.into(), ca: None, insecure: false };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { runtime, client: Client::new(connection)? })
    }

    fn is_ready(&self) -> bool {
        self.runtime.block_on(self.client.send(self.client.request(Method::GET, "/readyz"))).is_ok()
    }

    /// Returns a key whose limits are all checked, and too high to be reached.
    fn provision(&self, mock: &Mock) -> Result<String> {
        let tier = json!({
            "id": "bench", "requestsPerMinute": 100_000_000, "tokensPerMinute": 1_000_000_000_000_u64,
            "maxConcurrentRequests": 1000,
        });
        self.command(Method::POST, "/tiers", tier)?;
        let endpoint = format!("http://{}/v1", mock.address);
        self.command(
            Method::POST,
            "/providers",
            json!({"id": "mock", "adapter": "openai", "endpoint": endpoint}),
        )?;
        self.command(Method::PUT, "/providers/mock/credential", json!({"secret": mock::CREDENTIAL}))?;
        let model = json!({
            "id": "mock", "gatewayName": "mock", "providerId": "mock", "upstreamModel": "mock-upstream",
            "price": {"input": 0.15, "output": 0.6},
        });
        self.command(Method::POST, "/models", model)?;
        let owner = json!({"type": "service", "id": "bench"});
        self.secret(
            "/keys",
            json!({"name": "bench", "owner": owner, "tierId": "bench", "modelIds": ["mock"]}),
        )
    }

    fn command(&self, method: Method, path: &str, body: Value) -> Result<()> {
        let accepted = self.send(method, path, Some(body))?;
        let id = accepted["operationId"].as_str().with_context(|| format!("{path} started no operation"))?;
        let operation = self.send(Method::GET, &format!("/operations/{id}?wait=30"), None)?;
        ensure!(operation["state"] == "succeeded", "{path} did not succeed: {operation}");
        Ok(())
    }

    fn secret(&self, path: &str, body: Value) -> Result<String> {
        let created = self.send(Method::POST, path, Some(body))?;
        created["oneTimeSecret"].as_str().map(str::to_owned).with_context(|| format!("{path} gave no secret"))
    }

    fn send(&self, method: Method, path: &str, body: Option<Value>) -> Result<Value> {
        let mut request = self.client.request(method, &format!("{API_ROOT}{path}"));
        if let Some(body) = body {
            request = request.header("idempotency-key", random_id("bench")).json(&body);
        }
        let answer =
            self.runtime.block_on(async { anyhow::Ok(self.client.send(request).await?.json().await?) });
        answer.with_context(|| format!("{path} failed"))
    }
}

fn on_core(core: usize, binary: &Path) -> Command {
    let mut command = Command::new("taskset");
    command.args(["--cpu-list", &core.to_string()]).arg(binary);
    command
}

fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}
