//! Sending spans to a collector, as OTLP over HTTP.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::{Request, Response};
use opentelemetry::KeyValue;
use opentelemetry::trace::TracerProvider as _;
use opentelemetry_http::{Bytes, HttpClient, HttpError};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig as _, WithHttpConfig as _};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{Sampler, SdkTracerProvider};
use reqwest::Url;
use tokio::runtime::Handle;

use crate::SetupError;
use crate::span::TRACER;

const PATH: &str = "/v1/traces";
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct TraceSettings {
    /// The collector's URL, with or without `/v1/traces`.
    pub endpoint: String,
    /// The share of calls to trace, among those whose caller has not decided in a `traceparent`.
    pub sample_ratio: f64,
    /// `OTEL_SERVICE_NAME` overrides it.
    pub service_name: String,
}

pub fn install(settings: TraceSettings) -> Result<SdkTracerProvider, SetupError> {
    let url = traces_url(&settings.endpoint)?;
    if !(0.0..=1.0).contains(&settings.sample_ratio) {
        return Err(SetupError::SampleRatio(settings.sample_ratio));
    }
    let client = match url.scheme() {
        "https" => pult_net::http_client(pult_net::client_tls(None)?)?,
        _ => pult_net::local_http_client()?,
    };
    let exporter = SpanExporter::builder()
        .with_http()
        .with_http_client(Courier { client, runtime: Handle::current(), is_failing: AtomicBool::new(false) })
        .with_protocol(Protocol::HttpBinary)
        .with_endpoint(url)
        .with_timeout(TIMEOUT)
        .build()?;
    let name = std::env::var("OTEL_SERVICE_NAME").ok().filter(|name| !name.is_empty());
    let resource = Resource::builder()
        .with_service_name(name.unwrap_or(settings.service_name))
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    let provider = SdkTracerProvider::builder()
        .with_batch_exporter(exporter)
        .with_sampler(Sampler::ParentBased(Box::new(Sampler::TraceIdRatioBased(settings.sample_ratio))))
        .with_resource(resource.build())
        .build();
    TRACER.get_or_init(|| provider.tracer("pult"));
    Ok(provider)
}

pub async fn flush(provider: SdkTracerProvider) {
    // The runtime must stay free to carry the last batch.
    let flushed = tokio::task::spawn_blocking(move || provider.shutdown_with_timeout(TIMEOUT)).await;
    if !matches!(flushed, Ok(Ok(()))) {
        tracing::warn!("the last spans did not reach the trace collector");
    }
}

pub fn traces_url(endpoint: &str) -> Result<Url, SetupError> {
    let url = Url::parse(endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = url.ok_or(SetupError::Endpoint)?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(SetupError::EndpointCredentials);
    }
    let base = url.path().trim_end_matches('/');
    url.set_path(&format!("{}{PATH}", base.strip_suffix(PATH).unwrap_or(base)));
    Ok(url)
}

/// Carries a batch from the exporter's own thread, which has no runtime, over the process's.
#[derive(Debug)]
struct Courier {
    client: reqwest::Client,
    runtime: Handle,
    is_failing: AtomicBool,
}

#[async_trait::async_trait]
impl HttpClient for Courier {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let (client, mut request) = (self.client.clone(), reqwest::Request::try_from(request)?);
        *request.timeout_mut() = Some(TIMEOUT);
        let answer = self.runtime.spawn(async move { client.execute(request).await }).await?;

        let trouble = match &answer {
            Ok(answer) if answer.status().is_success() => None,
            Ok(answer) => Some(format!("answers {}", answer.status())),
            Err(_) => Some("cannot be reached".to_owned()),
        };
        match (self.is_failing.swap(trouble.is_some(), Ordering::Relaxed), trouble) {
            (false, Some(trouble)) => tracing::warn!("the trace collector {trouble}; spans may be lost"),
            (true, None) => tracing::info!("the trace collector takes spans again"),
            _ => {}
        }
        Ok(Response::from(answer?).map(|_| Bytes::new()))
    }
}
