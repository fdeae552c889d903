//! The lines of a workload's pods. A position in them is a time, in nanoseconds.

use super::objects::CONTAINER;
use super::site::Kind;
use super::{Kubernetes, failure, status};
use crate::error::Result;

impl Kubernetes {
    pub(super) async fn lines(&self, name: &str, from: Option<u64>) -> Result<(String, u64)> {
        let (second, mut logs) = (from.map(|nanos| (nanos / 1_000_000_000).cast_signed()), Vec::new());
        for pod in self.parts(Kind::Pod, name).await? {
            let id = self.site.all(Kind::Pod).named(status::name(&pod));
            // The last words of a container that crashed stay.
            let has_restarted = status::container(&pod)["lastState"]["terminated"].is_object();
            for previous in [true, false].into_iter().filter(|&previous| has_restarted || !previous) {
                match self.cluster.log_since(&id, CONTAINER, second, previous).await {
                    Ok(log) => logs.push(log),
                    // The container has yet to start, or has just gone.
                    Err(error) if matches!(error.status(), Some(400 | 404)) => {}
                    Err(error) => return Err(failure(error)),
                }
            }
        }
        Ok(merged(&logs, from.unwrap_or(0)))
    }
}

/// The whole lines after a time, in order and without their times. While a container waits to
/// be restarted, its present log is also its previous one.
pub fn merged(logs: &[String], after: u64) -> (String, u64) {
    let lines = logs.iter().flat_map(|log| log.split_inclusive('\n')).filter(|line| line.ends_with('\n'));
    let mut lines: Vec<_> = lines.filter_map(stamped).filter(|&(at, _)| at > after).collect();
    lines.sort_by_key(|&(at, _)| at);
    lines.dedup();
    (lines.iter().map(|&(_, text)| text).collect(), lines.last().map_or(after, |&(at, _)| at))
}

fn stamped(line: &str) -> Option<(u64, &str)> {
    let (time, text) = line.split_once(' ')?;
    Some((time.parse::<jiff::Timestamp>().ok()?.as_nanosecond().try_into().ok()?, text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_gets_each_whole_line_once() {
        let crashed = "1970-01-01T00:00:01.000000001Z one\n1970-01-01T00:00:01.000000002Z two\n";
        let next = "1970-01-01T00:00:02Z three\n1970-01-01T00:00:03Z fo";
        let logs = [next, crashed, crashed].map(String::from);
        assert_eq!(merged(&logs, 0), ("one\ntwo\nthree\n".into(), 2_000_000_000));
        assert_eq!(merged(&logs, 1_000_000_001).0, "two\nthree\n");
        assert_eq!(merged(&logs, 2_000_000_000), (String::new(), 2_000_000_000));
    }
}
