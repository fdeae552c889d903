//! Ending all that a job has started.

use std::collections::HashSet;
use std::time::Duration;
use std::{fs, io};

use rustix::process::{Pid, Signal, kill_process};
use tokio::time::Instant;

use super::GRACE;

/// In the environment of a job's processes, by which those are found that have left its group and tree.
pub const MARK: &str = "PULT_UNIT";
const KILL_PATIENCE: Duration = Duration::from_secs(10);
const PACE: Duration = Duration::from_millis(50);

/// A number alone may go to another process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Identity {
    id: i32,
    start: u64,
}

#[derive(Debug, PartialEq, Eq)]
struct Process {
    identity: Identity,
    parent: i32,
    group: i32,
}

/// Returns once none is left: SIGTERM first, and SIGKILL after the grace.
pub async fn end(unit: &str, group: Option<i32>) -> io::Result<()> {
    let (start, mut known) = (Instant::now(), HashSet::new());
    for round in 0.. {
        let mark = format!("{MARK}={unit}");
        known = tokio::task::spawn_blocking(move || survivors(&mark, group, &known)).await??;
        if known.is_empty() {
            break;
        }
        if start.elapsed() > GRACE + KILL_PATIENCE {
            let ids: Vec<_> = known.iter().take(10).map(|process| process.id.to_string()).collect();
            return Err(io::Error::other(format!("the node cannot kill the processes {}", ids.join(", "))));
        }
        // What a process starts in order to clean up gets the rest of the grace.
        let signal =
            if start.elapsed() > GRACE { Some(Signal::KILL) } else { (round == 0).then_some(Signal::TERM) };
        if let Some(signal) = signal {
            for id in known.iter().filter_map(|process| Pid::from_raw(process.id)) {
                // The next look says whether it worked.
                let _ = kill_process(id, signal);
            }
        }
        tokio::time::sleep(PACE).await;
    }
    Ok(())
}

/// Those that were known, are in the group or bear the mark, and their descendants.
fn survivors(mark: &str, group: Option<i32>, known: &HashSet<Identity>) -> io::Result<HashSet<Identity>> {
    let all = fs::read_dir("/proc")?.filter_map(|entry| {
        let id: i32 = entry.ok()?.file_name().to_str()?.parse().ok()?;
        parse(id, &String::from_utf8_lossy(&fs::read(format!("/proc/{id}/stat")).ok()?))
    });
    let (mut found, mut others): (Vec<_>, Vec<_>) = all.partition(|process| {
        known.contains(&process.identity) || Some(process.group) == group || bears(process.identity.id, mark)
    });
    let mut visited = 0;
    while let Some(parent) = found.get(visited).map(|process| process.identity.id) {
        found.extend(others.extract_if(.., |process| process.parent == parent));
        visited += 1;
    }
    Ok(found.into_iter().map(|process| process.identity).collect())
}

fn bears(id: i32, mark: &str) -> bool {
    fs::read(format!("/proc/{id}/environ"))
        .is_ok_and(|environment| environment.split(|byte| *byte == 0).any(|entry| entry == mark.as_bytes()))
}

/// None for a process that has ended, and only waits for its parent to notice.
fn parse(id: i32, stat: &str) -> Option<Process> {
    // The fields from the third on, as proc_pid_stat(5) lists them. The name before them may hold anything.
    let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
    let field = |number: usize| fields.get(number - 3).copied();
    if matches!(field(3)?, "Z" | "X") && matches!(field(20)?, "0" | "1") {
        return None;
    }
    Some(Process {
        identity: Identity { id, start: field(22)?.parse().ok()? },
        parent: field(4)?.parse().ok()?,
        group: field(5)?.parse().ok()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pose_as_fields_and_a_zombie_is_gone() {
        let stat = |state| format!("7 (a) Z 1 1) {state} 5 6 6 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 4242 0");
        let process = Process { identity: Identity { id: 7, start: 4242 }, parent: 5, group: 6 };
        assert_eq!(parse(7, &stat("S")), Some(process));
        assert_eq!(parse(7, &stat("Z")), None);
    }
}
