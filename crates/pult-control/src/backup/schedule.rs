//! The schedule that comes with `--backup-to`.

use std::str::FromStr;

use pult_api::time::Time;

use crate::error::Result;
use crate::model::Writer;
use crate::schedules::{self, Action, Own, UTC};

/// A cron pattern, or none for `off`.
#[derive(Clone)]
pub struct Timetable(Option<String>);

impl Timetable {
    pub const DEFAULT: &'static str = "*/5 * * * *";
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

pub async fn seed(writer: &mut Writer) -> Result<()> {
    let cron = writer.plane.settings.backups.as_ref().and_then(|backups| backups.timetable.0.clone());
    let schedule = Own {
        id: "backup",
        description: "Writes a backup to the server's destination",
        cron: cron.as_deref().unwrap_or(Timetable::DEFAULT),
        action: Some(Action::post("/backups")),
    };
    schedule.seed(writer, cron.is_some()).await
}
