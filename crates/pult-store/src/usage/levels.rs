//! Which of the sums answer for a range of time. The table `usage_levels` has the same numbers.

use std::ops::Range;

use pult_api::time::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Span {
    Minute = 1,
    Hour,
    Day,
}

impl Span {
    const fn millis(self) -> i64 {
        match self {
            Self::Minute => 60_000,
            Self::Hour => 3_600_000,
            Self::Day => 86_400_000,
        }
    }

    pub(super) const fn level(self, by_key: bool) -> i64 {
        self as i64 + if by_key { 0 } else { 3 }
    }

    pub const fn floor(self, time: Time) -> Time {
        Time::from_millis(time.millis() - time.millis().rem_euclid(self.millis()))
    }

    pub(super) const fn ceil(self, time: Time) -> Time {
        self.floor(Time::from_millis(time.millis() + self.millis() - 1))
    }

    /// Every minute that overlaps the range, once, in the longest spans up to this one.
    pub(super) fn cover(self, range: Range<Time>) -> Vec<(Self, Range<Time>)> {
        let whole = self.ceil(range.start)..self.floor(range.end);
        let finer = match self {
            Self::Minute if range.is_empty() => return Vec::new(),
            Self::Minute => return vec![(self, self.floor(range.start)..self.ceil(range.end))],
            Self::Hour => Self::Minute,
            Self::Day => Self::Hour,
        };
        if whole.is_empty() {
            return finer.cover(range);
        }
        [finer.cover(range.start..whole.start), finer.cover(whole.end..range.end), vec![(self, whole)]]
            .concat()
    }
}
