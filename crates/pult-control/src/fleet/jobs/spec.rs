//! What a job asks for, and the order that this makes for one machine.

use std::collections::BTreeMap;

use pult_api::fleet::run::{Container, Playbook, RunOrder, Task};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::error::Findings;
use crate::fleet::machines::{Machine, MachineSelector, Need, validate_needs};
use crate::model::Typed;

pub const MOST_MACHINES: usize = 10_000;
/// For each of the command, the options and the environment. Linux takes no longer argument than 128 KiB.
const MOST_ARGUMENT_BYTES: usize = 100 << 10;
const MOST_TEXT_BYTES: usize = 256 << 10;
const MOST_SECONDS: u32 = 30 * 86_400;
/// With these the engine would return while the container runs, or the container could not be found again.
const REFUSED_OPTIONS: [&str; 5] = ["-d", "--detach", "--name", "--entrypoint", "--"];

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
        self.validate_environment(findings);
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

    fn validate_task(&self, findings: &mut Findings) {
        match (&self.command, &self.playbook) {
            (None, None) => findings.add("command", "give a command or a playbook"),
            (Some(_), Some(_)) => findings.add("playbook", "give a command or a playbook, and not both"),
            (Some(command), None) => {
                let is_program = command.first().is_some_and(|it| !it.is_empty() && !it.starts_with('-'));
                findings.require(is_program, "command[0]", "must be the name or the path of a program");
                check_arguments(command, "command", findings);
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

    fn validate_environment(&self, findings: &mut Findings) {
        for name in self.environment.keys() {
            let field = format!("environment.{name:.100}");
            let is_name = name.starts_with(|first: char| !first.is_ascii_digit())
                && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
            findings.require(
                is_name,
                &field,
                "a name must be letters, digits and '_', and not start with a digit",
            );
            let is_taken = ["PULT_JOB", "PULT_MACHINE", "PULT_UNIT", "PULT_ROOT"].contains(&name.as_str());
            findings.require(!is_taken, &field, "is set by pult");
        }
        let entries: Vec<_> =
            self.environment.iter().map(|(name, value)| format!("{name}={value}")).collect();
        check_arguments(&entries, "environment", findings);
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

    pub fn order(&self, job: &str, machine: &Typed<Machine>) -> RunOrder {
        let task = match &self.playbook {
            Some(text) => Task::Playbook(self.playbook_for(text, machine)),
            None => Task::Command(self.command.clone().unwrap_or_default()),
        };
        let mut environment = self.environment.clone();
        environment
            .extend([("PULT_JOB".into(), job.into()), ("PULT_MACHINE".into(), machine.address.id.clone())]);
        let container =
            self.image.clone().map(|image| Container { image, options: self.container_options.clone() });
        RunOrder { task, environment, container, timeout_seconds: self.timeout_seconds }
    }

    fn playbook_for(&self, text: &str, machine: &Typed<Machine>) -> Playbook {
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
        }
    }
}

fn check_arguments(arguments: &[String], field: &str, findings: &mut Findings) {
    let size: usize = arguments.iter().map(|argument| argument.len() + 1).sum();
    findings.require(size <= MOST_ARGUMENT_BYTES, field, "must be at most 100 KiB in all");
    findings.require(!arguments.iter().any(|it| it.contains('\0')), field, "cannot hold a NUL character");
}
