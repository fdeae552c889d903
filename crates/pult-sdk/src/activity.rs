//! Rust functions that run on machines.

use std::any::{TypeId, type_name};
use std::collections::BTreeSet;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Error, Result, anyhow, ensure};
use pult_api::automation::remote;
use pult_api::automation::run::{ActivityCall, Retry, StepKind, StepStatus, Work};
use secrecy::SecretString;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::kinds::Machine;
use crate::leader::Leader;
use crate::steps::{Ask, Role, check_name, decode, encode, succeeded};
use crate::{Id, Run, SecretRef, StepError, secret};

/// What an activity's function knows of its call. Whatever it prints goes to the run's log.
pub struct Activity(pub(crate) remote::ActivityCall);

impl Activity {
    pub fn machine(&self) -> &str {
        &self.0.machine_id
    }

    pub fn run_id(&self) -> &str {
        &self.0.run_id
    }

    /// The step's name. With the run's id it is an idempotency key, since all attempts share it.
    pub fn step(&self) -> &str {
        &self.0.step
    }

    /// From 1.
    pub fn attempt(&self) -> u32 {
        self.0.attempt
    }

    /// The value of a secret that the argument or [`Call::secret`] named. The node masks it in the
    /// activity's output and result.
    pub fn secret(&self, secret: &SecretRef) -> Result<SecretString> {
        let value = self.0.secrets.0.get(secret.id()).map(|value| value.as_str().into());
        value.ok_or_else(|| permanent(anyhow!("the activity was not given the secret `{}`", secret.id())))
    }
}

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Permanent(Error);

/// Marks an activity's error as one that another attempt would not cure.
pub fn permanent(error: impl Into<Error>) -> Error {
    Permanent(error.into()).into()
}

/// An activity that is yet to be sent.
#[must_use = "it runs only with `.on(..).await` or `.on_each(..).await`"]
pub struct Call<R> {
    run: Run,
    name: String,
    call: ActivityCall,
    mistake: Option<Error>,
    result: PhantomData<fn() -> R>,
}

impl Run {
    /// Prepares a call of `function`, which must be an `async fn`: a closure's captures cannot travel.
    ///
    /// A failed attempt is retried, three times in all. Once one has completed, the function never runs
    /// again for this step and machine.
    pub fn activity<F, A, R>(&self, name: &str, function: F, argument: A) -> Call<R>
    where
        F: AsyncFn(Activity, A) -> Result<R> + Copy + Send + 'static,
        A: Serialize + DeserializeOwned + 'static,
        R: Serialize + DeserializeOwned + Default + 'static,
    {
        self.register(function);
        let (run, path) = (self.clone(), type_name::<F>());
        let input = check_name(name).and_then(|()| {
            self.check_function(path, TypeId::of::<F>())
                .and_then(|()| encode(&argument, "its argument"))
                .with_context(|| format!("step `{name}`"))
        });
        let (input, mistake) = input.map_or_else(|error| (Value::Null, Some(error)), |input| (input, None));
        let call = ActivityCall { function: path.into(), input, ..ActivityCall::default() };
        Call { run, name: name.into(), call, mistake, result: PhantomData }
    }

    /// Makes a function known to machines. They find functions by a recording pass, so one that is called
    /// only on some real result needs this at the pipeline's start.
    pub fn register<F, A, R>(&self, function: F)
    where
        F: AsyncFn(Activity, A) -> Result<R> + Copy + Send + 'static,
        A: DeserializeOwned + 'static,
        R: Serialize + 'static,
    {
        const { assert!(size_of::<F>() == 0, "an activity is an `async fn`; pass what it needs as its argument") };
        let Role::Recording(recorder) = &self.0.role else { return };
        recorder.offer(type_name::<F>(), || {
            Box::new(move |here, input| {
                Box::pin(async move {
                    let argument =
                        decode(&input).context("its argument cannot be read").map_err(permanent)?;
                    encode(&function(here, argument).await?, "its result").map_err(permanent)
                })
            })
        });
    }

