//! Seeing a command through to its end.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Context as _;
use pult_api::operation::{Operation, OperationState};
use pult_api::resource::Accepted;
use pult_api::sign_in::is_jwt;
use pult_api::time::Time;
use pult_client::{Client, Command, Link};
use secrecy::ExposeSecret as _;
use serde::Serialize;
use serde_json::{Value, json};

pub use super::options::Options;
use super::options::Output;
use super::{login, secret};
use crate::failure::Failure;
use crate::ui::{self, Detail, Format, Progress};

const CALL_TOKEN_LIFETIME: Duration = Duration::from_secs(300);

pub struct Session {
    pub client: Client,
    pub namespace: Option<String>,
    /// None where the output is for people.
    pub format: Option<Format>,
    pub wants_csv: bool,
    pub waits: bool,
    /// The operation that is being followed, as it was last seen.
    following: Arc<Mutex<Option<Operation>>>,
}

impl Session {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            namespace: None,
            format: None,
            wants_csv: false,
            waits: true,
            following: Arc::default(),
        }
    }

    /// The session of a command that has the process to itself.
    pub fn open(options: Options) -> anyhow::Result<Self> {
        options.format()?;
        Self::open_for_usage(options)
    }

    pub fn open_for_usage(options: Options) -> anyhow::Result<Self> {
        let wants_csv = matches!(options.output, Output::Csv);
        let client = options.client()?;
        let format = options.output.format();
        let session = Self {
            namespace: options.namespace,
            format,
            wants_csv,
            waits: !options.no_wait,
            ..Self::new(client)
        };
        tokio::spawn(exit_on_interrupt(session.following.clone()));
        Ok(session)
    }

    /// The registry takes no JWT, so whoever signed in with one calls it with a short token of their own.
    pub async fn registry_client(&self) -> anyhow::Result<Client> {
        let Some(jwt) = self.client.token().await?.filter(|token| is_jwt(token.expose_secret())) else {
            return Ok(self.client.clone());
        };
        let end = login::expiry_of(jwt.expose_secret())
            .unwrap_or(Time::NEVER)
            .min(Time::now() + CALL_TOKEN_LIFETIME);
        // Left to itself, an admin's new token would stand for a service of its own.
        let me: Value = self.client.get(&Link::to("me")).await?;
        let body = json!({
            "role": "user",
            "subject": me["subject"],
            "groups": me["groups"],
            "expiresAt": end,
            "labels": {"made-by": "pult-agent-call"},
        });
        let minted = self.client.command(&Command::post(Link::to("tokens"), &body)).await?;
        Ok(self.client.with_token(secret::of(&minted)?)?)
    }

    /// A collection within the session's namespace.
    pub fn link(&self, collection: &str) -> Link {
        Link::to(collection).with("namespace", self.namespace.as_deref())
    }

    /// Prints `value` for programs, or what `for_people` makes of it.
    pub fn print<T: ToString>(
        &self,
        value: &impl Serialize,
        for_people: impl FnOnce() -> T,
    ) -> anyhow::Result<()> {
        match self.format {
            Some(format) => ui::print(format.render(value)?),
            None => ui::print(for_people().to_string()),
        }
    }

    /// Reports what a command achieved: `value` to programs, or `summary` to people.
    pub fn conclude(&self, value: &impl Serialize, summary: &str) -> anyhow::Result<()> {
        match self.format {
            Some(format) => ui::print(format.render(value)?)?,
            None => ui::done(summary),
        }
        Ok(())
    }

    /// Sends a command that later ones build on, so it is waited for even under `--no-wait`.
    pub async fn prepare(&self, command: &Command) -> anyhow::Result<Accepted> {
        let accepted: Accepted = self.client.command(command).await?;
        self.wait(&accepted.operation_link, Detail::TroubleOnly).await?;
        Ok(accepted)
    }

    /// Sends a command and shows its steps. Under `--no-wait` it prints the operation's id, and returns None.
    pub async fn execute(&self, command: &Command) -> anyhow::Result<Option<Operation>> {
        let accepted: Accepted = self.client.command(command).await?;
        if self.waits {
            return self.wait(&accepted.operation_link, Detail::EveryStep).await.map(Some);
        }
        self.print(&accepted, || ui::line(&accepted.operation_id))?;
        ui::hint(&format!("follow it with `pult get operations {} --watch`", accepted.operation_id));
        Ok(None)
    }

    /// Follows an operation, which must succeed.
    pub async fn wait(&self, link: &str, detail: Detail) -> anyhow::Result<Operation> {
        let operation = self.follow(&Link::given(link), detail).await?;
        let message = match (operation.state, &operation.error) {
            (OperationState::Succeeded, _) => return Ok(operation),
            (OperationState::Failed, Some(error)) => format!("failed: {}", error.message),
            _ => "was cancelled".into(),
        };
        let failure = Failure::new(format!("{} of {} {message}", operation.type_name, operation.resource_id));
        Err(failure.hint(format!("see its steps with `pult get operations {}`", operation.id)).into())
    }

    /// Follows an operation to whatever end.
    pub async fn follow(&self, link: &Link, detail: Detail) -> anyhow::Result<Operation> {
        let set_following = |seen| *self.following.lock().unwrap_or_else(PoisonError::into_inner) = seen;
        let mut progress = Progress::new(detail);
        let observe = |operation: &Operation| {
            set_following(Some(operation.clone()));
            progress.show(operation);
        };
        let ended = self.client.follow(link, observe).await;
        set_following(None);
        ended.with_context(|| format!("cannot follow the operation {}", link.last_segment()))
    }
}

/// Ctrl-C stops the waiting and not the work, which people should know.
async fn exit_on_interrupt(following: Arc<Mutex<Option<Operation>>>) {
    if tokio::signal::ctrl_c().await.is_err() {
        return;
    }
    ui::note("");
    if let Some(Operation { id, cancellable, .. }) =
        &*following.lock().unwrap_or_else(PoisonError::into_inner)
    {
        ui::hint(&match cancellable {
            true => format!("the operation goes on; to undo it, run `pult operation cancel {id}`"),
            false => format!("the operation goes on; follow it with `pult get operations {id} --watch`"),
        });
    }
    std::process::exit(130);
}
