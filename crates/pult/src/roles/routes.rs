//! One port, shared between the gateway and everything else.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::{HeaderMap, HeaderValue, Request, StatusCode, Uri, header};
use axum::response::{IntoResponse as _, Response};
use axum::routing::get;
use axum::{Json, Router};
use http_body_util::Either;
use hyper::body::Incoming;
use pult_api::problem::Problem;
use pult_control::ControlPlane;
use pult_gateway::Gateway;
use pult_net::Listener;
use pult_replica::Replica;
use pult_telemetry::Metrics;
use tokio_util::sync::CancellationToken;
use tower_service::Service as _;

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
pub struct Routes(Arc<Handlers>);

struct Handlers {
    gateway: Option<Arc<Gateway>>,
    router: Router,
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
        Self(Arc::new(Handlers { gateway, router, replicas }))
    }

    pub async fn serve(
        self,
        listener: Listener,
        stop: CancellationToken,
        grace: Duration,
    ) -> std::io::Result<()> {
        let replicas = self.0.replicas.clone();
        let service = hyper::service::service_fn(move |mut request: Request<Incoming>| {
            add_version(request.uri_mut());
            let Handlers { gateway, router, .. } = &*self.0;
            // The gateway's requests never meet the general router.
            let is_for_gateway = request
                .uri()
                .path()
                .strip_prefix("/v1")
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
            let handler =
                gateway.as_ref().filter(|_| is_for_gateway).map(Arc::clone).ok_or_else(|| router.clone());
            async move {
                let mut response = match handler {
                    Ok(gateway) => gateway.handle(request).await.map(Either::Left),
                    Err(mut router) => Box::pin(router.call(request)).await?.map(Either::Right),
                };
                // Closing a connection between two requests could meet the second on its way.
                if super::process::is_leaving() {
                    response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
                }
                Ok::<_, Infallible>(response)
            }
        });
        let ending_streams = async {
            stop.cancelled().await;
            tokio::time::sleep(grace).await;
            replicas.iter().for_each(|replica| replica.end_streams());
            std::future::pending().await
        };
        tokio::select! {
            served = listener.serve(service, stop.clone(), grace.saturating_add(LAST_WORDS)) => served,
            never = ending_streams => never,
        }
    }
}

/// LiteLLM serves OpenAI's routes without `/v1` too, and its clients' base URLs often lack it.
fn add_version(uri: &mut Uri) {
    const ROUTES: [&str; 8] = [
        "/chat/completions",
        "/completions",
        "/embeddings",
        "/responses",
        "/models",
        "/audio/",
        "/images/",
        "/rerank",
    ];
    if ROUTES.iter().any(|route| uri.path().starts_with(route))
        && let Some(Ok(versioned)) = uri.path_and_query().map(|rest| format!("/v1{rest}").parse())
    {
        *uri = versioned;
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
