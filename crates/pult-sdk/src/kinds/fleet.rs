//! Machines, and what runs on them. These take a grant of the machine to the pipeline.

use std::time::Duration;

use pult_api::automation::remote::ProcessState;
pub use pult_api::automation::remote::Restart;
use pult_api::fleet::run::JobState;
use serde::Deserialize;
use serde_json::json;

use super::NoOutputs;
use crate::{Id, Resource, Run, SecretRef, Spec};

/// A machine can only be attached. It is ready while its node is connected and its needs are met.
pub enum Machine {}

impl Resource for Machine {
    const COLLECTION: &str = "machines";
    type Outputs = NoOutputs;

    fn into_spec(self, _: &Run) -> Spec {
        match self {}
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProcessOutputs {
    pub machine_id: String,
    pub state: ProcessState,
}

kind! {
    /// A program that the machine's node keeps running, until it is deleted and seen gone.
    Process, "processes", ProcessOutputs
}

fn words(command: impl IntoIterator<Item: AsRef<str>>) -> Vec<String> {
    command.into_iter().map(|word| word.as_ref().to_owned()).collect()
}

impl Process {
    /// `command` is the program and its arguments. No shell reads them.
    pub fn new(machine: &(impl Id<Machine> + ?Sized), command: impl IntoIterator<Item: AsRef<str>>) -> Self {
        Self(Spec::new(json!({"machineId": machine.id(), "command": words(command)})))
    }

    pub fn env(self, name: &str, value: impl Into<String>) -> Self {
        Self(self.0.insert("environment", name, value.into()))
    }

    pub fn secret_env(self, name: &str, secret: &SecretRef) -> Self {
        Self(self.0.insert("secretEnvironment", name, secret.id()))
    }

    /// It is ready once this port of the machine's loopback address accepts a connection.
    pub fn tcp_probe(self, port: u16) -> Self {
        self.set("readiness", json!({"port": port}))
    }

    /// It is ready once a GET of this path answers 2xx.
    pub fn http_probe(self, port: u16, path: &str) -> Self {
        self.set("readiness", json!({"port": port, "path": path}))
    }

    pub fn restart(self, restart: Restart) -> Self {
        self.set("restart", json!(restart))
    }

    /// How long it may take to become ready: five minutes by default.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.set("timeoutSeconds", timeout.as_secs())
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct JobOutputs {
    pub state: JobState,
}

kind! {
    /// A command or a playbook, run once on each machine. It is ready once it has succeeded.
    Job, "jobs", JobOutputs
}

impl Job {
    pub fn command(machines: &[impl Id<Machine>], command: impl IntoIterator<Item: AsRef<str>>) -> Self {
        Self::on(machines).set("command", words(command))
    }

    /// `playbook` is the text of an Ansible playbook.
    pub fn playbook(machines: &[impl Id<Machine>], playbook: &str) -> Self {
        Self::on(machines).set("playbook", playbook)
    }

    fn on(machines: &[impl Id<Machine>]) -> Self {
        Self(Spec::new(json!({"machineIds": words(machines.iter().map(|machine| machine.id()))})))
    }
}
