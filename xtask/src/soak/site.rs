//! The installation that is soaked: a server, and apart from it a gateway, a registry and a node.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::bench::api::Api;
use crate::bench::installation::{run_pult, serve};
use crate::bench::mock::{Behaviour, Mock};
use crate::bench::process::{Process, children_of};
use crate::bench::rig::{Cores, Rig, free_address};

pub const WEBHOOK_SECRET: &str = "the-secret-of-the-soak";
const FLOW: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/flows/assistant.json");
/// Each has a provider of its own.
const MODELS: [(&str, Behaviour); 5] = [
    ("plain", Behaviour::Plain),
    ("paced", Behaviour::Paced),
    ("held", Behaviour::Held),
    ("failing", Behaviour::Failing),
    ("breaking", Behaviour::BrokenOff),
];

/// What clients know of it.
pub struct Site {
    rig: Rig,
    pub folder: PathBuf,
    pub server: SocketAddr,
    pub gateway: SocketAddr,
    pub registry: SocketAddr,
    pub admin_token: String,
    /// For all models, and both agents.
    pub key: String,
    pub console_session: String,
}

/// It all ends when this is dropped. Agents exit by themselves once the folder is removed.
pub struct Parts {
    processes: Vec<(&'static str, Process)>,
    /// The workload of the agent that is never published again.
    agent: u32,
    _providers: Vec<Mock>,
    folder: TempDir,
}

impl Site {
    pub fn start(rig: Rig) -> Result<(Self, Parts)> {
        let (chain, folder) = (rig.pult.with_file_name("chain"), rig.folder()?);
        ensure!(chain.is_file(), "{} is missing; build the package `chain` beside pult", chain.display());
        let options = ["--model-listen", "127.0.0.1:0", "--blob-grace", "20s"];
        let (process, server, admin_token) = serve(&rig, folder.path(), Cores::Both, &options)?;
        let (api, server_id) = (Api::new(server, &admin_token)?, process.id());
        let mut site = Self {
            rig,
            folder: folder.path().into(),
            server,
            gateway: free_address()?,
            registry: free_address()?,
            console_session: api.sign_in(admin_token.trim())?,
            admin_token,
            key: String::new(),
        };

        let providers = MODELS.iter().map(|&(_, it)| Mock::start().inspect(|mock| mock.behave(it)));
        let providers = providers.collect::<Result<Vec<_>>>()?;
        let documents = Vec::from_iter(documents(&providers).iter().map(Value::to_string));
        fs::write(site.folder.join("site.yaml"), documents.join("\n---\n"))?;
        site.pult(&["apply", "-f", "site.yaml"])?;
        site.pult(&["pipeline", "push", &chain.to_string_lossy()])?;

        let mut processes = vec![("server", process)];
        let owner = json!({"type": "service", "id": "soak"});
        for (role, address) in [("gateway", site.gateway), ("registry", site.registry)] {
            let token = api.secret("/tokens", json!({"role": "replica", "subject": owner}))?;
            let mut replica = site.join(role, &token, &["--listen", &address.to_string()])?;
            let door = Api::new(address, &site.admin_token)?;
            replica.wait_until(|| door.page("/readyz").is_ok())?;
            processes.push((role, replica));
        }
        let token = api.secret("/tokens", json!({"role": "node", "machineId": "soak"}))?;
        let mut node = site.join("node", &token, &["--root", &site.folder.to_string_lossy()])?;
        let machine = || api.send(Method::GET, "/machines/soak", None);
        node.wait_until(|| machine().is_ok_and(|machine| machine["state"]["status"] == "ready"))?;
        processes.push(("node", node));

        site.publish("steady", 0)?;
        let agent = *children_of(server_id)?.first().context("the agent has no workload")?;
        site.publish("changing", 0)?;
        let models = Vec::from_iter(MODELS.iter().map(|model| model.0).chain(["failover"]));
        let key = json!({
            "name": "soak", "owner": owner, "tierId": "soak", "modelIds": models, "agentIds": ["steady", "changing"],
        });
        site.key = api.secret("/keys", key)?;
        Ok((site, Parts { processes, agent, _providers: providers, folder }))
    }

    fn join(&self, role: &str, token: &str, options: &[&str]) -> Result<Process> {
        let mut command = self.rig.command(Cores::Both, &self.rig.pult, &self.folder);
        command.args([role, "--data", role, "--control-plane", &format!("http://{}", self.server)]);
        Process::start(
            command.args(options).env("PULT_TOKEN", token),
            &self.folder.join(format!("{role}.log")),
        )
    }

    /// Runs a command as the admin, and gives what it prints.
    pub fn pult(&self, arguments: &[&str]) -> Result<String> {
        run_pult(&self.rig, &self.folder, self.server, &self.admin_token, arguments)
    }

    pub fn publish(&self, agent: &str, version: u32) -> Result<()> {
        self.pult(&["agent", "publish", FLOW, "--id", agent, "--version", &format!("1.0.{version}")])
            .map(drop)
    }
}

fn documents(providers: &[Mock]) -> Vec<Value> {
    let mut documents = vec![
        json!({
            "kind": "Tier", "id": "soak",
            "requestsPerMinute": 1_000_000, "tokensPerMinute": 1_000_000_000, "maxConcurrentRequests": 50,
        }),
        json!({
            "kind": "Route", "id": "failover", "gatewayName": "failover", "cooldownSeconds": 0,
            "targets": [{"modelId": "failing"}, {"modelId": "plain", "priority": 1}],
        }),
        json!({"kind": "AgentPublicationPolicy", "desiredState": "enabled", "tierId": "soak", "modelIds": ["plain"]}),
        json!({"kind": "Machine", "id": "soak"}),
        json!({"kind": "Pipeline", "id": "chain", "grants": {"machineIds": ["soak"]}}),
        json!({"kind": "Secret", "id": "scanner", "value": WEBHOOK_SECRET}),
        json!({"kind": "EventSource", "id": "scanner", "type": "webhook", "secretId": "scanner"}),
        json!({
            "kind": "Rule", "id": "leaks", "sourceId": "scanner", "condition": "event.type == 'leak'",
            "forEach": "meta.keyIds", "action": {"method": "POST", "path": "/keys/{{ item }}:revoke"},
        }),
    ];
    for ((id, _), mock) in MODELS.iter().zip(providers) {
        let endpoint = format!("http://{}/v1", mock.address);
        documents.push(json!({"kind": "Provider", "id": id, "adapter": "openai", "endpoint": endpoint}));
        documents.push(json!({
            "kind": "Model", "id": id, "gatewayName": id, "providerId": id, "upstreamModel": "mock-upstream",
            "price": {"input": 0.15, "output": 0.6},
        }));
    }
    documents
}

impl Parts {
    pub fn ids(&self) -> impl Iterator<Item = (&'static str, u32)> {
        self.processes.iter().map(|(name, process)| (*name, process.id())).chain([("agent", self.agent)])
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        self.processes.iter().map(|(_, process)| process.cpu_seconds()).sum()
    }

    /// The end of each log, since the folder does not outlast the soak.
    pub fn last_words(&self) -> String {
        let tail = |file: &str| {
            let log = fs::read_to_string(self.folder.path().join(file)).unwrap_or_default();
            let lines = Vec::from_iter(log.lines());
            format!("\n{file} ends:\n{}", lines[lines.len().saturating_sub(5)..].join("\n"))
        };
        ["log", "gateway.log", "registry.log", "node.log"].map(tail).concat()
    }
}
