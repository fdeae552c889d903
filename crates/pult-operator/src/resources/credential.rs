//! A provider's credential, from its Secret.

use pult_api::resource::Resource;
use pult_api::secret::Sha256;
use pult_client::Command;
use secrecy::{ExposeSecret as _, SecretString};
use serde_json::{Value, json};

use super::definition::{SecretKey, Status};
use super::{Document, Target, operations};
use crate::frame::{NotReady, Pass};

pub struct Credential {
    /// A missing Secret holds back only what needs it, and never the change that disables the provider.
    secret: Result<SecretString, NotReady>,
    /// Of the Secret, so that nothing derived from its value reaches the status.
    pub version: String,
}

/// What must come before a change, so that no key goes to an endpoint that it was not meant for.
#[derive(Debug, PartialEq, Eq)]
pub enum First {
    Nothing,
    Disable,
    SetCredential,
}

impl Credential {
    pub async fn read(pass: &Pass, source: &SecretKey) -> Result<Self, NotReady> {
        // The version comes first: a change in between then costs another pass, and is not missed.
        let found = pass.get("v1", "Secret", &source.name).await?.unwrap_or_default();
        let version = json!([source.key, found["metadata"]["uid"], found["metadata"]["resourceVersion"]]);
        let version = format!("{:.16}", Sha256::of(version.to_string()));
        Ok(Self { secret: pass.secret(&source.name, &source.key).await, version })
    }

    pub fn require(&self) -> Result<&SecretString, NotReady> {
        self.secret.as_ref().map_err(|missing| NotReady::failed(missing.reason, &missing.message))
    }

    pub async fn send(&self, target: &Target) -> Result<(), NotReady> {
        let body = json!({"secret": self.require()?.expose_secret()});
        operations::run(target, &Command::put(target.link().join("credential"), &body)).await
    }

    pub fn first(&self, live: &Resource, wanted: &Document, status: &Status) -> First {
        first(&live.fields, wanted, status.credential_version.as_ref() != Some(&self.version))
    }
}

fn first(live: &Document, wanted: &Document, is_new: bool) -> First {
    let text =
        |fields: &Document, name| fields.get(name).and_then(Value::as_str).map(|it| it.trim().to_owned());
    let is_disabled = |fields| text(fields, "desiredState").as_deref() == Some("disabled");
    let moves = ["adapter", "endpoint"].into_iter().any(|name| text(live, name) != text(wanted, name));
    match (is_disabled(live), is_disabled(wanted)) {
        (true, false) => First::SetCredential,
        (false, false) if moves && is_new => First::Disable,
        _ => First::Nothing,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_provider_that_moves_with_its_key_serves_again_only_with_both() {
        let provider = |endpoint, state| -> Document {
            serde_json::from_value(json!({"endpoint": endpoint, "desiredState": state})).unwrap()
        };
        let (live, moved) = (provider("a", "enabled"), provider("b", "enabled"));
        assert_eq!(first(&live, &moved, true), First::Disable);
        assert_eq!(first(&provider("b", "disabled"), &moved, true), First::SetCredential);
        assert_eq!(first(&live, &moved, false), First::Nothing);
        assert_eq!(first(&live, &live, true), First::Nothing);
        assert_eq!(first(&live, &provider("b", "disabled"), true), First::Nothing);
    }
}
