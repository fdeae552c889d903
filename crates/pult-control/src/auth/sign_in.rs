//! Where single sign-on meets authentication.

use pult_api::time::Time;

use super::{Subject, SubjectType};
use crate::error::{Error, Result};
use crate::oidc::Person;
use crate::plane::Plane;

/// Whom the identity provider vouches for.
pub struct Identity {
    pub subject: Subject,
    pub groups: Vec<String>,
    pub expires_at: Time,
}

impl From<Person> for Identity {
    fn from(Person { id, groups, expires_at }: Person) -> Self {
        Self { subject: Subject { category: SubjectType::Human, id }, groups, expires_at }
    }
}

pub async fn signed_in(plane: &Plane, jwt: &str) -> Result<Identity> {
    let oidc = plane.oidc.as_ref().ok_or_else(|| {
        Error::new(401, "unauthenticated", "this server has no single sign-on; send a token (cpt_…)")
    })?;
    Ok(oidc.check_bearer(jwt).await?.into())
}
