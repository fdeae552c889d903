//! `pult doctor`: tries each part that a server's settings name, and says what to fix. It changes nothing.

mod backups;
mod cluster;
mod database;
mod files;
mod restore;
mod spicedb;
mod temporal;
mod valkey;

use std::process::ExitCode;
use std::time::Duration;

use console::style;
use futures_util::FutureExt as _;
use futures_util::future::{LocalBoxFuture, join_all};
use serde::Serialize;

use crate::roles::ServeArgs;
use crate::ui;

const TIME_FOR_A_PART: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
#[command(after_help = "Run it where a server runs, with that server's flags, variables or pult.toml.")]
pub struct Args {
    /// Print the findings as JSON
    #[arg(short, long, value_name = "FORMAT", value_parser = ["json"])]
    output: Option<String>,
    #[command(flatten)]
    serve: ServeArgs,
}

fn parts(args: &ServeArgs) -> Vec<(&'static str, LocalBoxFuture<'_, Vec<Finding>>)> {
    vec![
        ("files", files::check(args).boxed_local()),
        ("database", database::check(args).boxed_local()),
        ("valkey", valkey::check(args).boxed_local()),
        ("temporal", temporal::check(args).boxed_local()),
        ("spicedb", spicedb::check(args).boxed_local()),
        ("cluster", cluster::check(args).boxed_local()),
        ("backups", backups::check(args).boxed_local()),
        ("restore", restore::check(args).boxed_local()),
        // Each further part has a file and a line here.
    ]
}

#[derive(Serialize)]
pub struct Finding {
    verdict: Verdict,
    saw: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Ok,
    Warning,
    Failed,
}

impl Finding {
    pub fn ok(saw: impl Into<String>) -> Self {
        Self { verdict: Verdict::Ok, saw: saw.into(), fix: None }
    }

    /// It works, and may not go on working.
    pub fn warning(saw: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { verdict: Verdict::Warning, saw: saw.into(), fix: Some(fix.into()) }
    }

    pub fn failed(saw: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { verdict: Verdict::Failed, saw: saw.into(), fix: Some(fix.into()) }
    }
}

#[derive(Serialize)]
struct Line {
    part: &'static str,
    #[serde(flatten)]
    finding: Finding,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let checks = parts(&args.serve).into_iter().map(async |(part, check)| {
        let findings = tokio::time::timeout(TIME_FOR_A_PART, check).await.unwrap_or_else(|_| {
            let saw = format!("no answer in {TIME_FOR_A_PART:?}");
            vec![Finding::failed(saw, "see that it runs, and that this machine can reach it")]
        });
        findings.into_iter().map(move |finding| Line { part, finding })
    });
    let lines: Vec<_> = join_all(checks).await.into_iter().flatten().collect();
    if args.output.is_some() {
        ui::print(serde_json::to_string_pretty(&serde_json::json!({"items": lines}))?)?;
    } else {
        lines.iter().try_for_each(print)?;
    }
    let has_failed = lines.iter().any(|line| line.finding.verdict == Verdict::Failed);
    Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn print(Line { part, finding }: &Line) -> anyhow::Result<()> {
    let verdict = match finding.verdict {
        Verdict::Ok => style("ok     ").green(),
        Verdict::Warning => style("warning").yellow(),
        Verdict::Failed => style("failed ").red(),
    };
    ui::print(format!("{verdict}  {part:<9}  {}", ui::line(&finding.saw)))?;
    finding.fix.iter().try_for_each(|fix| ui::print(format!("{:18}  fix: {}", "", ui::line(fix))))
}
