//! Finding the server, and seeing a command through to its end.

use std::fs;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Context as _;
use clap::builder::BoolishValueParser;
use pult_api::operation::{Operation, OperationState};
use pult_api::resource::Accepted;
use pult_client::{Client, Command, Connection, Link};
use serde::Serialize;

use crate::failure::Failure;
use crate::roles;
use crate::ui::{self, Detail, Format, Progress};

const DEFAULT_URL: &str = "http://127.0.0.1:7400";

#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
pub struct Options {
    /// The server [default: the one that runs on the data folder]
    #[arg(long, env = "PULT_URL", value_parser = parse_url, global = true)]
    url: Option<String>,
    /// Prefer the variable: other users can see a flag [default: admin.token in the data folder]
    #[arg(long, env = "PULT_TOKEN", hide_env_values = true, global = true)]
    token: Option<String>,
    /// The data folder of a server on this machine
    #[arg(long, env = "PULT_DATA", value_name = "DIR", global = true)]
    data: Option<PathBuf>,
    /// Also trust the authorities in this PEM file
    #[arg(long, env = "PULT_CA", value_name = "FILE", global = true)]
    ca: Option<PathBuf>,
    /// Send the token over plain HTTP even beyond loopback
    #[arg(long, env = "PULT_INSECURE", value_parser = BoolishValueParser::new(), global = true)]
    insecure: bool,
    /// The namespace to work in [default: the token's, else `default`]
    #[arg(long, short, env = "PULT_NAMESPACE", global = true)]
    namespace: Option<String>,
    /// How to print the result
    #[arg(long, short, env = "PULT_OUTPUT", value_name = "FORMAT", default_value = "table", global = true)]
    output: Output,
    /// Return once a command is accepted, without waiting for its operation
    #[arg(long, env = "PULT_NO_WAIT", value_parser = BoolishValueParser::new(), global = true)]
    no_wait: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Table,
    Json,
    Yaml,
    /// For `pult usage` only
    Csv,
}

impl Output {
    fn format(self) -> Option<Format> {
        match self {
            Self::Table | Self::Csv => None,
            Self::Json => Some(Format::Json),
            Self::Yaml => Some(Format::Yaml),
        }
    }
}

fn parse_url(text: &str) -> Result<String, &'static str> {
    match reqwest::Url::parse(text) {
        Ok(url) if url.path().trim_end_matches('/') == "/v1" => Err("leave out /v1, which is for models"),
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(text.into()),
        _ => Err("expected a URL such as https://pult.example.com"),
    }
}

impl Options {
    /// None where the output is for people.
    pub fn format(&self) -> anyhow::Result<Option<Format>> {
        anyhow::ensure!(
            !matches!(self.output, Output::Csv),
            "only `pult usage` prints CSV; use -o json or -o yaml"
        );
        Ok(self.output.format())
    }

    fn connection(&self) -> anyhow::Result<Connection> {
        let data = || self.data.clone().map_or_else(roles::default_data_folder, Ok);
        if let (None, Ok(data)) = (&self.url, data()) {
            await_local_server(&data);
        }
        let local_url = data().ok().and_then(|data| fs::read_to_string(data.join(roles::URL_FILE)).ok());
        let local_url = local_url.as_deref().map(str::trim);
        let url = self.url.as_deref().or(local_url).unwrap_or(DEFAULT_URL);
        let token = match &self.token {
            Some(token) => token.clone(),
            None if may_have_local_token(url, local_url) => {
                let path = data()?.join(roles::ADMIN_TOKEN_FILE);
                fs::read_to_string(&path).map_err(|error| {
                    Failure::new(format!("found no token: cannot read {}: {error}", path.display())).hint(
                        "start a server with `pult serve`, name its data folder with --data, or set PULT_URL \
                         and PULT_TOKEN",
                    )
                })?
            }
            None => {
                let failure = Failure::new("found no token for the server that --url or PULT_URL names");
                return Err(failure
                    .hint("set PULT_TOKEN; the local server's token goes to no other server")
                    .into());
            }
        };
        Ok(Connection { url: url.into(), token: token.into(), ca: self.ca.clone(), insecure: self.insecure })
    }
}

/// After `pult serve &`, the next command may well come first.
fn await_local_server(data: &Path) {
    let deadline = Instant::now() + Duration::from_secs(2);
    let connect = || {
        let url = reqwest::Url::parse(fs::read_to_string(data.join(roles::URL_FILE)).ok()?.trim()).ok()?;
        TcpStream::connect(&*url.socket_addrs(|| None).ok()?).ok()
    };
    while connect().is_none() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn may_have_local_token(url: &str, local_url: Option<&str>) -> bool {
    Some(url.trim_end_matches('/')) == local_url || pult_client::is_loopback(url)
}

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
        let client = Client::new(options.connection()?)?;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_local_token_goes_to_no_other_server() {
        let local = Some("https://pult.example");
        for url in ["https://pult.example", "https://pult.example/", "http://localhost:1", "http://[::1]:1"] {
            assert!(may_have_local_token(url, local), "{url}");
        }
        for url in ["https://pult.example.invalid", "http://pult.example", "https://pult.example:1"] {
            assert!(!may_have_local_token(url, local), "{url}");
        }
    }
}
