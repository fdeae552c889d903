//! The routes that every kind gets.

use std::mem::take;

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse as _, Response};
use pult_api::kind::{Column, KindInfo, ReferenceInfo};
use pult_api::resource::{Page, Phase, etag};
use pult_api::selector::Selector;
use pult_store::{Address, Filter, Found};
use serde::Deserialize as _;
use serde_json::Value;

use super::paging::Paging;
use super::{Command, Confirmation, Endpoint, Request, schemas, watch};
use crate::access::Namespace;
use crate::auth::{Audience, Place, Right};
use crate::automation::ownership;
use crate::error::{Error, Result};
use crate::model::{About, AnyKind, Creation, Rights, Started, commands, search, view};

pub fn endpoints(kind: &'static dyn AnyKind) -> Vec<Endpoint> {
    let about @ About { collection, noun, .. } = kind.about();
    let Rights { see, change, .. } = about.rights;
    let one = if about.is_singleton() { format!("/{collection}") } else { format!("/{collection}/{{id}}") };
    let mut endpoints = Vec::new();
    if !about.is_singleton() {
        let list = Endpoint::query(&format!("GET /{collection}"), see, |request| Box::pin(list(request)));
        endpoints.push(list.summary(format!("List or watch {collection}")).lists(kind));
    }
    let create = Endpoint::command(&format!("POST /{collection}"), about.rights.create, |command| {
        Box::pin(create(command))
    })
    .summary(format!("Create one {noun}"))
    .takes_shape(Box::new(move |_| schemas::creation_of(kind)));
    match about.creation {
        Creation::Plain => endpoints.push(create),
        Creation::WithSecret(_) => endpoints.push(create.confirmed(Confirmation::CREATION)),
        Creation::Singleton => endpoints.push(
            Endpoint::command(&format!("PUT {one}"), change, |command| Box::pin(replace(command)))
                .summary(format!("Replace the {noun}"))
                .takes_shape(Box::new(move |_| schemas::creation_of(kind)))
                .needs_if_match(),
        ),
        Creation::Special => {}
    }
    let get = Endpoint::query(&format!("GET {one}"), see, |request| Box::pin(get(request)));
    endpoints.push(get.summary(format!("Read one {noun}")).shows(kind));
    if about.changeable {
        endpoints.push(
            Endpoint::command(&format!("PATCH {one}"), change, |command| Box::pin(patch(command)))
                .summary(format!("Change one {noun} by a JSON Merge Patch"))
                .takes_shape(Box::new(move |_| schemas::patch_of(kind)))
                .needs_if_match(),
        );
    }
    if about.deletable {
        let delete = Endpoint::command(&format!("DELETE {one}"), change, |command| Box::pin(delete(command)));
        endpoints.push(delete.summary(format!("Delete one {noun}, with its children")).needs_if_match());
        endpoints.push(super::dependents::endpoint(about));
    }
    endpoints.extend(ownership::endpoints(kind));
    endpoints.into_iter().chain(kind.endpoints()).map(|endpoint| endpoint.on(kind)).collect()
}

/// For a kind whose spec holds nulls, which no merge patch can store.
pub fn replacement(kind: &'static dyn AnyKind) -> Endpoint {
    let About { collection, noun, rights, .. } = kind.about();
    Endpoint::command(&format!("PUT /{collection}/{{id}}"), rights.change, |command| {
        Box::pin(replace(command))
    })
    .summary(format!("Replace one {noun}"))
    .takes_shape(Box::new(move |_| schemas::creation_of(kind)))
    .needs_if_match()
}

pub fn kinds_endpoint() -> Endpoint {
    let describe = |request: Request| {
        let may = |right, about: &About| {
            let place =
                if about.is_namespaced() { Place::Namespace(&request.namespace) } else { Place::Anywhere };
            request.caller.has(right, place)
        };
        let info = |about: &About, derived_fields| KindInfo {
            kind: about.kind.into(),
            collection: about.collection.into(),
            namespaced: about.is_namespaced(),
            singleton: about.is_singleton(),
            deletable: about.deletable,
            changeable: about.changeable,
            readable: may(about.rights.see, about),
            creatable: matches!(about.creation, Creation::Plain | Creation::WithSecret(_))
                && may(about.rights.create, about),
            manageable: may(about.rights.change, about),
            issues_secret: matches!(about.creation, Creation::WithSecret(_)),
            references: about
                .refers
                .iter()
                .map(|&(field, collections)| ReferenceInfo {
                    field: field.into(),
                    collections: collections.iter().map(ToString::to_string).collect(),
                })
                .collect(),
            derived_fields,
            columns: about
                .columns
                .iter()
                .map(|&(title, pointer)| Column { title: title.into(), pointer: pointer.into() })
                .collect(),
        };
        let items = crate::kinds::ALL.iter().map(|kind| info(kind.about(), kind.derived_fields())).collect();
        Box::pin(std::future::ready(Ok(Json(Page { items, next_cursor: None }).into_response()))) as _
    };
    Endpoint::query("GET /kinds", Right::SignedIn, describe)
        .summary("List the kinds of resources")
        .in_namespace()
        .answers::<Page<KindInfo>>(200)
}

