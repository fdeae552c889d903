//! `?watch=true`: every match as it stands, and then each change, in commit order and once.

use std::convert::Infallible;

use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse as _, Response};
use futures_util::stream;
use pult_api::resource::{Change, Phase, WatchEvent};
use pult_store::{Address, Filter, Reader, Record, RecordChange, Wake};
use tokio::sync::mpsc;

use super::Request;
use crate::auth::Audience;
use crate::error::{Error, Result};
use crate::model::{kind_of, view};

const BATCH: usize = 200;

struct Watch {
    request: Request,
    filter: Filter,
    only_for: Option<Audience>,
    /// The number of the last change that has been dealt with.
    position: i64,
    events: mpsc::Sender<Event>,
}

pub async fn stream(request: Request, filter: Filter, only_for: Option<Audience>) -> Result<Response> {
    let (oldest, newest) = request.plane.store.read().await?.change_range().await?;
    let resumed = request.header("last-event-id").map(str::parse::<i64>).transpose();
    let resumed = resumed.map_err(|_| Error::invalid("Last-Event-ID", "must be the id of an event"))?;
    if resumed.is_some_and(|position| !(oldest - 1..=newest).contains(&position)) {
        return Err(Error::conflict(
            "watch_expired",
            "the changes since that event are no longer kept; watch again without Last-Event-ID",
        ));
    }
    // Bounded, so that a slow reader holds the watch back and nothing piles up.
    let (events, mut receiver) = mpsc::channel(16);
    let (closed, draining) = (events.clone(), request.plane.draining.clone());
    let watch = Watch { request, filter, only_for, position: resumed.unwrap_or(newest), events };
    tokio::spawn(async move {
        // On an error the stream just ends, and the client resumes from its last event.
        tokio::select! {
            _ = watch.run(resumed.is_none()) => {}
            () = closed.closed() => {}
            () = draining.cancelled() => {}
        }
    });
    let events = stream::poll_fn(move |context| {
        receiver.poll_recv(context).map(|event| event.map(Ok::<_, Infallible>))
    });
    Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response())
}

impl Watch {
    async fn run(mut self, from_scratch: bool) -> Result<()> {
        let plane = std::sync::Arc::clone(&self.request.plane);
        let mut wakes = plane.store.subscribe();
        if from_scratch {
            self.send_existing().await?;
        }
        loop {
            let mut reader = plane.store.read().await?;
            self.refresh_caller(&mut reader).await?;
            let (oldest, newest) = reader.change_range().await?;
            if self.position < oldest - 1 {
                return Ok(());
            }
            let changes = reader.changes(&self.filter, self.position, BATCH).await?;
            drop(reader);
            if !changes.is_empty() {
                self.affirm_caller().await?;
            }
            let is_caught_up = changes.len() < BATCH;
            for (number, change) in changes {
                self.position = number;
                self.send_change(change).await?;
            }
            if is_caught_up {
                self.position = newest;
                wakes
                    .wait(|wake| matches!(wake, Wake::Collection(name) if *name == self.filter.collection))
                    .await;
            }
        }
    }

    /// In the same view as what is read next, so that the caller sees nothing from after a right has gone.
    async fn refresh_caller(&mut self, reader: &mut Reader) -> Result<()> {
        self.request.caller = self.request.caller.as_of(reader).await?;
        Ok(())
    }

    async fn affirm_caller(&mut self) -> Result<()> {
        self.request.caller = self.request.caller.clone().affirmed(&self.request.plane).await?;
        Ok(())
    }

    fn shows(&self, record: &Record) -> Result<bool> {
        if !self.filter.matches(record) || !self.request.caller.sees(record)? {
            return Ok(false);
        }
        let Some(wanted) = &self.only_for else { return Ok(true) };
        let audience = kind_of(&record.address)?.facts(record)?.audience;
        Ok(audience.contains(wanted))
    }

    /// What changes while this pages is left to the changes that follow, so nothing goes back in time.
    async fn send_existing(&mut self) -> Result<()> {
        let mut after: Option<Address> = None;
        loop {
            let mut reader = self.request.plane.store.read().await?;
            self.refresh_caller(&mut reader).await?;
            let page =
                reader.list_unchanged_since(&self.filter, after.as_ref(), BATCH, self.position).await?;
            drop(reader);
            let Some(last) = page.last() else { break };
            after = Some(last.address.clone());
            self.affirm_caller().await?;
            for record in &page {
                if self.shows(record)? {
                    self.send(event(Change::Added, record)?).await;
                }
            }
        }
        // Only a client that has seen all of them can resume.
        self.send(Event::default().id(self.position.to_string()).comment("listed")).await;
        Ok(())
    }

    async fn send_change(&self, RecordChange { before, after }: RecordChange) -> Result<()> {
        let shows = |side: &Option<Record>| side.as_ref().map_or(Ok(false), |record| self.shows(record));
        let change = match (shows(&before)?, shows(&after)?) {
            (false, false) => return Ok(()),
            (false, true) => Change::Added,
            (true, true) => Change::Modified,
            (true, false) => Change::Deleted,
        };
        if let Some(record) = after.or(before.map(|gone| Record { phase: Phase::Deleted, ..gone })) {
            self.send(event(change, &record)?.id(self.position.to_string())).await;
        }
        Ok(())
    }

    async fn send(&self, event: Event) {
        // It fails once the client has gone, which also ends the task.
        let _ = self.events.send(event).await;
    }
}

fn event(change: Change, record: &Record) -> Result<Event> {
    Ok(Event::default()
        .data(serde_json::to_string(&WatchEvent { change, resource: view::resource(record)? })?))
}
