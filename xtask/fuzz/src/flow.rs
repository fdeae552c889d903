//! Reading and validating a flow.
//!
//! Changed bytes seldom leave a flow's JSON whole. So an input that is not JSON is a script, whose lines add to a flow:
//! `n;ID;COMPONENT`, `e;SOURCE;OUTPUT;TARGET;FIELD`, `v;ID;FIELD;VALUE` and `f;ID;FIELD;WHOLE FIELD`.

use pult_flow::{Engine, Flow, Outline};
use serde_json::{Value, json};

use crate::Target;

/// Its flow needs a node `it`, with an edge to `out`.
const FRAME: &str = "n;in;ChatInput\nn;out;ChatOutput\n";
const NODES: [&str; 10] = [
    "n;it;Prompt Template\ne;it;prompt;out;input_value\nv;it;template;Say {{a}} {b}\ne;in;message;it;b",
    "n;it;LanguageModelComponent\ne;it;text_output;out;input_value\ne;in;message;it;input_value\nv;it;model;[{\"name\":\"m\"}]",
    "n;it;Agent\ne;it;response;out;input_value\ne;in;message;it;input_value\nn;c;CalculatorComponent\ne;c;component_as_tool;it;tools",
    "n;it;URLComponent\ne;it;raw_results;out;input_value\nv;it;urls;[\"https://example.com/a\"]\nv;it;max_depth;2",
    "n;it;APIRequest\ne;it;data;out;input_value\nv;it;url_input;https://example.com\nv;it;headers;[{\"key\":\"A\",\"value\":\"b\"}]",
    "n;it;ConditionalRouter\ne;it;true_result;out;input_value\ne;in;message;it;input_text\nv;it;operator;regex\nv;it;match_text;a+(b)",
    "n;it;StructuredOutput\ne;it;structured_output;out;input_value\ne;in;message;it;input_value\nv;it;output_schema;[{\"name\":\"a\",\"type\":\"str\"}]",
    "n;it;ParserComponent\ne;it;parsed_text;out;input_value\ne;in;message;it;input_data\nv;it;pattern;{text}",
    "n;it;CurrentDate\ne;it;current_date;out;input_value\nv;it;timezone;UTC",
    "n;it;Memory\ne;it;messages_text;out;input_value\nv;it;n_messages;5",
];

pub const TARGET: Target = Target {
    name: "flow",
    check,
    seeds: || {
        let scripts = NODES.iter().map(|lines| format!("{FRAME}{lines}\n").into_bytes());
        scripts.chain([pult_flow::EXAMPLE.into()]).collect()
    },
    words: concat!(
        "\nv;it;|\nf;it;|\nn;it;|\ne;it;|\nn;x;MCPTools\n|\nn;x;File\n|\nn;x;UnifiedWebSearch\n|\nn;x;MemoryBase\n|",
        "\nn;x;TextInput\n|\nn;x;LoopComponent\n|\nn;x;EmbeddingModel\n|\nn;x;Knowledge\n|component_as_tool|",
        "\nv;it;use_double_brackets;true\n|\nv;it;tools_metadata;[{\"name\":\"a\",\"tags\":[\"a\"]}]\n|",
        "\nv;x;mcp_server;{\"name\":\"a\",\"config\":{\"url\":\"https://example.com\"}}\n|",
        "\nf;it;api_key;{\"value\":\"A\",\"load_from_db\":true,\"password\":true}\n|",
        "code;|method;|mode;|timeout;|body;|temperature;|{|}|{{|}}|[|]|null|-1|1e300|é|İ|\u{202e}|\u{1b}|",
        "http://|10.0.0.5|[::1]|.internal|user:word@|?token=|Bearer |sk-|-----BEGIN |%41",
    ),
};

fn check(input: &[u8]) -> bool {
    let mut document =
        serde_json::from_slice(input).unwrap_or_else(|_| follow(&String::from_utf8_lossy(input)));
    let (flow, outline) = (Flow::from_json(&document), Outline::of(&document));
    assert_eq!(Outline::values(&document).len(), outline.nodes.len());
    assert!(outline.edges.iter().all(|edge| edge.source.max(edge.target) < outline.nodes.len()));
    match &flow {
        Ok(flow) => assert!(flow.engine() == Engine::Lfx || !has_cycle(&outline)),
        Err(findings) => {
            assert!(!findings.is_empty());
            for finding in findings {
                assert!(!finding.message.contains(char::is_control), "{finding:?}");
            }
        }
    }

    for list in ["/data/nodes", "/data/edges"] {
        if let Some(Value::Array(items)) = document.pointer_mut(list) {
            items.reverse();
        }
    }
    let engine = |flow: &Result<Flow, _>| flow.as_ref().ok().map(Flow::engine);
    let reversed = Flow::from_json(&document);
    assert_eq!(
        engine(&flow),
        engine(&reversed),
        "order decides: {:?}",
        flow.as_ref().err().or(reversed.as_ref().err())
    );
    flow.is_ok()
}

fn follow(script: &str) -> Value {
    let (mut nodes, mut edges) = (Vec::<Value>::new(), Vec::new());
    for line in script.lines() {
        match line.splitn(4, ';').collect::<Vec<_>>()[..] {
            ["n", id, component] => {
                nodes.push(json!({"id": id, "data": {"type": component, "node": {"template": {}}}}));
            }
            ["e", source, output, end] => {
                let (target, field) = end.split_once(';').unwrap_or((end, ""));
                edges.push(json!({"data": {
                    "sourceHandle": {"id": source, "name": output},
                    "targetHandle": {"id": target, "fieldName": field},
                }}));
            }
            [verb @ ("v" | "f"), id, field, text] => {
                let value = serde_json::from_str(text).unwrap_or_else(|_| Value::from(text));
                if let Some(node) = nodes.iter_mut().find(|node| node["id"] == id) {
                    node["data"]["node"]["template"][field] =
                        if verb == "v" { json!({"value": value}) } else { value };
                }
            }
            _ => {}
        }
    }
    json!({"data": {"nodes": nodes, "edges": edges}})
}

fn has_cycle(outline: &Outline) -> bool {
    let mut edges = Vec::from_iter(outline.edges.iter().map(|edge| (edge.source, edge.target)));
    while let Some(first) = edges.iter().position(|edge| edges.iter().all(|before| before.1 != edge.0)) {
        edges.swap_remove(first);
    }
    !edges.is_empty()
}
