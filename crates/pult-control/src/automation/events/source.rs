//! The kind that events come through.

use futures_util::future::BoxFuture;
use pult_api::resource::Phase;
use pult_api::time::Time;
use pult_engine::StepResult;
use pult_store::{Address, Reader};
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};

use super::kafka::{self, KafkaSpec, KafkaState};
use super::{Rule, check_room, routes, webhook, yes};
use crate::agents::Secret;
use crate::auth::{Caller, Place, Right, Role};
use crate::error::{Error, Findings, Result};
use crate::http::Endpoint;
use crate::model::programs::Attempt;
use crate::model::{About, Kind, Reference, Scope, Typed, Writer, fetch, save, typed};
use crate::plane::Plane;

pub struct EventSource;

/// Where events come from. Rules act on them.
#[derive(PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EventSourceSpec {
    pub r#type: SourceType,
    #[serde(default)]
    pub description: String,
    /// Switched off, it takes no events.
    #[serde(default = "yes")]
    pub enabled: bool,
    /// What a webhook's sender proves itself with, or Kafka's SASL password.
    pub secret_id: Option<String>,
    /// Fields of these names, at any depth, hold secrets. Their values are not stored.
    #[serde(default)]
    pub hidden_fields: Vec<String>,
    pub kafka: Option<KafkaSpec>,
    /// For the type `platform`: how long a machine must stay away to count as lost. 60 if left out.
    pub lost_after_seconds: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "EventSourceType")]
pub enum SourceType {
    Webhook,
    Kafka,
    /// pult's own events.
    Platform,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct EventSourceState {
    /// How many events have been put before its rules.
    pub events: u64,
    pub last_event_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kafka: Option<KafkaState>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SourcePrivate {
    pub hears_installation: bool,
    /// Only within the transaction of a change.
    is_edited: bool,
}

#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EventSourceFacts {
    /// A platform source gets the events of machines if an admin of the installation changed it last.
    hears_installation: bool,
}

impl EventSource {
    pub fn address(namespace: &str, id: &str) -> Address {
        Address::new(Self::ABOUT.collection, namespace, id)
    }

    pub fn is_open(source: &Typed<Self>) -> bool {
        source.spec.enabled && source.phase == Phase::Ready
    }

    pub async fn secret(
        plane: &Plane,
        reader: &mut Reader,
        source: &Typed<Self>,
    ) -> Result<Option<SecretString>> {
        let Some(id) = &source.spec.secret_id else { return Ok(None) };
        Ok(Some(Secret::open(plane, reader, &Secret::address(&source.address.namespace, id)).await?.0))
    }
}

impl Kind for EventSource {
    const ABOUT: About = About {
        immutable: &["type"],
        confidential: &["kafka"],
        names: &["/description"],
        refers: &[("secretId", &["secrets"])],
        columns: &[
            ("TYPE", "/type"),
            ("ENABLED", "/enabled"),
            ("EVENTS", "/state/events"),
            ("LAST EVENT", "/state/lastEventAt"),
            ("KAFKA", "/state/kafka/status"),
        ],
        ..About::new("EventSource", "event-sources", "event-source", Scope::Namespace)
    };

    type Spec = EventSourceSpec;
    type State = EventSourceState;
    type Private = SourcePrivate;
    type Derived = EventSourceFacts;

    fn validate(source: &mut Typed<Self>, before: Option<&Typed<Self>>, findings: &mut Findings) {
        let spec = &mut source.spec;
        let (r#type, has_secret) = (spec.r#type, spec.secret_id.is_some());
        findings.require_line(&spec.description, "description");
        match r#type {
            SourceType::Webhook => {
                findings.require(has_secret, "secretId", "is required, since a sender proves itself with it");
            }
            SourceType::Platform => {
                findings.require(!has_secret, "secretId", "is of no use to a platform source")
            }
            SourceType::Kafka => findings.require(spec.kafka.is_some(), "kafka", "is required"),
        }
        match &mut spec.kafka {
            Some(kafka) if r#type == SourceType::Kafka => kafka.validate(has_secret, findings),
            Some(_) => findings.add("kafka", "goes only with the type kafka"),
            None => {}
        }
        if let Some(seconds) = spec.lost_after_seconds {
            findings.require(
                r#type == SourceType::Platform,
                "lostAfterSeconds",
                "goes only with the type platform",
            );
            findings.require((1..=86_400).contains(&seconds), "lostAfterSeconds", "must be from 1 to 86,400");
        }
        let fits = spec.hidden_fields.len() <= 32
            && spec.hidden_fields.iter().all(|it| (1..=128).contains(&it.len()));
        findings.require(fits, "hiddenFields", "must be at most 32 names of 1 to 128 bytes");
        source.private.is_edited = before.is_none_or(|before| before.spec != source.spec);
    }

