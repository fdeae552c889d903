//! A server with machines, set up through its public API, and their nodes.

mod ansible;
pub mod jobs;
pub mod nodes;
pub mod tasks;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context as _, Result, anyhow, ensure};
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::api::Api;
use super::installation::{run_pult, serve, serve_at};
use super::process::Process;
use super::rig::{Cores, Rig};

const CLIENTS: usize = 8;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(300);
const SERVER_OPTIONS: [&str; 2] = ["--model-listen", "127.0.0.1:0"];
/// The twin of the template in `ansible.rs`.
const TEMPLATE: &str = "\
name {{ machine.id }}
round {{ settings.round }}
{% for peer in machines %}peer {{ peer.id }}
{% endfor %}";

pub fn machine_id(number: usize) -> String {
    format!("machine-{number:05}")
}

pub struct Fleet<'a> {
    rig: &'a Rig,
    nodes: Vec<Process>,
    server: Process,
    pub api: Api,
    address: SocketAddr,
    token: String,
    folder: TempDir,
}

impl<'a> Fleet<'a> {
    fn start(rig: &'a Rig) -> Result<Self> {
        let folder = rig.folder()?;
        let (server, address, token) = serve(rig, folder.path(), Cores::Both, &SERVER_OPTIONS)?;
        Ok(Self { rig, nodes: Vec::new(), server, api: Api::new(address, &token)?, address, token, folder })
    }

    /// Each node is a `pult node` of its own, and is connected.
    pub fn with_nodes(rig: &'a Rig, count: usize) -> Result<Self> {
        let mut fleet = Self::start(rig)?;
        for (number, token) in fleet.add_machines(count)?.iter().enumerate() {
            let (id, folder) = (machine_id(number), fleet.folder.path());
            let root = fleet.roots().join(&id);
            fs::create_dir_all(&root)?;
            let mut command = rig.command(Cores::Both, &rig.pult, folder);
            command.args(["node", "--control-plane", &fleet.url(), "--data", &id, "--root"]).arg(root);
            fleet.nodes.push(Process::start(command.env("PULT_TOKEN", token), &folder.join(id + ".log"))?);
        }
        fleet.wait_for_nodes(count)?;
        Ok(fleet)
    }

    fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// It holds a folder for each node.
    fn roots(&self) -> PathBuf {
        self.folder.path().join("roots")
    }

    /// Gives their nodes' tokens, in order.
    fn add_machines(&self, count: usize) -> Result<Vec<String>> {
        let (ids, address, token) = (Vec::from_iter((0..count).map(machine_id)), self.address, &self.token);
        let add = |ids: &[String]| {
            let api = Api::new(address, token)?;
            let add_one = |id: &String| {
                api.command(Method::POST, "/machines", json!({"id": id}))?;
                api.secret("/tokens", json!({"role": "node", "machineId": id}))
            };
            ids.iter().map(add_one).collect::<Result<Vec<_>>>()
        };
        thread::scope(|scope| {
            let shares = ids.chunks(count.div_ceil(CLIENTS));
            let clients: Vec<_> = shares.map(|share| scope.spawn(|| add(share))).collect();
            let tokens = clients.into_iter().map(|it| it.join().map_err(|_| anyhow!("a client crashed"))?);
            Ok(tokens.collect::<Result<Vec<_>>>()?.concat())
        })
    }

    /// When each link began that the server holds now, by machine.
    fn links(&self) -> Result<Vec<(String, String)>> {
        let mesh = self.api.send(Method::GET, "/mesh", None)?;
        let link = |node: &Value| {
            Some((node["machineId"].as_str()?.into(), node["connectedSince"].as_str()?.into()))
        };
        Ok(mesh["nodes"].as_array().context("the mesh has no nodes")?.iter().filter_map(link).collect())
    }

    fn wait_for_nodes(&self, count: usize) -> Result<()> {
        self.wait_for_links(count, |_| true)
    }

    fn wait_for_links(&self, count: usize, counts: impl Fn(&(String, String)) -> bool) -> Result<()> {
        let started = Instant::now();
        loop {
            let connected = self.links()?.iter().filter(|link| counts(link)).count();
            if connected == count {
                return Ok(());
            }
            ensure!(started.elapsed() < CONNECT_TIMEOUT, "only {connected} of {count} nodes have connected");
            thread::sleep(Duration::from_millis(500));
        }
    }

    /// Stops the server, and starts it again at the same address.
    fn restart(mut self, meanwhile: impl FnOnce(&Path) -> Result<()>) -> Result<Self> {
        self.server.stop()?;
        meanwhile(self.folder.path())?;
        (self.server, ..) =
            serve_at(self.rig, self.folder.path(), Cores::Both, self.address, &SERVER_OPTIONS)?;
        self.api = Api::new(self.address, &self.token)?;
        Ok(self)
    }

    /// A program that finds the server and the admin's token in its environment.
    pub fn admin_command(&self, program: &Path) -> Command {
        let mut command = self.rig.command(Cores::Both, program, self.folder.path());
        command.env("PULT_URL", self.url()).env("PULT_TOKEN", self.token.trim());
        command
    }

    /// Runs `pult` as the admin.
    fn run(&self, arguments: &[&str]) -> Result<String> {
        run_pult(self.rig, self.folder.path(), self.address, &self.token, arguments)
    }

    /// Changes the rule, and has all nodes write its file at once.
    fn configure(&self, round: u32) -> Result<()> {
        let rule = json!({
            "kind": "ConfigRule", "id": "peers", "path": "/peers.conf", "template": TEMPLATE, "settings": {"round": round},
        });
        fs::write(self.folder.path().join("rule.json"), rule.to_string())?;
        self.run(&["apply", "-f", "rule.json"])?;
        self.run(&["configure", "--all", "--batch-size", &self.nodes.len().to_string()]).map(drop)
    }

    fn run_command(&self, round: u32) -> Result<()> {
        let script = format!("echo {round} >> \"$PULT_ROOT/ran\"");
        self.run(&["job", "run", "--all", "--", "sh", "-c", &script]).map(drop)
    }
}

/// Each host must have this round's file, and must have run each round's command once. Rounds count from 1.
fn check_work(roots: &Path, hosts: usize, round: u32) -> Result<()> {
    let peers: String = (0..hosts).map(|number| format!("peer {}\n", machine_id(number))).collect();
    let rounds: String = (1..=round).map(|round| format!("{round}\n")).collect();
    for id in (0..hosts).map(machine_id) {
        for (name, expected) in
            [("peers.conf", &format!("name {id}\nround {round}\n{peers}")), ("ran", &rounds)]
        {
            let found = fs::read_to_string(roots.join(&id).join(name));
            let found = found.with_context(|| format!("{id} has no {name} after round {round}"))?;
            ensure!(found == *expected, "{name} of {id} is {found:?} after round {round}, not {expected:?}");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_that_is_missing_stale_or_doubled_is_noticed() {
        let roots = TempDir::new().unwrap();
        let host = roots.path().join("machine-00000");
        fs::create_dir(&host).unwrap();
        let is_accepted = |file_round: u32, ran: &str| {
            let file = format!("name machine-00000\nround {file_round}\npeer machine-00000\n");
            fs::write(host.join("peers.conf"), file).unwrap();
            fs::write(host.join("ran"), ran).unwrap();
            check_work(roots.path(), 1, 2).is_ok()
        };
        assert!(check_work(roots.path(), 1, 2).is_err());
        assert!(is_accepted(2, "1\n2\n"));
        assert!(!is_accepted(1, "1\n2\n") && !is_accepted(2, "1\n") && !is_accepted(2, "1\n2\n2\n"));
    }
}
