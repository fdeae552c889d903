//! A leader's calls to the control plane, which outlast its restarts.

use std::time::{Duration, Instant};

use pult_api::automation::run::{CODE_CHANGED, RUN_ENDED, RUN_ENDING, WAIT_SECONDS};
use pult_client::{Client, Error, Link};
use reqwest::Method;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use crate::log::say;

/// How long the server may be away before the leader gives up.
const PATIENCE: Duration = Duration::from_secs(600);
const TIMEOUT: Duration = Duration::from_secs(WAIT_SECONDS + 20);

/// Why this process must stop leading. The pipeline's code never sees it, so it cannot go on wrongly.
#[derive(Clone, Debug)]
pub enum Halt {
    /// The run was cancelled, or its time is up.
    Ending,
    /// Its token is no longer the run's.
    Replaced(String),
    CodeChanged(String),
    /// The run must fail, since the code could not be told the same on a replay.
    Broken(String),
    Unreachable(String),
}

pub struct Server {
    pub client: Client,
    pub run: Link,
    namespace: Option<String>,
    halt: watch::Sender<Option<Halt>>,
}

pub fn has_code(error: &Error, code: &str) -> bool {
    error.problem().is_some_and(|problem| problem.code == code)
}

fn may_pass(error: &Error) -> bool {
    match error {
        Error::Problem(problem) => problem.status >= 500 || problem.status == 429,
        // A proxy's word says nothing of what pult did, but for a body that it will never pass on.
        Error::Foreign { status, .. } => *status != 413,
        Error::Unreachable { .. } | Error::Unanswered(_) => true,
        _ => false,
    }
}

pub async fn persistently<T, F>(mut call: impl FnMut() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    let (mut since, mut pause, mut has_said) = (None, Duration::from_millis(25), false);
    loop {
        match call().await {
            Err(error) if may_pass(&error) => {
                let away = since.get_or_insert_with(Instant::now).elapsed();
                if away > PATIENCE {
                    return Err(error);
                }
                if away > Duration::from_secs(2) && !std::mem::replace(&mut has_said, true) {
                    say(&format!("{error}; trying again"));
                }
                tokio::time::sleep(pause).await;
                pause = (pause * 2).min(Duration::from_millis(500));
            }
            result => return result,
        }
    }
}

impl Server {
    pub fn new(client: Client, namespace: Option<String>, run: &str) -> Self {
        let run = Link::to("runs").with("namespace", namespace.as_deref()).join(run);
        Self { client, run, namespace, halt: watch::Sender::new(None) }
    }

    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    pub fn link(&self, collection: &str) -> Link {
        Link::to(collection).with("namespace", self.namespace())
    }

    /// For the routes that may be repeated as they are.
    pub async fn post<T: DeserializeOwned>(&self, link: &Link, body: &impl Serialize) -> Result<T, Error> {
        let server = || self.client.server().to_owned();
        let request = self.client.request(Method::POST, &link.to_string()).timeout(TIMEOUT).json(body);
        let response = self.client.send(request).await?;
        let status = response.status().as_u16();
        let cut = |_| Error::Unreachable { server: server(), cause: "its answer was cut short".into() };
        pult_api::json::read(response.bytes().await.map_err(cut)?)
            .map_err(|_| Error::Foreign { server: server(), status })
    }

    /// Repeats a call through outages. An error is a refusal of this call alone: whatever ends the
    /// leadership halts it, and then this never returns.
    pub async fn call<T, F>(&self, call: impl FnMut() -> F) -> anyhow::Result<T>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let error = match persistently(call).await {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        self.halt(match &error {
            _ if has_code(&error, RUN_ENDING) || has_code(&error, RUN_ENDED) => Halt::Ending,
            _ if has_code(&error, CODE_CHANGED) => Halt::CodeChanged(error.to_string()),
            _ if may_pass(&error) => Halt::Unreachable(error.to_string()),
            Error::Problem(problem) if problem.status == 401 => Halt::Replaced(error.to_string()),
            _ => return Err(error.into()),
        });
        std::future::pending().await
    }

    pub fn halt(&self, why: Halt) {
        self.halt.send_modify(|first| *first = first.take().or(Some(why)));
    }

    pub fn is_halted(&self) -> bool {
        self.halt.borrow().is_some()
    }

    pub async fn halted(&self) -> Halt {
        let first = self.halt.subscribe().wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        first.unwrap_or(Halt::Ending)
    }
}
