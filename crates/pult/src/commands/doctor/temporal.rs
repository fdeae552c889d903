//! Temporal, its namespace, and the workers that poll it.

use super::Finding;
use crate::roles::ServeArgs;

pub async fn check(args: &ServeArgs) -> Vec<Finding> {
    match args.temporal.settings() {
        Err(error) => vec![Finding::failed(format!("{error:#}"), "correct the --temporal settings")],
        #[cfg(feature = "temporal")]
        Ok(Some(settings)) => probe::examine(args, &settings).await,
        Ok(_) => Vec::new(),
    }
}

#[cfg(feature = "temporal")]
mod probe {
    use pult_engine::{TemporalProbe, TemporalSettings, TemporalTrouble};
    use pult_store::Store;

    use super::{Finding, ServeArgs};

    const START_A_WORKER: &str =
        "start `pult serve`, or `pult serve --role worker`, with these --temporal settings";

    pub async fn examine(args: &ServeArgs, settings: &TemporalSettings) -> Vec<Finding> {
        let failed =
            |trouble: TemporalTrouble| Finding::failed(trouble.to_string(), advice(&trouble, settings));
        let probe = match TemporalProbe::connect(settings).await {
            Ok(probe) => probe,
            Err(trouble) => return vec![failed(trouble)],
        };
        let workers = match task_queue(args).await {
            None => {
                Finding::warning("no worker of this installation is known to have connected", START_A_WORKER)
            }
            Some(queue) => match probe.workers(&queue).await {
                Err(trouble) => failed(trouble),
                Ok(workers) if workers.is_empty() => {
                    Finding::failed(format!("no worker polls {queue}, so operations wait"), START_A_WORKER)
                }
                Ok(workers) => {
                    Finding::ok(format!("{queue} was polled in the last 90 s by {}", workers.join(", ")))
                }
            },
        };
        vec![Finding::ok(format!("it answers, and has the namespace {}", settings.namespace)), workers]
    }

    /// The database's own part says why it cannot be read.
    async fn task_queue(args: &ServeArgs) -> Option<String> {
        let database = args.locate().ok()?.1.database;
        if database.file().is_some_and(|file| !file.exists()) {
            return None;
        }
        let store = Store::connect(&database).await.ok()?;
        let queue = async { pult_engine::task_queue(&mut store.read().await?).await }.await;
        store.close().await;
        queue.ok()?
    }

    fn advice(trouble: &TemporalTrouble, settings: &TemporalSettings) -> String {
        match trouble {
            TemporalTrouble::Unreachable(_) => {
                "see that it runs at --temporal, and whether it expects TLS or a client certificate".into()
            }
            TemporalTrouble::Tls => {
                "check --temporal-ca, --temporal-cert and the host's name in --temporal".into()
            }
            TemporalTrouble::Denied => "check --temporal-api-key or --temporal-cert, and their rights".into(),
            TemporalTrouble::NoNamespace => {
                format!("run `temporal operator namespace create --namespace {}`", settings.namespace)
            }
            TemporalTrouble::Other(_) => "see Temporal's own log".into(),
        }
    }
}
