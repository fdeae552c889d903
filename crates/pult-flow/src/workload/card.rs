//! The agent's card. The registry puts in the public name, description and address.

use serde_json::{Value, json};

use super::agent::Agent;
use super::legacy;
use super::message::{FILE_TYPES, JSON};

const TEXT: &str = "text/plain";

pub(super) fn card(Agent { spec, flow, .. }: &Agent, url: &str) -> Value {
    let name = flow.name.as_ref().unwrap_or(&spec.agent_id);
    let description = flow.description.as_deref().unwrap_or("Answers a text message.");
    let binding = a2a::TRANSPORT_PROTOCOL_JSONRPC;
    let interface = |version| json!({"url": url, "protocolBinding": binding, "protocolVersion": version});
    let mut input_modes = vec![TEXT, JSON];
    input_modes.extend(FILE_TYPES.iter().filter(|_| flow.takes_files()));
    json!({
        "name": name,
        "description": description,
        "version": spec.version,
        "supportedInterfaces": [interface(a2a::VERSION), interface(legacy::VERSION)],
        "capabilities": {"streaming": true, "pushNotifications": false},
        "defaultInputModes": input_modes,
        "defaultOutputModes": [TEXT],
        "skills": [{"id": spec.agent_id, "name": name, "description": description, "tags": ["chat"]}],
        "securityRequirements": [{"schemes": {"bearer": {}}}],
        "securitySchemes": {"bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}},
    })
}

/// Adds the members that 0.3 needs, and that 1.0's clients skip.
pub(super) fn merged(mut card: Value, url: &str) -> Value {
    card["url"] = url.into();
    card["protocolVersion"] = "0.3.0".into();
    card["preferredTransport"] = a2a::TRANSPORT_PROTOCOL_JSONRPC.into();
    card["security"] = json!([{"bearer": []}]);
    let scheme = &mut card["securitySchemes"]["bearer"];
    (scheme["type"], scheme["scheme"]) = ("http".into(), "Bearer".into());
    card
}
