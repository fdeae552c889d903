//! The life of one managed run's binary.

use std::sync::Arc;
use std::time::Duration;

use pult_api::automation::remote::{LEAD_ROLE, ROLE};
use pult_api::automation::run::RunStatus;
use pult_api::secret::random_id;
use pult_store::{Address, Transaction};
use secrecy::{ExposeSecret as _, SecretString};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::pod::Pod;
use super::process::Process;
use super::{Exit, Keeper, NOT_ISOLATED, RETRY_PAUSE, Runtime, roster};
use crate::automation::runs::{self, Run};
use crate::error::{Error, Result};
use crate::leader::is_still_leading;
use crate::model::{Typed, Writer, find};

/// A binary that ends this often in a row, with no new step in between, fails its run.
const MOST_DEATHS: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(100);

pub const TOKEN_VARIABLE: &str = "PULT_TOKEN";

/// What one start of the binary gets.
pub struct Launch {
    /// Of its leader, and of its folder or pod.
    pub name: String,
    pub run: Address,
    pub binary: String,
    pub token: SecretString,
    public_url: String,
}

impl Launch {
    /// All but the token.
    pub fn variables<'a>(&'a self, url: &'a str) -> [(&'static str, &'a str); 5] {
        [
            (ROLE, LEAD_ROLE),
            ("PULT_URL", url),
            ("PULT_PUBLIC_URL", &self.public_url),
            ("PULT_NAMESPACE", &self.run.namespace),
            ("PULT_RUN", &self.run.id),
        ]
    }
}

enum Leader<'a> {
    Process(Process<'a>),
    Pod(Pod<'a>),
}

impl Leader<'_> {
    async fn start(&mut self, launch: &Launch) -> Result<()> {
        match self {
            Self::Process(process) => process.start(launch).await,
            Self::Pod(pod) => pod.start(launch).await,
        }
    }

    /// Waits a moment, and gives the lines that it has written since.
    async fn look(&mut self) -> (String, Option<Exit>) {
        match self {
            Self::Process(process) => process.look().await,
            Self::Pod(pod) => pod.look().await,
        }
    }
}

pub async fn tend(keeper: Arc<Keeper>, run: Address, closed: CancellationToken) {
    let tender = Tender { keeper: &keeper, run: &run, closed: &closed };
    if keeper.places.available_permits() == 0 && !closed.is_cancelled() {
        let limit = keeper.plane.settings.runs.limit;
        tender.say("pult", &format!("waiting, since {limit} managed runs are under way")).await;
    }
    if let Some(_place) = closed.run_until_cancelled(keeper.places.acquire()).await {
        let mut streak = Streak::default();
        // An error has been logged where it arose.
        while Box::pin(tender.keep_alive(&mut streak)).await.is_err() && !closed.is_cancelled() {
            sleep(RETRY_PAUSE).await;
        }
    }
    // A deposed leader's run is still open, and its pod is the next leader's.
    closed.cancelled().await;
    if let Runtime::Pods(pods) = &keeper.runtime {
        let mut said = String::new();
        while tender.is_hindered(pods.remove(&run).await, &mut said).await {}
    }
    while roster::strike(&keeper.plane, &run).await.is_err() {
        sleep(RETRY_PAUSE).await;
    }
}

/// How often the binary has ended since the history had this many steps.
#[derive(Default)]
struct Streak {
    deaths: u32,
    steps: u64,
}

struct Tender<'a> {
    keeper: &'a Keeper,
    run: &'a Address,
    closed: &'a CancellationToken,
}

