//! When a cron pattern is next due in a time zone.

use croner::parser::{CronParser, FixedTimeRule, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use pult_api::time::Time;

use crate::error::{Error, Result};

pub const UTC: &str = "UTC";
const LONGEST: usize = 200;

/// The first time that is later than `after`.
pub fn next(cron: &str, timezone: &str, after: Time) -> Result<Time> {
    if cron.len() > LONGEST {
        return Err(Error::invalid("cron", "must be at most 200 characters"));
    }
    // As in Vixie cron, a job at listed times of day is neither lost nor doubled when the clocks change.
    let parser = CronParser::builder().year(Year::Disallowed).fixed_time_rule(FixedTimeRule::NoWildcard);
    let pattern = parser.build().parse(cron).map_err(|error| {
        let shape = "must be minute, hour, day, month and weekday, such as `30 2 * * 1-5`";
        Error::invalid("cron", format!("{shape} ({error})"))
    })?;
    let zone = if timezone == UTC { Ok(TimeZone::UTC) } else { TimeZone::get(timezone) };
    let zone = zone.map_err(|_| {
        Error::invalid("timezone", "must be a name in the server's time zone database, such as Europe/Berlin")
    })?;
    let start = Timestamp::from_second(after.millis().div_euclid(1000)).map_err(Error::internal)?;
    let found = pattern.find_next_occurrence(&start.to_zoned_datetime(zone), false);
    let found = found.map_err(|_| Error::invalid("cron", "names a day that never comes"))?;
    Ok(Time::from_millis(found.timestamp().as_millisecond()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn times<const N: usize>(cron: &str, after: &str) -> [String; N] {
        let mut time = after.parse().unwrap();
        std::array::from_fn(|_| {
            time = next(cron, "Europe/Berlin", time).unwrap();
            time.to_string()[5..16].to_owned()
        })
    }

    #[test]
    fn a_time_of_day_comes_once_a_day_when_the_clocks_change() {
        // 02:30 does not exist on 31 March, and comes twice on 27 October.
        assert_eq!(
            times("30 2 * * *", "2030-03-30T00:00:00Z"),
            ["03-30T01:30", "03-31T01:00", "04-01T00:30"]
        );
        assert_eq!(
            times("30 2 * * *", "2030-10-26T00:00:00Z"),
            ["10-26T00:30", "10-27T00:30", "10-28T01:30"]
        );
        assert_eq!(times("30 2,14 * * *", "2030-10-27T00:00:00Z"), ["10-27T00:30", "10-27T13:30"]);
    }

    #[test]
    fn an_interval_keeps_its_pace_when_the_clocks_change() {
        assert_eq!(times("0 * * * *", "2030-03-30T23:30:00Z"), ["03-31T00:00", "03-31T01:00", "03-31T02:00"]);
        assert_eq!(times("0 * * * *", "2030-10-26T23:30:00Z"), ["10-27T00:00", "10-27T01:00", "10-27T02:00"]);
    }

    #[test]
    fn a_mistake_is_named_by_its_field() {
        for (cron, zone, field) in [
            ("", UTC, "cron"),
            ("61 * * * *", UTC, "cron"),
            ("0 0 30 2 *", UTC, "cron"),
            ("0 0 0 1 1 * 2040", UTC, "cron"),
            ("@daily", "Mars/Olympus", "timezone"),
            ("@daily", "../../etc/passwd", "timezone"),
        ] {
            assert_eq!(next(cron, zone, Time::now()).unwrap_err().0.errors[0].field, field, "{cron} {zone}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_pattern_is_refused_or_moves_on(
            fields in prop::collection::vec("[*]|[*]|[*]|[0-9]|[*]/[0-9]|[0-9*/,L#W?-]{1,4}", 5..7),
            zone in prop::sample::select(vec![UTC, "America/Nuuk", "Australia/Lord_Howe"]),
            after in 1_800_000_000_000..1_900_000_000_000i64,
        ) {
            let after = Time::from_millis(after);
            match next(&fields.join(" "), zone, after) {
                Ok(time) => prop_assert!(time > after),
                Err(error) => prop_assert_eq!(&error.0.errors[0].field, "cron"),
            }
        }
    }
}
