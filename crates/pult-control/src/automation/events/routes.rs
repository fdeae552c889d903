//! Reading events and histories, and trying a rule.

use axum::Json;
use axum::response::{IntoResponse as _, Response};
use pult_api::automation::event::{Event, Firing, RuleTrial, RuleVerdict, TriedAction};
use pult_api::resource::Page;
use pult_store::events::Numbered;
use pult_store::{Reader, Record};

use super::evaluation::{Evaluator, Match, Work};
use super::firing::StoredFiring;
use super::rule::RuleSpec;
use super::source::require_person_or_service;
use super::{EventSource, NewEvent, Rule, acting, identity, intake, judging};
use crate::auth::Right;
use crate::error::{Error, Findings, Result};
use crate::http::{Action, Endpoint, Paging, Request};
use crate::model::{Typed, Writer, blank, commands, document, erase, fetch, typed};
use crate::template;

/// A page of events ends early once it is this large.
const PAGE_BYTES: usize = 4 << 20;

pub fn events_endpoint() -> Endpoint {
    Endpoint::query("GET /event-sources/{id}/events", Right::Admin, |request| Box::pin(events(request)))
        .summary("List a source's events of the last 7 days, newest first")
        .paged()
        .answers::<Page<Event>>(200)
}

pub fn rule_endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::query("GET /rules/{id}/history", Right::Admin, |request| Box::pin(history(request)))
            .summary("List what a rule has fired on, and why, newest first")
            .paged()
            .parameter("unmatched", "With `true`, also the last 100 events that did not meet the condition.")
            .answers::<Page<Firing>>(200),
        Endpoint::query("POST /rules/{id}:test", Right::Admin, |request| Box::pin(test(request)))
            .summary("Say what a rule would do with an event. Nothing is changed or sent")
            .takes::<RuleTrial>()
            .answers::<RuleVerdict>(200),
    ]
}

async fn target(request: &Request, reader: &mut Reader) -> Result<Record> {
    require_person_or_service(&request.caller)?;
    let address = request.address()?;
    request.caller.reveal(&address, reader.get(&address).await?)
}

async fn events(request: Request) -> Result<Response> {
    let (paging, mut reader) = (Paging::<i64>::of(&request)?, request.plane.store.read().await?);
    let source = identity(&target(&request, &mut reader).await?);
    let (mut rows, mut size) = (Vec::<Numbered>::new(), 0);
    while rows.len() < paging.to_fetch() && size < PAGE_BYTES {
        let before = rows.last().map(|row| row.0).or(paging.after).unwrap_or(i64::MAX);
        let more = reader.events(&source, before, (paging.to_fetch() - rows.len()).min(16)).await?;
        if more.is_empty() {
            break;
        }
        size += more.iter().map(|row| row.1.len()).sum::<usize>();
        rows.extend(more);
    }
    let mut page = paging.page(&rows, |row| row.0, |row| Ok(serde_json::from_str::<Event>(&row.1)?))?;
    if let Some(last) = rows.last().filter(|_| size >= PAGE_BYTES && page.next_cursor.is_none()) {
        page.next_cursor = Some(Paging::<i64>::cursor(&last.0)?);
    }
    Ok(Json(page).into_response())
}

async fn history(request: Request) -> Result<Response> {
    let (paging, mut reader) = (Paging::<i64>::of(&request)?, request.plane.store.read().await?);
    let with_unmatched = request.parameter_with("unmatched", str::parse::<bool>)?.unwrap_or(false);
    let rule = identity(&target(&request, &mut reader).await?);
    let rows =
        reader.firings(&rule, with_unmatched, paging.after.unwrap_or(i64::MAX), paging.to_fetch()).await?;
    Ok(Json(paging.page(&rows, |row| row.0, |row| Ok(StoredFiring::read(row)?.shown))?).into_response())
}

async fn test(request: Request) -> Result<Response> {
    let (rule, event) = read_trial(&request).await?;
    let mut warnings = Vec::from_iter(judging::loop_in(&rule, &event.meta.trail));
    warnings.extend((!rule.spec.enabled).then(|| "the rule is switched off".into()));
    if let Some(editor) = &rule.private.editor {
        let runner = acting::runner(&request.plane, Some(editor), &request.namespace).await;
        let admitted = runner.and_then(|runner| Rule::admit(&request.plane, &rule, &runner));
        warnings.extend(admitted.err().map(|error| error.0.detail));
    }
    let evaluate = move || Evaluator::new().map(|it| it.evaluate(&rule.address.id, &rule.spec, &event));
    let evaluation = template::apart(evaluate).await??;
    let mut actions = Vec::new();
    for found in evaluation.matches {
        actions.push(match found {
            Ok(Match { work, .. }) => {
                let (body, refusal) = match &work {
                    Work::Webhook(body) => (Some(body.clone()), None),
                    Work::Command(action) => (
                        action.body().cloned().map(Into::into),
                        Box::pin(rehearse(&request, action)).await.err(),
                    ),
                };
                let refusal = refusal.map(|error| error.into_problem().detail);
                TriedAction { action: Some(work.summary()), body, refusal }
            }
            Err(error) => TriedAction { action: None, body: None, refusal: Some(error.0.detail) },
        });
    }
    let verdict =
        RuleVerdict { matches: !actions.is_empty(), because: evaluation.because, actions, warnings };
    Ok(Json(verdict).into_response())
}

async fn read_trial(request: &Request) -> Result<(Typed<Rule>, Event)> {
    let RuleTrial { event, headers, event_id, rule } = request.body_as()?;
    let mut reader = request.plane.store.read().await?;
    let rule = match rule {
        None => typed::<Rule>(&target(request, &mut reader).await?)?,
        Some(mut fields) => {
            require_person_or_service(&request.caller)?;
            let (address, mut findings) = (request.address()?, Findings::default());
            commands::take_envelope(erase::<Rule>(), &address, &mut fields, &mut findings);
            fields.retain(|name, _| !["labels", "parent"].contains(&name.as_str()));
            let (mut spec, mut findings) =
                (document::parse::<RuleSpec>(fields, findings)?, Findings::default());
            spec.validate(&mut findings);
            findings.into_result()?;
            blank(address, spec)
        }
    };
    let source = EventSource::address(&request.namespace, &rule.spec.source_id);
    let source = fetch::<EventSource>(&mut reader, &source).await?;
    let event = match (event, event_id) {
        (Some(body), None) => {
            let headers = headers.into_iter().map(|(name, value)| (name.to_lowercase(), value)).collect();
            intake::prepare(&mut reader, &source, NewEvent { id: None, headers, body }).await?
        }
        (None, Some(id)) => intake::find(&mut reader, &source, &id)
            .await?
            .ok_or_else(|| Error::invalid("eventId", format!("{} holds no such event", source.address)))?,
        _ => return Err(Error::invalid("event", "give an event or an eventId, and not both")),
    };
    Ok((rule, event))
}

/// Runs the command with the asker's own rights, and rolls it back, as a plan does.
async fn rehearse(request: &Request, action: &Action) -> Result<()> {
    let call = action.call_by(&request.plane, &request.caller, &request.namespace)?.prepared().await?;
    let mut writer = Writer::for_caller(&request.plane, &request.caller).await?;
    let caller = request.caller.as_of(&mut writer.tx).await?;
    call.run(writer, caller).await.map(drop)
}
