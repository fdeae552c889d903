//! Streams, lists and cancels, also where two versions share their tasks.

use reqwest::Response;

use super::*;
use crate::workload::store::{Caller, Store};

impl Workload {
    /// Starts a task that waits for the gateway, and returns the parameters that name it.
    async fn held_task(&self) -> Value {
        self.gateway.open.send_replace(false);
        json!({"id": self.call("ada", "SendMessage", detached("later")).await["result"]["task"]["id"]})
    }

    async fn open(&self, method: &str, params: Value) -> Response {
        let stream = self.request("ada", method, params).send().await.unwrap();
        assert_eq!(stream.headers()["content-type"], "text/event-stream");
        stream
    }
}

async fn results(stream: Response) -> Vec<Value> {
    let text = stream.text().await.unwrap();
    let events = text.lines().filter_map(|line| line.strip_prefix("data: "));
    events.map(|event| serde_json::from_str::<Value>(event).unwrap()["result"].take()).collect()
}

fn streamed_text(results: &[Value]) -> String {
    results.iter().filter_map(|it| it["artifactUpdate"]["artifact"]["parts"][0]["text"].as_str()).collect()
}

fn last_state(results: &[Value]) -> &Value {
    &results.last().unwrap()["statusUpdate"]["status"]["state"]
}

#[tokio::test]
async fn a_stream_is_the_task_then_its_answer_then_its_end_in_either_version() {
    let workload = Workload::start().await;
    let new = results(workload.open("SendStreamingMessage", message("hi")).await).await;
    assert_eq!(new[0]["task"]["status"]["state"], "TASK_STATE_WORKING");
    assert_eq!((&*streamed_text(&new), last_state(&new)), ("re: hi", &json!("TASK_STATE_COMPLETED")));

    let parts = json!([{"kind": "text", "text": "hi"}]);
    let params = json!({"message": {"kind": "message", "messageId": "m", "role": "user", "parts": parts}});
    let old = results(workload.open("message/stream", params).await).await;
    let [task, .., piece, end] = &old[..] else { panic!("{old:?}") };
    assert_eq!([&task["kind"], &piece["kind"], &end["kind"]], ["task", "artifact-update", "status-update"]);
    assert_eq!((&task["history"][0]["parts"], &piece["lastChunk"]), (&parts, &json!(true)));
    assert_eq!((&end["status"]["state"], &end["final"]), (&json!("completed"), &json!(true)));
}

#[tokio::test]
async fn a_quiet_stream_is_kept_alive_and_its_task_outlives_it() {
    let workload = Workload::start().await;
    workload.gateway.open.send_replace(false);
    let mut stream = workload.open("SendStreamingMessage", message("slow")).await;
    while stream.chunk().await.unwrap().unwrap() != ": working\n\n" {}
    drop(stream);
    let listed = workload.call("ada", "ListTasks", json!({"status": "TASK_STATE_WORKING"})).await;
    let again = workload.open("SubscribeToTask", json!({"id": listed["result"]["tasks"][0]["id"]})).await;
    workload.gateway.open.send_replace(true);
    assert_eq!(streamed_text(&results(again).await), "re: slow");
}

#[tokio::test]
async fn either_version_follows_and_cancels_a_task_but_only_for_its_caller() {
    let old = Workload::start().await;
    let new = old.successor().await;
    for asked in [&old, &new] {
        let id = old.held_task().await;
        for method in ["GetTask", "CancelTask", "SubscribeToTask"] {
            assert_eq!(asked.call("bob", method, id.clone()).await["error"]["code"], -32001, "{method}");
        }
        let working = asked.call("ada", "GetTask", id.clone()).await;
        assert_eq!(working["result"]["status"]["state"], "TASK_STATE_WORKING");
        let stream = asked.open("SubscribeToTask", id.clone()).await;
        let cancelled = asked.call("ada", "CancelTask", id.clone()).await;
        assert_eq!(cancelled["result"]["status"]["state"], "TASK_STATE_CANCELED");
        assert_eq!(old.health().await.in_flight, 0);
        assert_eq!(last_state(&results(stream).await), "TASK_STATE_CANCELED");
        assert_eq!(asked.call("ada", "SubscribeToTask", id).await["error"]["code"], -32004);
    }
}

