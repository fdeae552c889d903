//! Checking the audit log's hash chain.

use maud::{Markup, html};
use pult_api::audit::Verification;
use pult_api::resource::wire_name;
use pult_client::Link;

use crate::insights::filters::{self, Filters};
use crate::page::{Page, Result};
use crate::ui::{self, Header, Tone};
use crate::visit::Visit;

/// Reads stretch after stretch, up to the head or the first one with a fault.
async fn check(visit: &Visit) -> Result<Verification> {
    let link = Link::to("audit").verb("verify").with("head", visit.query.get("head"));
    let mut result: Verification = visit.api.get(&link).await?;
    while let Some(cursor) = result.next_cursor.as_deref().filter(|_| result.faults.is_empty()) {
        let next: Verification = visit.api.get(&link.with("cursor", cursor)).await?;
        result = Verification { checked: result.checked + next.checked, ..next };
    }
    Ok(result)
}

pub async fn verify(visit: Visit) -> Result<Page> {
    let result = filters::in_place(check(&visit).await)?;
    let form = Filters { visit: &visit, trouble: result.as_ref().err() };
    let lead = "Each entry is keyed to the one before it, so that an edit, an insertion or a removal shows.";
    let body = html! {
        (Header { title: "Verify the chain", back: Some(("Audit", visit.href(&["audit"]))), lead, ..Header::default() })
        @if let Ok(result) = &result { (verdict(&visit, result)) }
        (ui::card("Compare with an earlier head", html! {
            p.muted { "Only a head that was kept elsewhere shows that the log was not put back to an older copy." }
            (form.form(&[], form.text("head", "Earlier head", "SEQUENCE:HASH")))
        }))
    };
    Ok(Page::new("Verify the chain", body))
}

fn verdict(visit: &Visit, result: &Verification) -> Markup {
    let faults = html! {
        @for fault in &result.faults {
            tr {
                td { (fault.sequence) }
                td { (ui::words(&wire_name(&fault.kind))) }
                td { (ui::sentence(&fault.detail)) }
            }
        }
    };
    html! {
        @if result.faults.is_empty() {
            (ui::notice(Tone::Good, html! {
                strong { "The log is intact." } " Entries checked: " (ui::count(result.checked)) "."
                @if visit.query.get("head").is_some() { " It holds the earlier head." }
                @if result.pruned_through > 0 { " Retention has removed those up to " (result.pruned_through) "." }
            }))
            @if let Some(head) = &result.head {
                (ui::card("Head", html! {
                    p.muted { "Keep it on another machine, and compare with it next time." }
                    (ui::copyable("Head", &head.to_string()))
                }))
            }
        } @else {
            (ui::notice(Tone::Bad, html! {
                strong { "The log does not verify." }
                " No command clears a fault: restore the database from a sound copy."
                @if result.next_cursor.is_some() { " Later entries were not checked." }
            }))
            (ui::table("Faults", ["Entry", "Fault", "Detail"], faults))
        }
        @if result.adopted > 0 {
            (ui::notice(Tone::Warn, html! {
                (ui::count(result.adopted)) " entries were there when the chain started"
                @if let Some(at) = result.chain_started_at { ", " (ui::time(at)) }
                ". What happened to them before is unknown."
            }))
        }
    }
}