impl Tender<'_> {
    async fn keep_alive(&self, streak: &mut Streak) -> Result<()> {
        while let Some(launch) = self.appoint().await? {
            let exit = self.live(&launch).await;
            let mut writer = Writer::for_system(&self.keeper.plane).await?;
            let (Some(exit), Some(run)) = (exit, self.open_run(&mut writer.tx).await?) else { break };
            let taken = runs::steps_taken(&mut writer.tx, &run).await?;
            let deaths = if taken > streak.steps { 1 } else { streak.deaths + 1 };
            *streak = Streak { deaths, steps: taken };
            let words = format!("{:.600}", hidden(&exit.words, &launch));
            if exit.is_refusal || deaths >= MOST_DEATHS {
                let times = format!("{MOST_DEATHS} starts in a row took no new step; the last: ");
                let error = if exit.is_refusal { words } else { times + &words };
                runs::end(&mut writer, self.run, RunStatus::Failed, Some(error)).await?;
                return Ok(writer.tx.commit().await?);
            }
            runs::say(&mut writer.tx, &run, "pult", &format!("{words}; starting it again")).await?;
            writer.tx.commit().await?;
            // A pod that the cluster refused for the moment is given longer.
            let base =
                if matches!(self.keeper.runtime, Runtime::Pods(_)) { RETRY_PAUSE } else { FIRST_PAUSE };
            self.closed.run_until_cancelled(sleep(base * 2_u32.pow(deaths - 1))).await;
        }
        Ok(())
    }

    /// A deposed leader finds none.
    async fn open_run(&self, tx: &mut Transaction) -> Result<Option<Typed<Run>>> {
        let is_ours = is_still_leading(&self.keeper.plane, tx).await?;
        Ok(find::<Run>(tx, self.run).await?.filter(|run| is_ours && run.state.status.is_open()))
    }

    async fn appoint(&self) -> Result<Option<Launch>> {
        let mut writer = Writer::for_system(&self.keeper.plane).await?;
        let Some(run) = self.open_run(&mut writer.tx).await? else { return Ok(None) };
        // The process that took the command may have had other settings than this one.
        let is_allowed = self.keeper.plane.settings.runs.is_isolated() || run.private.trusted;
        let launch = match run.state.binary.filter(|_| is_allowed) {
            Some(binary) => {
                let name = random_id("run");
                let token = runs::appoint(&mut writer.tx, self.run, &name).await?;
                roster::enter(&mut writer.tx, self.run).await?;
                let public_url = self.keeper.plane.settings.runs.public_url.clone();
                Some(Launch { name, run: run.address, binary, token, public_url })
            }
            None => {
                let error = if is_allowed { "its pipeline has no binary" } else { NOT_ISOLATED };
                runs::end(&mut writer, self.run, RunStatus::Failed, Some(error.into())).await?;
                None
            }
        };
        writer.tx.commit().await?;
        Ok(launch)
    }

    /// One start of the binary. Without an exit, the run was closed first.
    async fn live(&self, launch: &Launch) -> Option<Exit> {
        let mut leader = match &self.keeper.runtime {
            Runtime::Processes(processes) => Leader::Process(processes.slot()),
            Runtime::Pods(pods) => Leader::Pod(pods.slot(launch)),
        };
        let mut exit = (leader.start(launch).await.err())
            .map(|Error(problem)| Exit { words: problem.detail, is_refusal: problem.status < 500 });
        let mut last_words = String::new();
        while exit.is_none() {
            // One more look after the close brings its last lines.
            let is_last = self.closed.is_cancelled();
            let lines;
            (lines, exit) = leader.look().await;
            self.say("leader", &hidden(&lines, launch)).await;
            if let Some(line) = lines.lines().rfind(|line| !line.trim().is_empty()) {
                last_words = format!(", after: {}", line.trim());
            }
            if is_last {
                break;
            }
        }
        // A pod on a lost node lingers, so only the run's end waits for pods.
        if let Leader::Process(process) = &mut leader {
            let mut said = String::new();
            while self.is_hindered(process.remove().await, &mut said).await {}
        }
        exit.map(|exit| Exit { words: exit.words + &last_words, ..exit })
    }

    /// Says in the run's log why a removal has failed, once, and pauses.
    async fn is_hindered(&self, removal: Result<()>, said: &mut String) -> bool {
        let Err(Error(problem)) = removal else { return false };
        if problem.detail != *said {
            self.say("pult", &problem.detail).await;
            *said = problem.detail;
        }
        sleep(RETRY_PAUSE).await;
        true
    }

    /// Lines that cannot be stored are lost, and the run goes on.
    async fn say(&self, source: &str, text: &str) {
        let store = async {
            let mut tx = self.keeper.plane.store.write().await?;
            if let Some(run) = find::<Run>(&mut tx, self.run).await? {
                runs::say(&mut tx, &run, source, text).await?;
            }
            Result::<()>::Ok(tx.commit().await?)
        };
        if !text.is_empty() {
            let _ = store.await;
        }
    }
}

fn hidden(text: &str, launch: &Launch) -> String {
    text.replace(launch.token.expose_secret(), "(hidden)")
}
