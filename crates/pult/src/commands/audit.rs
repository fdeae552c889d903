//! `pult audit`.

use std::io::{self, IsTerminal as _, Write as _};
use std::num::NonZeroUsize;

use anyhow::{Context as _, ensure};
use pult_api::audit::{Anchor, AuditEntry, Verification};
use pult_api::resource::resource_name;
use pult_client::Link;
use reqwest::Method;

use super::session::Session;
use super::{get, key};
use crate::failure::Failure;
use crate::ui;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    filters: Filters,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Check that no entry was changed or removed, and print the head to keep elsewhere
    Verify {
        /// A head that an earlier verification printed; it catches a rollback of the whole database
        #[arg(long, value_name = "SEQ:HASH")]
        head: Option<Anchor>,
    },
}

#[derive(clap::Args, Default, PartialEq)]
pub struct Filters {
    /// Such as human:ada
    #[arg(long, value_name = "SUBJECT")]
    pub actor: Option<String>,
    /// Such as key.revoke
    #[arg(long)]
    pub action: Option<String>,
    /// Such as keys/search
    #[arg(long, value_name = "COLLECTION/ID")]
    pub resource: Option<String>,
    /// Only what was accepted, or only what was refused
    #[arg(long, value_parser = ["accepted", "refused"])]
    pub outcome: Option<String>,
    /// A date in UTC or an RFC 3339 time
    #[arg(long, value_name = "TIME")]
    pub from: Option<String>,
    /// The end, which is not included
    #[arg(long, value_name = "TIME")]
    pub to: Option<String>,
    /// At most this many [default: 50; all as CSV]
    #[arg(long, value_name = "N")]
    pub limit: Option<NonZeroUsize>,
}

pub async fn run(session: &Session, Args { command, filters }: Args) -> anyhow::Result<()> {
    let Some(Command::Verify { head }) = command else { return list(session, filters).await };
    ensure!(filters == Filters::default(), "`pult audit verify` checks the whole log, and takes no filter");
    ensure!(!session.wants_csv, "a verification is no table; use -o json or -o yaml");
    verify(session, head).await
}

pub async fn list(session: &Session, mut filters: Filters) -> anyhow::Result<()> {
    if let Some(key) = filters.resource.as_deref().and_then(|resource| resource.strip_prefix("keys/")) {
        filters.resource = Some(format!("keys/{}", key::id_in_reports(session, key).await?));
    }
    let link = session
        .link("audit")
        .with("actor", filters.actor.as_deref())
        .with("action", filters.action.as_deref())
        .with("resource", filters.resource.as_deref())
        .with("outcome", filters.outcome.as_deref())
        .with("from", filters.from.as_deref())
        .with("to", filters.to.as_deref());
    if session.wants_csv {
        let limit = filters.limit.map(|limit| limit.to_string());
        return export(session, &link.with("format", "csv").with("limit", limit.as_deref())).await;
    }
    let titles = ["time", "actor", "action", "resource", "operation", "what"];
    get::list(session, &link, filters.limit.map_or(get::RECENT, NonZeroUsize::get), titles, row).await
}

fn row(entry: &AuditEntry) -> Vec<String> {
    let what = match (&entry.refusal, entry.input["count"].as_u64()) {
        (Some(refusal), _) => ui::line(&format!("refused: {} {}", refusal.status, refusal.code)),
        (None, Some(count)) if entry.outcome == pult_api::audit::Outcome::Refused => {
            format!("refused {count} more times")
        }
        _ => {
            let changes = entry.changes.iter().map(|change| {
                format!("{}: {} -> {}", ui::line(&change.field), ui::cell(&change.from), ui::cell(&change.to))
            });
            changes.collect::<Vec<_>>().join("; ")
        }
    };
    let cells = [
        entry.at.to_string(),
        ui::line(&entry.actor),
        ui::line(&entry.action),
        ui::line(resource_name(&entry.resource_link)),
        ui::line(&entry.operation_id),
        what,
    ];
    cells.map(|cell| if cell.is_empty() { "-".into() } else { cell }).into()
}

async fn export(session: &Session, link: &Link) -> anyhow::Result<()> {
    let mut response = session.client.send(session.client.request(Method::GET, &link.to_string())).await?;
    let (mut output, mut pending) = (io::stdout(), Vec::new());
    while let Some(chunk) = response.chunk().await.context("the export broke off, and is incomplete")? {
        pending.extend_from_slice(&chunk);
        let whole = pending.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        let mut lines: Vec<_> = pending.drain(..whole).collect();
        if output.is_terminal() {
            lines = ui::paragraphs(&String::from_utf8_lossy(&lines)).into();
        }
        match output.write_all(&lines) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
            written => written.context("cannot write to standard output")?,
        }
    }
    Ok(())
}

async fn verify(session: &Session, anchor: Option<Anchor>) -> anyhow::Result<()> {
    const MOST_FAULTS: usize = 100;
    let link =
        Link::to("audit").verb("verify").with("head", anchor.as_ref().map(Anchor::to_string).as_deref());
    let mut whole = Verification::default();
    loop {
        let page: Verification =
            session.client.get(&link.with("cursor", whole.next_cursor.as_deref())).await?;
        let faults = whole.faults.into_iter().chain(page.faults).take(MOST_FAULTS).collect();
        whole = Verification { checked: whole.checked + page.checked, faults, ..page };
        if whole.next_cursor.is_none() {
            break;
        }
    }
    if let Some(format) = session.format {
        ui::print(format.render(&whole)?)?;
    }
    if let (Some(time), adopted @ 1..) = (whole.chain_started_at, whole.adopted) {
        ui::warn(&format!(
            "{adopted} entries were chained only at {time}; unless pult was upgraded then, the log was rewritten"
        ));
    }
    if let [first, others @ ..] = &*whole.faults {
        let failure = Failure::new(format!("the audit log does not verify: {}", first.detail));
        return Err(failure.details(others.iter().map(|fault| fault.detail.clone())).into());
    }
    if let (None, Some(head)) = (session.format, &whole.head) {
        let pruned = match whole.pruned_through {
            0 => String::new(),
            through => format!("; retention has removed those up to {through}"),
        };
        ui::done(&format!("{} entries are intact{pruned}", whole.checked));
        ui::print(ui::line(&head.to_string()))?;
        if anchor.is_none() {
            ui::hint(
                "keep this head outside the server, and pass it as --head next time to catch a rollback too",
            );
        }
    }
    Ok(())
}
