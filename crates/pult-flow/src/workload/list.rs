//! `ListTasks`: a caller's tasks, the most recently changed first.

use std::sync::Arc;

use a2a::{A2AError, ListTasksRequest, ListTasksResponse, TaskState};

use super::follow::unreadable;
use super::progress::{Progress, Shown};
use super::store::{Caller, Store};
use super::tasks::Tasks;

const DEFAULT_PAGE_SIZE: i32 = 50;
const MAX_PAGE_SIZE: i32 = 100;
/// A page ends early once it holds this much.
const MAX_PAGE_BYTES: usize = 8 << 20;

/// A task's time in microseconds, and its id. A page token is the last one shown.
type Rank = (i64, String);

pub(super) async fn list(
    tasks: &Arc<Tasks>,
    caller: Caller,
    request: ListTasksRequest,
) -> Result<ListTasksResponse, A2AError> {
    let (tasks, turn) = (Arc::clone(tasks), Arc::clone(&tasks.listing).lock_owned().await);
    let listed = tokio::task::spawn_blocking(move || (page(&tasks.store, caller, &request), turn).0);
    listed.await.map_err(|_| A2AError::internal("the tasks could not be listed"))?
}

fn page(store: &Store, caller: Caller, request: &ListTasksRequest) -> Result<ListTasksResponse, A2AError> {
    let page_size = request.page_size.unwrap_or(DEFAULT_PAGE_SIZE);
    if !(1..=MAX_PAGE_SIZE).contains(&page_size) {
        return Err(A2AError::invalid_params(format!("pageSize must be from 1 to {MAX_PAGE_SIZE}")));
    }
    let artifacts = request.include_artifacts == Some(true);
    let shown = Shown { artifacts, ..Shown::with_history_length(request.history_length)? };
    let after =
        request.page_token.as_deref().filter(|token| !token.is_empty()).map(read_token).transpose()?;
    let matching = |id: &str| -> Result<Option<Progress>, A2AError> {
        let progress = store.open(caller, id).map_err(unreadable)?.map(|reader| reader.progress);
        Ok(progress.filter(|progress| matches(request, progress)))
    };

    // Only ranks are kept of the first pass, so that one task at a time is in memory.
    let mut ranks = Vec::<Rank>::new();
    for id in store.ids(caller).map_err(unreadable)? {
        if let Some(at) = matching(&id)?.and_then(|progress| progress.status().timestamp) {
            ranks.push((at.timestamp_micros(), id));
        }
    }
    ranks.sort_unstable_by(|a, b| b.cmp(a));
    let total_size = i32::try_from(ranks.len()).unwrap_or(i32::MAX);
    let mut rest = ranks.iter().filter(|rank| after.as_ref().is_none_or(|after| *rank < after)).peekable();
    let (mut tasks, mut bytes, mut next_page_token) = (Vec::new(), 0, String::new());
    while let Some((at, id)) = rest.next() {
        let Some(task) = matching(id)?.map(|progress| progress.task(shown)) else { continue };
        bytes += serde_json::to_vec(&task).map_or(0, |json| json.len());
        tasks.push(task);
        if (tasks.len() >= page_size as usize || bytes >= MAX_PAGE_BYTES) && rest.peek().is_some() {
            next_page_token = format!("{at}.{id}");
            break;
        }
    }
    Ok(ListTasksResponse { tasks, next_page_token, page_size, total_size })
}

fn read_token(token: &str) -> Result<Rank, A2AError> {
    let rank = token.split_once('.').and_then(|(at, id)| Some((at.parse().ok()?, id.into())));
    rank.ok_or_else(|| A2AError::invalid_params("pageToken is not the nextPageToken of an earlier page"))
}

fn matches(request: &ListTasksRequest, progress: &Progress) -> bool {
    let status = progress.status();
    request.context_id.as_ref().is_none_or(|id| id.is_empty() || *id == progress.opening.context_id)
        && request
            .status
            .as_ref()
            .is_none_or(|state| [&TaskState::Unspecified, &status.state].contains(&state))
        && request.status_timestamp_after <= status.timestamp
}
