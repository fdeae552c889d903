//! A port that the gateway shares with everything else. Its requests never meet the general router.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use futures_util::future::BoxFuture;
use http::{HeaderValue, Request, Uri, header};
use http_body_util::Either;
use hyper::body::Incoming;
use pult_net::Listener;
use tokio_util::sync::CancellationToken;
use tower_service::Service as _;

use crate::Gateway;

pub struct Port {
    pub gateway: Option<Arc<Gateway>>,
    pub rest: Router,
    /// While it holds, each answer closes its connection.
    pub is_leaving: fn() -> bool,
}

impl Port {
    /// A future is compiled in the crate that polls it. The box keeps this one here, where the
    /// release profile optimises for speed.
    #[inline(never)]
    pub fn serve(
        self: Arc<Self>,
        listener: Listener,
        stop: CancellationToken,
        grace: Duration,
    ) -> BoxFuture<'static, io::Result<()>> {
        let service = hyper::service::service_fn(move |mut request: Request<Incoming>| {
            add_version(request.uri_mut());
            let is_for_gateway = request
                .uri()
                .path()
                .strip_prefix("/v1")
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
            let gateway = self.gateway.as_ref().filter(|_| is_for_gateway);
            let handler = gateway.map(Arc::clone).ok_or_else(|| self.rest.clone());
            let is_leaving = self.is_leaving;
            async move {
                let mut response = match handler {
                    Ok(gateway) => gateway.handle(request).await.map(Either::Left),
                    Err(mut rest) => Box::pin(rest.call(request)).await?.map(Either::Right),
                };
                // Closing a connection between two requests could meet the second on its way.
                if is_leaving() {
                    response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
                }
                Ok::<_, Infallible>(response)
            }
        });
        Box::pin(listener.serve(service, stop, grace))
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
