//! What backups are called at their destination, and which of them stay.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use pult_api::time::Time;

const HOUR_MS: i64 = 3_600_000;
const ENDING: &str = ".pult-backup";

/// Such as `20300131T090000.250Z-3f9c0a6b1d2e.pult-backup`, so that names sort by time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileName {
    pub at: Time,
    /// It tells installations apart, and also a restored copy from its original.
    pub epoch: u64,
}

impl fmt::Display for FileName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (second, millis) = (self.at.to_string().replace(['-', ':'], ""), self.at.millis() % 1000);
        write!(formatter, "{second:.15}.{millis:03}Z-{:012x}{ENDING}", self.epoch)
    }
}

impl FileName {
    /// None for any name that pult would not have given.
    pub fn parse(text: &str) -> Option<Self> {
        let (at, epoch) = text.strip_suffix(ENDING)?.split_once('-')?;
        let name = Self { at: at.parse().ok()?, epoch: u64::from_str_radix(epoch, 16).ok()? };
        (name.to_string() == text).then_some(name)
    }
}

/// The `last` backups stay, and the last one of each of so many hours and days that have any.
/// Counts, unlike ages, remove nothing while backups fail or when the clock jumps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Keep {
    last: usize,
    hourly: usize,
    daily: usize,
}

impl Default for Keep {
    fn default() -> Self {
        Self { last: 1, hourly: 0, daily: 0 }
    }
}

impl FromStr for Keep {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        const RULE: &str = "expected a count of at least 1, or counts such as last=12,hourly=24,daily=30";
        let mut keep = Self::default();
        for term in text.split(',') {
            let (name, count) = term.split_once('=').unwrap_or(("last", term));
            let place = match name.trim() {
                "last" => &mut keep.last,
                "hourly" => &mut keep.hourly,
                "daily" => &mut keep.daily,
                _ => return Err(RULE),
            };
            *place = count.trim().parse().map_err(|_| RULE)?;
        }
        if keep.last == 0 { Err(RULE) } else { Ok(keep) }
    }
}

impl Keep {
    /// Which of `files` may go, now that `verified` has been read back. Only earlier ones of its own epoch do.
    pub(super) fn surplus(self, files: &[String], verified: FileName) -> Vec<FileName> {
        let earlier = files.iter().filter_map(|file| FileName::parse(file));
        let mut own: BTreeSet<_> =
            earlier.filter(|name| name.epoch == verified.epoch && name.at < verified.at).collect();
        own.insert(verified);
        let mut kept = BTreeSet::new();
        for (span, count) in [(1, self.last), (HOUR_MS, self.hourly), (24 * HOUR_MS, self.daily)] {
            let mut latest: Vec<_> = own.iter().rev().copied().collect();
            latest.dedup_by_key(|name| name.at.millis() / span);
            kept.extend(latest.into_iter().take(count));
        }
        own.difference(&kept).copied().collect()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn at(time: &str, epoch: u64) -> FileName {
        FileName { at: time.parse().unwrap(), epoch }
    }

    #[test]
    fn backups_every_five_minutes_thin_out_to_hours_and_days() {
        let keep: Keep = "last=12,hourly=24,daily=3".parse().unwrap();
        let (mut newest, mut files) = (at("2030-01-01T00:00:00Z", 1), Vec::new());
        while newest.at < at("2030-01-05T12:30:00Z", 1).at {
            newest.at = newest.at + Duration::from_secs(300);
            files.push(newest.to_string());
            for surplus in keep.surplus(&files, newest) {
                files.retain(|file| *file != surplus.to_string());
            }
        }
        let times: Vec<_> = files.iter().map(|file| &file[6..13]).collect();
        assert_eq!(times[..3], ["03T2355", "04T1355", "04T1455"]);
        assert_eq!(times[22..25], ["05T1055", "05T1135", "05T1140"]);
        assert_eq!(times.len(), 35);
    }

    #[test]
    fn only_earlier_backups_of_the_same_epoch_are_removed() {
        let [old, foreign, verified, later] = [("01", 1), ("01", 2), ("02", 1), ("03", 1)]
            .map(|(day, epoch)| at(&format!("2030-01-{day}T00:00:00.25Z"), epoch));
        assert_eq!(old.to_string(), "20300101T000000.250Z-000000000001.pult-backup");
        let mut files = [old, foreign, verified, later].map(|name| name.to_string()).to_vec();
        files.extend([format!("copy-{old}"), format!("{old}.keep"), "20300101T000000Z-1.pult-backup".into()]);
        assert_eq!("1".parse::<Keep>().unwrap().surplus(&files, verified), [old]);
        for text in ["", "0", "last=0,daily=1", "weekly=1", "30d", "-1"] {
            assert!(text.parse::<Keep>().is_err(), "{text}");
        }
    }
}
