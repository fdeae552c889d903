//! Waiting for a command that the next one builds on.

use pult_api::operation::{Operation, OperationState};
use pult_api::resource::Accepted;
use pult_client::Link;

use crate::page::{Result, Trouble};
use crate::visit::Visit;

const PATIENCE_SECONDS: &str = "20";

/// Returns once the command's operation has succeeded.
pub async fn settle(visit: &Visit, accepted: &Accepted) -> Result<()> {
    let link = Link::given(&accepted.operation_link).with("wait", PATIENCE_SECONDS);
    let Operation { state, error, type_name, resource_id, .. } = visit.api.get(&link).await?;
    let outcome = match (state, error) {
        (OperationState::Succeeded, _) => return Ok(()),
        (_, Some(error)) => format!("failed: {}", error.message),
        (_, None) => "is not confirmed by the replicas yet; send this again to go on once it is".into(),
    };
    Err(Trouble::new(409, "unconfirmed", format!("{type_name} of {resource_id} {outcome}")))
}
