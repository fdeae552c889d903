//! Whether replicas can share their limits through this Valkey.

use std::time::Duration;

use pult_replica::{ValkeyError, ValkeyFacts};

use super::Finding;
use crate::roles::ServeArgs;

/// A replica that hears late of another's call ending refuses the call that follows it.
const FAR: Duration = Duration::from_millis(20);

pub async fn check(args: &ServeArgs) -> Vec<Finding> {
    let valkey = match args.valkey.server() {
        Ok(Some(valkey)) => valkey,
        Ok(None) => return Vec::new(),
        Err(error) => return vec![Finding::failed(error.to_string(), "correct that setting")],
    };
    match valkey.examine().await {
        Ok(facts) => judge(&facts),
        Err(error) => vec![Finding::failed(error.to_string(), fix(&error))],
    }
}

const fn fix(error: &ValkeyError) -> &'static str {
    match error {
        ValkeyError::Unreachable => "see that it runs, and check the host and the port in --valkey",
        ValkeyError::Slow => {
            "see that it is not overloaded, and that --valkey has rediss:// if and only if it speaks TLS"
        }
        ValkeyError::Tls => "name its authority with --valkey-ca, and use a host that its certificate names",
        ValkeyError::Password => "put it in --valkey, percent-encoded: redis://USER:PASSWORD@HOST:PORT",
        ValkeyError::Forbidden => "give the user the rights that docs/operating/shared-limits.md lists",
        ValkeyError::ReadOnly => "let --valkey name the primary",
        ValkeyError::Full => "raise its maxmemory",
        ValkeyError::Unexpected(_) => {
            "let --valkey name one Valkey or Redis server, which is not part of a cluster"
        }
    }
}

fn judge(facts: &ValkeyFacts) -> Vec<Finding> {
    let figure = |field| facts.get(field).and_then(|text| text.parse::<u64>().ok()).unwrap_or(0);
    let saw =
        format!("Valkey runs scripts, with a round trip of {:.1} ms", facts.round_trip.as_secs_f64() * 1e3);
    let mut findings = vec![if facts.round_trip < FAR {
        Finding::ok(saw)
    } else {
        Finding::warning(saw, "move it nearer to the gateways: calls close to a limit wait for it")
    }];
    let failed = |error: ValkeyError| Finding::failed(error.to_string(), fix(&error));
    if facts.get("role").is_some_and(|role| role != "master") {
        findings.push(failed(ValkeyError::ReadOnly));
    }
    let most = figure("maxmemory");
    findings.push(match facts.get("maxmemory_policy") {
        None => Finding::warning("Valkey does not tell its eviction policy", "see that it is noeviction"),
        Some(policy) if most > 0 && policy != "noeviction" => Finding::warning(
            format!("Valkey's eviction policy is {policy}, so it forgets limits when it is full"),
            "set maxmemory-policy noeviction",
        ),
        Some(_) if most > 0 && figure("used_memory") >= most => failed(ValkeyError::Full),
        Some(_) => Finding::ok("Valkey evicts no keys"),
    });
    findings
}
