//! The page around a kind's controls.

use maud::{Markup, html};
use pult_api::kind::KindInfo;
use pult_api::resource::Resource;
use pult_api::selector::SYSTEM_LABEL_PREFIX;
use serde_json::{Value, json};

use super::draft::{difference, is_within};
use super::{Controls, Draft};
use crate::page::{Page, Result, Trouble};
use crate::resources::shape::{Schemas, Shape, Slot};
use crate::resources::{href, noun, show, title};
use crate::submission::Fields;
use crate::ui::{self, Header, Tone};
use crate::visit::Visit;

/// What an edit started from. It travels in the form, since the API keeps no earlier revisions.
pub struct Original {
    pub id: String,
    pub revision: i64,
    pub document: Value,
}

impl Original {
    pub fn of(resource: &Resource) -> Self {
        let mut resource = Resource { state: Value::Null, ..resource.clone() };
        resource.labels.retain(|name, _| !name.starts_with(SYSTEM_LABEL_PREFIX));
        Self { document: json!(resource), id: resource.id, revision: resource.revision }
    }

    pub fn sent_back(id: String, form: &Fields) -> Result<Self> {
        let document: Value = form.raw("_original").parse().unwrap_or_default();
        let incomplete = || Trouble::new(400, "stale_form", "this form is incomplete; load its page again");
        Ok(Self { id, revision: document["revision"].as_i64().ok_or_else(incomplete)?, document })
    }
}

/// Why a form is shown again.
pub enum Remark<'a> {
    None,
    Unchanged,
    Refused(Trouble),
    Conflict { seen: &'a Value, patch: Value },
}

pub struct Form<'a> {
    pub kind: &'a KindInfo,
    /// Those that can be sent.
    pub slots: Vec<Slot>,
    /// Those that were set for good at creation.
    fixed: Vec<Slot>,
    visit: &'a Visit,
    original: Option<&'a Original>,
    lead: String,
}

impl<'a> Form<'a> {
    pub async fn new(visit: &'a Visit, collection: &str, original: Option<&'a Original>) -> Result<Self> {
        let (kind, schemas) = (visit.kind(collection)?, Schemas::of(visit).await?);
        let mut slots = schemas.document(kind);
        let (exists, is_allowed) = match original {
            Some(_) => (kind.changeable, kind.manageable || kind.readable),
            None => (!slots.is_empty() && !kind.singleton, kind.creatable),
        };
        if !exists {
            return Err(Trouble::no_such_page());
        }
        if !is_allowed {
            return Err(Trouble::new(403, "forbidden", format!("ask an admin for this {}", noun(kind))));
        }
        slots.sort_by_key(|slot| slot.name != "id");
        let (slots, mut fixed): (_, Vec<_>) =
            slots.into_iter().partition(|slot| original.is_none() || schemas.is_changeable(kind, &slot.name));
        fixed.retain(|slot| {
            slot.name != "id" && original.is_some_and(|it| !it.document[&slot.name].is_null())
        });
        Ok(Self { kind, slots, fixed, visit, original, lead: schemas.description(kind) })
    }

    /// Whether few people need it. What a list shows is taken to matter.
    fn is_rare(&self, slot: &Slot) -> bool {
        let is_listed = self.kind.columns.iter().any(|it| it.pointer.split('/').nth(1) == Some(&slot.name));
        let is_minor = match slot.shape {
            Shape::Integer | Shape::Number | Shape::Pairs | Shape::Json => !is_listed,
            _ => slot.name == "parent" || (slot.write_only && self.kind.issues_secret),
        };
        is_minor && !slot.required
    }

