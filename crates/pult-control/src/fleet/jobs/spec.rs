//! What a job asks for, and the order that this makes for one machine.

use std::collections::BTreeMap;

use pult_api::fleet::run::{Container, HubContent, Playbook, RunOrder, Task};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::error::Findings;
use crate::fleet::arguments::{check_arguments, check_command, check_environment};
use crate::fleet::machines::{Machine, MachineSelector, Need, validate_needs};
use crate::model::Typed;

pub const MOST_MACHINES: usize = 10_000;
const MOST_TEXT_BYTES: usize = 256 << 10;
const MOST_SECONDS: u32 = 30 * 86_400;
/// With these the engine would return while the container runs, or the container could not be found again.
const REFUSED_OPTIONS: [&str; 5] = ["-d", "--detach", "--name", "--entrypoint", "--"];
/// The text beside a playbook from the hub. Only a node that knows nothing of the hub runs it.
const FOR_OLDER_NODES: &str = "- {hosts: all, gather_facts: false, tasks: [{fail: {msg: This node is too old to take a playbook from the hub.}}]}";

/// A command or an Ansible playbook, run once on each of some machines.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobSpec {
    /// The machines with all of these labels. Give this or `machineIds`.
    pub selector: Option<MachineSelector>,
    pub machine_ids: Option<Vec<String>>,
    /// A program and its arguments, with no shell. Give this or `playbook`.
    pub command: Option<Vec<String>>,
    /// The text of an Ansible playbook, which each machine runs against itself.
    #[schemars(extend("contentMediaType" = "application/yaml"))]
    pub playbook: Option<String>,
    /// A playbook or a project from the hub's namespace `default`, in place of `playbook`.
    pub playbook_artifact_id: Option<String>,
    /// Which file of that project to run: `site.yml`, `playbook.yml` or `main.yml` by default.
    pub playbook_file: Option<String>,
    /// Ansible collections from the same place, for this job alone.
    #[serde(default)]
    pub collection_artifact_ids: Vec<String>,
    /// The playbook's extra variables.
    #[serde(default)]
    pub variables: Map<String, Value>,
    /// Environment variables. Whoever can read the job can read them.
    #[serde(default)]
    pub environment: BTreeMap<String, String>,
    /// Run it in this image, with the machine's podman or docker.
    pub image: Option<String>,
    /// Options for `podman run` or `docker run`, such as `--volume=/models:/models`.
    #[serde(default)]
    pub container_options: Vec<String>,
    /// A machine that lacks these capabilities is refused.
    #[serde(default)]
    pub needs: Vec<Need>,
    /// How long it may run on each machine.
    #[serde(default = "an_hour")]
    pub timeout_seconds: u32,
    /// How long to wait for a node that is not connected.
    #[serde(default = "a_minute")]
    pub connect_timeout_seconds: u32,
    /// On how many machines it runs at a time. All, by default.
    pub parallelism: Option<u32>,
    /// Once more machines than this have failed, it starts on no others.
    pub max_failures: Option<u32>,
}

const fn an_hour() -> u32 {
    3600
}

const fn a_minute() -> u32 {
    60
}

impl JobSpec {
    pub fn validate(&mut self, findings: &mut Findings) {
        // A form sends an empty list for a field that was left alone.
        self.machine_ids.take_if(|ids| ids.is_empty());
        self.command.take_if(|command| command.is_empty());
        self.playbook.take_if(|playbook| playbook.trim().is_empty());
        self.playbook_artifact_id.take_if(|id| id.is_empty());
        self.playbook_file.take_if(|file| file.is_empty());
        super::content::validate(self, findings);
        match (&self.selector, &self.machine_ids) {
            (None, None) => {
                findings.add("selector", "give a selector or machineIds; {\"labels\": {}} is every machine")
            }
            (Some(_), Some(_)) => findings.add("machineIds", "give a selector or machineIds, and not both"),
            (None, Some(ids)) if ids.len() > MOST_MACHINES => {
                findings.add("machineIds", format!("a job runs on at most {MOST_MACHINES} machines"));
                self.machine_ids = None;
            }
            _ => {}
        }
        self.validate_task(findings);
        check_environment(&self.environment, findings);
        self.validate_container(findings);
        for (field, seconds) in [
            ("timeoutSeconds", self.timeout_seconds),
            ("connectTimeoutSeconds", self.connect_timeout_seconds),
        ] {
            findings.require(
                (1..=MOST_SECONDS).contains(&seconds),
                field,
                "must be from 1 second to 30 days",
            );
        }
        findings.require(self.parallelism != Some(0), "parallelism", "must be at least 1");
        validate_needs(&self.needs, "needs", findings);
    }

