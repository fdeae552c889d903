//! The commands that the demo ends with, each ready to be pasted.

use std::env;
use std::net::SocketAddr;
use std::path::PathBuf;

use console::style;
use serde_json::json;

use super::setup::AGENT;
use super::tour::{KEY_LIFETIME_DAYS, Leftovers, QUESTION};
use crate::roles::{self, Server};
use crate::ui;

/// `stopping` is the address that the server was told to listen on, if it is about to stop.
pub fn print(server: &Server, leftovers: &Leftovers, stopping: Option<SocketAddr>) -> anyhow::Result<()> {
    let (url, key) = (server.url(), &leftovers.key);
    let (program, data) = (program()?, server.data());
    let (program, folder) = (program.to_string_lossy(), data.to_string_lossy());
    let is_default =
        env::var_os("PULT_DATA").is_none() && roles::default_data_folder().is_ok_and(|it| it == data);
    let data_flag: &[&str] = if is_default { &[] } else { &["--data", &folder] };
    let pult = |words: &[&str]| shlex::try_join([&[&*program], words, data_flag].concat());

    if let Some(mut address) = stopping {
        if address.port() == 0 {
            address.set_port(reqwest::Url::parse(url)?.port().unwrap_or(0));
        }
        let mut words = vec!["serve".into(), "--listen".into(), address.to_string()];
        words.extend(other_server_flags(
            env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()),
        ));
        let serve = pult(&words.iter().map(String::as_str).collect::<Vec<_>>())?;
        suggest("The server stops now. Start it again, in another terminal:", &[serve])?;
    }
    let chat = json!({"model": leftovers.gateway_name, "messages": [{"role": "user", "content": QUESTION}]});
    let curl = [
        format!("curl -sS -w '\\n' {} \\", shlex::try_quote(&format!("{url}/v1/chat/completions"))?),
        format!("  -H 'Authorization: Bearer {}' \\", key.secret),
        "  -H 'Content-Type: application/json' \\".into(),
        format!("  -d {}", shlex::try_quote(&chat.to_string())?),
    ];
    suggest(&format!("Ask the model, with a new key that lasts {KEY_LIFETIME_DAYS} days:"), &curl)?;
    if leftovers.has_agent {
        let commands =
            [pult(&["agent", "call", AGENT, "Name three colours."])?, pult(&["agent", "status", AGENT])?];
        suggest("Ask the agent, and see its gates:", &commands)?;
    }
    suggest("Look around:", &[pult(&["get", "models"])?, pult(&["get", "keys"])?, pult(&["get", "usage"])?])?;
    suggest("Revoke that key:", &[pult(&["key", "revoke", &key.id])?])?;

    if stopping.is_none() {
        let invitation = style("Open the console. This link signs you in, once:").bold();
        ui::print(format!("\n{invitation}\n{}", server.console_link()))?;
    }

    ui::print(format!("\nThe API is described at {url}/control-plane/docs"))?;
    if url.starts_with("https:") {
        ui::print("If a private authority signed the certificate, name it in PULT_CA and CURL_CA_BUNDLE.")?;
    }
    if stopping.is_none() {
        ui::print("The server keeps running, so use another terminal. Ctrl-C stops it.")?;
    }
    Ok(())
}

fn suggest(purpose: &str, lines: &[String]) -> anyhow::Result<()> {
    ui::print(format!("\n{}", style(purpose).bold()))?;
    lines.iter().try_for_each(|line| ui::print(format!("  {}", ui::line(line))))
}

/// `pult` where the shell would find this very program, and else its path.
fn program() -> anyhow::Result<PathBuf> {
    let this = env::current_exe()?;
    let search_path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&search_path).find_map(|folder| folder.join("pult").canonicalize().ok());
    Ok(if found.as_ref() == Some(&this) { "pult".into() } else { this })
}

/// What `pult serve` needs of the demo's command line to be the same server, such as its certificate.
fn other_server_flags(mut words: impl Iterator<Item = String>) -> Vec<String> {
    const LEFT_OUT: [&str; 5] = ["--data", "--listen", "--upstream", "--upstream-key", "--upstream-model"];
    let mut kept = Vec::new();
    while let Some(word) = words.next() {
        if word == "demo" || word == "--exit" {
            continue;
        }
        let value = if word.contains('=') { None } else { words.next() };
        if !LEFT_OUT.contains(&word.split('=').next().unwrap_or_default()) {
            kept.extend([word].into_iter().chain(value));
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_restart_keeps_the_servers_flags_and_no_secret() {
        let typed = "--config c demo --exit --upstream-key=sk --data d --environment demo --upstream u --upstream-ca=a";
        let kept = other_server_flags(typed.split(' ').map(String::from));
        assert_eq!(kept.join(" "), "--config c --environment demo --upstream-ca=a");
    }
}