    /// Machines know a function by its path, which closures and functions within one body can share.
    fn check_function(&self, path: &'static str, identity: TypeId) -> Result<()> {
        ensure!(!path.ends_with("{{closure}}"), "an activity is an `async fn`, and not a closure");
        let known = *self.0.book.lock().functions.entry(path).or_insert(identity);
        ensure!(known == identity, "two functions are named `{path}`; rename one");
        Ok(())
    }
}

/// So that moving a function to another module is no change of the pipeline.
fn short_name(path: &str) -> &str {
    let before_generics = path.find('<').unwrap_or(path.len());
    &path[path[..before_generics].rfind("::").map_or(0, |place| place + 2)..]
}

impl<R: DeserializeOwned + Default> Call<R> {
    /// How often to try on each machine, from 1 to 100.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.call.retry.attempts = attempts;
        self
    }

    /// The pause before the second attempt: a second by default. It doubles, up to five minutes.
    pub fn retry_delay(mut self, delay: Duration) -> Self {
        self.call.retry.delay_milliseconds = delay.as_millis().try_into().unwrap_or(u32::MAX);
        self
    }

    /// Never tries again, not even when nobody knows how the attempt ended.
    pub fn at_most_once(mut self) -> Self {
        self.call.retry = Retry::AT_MOST_ONCE;
        self
    }

    /// How long one attempt may take: an hour by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.call.timeout_seconds = Some(timeout.as_secs_f64().ceil() as u32);
        self
    }

    /// Lets it read a secret that its argument does not name.
    pub fn secret(mut self, secret: &SecretRef) -> Self {
        self.call.secrets.push(secret.id().into());
        self
    }

    /// A machine without this capability, with these labels, fails before anything is sent to it.
    pub fn needs<'a>(
        mut self,
        capability: &str,
        labels: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Self {
        self.call.needs.push(json!({"name": capability, "labels": Value::from_iter(labels)}));
        self
    }

    pub async fn on(self, machine: &(impl Id<Machine> + ?Sized)) -> Result<R> {
        self.send(vec![machine.id().into()]).await?.pop().context("the server gave no result")?
    }

    /// Runs it on all the machines at once, and fails if any does. The results are in the machines' order.
    pub async fn on_each(self, machines: &[impl Id<Machine>]) -> Result<Vec<R>> {
        self.try_on_each(machines).await?.into_iter().collect()
    }

    /// Like [`Self::on_each`], with each machine's own outcome.
    pub async fn try_on_each(self, machines: &[impl Id<Machine>]) -> Result<Vec<Result<R>>> {
        self.send(machines.iter().map(|machine| machine.id().into()).collect()).await
    }

    async fn send(self, machines: Vec<String>) -> Result<Vec<Result<R>>> {
        let Self { run, name, mut call, mistake, .. } = self;
        mistake.map_or(Ok(()), Err)?;
        if machines.is_empty() {
            return Ok(Vec::new());
        }
        let mut secrets = BTreeSet::from_iter(call.secrets);
        secret::collect_names(&call.input, &mut secrets);
        (call.secrets, call.machine_ids) = (secrets.into_iter().collect(), machines.clone());
        let (function, count) = (short_name(&call.function), machines.len());
        let terms = json!([function, call.input, call.secrets]);
        let ask = Ask { machines, ..Ask::new(&name, StepKind::Activity, function, terms) };
        let work = |leader: Arc<Leader>| async move {
            Ok(Work::Activity(Box::new(ActivityCall { binary: leader.binary_digest().await?, ..call })))
        };
        let step = run.step(ask, work).await;
        // It was refused, or this is a recording pass.
        if step.machines.is_empty() {
            return succeeded(step).map(|_| (0..count).map(|_| Ok(R::default())).collect());
        }
        let outcomes = step.machines.iter().map(|machine| {
            if machine.status == StepStatus::Succeeded {
                return run.result(&name, &machine.result);
            }
            let cause = machine.error.as_ref().or(step.error.as_ref()).map_or("it failed", String::as_str);
            let tries = if machine.attempts > 1 {
                format!(", after {} attempts", machine.attempts)
            } else {
                String::new()
            };
            Err(StepError {
                step: name.clone(),
                message: format!("on {}{tries}: {cause}", machine.machine_id),
            }
            .into())
        });
        Ok(outcomes.collect())
    }
}
