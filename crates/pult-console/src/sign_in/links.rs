//! Links that sign in once. They live in memory, and so end with the process.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use pult_api::secret::{Sha256, random_secret};
use pult_api::time::Time;
use secrecy::{ExposeSecret as _, SecretString};

use crate::ROOT;

const LIFETIME: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Links(Mutex<HashMap<Sha256, (SecretString, Time)>>);

impl Links {
    /// The new link's path and query.
    pub fn add(&self, token: SecretString) -> String {
        let code = random_secret("");
        self.0.lock().insert(Sha256::of_secret(&code), (token, Time::now() + LIFETIME));
        format!("{ROOT}/sign-in/link?code={}", code.expose_secret())
    }

    pub fn redeem(&self, code: &str) -> Option<SecretString> {
        self.0.lock().remove(&Sha256::of(code)).filter(|(_, end)| Time::now() < *end).map(|(token, _)| token)
    }
}
