//! The stretch of time that a page shows, cut into hours, days or months of UTC.

use std::ops::Range;
use std::time::Duration;

use maud::{Markup, html};
use pult_api::budget::Period;
use pult_api::time::Time;
use pult_api::usage::Group;
use pult_client::Link;

use super::filters::moment;
use crate::page::{Result, Trouble};
use crate::visit::Visit;

const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(24 * 3600);
const MOST_TICKS: usize = 8;

#[derive(Clone, Copy)]
pub struct Preset {
    pub name: &'static str,
    pub title: &'static str,
    /// So many whole units, of which the last is the running one.
    units: (u32, Duration),
}

const PRESETS: [Preset; 3] = [
    Preset { name: "24h", title: "24 hours", units: (24, HOUR) },
    Preset { name: "7d", title: "7 days", units: (7, DAY) },
    Preset { name: "30d", title: "30 days", units: (30, DAY) },
];

pub fn utc(at: Time, format: &str) -> String {
    jiff::Timestamp::from_millisecond(at.millis()).unwrap_or_default().strftime(format).to_string()
}

/// With its year, unless that is the present one.
pub fn date(at: Time) -> String {
    utc(at, if utc(at, "%Y") == utc(Time::now(), "%Y") { "%b %-d" } else { "%b %-d, %Y" })
}

const fn period(length: Duration) -> Period {
    Period::Minutes((length.as_secs() / 60) as u32)
}

pub fn presets(visit: &Visit, timeline: Option<&Timeline>) -> Markup {
    let current = timeline.and_then(|timeline| timeline.preset).map(|preset| preset.name);
    html! {
        nav.segments aria-label="Range" {
            @for Preset { name, title, .. } in PRESETS {
                a href=(visit.here(&[("range", Some(name)), ("from", None), ("to", None)]))
                    aria-current=[(current == Some(name)).then_some("true")] { (title) }
            }
        }
    }
}

#[derive(Clone, Copy)]
pub struct Timeline {
    pub from: Time,
    pub to: Time,
    pub preset: Option<Preset>,
    /// Read once, so that all series of a page have the same buckets.
    now: Time,
}

impl Timeline {
    /// `from` and `to` win over `range`.
    pub fn of(visit: &Visit, default: &str) -> Result<Self> {
        let name = visit.query.get("range").unwrap_or(default);
        let preset = PRESETS.into_iter().find(|preset| preset.name == name);
        let preset = preset.ok_or_else(|| Trouble::invalid("range", "expected 24h, 7d or 30d"))?;
        let (from, to, (count, unit)) = (moment(visit, "from")?, moment(visit, "to")?, preset.units);
        let now = Time::now();
        let end = to.unwrap_or_else(|| Period::Minutes(1).window(now).end);
        let last = period(unit).window(end - Duration::from_millis(1));
        let start = from.unwrap_or((last.end - unit * count).max(Time::default()));
        if start >= end {
            return Err(Trouble::invalid("from", "must be earlier than the end"));
        }
        Ok(Self { from: start, to: end, preset: from.or(to).is_none().then_some(preset), now })
    }

    /// The same hours of the stretch before.
    pub fn earlier(&self) -> Self {
        let shift = self.preset.map_or(self.to.since(self.from), |Preset { units, .. }| units.1 * units.0);
        let [from, to] = [self.from, self.to].map(|time| (time - shift).max(Time::default()));
        Self { from, to, preset: None, ..*self }
    }

    pub fn within(&self, window: Range<Time>) -> Self {
        Self { from: self.from.max(window.start), to: self.to.min(window.end), preset: None, ..*self }
    }

    pub fn bound(&self, link: &Link) -> Link {
        link.with("from", &*self.from.to_string()).with("to", &*self.to.to_string())
    }

    /// Nothing has happened in the future, so a chart stops at the present.
    fn end(&self) -> Time {
        self.to.min(self.now.max(self.from) + Duration::from_millis(1))
    }

    pub fn unit(&self) -> Group {
        match self.end().since(self.from) {
            length if length <= DAY * 8 => Group::Hour,
            length if length <= DAY * 190 => Group::Day,
            _ => Group::Month,
        }
    }

    pub fn buckets(&self) -> Vec<Time> {
        let (end, unit) = (self.end(), period_of(&self.unit()).unwrap_or(Period::Month));
        let starts =
            std::iter::successors(Some(unit.window(self.from).start), |at| Some(unit.window(*at).end));
        starts.take_while(|start| *start < end).collect()
    }

    /// The buckets that get a label on the axis.
    pub fn ticks(&self) -> Vec<(usize, String)> {
        let (buckets, unit) = (self.buckets(), self.unit());
        let is_hourly = unit == Group::Hour;
        let needed = buckets.len().div_ceil(MOST_TICKS).max(1);
        let step = [1, 2, 4, 6, 12, 24].into_iter().find(|&hours| is_hourly && hours >= needed);
        let label = |(index, at): (usize, Time)| {
            let hour = (at.since(Time::default()).as_secs() / 3600 % 24) as usize;
            let format = match unit {
                Group::Month => "%b %Y",
                _ if hour == 0 => "%b %-d",
                _ => "%H:%M",
            };
            let is_tick =
                if is_hourly { hour.is_multiple_of(step.unwrap_or(24)) } else { index % needed == 0 };
            is_tick.then(|| (index, utc(at, format)))
        };
        buckets.into_iter().enumerate().filter_map(label).collect()
    }
}

pub const fn period_of(group: &Group) -> Option<Period> {
    match group {
        Group::Hour => Some(period(HOUR)),
        Group::Day => Some(period(DAY)),
        Group::Month => Some(Period::Month),
        _ => None,
    }
}

/// The start of the hour, day or month that a report calls so.
pub fn start_of(name: &str) -> Option<Time> {
    ["", "T00:00:00Z", "-01T00:00:00Z"].iter().find_map(|rest| format!("{name}{rest}").parse().ok())
}

pub fn bucket_title(unit: &Group, start: Time) -> String {
    match unit {
        Group::Hour => format!("{}, {}", date(start), utc(start, "%H:%M")),
        Group::Day => format!("{}, {}", utc(start, "%a"), date(start)),
        _ => utc(start, "%B %Y"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 128, rng_seed: proptest::test_runner::RngSeed::Fixed(6), ..ProptestConfig::default()
        })]
        #[test]
        fn buckets_cover_the_range_and_stay_few(from in 0..1_500_000_000_000i64, power in 0..38u32) {
            let [from, to] = [from, from + 2i64.pow(power)].map(Time::from_millis);
            let timeline = Timeline { from, to, preset: None, now: to };
            let (buckets, unit) = (timeline.buckets(), timeline.unit());
            let names: Vec<_> = buckets.iter().map(|start| unit.name_of(*start)).collect();
            prop_assert_eq!(names.first(), Some(&unit.name_of(from)));
            prop_assert_eq!(names.last(), Some(&unit.name_of(to - Duration::from_millis(1))));
            prop_assert_eq!(names.iter().filter_map(|name| start_of(name)).collect::<Vec<_>>(), buckets);
            prop_assert!(names.len() <= 200 && timeline.ticks().len() <= MOST_TICKS + 1);
        }
    }
}
