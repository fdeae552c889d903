//! Logs, metrics and traces.
//!
//! Nothing here is ever handed a prompt, an answer, a secret or a provider's address, so none can be
//! recorded. Labels come from the catalog, never from a caller.

mod call;
mod logs;
mod meter;
mod prometheus;
mod span;
#[cfg(test)]
mod tests;
mod traces;

use opentelemetry_sdk::trace::SdkTracerProvider;

pub use crate::call::{Arrival, Call, Outcome};
pub use crate::logs::LogFormat;
pub use crate::meter::Meter;
pub use crate::prometheus::Metrics;
pub use crate::traces::TraceSettings;

#[derive(Clone, Debug)]
pub struct Settings {
    pub level: tracing::Level,
    pub format: LogFormat,
    pub traces: Option<TraceSettings>,
}

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    // The URL is not repeated, since it may hold a password.
    #[error("the OTLP endpoint must be an http or https URL, such as http://127.0.0.1:4318")]
    Endpoint,
    #[error("the OTLP endpoint cannot hold a user or password; put them in OTEL_EXPORTER_OTLP_HEADERS")]
    EndpointCredentials,
    #[error("the trace sample ratio must be from 0 to 1, not {0}")]
    SampleRatio(f64),
    #[error("cannot set up the export of traces: {0}")]
    Exporter(#[from] opentelemetry_otlp::ExporterBuildError),
    #[error(transparent)]
    Tls(#[from] pult_net::TlsError),
    #[error("cannot set up metrics: {0}")]
    Metrics(#[from] metrics_exporter_prometheus::BuildError),
    #[error("cannot set up logs: {0}")]
    Logs(#[from] tracing::subscriber::SetGlobalDefaultError),
}

pub struct Telemetry {
    metrics: Metrics,
    traces: Option<SdkTracerProvider>,
}

impl Telemetry {
    /// Call it once in a process, within a tokio runtime.
    pub fn install(settings: Settings) -> Result<Self, SetupError> {
        logs::install(settings.level, settings.format)?;
        let traces = settings.traces.map(traces::install).transpose()?;
        Ok(Self { metrics: Metrics::install()?, traces })
    }

    pub fn metrics(&self) -> Metrics {
        self.metrics.clone()
    }

    /// Sends the spans that are still waiting. Later ones are dropped.
    pub async fn flush(&self) {
        if let Some(provider) = self.traces.clone() {
            traces::flush(provider).await;
        }
    }
}
