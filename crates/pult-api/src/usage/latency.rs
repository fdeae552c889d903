//! How long served requests took, in a form that can be added up.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Where each bucket but the last one ends. They are stored, so they never change.
const BOUNDS_MS: [u64; Durations::BUCKETS - 1] =
    [25, 100, 250, 500, 1000, 2000, 4000, 8000, 15_000, 30_000, 60_000];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Vec<u64>")]
pub struct Durations {
    pub total_ms: u64,
    pub buckets: [u64; Self::BUCKETS],
}

/// Of the requests that were served, from arrival to the end of the answer, in milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Latency {
    pub requests: u64,
    pub total_ms: u64,
    pub mean_ms: u64,
    /// Like `p95Ms`, an estimate from a histogram.
    pub p50_ms: u64,
    pub p95_ms: u64,
}

impl Durations {
    pub const BUCKETS: usize = 12;

    pub fn record(&mut self, millis: u64) {
        self.total_ms = self.total_ms.saturating_add(millis);
        self.buckets[BOUNDS_MS.partition_point(|bound| *bound < millis)] += 1;
    }

    pub fn add(&mut self, other: &Self) {
        self.total_ms = self.total_ms.saturating_add(other.total_ms);
        for (count, more) in self.buckets.iter_mut().zip(other.buckets) {
            *count = count.saturating_add(more);
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn latency(&self) -> Option<Latency> {
        let requests: u64 = self.buckets.iter().sum();
        let mean_ms = self.total_ms.checked_div(requests)?;
        // Where all lie in one bucket, the mean says more about the middle than the bucket does.
        let p50_ms =
            if self.buckets.contains(&requests) { mean_ms } else { self.quantile(0.5 * requests as f64) };
        let p95_ms = self.quantile(0.95 * requests as f64).min(self.total_ms).max(p50_ms);
        Some(Latency { requests, total_ms: self.total_ms, mean_ms, p50_ms, p95_ms })
    }

    /// Takes a bucket's requests to be evenly spread. The last bucket has no end, and gives its start.
    fn quantile(&self, mut rank: f64) -> u64 {
        let mut start = 0;
        for (count, end) in self.buckets.map(|count| count as f64).into_iter().zip(BOUNDS_MS) {
            if rank <= count {
                return start + ((end - start) as f64 * rank / count) as u64;
            }
            (rank, start) = (rank - count, end);
        }
        start
    }
}

/// On the wire it is the total and then the buckets, without the zeros at their end.
impl Serialize for Durations {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let used = self.buckets.iter().rposition(|count| *count > 0).map_or(0, |last| last + 1);
        serializer.collect_seq([&self.total_ms].into_iter().chain(&self.buckets[..used]))
    }
}

impl From<Vec<u64>> for Durations {
    fn from(numbers: Vec<u64>) -> Self {
        let number = |at: usize| numbers.get(at).copied().unwrap_or(0);
        Self { total_ms: number(0), buckets: std::array::from_fn(|bucket| number(bucket + 1)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn even_durations_give_their_true_quantiles() {
        let mut durations = Durations::default();
        assert_eq!(durations.latency(), None);
        (1..=2000).for_each(|millis| durations.record(millis));
        let Latency { requests, mean_ms, p50_ms, p95_ms, .. } = durations.latency().unwrap();
        assert_eq!([requests, mean_ms, p50_ms, p95_ms], [2000, 1000, 1000, 1900]);
        let wire = serde_json::to_string(&durations).unwrap();
        assert_eq!(wire, "[2001000,25,75,150,250,500,1000]");
        assert_eq!(serde_json::from_str::<Durations>(&wire).unwrap(), durations);
    }

    #[test]
    fn one_request_is_its_own_median() {
        for millis in [0, 3, 700, 90_000] {
            let mut durations = Durations::default();
            durations.record(millis);
            assert_eq!(durations.latency().map(|it| (it.p50_ms, it.p95_ms)), Some((millis, millis)));
        }
    }
}
