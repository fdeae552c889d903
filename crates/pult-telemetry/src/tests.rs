use std::collections::BTreeMap;
use std::io::{Read as _, Seek as _};
use std::sync::Arc;

use http::HeaderMap;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use prost::Message as _;
use pult_api::snapshot::Adapter;
use pult_api::usage::Counts;
use tokio::io::{AsyncBufReadExt as _, AsyncReadExt as _, AsyncWriteExt as _, BufReader};
use tokio::net::TcpListener;
use tracing::Level;

use super::*;

/// Takes one export, and gives its request line and its body.
async fn collect(listener: TcpListener) -> anyhow::Result<(String, ExportTraceServiceRequest)> {
    let (mut stream, mut head) = (BufReader::new(listener.accept().await?.0), String::new());
    while stream.read_line(&mut head).await? > 2 {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.unwrap_or_default().parse()?];
    stream.read_exact(&mut body).await?;
    stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n").await?;
    Ok((head, ExportTraceServiceRequest::decode(&*body)?))
}

fn texts(attributes: &[KeyValue]) -> BTreeMap<&str, String> {
    let text = |attribute: &KeyValue| match attribute.value.clone().and_then(|any| any.value) {
        Some(Value::StringValue(text)) => text,
        Some(Value::IntValue(number)) => number.to_string(),
        Some(Value::BoolValue(truth)) => truth.to_string(),
        Some(Value::DoubleValue(_)) => "a double".into(),
        other => format!("{other:?}"),
    };
    attributes.iter().map(|attribute| (attribute.key.as_str(), text(attribute))).collect()
}

fn arrival(traceparent: &str) -> anyhow::Result<Arrival> {
    let mut headers = HeaderMap::new();
    headers.insert("traceparent", traceparent.parse()?);
    headers.insert("tracestate", "note=private".parse()?);
    Ok(Arrival::now(&headers))
}

