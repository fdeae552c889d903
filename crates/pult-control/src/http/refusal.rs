//! Which errors the audit log takes for refusals.

use std::sync::Arc;

use super::{Endpoint, Request};
use crate::audit::{self, Attempt};
use crate::error::Error;
use crate::plane::Plane;

/// `asked` is absent where the caller was not authenticated.
pub async fn record(plane: &Arc<Plane>, endpoint: &Endpoint, asked: Option<&Request>, error: &Error) {
    let problem = &error.0;
    let wants_right = matches!(problem.status, 401 | 403) || error.is_hidden();
    // An error that names an operation is of a command that was accepted.
    let is_refusal = problem.status < 500 && problem.operation_link.is_none();
    if !(is_refusal && (wants_right || endpoint.is_write)) {
        return;
    }
    let entered = asked.map(|asked| asked.namespace.as_str()).filter(|namespace| !namespace.is_empty());
    let named = asked.and_then(|asked| asked.parameter("namespace")).filter(|_| endpoint.in_namespace);
    let attempt = Attempt {
        caller: asked.map(|asked| asked.caller.clone()),
        method: endpoint.method.clone(),
        path: endpoint.path.clone(),
        kind: endpoint.kind.map(|kind| kind.about()),
        id: asked.and_then(|asked| asked.path.first().cloned()),
        namespace: entered.or(named).map(String::from),
        has_entered: entered.is_some(),
    };
    // Whoever reads the entry may be the caller, who must not learn from it that something is hidden.
    let code = if error.is_hidden() { "not_found" } else { &problem.code };
    audit::refused(plane, attempt, problem.status, code).await;
}
