//! From a connection, however it came, to a link of a known machine.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse as _, Response};
use axum::routing::get;
use hyper_util::rt::TokioIo;
use pult_api::fleet::mesh::MeshRoute;
use pult_node::link::{Acceptor, PublicKey, Purpose, Relay, Stream, Welcome};
use pult_node::mesh::{LINK_PATH, LINK_PROTOCOL, keep_alive};
use tokio::sync::OwnedSemaphorePermit;

use super::{Hop, admission, control_plane_identity};
use crate::access::Token;
use crate::error::{Error, Result};
use crate::fleet::nodes::{self, Peer};
use crate::plane::Plane;

pub fn router(plane: Arc<Plane>) -> Router {
    Router::new().route(LINK_PATH, get(upgrade)).with_state(plane)
}

async fn upgrade(State(plane): State<Arc<Plane>>, request: Request) -> Response {
    let headers = [(header::CONNECTION, "upgrade"), (header::UPGRADE, LINK_PROTOCOL)];
    if request.headers().get(header::UPGRADE).is_none_or(|protocol| protocol != LINK_PROTOCOL) {
        let error = Error::new(426, "upgrade_required", "this is where `pult node` connects");
        return (headers, error).into_response();
    }
    tokio::spawn(async move {
        if let Ok(connection) = hyper::upgrade::on(request).await {
            take(&plane, Box::new(TokioIo::new(connection)));
        }
    });
    (StatusCode::SWITCHING_PROTOCOLS, headers).into_response()
}

/// Serves the connection in a task of its own.
pub fn take(plane: &Arc<Plane>, stream: Stream) {
    let Ok(slot) = Arc::clone(&plane.mesh.handshakes).try_acquire_owned() else { return };
    let plane = Arc::clone(plane);
    tokio::spawn(async move {
        // Boxed apart, so that a link does not keep its handshake's memory.
        if let Some(link) = Box::pin(establish(&plane, stream, slot)).await {
            Box::pin(serve(plane, link)).await;
        }
    });
}

struct Link {
    peer: Peer,
    purpose: Purpose,
    /// The hops whose dismissal ends it.
    hops: Vec<PublicKey>,
    stream: Stream,
}

#[expect(clippy::large_enum_variant, reason = "it is matched as soon as it is made")]
enum Decision {
    Welcome(Peer, Welcome),
    Refuse(&'static str),
    PutOff(String),
}

async fn establish(plane: &Plane, stream: Stream, _slot: OwnedSemaphorePermit) -> Option<Link> {
    let accepted = acceptor(plane).ok()?.accept(stream).await;
    let applicant = accepted.inspect_err(|error| tracing::debug!("a link came to nothing: {error}")).ok()?;
    let (purpose, mut hops) = (applicant.purpose, applicant.hops.clone());
    hops.extend((purpose != Purpose::Work).then_some(applicant.key));
    let decision = decide(plane, applicant.key, &applicant.hops, purpose).await;
    match decision.unwrap_or_else(|error| Decision::PutOff(error.0.detail)) {
        Decision::Welcome(peer, welcome) => {
            return Some(Link { peer, purpose, hops, stream: applicant.welcome(welcome).await.ok()? });
        }
        Decision::Refuse(reason) => applicant.refuse(reason.into()).await,
        Decision::PutOff(reason) => applicant.put_off(reason).await,
    }
    None
}

fn acceptor(plane: &Plane) -> Result<&Acceptor> {
    if let Some(acceptor) = plane.mesh.acceptor.get() {
        return Ok(acceptor);
    }
    let made = Acceptor::new(&control_plane_identity(&plane.vault)?).map_err(Error::internal)?;
    Ok(plane.mesh.acceptor.get_or_init(|| made))
}

async fn decide(plane: &Plane, key: PublicKey, hops: &[PublicKey], purpose: Purpose) -> Result<Decision> {
    if plane.draining.is_cancelled() {
        return Ok(Decision::PutOff("this process of the control plane is stopping".into()));
    }
    let mut reader = plane.store.read().await?;
    let Some(token) = Token::by_node_key(&mut reader, key).await? else {
        return Ok(Decision::Refuse(
            "its token is unknown, expired or revoked, or does not have the role node",
        ));
    };
    let machine = token.machine;
    let (mut via, mut hop_tokens) = (Vec::new(), Vec::new());
    for &key in hops {
        match admission::admitted(&mut reader, key).await? {
            Some((hop, token)) if hop != machine => {
                via.push(Relay { machine: hop, key });
                hop_tokens.push(token);
            }
            _ => return Ok(Decision::PutOff("a hop on the way is not admitted".into())),
        }
    }
    if purpose != Purpose::Work && !Hop::admits(&mut reader, &machine).await? {
        return Ok(Decision::PutOff(format!("it is not admitted as a hop; run `pult mesh admit {machine}`")));
    }
    let peer = Peer {
        machine,
        token: token.address,
        hop_tokens,
        via: via.iter().map(|hop| hop.machine.clone()).collect(),
    };
    Ok(Decision::Welcome(peer, Welcome { endorsement: token.endorsement, via }))
}

async fn serve(plane: Arc<Plane>, Link { peer, purpose, hops, stream }: Link) {
    let serving = async {
        match purpose {
            Purpose::Work => Box::pin(nodes::serve_link(Arc::clone(&plane), peer, stream)).await,
            Purpose::Route { has_dialled } => {
                let _notice = plane.mesh.board.post(peer.machine, MeshRoute { via: peer.via, has_dialled });
                plane.draining.run_until_cancelled(Box::pin(keep_alive(stream))).await;
            }
        }
    };
    tokio::select! {
        () = serving => {}
        () = admission::until_dismissed(&plane, &hops) => {}
    }
}
