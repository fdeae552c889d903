//! Giving a key a new secret.

use axum::extract::Path;
use maud::html;
use serde_json::json;

use super::detail::{Key, section};
use super::secret_page;
use crate::page::{Page, Result, Trouble};
use crate::submission::Submission;
use crate::ui::{self, Field, Header, Tone};
use crate::visit::Visit;

const GRACES: [(u64, &str); 5] = [
    (0, "At once"),
    (600, "In 10 minutes"),
    (3600, "In an hour"),
    (86_400, "In a day"),
    (604_800, "In a week"),
];

fn page(visit: &Visit, key: &Key, grace: &str, trouble: Option<&Trouble>) -> Page {
    let field = Field {
        name: "graceSeconds",
        label: "The old secret stops working",
        hint: "Leave time to update whatever uses it. If it has leaked, end it at once.",
        trouble,
        ..Field::default()
    };
    let title = format!("Rotate {}", key.name());
    let lead = "The key gets a new secret. It keeps its grants, its limits and its usage.";
    let body = html! {
        (Header { title: &title, back: Some((key.name(), key.href())), lead, ..Header::default() })
        .card.narrow {
            (ui::refusal(trouble))
            @if key.may_rotate() {
                (ui::form(visit, &key.href().join("rotate"), html! { .stack {
                    (field.select(GRACES.map(|(seconds, title)| (seconds.to_string(), title.into())), grace))
                    .actions { button.button.primary { "Rotate the key" } a.button href=(key.href()) { "Cancel" } }
                } }))
            } @else if key.works() {
                (ui::notice(Tone::Warn, html! { "You cannot rotate this key. Ask an admin for a new secret." }))
            } @else {
                (ui::notice(Tone::Warn, html! { "This key is revoked or has expired, for good. Make a new one." }))
            }
        }
    };
    Page::new(title, body).under(section(visit))
}

pub async fn ask(visit: Visit, Path(id): Path<String>) -> Result<Page> {
    Ok(page(&visit, &Key::read(&visit, &id).await?, "0", None))
}

pub async fn submit(Path(id): Path<String>, submission: Submission) -> Result<Page> {
    let (key, grace) = (Key::read(&submission, &id).await?, submission.form.raw("graceSeconds"));
    // The API says what is wrong with anything but a number.
    let body =
        json!({"graceSeconds": grace.parse::<u64>().map_or_else(|_| json!(grace), |seconds| json!(seconds))});
    Ok(match submission.post(&key.command("rotate"), &body).await {
        Ok(issued) => secret_page(&submission, submission.kind("keys")?, &issued).await,
        Err(trouble) => page(&submission, &key, grace, Some(&trouble)),
    })
}
