//! An operation's steps, each with a bar for when it ran.

use std::time::Duration;

use maud::{Markup, html};
use pult_api::operation::{Failure, Operation, Step, StepState};
use pult_api::resource::wire_name;
use pult_api::time::Time;

use crate::ui::{self, Icon, Tone};

/// The width of a bar's track, in its own units, and of the shortest bar.
const TRACK: f64 = 1000.0;
const SHORTEST: f64 = 8.0;

pub fn end(operation: &Operation) -> Time {
    if operation.state.has_ended() { operation.updated_at } else { Time::now() }
}

pub fn timeline(operation: &Operation) -> Markup {
    let (start, end) = (operation.created_at, end(operation));
    let whole = end.since(start).max(Duration::from_millis(1));
    let place = |at: Time| (at.since(start).div_duration_f64(whole) * TRACK).min(TRACK);
    html! {
        ol.timeline aria-label="Steps" {
            @for step in &operation.steps {
                @let is_passed_over = step.state == StepState::Pending && operation.error.is_some();
                @let state = if is_passed_over { "not_reached".into() } else { wire_name(&step.state) };
                @let span = step.started_at.map(|from| (from, step.ended_at.unwrap_or(end)));
                li.(Tone::of(&state).class()) data-state=(state) {
                    span.marker { (icon(step.state)) }
                    span.step {
                        (ui::words(&step.name))
                        @if step.attempts > 1 { " " span.chip { (step.attempts) " attempts" } }
                    }
                    span.state { (ui::words(&state)) }
                    svg.track viewBox={ "0 0 " (TRACK) " 8" } preserveAspectRatio="none" aria-hidden="true" {
                        @if let Some((from, to)) = span {
                            @let left = place(from).min(TRACK - SHORTEST);
                            rect x=(left.round()) width=((place(to) - left).max(SHORTEST).round()) height="8" {}
                        }
                    }
                    small.number { @if let Some((from, to)) = span { (ui::duration(to.since(from))) } }
                    (remarks(step))
                }
            }
        }
    }
}

fn icon(state: StepState) -> Icon {
    match state {
        StepState::Succeeded => Icon::Check,
        StepState::Failed => Icon::Cross,
        StepState::UndoFailed => Icon::Alert,
        StepState::Undoing | StepState::Undone => Icon::Undo,
        StepState::Pending | StepState::Running => Icon::Dot,
    }
}

fn remarks(step: &Step) -> Markup {
    let failure = |lead: &str, failure: &Failure| {
        html! { small.remark.error { (lead) (ui::sentence(&failure.message)) " " code { (failure.code) } } }
    };
    let lead = if step.state == StepState::Running { "The last attempt failed: " } else { "" };
    html! {
        @if let Some(detail) = &step.detail { small.remark { (ui::sentence(detail)) } }
        @if let Some(error) = &step.error { (failure(lead, error)) }
        @if let Some(error) = &step.undo_error { (failure("Its undo failed: ", error)) }
    }
}
