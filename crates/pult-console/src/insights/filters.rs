//! What usage, activity and the audit log share: filters in the address, and export.

use axum::body::Body;
use axum::http::Request;
use axum::response::Response;
use jiff::tz::Offset;
use maud::{Markup, html};
use pult_api::time::Time;
use pult_client::Link;
use serde::Deserialize;

use super::timeline::{date, utc};
use crate::page::{Result, Trouble};
use crate::ui::{self, Field, Icon};
use crate::visit::Visit;

/// Whether the visitor has a relation to the whole installation, and not only to a namespace.
pub async fn spans_installation(visit: &Visit, relation: &str) -> Result<bool> {
    #[derive(Deserialize)]
    struct Related {
        relationships: Vec<Relationship>,
    }
    #[derive(Deserialize)]
    struct Relationship {
        resource: String,
        relation: String,
    }
    if visit.has("installation_admin") || visit.me.namespace.is_some() {
        return Ok(visit.has("installation_admin"));
    }
    let Related { relationships } = visit.api.get(&Link::to("me")).await?;
    Ok(relationships.iter().any(|held| held.resource == "control_plane:main" && held.relation == relation))
}

/// The namespace to read a log of. Like the API, it is all of them unless the address names one.
pub async fn reach<'a>(visit: &'a Visit, relation: &str) -> Result<Option<&'a str>> {
    let spans_all = visit.query.get("namespace").is_none() && spans_installation(visit, relation).await?;
    Ok((!spans_all).then_some(&visit.namespace))
}

pub fn place(namespace: Option<&str>) -> String {
    namespace.map_or("in all namespaces".into(), |name| format!("in the namespace {name}"))
}

/// An RFC 3339 time, or a date or a time in UTC as a browser's field sends it.
pub fn moment(visit: &Visit, name: &str) -> Result<Option<Time>> {
    let in_utc = |text: &str| {
        let instant = Offset::UTC.to_timestamp(text.parse().ok()?).ok()?;
        Some(Time::from_millis(instant.as_millisecond()))
    };
    let read = |text: &str| {
        let time = text.parse().ok().or_else(|| in_utc(text));
        let time = time
            .ok_or_else(|| Trouble::invalid(name, "expected a date or a time, such as 2030-01-31T09:00"))?;
        Ok(time.clamp(Time::default(), Time::NEVER))
    };
    visit.query.get(name).map(read).transpose()
}

pub fn with_filters(visit: &Visit, link: Link, names: &[&str]) -> Link {
    names.iter().fold(link, |link, name| link.with(name, visit.query.get(name)))
}

pub fn with_bounds(visit: &Visit, mut link: Link) -> Result<Link> {
    for name in ["from", "to"] {
        link = link.with(name, moment(visit, name)?.map(|time| time.to_string()).as_deref());
    }
    Ok(link)
}

/// A fault in the filters is shown beside them. Any other becomes the page.
pub fn in_place<T>(result: Result<T>) -> Result<Result<T>> {
    match result {
        Err(trouble) if trouble.0.status != 400 => Err(trouble),
        result => Ok(result),
    }
}

pub fn wants_export(visit: &Visit) -> bool {
    visit.query.get("format") == Some("csv")
}

pub async fn export(visit: &Visit, link: &Link) -> Result<Response> {
    visit.api.send(Request::get(link.with("format", "csv").to_string()), Body::empty()).await
}

pub fn export_button(visit: &Visit) -> Markup {
    html! { a.button href=(visit.here(&[("cursor", None), ("format", Some("csv"))])) { (Icon::Download) "Export CSV" } }
}

pub fn exact_time(at: Time) -> Markup {
    html! { time datetime=(at) title=(at) { (date(at)) ", " (utc(at, "%H:%M:%S")) } }
}

pub fn or_dash(text: Option<&str>) -> Markup {
    ui::value(&text.into())
}

pub struct Filters<'a> {
    pub visit: &'a Visit,
    pub trouble: Option<&'a Trouble>,
}

impl Filters<'_> {
    pub fn field<'a>(&'a self, name: &'a str, label: &'a str) -> Field<'a> {
        Field { name, label, trouble: self.trouble, ..Field::default() }
    }

    pub fn text(&self, name: &str, label: &str, example: &str) -> Markup {
        let placeholder = Some(example).filter(|text| !text.is_empty());
        Field { placeholder, ..self.field(name, label) }.input("text", self.visit.query.raw(name))
    }

    /// Of values with their titles. One that only the address names is offered too.
    pub fn choice(&self, name: &str, label: &str, options: &[(&str, &str)]) -> Markup {
        let chosen = self.visit.query.get(name).unwrap_or_default();
        let mut options = [&[("", "Any")], options].concat();
        if options.iter().all(|(value, _)| *value != chosen) {
            options.push((chosen, chosen));
        }
        self.field(name, label)
            .select(options.into_iter().map(|(value, title)| (value.into(), title.into())), chosen)
    }

    pub fn bounds(&self) -> Markup {
        html! {
            @for (name, label) in [("from", "From (UTC)"), ("to", "Until (UTC)")] {
                @let value = moment(self.visit, name).ok().flatten().map(|time| utc(time, "%Y-%m-%dT%H:%M"));
                (self.field(name, label).input("datetime-local", &value.unwrap_or_default()))
            }
        }
    }

    /// `kept` names the parameters that have no control here.
    pub fn form(&self, kept: &[&str], controls: Markup) -> Markup {
        let visit = self.visit;
        let is_narrowed = visit
            .query
            .iter()
            .any(|(name, value)| !["namespace", "cursor"].contains(&name) && !value.is_empty());
        let blank = Link::given(&visit.path).with("namespace", visit.query.get("namespace"));
        html! {
            form.filters.spread role="search" action=(visit.path) {
                @for name in kept.iter().chain(&["namespace"]) {
                    @if let Some(value) = visit.query.get(name) { input type="hidden" name=(name) value=(value); }
                }
                (controls)
                .actions {
                    button.button.primary { "Apply" }
                    @if is_narrowed { a.button href=(blank) { "Reset" } }
                }
            }
            (ui::refusal(self.trouble))
        }
    }
}
