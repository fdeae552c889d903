use pult_api::fleet::files::{Invocation, LARGEST_FILE};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::error::Findings;
use crate::fleet::machines::MachineSelector;
use crate::model::{About, Kind, Nothing, Scope, Typed};
use crate::template::{Limits, Template, TemplateError};

const LARGEST_TEMPLATE: usize = 256 << 10;
const LARGEST_SETTINGS: usize = 256 << 10;
const LONGEST_COMMAND: usize = 8 << 10;

pub struct ConfigRule;

/// A file for each machine that matches. It reaches them at their next configure.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConfigRuleSpec {
    /// The machines with all of these labels. Left out, every machine.
    #[serde(default)]
    pub selector: MachineSelector,
    /// Absolute, such as `/etc/chrony/chrony.conf`.
    pub path: String,
    /// Jinja, over `machine`, `machines`, `networks`, `columns`, `environment` and `settings`.
    #[schemars(extend("contentMediaType" = "text/plain"))]
    pub template: String,
    /// Free values for the template.
    #[serde(default = "no_settings")]
    pub settings: Value,
    /// In octal.
    #[serde(default = "usual_mode")]
    pub mode: String,
    /// Must succeed for the new file, which `%s` stands for. Without `%s`, it runs with the new files in place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<Invocation>,
    /// Runs when the file has changed. If it fails, the old files are restored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reload: Option<Invocation>,
    /// For the check, and for the reload.
    #[serde(default = "usual_timeout")]
    #[schemars(range(min = 1, max = 3600))]
    pub timeout_seconds: u32,
}

fn no_settings() -> Value {
    json!({})
}

fn usual_mode() -> String {
    "0644".into()
}

const fn usual_timeout() -> u32 {
    60
}

impl ConfigRuleSpec {
    pub fn mode_bits(&self) -> Option<u32> {
        let digits = self.mode.strip_prefix("0o").unwrap_or(&self.mode);
        let is_octal = (3..=4).contains(&digits.len()) && digits.bytes().all(|byte| byte.is_ascii_digit());
        u32::from_str_radix(digits, 8).ok().filter(|_| is_octal)
    }

    /// A template may go through all the machines, so its fuel grows with them.
    pub fn compile(&self, machines: usize) -> Result<Template, TemplateError> {
        let fuel = 1_000_000 + 200 * machines as u64;
        Template::compile(&self.template, Limits { fuel, output_bytes: LARGEST_FILE })
    }
}

impl Kind for ConfigRule {
    const ABOUT: About = About {
        confidential: &["template", "settings"],
        names: &["/path"],
        columns: &[("PATH", "/path"), ("MODE", "/mode"), ("SELECTOR", "/selector/labels")],
        ..About::new("ConfigRule", "config-rules", "config-rule", Scope::Installation)
    };

    type Spec = ConfigRuleSpec;
    type State = Nothing;
    type Private = Nothing;
    type Derived = Nothing;

    fn validate(rule: &mut Typed<Self>, _: Option<&Typed<Self>>, findings: &mut Findings) {
        let spec = &mut rule.spec;
        spec.selector.validate("selector", findings);
        findings.require(
            is_file_path(&spec.path),
            "path",
            "must be the absolute path of a file, of at most 1,024 bytes, without '.', '..', '//' or control characters",
        );
        if spec.template.len() > LARGEST_TEMPLATE {
            findings.add("template", "must be at most 256 KiB");
        } else if let Err(error) = spec.compile(0) {
            findings.add("template", error.to_string());
        }
        let fits = spec.settings.to_string().len() <= LARGEST_SETTINGS;
        findings.require(fits, "settings", "must be at most 256 KiB as JSON");
        match spec.mode_bits() {
            Some(bits) => spec.mode = format!("{bits:04o}"),
            None => findings.add("mode", "must be 3 or 4 octal digits, such as \"0640\""),
        }
        for (field, command) in [("check", &mut spec.check), ("reload", &mut spec.reload)] {
            validate_command(command, field, findings);
        }
        findings.require(
            (1..=3600).contains(&spec.timeout_seconds),
            "timeoutSeconds",
            "must be from 1 to 3,600",
        );
    }
}

fn is_file_path(path: &str) -> bool {
    let is_name = |name: &str| !matches!(name, "" | "." | "..") && name.len() <= 255;
    path.len() <= 1024
        && !path.chars().any(char::is_control)
        && path.strip_prefix('/').is_some_and(|rest| rest.split('/').all(is_name))
}

fn validate_command(command: &mut Option<Invocation>, field: &str, findings: &mut Findings) {
    if let Some(Invocation::Line(line)) = command {
        *line = line.replace("\r\n", "\n");
    }
    // As an empty field of a form sends it.
    command.take_if(|command| command.parts().iter().all(|part| part.trim().is_empty()));
    let Some(parts) = command.as_ref().map(Invocation::parts) else { return };
    let length: usize = parts.iter().map(|part| part.len() + 1).sum();
    findings.require(length <= LONGEST_COMMAND, field, "must be at most 8 KiB");
    findings.require(!parts.iter().any(|part| part.contains('\0')), field, "must not hold a NUL");
    findings.require(
        parts.first().is_some_and(|first| !first.is_empty()),
        field,
        "must start with a program",
    );
}
