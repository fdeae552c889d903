//! The kind that acts on events.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use pult_api::automation::event::FiringOutcome;
use pult_api::resource::Phase;
use pult_api::secret::Sha256;
use pult_api::time::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::delivery::Webhook;
use super::source::{guard_secret, require_person_or_service};
use super::throttle::Throttle;
use super::{EventSource, check_room, evaluation, filling, identity, routes, yes};
use crate::agents::Secret;
use crate::auth::{Author, Caller, Place, Right};
use crate::error::{Error, Findings, Result};
use crate::http::{Action, Endpoint};
use crate::model::{About, Kind, Reference, Scope, Typed, Writer, fetch, save};
use crate::plane::Plane;

pub struct Rule;

/// Runs a command or calls a webhook for each event that meets a condition, with the current rights of
/// whoever changed the rule last.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RuleSpec {
    pub source_id: String,
    #[serde(default)]
    pub description: String,
    /// Events that come while it is off are never acted on.
    #[serde(default = "yes")]
    pub enabled: bool,
    /// A Jinja expression over `event` and `meta`, such as `event.type == 'leak'`. Left out, every event matches.
    pub condition: Option<String>,
    /// An expression that gives a list. The rule fires once for each `item`.
    pub for_each: Option<String>,
    /// A command of this API, with `{{ expressions }}` in its path and its body's values. Give this or `webhook`.
    pub action: Option<Action>,
    pub webhook: Option<Webhook>,
    pub throttle: Option<Throttle>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RuleState {
    /// How many actions it has set off.
    pub fired: u64,
    /// Of the last action that was set off, or could not be.
    pub last_fired_at: Option<Time>,
    pub last_outcome: Option<FiringOutcome>,
    pub last_reason: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RulePrivate {
    /// A change clears it, and its own transaction fills it in again.
    pub editor: Option<Author>,
    /// The last event before it was switched on. Switching it off clears that.
    pub listens_after: Option<i64>,
    /// An admin of the installation stands behind its command, which may need that within its handler.
    pub may_change_installation: bool,
    /// The event whose firing the state shows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_fired_for: Option<String>,
    /// Only within the transaction of a change.
    has_new_action: bool,
}

#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RuleFacts {
    /// Whose rights the action has.
    runs_as: Option<String>,
}

impl RuleSpec {
    pub fn validate(&mut self, findings: &mut Findings) {
        findings.require_line(&self.description, "description");
        for expression in [&mut self.condition, &mut self.for_each] {
            expression.take_if(|text| text.trim().is_empty());
        }
        match (&self.action, &self.webhook) {
            (None, None) => findings.add("action", "give an action or a webhook"),
            (Some(_), Some(_)) => findings.add("webhook", "give an action or a webhook, and not both"),
            (None, Some(webhook)) => webhook.validate(findings),
            (Some(_), None) => {}
        }
        self.throttle.iter().for_each(|throttle| throttle.validate(findings));
        evaluation::validate(self, findings);
    }
}

impl Rule {
    pub fn is_on(rule: &Typed<Self>) -> bool {
        rule.spec.enabled && rule.phase == Phase::Ready
    }

    /// Stands for it in an event's trail, which other systems may see.
    pub(super) fn mark(rule: &Typed<Self>) -> String {
        format!("{:.12}", Sha256::of(identity(rule)))
    }

    /// Refuses a caller who could not do what the rule does.
    pub(super) fn admit(plane: &Arc<Plane>, rule: &Typed<Self>, caller: &Caller) -> Result<()> {
        let namespace = &rule.address.namespace;
        require_person_or_service(caller)?;
        caller.authorize(Right::Admin, namespace)?;
        if let Some(action) = &rule.spec.action {
            filling::sample(action).call_by(plane, caller, namespace)?;
        }
        rule.spec.webhook.as_ref().map_or(Ok(()), |webhook| webhook.admit(caller))
    }

    /// Refuses a caller who must not decide which events it gets.
    pub(super) fn admit_steering(plane: &Arc<Plane>, rule: &Typed<Self>, caller: &Caller) -> Result<()> {
        if rule.private.may_change_installation {
            caller.authorize(Right::ChangeInstallation, "")?;
        }
        Self::admit(plane, rule, caller)
    }

    /// For `GET /health`.
    pub fn trouble(rule: &Typed<Self>) -> Option<String> {
        let is_bad = matches!(rule.state.last_outcome, Some(FiringOutcome::Refused | FiringOutcome::Failed));
        let reason = rule.state.last_reason.as_ref().filter(|_| is_bad && Self::is_on(rule))?;
        Some(format!("its last action failed: {reason}"))
    }
}

