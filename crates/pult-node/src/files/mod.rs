//! Rendered files on the machine: replacing them all or none, reading them, and noticing hand edits.

mod apply;
mod command;
mod disk;
mod manifest;
mod swap;
#[cfg(test)]
mod tests;
mod watch;

use pult_api::fleet::files::{FilesOrder, FilesOutcome, Found, LARGEST_SET};
use pult_api::fleet::unit::Outcome;
use tokio::sync::Mutex;
pub use watch::Watch;

use self::disk::Seen;
use crate::Work;

/// Held while files are changed or looked at, so that nobody sees half of a change.
static TURN: Mutex<()> = Mutex::const_new(());

pub async fn perform(order: &FilesOrder, work: &Work) -> Outcome {
    let _turn = TURN.lock().await;
    Outcome::Files(match order {
        FilesOrder::Apply(files) => apply::apply(files, work).await,
        FilesOrder::Read(paths) => FilesOutcome::Read(read(paths, work)),
    })
}

fn read(paths: &[String], work: &Work) -> Vec<Found> {
    let mut total = 0;
    let found = paths.iter().map(|path| match disk::see(&work.path(path)) {
        Ok(Seen::Absent) => Found::Absent,
        Ok(Seen::Link) => Found::Opaque("it is a symbolic link".into()),
        Ok(Seen::File { content: Some(bytes), mode }) if total + bytes.len() <= LARGEST_SET => {
            total += bytes.len();
            let text = String::from_utf8(bytes);
            text.map_or_else(
                |_| Found::Opaque("it is not text".into()),
                |content| Found::Text { content, mode },
            )
        }
        Ok(Seen::File { .. }) => Found::Opaque("it is too large".into()),
        Err(error) => Found::Opaque(error.to_string()),
    });
    found.collect()
}
