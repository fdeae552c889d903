//! What a port serves beside the gateway and the API: health, metrics, and directions for the lost.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse as _, Response};
use axum::routing::get;
use axum::{Json, Router};
use pult_api::problem::Problem;
use pult_control::ControlPlane;
use pult_gateway::{Gateway, Port};
use pult_net::Listener;
use pult_replica::Replica;
use pult_telemetry::Metrics;
use tokio_util::sync::CancellationToken;

/// After the drain, for streams to send their error event.
const LAST_WORDS: Duration = Duration::from_millis(250);

/// What `/readyz` and `/metrics` speak for.
#[derive(Clone)]
pub struct Vitals {
    pub replicas: Vec<Arc<Replica>>,
    /// Otherwise the process is ready without its replicas, whose short leases any long write can end.
    pub serves_applications: bool,
    pub control: Option<ControlPlane>,
    pub metrics: Metrics,
}

#[derive(Clone)]
pub struct Routes {
    port: Arc<Port>,
    replicas: Vec<Arc<Replica>>,
}

impl Routes {
    pub fn new(gateway: Option<Arc<Gateway>>, rest: Router, vitals: Vitals) -> Self {
        let directions = match (&vitals.control, &gateway) {
            (Some(_), None) => "this is a worker, which answers no requests; ask a process with the role api",
            (Some(_), Some(_)) => {
                "there is no such route; models are under /v1, agents under /agent-registry, the API under /control-plane/api/v1"
            }
            (None, Some(_)) => "this is a gateway, which serves only /v1; it is not the control plane",
            (None, None) => {
                "this is a registry, which serves only /agent-registry; it is not the control plane"
            }
        };
        let replicas = vitals.replicas.clone();
        let router = Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(readiness))
            .route("/metrics", get(metrics))
            .with_state(Arc::new(vitals))
            .merge(rest)
            .fallback(async move || problem(StatusCode::NOT_FOUND, "unknown_route", directions));
        Self {
            port: Arc::new(Port { gateway, rest: router, is_leaving: super::process::is_leaving }),
            replicas,
        }
    }

    pub async fn serve(
        self,
        listener: Listener,
        stop: CancellationToken,
        grace: Duration,
    ) -> std::io::Result<()> {
        let Self { port, replicas } = self;
        let ending_streams = async {
            stop.cancelled().await;
            tokio::time::sleep(grace).await;
            replicas.iter().for_each(|replica| replica.end_streams());
            std::future::pending().await
        };
        tokio::select! {
            served = port.serve(listener, stop.clone(), grace.saturating_add(LAST_WORDS)) => served,
            never = ending_streams => never,
        }
    }
}

fn problem(status: StatusCode, code: &str, detail: &str) -> Response {
    (
        status,
        [(header::CONTENT_TYPE, "application/problem+json")],
        Json(Problem::new(status.as_u16(), code, detail)),
    )
        .into_response()
}

async fn readiness(State(vitals): State<Arc<Vitals>>) -> Response {
    if vitals.serves_applications && !vitals.replicas.iter().all(|replica| replica.is_serving()) {
        return problem(
            StatusCode::SERVICE_UNAVAILABLE,
            "no_lease",
            "the replica has no current snapshot from the control plane",
        );
    }
    match &vitals.control {
        Some(control) if !control.is_ready().await => {
            problem(StatusCode::SERVICE_UNAVAILABLE, "store_unavailable", "the database does not answer")
        }
        _ => "ok\n".into_response(),
    }
}

async fn metrics(State(vitals): State<Arc<Vitals>>, headers: HeaderMap) -> Response {
    let token = pult_api::secret::bearer(headers.get(header::AUTHORIZATION).map(HeaderValue::as_bytes))
        .unwrap_or_default();
    let is_allowed = match &vitals.control {
        Some(control) => control.knows_token(token).await,
        None => vitals.replicas.iter().any(|replica| replica.is_admin_token(token)),
    };
    if !is_allowed {
        return problem(
            StatusCode::UNAUTHORIZED,
            "unauthenticated",
            "send a token as `Authorization: Bearer cpt_…`",
        );
    }
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], vitals.metrics.render()).into_response()
}