    /// A Kafka source makes the server dial any host.
    fn authorize(source: &Typed<Self>, caller: &Caller) -> Result<()> {
        require_person_or_service(caller)?;
        if source.spec.r#type == SourceType::Kafka {
            caller.authorize(Right::ChangeInstallation, "")
        } else {
            Ok(())
        }
    }

    fn references(source: &Typed<Self>) -> Vec<Reference> {
        let secret = source.spec.secret_id.iter().map(|id| Reference::to::<Secret>("secretId", id));
        secret.chain(source.spec.kafka.iter().flat_map(KafkaSpec::references)).collect()
    }

    fn derived(source: &Typed<Self>) -> EventSourceFacts {
        EventSourceFacts { hears_installation: source.private.hears_installation }
    }

    /// An undo would bring back a secret that was given up. Only brokers can make a change fail.
    fn narrows(_: &Typed<Self>, after: &Typed<Self>) -> bool {
        after.spec.r#type != SourceType::Kafka || !after.spec.enabled
    }

    fn brief<'a>(attempt: &'a Attempt, source: &'a Typed<Self>) -> BoxFuture<'a, StepResult> {
        Box::pin(kafka::confirm(attempt, source))
    }

    fn accompany<'a>(
        writer: &'a mut Writer,
        source: &'a Typed<Self>,
        is_new: bool,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(note_edit(writer, source, is_new))
    }

    fn endpoints() -> Vec<Endpoint> {
        vec![webhook::endpoint(), routes::events_endpoint()]
    }
}

/// A run could otherwise leave something behind that acts after it, or use secrets that it may not.
pub(super) fn require_person_or_service(caller: &Caller) -> Result<()> {
    if matches!(caller.role, Role::Admin | Role::User) {
        return Ok(());
    }
    Err(Error::forbidden("only an admin may make or change event sources and rules"))
}

async fn note_edit(writer: &mut Writer, source: &Typed<EventSource>, is_new: bool) -> Result<()> {
    let Some(caller) = writer.caller.clone().filter(|_| source.private.is_edited) else { return Ok(()) };
    if is_new {
        check_room(writer, &EventSource::ABOUT, &source.address.namespace).await?;
    } else if source.spec.enabled {
        guard_rules_of(writer, &caller, &source.address, &source.address).await?;
    }
    let mut source = fetch::<EventSource>(&mut writer.tx, &source.address).await?;
    let hears_installation = source.spec.r#type == SourceType::Platform
        && caller.has(Right::ChangeInstallation, Place::Installation);
    source.private = SourcePrivate { hears_installation, is_edited: false };
    save::<EventSource>(&mut writer.tx, &source).await
}

/// Whoever sets a source's secret can send its events, and so must have the rights of its rules.
pub async fn guard_secret(writer: &mut Writer, secret: &Address) -> Result<()> {
    let Some(caller) = writer.caller.clone() else { return Ok(()) };
    guard_rules_of(writer, &caller, secret, secret).await?;
    for user in writer.tx.referrers(secret, None, usize::MAX).await? {
        if user.address.collection == EventSource::ABOUT.collection {
            EventSource::authorize(&typed::<EventSource>(&user)?, &caller)?;
            guard_rules_of(writer, &caller, &user.address, secret).await?;
        }
    }
    Ok(())
}

async fn guard_rules_of(
    writer: &mut Writer,
    caller: &Caller,
    used: &Address,
    changed: &Address,
) -> Result<()> {
    for user in writer.tx.referrers(used, None, usize::MAX).await? {
        if user.address.collection != Rule::ABOUT.collection {
            continue;
        }
        if let Err(refusal) = Rule::admit_steering(&writer.plane, &typed::<Rule>(&user)?, caller) {
            let detail = format!(
                "{changed} steers {}, so changing it needs the rights of that rule: {}",
                user.address, refusal.0.detail
            );
            return Err(Error::forbidden(detail));
        }
    }
    Ok(())
}
