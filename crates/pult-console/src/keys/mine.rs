//! "My keys": what anyone may do for themselves, within the key issuance policy.

use std::time::Duration;

use maud::{Markup, html};
use pult_api::resource::{Page as List, Resource};
use pult_api::time::Time;
use serde_json::{Value, json};

use super::catalog::{self, Offer};
use super::detail::Key;
use super::{ids, secret_page, text};
use crate::page::{Page, Result, Trouble};
use crate::submission::{Fields, Submission};
use crate::ui::{self, Field, Header, Icon, Tone};
use crate::visit::Visit;

const MOST_NAMED: usize = 3;
const DAY: u64 = 86_400;
const LIFETIMES: [(u64, &str); 4] =
    [(DAY, "In a day"), (7 * DAY, "In a week"), (30 * DAY, "In 30 days"), (365 * DAY, "In a year")];

pub struct Policy<'a> {
    tier: &'a str,
    most: Option<u64>,
    /// How many more the visitor may make, where there is a limit.
    pub left: Option<u64>,
    pub longest: Option<Duration>,
}

impl<'a> Policy<'a> {
    pub fn of(visit: &'a Visit) -> Option<Self> {
        let policy = visit.me.key_issuance.as_ref()?;
        let most = policy["maxKeysPerOwner"].as_u64();
        Some(Self {
            tier: policy["tierId"].as_str().unwrap_or_default(),
            most,
            left: most.map(|most| most.saturating_sub(visit.me.working_keys)),
            longest: policy["maxLifetimeSeconds"].as_u64().map(Duration::from_secs),
        })
    }

    fn card(&self, offers: &[Offer]) -> Markup {
        let names = offers.iter().map(|offer| offer.gateway_name.as_str());
        let left = match self.left.zip(self.most) {
            Some((left, most)) => format!("{left} more, of {most} working at a time"),
            None => "As many as you need".into(),
        };
        let lifetime =
            self.longest.map_or("No limit".into(), |most| format!("At most {}", ui::duration(most)));
        ui::card(
            "What you can get",
            ui::facts([
                ("Models", ui::value(&names.collect())),
                ("Tier", html! { (self.tier) }),
                ("Keys", html! { (left) }),
                ("Lifetime", html! { (lifetime) }),
            ]),
        )
    }
}

/// By the names that calls use, where the policy tells them.
fn models(ids: &[&str], offers: &[Offer]) -> Markup {
    let name = |id: &&str| {
        offers.iter().find(|offer| offer.id == *id).map_or(json!(id), |offer| json!(offer.gateway_name))
    };
    html! {
        (ui::value(&ids.iter().take(MOST_NAMED).map(name).collect()))
        @if ids.len() > MOST_NAMED { small { " and " (ids.len() - MOST_NAMED) " more" } }
    }
}

fn row(visit: &Visit, key: &Key, offers: &[Offer]) -> Markup {
    let field = |name: &str| ui::value(key.resource.fields.get(name).unwrap_or(&Value::Null));
    let action = |verb: &str| visit.href(&["my-keys", &key.resource.id, verb]);
    html! {
        tr {
            td { a href=(key.href()) { (key.name()) } }
            td { (key.badge()) }
            td.unbroken { code { (text(&key.resource, "hint")) } }
            td { (models(&ids(&key.resource, "modelIds"), offers)) }
            td { (field("lastUsedAt")) }
            td { @if let Some(end) = key.expires_at() { (ui::time(end)) } @else { "Never" } }
            td.number {
                @if key.may_rotate() {
                    a.button.small href=(action("rotate")) aria-label={ "Rotate " (key.name()) } { "Rotate" } " "
                }
                @if key.may_revoke() {
                    a.button.small.danger href=(action("revoke")) aria-label={ "Revoke " (key.name()) } { "Revoke" }
                }
            }
        }
    }
}

fn closed(visit: &Visit) -> (&'static str, Markup) {
    let advice = if visit.has("admin") {
        "The key issuance policy is disabled, or offers nothing in this namespace. \
         As an admin you can still make any key."
    } else {
        "People cannot issue keys to themselves here. Ask an admin for a key, or to enable the key issuance policy."
    };
    let actions = html! {
        @if visit.has("installation_admin") {
            a.button href=(visit.href(&["edit", "key-issuance-policy", "main"])) { "Set up self-service" }
        }
        @if visit.has("admin") { a.button href=(visit.href(&["new", "keys"])) { "Make a key as an admin" } }
    };
    (advice, actions)
}

