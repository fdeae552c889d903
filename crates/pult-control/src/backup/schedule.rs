//! The schedule that comes with `--backup-to`.

use std::str::FromStr;

use pult_api::time::Time;
use pult_store::Reader;

use crate::error::Result;
use crate::model::Writer;
use crate::schedules::{self, Action, Own, UTC};

/// A cron pattern, or none for `off`.
#[derive(Clone)]
pub struct Timetable(Option<String>);

impl Timetable {
    pub const DEFAULT: &'static str = "*/5 * * * *";
}

impl Default for Timetable {
    fn default() -> Self {
        Self(Some(Self::DEFAULT.into()))
    }
}

impl FromStr for Timetable {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text == "off" {
            return Ok(Self(None));
        }
        schedules::next(text, UTC, Time::now()).map_err(|error| error.0.detail)?;
        Ok(Self(Some(text.into())))
    }
}

fn own(cron: Option<&str>) -> Own<'_> {
    Own {
        id: "backup",
        description: "Writes a backup to the server's destination",
        cron: cron.unwrap_or(Timetable::DEFAULT),
        action: Some(Action::post("/backups")),
    }
}

pub async fn seed(writer: &mut Writer) -> Result<()> {
    let settings = &writer.plane.settings.backups;
    let (cron, has_destination) = (settings.timetable.0.clone(), settings.destination.is_some());
    // One process among several that lacks the flag must not end the backups of all.
    if writer.plane.store.is_shared() && cron.is_some() && !has_destination {
        return Ok(());
    }
    own(cron.as_deref()).seed(writer, cron.is_some() && has_destination).await
}

pub async fn is_scheduled(reader: &mut Reader) -> Result<bool> {
    own(None).is_enabled(reader).await
}
