//! How long the control plane keeps its history.

use std::time::Duration;

use pult_control::Retention;

const DAY: Duration = Duration::from_secs(24 * 3600);

#[derive(clap::Args, Clone)]
pub struct RetentionOptions {
    /// How long single requests are kept, or `never` to remove none
    #[arg(long, env = "PULT_ACTIVITY_RETENTION", value_name = "D", default_value = "30d", help_heading = "Retention", value_parser = age)]
    activity_retention: Age,
    /// How long usage by the minute is kept, or `never` to remove none; its hours and days stay
    #[arg(long, env = "PULT_USAGE_RETENTION", value_name = "D", default_value = "90d", help_heading = "Retention", value_parser = age)]
    usage_retention: Age,
    /// How long usage by the hour and by the day is kept, or `never` to remove none
    #[arg(long, env = "PULT_ROLLUP_RETENTION", value_name = "D", default_value = "never", help_heading = "Retention", value_parser = age)]
    rollup_retention: Age,
    /// How long ended operations are kept, or `never` to remove none
    #[arg(long, env = "PULT_OPERATION_RETENTION", value_name = "D", default_value = "90d", help_heading = "Retention", value_parser = operation_age)]
    operation_retention: Age,
}

#[derive(Clone, Copy)]
struct Age(Option<Duration>);

impl RetentionOptions {
    pub const fn settings(&self) -> Retention {
        Retention {
            activity: self.activity_retention.0,
            usage: self.usage_retention.0,
            rollups: self.rollup_retention.0,
            operations: self.operation_retention.0,
        }
    }
}

fn at_least(least: Duration, text: &str) -> Option<Age> {
    let length =
        humantime::parse_duration(text).ok().filter(|length| (least..=DAY * 36_525).contains(length));
    (text == "never" || length.is_some()).then_some(Age(length))
}

/// Less than an hour is likelier a slip, such as `6m` for six months, than a wish.
fn age(text: &str) -> Result<Age, &'static str> {
    at_least(DAY / 24, text).ok_or("expected a time from 1h to 100y, such as 30d, or never")
}

/// A replayed command reads its operation, and can come for two days.
fn operation_age(text: &str) -> Result<Age, &'static str> {
    at_least(DAY * 3, text).ok_or("expected a time from 3d to 100y, such as 90d, or never")
}
