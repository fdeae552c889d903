//! All that the child is started with.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Stdio;

use secrecy::ExposeSecret as _;
use serde_json::{Value, json};
use tokio::process::Command;

use super::LfxError;
use super::proxy::GATEWAY_HOST;
use crate::workload::{FLOW_FILE, WorkloadSpec};
use crate::{Flow, Secrets};

const SCRIPTS: [(&str, &str); 3] = [
    ("bridge.py", include_str!("bridge.py")),
    ("history.py", include_str!("history.py")),
    ("knowledge.py", include_str!("knowledge.py")),
];

const SETTINGS: [(&str, &str); 9] = [
    ("DO_NOT_TRACK", "true"),
    ("LANGFLOW_ALLOW_CUSTOM_COMPONENTS", "false"),
    ("LANGFLOW_SUBSTITUTE_OUTDATED_COMPONENT_CODE", "false"),
    ("LANGFLOW_BLOCK_CODE_INTERPRETER_COMPONENTS", "true"),
    ("LANGFLOW_RESTRICT_LOCAL_FILE_ACCESS", "true"),
    // lfx's own guard resolves each host and dials it directly, past the proxy.
    ("LANGFLOW_SSRF_PROTECTION_ENABLED", "false"),
    // The proxy puts the agent's key in its place.
    ("OPENAI_API_KEY", "unused"),
    // Its buffers for each core would count against the limit on memory.
    ("OPENBLAS_NUM_THREADS", "1"),
    ("PYTHONUTF8", "1"),
];

/// Writes the scripts into the child's home, which is in the workload's folder.
pub(super) fn command(folder: &Path, spec: &WorkloadSpec, proxy_url: &str) -> Result<Command, LfxError> {
    let python = spec.lfx_python.as_ref().ok_or(LfxError::NotInstalled)?;
    let home = folder.join("lfx");
    fs::create_dir_all(&home)?;
    for (name, text) in SCRIPTS {
        fs::write(home.join(name), text)?;
    }
    let mut command = Command::new(python);
    command.arg(home.join("bridge.py")).current_dir(&home).env_clear().envs(SETTINGS);
    command.envs(["HOME", "TMPDIR", "LANGFLOW_CONFIG_DIR"].map(|name| (name, &home)));
    command.envs(["http_proxy", "https_proxy", "all_proxy"].map(|name| (name, proxy_url)));
    command.env("OPENAI_BASE_URL", format!("http://{GATEWAY_HOST}/v1"));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    // A signal to the workload's group must not end the calls that the workload is draining.
    command.process_group(0);
    Ok(command)
}

/// The child's first line. Secrets go here, since any field could name one in the environment.
pub(super) fn setup(
    folder: &Path,
    spec: &WorkloadSpec,
    flow: &Flow,
    secrets: &Secrets,
) -> Result<Value, LfxError> {
    let mut variables = BTreeMap::<_, BTreeMap<_, BTreeMap<_, _>>>::new();
    for used in flow.variables() {
        let id = used.name.to_lowercase();
        let secret = secrets.get(&id).ok_or(LfxError::NoSecret(id))?;
        let field = variables.entry(&used.node).or_default().entry(&used.field).or_default();
        field.insert(&used.name, secret.expose_secret());
    }
    let models =
        flow.model_uses().into_iter().map(|it| (it.node, it.name.or_else(|| spec.default_model.clone())));
    let data = match spec.data_folder.as_os_str().is_empty() {
        true => folder.join("lfx"),
        false => std::path::absolute(&spec.data_folder)?,
    };
    // It shows an admin where documents go.
    fs::create_dir_all(data.join("knowledge"))?;
    Ok(json!({
        "flow": folder.join(FLOW_FILE).to_string_lossy(),
        "data": data.to_string_lossy(),
        "models": models.collect::<BTreeMap<_, _>>(),
        "variables": variables,
    }))
}
