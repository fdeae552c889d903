//! A service's values and diff, as it is or as documents would make it, and its sync.

use axum::Json;
use axum::response::{IntoResponse as _, Response};
use pult_api::plan::PlanRequest;
use pult_store::Reader;

use super::ServiceConfig;
use super::catalog::{Catalog, Service};
use super::diff::{self, ServiceDiff};
use super::inputs::Inputs;
use super::values::Values;
use crate::auth::Right;
use crate::error::Result;
use crate::http::{self, Command, Endpoint, Request};
use crate::model::{Started, commands, erase, typed, untyped};

pub fn endpoints() -> Vec<Endpoint> {
    let (see, change) = (Right::SeeInstallation, Right::ChangeInstallation);
    vec![
        http::replacement(erase::<ServiceConfig>()),
        Endpoint::query("GET /service-configs/{id}/values", see, |it| Box::pin(values(it, false)))
            .summary("Merge a service's values and patches, and name each value's source")
            .answers::<Values>(200),
        Endpoint::query("POST /service-configs/{id}/values", change, |it| Box::pin(values(it, true)))
            .summary("The same, as if these documents were applied")
            .takes::<PlanRequest>()
            .answers::<Values>(200),
        Endpoint::query("GET /service-configs/{id}/diff", see, |it| Box::pin(diff(it, false)))
            .summary("Render a service, and compare that with its release")
            .answers::<ServiceDiff>(200),
        Endpoint::query("POST /service-configs/{id}/diff", change, |it| Box::pin(diff(it, true)))
            .summary("The same, as if these documents were applied")
            .takes::<PlanRequest>()
            .answers::<ServiceDiff>(200),
        Endpoint::command("POST /service-configs/{id}:sync", change, |command| Box::pin(sync(command)))
            .summary("Apply a manual service once, or try a failed one again"),
    ]
}

/// The store is let go of before helm runs.
async fn look_up(mut request: Request, is_proposal: bool) -> Result<(Service, Inputs)> {
    if is_proposal {
        let (_, mut rehearsal) = http::rehearse(&mut request).await?;
        read(&request, &mut rehearsal.tx).await
    } else {
        read(&request, &mut request.plane.store.read().await?).await
    }
}

async fn read(request: &Request, reader: &mut Reader) -> Result<(Service, Inputs)> {
    let service = Catalog::read(&request.plane, reader).await?.take(&request.address()?.id)?;
    let inputs = Inputs::open(&request.plane, reader, &service).await?;
    Ok((service, inputs))
}

async fn values(request: Request, is_proposal: bool) -> Result<Response> {
    let (service, _) = look_up(request, is_proposal).await?;
    Ok(Json(service.values_with_sources()).into_response())
}

async fn diff(request: Request, is_proposal: bool) -> Result<Response> {
    let plane = std::sync::Arc::clone(&request.plane);
    let (service, inputs) = look_up(request, is_proposal).await?;
    Ok(Json(diff::of(&plane, &service, &inputs).await?).into_response())
}

async fn sync(command: &mut Command) -> Result<Started> {
    command.request.body_as::<crate::model::Nothing>()?;
    let before = command.target().await?;
    commands::guard_change(&before)?;
    let mut after = typed::<ServiceConfig>(&before)?;
    after.private.syncs += 1;
    commands::start_change(&mut command.writer, "sync", &before, untyped::<ServiceConfig>(&after)?).await
}
