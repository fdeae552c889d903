//! What a configure would change, against the files that the nodes have now.

use std::sync::Arc;
use std::time::Duration;

use pult_api::fleet::files::{
    File, FileChange, FilePreview, FilesOrder, FilesOutcome, Found, MachinePreview,
};
use pult_api::fleet::unit::{Order, Outcome};
use pult_api::secret::random_id;
use pult_api::time::Time;
use pult_store::Wake;
use similar::TextDiff;
use tokio::time::Instant;

use super::render::{Rendered, render};
use crate::error::{Error, Result};
use crate::fleet::machines::{self, Machine};
use crate::fleet::units::{self, NewUnit};
use crate::model::Typed;
use crate::plane::Plane;

const HOLDER: &str = "preview";
const AT_ONCE: usize = 100;
const ANSWER_WAIT: Duration = Duration::from_secs(10);
/// Within the minute that clients wait.
const LONGEST: Duration = Duration::from_secs(45);
const MOST_BYTES: usize = 32 << 20;

type Subject = (Typed<Machine>, Result<Vec<Rendered>, String>);

pub async fn preview(plane: Arc<Plane>, chosen: Vec<Typed<Machine>>) -> Result<Vec<MachinePreview>> {
    let began = Instant::now();
    let ids: Vec<_> = chosen.iter().map(|machine| machine.address.id.clone()).collect();
    let rendered = render(&plane, &ids).await?.machines;
    let mut subjects = chosen.into_iter().zip(rendered).map(unless_unfit).peekable();
    let (mut previews, mut bytes) = (Vec::new(), 0);
    while subjects.peek().is_some() {
        if bytes > MOST_BYTES || began.elapsed() > LONGEST {
            let detail = "the preview takes more than 32 MiB or 45 s; choose fewer machines";
            return Err(Error::conflict("preview_too_large", detail));
        }
        let some: Vec<_> = subjects.by_ref().take(AT_ONCE).collect();
        let found = read(&plane, &some).await?;
        let compare_all = move || some.into_iter().zip(found).map(compare).collect::<Vec<_>>();
        let compared = tokio::task::spawn_blocking(compare_all).await.map_err(Error::internal)?;
        bytes += compared.iter().flat_map(|it| &it.files).map(|file| file.diff.len()).sum::<usize>();
        previews.extend(compared);
    }
    Ok(previews)
}

fn unless_unfit((machine, files): Subject) -> Subject {
    let absence = || (!machines::is_connected(&machine)).then(|| "its node is not connected".into());
    let files =
        files.and_then(|files| machines::refusal(&machine, &[]).or_else(absence).map_or(Ok(files), Err));
    (machine, files)
}

/// For each subject, what its node found, if it was asked and has answered.
async fn read(plane: &Plane, subjects: &[Subject]) -> Result<Vec<Option<Vec<Found>>>> {
    let (holder, mut wakes) = (random_id(HOLDER), plane.store.subscribe());
    let mut tx = plane.store.write().await?;
    for (index, (machine, files)) in subjects.iter().enumerate() {
        let Ok(files) = files else { continue };
        let order = Order::Files(FilesOrder::Read(files.iter().map(|file| file.path().into()).collect()));
        let (id, machine) = (format!("{holder}-{index}"), machine.address.id.clone());
        units::send(plane, &mut tx, NewUnit { id, machine, holder: holder.clone(), order }).await?;
    }
    tx.commit().await?;
    let deadline = Instant::now() + ANSWER_WAIT;
    let mut units = loop {
        let units = units::of_holder(plane, &mut plane.store.read().await?, &holder).await?;
        if units.iter().all(|unit| unit.outcome.is_some()) || Instant::now() > deadline {
            break units;
        }
        wakes.wait(|wake| matches!(wake, Wake::Units(woken) if *woken == holder)).await;
    };
    let mut tx = plane.store.write().await?;
    units::forget(&mut tx, &holder).await?;
    tx.commit().await?;
    let answer = |(machine, _): &Subject| match units
        .iter_mut()
        .find(|unit| unit.machine == machine.address.id)?
        .outcome
        .take()?
    {
        Outcome::Files(FilesOutcome::Read(found)) => Some(found),
        _ => None,
    };
    Ok(subjects.iter().map(answer).collect())
}

fn compare(((machine, files), found): (Subject, Option<Vec<Found>>)) -> MachinePreview {
    let files = files.and_then(|files| {
        let found =
            found.filter(|found| found.len() == files.len()).ok_or("its node did not answer in time")?;
        let mut previews: Vec<_> =
            files.iter().zip(found).map(|(file, old)| difference(file.file(), old)).collect();
        let mut released = machine.state.config.files;
        released.retain(|old| files.iter().all(|file| file.path() != old.path));
        previews.extend(released.into_iter().map(|old| FilePreview {
            path: old.path,
            rule: old.rule,
            change: FileChange::Release,
            diff: String::new(),
        }));
        Ok(previews)
    });
    let error = files.as_ref().err().cloned();
    MachinePreview { machine_id: machine.address.id, error, files: files.unwrap_or_default() }
}

fn difference(File { rule, path, content, mode, .. }: File, found: Found) -> FilePreview {
    let unified = |old_name: &str, old: &str| {
        let diff =
            TextDiff::configure().timeout(Duration::from_millis(100)).diff_lines(old, content.as_str());
        diff.unified_diff().header(old_name, &path).to_string()
    };
    let (change, diff) = match found {
        Found::Absent => (FileChange::Create, unified("/dev/null", "")),
        Found::Opaque(why) => {
            (FileChange::Update, format!("the old file is not shown: {why}\n{}", unified(&path, "")))
        }
        Found::Text { content: old, mode: old_mode } if old_mode != mode => (
            FileChange::Update,
            format!("old mode {old_mode:04o}\nnew mode {mode:04o}\n{}", unified(&path, &old)),
        ),
        Found::Text { content: old, .. } if old == content => (FileChange::Unchanged, String::new()),
        Found::Text { content: old, .. } => (FileChange::Update, unified(&path, &old)),
    };
    FilePreview { path, rule, change, diff }
}

/// Forgets the units of previews whose process died.
pub async fn keep(plane: &Arc<Plane>) {
    const AGE: Duration = Duration::from_secs(600);
    loop {
        tokio::time::sleep(AGE).await;
        // The store logs its errors, and the next round tries again.
        let _: Result<()> = async {
            let mut tx = plane.store.write().await?;
            units::forget_older(&mut tx, HOLDER, Time::now() - AGE).await?;
            Ok(tx.commit().await?)
        }
        .await;
    }
}
