//! A bounded memory of recent tasks.

use std::collections::VecDeque;

use a2a::{Part, Task};
use pult_api::secret::Sha256;

const MAX_TASKS: usize = 1024;
/// For the answers. All else in a task is small and of bounded size.
const MAX_BYTES: usize = 4 << 20;

/// Whom the registry says a request is from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Caller(Sha256);

impl Caller {
    pub fn new(id: &[u8]) -> Self {
        Self(Sha256::of(id))
    }

    pub fn conversation(self, context_id: &str) -> Sha256 {
        Sha256::of([&self.0.0, context_id.as_bytes()].concat())
    }
}

#[derive(Default)]
pub(super) struct RecentTasks {
    /// The one written longest ago comes first.
    entries: VecDeque<(Caller, Task)>,
    bytes: usize,
}

impl RecentTasks {
    pub fn get(&self, caller: Caller, id: &str) -> Option<&Task> {
        self.entries.iter().find(|(owner, task)| *owner == caller && task.id == id).map(|(_, task)| task)
    }

    /// Adds or replaces a task, and forgets the oldest others to make room.
    pub fn put(&mut self, caller: Caller, task: Task) {
        if let Some(earlier) = self.entries.iter().position(|(_, known)| known.id == task.id) {
            self.forget(earlier);
        }
        self.bytes += answer_bytes(&task);
        while !self.entries.is_empty() && (self.entries.len() >= MAX_TASKS || self.bytes > MAX_BYTES) {
            self.forget(0);
        }
        self.entries.push_back((caller, task));
    }

    fn forget(&mut self, position: usize) {
        self.bytes -= self.entries.remove(position).map_or(0, |(_, task)| answer_bytes(&task));
    }
}

fn answer_bytes(task: &Task) -> usize {
    let parts = task.artifacts.iter().flatten().flat_map(|artifact| &artifact.parts);
    parts.filter_map(Part::as_text).map(str::len).sum()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn task(id: usize, bytes: usize) -> Task {
        serde_json::from_value(json!({
            "id": id.to_string(),
            "contextId": "c",
            "status": {"state": "TASK_STATE_COMPLETED"},
            "artifacts": [{"artifactId": "a", "parts": [{"text": "x".repeat(bytes)}]}],
        }))
        .unwrap()
    }

    #[test]
    fn the_oldest_tasks_give_way_by_count_and_by_size() {
        let (mut tasks, caller) = (RecentTasks::default(), Caller::new(b"a"));
        (0..=MAX_TASKS).for_each(|id| tasks.put(caller, task(id, 1)));
        assert!(tasks.get(caller, "0").is_none() && tasks.get(caller, "1").is_some());

        tasks.put(caller, task(1, MAX_BYTES - 2));
        let kept: Vec<_> = tasks.entries.iter().map(|(_, task)| task.id.parse::<usize>().unwrap()).collect();
        assert_eq!((kept, tasks.bytes), (vec![MAX_TASKS - 1, MAX_TASKS, 1], MAX_BYTES));
    }
}