#[tokio::test]
async fn a_terminated_version_finishes_its_detached_tasks_for_the_next() {
    let old = Workload::start().await;
    let (new, id) = (old.successor().await, old.held_task().await);
    let stream = new.open("SubscribeToTask", id.clone()).await;
    old.terminate.cancel();
    until(async || old.anonymous(Method::GET, "/healthz").send().await.err()).await;
    assert!(!old.process.is_finished());
    old.gateway.open.send_replace(true);
    assert_eq!(streamed_text(&results(stream).await), "re: later");
    old.process.await.unwrap().unwrap();
    assert_eq!(
        new.call("ada", "GetTask", id).await["result"]["artifacts"][0]["parts"][0]["text"],
        "re: later"
    );
}

#[tokio::test]
async fn a_task_whose_process_died_has_failed_and_keeps_what_it_said() {
    let workload = Workload::start().await;
    let mut progress = progress::Progress::new(opening());
    let store = Store::new(&workload.folder.path().join("data"));
    let mut writer = store.create(Caller::new(b"ada"), &progress.opening).unwrap();
    let id = json!({"id": progress.opening.id});
    let stream = workload.open("SubscribeToTask", id.clone()).await;
    for piece in ["so ", "far"] {
        progress.say(piece);
        writer.catch_up(&progress).unwrap();
    }
    drop(writer);
    let events = results(stream).await;
    assert_eq!((&*streamed_text(&events), last_state(&events)), ("so far", &json!("TASK_STATE_FAILED")));
    let task = workload.call("ada", "GetTask", id).await["result"].take();
    assert_eq!(task["status"], events.last().unwrap()["statusUpdate"]["status"]);
}

#[tokio::test]
async fn without_its_folder_an_agent_answers_only_those_who_wait() {
    let workload = Workload::start().await;
    fs::write(workload.folder.path().join("data"), "not a folder").unwrap();
    let events = results(workload.open("SendStreamingMessage", message("hi")).await).await;
    assert_eq!(streamed_text(&events), "re: hi");
    assert_eq!(workload.call("ada", "SendMessage", detached("hi")).await["error"]["code"], -32603);
}

#[tokio::test]
async fn lists_are_filtered_paged_and_private() {
    let workload = Workload::start().await;
    let mut sent = Vec::new();
    for context in ["a", "b", "a", "a", "b"] {
        let mut params = message(context);
        params["message"]["context_id"] = context.into();
        sent.insert(0, workload.call("ada", "SendMessage", params).await["result"]["task"].take());
    }
    let list = async |params| workload.call("ada", "ListTasks", params).await["result"].take();
    let (mut token, mut paged) = (json!(""), Vec::new());
    for _ in 0..3 {
        let mut page = list(json!({"pageSize": 2, "pageToken": token, "includeArtifacts": true})).await;
        assert_eq!((&page["pageSize"], &page["totalSize"]), (&json!(2), &json!(5)));
        paged.append(page["tasks"].as_array_mut().unwrap());
        token = page["nextPageToken"].take();
    }
    assert_eq!((&paged, token), (&sent, json!("")));

    for (filter, count) in [
        (json!({"contextId": "a"}), 3),
        (json!({"status": "TASK_STATE_FAILED"}), 0),
        (json!({"statusTimestampAfter": sent[1]["status"]["timestamp"]}), 2),
    ] {
        assert_eq!(list(filter).await["totalSize"], count);
    }
    let bare = json!({"id": sent[0]["id"], "contextId": "b", "status": sent[0]["status"]});
    assert_eq!(list(json!({"historyLength": 0})).await["tasks"][0], bare);
    assert_eq!(workload.call("bob", "ListTasks", json!(null)).await["result"]["tasks"], json!([]));
}
