//! The routes below a machine.

use axum::Json;
use axum::response::{IntoResponse as _, Response};
use pult_api::fleet::facts::ReportedFacts;
use pult_api::selector::is_id;
use pult_store::Address;
use serde_json::{Value, json};

use super::observed::facts_of;
use super::{Disk, Machine, Nic, install};
use crate::auth::Right;
use crate::error::{Error, Result};
use crate::http::{Command, Endpoint, Request, list_matching};
use crate::model::{Kind, Nothing, Started, commands, erase, typed};

pub fn endpoints() -> Vec<Endpoint> {
    let mut endpoints = vec![
        Endpoint::query("GET /machines/{id}/facts", Right::SeeInstallation, |request| {
            Box::pin(facts(request))
        })
        .summary("Read what a machine's node has reported")
        .answers::<ReportedFacts>(200),
        Endpoint::command("POST /machines/{id}:install", Right::ChangeInstallation, |it| {
            Box::pin(reinstall(it))
        })
        .summary("Install or upgrade a machine's node over SSH"),
    ];
    endpoints.extend(of_parts::<Nic>());
    endpoints.extend(of_parts::<Disk>());
    endpoints.extend(crate::fleet::config::machine_endpoints());
    endpoints
}

fn of_parts<K: Kind>() -> [Endpoint; 2] {
    let (collection, noun, rights) = (K::ABOUT.collection, K::ABOUT.noun, K::ABOUT.rights);
    let path = format!("/machines/{{id}}/{collection}");
    [
        Endpoint::query(&format!("GET {path}"), rights.see, |request| Box::pin(list_parts::<K>(request)))
            .summary(format!("List or watch a machine's {collection}"))
            .lists(erase::<K>()),
        Endpoint::command(&format!("POST {path}"), rights.create, |command| Box::pin(add_part::<K>(command)))
            .summary(format!("Add one {noun} to a machine"))
            .takes_shape(Box::new(|generator| {
                let mut schema = erase::<K>().schemas(generator).spec;
                schema["required"] = json!([]);
                schema
            })),
    ]
}

async fn existing(request: &Request) -> Result<Address> {
    let address = request.address()?;
    Ok(request.caller.reveal(&address, request.plane.store.read().await?.get(&address).await?)?.address)
}

async fn facts(request: Request) -> Result<Response> {
    let machine = existing(&request).await?;
    let facts = facts_of(&mut request.plane.store.read().await?, &machine.id).await?;
    let absence = || Error::new(404, "no_facts", format!("no node has reported facts of {machine} yet"));
    Ok(Json(facts.ok_or_else(absence)?).into_response())
}

async fn list_parts<K: Kind>(mut request: Request) -> Result<Response> {
    let machine = existing(&request).await?;
    request.query.insert(0, ("parent".into(), machine.to_string()));
    list_matching(request, erase::<K>(), None).await
}

async fn add_part<K: Kind>(command: &mut Command) -> Result<Started> {
    let machine = command.target().await?.address.id;
    let mut body = std::mem::take(&mut command.request.body);
    if body.insert("machineId".into(), machine.as_str().into()).is_some_and(|sent| sent != machine) {
        return Err(Error::invalid("machineId", format!("must be {machine} here, or be left out")));
    }
    let telling_id = body.get("name").and_then(Value::as_str).map(|name| format!("{machine}.{name}"));
    if let Some(id) = telling_id.filter(|id| is_id(id)) {
        body.entry("id").or_insert(id.into());
    }
    commands::create(&mut command.writer, &command.request.caller, erase::<K>(), "", body).await
}

async fn reinstall(command: &mut Command) -> Result<Started> {
    let machine = command.target().await?;
    let Nothing {} = command.request.body_as()?;
    commands::guard_change(&machine)?;
    crate::fleet::tasks::guard(&mut command.writer.tx, &machine.address.id).await?;
    install::start(&mut command.writer, typed::<Machine>(&machine)?).await
}
