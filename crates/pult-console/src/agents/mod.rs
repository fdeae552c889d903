//! Agents: publishing a flow, the gates, versions.

use crate::Routes;

pub fn routes() -> Routes {
    Routes::new()
}
