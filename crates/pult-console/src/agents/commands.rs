//! What changes an agent's publication, each after a page that says what will happen.

use axum::extract::Path;
use axum::response::{IntoResponse as _, Response};
use maud::{Markup, html};
use serde_json::json;

use super::agent::Agent;
use super::compare::comparison;
use super::versions::Version;
use crate::page::{Page, Result, Trouble};
use crate::submission::{Submission, follow};
use crate::ui::{self, Field, Header};
use crate::visit::Visit;

/// A command that takes one reason out of a few.
struct Question {
    verb: &'static str,
    lead: &'static str,
    field: &'static str,
    hint: &'static str,
    reasons: &'static [(&'static str, &'static str)],
    is_dangerous: bool,
}

const UNPUBLISH: Question = Question {
    verb: "unpublish",
    lead: "Its route is withdrawn, its key revoked and its process ended. Its versions and conversations stay.",
    field: "reasonCode",
    hint: "A security response ends open calls at once. Any other reason lets them finish.",
    reasons: &[
        ("user_requested", "It is no longer wanted"),
        ("source_retired", "Its flow is retired"),
        ("operational", "An operational matter"),
        ("security_response", "A security response"),
    ],
    is_dangerous: true,
};

const REVALIDATE: Question = Question {
    verb: "revalidate",
    lead: "Every gate is observed again. If they all pass, a suspension ends.",
    field: "trigger",
    hint: "",
    reasons: &[
        ("operator_recovery", "An operator has repaired it"),
        ("scope_restored", "Its rights have been restored"),
        ("provider_recovered", "Its provider has recovered"),
    ],
    is_dangerous: false,
};

fn confirmation(visit: &Visit, agent: &Agent, title: &str, lead: &str, content: Markup) -> Page {
    let header =
        Header { title, lead, back: Some((agent.title(), agent.href(visit, &[]))), ..Header::default() };
    Page::new(title, html! { (header) (content) })
}

impl Question {
    fn page(&self, visit: &Visit, agent: &Agent, chosen: &str, trouble: Option<&Trouble>) -> Page {
        let field = Field { name: self.field, label: "Reason", hint: self.hint, trouble, ..Field::default() };
        let reasons = self.reasons.iter().map(|&(value, title)| (value.into(), title.into()));
        let form = ui::form(
            visit,
            &visit.here(&[]),
            html! {
                .card.narrow {
                    (ui::refusal(trouble))
                    (field.select(reasons, chosen))
                    .actions {
                        button.button.primary.danger[self.is_dangerous] { (ui::words(self.verb)) }
                        a.button href=(agent.href(visit, &[])) { "Cancel" }
                    }
                }
            },
        );
        confirmation(visit, agent, &format!("{} {}?", ui::words(self.verb), agent.id()), self.lead, form)
    }

    async fn answer(&self, submission: &Submission, id: &str) -> Result<Response> {
        let (agent, reason) = (Agent::load_managed(submission, id).await?, submission.form.raw(self.field));
        Ok(
            match submission.post(&agent.link(submission).verb(self.verb), &json!({self.field: reason})).await
            {
                Ok(accepted) => follow(&accepted, &agent.href(submission, &[])),
                Err(trouble) => self.page(submission, &agent, reason, Some(&trouble)).into_response(),
            },
        )
    }
}

pub async fn ask_to_unpublish(visit: Visit, Path(id): Path<String>) -> Result<Page> {
    Ok(UNPUBLISH.page(&visit, &Agent::load_managed(&visit, &id).await?, "", None))
}

pub async fn unpublish(Path(id): Path<String>, submission: Submission) -> Result<Response> {
    UNPUBLISH.answer(&submission, &id).await
}

pub async fn ask_to_revalidate(visit: Visit, Path(id): Path<String>) -> Result<Page> {
    Ok(REVALIDATE.page(&visit, &Agent::load_managed(&visit, &id).await?, "", None))
}

pub async fn revalidate(Path(id): Path<String>, submission: Submission) -> Result<Response> {
    REVALIDATE.answer(&submission, &id).await
}

pub async fn ask_to_activate(visit: Visit, Path((id, version)): Path<(String, String)>) -> Result<Page> {
    let agent = Agent::load_managed(&visit, &id).await?;
    activation(&visit, &agent, &Version::load(&visit, &agent, &version).await?, None).await
}

pub async fn activate(
    Path((id, version)): Path<(String, String)>,
    submission: Submission,
) -> Result<Response> {
    let agent = Agent::load_managed(&submission, &id).await?;
    let version = Version::load(&submission, &agent, &version).await?;
    // The form names the verb, so that sending it twice is the same command twice.
    let verb = if submission.form.get("verb") == Some("rollback") { "rollback" } else { "publish" };
    match submission.post(&agent.link(&submission).verb(verb), &json!({"version": version.version})).await {
        Ok(accepted) => Ok(follow(&accepted, &agent.href(&submission, &[]))),
        Err(trouble) => Ok(activation(&submission, &agent, &version, Some(&trouble)).await?.into_response()),
    }
}

async fn activation(
    visit: &Visit,
    agent: &Agent,
    version: &Version,
    trouble: Option<&Trouble>,
) -> Result<Page> {
    let (verb, button, title) = if version.is_rollback(agent) {
        ("rollback", "Roll back", format!("Roll back to {}?", version.version))
    } else {
        ("publish", "Publish", format!("Publish {}?", version.version))
    };
    let mut lead = "Callers are sent to it once every gate has passed.".to_owned();
    let mut changes = html! {};
    if let Some(active) = &agent.state.active_version {
        lead += &format!(" Until then, and if one fails, {active} stays as it is.");
        changes = comparison(visit, agent, &Version::load(visit, agent, active).await?, version).await?;
    }
    let content = html! {
        (ui::refusal(trouble))
        (ui::form(visit, &visit.here(&[]), html! {
            input type="hidden" name="verb" value=(verb);
            .actions {
                button.button.primary { (button) }
                a.button href=(agent.href(visit, &["versions"])) { "Cancel" }
            }
        }))
        (changes)
    };
    Ok(confirmation(visit, agent, &title, &lead, content))
}
