//! `pult artifact`: pushing to the content hub, and pulling from it.

mod parcel;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, IsTerminal as _};
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use anyhow::{Context as _, ensure};
use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use pult_api::automation::artifact::{Artifact, ArtifactSpec, ArtifactType, Named, SCHEME, StoredBlob};
use pult_api::resource::Resource;
use pult_api::selector::Selector;
use pult_client::Progress;
use serde_json::json;

use self::parcel::Parcel;
use super::session::Session;
use crate::failure::Failure;
use crate::text;
use crate::ui::{self, Table};

/// Where there is no live line, a transfer says this often how far it is.
const SECONDS_A_LINE: u64 = 5;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Store a file or a folder as a version of a name
    Push(Push),
    /// Download an artifact, and check it against its digest
    Pull {
        /// Without a version, the latest
        #[arg(value_name = "NAME[@VERSION]")]
        name: Named,
        /// A file, a folder, or - for standard output [default: its own name, here]
        #[arg(value_name = "FILE")]
        target: Option<PathBuf>,
        /// Replace a file that exists
        #[arg(long)]
        force: bool,
    },
    /// List the latest version of each name, or all versions of one
    List {
        #[arg(value_parser = |text: &str| text.parse::<Named>().map(|named| named.name))]
        name: Option<String>,
    },
    /// Delete one version. Its bytes go later, once nothing else holds them
    Delete {
        #[arg(value_name = "NAME@VERSION", value_parser = parse_exact)]
        name: Named,
    },
}

#[derive(clap::Args)]
pub struct Push {
    /// A file, a folder, or - for standard input
    file: PathBuf,
    /// By default both come from the file's name, as in redis-1.2.3.tgz. Without a version it takes the next number
    #[arg(value_name = "NAME[@VERSION]")]
    name: Option<Named>,
    /// file, report, flow, pipeline, chart, playbook or collection [default: the name's, or what the content looks like]
    #[arg(long = "type", value_name = "TYPE")]
    content: Option<ArtifactType>,
    /// What this version is
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// Labels for this version
    #[arg(long, short, value_name = "NAME=VALUE,...")]
    labels: Option<Selector>,
    /// What it is deleted with
    #[arg(long, value_name = "COLLECTION/ID")]
    parent: Option<String>,
}

fn parse_exact(text: &str) -> Result<Named, String> {
    let named: Named = text.parse()?;
    if named.version.is_some() { Ok(named) } else { Err("name the version too, as in notes@1".into()) }
}

