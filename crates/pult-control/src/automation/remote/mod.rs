//! What pipelines have done on machines: the orders of activities, and supervised processes.

mod logs;
mod process;
mod spec;
mod tend;
mod wait;

use pult_api::automation::remote::ActivityOrder;
use pult_api::fleet::unit::Order;
use pult_store::Reader;
use secrecy::ExposeSecret as _;

pub use self::process::Process;
pub use self::tend::{is_holder, keep, note_state};
pub use self::wait::await_users_of;
use crate::agents::Secret;
use crate::error::Result;
use crate::plane::Plane;

/// Puts these secrets' present values into the order, which rests encrypted until its unit ends.
/// Whether the run may have them, and the binary, is for the caller to check.
pub async fn order_for(
    plane: &Plane,
    reader: &mut Reader,
    mut order: ActivityOrder,
    secret_ids: &[String],
) -> Result<Order> {
    for id in secret_ids {
        let (value, _) = Secret::open(plane, reader, &Secret::address(&order.call.namespace, id)).await?;
        order.call.secrets.0.insert(id.clone(), value.expose_secret().into());
    }
    Ok(Order::Activity(order))
}
