//! Keeping the issuer's keys current. One task reads them; requests only ask it to, and wait.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use pult_api::time::Time;
use pult_client::issuer::Issuer;
use tokio::sync::{Notify, watch};

use super::key_set::KeySet;
use super::{OidcSettings, SignInError};

/// However many tokens name unknown keys, the issuer gets this much rest between readings.
const PAUSE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(10);
const LONGEST_WAIT: Duration = Duration::from_secs(8);

pub struct Keys {
    state: watch::Sender<State>,
    wanted: Notify,
    lifetime: Duration,
}

#[derive(Default)]
struct State {
    keys: Option<Arc<KeySet>>,
    /// When the last finished reading began.
    tried_at: Option<Instant>,
    /// Why it failed.
    trouble: Option<String>,
}

impl Keys {
    pub fn restore(settings: &OidcSettings) -> Self {
        let kept = std::fs::read(&settings.key_file).ok();
        let keys = kept
            .and_then(|json| serde_json::from_slice::<KeySet>(&json).ok())
            .filter(|keys| keys.metadata.issuer == settings.public.issuer && keys.read_at <= Time::now());
        Self {
            state: watch::Sender::new(State { keys: keys.map(Arc::new), ..State::default() }),
            wanted: Notify::new(),
            lifetime: settings.key_lifetime,
        }
    }

    /// The known keys if they are `enough`. Else those of a reading that began after this call, so
    /// that a key is called unknown only on the issuer's own word.
    pub async fn such_that(&self, enough: impl Fn(&KeySet) -> bool) -> Result<Arc<KeySet>, SignInError> {
        let known = self.state.borrow().keys.clone();
        if let Some(keys) = known.filter(|keys| Time::now() < keys.read_at + self.lifetime && enough(keys)) {
            return Ok(keys);
        }
        let (asked_at, mut state) = (Instant::now(), self.state.subscribe());
        self.wanted.notify_one();
        let reading = state.wait_for(|state| state.tried_at >= Some(asked_at));
        match tokio::time::timeout(LONGEST_WAIT, reading).await.ok().and_then(Result::ok).as_deref() {
            Some(State { trouble: None, keys: Some(keys), .. }) => Ok(Arc::clone(keys)),
            Some(State { trouble: Some(trouble), .. }) => Err(SignInError::Undecided(trouble.clone())),
            _ => Err(SignInError::Undecided("the identity provider does not answer".into())),
        }
    }

    pub async fn follow(&self, issuer: &Issuer, settings: &OidcSettings) {
        loop {
            let tried_at = Some(Instant::now());
            let (keys, trouble) = match KeySet::read(issuer).await {
                Ok(keys) => {
                    if let Err(error) = keep(&keys, &settings.key_file).await {
                        tracing::warn!("cannot write {}: {error}", settings.key_file.display());
                    }
                    (Some(Arc::new(keys)), None)
                }
                Err(error) => (self.state.borrow().keys.clone(), Some(error.to_string())),
            };
            let trusted_until = keys.as_ref().map(|keys| keys.read_at + self.lifetime);
            let before = self.state.send_replace(State { keys, tried_at, trouble: trouble.clone() });
            match (&trouble, trusted_until) {
                _ if trouble == before.trouble => {}
                (None, _) => tracing::info!("the identity provider answers again"),
                (Some(trouble), Some(end)) => {
                    tracing::warn!("{trouble}; its known keys are trusted until {end}")
                }
                (Some(trouble), None) => tracing::warn!("{trouble}; no JWT is taken until its keys are read"),
            }
            let rest = if trouble.is_some() { settings.key_refresh.min(RETRY) } else { settings.key_refresh };
            tokio::time::sleep(PAUSE).await;
            let _ = tokio::time::timeout(rest.saturating_sub(PAUSE), self.wanted.notified()).await;
        }
    }
}

async fn keep(keys: &KeySet, file: &Path) -> std::io::Result<()> {
    let draft = file.with_extension("new");
    tokio::fs::write(&draft, serde_json::to_vec(keys)?).await?;
    tokio::fs::rename(draft, file).await
}
