//! A playbook, which `ansible-playbook` runs on the machine against the machine itself.

use std::fs::{self, File};
use std::io::{self, Read as _, Seek as _, SeekFrom};
use std::path::PathBuf;

use pult_api::fleet::run::Playbook;
use serde_json::{Map, Value, json};

use super::invocation::Invocation;
use super::project;
use crate::Work;

pub const PROGRAM: &str = "ansible-playbook";

pub fn prepare(playbook: &Playbook, folder: PathBuf, work: &Work) -> io::Result<Invocation> {
    let content = &playbook.content;
    let file = if let Some(digest) = &content.playbook {
        project::lay_out(&work.blob(digest), content.file.as_deref(), &folder)?
    } else {
        fs::write(folder.join(project::PLAYBOOK), playbook.text.trim_start_matches('\u{feff}'))?;
        project::PLAYBOOK.into()
    };
    for digest in &content.collections {
        project::install_collection(&work.blob(digest), folder.join(&file).parent().unwrap_or(&folder))?;
    }
    fs::write(folder.join("inventory.json"), inventory(playbook).to_string())?;
    fs::write(folder.join("variables.json"), json!(playbook.variables).to_string())?;
    let arguments = [PROGRAM, "--inventory=inventory.json", "--extra-vars=@variables.json", file.as_str()];
    let environment = [("PYTHONUNBUFFERED", "1"), ("ANSIBLE_NOCOLOR", "1")];
    Ok(Invocation {
        arguments: arguments.map(String::from).into(),
        environment: environment.map(|(name, value)| (name.into(), value.into())).into(),
        folder,
    })
}

fn inventory(playbook: &Playbook) -> Value {
    let hosts = json!({&playbook.host: null});
    let names =
        playbook.groups.iter().map(|group| group.replace(|it: char| !it.is_ascii_alphanumeric(), "_"));
    let groups: Map<_, _> = names
        .filter(|name| !["", "all", "ungrouped", &playbook.host].contains(&name.as_str()))
        .map(|name| (name, json!({"hosts": hosts})))
        .collect();
    // As variables of `all`, they also reach a play for `localhost`.
    let mut variables = as_data(&json!(playbook.host_variables));
    variables["ansible_connection"] = "local".into();
    variables["ansible_python_interpreter"] = "{{ ansible_playbook_python }}".into();
    json!({"all": {"hosts": hosts, "children": groups, "vars": variables}})
}

/// Ansible takes any text with braces for a template, which can run commands. A key cannot be marked, and is left out.
fn as_data(value: &Value) -> Value {
    match value {
        Value::String(text) if text.contains('{') => json!({"__ansible_unsafe": text}),
        Value::Array(items) => items.iter().map(as_data).collect(),
        Value::Object(fields) => fields
            .iter()
            .filter(|(name, _)| !name.contains('{') && !name.starts_with("__ansible_"))
            .map(|(name, value)| (name.clone(), as_data(value)))
            .collect(),
        other => other.clone(),
    }
}

/// Ansible then exits with 0, and its recap names no host.
pub fn matched_no_host(work: &Work) -> bool {
    let tail = || {
        let (mut file, mut tail) = (File::open(work.output_file())?, Vec::new());
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(4096)))?;
        file.take(4096).read_to_end(&mut tail).map(|_| tail)
    };
    let tail = tail().unwrap_or_default();
    let tail = String::from_utf8_lossy(&tail);
    tail.contains("skipping: no hosts matched")
        && tail.trim_end().lines().next_back().is_some_and(|line| line.starts_with("PLAY RECAP"))
}
