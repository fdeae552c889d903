//! One controller for the custom resources that stand for a Platform's tiers, providers, models and so on.
//!
//! It knows no kind's fields: the Platform plans the commands, as it does for `pult apply`. The status
//! records the revision at which nothing was left to do, so an idle pass only reads.

mod credential;
mod definition;
mod operations;
mod ownership;
mod readiness;
mod services;

use futures_util::future::BoxFuture;
use pult_api::plan::PlanRequest;
use pult_api::problem::Problem;
use pult_api::resource::{Phase, Resource, etag};
use pult_api::secret::Sha256;
use pult_client::{Client, Command, Link};
use serde_json::{Map, Value, json};

use self::credential::{Credential, First};
use self::definition::{DeletionPolicy, Envelope, KINDS, Kind, Status};
use self::ownership::{OWNER_LABEL, Owner};
use crate::frame::{API_VERSION, Controller, Definition, NotReady, Pass, Verdict};

/// Each sends at most one command. A provider that moves needs the most.
const ROUNDS: usize = 8;

type Document = Map<String, Value>;

/// Gives the JSON Schema of the spec of one of pult's kinds.
pub type SpecOf = fn(&str) -> Option<Value>;

pub fn controllers(spec_of: SpecOf) -> impl Iterator<Item = Box<dyn Controller>> {
    KINDS.iter().filter_map(move |kind| {
        Some(Box::new(Resources { kind, spec: spec_of(kind.name)? }) as Box<dyn Controller>)
    })
}

struct Resources {
    kind: &'static Kind,
    spec: Value,
}

impl Controller for Resources {
    fn definition(&self) -> Definition {
        self.kind.definition(&self.spec)
    }

    fn reconcile<'a>(&'a self, pass: &'a mut Pass) -> BoxFuture<'a, Verdict> {
        Box::pin(reconcile(self.kind, pass))
    }

    fn has_finalizer(&self) -> bool {
        true
    }

    fn clean_up<'a>(&'a self, pass: &'a mut Pass) -> BoxFuture<'a, Result<(), NotReady>> {
        Box::pin(clean_up(self.kind, pass))
    }
}

/// The resource in the Platform that a custom resource stands for.
struct Target {
    api: Client,
    kind: &'static Kind,
    id: String,
}

impl Target {
    async fn of(kind: &'static Kind, pass: &Pass, envelope: &Envelope) -> Result<Option<Self>, NotReady> {
        let id = envelope.id.as_deref().unwrap_or(pass.name()).to_owned();
        Ok(pass.platform_api(&envelope.platform).await?.map(|api| Self { api, kind, id }))
    }

    fn address(&self) -> String {
        format!("{}/{}", self.kind.collection, self.id)
    }

    fn link(&self) -> Link {
        Link::to(self.kind.collection).join(&self.id)
    }

    async fn read(&self) -> Result<Option<Resource>, NotReady> {
        Ok(self.api.find(&self.link()).await?)
    }

    /// The command that would make `live` match the document, if it differs.
    async fn plan(&self, document: &Document, live: Option<&Resource>) -> Result<Option<Command>, NotReady> {
        let request = PlanRequest { documents: vec![document.clone()] };
        let plan = self.api.plan(&request, None).await.map_err(|error| match error.problem() {
            Some(problem) if problem.status == 400 => refusal(problem),
            _ => error.into(),
        })?;
        let change = plan.items.into_iter().find(|item| item.before.as_ref() != Some(&item.after));
        let Some(planned) = change.and_then(|item| item.command) else { return Ok(None) };
        // The plan may have seen another resource than the one whose owner was checked.
        if planned.if_match != live.map(|live| etag(live.revision)) {
            return Err(self.changing());
        }
        let invalid = || NotReady::failed("PlatformRefused", "its plan holds no valid command");
        Command::planned(&planned).map(Some).ok_or_else(invalid)
    }

    fn changing(&self) -> NotReady {
        NotReady::waiting("Changing", format!("{} keeps changing", self.address()))
    }

    async fn delete(&self, live: &Resource) -> Result<(), NotReady> {
        if live.phase == Phase::Deleting {
            operations::require_ended(self).await?;
            return Err(NotReady::waiting("Deleting", format!("{} is being deleted", self.address())));
        }
        operations::run(self, &Command::delete(self.link(), live.revision)).await
    }
}

