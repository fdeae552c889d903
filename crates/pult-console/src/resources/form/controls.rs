//! The control for each shape.

use std::collections::BTreeMap;

use maud::{Markup, html};
use pult_api::resource::{Page as List, Resource};
use serde_json::Value;

use super::draft::{Draft, is_within, presence};
use crate::page::{Result, Trouble};
use crate::resources::shape::{Shape, Slot};
use crate::resources::{noun, show};
use crate::ui::{self, Field, Icon};
use crate::visit::Visit;

/// With more than these, ids are typed.
const MOST_CHOICES: &str = "100";

/// Values and their titles.
type Options = Vec<(String, String)>;

pub struct Controls<'a> {
    visit: &'a Visit,
    draft: &'a Draft,
    trouble: Option<&'a Trouble>,
    /// For each collection that the visitor can be shown whole.
    choices: BTreeMap<&'a str, Options>,
}

fn collections(slots: &[Slot]) -> Vec<&str> {
    let mut all = Vec::new();
    for slot in slots {
        match &slot.shape {
            Shape::Object(inner) | Shape::Rows(inner) => all.extend(collections(inner)),
            _ => all.extend(slot.refers.iter().map(String::as_str)),
        }
    }
    all
}

impl<'a> Controls<'a> {
    pub async fn new(
        visit: &'a Visit,
        slots: &'a [Slot],
        draft: &'a Draft,
        trouble: Option<&'a Trouble>,
    ) -> Result<Self> {
        let mut choices = BTreeMap::new();
        for collection in collections(slots) {
            let kind = visit.kind(collection)?;
            if !kind.readable || choices.contains_key(collection) {
                continue;
            }
            let list: List<Resource> =
                visit.api.get(&visit.link(collection).with("limit", MOST_CHOICES)).await?;
            let name = kind.columns.iter().find(|column| column.title == "NAME");
            let option = |Resource { id, fields, .. }: Resource| {
                let name =
                    name.and_then(|column| fields.get(column.pointer.trim_start_matches('/'))?.as_str());
                let title =
                    name.filter(|name| *name != id).map_or(id.clone(), |name| format!("{id} ({name})"));
                (id, title)
            };
            if list.next_cursor.is_none() {
                choices.insert(collection, list.items.into_iter().map(option).collect());
            }
        }
        Ok(Self { visit, draft, trouble, choices })
    }

    /// Whether folding it away would hide a value or a mistake.
    pub fn is_in_use(&self, name: &str) -> bool {
        let mut errors = self.trouble.iter().flat_map(|trouble| &trouble.0.errors);
        self.draft.within(name).next().is_some() || errors.any(|error| is_within(&error.field, name))
    }

    pub fn of(&self, slot: &Slot) -> Markup {
        self.control(slot, &slot.name, true)
    }

    pub fn without_hint(&self, slot: &Slot) -> Markup {
        self.of(&Slot { hint: String::new(), ..slot.clone() })
    }

