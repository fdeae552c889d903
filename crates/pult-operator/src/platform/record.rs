//! Where a Platform's data is. The record is a ConfigMap, which outlives the Platform as its volumes do.

use serde_json::{Value, json};

use super::plan::Plan;
use super::spec::Spec;
use crate::frame::{NotReady, Pass};
use crate::observe::text;

const EXTERNAL: &str = "external";
const VOLUME: &str = "volume";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub is_external: bool,
    /// None for the volume.
    pub s3: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub place: Place,
    /// A server has run there, so an empty database is a mistake.
    pub is_installed: bool,
    /// A move may have begun, and no server may run until its Job has succeeded.
    pub is_moving: bool,
    /// The digest of the image and the database of the last migration.
    pub migrated: String,
    /// Another major version cannot open the volume, so a new default of the operator's must not reach it.
    pub postgres_image: String,
}

impl Place {
    pub fn wanted(spec: &Spec) -> Self {
        let s3 = spec.s3.as_ref().map(|s3| s3.url.trim_end_matches('/').into());
        Self { is_external: spec.database.is_some(), s3 }
    }

    pub const fn database(&self) -> &'static str {
        if self.is_external { EXTERNAL } else { "managed" }
    }

    pub fn blobs(&self) -> &str {
        self.s3.as_deref().unwrap_or(VOLUME)
    }

    /// Nothing moves back, since what was left on the volumes is out of date.
    pub fn check_move(&self, to: &Self) -> Result<(), NotReady> {
        let (what, field) = match () {
            () if self.is_external && !to.is_external => ("the data is in an external database", "database"),
            () if self.s3.is_some() && to.s3.is_none() => ("the blobs are in S3", "s3"),
            () => return Ok(()),
        };
        let message = format!("{what}: put spec.{field} back, or restore a backup into a new Platform");
        Err(NotReady::stalled("WouldLoseData", message))
    }
}

impl Record {
    /// None while the Platform has no data.
    pub async fn read(pass: &Pass, plan: &Plan) -> Result<Option<Self>, NotReady> {
        let found = pass.get("v1", "ConfigMap", &plan.named("data")).await?;
        Ok(found.filter(|found| pass.is_own(found)).map(|found| Self::from_data(&found["data"])))
    }

    pub async fn write(&self, pass: &Pass, plan: &Plan) -> Result<(), NotReady> {
        let mut object = plan.object("v1", "ConfigMap", "data", "api");
        object["data"] = self.to_data();
        pass.keep(object).await.map(drop)
    }

    fn from_data(data: &Value) -> Self {
        let s3 = data["blobs"].as_str().filter(|place| *place != VOLUME).map(Into::into);
        Self {
            place: Place { is_external: data["database"] == EXTERNAL, s3 },
            is_installed: data["installed"] == "true",
            is_moving: data["moving"] == "true",
            migrated: text(&data["migrated"]).into(),
            postgres_image: text(&data["postgresImage"]).into(),
        }
    }

    fn to_data(&self) -> Value {
        json!({
            "database": self.place.database(),
            "blobs": self.place.blobs(),
            "installed": self.is_installed.to_string(),
            "moving": self.is_moving.to_string(),
            "migrated": self.migrated,
            "postgresImage": self.postgres_image,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_moves_outward_only_and_is_recorded_as_it_is() {
        let place = |is_external, s3: Option<&str>| Place { is_external, s3: s3.map(Into::into) };
        let (growth, enterprise) = (place(false, None), place(true, Some("s3://a")));
        for (from, to) in [
            (&growth, &enterprise),
            (&growth, &place(true, None)),
            (&enterprise, &place(true, Some("s3://b"))),
        ] {
            assert!(from.check_move(to).is_ok());
        }
        for to in [place(false, Some("s3://a")), place(true, None)] {
            assert_eq!(enterprise.check_move(&to).unwrap_err().reason, "WouldLoseData");
        }
        for (place, is_moving) in [(growth, true), (enterprise, false)] {
            let (migrated, postgres_image) = ("m".into(), "p".into());
            let record = Record { place, is_installed: !is_moving, is_moving, migrated, postgres_image };
            assert_eq!(Record::from_data(&record.to_data()), record);
        }
    }
}
