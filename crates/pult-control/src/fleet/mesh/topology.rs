//! `GET /mesh`.

use std::collections::{HashMap, HashSet};

use axum::Json;
use axum::response::{IntoResponse as _, Response};
use pult_api::fleet::mesh::{Mesh, MeshNode};
use pult_store::Filter;

use super::{Hop, control_plane_key};
use crate::auth::Right;
use crate::error::Result;
use crate::fleet::machines::Machine;
use crate::fleet::nodes;
use crate::http::{Endpoint, Request};
use crate::model::Kind as _;

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::query("GET /mesh", Right::SeeInstallation, |request| Box::pin(answer(request)))
            .summary("Show the hops by which each machine reaches the control plane")
            .answers::<Mesh>(200),
    ]
}

async fn answer(request: Request) -> Result<Response> {
    let (plane, mut reader) = (&request.plane, request.plane.store.read().await?);
    let hops: HashSet<_> = Hop::all(&mut reader).await?.into_iter().map(|hop| hop.spec.machine_id).collect();
    let mut routes = plane.mesh.board.read(&mut reader).await?;
    let mut links: HashMap<_, _> =
        nodes::links(&mut reader).await?.into_iter().map(|link| (link.machine.clone(), link)).collect();
    let machines = reader.list(&Filter::collection(Machine::ABOUT.collection), None, usize::MAX).await?;
    let nodes = machines.into_iter().map(|machine| {
        let id = machine.address.id;
        let link = links.remove(&id);
        MeshNode {
            is_hop: hops.contains(&id),
            connected_since: link.as_ref().map(|link| link.since),
            via: link.map(|link| link.via).unwrap_or_default(),
            routes: routes.remove(&id).unwrap_or_default(),
            machine_id: id,
        }
    });
    Ok(Json(Mesh { key: control_plane_key(plane), nodes: nodes.collect() }).into_response())
}
