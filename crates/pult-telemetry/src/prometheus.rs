//! The process's metrics, in Prometheus's text format.

use std::time::Duration;

use metrics_exporter_prometheus::{BuildError, PrometheusBuilder, PrometheusHandle};

/// From a cached embedding to a long stretch of reasoning.
const SECONDS: [f64; 15] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 5., 10., 30., 60., 120., 300.];
/// A histogram keeps each sample until it is folded into the buckets.
const FOLD_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Metrics(PrometheusHandle);

impl Metrics {
    pub(crate) fn install() -> Result<Self, BuildError> {
        let handle = PrometheusBuilder::new().set_buckets(&SECONDS)?.install_recorder()?;
        crate::meter::describe();
        let folding = handle.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(FOLD_EVERY).await;
                folding.run_upkeep();
            }
        });
        Ok(Self(handle))
    }

    pub fn render(&self) -> String {
        self.0.render()
    }
}