async fn reconcile(kind: &'static Kind, pass: &mut Pass) -> Verdict {
    let envelope: Envelope = pass.spec()?;
    let target = Target::of(kind, pass, &envelope).await?.ok_or_else(|| {
        NotReady::waiting("PlatformMissing", format!("there is no Platform {}", envelope.platform))
    })?;
    let declared = document(kind, &target.id, pass.name(), &pass.object["spec"]);
    let credential = match &envelope.credential_from {
        Some(from) => Some(Credential::read(pass, &from.secret_key_ref).await?),
        None => None,
    };
    let version = credential.as_ref().map(|it| it.version.clone());
    let digest = format!("{:.32}", Sha256::of(json!([declared, version]).to_string()));
    let mut has_sent_credential = false;

    for _ in 0..ROUNDS {
        let (live, status) = (target.read().await?, Status::of(pass));
        if let Some(live) = &live {
            require_own(&target, pass, &envelope, live).await?;
            if status.is_settled(live, &digest) {
                return readiness::judge(&target, live).await;
            }
            if !matches!(live.phase, Phase::Creating | Phase::Ready) {
                prepare(pass, &target, &digest).await?;
                target.delete(live).await?;
                continue;
            }
        }

        let mut document = declared.clone();
        let awaited = services::awaited_patch(pass, &target, live.as_ref()).await?;
        if awaited.is_some() {
            document.insert("mode".into(), "manual".into());
        }
        match (&credential, &live) {
            (None, _) => {}
            (Some(credential), None) => {
                credential.require()?;
            }
            (Some(credential), Some(live)) => match credential.first(live, &declared, &status) {
                First::Disable => {
                    credential.require()?;
                    document.insert("desiredState".into(), "disabled".into());
                }
                First::SetCredential if !has_sent_credential => {
                    // A document that is refused must not cost a command in each pass.
                    target.plan(&declared, Some(live)).await?;
                    operations::require_ended(&target).await?;
                    prepare(pass, &target, &digest).await?;
                    credential.send(&target).await?;
                    has_sent_credential = true;
                    continue;
                }
                First::SetCredential | First::Nothing => {}
            },
        }
        match target.plan(&document, live.as_ref()).await {
            Err(refusal) => return Err(services::explain(pass, &target, refusal).await),
            Ok(Some(command)) => {
                prepare(pass, &target, &digest).await?;
                operations::run(&target, &command).await?;
                continue;
            }
            Ok(None) => awaited.map_or(Ok(()), Err)?,
        }

        let Some(live) = live else { continue };
        operations::require_ended(&target).await?;
        if let Some(credential) = &credential {
            credential.require()?;
            prepare(pass, &target, &digest).await?;
            credential.send(&target).await?;
            // A credential is never read back. Only an unchanged revision shows that it was this one.
            if target.read().await?.is_none_or(|after| after.revision != live.revision) {
                continue;
            }
        }
        Status::settled(&live, &digest, version.clone()).write(pass);
    }
    Err(target.changing())
}

/// Before a command: it is put on record, and one that has just failed is not sent again at once.
async fn prepare(pass: &mut Pass, target: &Target, digest: &str) -> Result<(), NotReady> {
    let mut status = Status::of(pass);
    if status.attempted.as_deref() == Some(digest) {
        return operations::require_rested(target, pass.settings().resync).await;
    }
    (status.id, status.attempted) = (Some(target.id.clone()), Some(digest.into()));
    status.write(pass);
    pass.save_status().await
}

async fn clean_up(kind: &'static Kind, pass: &mut Pass) -> Result<(), NotReady> {
    let (envelope, status) = (pass.spec::<Envelope>()?, Status::of(pass));
    if envelope.deletion_policy == DeletionPolicy::Keep || status.id.is_none() {
        return Ok(());
    }
    let Some(target) = Target::of(kind, pass, &envelope).await? else { return Ok(()) };
    let live = target.read().await?.filter(|live| Owner::of(live, pass.name(), &status) == Owner::This);
    let Some(live) = live else { return Ok(()) };
    // A critical service goes only once its spec has switched it off, which may be done after the deletion.
    if live.phase != Phase::Deleting && live.fields.get("critical").is_some_and(|it| it == true) {
        let document = document(kind, &target.id, pass.name(), &pass.object["spec"]);
        if let Some(command) = target.plan(&document, Some(&live)).await? {
            return operations::run(&target, &command).await.and(Err(target.changing()));
        }
    }
    target.delete(&live).await
}

