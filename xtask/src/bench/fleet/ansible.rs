//! `ansible-playbook` on local hosts, set up to be as quick as it can be.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use tempfile::TempDir;

use super::machine_id;
use crate::bench::rig::{Cores, Rig, output_of};

const SETTINGS: &str = "\
[defaults]
inventory = inventory
gathering = explicit
internal_poll_interval = 0.001
[connection]
pipelining = true
";

/// With `free`, no host waits for the others between the tasks.
const PLAYBOOK: &str = r#"
- hosts: all
  connection: local
  gather_facts: false
  strategy: free
  tasks:
    - ansible.builtin.template:
        src: peers.j2
        dest: "{{ roots }}/{{ inventory_hostname }}/peers.conf"
        mode: "0644"
    - ansible.builtin.command:
        argv: [sh, -c, "echo {{ round }} >> ran"]
        chdir: "{{ roots }}/{{ inventory_hostname }}"
"#;

const TEMPLATE: &str = "\
name {{ inventory_hostname }}
round {{ round }}
{% for peer in groups.all %}peer {{ peer }}
{% endfor %}";

pub struct Ansible {
    programs: PathBuf,
    folder: TempDir,
}

impl Ansible {
    pub fn prepare(rig: &Rig, hosts: usize) -> Result<Self> {
        let install = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tools/python-env");
        let programs = PathBuf::from(String::from_utf8(output_of(&mut Command::new(install))?)?.trim_end());
        let ansible = Self { programs, folder: rig.folder()? };
        let mut inventory = String::new();
        for id in (0..hosts).map(machine_id) {
            fs::create_dir_all(ansible.roots().join(&id))?;
            inventory += &format!("{id}\n");
        }
        // A named interpreter spares each host the search for one.
        let variables = serde_json::json!({
            "ansible_python_interpreter": ansible.programs.join("python"), "roots": ansible.roots(),
        });
        for (name, text) in [
            ("ansible.cfg", SETTINGS),
            ("inventory", &inventory),
            ("variables.json", &variables.to_string()),
            ("playbook.yaml", PLAYBOOK),
            ("peers.j2", TEMPLATE),
        ] {
            fs::write(ansible.folder.path().join(name), text)?;
        }
        Ok(ansible)
    }

    /// It holds a folder for each host.
    pub fn roots(&self) -> PathBuf {
        self.folder.path().join("roots")
    }

    pub fn play(&self, rig: &Rig, round: u32, forks: usize) -> Result<()> {
        let output = self
            .command(rig)
            .args(["playbook.yaml", "--extra-vars=@variables.json"])
            .args([format!("--extra-vars=round={round}"), format!("--forks={forks}")])
            .output()?;
        let said = [output.stdout, output.stderr].concat();
        ensure!(output.status.success(), "ansible-playbook failed: {}", String::from_utf8_lossy(&said));
        Ok(())
    }

    /// Such as `core 2.19.15`.
    pub fn version(&self, rig: &Rig) -> Result<String> {
        let said = String::from_utf8(self.command(rig).arg("--version").output()?.stdout)?;
        Ok(said.split(['[', ']']).nth(1).unwrap_or_default().into())
    }

    fn command(&self, rig: &Rig) -> Command {
        let folder = self.folder.path();
        let mut command = rig.command(Cores::Both, self.programs.join("ansible-playbook"), folder);
        command.env("HOME", folder).env("LC_ALL", "C.UTF-8");
        command
    }
}
