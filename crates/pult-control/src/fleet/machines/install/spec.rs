//! How to reach a machine, and what its node is started with.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::Findings;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SshSpec {
    /// A name or an address.
    pub host: String,
    #[serde(default = "usual_port")]
    pub port: u32,
    /// Anyone but root needs `sudo` without a password.
    #[serde(default = "root")]
    pub user: String,
    /// The host's public key, as in `/etc/ssh/ssh_host_ed25519_key.pub`. No other is accepted.
    pub host_key: String,
    /// The secret, in the default namespace, that holds the user's private key.
    pub secret_id: String,
    /// The control plane's URL, as the machine reaches it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub control_plane: Option<String>,
    /// The PEM of the authority behind that URL's certificate, unless the machine trusts it anyway.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca: Option<String>,
    /// Further arguments of `pult node`, such as its hops.
    #[serde(default)]
    pub node_args: Vec<String>,
    /// A pult that is on the machine already. Left out, the server sends its own binary.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
    /// How long the node has to connect once it is started.
    #[serde(default = "usual_seconds")]
    pub timeout_seconds: u32,
}

const fn usual_port() -> u32 {
    22
}

fn root() -> String {
    "root".into()
}

const fn usual_seconds() -> u32 {
    60
}

/// Nothing that `ssh` could take for an option, or expand.
fn is_plain(text: &str, signs: &str) -> bool {
    (1..=253).contains(&text.len())
        && !text.starts_with('-')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || signs.contains(c))
}

/// The type and the key from a `.pub` file, or from what `ssh-keyscan` prints.
fn public_key(text: &str) -> Option<String> {
    let words: Vec<_> = text.trim_start_matches('\u{feff}').split_whitespace().collect();
    // A key starts with the length and the name of its own type.
    let is_key = |pair: &&[&str]| {
        let (name, key) = (pair[0].as_bytes(), STANDARD.decode(pair[1]).unwrap_or_default());
        let head = [&u32::try_from(name.len()).unwrap_or_default().to_be_bytes(), name].concat();
        key.len() > head.len() + 32 && key.starts_with(&head)
    };
    words.windows(2).find(is_key).map(|pair| pair.join(" "))
}

impl SshSpec {
    pub fn validate(&mut self, findings: &mut Findings) {
        findings.require(is_plain(&self.host, "._-:"), "ssh.host", "must be a host's name or address");
        findings.require((1..=65_535).contains(&self.port), "ssh.port", "must be 1 to 65535");
        findings.require(is_plain(&self.user, "._-@"), "ssh.user", "must be a user's name");
        match Some(&*self.host_key).filter(|text| text.len() <= 16 << 10).and_then(public_key) {
            Some(key) => self.host_key = key,
            None => findings.add("ssh.hostKey", "must be the host's public key, such as `ssh-ed25519 AAAA…`"),
        }
        let is_url = |text: &String| {
            let is_bare = |url: url::Url| {
                matches!(url.scheme(), "http" | "https")
                    && url.username().is_empty()
                    && url.password().is_none()
            };
            is_line(text) && text.parse().is_ok_and(is_bare)
        };
        findings.require(
            self.control_plane.as_ref().map_or(!self.node_args.is_empty(), is_url),
            "ssh.controlPlane",
            "must be the http or https URL by which the machine reaches pult, unless nodeArgs name a hop",
        );
        let is_pem = |pem: &String| {
            pem.len() <= 16 << 10
                && pem.contains("-----BEGIN CERTIFICATE-----")
                && !pem.contains("PRIVATE KEY")
                && !pem.contains('\0')
        };
        let rule = "must be certificates in PEM, of at most 16 KiB, and no key";
        findings.require(self.ca.as_ref().is_none_or(is_pem), "ssh.ca", rule);
        findings.require(
            self.node_args.len() <= 32 && self.node_args.iter().all(|argument| is_line(argument)),
            "ssh.nodeArgs",
            "must be at most 32 arguments, each one line of at most 512 bytes",
        );
        let is_path = |path: &String| path.starts_with('/') && is_plain(path, "/._-+");
        let rule = "must be an absolute path of letters, digits, '.', '_', '+' and '-'";
        findings.require(self.program.as_ref().is_none_or(is_path), "ssh.program", rule);
        findings.require(
            (1..=3600).contains(&self.timeout_seconds),
            "ssh.timeoutSeconds",
            "must be 1 to 3600",
        );
    }
}

fn is_line(text: &str) -> bool {
    text.len() <= 512 && !text.chars().any(char::is_control)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_key_is_found_however_it_was_saved() {
        let key =
            format!("ssh-ed25519 {}", STANDARD.encode([&b"\0\0\0\x0bssh-ed25519"[..], &[7; 36]].concat()));
        for text in [format!("\u{feff}{key} root@gpu-1\r\n"), format!("# gpu-1:22 SSH-2.0\ngpu-1 {key}\n")] {
            assert_eq!(public_key(&text).as_ref(), Some(&key));
        }
        for text in ["", "SHA256:abcd", &key.replace("ssh-ed25519", "ssh-rsa"), &key[..40]] {
            assert_eq!(public_key(text), None, "{text}");
        }
    }
}
