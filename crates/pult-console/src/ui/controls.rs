//! What pages ask.

use maud::{Markup, html};
use pult_api::problem::FieldError;
use pult_api::secret::random_id;
use pult_client::Link;

use super::{Tone, notice, sentence, words};
use crate::page::Trouble;
use crate::submission::{NONCE_FIELD, PROOF_FIELD};
use crate::visit::Visit;

/// The only kind of form that a `Submission` accepts.
pub fn form(visit: &Visit, action: &Link, content: Markup) -> Markup {
    html! {
        form method="post" action=(action) {
            input type="hidden" name=(PROOF_FIELD) value=(visit.proof);
            input type="hidden" name=(NONCE_FIELD) value=(random_id("form"));
            (content)
        }
    }
}

/// Stands above a form that the API has refused, and that still holds what was typed.
pub fn refusal(trouble: Option<&Trouble>) -> Markup {
    let Some(Trouble(problem)) = trouble else { return html! {} };
    let in_words = |error: &FieldError| {
        let name = words(&error.field.replace("Ids", "s").replace("Id", "").replace('.', " "));
        html! { p { (sentence(&format!("{name}: {}", error.message))) } }
    };
    notice(
        Tone::Bad,
        html! {
            @if problem.code == "invalid_request" && !problem.errors.is_empty() {
                @for error in &problem.errors { (in_words(error)) }
            } @else {
                (sentence(&problem.detail))
            }
        },
    )
}

/// A control with its label, its hint and what the API found wrong with it.
#[derive(Clone, Copy, Default)]
pub struct Field<'a> {
    /// As the API names it, such as `price.input`.
    pub name: &'a str,
    pub label: &'a str,
    pub hint: &'a str,
    pub required: bool,
    pub placeholder: Option<&'a str>,
    pub trouble: Option<&'a Trouble>,
}

impl Field<'_> {
    pub fn id(&self) -> String {
        format!("field-{}", self.name)
    }

    fn error(&self) -> Option<String> {
        let is_mine = |field: &str| {
            field.strip_prefix(self.name).is_some_and(|rest| rest.is_empty() || rest.starts_with('['))
        };
        self.trouble?
            .0
            .errors
            .iter()
            .find(|error| is_mine(&error.field))
            .map(|error| sentence(&error.message))
    }

    fn notes_id(&self) -> String {
        format!("notes-{}", self.name)
    }

    fn notes(&self) -> Markup {
        html! {
            .notes id=(self.notes_id()) {
                @if let Some(error) = self.error() { small.error { (error) } }
                @if !self.hint.is_empty() { small { (self.hint) } }
            }
        }
    }

    fn title(&self) -> Markup {
        html! { (self.label) @if self.required { span.required aria-hidden="true" { " *" } } }
    }

    /// For a control that has this field's id.
    pub fn around(&self, control: Markup) -> Markup {
        html! { .field { label for=(self.id()) { (self.title()) } (control) (self.notes()) } }
    }

    /// `kind` is the input's type.
    pub fn input(&self, kind: &str, value: &str) -> Markup {
        self.around(html! {
            input id=(self.id()) name=(self.name) type=(kind) value=(value) required[self.required] placeholder=[self.placeholder]
                step=[(kind == "number").then_some("any")] autocomplete=(if kind == "password" { "new-password" } else { "off" })
                aria-describedby=(self.notes_id()) aria-invalid=[self.error().map(|_| "true")];
        })
    }

    pub fn text_area(&self, value: &str) -> Markup {
        self.around(html! {
            textarea id=(self.id()) name=(self.name) rows="3" spellcheck="false" autocomplete="off" required[self.required] placeholder=[self.placeholder]
                aria-describedby=(self.notes_id()) aria-invalid=[self.error().map(|_| "true")] {
                // A browser drops the first line break here.
                "\n" (value)
            }
        })
    }

    /// Each option is a value and its title.
    pub fn select(&self, options: impl IntoIterator<Item = (String, String)>, chosen: &str) -> Markup {
        self.around(html! {
            select id=(self.id()) name=(self.name) required[self.required] aria-describedby=(self.notes_id())
                aria-invalid=[self.error().map(|_| "true")] {
                @for (value, title) in options { option value=(value) selected[value == chosen] { (title) } }
            }
        })
    }

    pub fn checkboxes(&self, options: impl IntoIterator<Item = (String, String)>, chosen: &[&str]) -> Markup {
        html! {
            fieldset.field aria-describedby=(self.notes_id()) {
                legend { (self.title()) }
                .choices {
                    @for (value, title) in options {
                        label.choice { input type="checkbox" name=(self.name) value=(value) checked[chosen.contains(&&*value)]; span { (title) } }
                    }
                }
                (self.notes())
            }
        }
    }
}