impl Kind for Rule {
    const ABOUT: About = About {
        confidential: &["action", "webhook"],
        names: &["/description"],
        refers: &[("sourceId", &["event-sources"])],
        columns: &[
            ("SOURCE", "/sourceId"),
            ("ENABLED", "/enabled"),
            ("RUNS AS", "/runsAs"),
            ("FIRED", "/state/fired"),
            ("LAST FIRED", "/state/lastFiredAt"),
            ("OUTCOME", "/state/lastOutcome"),
        ],
        ..About::new("Rule", "rules", "rule", Scope::Namespace)
    };

    type Spec = RuleSpec;
    type State = RuleState;
    type Private = RulePrivate;
    type Derived = RuleFacts;

    fn validate(rule: &mut Typed<Self>, before: Option<&Typed<Self>>, findings: &mut Findings) {
        rule.spec.validate(findings);
        let (spec, old) = (&rule.spec, before.map(|before| &before.spec));
        if old == Some(spec) {
            return;
        }
        let goes_on = spec.enabled && old.is_some_and(|old| old.source_id == spec.source_id);
        rule.private = RulePrivate {
            editor: None,
            listens_after: rule.private.listens_after.filter(|_| goes_on),
            may_change_installation: rule.private.may_change_installation,
            last_fired_for: rule.private.last_fired_for.take(),
            has_new_action: old.is_none_or(|old| old.action != spec.action || old.webhook != spec.webhook),
        };
    }

    fn authorize(_: &Typed<Self>, caller: &Caller) -> Result<()> {
        require_person_or_service(caller)
    }

    fn references(rule: &Typed<Self>) -> Vec<Reference> {
        let mut references = vec![Reference::to::<EventSource>("sourceId", &rule.spec.source_id)];
        if let Some(Webhook { secret_id, url_secret_id, .. }) = &rule.spec.webhook {
            for (field, id) in [("webhook.secretId", secret_id), ("webhook.urlSecretId", url_secret_id)] {
                references.extend(id.iter().map(|id| Reference::to::<Secret>(field, id)));
            }
        }
        references
    }

    fn derived(rule: &Typed<Self>) -> RuleFacts {
        RuleFacts { runs_as: rule.private.editor.as_ref().map(|editor| editor.subject.clone()) }
    }

    /// No change may be undone, which would put the earlier action under the later editor's name.
    fn narrows(_: &Typed<Self>, _: &Typed<Self>) -> bool {
        true
    }

    fn accompany<'a>(
        writer: &'a mut Writer,
        rule: &'a Typed<Self>,
        is_new: bool,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(note_editor(writer, rule, is_new))
    }

    fn endpoints() -> Vec<Endpoint> {
        routes::rule_endpoints()
    }
}

/// A webhook hands its secrets to a host of the editor's choice, so they must be the editor's to set.
async fn guard_sent_secrets(writer: &mut Writer, rule: &Typed<Rule>) -> Result<()> {
    let secrets = Rule::references(rule).into_iter().filter(|it| it.collection == Secret::ABOUT.collection);
    for secret in secrets.map(|reference| Secret::address(&rule.address.namespace, &reference.id)) {
        let for_services = crate::services::guard_secret(writer, &secret).await;
        match for_services.and(guard_secret(writer, &secret).await) {
            Err(error) if error.0.status == 403 => {
                let detail = format!(
                    "a webhook may send only a secret that its editor may change: {}",
                    error.0.detail
                );
                return Err(Error::forbidden(detail));
            }
            other => other?,
        }
    }
    Ok(())
}

async fn note_editor(writer: &mut Writer, rule: &Typed<Rule>, is_new: bool) -> Result<()> {
    let needs_editor = rule.private.editor.is_none() && !rule.phase.is_leaving();
    let Some(caller) = writer.caller.clone().filter(|_| needs_editor) else { return Ok(()) };
    if is_new {
        check_room(writer, &Rule::ABOUT, &rule.address.namespace).await?;
    }
    // An admin may switch off a rule whose action they could not run.
    if rule.private.has_new_action || rule.spec.enabled {
        Rule::admit(&writer.plane, rule, &caller)?;
        guard_sent_secrets(writer, rule).await?;
    }
    let mut rule = fetch::<Rule>(&mut writer.tx, &rule.address).await?;
    let last_event = writer.tx.last_event().await?;
    let may_change_installation = if rule.private.has_new_action || rule.spec.enabled {
        rule.spec.action.is_some() && caller.has(Right::ChangeInstallation, Place::Installation)
    } else {
        rule.private.may_change_installation
    };
    rule.private = RulePrivate {
        editor: Some(Author::of(&mut writer.tx, &caller).await?),
        listens_after: rule.private.listens_after.or(rule.spec.enabled.then_some(last_event)),
        may_change_installation,
        last_fired_for: rule.private.last_fired_for.take(),
        has_new_action: false,
    };
    save::<Rule>(&mut writer.tx, &rule).await
}
