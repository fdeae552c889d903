//! Installing a node over SSH. It is done once that very node has connected, and is undone otherwise.

mod spec;
mod ssh;
mod unit;

use std::time::Duration;

use pult_api::resource::DEFAULT_NAMESPACE;
use pult_api::secret::TOKEN_PREFIX;
use pult_api::time::Time;
use pult_engine::{Program, Step, StepError, StepResult};
use pult_store::{Address, Wake};
use schemars::JsonSchema;
use secrecy::{ExposeSecret as _, SecretString};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt as _, empty};

pub use self::spec::SshSpec;
use self::ssh::{Host, Trouble};
use super::Machine;
use crate::access::Token;
use crate::agents::Secret;
use crate::auth::Right;
use crate::error::{Error, Result};
use crate::fleet::{mesh, nodes};
use crate::model::programs::Attempt;
use crate::model::{Kind as _, Started, Typed, Writer, commands, fetch, find, save, untyped};
use crate::plane::Plane;

/// An undo gives the earlier node at least this long to come back.
const SHORTEST_RETURN: u32 = 30;
/// The ids of the tokens that installations make, before the operation's.
const TOKEN_STEM: &str = "ssh-";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Installation {
    pub operation_id: String,
    pub ended_at: Option<Time>,
    /// Why it failed, with what the machine said.
    pub error: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Input {
    was_connected: bool,
}

pub fn program() -> Program<Plane> {
    let steps = vec![
        Step::new("checking_host", check).undone_by(give_up),
        Step::new("issuing_token", issue_token).undone_by(delete_token),
        Step::new("installing", install).undone_by(uninstall),
        Step::new("awaiting_node", await_node).point_of_no_return(),
        Step::new("retiring_previous", retire_previous),
    ];
    Program { name: "install_node", version: 1, steps }
}

/// An undo must find the host that its step went to.
pub fn guard_idle(machine: &Typed<Machine>) -> Result<()> {
    let Some(open) = machine.state.installation.as_ref().filter(|it| it.ended_at.is_none()) else {
        return Ok(());
    };
    let (address, operation) = (&machine.address, &open.operation_id);
    let detail =
        format!("a node is being installed on {address}; wait for the operation {operation}, or cancel it");
    Err(Error::conflict("installing", detail))
}

pub async fn start(writer: &mut Writer, mut machine: Typed<Machine>) -> Result<Started> {
    if machine.spec.ssh.is_none() {
        return Err(Error::conflict(
            "no_ssh",
            format!("{} has no ssh, and waits for its node", machine.address),
        ));
    }
    // It uses a secret of that namespace.
    writer.caller.as_ref().map_or(Ok(()), |caller| caller.authorize(Right::Admin, DEFAULT_NAMESPACE))?;
    guard_idle(&machine)?;
    let (record, input) = (untyped::<Machine>(&machine)?, Input { was_connected: machine.state.connected });
    let started = writer.start("install", (Some(&record), &record), &program(), input, false).await?;
    machine.state.installation =
        Some(Installation { operation_id: started.operation_id.clone(), ..Installation::default() });
    Machine::assess(&mut machine);
    save::<Machine>(&mut writer.tx, &machine).await?;
    Ok(started)
}

async fn host(attempt: &Attempt) -> StepResult<Host> {
    let (plane, address) = (&attempt.app, attempt.resource());
    let mut reader = plane.store.read().await?;
    let spec = fetch::<Machine>(&mut reader, address).await?.spec.ssh;
    let spec = spec.ok_or_else(|| StepError::fail("no_ssh", format!("{address} has no ssh any more")))?;
    let (key, _) =
        Secret::open(plane, &mut reader, &Secret::address(DEFAULT_NAMESPACE, &spec.secret_id)).await?;
    Ok(Host { machine: address.id.clone(), operation: attempt.operation_id().into(), spec, key })
}

/// Changes what the machine says of this installation.
async fn note(attempt: &Attempt, change: impl FnOnce(&mut Installation)) -> StepResult {
    let mut tx = attempt.write().await?;
    if let Some(mut machine) = find::<Machine>(&mut tx, attempt.resource()).await?
        && let Some(installation) = &mut machine.state.installation
        && installation.operation_id == attempt.operation_id()
    {
        change(installation);
        Machine::assess(&mut machine);
        save::<Machine>(&mut tx, &machine).await?;
    }
    Ok(tx.commit().await?)
}

async fn conclude<T>(attempt: &Attempt, result: Result<T, Trouble>) -> StepResult {
    let Err(Trouble { code, summary, detail }) = result else { return Ok(()) };
    let detail = detail.replace(token_secret(attempt).expose_secret(), "(the token)");
    let (told, pointer) = match detail.as_str() {
        "" => (summary.to_owned(), ""),
        _ => (format!("{summary}: {detail}"), "; the machine's state.installation.error has more"),
    };
    // An undo's trouble follows the one that caused it.
    note(attempt, |it| {
        it.error = Some(it.error.take().map(|first| first + "\n").unwrap_or_default() + &told)
    })
    .await?;
    Err(StepError::fail(code, format!("{summary}{pointer}")))
}

fn token_address(attempt: &Attempt) -> Address {
    Address::new(Token::ABOUT.collection, "", &format!("{TOKEN_STEM}{}", attempt.operation_id()))
}

/// Derived, so that any worker can repeat a step, and nothing but its hash is stored.
fn token_secret(attempt: &Attempt) -> SecretString {
    attempt.app.vault.derive(TOKEN_PREFIX, &format!("node-install/{}", attempt.operation_id()))
}

async fn writer(attempt: &Attempt) -> StepResult<Writer> {
    Ok(Writer { plane: attempt.app.clone(), tx: attempt.write().await?, caller: None })
}

async fn check(attempt: Attempt) -> StepResult {
    let host = host(&attempt).await?;
    let system =
        if host.spec.program.is_some() { String::new() } else { format!("Linux {}", std::env::consts::ARCH) };
    conclude(&attempt, host.run("check", &[&system], empty()).await).await
}

async fn give_up(attempt: Attempt) -> StepResult {
    note(&attempt, |installation| {
        installation.ended_at = Some(Time::now());
        installation.error.get_or_insert_with(|| "it was cancelled or broke off; see its operation".into());
    })
    .await
}

async fn issue_token(attempt: Attempt) -> StepResult {
    let (mut writer, secret) = (writer(&attempt).await?, token_secret(&attempt));
    Token::issue_to_node(&mut writer, &token_address(&attempt).id, &attempt.resource().id, &secret).await?;
    Ok(writer.tx.commit().await?)
}

async fn delete_token(attempt: Attempt) -> StepResult {
    let own = token_address(&attempt);
    delete_tokens(&attempt, |token| *token == own).await
}

/// Among those that installations have made for this machine.
async fn delete_tokens(attempt: &Attempt, is_unwanted: impl Fn(&Address) -> bool) -> StepResult {
    let mut writer = writer(attempt).await?;
    for child in writer.tx.children(attempt.resource()).await? {
        let Address { collection, id, .. } = &child.address;
        let is_ours = collection == Token::ABOUT.collection && id.starts_with(&format!("{TOKEN_STEM}op-"));
        if is_ours && is_unwanted(&child.address) && commands::guard_change(&child).is_ok() {
            commands::delete(&mut writer, &child).await?;
        }
    }
    Ok(writer.tx.commit().await?)
}

async fn install(attempt: Attempt) -> StepResult {
    let host = host(&attempt).await?;
    // This is the binary that runs, even where an upgrade has replaced its file.
    let binary = tokio::fs::File::open("/proc/self/exe").await.map_err(Error::internal)?;
    let size =
        if host.spec.program.is_some() { 0 } else { binary.metadata().await.map_err(Error::internal)?.len() };
    let token = SecretString::from(format!("{}\n", token_secret(&attempt).expose_secret()));
    let input = token
        .expose_secret()
        .as_bytes()
        .chain(tokio::io::BufReader::with_capacity(1 << 20, binary).take(size));
    let arguments = [
        &unit::text(&host, &mesh::control_plane_key(&attempt.app)),
        host.spec.ca.as_deref().unwrap_or_default(),
        &unit::program(&host.spec, &host.operation),
        &size.to_string(),
    ];
    conclude(&attempt, host.run("install", &arguments, input).await).await
}

/// Where it puts back a node that was connected, it is done once that one has connected again.
async fn uninstall(attempt: Attempt) -> StepResult {
    let (host, token) = (host(&attempt).await?, token_address(&attempt).id);
    let earlier = nodes::link(&mut attempt.app.store.read().await?, &host.machine).await?.map(|it| it.since);
    let printed = host.run("undo", &[], empty()).await;
    if !(printed.as_ref().is_ok_and(|it| it.ends_with("restored")) && attempt.input::<Input>()?.was_connected)
    {
        return conclude(&attempt, printed).await;
    }
    let is_back = |linked: &str, since| linked != token && Some(since) != earlier;
    let summary = "the earlier node was put back, and did not connect again";
    await_link(&attempt, &host, host.spec.timeout_seconds.max(SHORTEST_RETURN), is_back, summary).await
}

async fn await_node(attempt: Attempt) -> StepResult {
    let (host, token) = (host(&attempt).await?, token_address(&attempt).id);
    let summary = "the node was started, and did not connect within ssh.timeoutSeconds";
    await_link(&attempt, &host, host.spec.timeout_seconds, |linked, _| linked == token, summary).await
}

/// `is_wanted` is given a link's token and its start.
async fn await_link(
    attempt: &Attempt,
    host: &Host,
    seconds: u32,
    is_wanted: impl Fn(&str, Time) -> bool,
    summary: &'static str,
) -> StepResult {
    let (store, deadline) = (&attempt.app.store, Time::now() + Duration::from_secs(seconds.into()));
    let mut wakes = store.subscribe();
    loop {
        let link = nodes::link(&mut store.read().await?, &host.machine).await?;
        if link.is_some_and(|link| is_wanted(&link.token, link.since)) {
            return Ok(());
        }
        if Time::now() > deadline {
            let detail = host.run("log", &[], empty()).await.unwrap_or_default();
            return conclude::<()>(attempt, Err(Trouble { code: "node_not_connected", summary, detail }))
                .await;
        }
        wakes.wait(|wake| matches!(wake, Wake::Collection(name) if name == Machine::ABOUT.collection)).await;
    }
}

async fn retire_previous(attempt: Attempt) -> StepResult {
    let own = token_address(&attempt);
    delete_tokens(&attempt, |token| *token != own).await?;
    // What is left holds a token that no longer works, and goes with the next installation.
    if let Ok(host) = host(&attempt).await
        && let Err(trouble) = host.run("tidy", &[], empty()).await
    {
        tracing::warn!(machine = host.machine, "earlier releases of the node stay: {}", trouble.summary);
    }
    note(&attempt, |installation| (installation.ended_at, installation.error) = (Some(Time::now()), None))
        .await
}