/// One test, because a process installs its telemetry once.
#[tokio::test]
async fn calls_reach_the_metrics_and_the_collector() -> anyhow::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let endpoint = format!("http://{}", listener.local_addr()?);
    let collector = tokio::spawn(collect(listener));
    let traces = Some(TraceSettings { endpoint, sample_ratio: 0.0, service_name: "pult".into() });
    let telemetry = Telemetry::install(Settings { level: Level::ERROR, format: LogFormat::Text, traces })?;
    let has = |line: &str| telemetry.metrics().render().lines().any(|rendered| rendered == line);
    let first = Meter::new("first", "gpt", "east", Adapter::Openai);
    let second = Meter::new("second", "claude", "west", Adapter::Anthropic);
    let (trace, parent) = ("ab".repeat(16), "cd".repeat(8));

    let mut stream = Call::begin(arrival(&format!("00-{trace}-{parent}-01"))?, "chat", "req_1", &first);
    stream.retry(&second);
    stream.stream_began();
    assert!(has(r#"pult_gateway_open_streams{model="second",provider="west"} 1"#));
    let counts = Counts {
        input_tokens: 30,
        cached_input_tokens: 20,
        output_tokens: 9,
        reasoning_tokens: 4,
        cost: "0.000002".parse()?,
        ..Counts::default()
    };
    stream.finish(Outcome::BrokeOff, &counts);
    stream.finish(Outcome::Served, &counts);
    drop(stream);
    // Neither is traced: one's caller says so, and the other falls to the ratio.
    drop(Call::begin(arrival(&format!("00-{trace}-{parent}-00"))?, "chat", "req_2", &first));
    let renewed = Meter::new("first", "gpt", "east", Adapter::Openai);
    drop(Call::begin(arrival("00-nonsense")?, "chat", "req_3", &renewed));

    for line in [
        r#"pult_gateway_retries_total{model="first",provider="east"} 1"#,
        r#"pult_gateway_calls_total{model="first",provider="east",outcome="cancelled"} 2"#,
        r#"pult_gateway_calls_total{model="second",provider="west",outcome="broke_off"} 1"#,
        r#"pult_gateway_calls_total{model="second",provider="west",outcome="served"} 0"#,
        r#"pult_gateway_tokens_total{model="second",provider="west",kind="input"} 30"#,
        r#"pult_gateway_tokens_total{model="second",provider="west",kind="cached_input"} 20"#,
        r#"pult_gateway_tokens_total{model="second",provider="west",kind="output"} 9"#,
        r#"pult_gateway_tokens_total{model="second",provider="west",kind="reasoning"} 4"#,
        r#"pult_gateway_cost_trillionths_total{model="second",provider="west"} 2000000"#,
        r#"pult_gateway_open_streams{model="second",provider="west"} 0"#,
        r#"pult_gateway_call_duration_seconds_bucket{model="second",provider="west",le="+Inf"} 1"#,
        r#"pult_gateway_time_to_first_byte_seconds_count{model="second",provider="west"} 1"#,
    ] {
        assert!(has(line), "{line} is not in:\n{}", telemetry.metrics().render());
    }

    telemetry.flush().await;
    let (head, export) = collector.await??;
    assert!(head.starts_with("POST /v1/traces ") && head.contains("application/x-protobuf"), "{head}");
    let [span] = &export.resource_spans[0].scope_spans[0].spans[..] else { panic!("{export:?}") };
    assert_eq!((&*span.trace_id, &*span.parent_span_id), (&[0xab; 16][..], &[0xcd; 8][..]));
    assert_eq!((&*span.name, span.kind(), &*span.trace_state), ("chat claude", SpanKind::Client, ""));
    assert_eq!(span.status.as_ref().map(|status| status.code()), Some(StatusCode::Error));
    assert_eq!(texts(&span.events[0].attributes)["pult.provider.id"], "east");
    let expected = [
        ("error.type", "broke_off"),
        ("gen_ai.operation.name", "chat"),
        ("gen_ai.provider.name", "anthropic"),
        ("gen_ai.request.model", "claude"),
        ("gen_ai.request.stream", "true"),
        ("gen_ai.response.time_to_first_chunk", "a double"),
        ("gen_ai.usage.cache_read.input_tokens", "20"),
        ("gen_ai.usage.input_tokens", "30"),
        ("gen_ai.usage.output_tokens", "9"),
        ("gen_ai.usage.reasoning.output_tokens", "4"),
        ("pult.model.id", "second"),
        ("pult.outcome", "broke_off"),
        ("pult.provider.id", "west"),
        ("pult.request.id", "req_1"),
        ("pult.usage.cost", "0.000002"),
        ("pult.usage.estimated", "false"),
    ];
    assert_eq!(texts(&span.attributes), expected.map(|(name, text)| (name, text.to_owned())).into());
    Ok(())
}

#[test]
fn each_outcome_has_its_own_counter() {
    assert!(Outcome::ALL.into_iter().enumerate().all(|(index, outcome)| outcome as usize == index));
}

#[test]
fn an_endpoint_is_taken_with_or_without_its_path() -> anyhow::Result<()> {
    for end in ["", "/", "/v1/traces", "/v1/traces/"] {
        let url = traces::traces_url(&format!("https://collector.test/otlp{end}"))?;
        assert_eq!(url.as_str(), "https://collector.test/otlp/v1/traces");
    }
    Ok(())
}

#[test]
fn bad_trace_settings_are_refused_by_name() {
    for (endpoint, sample_ratio, words) in [
        ("localhost:4318", 1.0, "http or https URL"),
        ("http://me:hunter2@127.0.0.1", 1.0, "OTEL_EXPORTER_OTLP_HEADERS"),
        ("http://127.0.0.1", 1.5, "from 0 to 1"),
        ("http://127.0.0.1", f64::NAN, "from 0 to 1"),
    ] {
        let settings = TraceSettings { endpoint: endpoint.into(), sample_ratio, service_name: "pult".into() };
        let error = traces::install(settings).err().map(|error| error.to_string()).unwrap_or_default();
        assert!(error.contains(words) && !error.contains("hunter2"), "{endpoint}: {error}");
    }
}

#[test]
fn json_logs_hold_one_line_for_each_of_our_own_events() -> anyhow::Result<()> {
    let (mut file, mut written) = (Arc::new(tempfile::tempfile()?), String::new());
    let subscriber = logs::subscriber(Level::INFO, LogFormat::Json, Arc::clone(&file), true);
    tracing::subscriber::with_default(subscriber, || {
        tracing::warn!(provider = "east", "two\n\"lines\"");
        tracing::debug!("too fine");
        tracing::error!(target: "hyper", "a library's");
    });
    file.rewind()?;
    file.read_to_string(&mut written)?;
    let line: serde_json::Value = serde_json::from_str(&written)?;
    assert_eq!(written.lines().count(), 1);
    assert_eq!([&line["level"], &line["message"], &line["provider"]], ["WARN", "two\n\"lines\"", "east"]);
    Ok(())
}