    pub async fn page(&self, mut draft: Draft, mut remark: Remark<'_>) -> Result<Page> {
        let (visit, kind) = (self.visit, self.kind);
        if let Remark::Refused(trouble) = &mut remark {
            self.place_errors(trouble);
        }
        let trouble = if let Remark::Refused(trouble) = &remark { Some(trouble) } else { None };
        let (heading, verb, back, action) = match self.original {
            Some(Original { id, document, .. }) => {
                let unsent: Vec<_> =
                    self.fixed.iter().filter(|it| draft.within(&it.name).next().is_none()).collect();
                unsent.into_iter().for_each(|slot| draft.fill(slot, &slot.name, &document[&slot.name]));
                let heading = format!("Edit the {} {}", noun(kind), if kind.singleton { "" } else { id });
                let action = visit.href(&["edit", &kind.collection, id]);
                (heading, "Save", (title(kind, id), href(visit, kind, id)), action)
            }
            None => {
                let list = (ui::words(&kind.collection), visit.href(&[&kind.collection]));
                (format!("New {}", noun(kind)), "Create", list, visit.href(&["new", &kind.collection]))
            }
        };
        let controls = Controls::new(visit, &self.slots, &draft, trouble).await?;
        let (rare, usual): (Vec<_>, Vec<_>) = self.slots.iter().partition(|slot| self.is_rare(slot));
        let content = html! {
            .stack.narrow.resource-form {
                // Enter presses a form's first button, which must not be one that removes a row.
                button.unseen tabindex="-1" aria-hidden="true" {}
                @if let Some(original) = self.original {
                    input type="hidden" name="_original" value=(original.document);
                }
                (self.remark(&remark))
                .card {
                    @if !self.fixed.is_empty() {
                        fieldset.part disabled {
                            legend.eyebrow { "Set at creation" }
                            .group { @for slot in &self.fixed { (controls.without_hint(slot)) } }
                        }
                    }
                    @for slot in usual { (controls.of(slot)) }
                    @if !rare.is_empty() {
                        details.fold open[rare.iter().any(|slot| controls.is_in_use(&slot.name))] {
                            summary { "Labels and more" }
                            .stack { @for slot in &rare { (controls.of(slot)) } }
                        }
                    }
                }
                .actions { button.button.primary { (verb) } a.button href=(back.1) { "Cancel" } }
            }
        };
        let heading = heading.trim_end();
        let header =
            Header { title: heading, back: Some((&back.0, back.1)), lead: &self.lead, ..Header::default() };
        Ok(Page::new(heading, html! { (header) (ui::form(visit, &action, content)) }))
    }

    /// An error within a box of lines or of JSON goes to that box.
    fn place_errors(&self, trouble: &mut Trouble) {
        for slot in self.slots.iter().filter(|slot| matches!(slot.shape, Shape::Pairs | Shape::Json)) {
            let within = trouble.0.errors.iter_mut().filter(|error| is_within(&error.field, &slot.name));
            for error in within.filter(|error| error.field != slot.name) {
                (error.message, error.field) = (error.to_string(), slot.name.clone());
            }
        }
    }

    fn remark(&self, remark: &Remark<'_>) -> Markup {
        match (remark, self.original) {
            (Remark::Refused(trouble), _) => ui::refusal(Some(trouble)),
            (Remark::Unchanged, _) => {
                ui::notice(Tone::Plain, html! { "You changed nothing, so nothing was sent." })
            }
            (Remark::Conflict { seen, patch }, Some(current)) => {
                self.conflict(seen, &current.document, patch)
            }
            _ => html! {},
        }
    }

    fn conflict(&self, seen: &Value, current: &Value, patch: &Value) -> Markup {
        let names = self.slots.iter().map(|slot| slot.name.as_str());
        let changed: Vec<_> =
            names.filter(|name| difference(&seen[name], &current[name]).is_some()).collect();
        let rows = html! {
            @for &name in &changed {
                tr {
                    td { (show::label(name)) }
                    @for document in [seen, current] { td { (show::field(self.visit, self.kind, name, &document[name])) } }
                    td { @if patch.get(name).is_some() { strong { "You changed it too" } } @else { "Theirs is kept" } }
                }
            }
        };
        let news = html! {
            strong { "Someone else changed this while you were editing, so nothing was saved. " }
            "The form now holds your changes on top of theirs. Look it over, and save again."
        };
        html! {
            div role="alert" { (ui::notice(Tone::Warn, news)) }
            @if !changed.is_empty() { (ui::table("Their changes", ["Field", "Was", "Is now", "Below"], rows)) }
        }
    }
}
