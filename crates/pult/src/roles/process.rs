//! What every serving process sets up: threads, logs, metrics and signals.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context as _;
use clap::ValueEnum;
use pult_telemetry::{Settings, Telemetry, TraceSettings};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::Level;

#[derive(clap::Args, Clone)]
pub struct TelemetryOptions {
    /// The least that is worth logging
    #[arg(long, env = "PULT_LOG_LEVEL", value_name = "LEVEL", default_value = "info", help_heading = HEADING)]
    log_level: LogLevel,
    /// The form of each line of the log
    #[arg(long, env = "PULT_LOG_FORMAT", value_name = "FORMAT", default_value = "text", help_heading = HEADING)]
    log_format: LogFormat,
    /// Send traces to this OTLP/HTTP collector, such as http://127.0.0.1:4318
    #[arg(long, env = "PULT_OTLP_ENDPOINT", value_name = "URL", hide_env_values = true, help_heading = HEADING)]
    otlp_endpoint: Option<String>,
    /// The share of calls that are traced, from 0 to 1
    #[arg(long, env = "PULT_TRACE_SAMPLE_RATIO", value_name = "R", default_value_t = 1.0, help_heading = HEADING)]
    trace_sample_ratio: f64,
}

const HEADING: &str = "Logs and traces";

#[derive(Clone, Copy, ValueEnum)]
enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl TelemetryOptions {
    fn settings(&self, quiet: bool) -> Settings {
        let level = match self.log_level {
            LogLevel::Error => Level::ERROR,
            LogLevel::Info if !quiet => Level::INFO,
            LogLevel::Info | LogLevel::Warn => Level::WARN,
            LogLevel::Debug => Level::DEBUG,
        };
        let format = match self.log_format {
            LogFormat::Text => pult_telemetry::LogFormat::Text,
            LogFormat::Json => pult_telemetry::LogFormat::Json,
        };
        let endpoint =
            self.otlp_endpoint.clone().or_else(|| std::env::var("OTEL_EXPORTER_OTLP_ENDPOINT").ok());
        let traces = endpoint.filter(|endpoint| !endpoint.is_empty()).map(|endpoint| TraceSettings {
            endpoint,
            sample_ratio: self.trace_sample_ratio,
            service_name: "pult".into(),
        });
        Settings { level, format, traces }
    }
}

pub fn runtime(threads: Option<usize>) -> anyhow::Result<Runtime> {
    let mut builder =
        if threads == Some(1) { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    if let Some(threads) = threads {
        builder.worker_threads(threads);
    }
    builder.enable_all().build().context("cannot start the threads")
}

/// Lets `systemctl start` return. Without systemd it does nothing.
pub fn report_ready() {
    if let Err(error) = sd_notify::notify(&[sd_notify::NotifyState::Ready]) {
        tracing::warn!("cannot tell systemd that pult has started: {error}");
    }
}

static IS_LEAVING: AtomicBool = AtomicBool::new(false);

/// Whether the process has had SIGTERM.
pub fn is_leaving() -> bool {
    IS_LEAVING.load(Ordering::Relaxed)
}

pub struct Process {
    pub telemetry: Telemetry,
    /// Cancelled at SIGINT, or the shutdown delay after SIGTERM.
    pub stop: CancellationToken,
}

impl Process {
    /// A quiet process logs only warnings, unless it is asked for more than the usual.
    pub fn set_up(options: &TelemetryOptions, quiet: bool, delay: Duration) -> anyhow::Result<Self> {
        // Each open stream takes two descriptors, and the usual soft limit is 1,024.
        let most = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });

        Ok(Self { telemetry: Telemetry::install(options.settings(quiet))?, stop: on_signal(delay)? })
    }
}

fn on_signal(delay: Duration) -> anyhow::Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = CancellationToken::new();
    let trigger = stop.clone();
    tokio::spawn(async move {
        let terminated = async {
            terminate.recv().await;
            IS_LEAVING.store(true, Ordering::Relaxed);
            tokio::time::sleep(delay).await;
        };
        tokio::select! {
            () = terminated => {}
            _ = interrupt.recv() => {}
        }
        trigger.cancel();
        // Someone at the keyboard who will not wait for the drain.
        interrupt.recv().await;
        std::process::exit(130)
    });
    Ok(stop)
}