    fn playbook_text(&self) -> Option<&str> {
        self.playbook.as_deref().or(self.playbook_artifact_id.as_ref().map(|_| FOR_OLDER_NODES))
    }

    fn validate_task(&self, findings: &mut Findings) {
        match (&self.command, self.playbook_text()) {
            (None, None) => findings.add("command", "give a command or a playbook"),
            (Some(_), Some(_)) => findings.add("playbook", "give a command or a playbook, and not both"),
            (Some(command), None) => {
                check_command(command, findings);
                findings.require(
                    self.variables.is_empty(),
                    "variables",
                    "are for a playbook; a command takes environment",
                );
            }
            (None, Some(playbook)) => {
                findings.require(playbook.len() <= MOST_TEXT_BYTES, "playbook", "must be at most 256 KiB");
                findings.require(
                    playbook.contains(':'),
                    "playbook",
                    "must be the playbook's text, and not a file's name",
                );
                let size = json!(self.variables).to_string().len();
                findings.require(size <= MOST_TEXT_BYTES, "variables", "must be at most 256 KiB as JSON");
            }
        }
    }

    fn validate_container(&self, findings: &mut Findings) {
        let Some(image) = &self.image else {
            return findings.require(self.container_options.is_empty(), "containerOptions", "need an image");
        };
        let is_reference = image.len() <= 512
            && image.starts_with(|first: char| first.is_ascii_alphanumeric())
            && image.chars().all(|it| it.is_ascii_alphanumeric() || "._-/:@".contains(it));
        findings.require(
            is_reference,
            "image",
            "must be an image's name, such as example.com/team/tools:1.2",
        );
        check_arguments(&self.container_options, "containerOptions", findings);
        for (index, option) in self.container_options.iter().enumerate() {
            let (field, name) =
                (format!("containerOptions[{index}]"), option.split('=').next().unwrap_or_default());
            if REFUSED_OPTIONS.contains(&name) {
                findings.add(
                    field,
                    format!("{name} cannot be used, since pult runs the container and waits for it"),
                );
            } else if !name.starts_with("--") {
                findings.add(field, "must be one long option, written as --name or --name=value");
            }
        }
    }

    pub fn order(&self, job: &str, content: &HubContent, machine: &Typed<Machine>) -> RunOrder {
        let task = match self.playbook_text() {
            Some(text) => Task::Playbook(Box::new(self.playbook_for(text, content, machine))),
            None => Task::Command(self.command.clone().unwrap_or_default()),
        };
        let mut environment = self.environment.clone();
        environment
            .extend([("PULT_JOB".into(), job.into()), ("PULT_MACHINE".into(), machine.address.id.clone())]);
        let container =
            self.image.clone().map(|image| Container { image, options: self.container_options.clone() });
        RunOrder { task, environment, container, timeout_seconds: self.timeout_seconds }
    }

    fn playbook_for(&self, text: &str, content: &HubContent, machine: &Typed<Machine>) -> Playbook {
        let (host, spec) = (machine.address.id.clone(), json!(machine.spec));
        let described = json!({
            "id": host,
            "labels": machine.labels,
            "role": spec["role"],
            "column": spec["column"],
            "settings": spec["settings"],
        });
        Playbook {
            text: text.into(),
            groups: ["role", "column"]
                .iter()
                .filter_map(|field| spec[field].as_str().map(String::from))
                .collect(),
            host,
            host_variables: Map::from_iter([("pult_machine".into(), described)]),
            variables: self.variables.clone(),
            content: content.clone(),
        }
    }
}
