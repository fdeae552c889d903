//! The proxies that pult is measured beside.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use super::installation::secret_of;
use super::load::{Door, Proxy};
use super::mock::Mock;
use super::process::Process;
use super::rig::{Cores, Rig, find_tool, free_address, output_of};

const LITELLM: &str = "litellm[proxy]==1.108.22";
const TENSORZERO: &str = "tensorzero==2026.6.0";
/// What LiteLLM would otherwise download at start.
const LITELLM_LOCAL: [&str; 5] =
    ["MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES"];
/// The Python package embeds the gateway, which takes a port of the kernel's choice.
const START_TENSORZERO: &str = "
import os, pathlib, signal, tensorzero
gateway = tensorzero._start_http_gateway(
    config_file='tensorzero.toml', async_setup=False, clickhouse_url=None, postgres_url=None, valkey_url=None)
pathlib.Path('url.new').write_text(gateway.base_url)
os.rename('url.new', 'url')
signal.pause()
";

pub struct Peer {
    process: Process,
    door: Door,
    _folder: TempDir,
}

impl Proxy for Peer {
    fn process(&self) -> &Process {
        &self.process
    }

    fn door(&self) -> Door {
        self.door.clone()
    }
}

impl Peer {
    pub fn nginx(rig: &Rig, mock: &Mock) -> Result<Self> {
        let (folder, address, upstream) = (rig.folder()?, free_address()?, mock.address);
        // Without a master, the one process is the worker. The buffer keeps large bodies off the disk.
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; error_log stderr;
             events {{ worker_connections 4096; }}
             http {{
               access_log off; client_body_buffer_size 256k; keepalive_requests 100000000;
               client_body_temp_path tmp; proxy_temp_path tmp;
               fastcgi_temp_path tmp; scgi_temp_path tmp; uwsgi_temp_path tmp;
               upstream mock {{ server {upstream}; keepalive 256; keepalive_requests 100000000; }}
               server {{
                 listen {address};
                 location / {{
                   proxy_pass http://mock; proxy_http_version 1.1;
                   proxy_set_header Connection \"\"; proxy_buffering off;
                 }}
               }}
             }}"
        );
        fs::write(folder.path().join("nginx.conf"), config)?;
        let mut command = rig.command(Cores::Proxy, find_tool("nginx")?, folder.path());
        command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder.path());
        Self::listening(&mut command, folder, address, secret_of(0))
    }

    /// With its master key alone: virtual keys would need a database.
    pub fn litellm(rig: &Rig, mock: &Mock) -> Result<Self> {
        let program = install(rig, "litellm", LITELLM)?.join("litellm");
        let (folder, address) = (rig.folder()?, free_address()?);
        let upstream = serde_json::json!({
            "model": "openai/mock", "api_base": format!("http://{}/v1", mock.address), "api_key": "unused",
        });
        let config = serde_json::json!({
            "model_list": [{"model_name": "mock", "litellm_params": upstream}],
            "general_settings": {"master_key": "sk-bench"},
        });
        fs::write(folder.path().join("litellm.yaml"), config.to_string())?;
        let mut command = rig.command(Cores::Proxy, program, folder.path());
        command
            .args(["--config", "litellm.yaml", "--host", "127.0.0.1", "--port", &address.port().to_string()])
            .envs([("LITELLM_TELEMETRY_DISABLED", "true"), ("LITELLM_MODE", "PRODUCTION")])
            .envs(LITELLM_LOCAL.map(|what| (format!("LITELLM_LOCAL_{what}"), "true")));
        Self::listening(&mut command, folder, address, "sk-bench".into())
    }

    /// Without authentication or observability.
    pub fn tensorzero(rig: &Rig, mock: &Mock) -> Result<Self> {
        let python = install(rig, "tensorzero", TENSORZERO)?.join("python");
        let (folder, upstream) = (rig.folder()?, mock.address);
        let config = format!(
            r#"gateway = {{ disable_pseudonymous_usage_analytics = true, observability.enabled = false }}
               [models.mock]
               routing = ["local"]
               [models.mock.providers.local]
               type = "openai"
               model_name = "mock"
               api_base = "http://{upstream}/v1/"
               api_key_location = "none""#
        );
        fs::write(folder.path().join("tensorzero.toml"), config)?;
        let mut command = rig.command(Cores::Proxy, python, folder.path());
        let mut process = Process::start(command.args(["-c", START_TENSORZERO]), &folder.path().join("log"))?;
        let url_file = folder.path().join("url");
        process.wait_until(|| url_file.exists())?;
        let url = format!("{}/chat/completions", fs::read_to_string(url_file)?.trim_end_matches('/'));
        let door = Door { url, model: "tensorzero::model_name::mock", secret: "unused".into(), keys: 1 };
        Ok(Self { process, door, _folder: folder })
    }

    fn listening(
        command: &mut Command,
        folder: TempDir,
        address: SocketAddr,
        secret: String,
    ) -> Result<Self> {
        let mut process = Process::start(command, &folder.path().join("log"))?;
        process.wait_until(|| TcpStream::connect(address).is_ok())?;
        let door =
            Door { url: format!("http://{address}/v1/chat/completions"), model: "mock", secret, keys: 1 };
        Ok(Self { process, door, _folder: folder })
    }
}

/// Into a virtual environment of its own, once. Returns that one's `bin` folder.
pub fn install(rig: &Rig, name: &str, requirement: &str) -> Result<PathBuf> {
    let venv = rig.cache.join("peers").join(name);
    // Written last, so that an interrupted install is not taken for a finished one.
    let stamp = venv.join("installed");
    if !fs::read_to_string(&stamp).is_ok_and(|installed| installed == requirement) {
        eprintln!("Installing {requirement} into {}", venv.display());
        output_of(Command::new("python3").args(["-m", "venv", "--clear"]).arg(&venv))?;
        output_of(Command::new(venv.join("bin/pip")).args(["install", "--quiet", requirement]))?;
        fs::write(stamp, requirement)?;
    }
    Ok(venv.join("bin"))
}
