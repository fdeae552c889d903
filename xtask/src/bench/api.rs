//! A blocking client for one pult process.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use futures_util::future::join_all;
use pult_api::API_ROOT;
use pult_api::secret::random_id;
use pult_client::{Client, Connection};
use reqwest::Method;
use serde_json::Value;
use tokio::runtime::Runtime;

const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Api {
    runtime: Runtime,
    client: Client,
    token: String,
}

impl Api {
    pub fn new(address: SocketAddr, token: &str) -> Result<Self> {
        let connection =
            Connection { url: format!("http://{address}"), token: token.into(), ca: None, insecure: false };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { runtime, client: Client::new(connection)?, token: token.trim().into() })
    }

    /// A page outside the management API.
    pub fn page(&self, path: &str) -> Result<String> {
        let request = self.client.request(Method::GET, path);
        self.runtime.block_on(async { Ok(self.client.send(request).await?.text().await?) })
    }

    pub fn metric(&self, name: &str) -> Result<f64> {
        let metrics = self.page("/metrics")?;
        let figure = metrics.lines().find_map(|line| line.strip_prefix(name)?.rsplit(' ').next());
        Ok(figure.with_context(|| format!("the process does not report {name}"))?.parse()?)
    }

    /// A POST, or without a body a GET. Gives any status, and the answer up to its end or until it is enough.
    pub fn exchange(
        &self,
        path: &str,
        body: Option<&Value>,
        mut is_enough: impl FnMut(&str) -> Result<bool>,
    ) -> Result<(u16, String)> {
        let request = match body {
            Some(body) => self.client.request(Method::POST, path).json(body),
            None => self.client.request(Method::GET, path),
        };
        let request = request.bearer_auth(&self.token).timeout(EXCHANGE_TIMEOUT);
        let (mut answer, mut text) = (self.runtime.block_on(async { request.send().await })?, String::new());
        while let Some(piece) = self.runtime.block_on(answer.chunk())? {
            text += &String::from_utf8_lossy(&piece);
            if is_enough(&text)? {
                break;
            }
        }
        Ok((answer.status().as_u16(), text))
    }

    /// Gives the cookie of a new session of the console.
    pub fn sign_in(&self, token: &str) -> Result<String> {
        let request = self.client.request(Method::POST, "/console/sign-in").body(format!("token={token}"));
        let answer = self.runtime.block_on(async { request.send().await })?;
        let mut cookies = answer.headers().get_all("set-cookie").iter().filter_map(|line| line.to_str().ok());
        let cookie = cookies.find_map(|line| line.split(';').next().filter(|pair| !pair.ends_with('=')));
        cookie.map(String::from).with_context(|| format!("signing in gave {} and no cookie", answer.status()))
    }

    pub fn console_page(&self, path: &str, session: &str) -> Result<String> {
        let request = self.client.request(Method::GET, path).header("cookie", session);
        self.runtime.block_on(async { Ok(self.client.send(request).await?.text().await?) })
    }

    /// To a route outside the management API.
    pub fn post(&self, path: &str, body: &Value) -> Result<Value> {
        let request = self.client.request(Method::POST, path).json(body);
        self.runtime.block_on(async { Ok(self.client.send(request).await?.json().await?) })
    }

    pub fn call_agent(&self, agent: &str, text: &str) -> Result<String> {
        self.runtime.block_on(self.answer_of(agent, text))
    }

    /// All at once.
    pub fn call_agents(&self, agents: &[String], text: &str) -> Vec<Result<String>> {
        self.runtime.block_on(join_all(agents.iter().map(|agent| self.answer_of(agent, text))))
    }

    async fn answer_of(&self, agent: &str, text: &str) -> Result<String> {
        self.client.call_agent(agent, text).await?.answer().map_err(|reason| anyhow!("{agent}: {reason}"))
    }

    /// Waits for the operation too.
    pub fn command(&self, method: Method, path: &str, body: Value) -> Result<()> {
        let accepted = self.send(method, path, Some(body))?;
        let id = accepted["operationId"].as_str().with_context(|| format!("{path} started no operation"))?;
        let operation = self.send(Method::GET, &format!("/operations/{id}?wait=30"), None)?;
        ensure!(operation["state"] == "succeeded", "{path} did not succeed: {operation}");
        Ok(())
    }

    pub fn secret(&self, path: &str, body: Value) -> Result<String> {
        let created = self.send(Method::POST, path, Some(body))?;
        created["oneTimeSecret"].as_str().map(str::to_owned).with_context(|| format!("{path} gave no secret"))
    }

    pub fn send(&self, method: Method, path: &str, body: Option<Value>) -> Result<Value> {
        let mut request = self.client.request(method, &format!("{API_ROOT}{path}"));
        if let Some(body) = body {
            request = request.header("idempotency-key", random_id("bench")).json(&body);
        }
        let answer =
            self.runtime.block_on(async { anyhow::Ok(self.client.send(request).await?.json().await?) });
        answer.with_context(|| format!("{path} failed"))
    }
}
