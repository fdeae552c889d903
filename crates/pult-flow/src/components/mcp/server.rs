//! Which server a node means.

use std::time::Duration;

use serde_json::Value;

use super::session::{McpError, Session};
use crate::fields::Fields;
use crate::finding::FindingKind;
use crate::outside::settings::{Composed, Naming, Pairs, timeout, unless_off};
use crate::outside::{Request, parse_url};
use crate::run::{Run, StepError};

const FIELD: &str = "mcp_server";

#[derive(Debug)]
pub(super) struct Server {
    url: Composed,
    /// The server's, and then the node's, which override them.
    headers: [Pairs; 2],
    timeout: Duration,
}

impl Server {
    pub fn read(fields: &mut Fields<'_, '_>) -> Self {
        let config = &fields.value(FIELD).unwrap_or(&Value::Null)["config"];
        let url = config["url"].as_str().unwrap_or_default().trim();
        let has_command = config["command"].as_str().is_some_and(|command| !command.is_empty());
        let problem = if has_command || config["mode"] == "Stdio" {
            Some("is a stdio server, and an agent may not run a command; serve it over Streamable HTTP")
        } else if config["mode"] == "SSE" {
            Some("uses MCP's older SSE transport, which pult does not speak; use Streamable HTTP")
        } else if url.is_empty() {
            Some(r#"does not say where the server is; write it as {"name": …, "config": {"url": …}}"#)
        } else {
            None
        };
        if let Some(problem) = problem {
            fields.report(FindingKind::Component, FIELD, problem);
        }
        if !unless_off(fields, "verify_ssl") || config["verify_ssl"] == false {
            fields.report(
                FindingKind::Component,
                "verify_ssl",
                "is off, and pult checks every certificate; turn it on",
            );
        }
        Self {
            url: Composed::read(fields, FIELD, url, Naming::Bare),
            headers: [
                Pairs::stored(fields, FIELD, &config["headers"], Naming::Bare),
                Pairs::read(fields, "headers", Naming::Bare),
            ],
            timeout: timeout(fields, "tool_execution_timeout", 120),
        }
    }

    pub async fn connect(&self, run: Run<'_>) -> Result<Session, StepError> {
        let url = parse_url(&self.url.text(run)).map_err(McpError::from)?;
        let mut headers = self.headers[0].headers(run)?;
        headers.extend(self.headers[1].headers(run)?);
        Ok(Session::open(&run.services.outside, Request::get(url, headers, self.timeout)).await?)
    }
}

impl From<McpError> for StepError {
    fn from(error: McpError) -> Self {
        Self::Failed(format!("MCP: {error}"))
    }
}
