//! The node's systemd unit.

use super::{Host, SshSpec};

/// As in `host.sh`. Each installation has a folder of its own, so the one before can be put back.
fn release(operation: &str) -> String {
    format!("/opt/pult-node/{operation}")
}

pub fn program(ssh: &SshSpec, operation: &str) -> String {
    ssh.program.clone().unwrap_or_else(|| format!("{}/pult", release(operation)))
}

/// One word of `ExecStart`, in which systemd expands nothing.
fn quoted(word: &str) -> String {
    format!("\"{}\"", word.replace('\\', "\\\\").replace('"', "\\\"").replace('%', "%%").replace('$', "$$"))
}

pub fn text(Host { machine, operation, spec: ssh, .. }: &Host, control_plane_key: &str) -> String {
    let (release, program) = (release(operation), program(ssh, operation));
    let mut arguments =
        vec!["--data=/var/lib/pult-node".to_owned(), format!("--control-plane-key={control_plane_key}")];
    arguments.extend(ssh.control_plane.iter().map(|url| format!("--control-plane={url}")));
    arguments.extend(ssh.ca.iter().map(|_| format!("--ca={release}/ca.pem")));
    let arguments: Vec<_> = arguments.iter().chain(&ssh.node_args).map(|word| quoted(word)).collect();
    let arguments = arguments.join(" ");
    format!(
        "[Unit]
Description=pult node
X-Machine={machine}
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
EnvironmentFile={release}/environment
ExecStart={program} node {arguments}
StateDirectory=pult-node
StateDirectoryMode=0700
Restart=always
RestartSec=2
# Jobs, and the servers that they start, outlive the daemon.
KillMode=process
OOMPolicy=continue

[Install]
WantedBy=multi-user.target
"
    )
}
