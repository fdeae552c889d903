//! What every serving process sets up: threads, logs, metrics and signals.

use std::io::IsTerminal as _;

use anyhow::Context as _;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt as _;
use tracing_subscriber::util::SubscriberInitExt as _;

use super::args::LogLevel;

pub fn runtime(threads: Option<usize>) -> anyhow::Result<Runtime> {
    let mut builder =
        if threads == Some(1) { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    if let Some(threads) = threads {
        builder.worker_threads(threads);
    }
    builder.enable_all().build().context("cannot start the threads")
}

pub struct Process {
    pub metrics: PrometheusHandle,
    /// Cancelled at SIGTERM or SIGINT.
    pub stop: CancellationToken,
}

impl Process {
    pub fn set_up(level: LogLevel) -> anyhow::Result<Self> {
        let level = match level {
            LogLevel::Error => Level::ERROR,
            LogLevel::Warn => Level::WARN,
            LogLevel::Info => Level::INFO,
            LogLevel::Debug => Level::DEBUG,
        };
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(std::io::stderr)
            .with_ansi(std::io::stderr().is_terminal())
            .with_target(false);
        // Only pult's own lines: a library's may hold an address or a header.
        tracing_subscriber::registry().with(lines).with(Targets::new().with_target("pult", level)).init();

        // Each open stream takes two descriptors, and the usual soft limit is 1,024.
        let most = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });

        let metrics = PrometheusBuilder::new().install_recorder().context("cannot set up metrics")?;
        Ok(Self { metrics, stop: on_signal()? })
    }
}

fn on_signal() -> anyhow::Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = CancellationToken::new();
    let trigger = stop.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        trigger.cancel();
        // Someone at the keyboard who will not wait for the drain.
        interrupt.recv().await;
        std::process::exit(130)
    });
    Ok(stop)
}
