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

async fn service(request: &Request, reader: &mut Reader) -> Result<Service> {
    Catalog::read(&request.plane, reader).await?.take(&request.address()?.id)
}

async fn values(mut request: Request, is_proposal: bool) -> Result<Response> {
    let service = if is_proposal {
        let (_, mut rehearsal) = http::rehearse(&mut request).await?;
        service(&request, &mut rehearsal.tx).await?
    } else {
        service(&request, &mut request.plane.store.read().await?).await?
    };
    Ok(Json(service.values_with_sources()).into_response())
}

async fn with_inputs(request: &Request, reader: &mut Reader) -> Result<(Service, Inputs)> {
    let service = service(request, reader).await?;
    let inputs = Inputs::open(&request.plane, reader, &service).await?;
    Ok((service, inputs))
}

/// The store is let go of before helm runs.
async fn diff(mut request: Request, is_proposal: bool) -> Result<Response> {
    let (service, inputs) = if is_proposal {
        let (_, mut rehearsal) = http::rehearse(&mut request).await?;
        with_inputs(&request, &mut rehearsal.tx).await?
    } else {
        let mut reader = request.plane.store.read().await?;
        with_inputs(&request, &mut reader).await?
    };
    Ok(Json(diff::of(&request.plane, &service, &inputs).await?).into_response())
}

async fn sync(command: &mut Command) -> Result<Started> {
    command.request.body_as::<crate::model::Nothing>()?;
    let before = command.target().await?;
    commands::guard_change(&before)?;
    let mut after = typed::<ServiceConfig>(&before)?;
    after.private.syncs += 1;
    after.private.sync_inputs = service(&command.request, &mut command.writer.tx).await?.marks.inputs;
    commands::start_change(&mut command.writer, "sync", &before, untyped::<ServiceConfig>(&after)?).await
}
