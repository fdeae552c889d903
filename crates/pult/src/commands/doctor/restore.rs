//! Whether a restore still waits for its list of replicas.

use pult_api::restore::RestoreStatus;
use pult_control::ControlPlane;
use pult_store::{Schema, Store};

use super::Finding;
use crate::roles::ServeArgs;

pub async fn check(args: &ServeArgs) -> Vec<Finding> {
    let Some(status) = status(args).await else { return Vec::new() };
    let missed = status.misses.iter().map(|miss| {
        let saw = format!("{} was withdrawn after the backup, and is in force again", miss.resource_link);
        Finding::failed(saw, "withdraw it again; `pult replica status` says why pult could not")
    });
    judge(&status).into_iter().chain(missed).collect()
}

/// What keeps the database from being read is for the part `database` to say.
async fn status(args: &ServeArgs) -> Option<RestoreStatus> {
    let (_, files) = args.locate().ok()?;
    if files.database.file().is_some_and(|file| !file.exists()) {
        return None;
    }
    let store = Store::connect(&files.database).await.ok()?;
    let status = match store.schema().await {
        Ok(Schema::Current) => ControlPlane::restore_status(&store).await.ok(),
        _ => None,
    };
    store.close().await;
    status
}

fn judge(status: &RestoreStatus) -> Option<Finding> {
    let restored_at = status.restored_at?;
    if !status.awaits_confirmation() {
        return Some(Finding::ok(format!(
            "restored at {restored_at}, and the list of replicas is confirmed"
        )));
    }
    let saw = format!(
        "restored at {restored_at}; no withdrawal is reported done until the list of replicas is confirmed"
    );
    let awaited = status.replicas.iter().filter(|replica| replica.report.is_awaited());
    let fix = match awaited.map(|replica| replica.name.as_str()).collect::<Vec<_>>().as_slice() {
        [] => "check the list with `pult replica status`, and run `pult replica confirm`".into(),
        names => format!("start or delete {}; then run `pult replica confirm`", names.join(", ")),
    };
    Some(Finding::failed(saw, fix))
}