async fn list(request: Request) -> Result<Response> {
    let kind = request.kind()?;
    list_matching(request, kind, None).await
}

/// What the request asks for of a kind, as far as the caller may see it.
async fn filter_of(request: &Request, kind: &dyn AnyKind, only_for: Option<Audience>) -> Result<Filter> {
    let (caller, namespace) = (&request.caller, Namespace::address(&request.namespace));
    // To anyone else, a namespace that is missing looks like one that holds nothing of theirs.
    if !namespace.id.is_empty()
        && caller.has(Right::Admin, Place::of(&namespace.id))
        && request.plane.store.read().await?.get(&namespace).await?.is_none()
    {
        return Err(Error::not_found(&namespace));
    }
    let audiences =
        only_for.map(|only| vec![only]).or_else(|| caller.audiences(kind.about(), &request.namespace));
    Ok(Filter {
        collection: kind.about().collection.into(),
        namespace: Some(request.namespace.clone()),
        labels: request.parameter_with("labels", str::parse::<Selector>)?.unwrap_or_default(),
        phase: request.parameter_with("phase", |text| Phase::deserialize(Value::from(text)))?,
        parent: request.parameter_with("parent", |text| {
            let own = caller.namespace.as_deref().filter(|_| request.namespace.is_empty());
            ownership::parse_parent(text, own.unwrap_or(&request.namespace))
                .ok_or("must be <collection>/<id>")
        })?,
        audiences: audiences.map(|audiences| audiences.iter().map(ToString::to_string).collect()),
    })
}

/// A page or a watch. `only_for` narrows it to one audience, whose records the caller must be allowed to see.
pub async fn list_matching(
    request: Request,
    kind: &dyn AnyKind,
    only_for: Option<Audience>,
) -> Result<Response> {
    let filter = filter_of(&request, kind, only_for.clone()).await?;
    let start = request.parameter("search").map(search::fold);
    if request.parameter_with("watch", |text| text.to_ascii_lowercase().parse::<bool>())? == Some(true) {
        if start.is_some() {
            return Err(Error::invalid("search", "cannot be watched"));
        }
        return watch::stream(request, filter, only_for).await;
    }
    if let Some(start) = start {
        let (paging, mut reader) = (Paging::of(&request)?, request.plane.store.read().await?);
        let found = reader.search(&filter, &start, paging.after.as_ref(), paging.to_fetch()).await?;
        let position = |found: &Found| (found.word.clone(), found.record.address.clone());
        return Ok(
            Json(paging.page(&found, position, |found| view::resource(&found.record))?).into_response()
        );
    }
    let paging = Paging::<Address>::of(&request)?;
    let records =
        request.plane.store.read().await?.list(&filter, paging.after.as_ref(), paging.to_fetch()).await?;
    Ok(Json(paging.page(&records, |record| record.address.clone(), view::resource)?).into_response())
}

async fn get(request: Request) -> Result<Response> {
    show(&request, &request.address()?).await
}

pub async fn show(request: &Request, address: &Address) -> Result<Response> {
    let record = request.caller.reveal(address, request.plane.store.read().await?.get(address).await?)?;
    Ok((StatusCode::OK, [(header::ETAG, etag(record.revision))], Json(view::resource(&record)?))
        .into_response())
}

async fn create(Command { request, writer }: &mut Command) -> Result<Started> {
    let body = take(&mut request.body);
    commands::create(writer, &request.caller, request.kind()?, &request.namespace, body).await
}

async fn patch(command: &mut Command) -> Result<Started> {
    let before = command.target().await?;
    commands::patch(&mut command.writer, &before, take(&mut command.request.body)).await
}

async fn replace(command: &mut Command) -> Result<Started> {
    let before = command.target().await?;
    commands::replace(&mut command.writer, &before, take(&mut command.request.body)).await
}

async fn delete(command: &mut Command) -> Result<Started> {
    let record = command.target().await?;
    commands::delete(&mut command.writer, &record).await
}