pub async fn list(visit: Visit) -> Result<Page> {
    let link = visit.link("me").join("keys").with("limit", "50").with("cursor", visit.query.get("cursor"));
    let page: List<Resource> = visit.api.get(&link).await?;
    let mut keys: Vec<_> = page.items.into_iter().map(|key| Key::new(&visit, key)).collect();
    keys.sort_by_key(|key| std::cmp::Reverse((key.works(), key.resource.created_at)));
    let (policy, offers) = (Policy::of(&visit), catalog::self_service(&visit).await?);
    let new = html! {
        @if policy.as_ref().is_some_and(|policy| policy.left != Some(0)) {
            a.button.primary href=(visit.href(&["new", "my-keys"])) { (Icon::Plus) "New key" }
        }
    };
    let (advice, remedies) = closed(&visit);
    let lead = "A key lets your code call models through pult.";
    let titles = ["Name", "State", "Secret", "Models", "Last used", "Expires", "#Actions"];
    let body = html! {
        #my-keys.stack data-live="5000" {
            (Header { title: "My keys", lead, actions: new, ..Header::default() })
            @match (&policy, keys.is_empty()) {
                (None, true) => (ui::empty(Icon::Key, "Self-service is off", advice, remedies)),
                (None, false) => (ui::notice(Tone::Plain, html! { .stack { p { (advice) } .actions { (remedies) } } })),
                (Some(Policy { left: Some(0), .. }), _) => (ui::notice(Tone::Warn, html! {
                    "You have as many working keys as the policy allows. Revoke one to make another."
                })),
                (Some(_), true) => (ui::empty(Icon::Key, "You have no key yet",
                    "Make one, and you get a snippet that works as you copy it.", html! {})),
                (Some(_), false) => {}
            }
            @if !keys.is_empty() {
                (ui::table("My keys", titles, html! { @for key in &keys { (row(&visit, key, &offers)) } }))
            }
            (ui::pager(&visit, page.next_cursor.as_deref()))
            @if let Some(policy) = &policy { .narrow { (policy.card(&offers)) } }
        }
    };
    Ok(Page::new("My keys", body))
}

async fn form(visit: &Visit, typed: Option<&Fields>, trouble: Option<&Trouble>) -> Result<Page> {
    let header =
        Header { title: "New key", back: Some(("My keys", visit.href(&["my-keys"]))), ..Header::default() };
    let Some(policy) = Policy::of(visit) else {
        let (advice, remedies) = closed(visit);
        return Ok(Page::new(
            "New key",
            html! { (header) (ui::empty(Icon::Key, "Self-service is off", advice, remedies)) },
        ));
    };
    let offers = catalog::self_service(visit).await?;
    let chosen: Vec<_> = match typed {
        Some(typed) => typed.all("modelIds").collect(),
        None => offers.iter().map(|offer| offer.id.as_str()).collect(),
    };
    let value = |name| typed.map_or("", |typed| typed.raw(name));
    let longest =
        policy.longest.map_or("Never".into(), |most| format!("In {}, the most allowed", ui::duration(most)));
    let shorter = LIFETIMES
        .into_iter()
        .filter(|(seconds, _)| policy.longest.is_none_or(|most| *seconds < most.as_secs()));
    let lifetimes =
        shorter.map(|(seconds, title)| (seconds.to_string(), title.into())).chain([(String::new(), longest)]);
    let field = |name, label, hint| Field { name, label, hint, trouble, ..Field::default() };
    let models = offers.iter().map(|offer| (offer.id.clone(), offer.gateway_name.clone()));
    let body = html! {
        (header)
        .columns {
            .card { (ui::form(visit, &visit.here(&[]), html! { .stack {
                (ui::refusal(trouble))
                (Field { required: true, ..field("name", "Name", "What will use it, so that you know it later.") }
                    .input("text", value("name")))
                (field("modelIds", "Models", "The key opens these and nothing else.").checkboxes(models, &chosen))
                (field("expiresAt", "Expires", "").select(lifetimes, value("expiresAt")))
                .actions {
                    button.button.primary { "Make the key" }
                    a.button href=(visit.href(&["my-keys"])) { "Cancel" }
                }
                // Fixed here, so that sending the form twice asks for the same key.
                input type="hidden" name="from" value=(Time::now());
            } })) }
            (policy.card(&offers))
        }
    };
    Ok(Page::new("New key", body).under("my-keys"))
}

pub async fn ask(visit: Visit) -> Result<Page> {
    form(&visit, None, None).await
}

pub async fn issue(submission: Submission) -> Result<Page> {
    let typed = &submission.form;
    if typed.get("modelIds").is_none() {
        return form(
            &submission,
            Some(typed),
            Some(&Trouble::invalid("modelIds", "choose at least one model")),
        )
        .await;
    }
    let from = typed.raw("from").parse().unwrap_or_else(|_| Time::now());
    let lifetime = typed.get("expiresAt").map(str::parse::<u32>).transpose();
    let lifetime =
        lifetime.map_err(|_| Trouble::new(400, "invalid", "expiresAt must be a number of seconds"))?;
    let body = json!({
        "name": typed.raw("name").trim(),
        "modelIds": typed.all("modelIds").collect::<Vec<_>>(),
        "expiresAt": lifetime.map(|seconds| from + Duration::from_secs(seconds.into())),
    });
    match submission.post(&submission.link("me").join("keys"), &body).await {
        Ok(issued) => Ok(secret_page(&submission, submission.kind("keys")?, &issued).await),
        Err(trouble) => form(&submission, Some(typed), Some(&trouble)).await,
    }
}
