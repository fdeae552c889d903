//! What pages show.

use maud::{Markup, Render, html};
use pult_client::Link;

use super::{Icon, words};
use crate::visit::Visit;

/// The top of a page, with its one `h1`.
#[derive(Default)]
pub struct Header<'a> {
    pub title: &'a str,
    /// The page that this one is below.
    pub back: Option<(&'a str, Link)>,
    /// Beside the title, such as a status.
    pub mark: Markup,
    pub lead: &'a str,
    pub actions: Markup,
}

impl Render for Header<'_> {
    fn render(&self) -> Markup {
        html! {
            .page-header {
                div {
                    @if let Some((name, href)) = &self.back { a.back href=(href) { (name) } }
                    .title { h1 { (self.title) } (self.mark) }
                    @if !self.lead.is_empty() { p.lead { (self.lead) } }
                }
                .actions { (self.actions) }
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Good,
    Busy,
    Warn,
    Bad,
    Plain,
}

impl Tone {
    /// Of any state that the API names.
    pub fn of(state: &str) -> Self {
        match state {
            "ready" | "enabled" | "active" | "succeeded" | "passed" | "confirmed" | "current" | "ok"
            | "accepted" => Self::Good,
            "creating" | "deleting" | "pending" | "publishing" | "queued" | "running" | "undoing"
            | "waiting" | "installing" | "sent" | "cancelling" | "ending" | "starting" | "restarting" => {
                Self::Busy
            }
            "degraded" | "retry_wait" | "compensating" | "behind" | "silent" | "stopped" | "unconfirmed"
            | "offline" | "needs_unmet" | "drifted" | "unready" => Self::Warn,
            "failed" | "create_failed" | "delete_failed" | "undo_failed" | "suspended" | "refused"
            | "error" | "install_failed" | "timed_out" | "lost" | "unreachable" | "abandoned" => Self::Bad,
            _ => Self::Plain,
        }
    }

    pub const fn class(self) -> &'static str {
        match self {
            Self::Good => "good",
            Self::Busy => "busy",
            Self::Warn => "warn",
            Self::Bad => "bad",
            Self::Plain => "plain",
        }
    }
}

pub fn badge(state: &str) -> Markup {
    html! { span.badge.(Tone::of(state).class()) { (words(state)) } }
}

pub fn notice(tone: Tone, content: Markup) -> Markup {
    let icon = match tone {
        Tone::Good => Icon::Check,
        Tone::Warn | Tone::Bad => Icon::Alert,
        Tone::Busy | Tone::Plain => Icon::Info,
    };
    html! { .notice.(tone.class()) role=[(tone == Tone::Bad).then_some("alert")] { (icon) div { (content) } } }
}

pub fn card(title: &str, content: Markup) -> Markup {
    html! { section.card { h2 { (title) } (content) } }
}

/// Says what would be here, and how to get the first one.
pub fn empty(icon: Icon, title: &str, advice: &str, actions: Markup) -> Markup {
    html! { .empty { (icon) h2 { (title) } p { (advice) } .actions { (actions) } } }
}

pub fn facts(items: impl IntoIterator<Item = (impl Render, Markup)>) -> Markup {
    html! { dl.facts { @for (name, value) in items { div { dt { (name) } dd { (value) } } } } }
}

/// A title that starts with `#` is of a column of numbers, whose cells take the class `number`.
pub fn table(name: &str, titles: impl IntoIterator<Item = impl AsRef<str>>, rows: Markup) -> Markup {
    html! {
        .table role="region" aria-label=(name) tabindex="0" {
            table {
                thead { tr {
                    @for title in titles {
                        @let title = title.as_ref();
                        th.number[title.starts_with('#')] scope="col" { (title.trim_start_matches('#')) }
                    }
                } }
                tbody { (rows) }
            }
        }
    }
}

/// A cursor only leads forward. The way back is the browser's own.
pub fn pager(visit: &Visit, next_cursor: Option<&str>) -> Markup {
    let is_first = visit.query.get("cursor").is_none();
    html! {
        @if !is_first || next_cursor.is_some() {
            nav.pager aria-label="Paging" {
                @if !is_first { a.button href=(visit.here(&[("cursor", None)])) { "First page" } }
                @if next_cursor.is_some() { a.button rel="next" href=(visit.here(&[("cursor", next_cursor)])) { "Next page" } }
            }
        }
    }
}

/// Each is a title, a page, and whether it is this one.
pub fn tabs<'a>(name: &str, tabs: impl IntoIterator<Item = (&'a str, Link, bool)>) -> Markup {
    html! {
        nav.tabs aria-label=(name) {
            @for (title, href, is_current) in tabs { a href=(href) aria-current=[is_current.then_some("page")] { (title) } }
        }
    }
}

pub fn copyable(name: &str, text: &str) -> Markup {
    html! {
        .copyable {
            pre tabindex="0" role="group" aria-label=(name) { code { (text) } }
            button.button.small type="button" data-copy aria-label={ "Copy: " (name) } { (Icon::Copy) span aria-live="polite" { "Copy" } }
        }
    }
}
