//! Running a flow on lfx, in one child process that lives as long as the workload.
//!
//! The child never holds the agent's key. It reaches the gateway, like every other host, through [`proxy`].

mod launch;
mod proxy;
mod redact;
mod watchdog;

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufRead, AsyncBufReadExt as _, AsyncReadExt as _, AsyncWriteExt as _, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::proxy::Proxy;
use self::redact::Redactor;
pub use self::watchdog::PING_VARIABLE;
use super::{Credentials, WorkloadSpec};
use crate::Flow;
use crate::call::Call;
use crate::run::MAX_RUN_TIME;

const MAX_LINE_BYTES: u64 = 16 << 20;

/// Callers of the agent read these, so they hold no address and no secret.
#[derive(Debug, thiserror::Error)]
pub enum LfxError {
    #[error("the flow needs lfx, and the server has none; start it with --lfx PYTHON")]
    NotInstalled,
    #[error("the flow needs the secret {0}, which the workload was not given")]
    NoSecret(String),
    #[error("cannot start lfx: {0}")]
    Start(#[from] io::Error),
    #[error("lfx cannot load the flow: {0}")]
    Load(String),
    #[error("the flow failed on lfx: {0}")]
    Run(String),
    #[error("the run did not end within {} seconds", MAX_RUN_TIME.as_secs())]
    OutOfTime,
    #[error("lfx has exited")]
    Exited,
}

/// A line from the child.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    id: u64,
    answers: Vec<Arc<str>>,
    error: Option<String>,
}

type Waiting = Arc<Mutex<HashMap<u64, oneshot::Sender<Reply>>>>;

/// Dropping it kills the child.
pub(super) struct Lfx {
    requests: mpsc::UnboundedSender<Value>,
    waiting: Waiting,
    next_id: AtomicU64,
    redactor: Arc<Redactor>,
    exited: CancellationToken,
    _tasks: JoinSet<()>,
}

impl Lfx {
    /// Returns once the child has loaded the flow.
    pub async fn start(
        folder: &Path,
        spec: &WorkloadSpec,
        flow: &Flow,
        credentials: Credentials,
    ) -> Result<Self, LfxError> {
        let folder = std::path::absolute(folder)?;
        let proxy = Proxy::bind(&spec.allowed_hosts, &spec.gateway_url, credentials.key).await?;
        let setup = launch::setup(&folder, spec, flow, &credentials.secrets)?;
        let mut child = launch::command(&folder, spec, &proxy.url()?)?.spawn()?;
        let ((input, output), log) =
            child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take()).ok_or(LfxError::Exited)?;
        let redactor = Arc::new(Redactor::new(&credentials.secrets));
        let (requests, queued) = mpsc::unbounded_channel();
        let _ = requests.send(setup);

        let mut tasks = JoinSet::new();
        tasks.spawn(proxy.serve());
        tasks.spawn(write_requests(queued, input));
        tasks.spawn(copy_log(log, Arc::clone(&redactor)));
        let mut output = BufReader::new(output);
        if let Some(error) = read_reply(&mut output).await.ok_or(LfxError::Exited)?.error {
            return Err(LfxError::Load(redactor.clean(&error)));
        }
        let (waiting, exited) = (Waiting::default(), CancellationToken::new());
        tasks.spawn(hand_out_replies(child, output, requests.clone(), Arc::clone(&waiting), exited.clone()));
        Ok(Self { requests, waiting, next_id: AtomicU64::new(1), redactor, exited, _tasks: tasks })
    }

    /// Returns the text of each output. Dropping the future ends the run.
    pub async fn run(&self, call: &Call) -> Result<Vec<Arc<str>>, LfxError> {
        let (id, (sender, receiver)) = (self.next_id.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        self.waiting.lock().insert(id, sender);
        let _open = OpenCall { lfx: self, id };
        let _ = self.requests.send(json!({"id": id, "text": call.text, "session": call.conversation}));
        let reply = tokio::time::timeout(MAX_RUN_TIME, self.exited.run_until_cancelled(receiver)).await;
        let reply = reply.map_err(|_| LfxError::OutOfTime)?.and_then(Result::ok).ok_or(LfxError::Exited)?;
        reply.error.map_or(Ok(reply.answers), |error| Err(LfxError::Run(self.redactor.clean(&error))))
    }

    /// Is cancelled when the child is gone.
    pub fn exited(&self) -> CancellationToken {
        self.exited.clone()
    }
}

struct OpenCall<'a> {
    lfx: &'a Lfx,
    id: u64,
}

impl Drop for OpenCall<'_> {
    fn drop(&mut self) {
        if self.lfx.waiting.lock().remove(&self.id).is_some() {
            let _ = self.lfx.requests.send(json!({"id": self.id, "cancel": true}));
        }
    }
}

/// One task writes, so that a dropped call cannot leave half a line.
async fn write_requests(mut queued: mpsc::UnboundedReceiver<Value>, mut input: ChildStdin) {
    while let Some(request) = queued.recv().await {
        if input.write_all(format!("{request}\n").as_bytes()).await.is_err() {
            return;
        }
    }
}

async fn read_line(source: &mut (impl AsyncBufRead + Unpin)) -> Option<Vec<u8>> {
    let mut line = Vec::new();
    let count = source.take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await.ok()?;
    (count > 0).then_some(line)
}

async fn read_reply(output: &mut BufReader<ChildStdout>) -> Option<Reply> {
    serde_json::from_slice(&read_line(output).await?).ok()
}

/// A child that says something unreadable, or is stuck, is killed too.
async fn hand_out_replies(
    mut child: Child,
    mut output: BufReader<ChildStdout>,
    requests: mpsc::UnboundedSender<Value>,
    waiting: Waiting,
    exited: CancellationToken,
) {
    let heard = AtomicBool::new(false);
    let hand_out = async {
        while let Some(reply) = read_reply(&mut output).await {
            heard.store(true, Ordering::Relaxed);
            if let Some(caller) = waiting.lock().remove(&reply.id) {
                let _ = caller.send(reply);
            }
        }
    };
    tokio::select! {
        () = hand_out => {}
        () = watchdog::until_stuck(child.id(), &requests, &heard) => {}
    }
    let _ = child.start_kill();
    exited.cancel();
}

async fn copy_log(log: ChildStderr, redactor: Arc<Redactor>) {
    let mut log = BufReader::new(log);
    while let Some(line) = read_line(&mut log).await {
        tracing::warn!("lfx: {}", redactor.clean(&String::from_utf8_lossy(&line)));
    }
}