pub async fn run(session: &Session, command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Push(args) => push(session, args).await?,
        Command::Pull { name, target, force } => pull(session, &name, target, force).await?,
        Command::List { name } => list(session, name).await?,
        Command::Delete { name } => delete(session, &name).await?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn push(session: &Session, args: Push) -> anyhow::Result<()> {
    let namespace = session.namespace.as_deref();
    let Named { name, version } = args.name.map_or_else(|| parcel::name_of(&args.file), Ok)?;
    let latest = session.client.artifact_versions(namespace, &name).await?.into_iter().next();
    let parcel = Parcel::of(&args.file)?;
    let content = args.content.or(latest.map(|latest| latest.spec.content)).unwrap_or_else(|| parcel.guess());
    parcel.check(content).with_context(|| text::name(&args.file))?;
    let spec = ArtifactSpec {
        digest: upload(session, parcel.path()).await?.digest,
        name,
        version: version.unwrap_or_default(),
        content,
        file_name: parcel.file_name.clone(),
        description: args.description.unwrap_or_default(),
    };
    let labels: BTreeMap<_, _> = args.labels.iter().flat_map(Selector::terms).cloned().collect();
    let envelope = json!({"labels": labels, "parent": args.parent});
    let (artifact, is_new) = match session.client.add_artifact(namespace, &spec, &envelope).await {
        Err(pult_client::Error::Problem(problem))
            if problem.code == "already_exists" && !spec.version.is_empty() =>
        {
            let message =
                format!("{}@{} holds other content, and a version never changes", spec.name, spec.version);
            return Err(Failure::new(message).hint(format!("push it as {}@ANOTHER", spec.name)).into());
        }
        added => added?,
    };
    let verb = if is_new { "is pushed" } else { "holds this already" };
    let (size, id) = (HumanBytes(artifact.state.size), &artifact.id);
    session.conclude(&artifact, &format!("{artifact} {verb}: a {content} of {size}, with the id {id}"))
}

async fn pull(session: &Session, named: &Named, target: Option<PathBuf>, force: bool) -> anyhow::Result<()> {
    let artifact = find(session, named, None).await?;
    let target = target.unwrap_or_else(|| ".".into());
    if text::is_stdin(&target) {
        let folder = tempfile::tempdir()?;
        let file = folder.path().join("content");
        download(session, &artifact, &file).await?;
        if io::stdout().is_terminal() {
            return ui::print(ui::paragraphs(text::read(&file).context("redirect it to a file")?.trim_end()));
        }
        return match io::copy(&mut File::open(file)?, &mut io::stdout()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            copied => copied.map(drop).context("cannot write to standard output"),
        };
    }
    let is_folder = target.is_dir() || target.as_os_str().as_encoded_bytes().ends_with(b"/");
    let own_name = Path::new(&artifact.spec.file_name).file_name().unwrap_or(artifact.id.as_ref());
    let file = if is_folder { target.join(own_name) } else { target };
    if let Ok(existing) = file.metadata() {
        ensure!(existing.is_file(), "{} is not a regular file; `-` is standard output", file.display());
        if !force {
            return Err(Failure::new(format!("{} exists", file.display()))
                .hint("--force replaces it")
                .into());
        }
    }
    download(session, &artifact, &file).await?;
    if artifact.spec.content == ArtifactType::Pipeline {
        let mode = file.metadata()?.permissions().mode();
        fs::set_permissions(&file, fs::Permissions::from_mode(mode | (mode & 0o444) >> 2))?;
    }
    let size = HumanBytes(artifact.state.size);
    session
        .conclude(&artifact, &format!("{artifact} is in {}: {size}, and its digest matches", file.display()))
}

async fn delete(session: &Session, named: &Named) -> anyhow::Result<()> {
    let link = session.link("artifacts").join(&find(session, named, None).await?.id);
    let revision = session.client.get::<Resource>(&link).await?.revision;
    match session.execute(&pult_client::Command::delete(link, revision)).await? {
        Some(operation) => session.conclude(&operation, &format!("{named} is deleted")),
        None => Ok(()),
    }
}

async fn list(session: &Session, name: Option<String>) -> anyhow::Result<()> {
    let artifacts = if let Some(name) = &name {
        session.client.artifact_versions(session.namespace.as_deref(), name).await?
    } else {
        let mut all: Vec<Artifact> =
            session.client.list(&session.link("artifacts").with("phase", "ready")).await?;
        all.sort_by(|a, b| (&a.spec.name, b.state.sequence).cmp(&(&b.spec.name, a.state.sequence)));
        all.dedup_by(|later, earlier| later.spec.name == earlier.spec.name);
        all
    };
    if artifacts.is_empty() && session.format.is_none() {
        ui::hint("there are none; `pult artifact push FILE` adds one");
        return Ok(());
    }
    let mut table = Table::new(["name", "version", "type", "size", "pushed", "by", "id"]);
    for Artifact { id, spec, state, created_at } in &artifacts {
        let (content, size, age) =
            (spec.content.to_string(), HumanBytes(state.size).to_string(), ui::ago(*created_at));
        table.push(
            [&spec.name, &spec.version, &content, &size, &age, &state.pushed_by, id]
                .map(|cell| ui::line(cell)),
        );
    }
    session.print(&artifacts, || table)
}

/// `wanted` is the type that it must have.
pub(super) async fn find(
    session: &Session,
    named: &Named,
    wanted: Option<ArtifactType>,
) -> anyhow::Result<Artifact> {
    let artifact =
        session.client.find_artifact(session.namespace.as_deref(), named).await?.ok_or_else(|| {
            let name = named.version.as_ref().map(|_| format!(" {}", named.name)).unwrap_or_default();
            Failure::new(format!("the hub has no {named}"))
                .hint(format!("see what it has with `pult artifact list{name}`"))
        })?;
    let found = artifact.spec.content;
    match wanted.filter(|wanted| *wanted != found) {
        Some(wanted) => anyhow::bail!("{artifact} has the type {found}, and this needs a {wanted}"),
        None => Ok(artifact),
    }
}

/// What an argument such as `hub://site@2` names, where it could also be a file.
pub(super) fn named_by(argument: &Path) -> anyhow::Result<Option<Named>> {
    let named = argument.to_str().filter(|text| text.starts_with(SCHEME)).map(str::parse);
    named.transpose().map_err(anyhow::Error::msg).with_context(|| argument.display().to_string())
}

/// The text of a file, of standard input, or of an artifact of this type.
pub(super) async fn read_text(
    session: &Session,
    argument: &Path,
    wanted: ArtifactType,
) -> anyhow::Result<String> {
    let Some(named) = named_by(argument)? else { return text::read(argument) };
    let (artifact, folder) = (find(session, &named, Some(wanted)).await?, tempfile::tempdir()?);
    let file = folder.path().join(wanted.to_string());
    download(session, &artifact, &file).await?;
    ui::note(ui::line(&format!("using {artifact} from the hub")));
    text::read(&file)
}

/// Stores a file as a blob, and shows how far it is.
pub(super) async fn upload(session: &Session, file: &Path) -> anyhow::Result<StoredBlob> {
    let size = file.metadata().with_context(|| format!("cannot read {}", file.display()))?.len();
    Ok(session
        .client
        .upload_blob_showing(session.namespace.as_deref(), file, progress("pushing", size))
        .await?)
}

async fn download(session: &Session, artifact: &Artifact, file: &Path) -> anyhow::Result<u64> {
    let (namespace, progress) = (session.namespace.as_deref(), progress("pulling", artifact.state.size));
    Ok(session.client.download_blob_showing(namespace, &artifact.spec.digest, file, progress).await?)
}

/// A bar in a terminal for as long as the result lives, and a line now and then in a log.
fn progress(verb: &'static str, size: u64) -> Progress {
    let look = ProgressStyle::with_template(
        "  {msg} {wide_bar:.cyan} {bytes}/{total_bytes}  {bytes_per_sec}  {eta} ",
    );
    let bar = ProgressBar::new(size)
        .with_style(look.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_finish(ProgressFinish::AndClear)
        .with_message(verb);
    let (start, lines) = (Instant::now(), AtomicU64::new(0));
    Arc::new(move |passed| {
        bar.set_position(passed);
        let due = start.elapsed().as_secs() / SECONDS_A_LINE;
        if bar.is_hidden() && lines.swap(due, Ordering::Relaxed) != due {
            ui::note(format!("  {verb}: {} of {}", HumanBytes(passed), HumanBytes(size)));
        }
    })
}
