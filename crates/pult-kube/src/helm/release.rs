//! What helm does to one release.

use std::fs::{File, TryLockError};
use std::time::Duration;

use serde_json::{Value, json};

use super::process::{Run, WAIT, new_home};
use super::{Chart, Helm, HelmError, History, Rendering};
use crate::{Collection, Error, Write};

const REVISIONS_KEPT: &str = "10";

/// Its name and namespace are DNS names, which the caller has checked.
#[derive(Clone, Copy)]
pub struct Release<'a> {
    pub(super) helm: &'a Helm,
    pub(super) name: &'a str,
    pub(super) namespace: &'a str,
    /// By which it is known as this installation's.
    pub(super) labels: [(&'static str, &'a str); 2],
}

/// Never `upgrade --install`, which would adopt a release that someone made a moment ago.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Install,
    Upgrade,
}

/// The right to change a release. No helm that an earlier pult started here still works on it.
pub struct Turn(File);

impl Verb {
    pub fn after(history: &History) -> Self {
        if history.latest().is_some_and(|latest| !latest.is_removed()) {
            Self::Upgrade
        } else {
            Self::Install
        }
    }

    const fn words(self) -> &'static [&'static str] {
        match self {
            Self::Install => &["install"],
            // Without the flag, helm keeps the old values where the new ones are empty.
            Self::Upgrade => &["upgrade", "--reset-values"],
        }
    }
}

impl Release<'_> {
    pub const fn namespace(&self) -> &str {
        self.namespace
    }

    /// As `NAME=VALUE`.
    pub fn labels(&self) -> [String; 2] {
        self.labels.map(|(name, value)| format!("{name}={value}"))
    }

    pub fn take_turn(&self) -> Result<Option<Turn>, HelmError> {
        let folder = &self.helm.settings.locks;
        std::fs::create_dir_all(folder)?;
        let file =
            File::options().create(true).append(true).open(folder.join(format!("{}.lock", self.name)))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Turn(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    /// Renders and validates against the cluster, and changes nothing.
    pub async fn render(&self, verb: Verb, chart: &Chart, values: &Value) -> Result<Rendering, HelmError> {
        let home = new_home()?;
        let run = Run::new(self.helm, home.path(), verb.words()).in_namespace(self.namespace)?;
        let run = run.flag("dry-run", "server").flag("output", "json").with_values(values);
        let output = run.on(&[self.name.as_ref(), chart.path.as_ref()]).await?;
        let release = serde_json::from_slice(&output)
            .map_err(|_| HelmError::Failed("helm printed no release".into()))?;
        Rendering::of(release).map_err(|error| HelmError::Failed(error.to_string()))
    }

    /// Makes a revision, and waits until its objects are ready.
    pub async fn apply(
        &self,
        turn: &Turn,
        verb: Verb,
        (chart, values): (&Chart, &Value),
        timeout: Duration,
    ) -> Result<(), HelmError> {
        let home = new_home()?;
        let words = [verb.words(), &[WAIT, "--wait-for-jobs", "--force-conflicts", "--hide-notes"]].concat();
        let mut run = Run::new(self.helm, home.path(), &words).in_namespace(self.namespace)?;
        if verb == Verb::Upgrade {
            run = run.flag("history-max", REVISIONS_KEPT);
        }
        let run = run.flag("labels", self.labels().join(","));
        let run = run.with_values(values).changing(&turn.0, timeout)?;
        run.on(&[self.name.as_ref(), chart.path.as_ref()]).await.map(drop)
    }

    /// It waits for no pod: the old revision must count as deployed even if it is unwell too.
    pub async fn roll_back(&self, turn: &Turn, revision: u64, timeout: Duration) -> Result<(), HelmError> {
        let home = new_home()?;
        let run = Run::new(self.helm, home.path(), &["rollback", "--force-conflicts"]);
        let run = run.in_namespace(self.namespace)?.flag("history-max", REVISIONS_KEPT);
        run.changing(&turn.0, timeout)?
            .on(&[self.name.as_ref(), revision.to_string().as_ref()])
            .await
            .map(drop)
    }

    /// Waits until its pods are gone too, which may need what is uninstalled next.
    pub async fn uninstall(&self, turn: &Turn, timeout: Duration) -> Result<(), HelmError> {
        let home = new_home()?;
        let run = Run::new(self.helm, home.path(), &["uninstall", WAIT, "--cascade=foreground"]);
        run.in_namespace(self.namespace)?
            .changing(&turn.0, timeout)?
            .on(&[self.name.as_ref()])
            .await
            .map(drop)
    }

    /// helm's own flag needs the right to change namespaces even where this one exists.
    pub async fn make_namespace(&self) -> Result<(), Error> {
        let (cluster, namespaces) = (&self.helm.cluster, Collection::new("v1", "Namespace"));
        let namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}});
        let outcome = match cluster.get(&namespaces.clone().named(self.namespace)).await {
            Ok(None) => cluster.create(&namespaces, &namespace, Write::Real).await.map(drop),
            Err(error) if error.status() == Some(403) => Ok(()),
            found => found.map(drop),
        };
        // Another service may just have made it.
        outcome.or_else(|error| if error.status() == Some(409) { Ok(()) } else { Err(error) })
    }
}
