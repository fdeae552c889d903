//! What the activity log is told about a call.

use std::sync::Arc;

use axum::http::HeaderMap;
use pult_replica::{Credential, Grant, Replica, Subject, Ticket};

use crate::rejection::Rejection;

/// Of A2A 1.0, and then of 0.3.
const METHODS: [&str; 11] = [
    "SendMessage",
    "SendStreamingMessage",
    "GetTask",
    "ListTasks",
    "CancelTask",
    "SubscribeToTask",
    "message/send",
    "message/stream",
    "tasks/get",
    "tasks/cancel",
    "tasks/resubscribe",
];

/// Any other method is the caller's own text, which is never recorded.
pub fn operation_of(body: &[u8]) -> &'static str {
    let method =
        crate::answer::member_of(body, "method").and_then(|it| serde_json::from_str::<String>(it.get()).ok());
    METHODS.into_iter().find(|known| method.as_deref() == Some(known)).unwrap_or("other")
}

pub fn subject(caller: &Credential, agent: &Arc<str>, namespace: &str) -> Subject {
    match caller.grant() {
        Grant::Key(_) => Subject::Agent(Arc::clone(agent)),
        _ => Subject::AgentForToken(Arc::new((agent.to_string(), namespace.into()))),
    }
}

/// For a call that was refused before its limits were asked. An unknown caller leaves no trace.
pub fn note_refusal(
    replica: &Arc<Replica>,
    headers: &HeaderMap,
    id: &str,
    ticket: Ticket,
    rejection: &Rejection,
) {
    let Some(view) = replica.view() else { return };
    let Some(caller) = pult_replica::presented_secret(headers).and_then(|it| view.credential(&it)) else {
        return;
    };
    let agent = view.catalog().agents.get_key_value(id);
    let subject = match (caller.grant(), agent) {
        // A key's namespace must not learn which agents another one has.
        (Grant::Key(_), _) => {
            let home = caller.id().split_once('/').map(|(namespace, _)| namespace);
            let known = agent.filter(|(_, agent)| home == Some(&agent.entry.namespace));
            Subject::Agent(known.map(|(id, _)| Arc::clone(id)).unwrap_or_default())
        }
        (_, Some((id, agent))) => subject(caller, id, &agent.entry.namespace),
        // A token's calls are filed in the namespace of their agent.
        (_, None) => return,
    };
    view.note_refusal(caller, subject, ticket, rejection.ending());
}
