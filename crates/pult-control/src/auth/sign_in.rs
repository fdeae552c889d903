//! Where single sign-on meets authentication.

use pult_api::time::Time;

use super::Subject;
use crate::error::{Error, Result};
use crate::plane::Plane;

/// Whom the identity provider vouches for.
pub struct Identity {
    pub subject: Subject,
    pub groups: Vec<String>,
    pub expires_at: Time,
}

pub async fn signed_in(_plane: &Plane, _jwt: &str) -> Result<Identity> {
    Err(Error::new(401, "unauthenticated", "this server has no single sign-on; send a token (cpt_…)"))
}
