//! The agent's card. The registry puts in the public name, description and address.

use a2a::{AgentCapabilities, AgentCard, AgentInterface, AgentSkill, HttpAuthSecurityScheme, SecurityScheme};

use super::agent::Agent;

const SCHEME: &str = "bearer";
const TEXT: &str = "text/plain";

pub(super) fn card(Agent { spec, flow, .. }: &Agent, url: &str) -> AgentCard {
    let name = flow.name.clone().unwrap_or_else(|| spec.agent_id.clone());
    let description = flow.description.clone().unwrap_or_else(|| "Answers a text message.".to_owned());
    let bearer = HttpAuthSecurityScheme { scheme: "Bearer".into(), description: None, bearer_format: None };
    AgentCard {
        name: name.clone(),
        description: description.clone(),
        version: spec.version.clone(),
        supported_interfaces: vec![AgentInterface::new(url, a2a::TRANSPORT_PROTOCOL_JSONRPC)],
        capabilities: AgentCapabilities {
            streaming: Some(false),
            push_notifications: Some(false),
            ..AgentCapabilities::default()
        },
        default_input_modes: vec![TEXT.into()],
        default_output_modes: vec![TEXT.into()],
        skills: vec![AgentSkill {
            id: spec.agent_id.clone(),
            name,
            description,
            tags: vec!["chat".into()],
            examples: None,
            input_modes: None,
            output_modes: None,
            security_requirements: None,
        }],
        security_schemes: Some([(SCHEME.into(), SecurityScheme::HttpAuth(bearer))].into()),
        security_requirements: Some(vec![[(SCHEME.into(), Vec::new())].into()]),
        provider: None,
        documentation_url: None,
        icon_url: None,
        signatures: None,
    }
}