    /// What a folded object requires is not needed while it is left out.
    fn control(&self, slot: &Slot, name: &str, is_needed: bool) -> Markup {
        let (label, text, required) =
            (show::label(&slot.name), self.draft.get(name), slot.required && is_needed);
        let choices = self.choices_for(slot, text);
        let usage = match slot.shape {
            Shape::Texts if choices.is_none() => "One on each line.",
            Shape::Pairs => "One name=value on each line.",
            Shape::Time => "In UTC.",
            Shape::Json => "As JSON.",
            _ => "",
        };
        let hint = format!("{} {usage}", slot.hint);
        let default = match &slot.default {
            Value::String(text) if !text.is_empty() => Some(text.clone()),
            Value::Number(number) => Some(show::digits(number)),
            Value::Bool(flag) => Some(flag.to_string()),
            _ => None,
        };
        let placeholder = default.as_deref();
        let field =
            Field { name, label: &label, hint: hint.trim(), required, placeholder, trouble: self.trouble };
        let select = |options: Options| {
            let blank = if required { "Choose…" } else { "Not set" };
            let blank = placeholder.map_or(blank.into(), |default| format!("Default ({default})"));
            field.select([(String::new(), blank)].into_iter().chain(options), text)
        };
        match (&slot.shape, choices) {
            (Shape::Object(slots), _) => self.object(slot, slots, field),
            (Shape::Rows(slots), _) => self.rows(slots, field),
            (Shape::Texts, choices) => html! {
                .picker {
                    @match choices {
                        Some(options) => (field.checkboxes(options, &text.lines().collect::<Vec<_>>())),
                        None => (field.text_area(text)),
                    }
                    (self.way_to_the_first(slot))
                    @if slot.nullable {
                        label.tick {
                            input type="checkbox" name=(presence(name)) checked[!self.draft.get(&presence(name)).is_empty()];
                            "With no " (label.to_lowercase()) " chosen, mean none rather than leave it out"
                        }
                    }
                }
            },
            (_, Some(options)) => html! { .picker { (select(options)) (self.way_to_the_first(slot)) } },
            (Shape::Choice(options), _) => {
                select(options.iter().map(|it| (it.clone(), it.clone())).collect())
            }
            (Shape::Flag, _) => select(vec![("true".into(), "Yes".into()), ("false".into(), "No".into())]),
            // A password input would drop the line breaks of a PEM file.
            _ if slot.write_only && text.is_empty() => field.text_area(""),
            _ if slot.write_only => {
                let hint = "Paste it again: pult does not send a secret back to the browser.";
                Field { hint, required: true, ..field }.text_area("")
            }
            (Shape::Time, _) => field.input("datetime-local", text),
            (Shape::Pairs | Shape::Json, _) => field.text_area(text),
            _ if slot.is_file || text.contains('\n') => field.text_area(text),
            // An input for numbers would drop a mistyped one, and change its value under a mouse wheel.
            _ => field.input("text", text),
        }
    }

    /// Those that are chosen come first and in their order, even if they no longer exist.
    fn choices_for(&self, slot: &Slot, chosen: &str) -> Option<Options> {
        slot.refers.first()?;
        let lists = slot.refers.iter().map(|collection| self.choices.get(collection.as_str()).cloned());
        let mut options = lists.collect::<Option<Vec<_>>>()?.concat();
        for id in chosen.lines().rev() {
            let known = options.iter().position(|(own, _)| own == id).map(|at| options.remove(at));
            options.insert(0, known.unwrap_or_else(|| (id.into(), id.into())));
        }
        Some(options)
    }

    fn way_to_the_first(&self, slot: &Slot) -> Markup {
        let is_empty = |collection: &String| self.choices.get(collection.as_str()).is_some_and(Vec::is_empty);
        let kind = slot.refers.first().and_then(|collection| self.visit.kind(collection).ok());
        html! {
            @if let Some(kind) = kind.filter(|_| slot.refers.iter().all(is_empty)) {
                small {
                    "There is no " (noun(kind)) " yet. "
                    @if kind.creatable { a href=(self.visit.href(&["new", &kind.collection])) { "Create one" } }
                }
            }
        }
    }

    fn group(&self, slots: &[Slot], outer: &str, is_needed: bool) -> Markup {
        html! {
            .group { @for slot in slots { (self.control(slot, &format!("{outer}.{}", slot.name), is_needed)) } }
        }
    }

    fn object(&self, slot: &Slot, slots: &[Slot], field: Field<'_>) -> Markup {
        let content = html! {
            @if !field.hint.is_empty() { small { (field.hint) } }
            (self.group(slots, field.name, field.required))
        };
        html! {
            @if slot.required {
                fieldset.part { legend { (field.label) } (content) }
            } @else {
                details.fold open[self.is_in_use(field.name)] {
                    summary { (field.label) }
                    fieldset.part { legend.unseen { (field.label) } (content) }
                }
            }
        }
    }

    fn rows(&self, slots: &[Slot], Field { name, label, hint, .. }: Field<'_>) -> Markup {
        let count = self.draft.rows(name);
        html! {
            fieldset.part {
                legend { (label) }
                @if !hint.is_empty() { small { (hint) } }
                @if count > 0 { input type="hidden" name=(name) value=(count); }
                @for index in 0..count {
                    @let row = format!("{name}[{index}]");
                    .item role="group" aria-label={ (label) " " (index + 1) } {
                        (self.group(slots, &row, true))
                        button.icon-button name="_remove" value=(row) formnovalidate aria-label="Remove" title="Remove" {
                            (Icon::Cross)
                        }
                    }
                }
                .actions {
                    button.button.small name="_add" value=(name) formnovalidate {
                        (Icon::Plus) "Add to " (ui::words(label).to_lowercase())
                    }
                }
            }
        }
    }
}
