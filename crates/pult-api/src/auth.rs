//! What `GET /auth/can` answers.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Decision {
    pub allowed: bool,
    /// The role or the relationships that allow it, or else what is missing.
    pub reason: String,
    pub subject: String,
    /// The method and the path.
    pub route: String,
    pub namespace: String,
}