async fn require_own(
    target: &Target,
    pass: &Pass,
    envelope: &Envelope,
    live: &Resource,
) -> Result<(), NotReady> {
    let (address, kind) = (target.address(), target.kind.name);
    match Owner::of(live, pass.name(), &Status::of(pass)) {
        Owner::This => return Ok(()),
        Owner::Other(name) => {
            let other = pass.get(API_VERSION, kind, name).await?.unwrap_or_default();
            let spec = &other["spec"];
            let is_leaving = !other["metadata"]["deletionTimestamp"].is_null();
            let is_same =
                spec["platform"] == envelope.platform && spec["id"].as_str().unwrap_or(name) == target.id;
            if is_same && !(is_leaving && envelope.adopt) {
                return Err(NotReady::failed("Conflict", format!("{address} belongs to the {kind} {name}")));
            }
        }
        Owner::Nobody => {}
    }
    if envelope.adopt {
        return Ok(());
    }
    let message = format!("{address} exists, and was not made from this {kind}; spec.adopt takes it over");
    Err(NotReady::stalled("AlreadyExists", message))
}

/// As `pult apply` would send it.
fn document(kind: &Kind, id: &str, name: &str, spec: &Value) -> Document {
    let mut document = spec.as_object().cloned().unwrap_or_default();
    document.retain(|field, _| !Envelope::FIELDS.contains(&field.as_str()));
    let mut labels = spec["labels"].as_object().cloned().unwrap_or_default();
    labels.insert(OWNER_LABEL.into(), name.into());
    let envelope = [("kind", json!(kind.name)), ("id", json!(id)), ("labels", labels.into())];
    document.extend(envelope.map(|(field, value)| (field.to_owned(), value)));
    document
}

/// A plan's refusal, in the custom resource's terms.
fn refusal(problem: &Problem) -> NotReady {
    let mistakes = problem.errors.iter().map(|error| match error.field.strip_prefix("documents[0].") {
        Some(field) => format!("spec.{field}: {}", error.message),
        None => error.message.clone(),
    });
    let message = mistakes.collect::<Vec<_>>().join("; ");
    let is_absence = |text: &str| {
        ["does not exist", "is being deleted", "its creation failed"].iter().any(|end| text.ends_with(end))
    };
    match &problem.errors[..] {
        [] => NotReady::failed("PlatformRefused", &problem.detail),
        all if all.iter().all(|error| is_absence(&error.message)) => {
            NotReady::waiting("ReferenceMissing", message)
        }
        // It clashes with another resource, which may be on its way out.
        [only] if only.field == "documents[0]" => NotReady::failed("Conflict", message),
        _ => NotReady::stalled("InvalidSpec", message),
    }
}

#[cfg(test)]
mod tests {
    use pult_api::problem::FieldError;

    use super::*;

    #[test]
    fn a_document_has_the_kinds_fields_and_names_its_owner() {
        let spec = json!({
            "platform": "main", "id": "x", "adopt": true, "deletionPolicy": "Keep", "adapter": "echo",
            "credentialFrom": {}, "labels": {"team": "a", OWNER_LABEL: "forged"},
        });
        let expected = json!({
            "kind": "Provider", "id": "x", "adapter": "echo", "labels": {"team": "a", OWNER_LABEL: "mine"},
        });
        assert_eq!(Value::from(document(&KINDS[1], "x", "mine", &spec)), expected);
    }

    #[test]
    fn only_a_missing_reference_is_waited_for() {
        let refused = |errors: &[(&str, &str)]| {
            let errors = errors.iter().map(|&(field, message)| FieldError {
                field: format!("documents[0]{field}"),
                message: message.into(),
            });
            refusal(&Problem { errors: errors.collect(), ..Problem::default() })
        };
        let absent = (".providerId", "providers/p does not exist");
        assert_eq!(refused(&[absent]).reason, "ReferenceMissing");
        assert_eq!(refused(&[absent]).message, "spec.providerId: providers/p does not exist");
        assert_eq!(refused(&[absent, (".price.input", "must be less")]).reason, "InvalidSpec");
        assert_eq!(refused(&[("", "this gatewayName is taken by models/m")]).reason, "Conflict");
    }
}
