//! Budgets, and the windows of time that they count in.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use jiff::civil::Date;
use jiff::tz::Offset;
use jiff::{Span, Timestamp};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::money::Amount;
use crate::secret::Sha256;
use crate::time::Time;

const HOUR: u32 = 60;
const DAY: u32 = 24 * HOUR;

/// What may be spent in each period. Once it is, calls are refused until the next one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Budget {
    /// In the unit of the models' prices.
    pub amount: Amount,
    #[serde(default)]
    pub period: Period,
    #[serde(default)]
    pub scope: Scope,
}

/// What was spent before a key came to pult. It counts against the budget, and is no part of usage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PriorSpend {
    pub amount: Amount,
    /// It counts in each period that starts before this time. Left out, it counts in all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Time>,
    /// With `owner`, each of the owner's keys states the same total, which counts once.
    #[serde(default)]
    pub scope: Scope,
}

/// Whose spending counts: each key's own, or that of all the keys of its owner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    #[default]
    Key,
    Owner,
}

/// Every window is in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Period {
    /// Windows of this length, one after another from the start of 1970.
    Minutes(u32),
    /// From Monday.
    Week,
    #[default]
    Month,
    Year,
    /// It never starts again.
    Total,
}

const NAMED: [(&str, Period); 7] = [
    ("minute", Period::Minutes(1)),
    ("hour", Period::Minutes(HOUR)),
    ("day", Period::Minutes(DAY)),
    ("week", Period::Week),
    ("month", Period::Month),
    ("year", Period::Year),
    ("total", Period::Total),
];
const UNITS: [(char, u32); 3] = [('d', DAY), ('h', HOUR), ('m', 1)];

#[derive(Debug, thiserror::Error)]
#[error("expected hour, day, week, month, year or total, or a length such as 30d, 12h or 15m")]
pub struct InvalidPeriod;

impl Period {
    /// The window that `at` lies in.
    pub fn window(self, at: Time) -> Range<Time> {
        let repeating = |minutes: u32, first: i64| {
            let length = i64::from(minutes) * 60_000;
            let start = at.millis() - (at.millis() - first).rem_euclid(length);
            Some(Time::from_millis(start)..Time::from_millis(start + length))
        };
        let window = match self {
            Self::Minutes(minutes) => repeating(minutes, 0),
            // 1970 began on a Thursday.
            Self::Week => repeating(7 * DAY, 4 * i64::from(DAY) * 60_000),
            Self::Month => calendar(at, |date| date.first_of_month(), Span::new().months(1)),
            Self::Year => calendar(at, |date| date.first_of_year(), Span::new().years(1)),
            Self::Total => None,
        };
        window.unwrap_or(Time::default()..Time::NEVER)
    }
}

fn calendar(at: Time, first: fn(Date) -> Date, length: Span) -> Option<Range<Time>> {
    let start = first(Offset::UTC.to_datetime(Timestamp::from_millisecond(at.millis()).ok()?).date());
    let midnight =
        |date: Date| Some(Time::from_millis(Offset::UTC.to_timestamp(date.into()).ok()?.as_millisecond()));
    Some(midnight(start)?..midnight(start.checked_add(length).ok()?)?)
}

impl FromStr for Period {
    type Err = InvalidPeriod;

    fn from_str(text: &str) -> Result<Self, InvalidPeriod> {
        let length = UNITS
            .iter()
            .find_map(|&(unit, minutes)| text.strip_suffix(unit)?.parse::<u32>().ok()?.checked_mul(minutes));
        let length = length.filter(|minutes| (1..=3660 * DAY).contains(minutes)).map(Self::Minutes);
        NAMED
            .iter()
            .find(|(name, _)| *name == text)
            .map(|&(_, period)| period)
            .or(length)
            .ok_or(InvalidPeriod)
    }
}

impl fmt::Display for Period {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (NAMED.iter().find(|(_, period)| period == self), *self) {
            (None, Self::Minutes(minutes)) => {
                let (unit, each) =
                    UNITS.into_iter().find(|(_, each)| minutes % each == 0).unwrap_or(('m', 1));
                write!(formatter, "{}{unit}", minutes / each)
            }
            (named, _) => formatter.write_str(named.map_or("", |(name, _)| name)),
        }
    }
}

impl Serialize for Period {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Period {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl JsonSchema for Period {
    fn schema_name() -> Cow<'static, str> {
        "Period".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "pattern": "^(minute|hour|day|week|month|year|total|[1-9][0-9]*[dhm])$"})
    }
}

/// A key or an owner whose spending is counted. A hash, because a gateway keeps one for every key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Payer(#[serde(with = "hex")] [u8; 8]);

impl Payer {
    /// `entry_id` is `<namespace>/<id>`.
    pub fn key(entry_id: &str) -> Self {
        Self::named(&format!("key:{entry_id}"))
    }

    pub fn owner(namespace: &str, owner: &str) -> Self {
        Self::named(&format!("owner:{namespace}/{owner}"))
    }

    pub const fn to_bytes(self) -> [u8; 8] {
        self.0
    }

    fn named(name: &str) -> Self {
        Self(Sha256::of(name).0.first_chunk().copied().unwrap_or_default())
    }
}

impl fmt::Display for Payer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&hex::encode(self.0))
    }
}

/// What a payer has spent in one window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spent {
    pub period: Period,
    pub since: Time,
    #[serde(with = "crate::money::as_text")]
    pub amount: Amount,
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn windows_follow_the_calendar() {
        let at = "2028-02-29T13:14:15Z".parse().unwrap();
        for (period, start, end) in [
            ("15m", "2028-02-29T13:00", "2028-02-29T13:15"),
            ("day", "2028-02-29T00:00", "2028-03-01T00:00"),
            ("week", "2028-02-28T00:00", "2028-03-06T00:00"),
            ("month", "2028-02-01T00:00", "2028-03-01T00:00"),
            ("year", "2028-01-01T00:00", "2029-01-01T00:00"),
        ] {
            let window = period.parse::<Period>().unwrap().window(at);
            assert_eq!(
                [window.start, window.end].map(|time| time.to_string()),
                [start, end].map(|time| format!("{time}:00Z"))
            );
        }
        for nonsense in ["", "0d", "30s", "d", "monthly", "4294967295d"] {
            assert!(nonsense.parse::<Period>().is_err(), "{nonsense}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn windows_tile_time(text in "week|month|year|[1-9][0-9]{0,2}[dhm]", millis in 0..4_000_000_000_000i64) {
            let (period, at) = (text.parse::<Period>().unwrap(), Time::from_millis(millis));
            prop_assert_eq!(period.to_string().parse::<Period>().unwrap(), period);
            let window = period.window(at);
            prop_assert!(window.contains(&at));
            prop_assert_eq!(period.window(window.end).start, window.end);
        }
    }
}
