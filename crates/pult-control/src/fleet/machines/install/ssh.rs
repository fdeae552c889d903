//! Running `host.sh` on a machine, through the system's OpenSSH client.

use std::fs::{File, Permissions};
use std::io::{self, Write as _};
use std::os::fd::AsRawFd as _;
use std::os::unix::fs::PermissionsExt as _;
use std::process::Stdio;
use std::time::Duration;

use secrecy::{ExposeSecret as _, SecretString};
use tokio::io::{AsyncRead, AsyncReadExt as _};
use tokio::process::Command;

use super::SshSpec;

const SCRIPT: &str = include_str!("host.sh");
/// Enough to send the binary over a slow line. A dead one is noticed within half a minute.
const LONGEST_ACTION: Duration = Duration::from_secs(900);
const KEPT_OUTPUT: usize = 2048;
const NO_KEY: &str = "the secret does not hold a private key";
const ALIAS: &str = "machine";

/// What `ssh` says, and our code and words for it. Its own words name the host.
const COMPLAINTS: &[(&str, &str, &str)] = &[
    ("Host key verification failed", "host_key_mismatch", "the host's key is not the one in ssh.hostKey"),
    ("no matching host key type", "host_key_mismatch", "the host has no key of the type in ssh.hostKey"),
    ("Load key", "ssh_key_unusable", NO_KEY),
    (
        "Permission denied",
        "ssh_refused",
        "the host does not accept this user with this key, or the key has a passphrase",
    ),
];

/// `summary` may go into a journal. `detail` may name the host, and rests on the machine's record.
pub struct Trouble {
    pub code: &'static str,
    pub summary: &'static str,
    pub detail: String,
}

impl From<io::Error> for Trouble {
    fn from(error: io::Error) -> Self {
        let summary = "the worker cannot run ssh, which is the OpenSSH client";
        Self { code: "ssh_unavailable", summary, detail: error.to_string() }
    }
}

pub struct Host {
    pub machine: String,
    pub operation: String,
    pub spec: SshSpec,
    pub key: SecretString,
}

/// A file without a name, so that not even a crash leaves a key behind.
struct Unnamed(File);

impl Unnamed {
    fn holding(text: &str) -> io::Result<Self> {
        let mut file = File::from(rustix::fs::memfd_create("ssh", rustix::fs::MemfdFlags::CLOEXEC)?);
        file.set_permissions(Permissions::from_mode(0o600))?;
        // OpenSSH reads no key with a BOM, with CRLF, or without a final newline.
        for line in text.trim_start_matches('\u{feff}').trim().lines() {
            writeln!(file, "{line}")?;
        }
        Ok(Self(file))
    }

    /// `ssh` closes the descriptors that it inherits, so it is given ours.
    fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }
}

/// The end of what a stream says, as printable lines.
async fn tail(stream: Option<impl AsyncRead + Unpin>) -> String {
    let (Some(mut stream), mut kept) = (stream, Vec::new()) else { return String::new() };
    while stream.read_buf(&mut kept).await.is_ok_and(|count| count > 0) {
        kept.drain(..kept.len().saturating_sub(KEPT_OUTPUT));
    }
    String::from_utf8_lossy(&kept).replace(|c: char| c.is_control() && c != '\n', "").trim().into()
}

impl Host {
    fn remote_command(&self, action: &str, arguments: &[&str]) -> io::Result<String> {
        let sudo: &[_] = if self.spec.user == "root" { &[] } else { &["sudo", "-n"] };
        let words =
            [sudo, &["sh", "-c", SCRIPT, "pult-install", action, &self.machine, &self.operation], arguments];
        shlex::try_join(words.concat()).map_err(io::Error::other)
    }

    /// No setting, agent or known host of the worker's own user takes part.
    fn client(&self, key: &Unnamed, known_hosts: &Unnamed) -> Command {
        let mut command = Command::new("ssh");
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.args(["-F", "/dev/null", "-T", "-i", &key.path()]);
        for option in [
            &format!("UserKnownHostsFile={}", known_hosts.path()),
            &format!("HostKeyAlias={ALIAS}"),
            "GlobalKnownHostsFile=/dev/null",
            "StrictHostKeyChecking=yes",
            "UpdateHostKeys=no",
            "CheckHostIP=no",
            "BatchMode=yes",
            "IdentitiesOnly=yes",
            "PreferredAuthentications=publickey",
            "ConnectTimeout=15",
            "ServerAliveInterval=10",
        ] {
            command.args(["-o", option]);
        }
        command.args(["-p", &self.spec.port.to_string(), "-l", &self.spec.user, "--", &self.spec.host]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        command
    }

    /// Gives what the action printed.
    pub async fn run(
        &self,
        action: &str,
        arguments: &[&str],
        mut input: impl AsyncRead + Unpin,
    ) -> Result<String, Trouble> {
        // `ssh` would take a public key, and look for its other half in an agent.
        if !self.key.expose_secret().contains("PRIVATE KEY") {
            return Err(Trouble { code: "ssh_key_unusable", summary: NO_KEY, detail: String::new() });
        }
        let key = Unnamed::holding(self.key.expose_secret())?;
        let known_hosts = Unnamed::holding(&format!("{ALIAS} {}", self.spec.host_key))?;
        let mut child =
            self.client(&key, &known_hosts).arg(self.remote_command(action, arguments)?).spawn()?;
        let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let feed = async {
            // If it breaks off, the exit status says why.
            let _ = tokio::io::copy(&mut input, &mut stdin?).await;
            Some(())
        };
        let all = Box::pin(async { tokio::join!(feed, tail(stdout), tail(stderr), child.wait()) });
        let Ok((_, printed, detail, status)) = tokio::time::timeout(LONGEST_ACTION, all).await else {
            let summary = "the machine did not finish within 15 minutes";
            return Err(Trouble { code: "ssh_timeout", summary, detail: String::new() });
        };
        let (code, summary) = match status?.code() {
            Some(0) => return Ok(printed),
            // Its own status, where any other is the remote command's.
            Some(255) => (COMPLAINTS.iter().find(|(words, ..)| detail.contains(words)))
                .map_or(("ssh_unreachable", "the host cannot be reached over SSH"), |it| (it.1, it.2)),
            _ => ("install_failed", "a command failed on the machine"),
        };
        // Its warning of a changed key advises on files that are not in use here.
        let detail = if code == "host_key_mismatch" { String::new() } else { detail };
        Err(Trouble { code, summary, detail })
    }
}
