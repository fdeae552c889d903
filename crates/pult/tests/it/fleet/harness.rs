//! A server with real nodes.

use std::fs::{self, File};
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Server, pult, wait_for, wait_until};

/// It is also its server, and so a client with the admin's token.
pub struct Fleet {
    pub server: Server,
}

impl Fleet {
    pub fn start() -> Self {
        Self { server: Server::start() }
    }

    /// Makes a machine, with `extra` laid over its body, and returns a token for its node. The token's id is `node-ID`.
    #[track_caller]
    pub fn machine(&self, id: &str, extra: Value) -> String {
        let mut body = json!({"id": id, "role": "worker"});
        json_patch::merge(&mut body, &extra);
        self.create("machines", body);
        self.issue("tokens", json!({"id": format!("node-{id}"), "role": "node", "machineId": id})).credential
    }

    /// Makes a machine, starts its node, and waits for the link.
    #[track_caller]
    pub fn node(&self, id: &str, extra: Value) -> Node {
        let node = Node::start(&self.machine(id, extra), &["--control-plane", self.url()]);
        node.wait_for_links(1);
        node
    }
}

impl Deref for Fleet {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl DerefMut for Fleet {
    fn deref_mut(&mut self) -> &mut Server {
        &mut self.server
    }
}

/// `pult node` with a data folder and a root of its own. It is killed when this is dropped.
pub struct Node {
    child: Option<Child>,
    folder: TempDir,
    /// These two serve the next start.
    pub token: String,
    pub args: Vec<String>,
}

impl Node {
    /// `args` say how it reaches the control plane. It waits for nothing.
    pub fn start(token: &str, args: &[&str]) -> Self {
        let args = args.iter().map(ToString::to_string).collect();
        let mut node = Self { child: None, folder: TempDir::new().unwrap(), token: token.into(), args };
        fs::create_dir(node.root()).unwrap();
        node.restart();
        node
    }

    /// For `pult simulate-nodes`.
    pub fn simulate(command: &mut Command) -> Self {
        let folder = TempDir::new().unwrap();
        let log = File::create(folder.path().join("log")).unwrap();
        let child = command.env("TMPDIR", folder.path()).stderr(log).spawn().unwrap();
        Self { child: Some(child), folder, token: String::new(), args: Vec::new() }
    }

    /// How many TCP ports it listens on, as the kernel lists them.
    pub fn listening_sockets(&self) -> usize {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.child.as_ref().unwrap().id())).unwrap();
        let own: Vec<_> = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok()).collect();
        let tables =
            ["tcp", "tcp6"].map(|name| fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default());
        let rows = tables
            .iter()
            .flat_map(|table| table.lines())
            .map(|row| row.split_whitespace().collect::<Vec<_>>());
        rows.filter(|row| row[3] == "0A" && own.contains(&format!("socket:[{}]", row[9]).into())).count()
    }

    pub fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    pub fn root(&self) -> PathBuf {
        self.folder.path().join("root")
    }

    /// Where a path of the machine lies.
    pub fn path(&self, path: &str) -> PathBuf {
        self.root().join(path.trim_start_matches('/'))
    }

    /// The text of a file of the machine.
    pub fn file(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.path(path)).ok()
    }

    /// Of its latest start.
    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    /// Waits until the control plane has welcomed it this often since its latest start.
    #[track_caller]
    pub fn wait_for_links(&self, count: usize) {
        wait_until("the node to connect", || self.log().matches("connected as the machine").count() >= count);
    }

    #[track_caller]
    pub fn wait_for_log(&self, words: &str) {
        wait_until(words, || self.log().contains(words));
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        wait_for("the node to exit", || self.child.as_mut().unwrap().try_wait().unwrap())
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.child.as_ref().unwrap()), signal).unwrap();
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }

    /// Kills it with SIGKILL if it still runs, and starts it again without waiting.
    pub fn restart(&mut self) {
        self.kill();
        let log = File::create(self.folder.path().join("log")).unwrap();
        self.child = Some(self.command().stderr(log).spawn().unwrap());
    }

    pub fn command(&self) -> Command {
        let mut command = pult(&["node"]);
        command.args(&self.args).arg("--data").arg(self.data()).arg("--root").arg(self.root());
        command.env("PULT_TOKEN", &self.token).env("PATH", "/usr/local/bin:/usr/bin:/bin");
        command
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- the log of a node\n{}", self.log());
        }
    }
}
