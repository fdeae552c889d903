//! What a process may ask for.

use pult_api::automation::remote::ProcessSpec;

use crate::error::Findings;
use crate::fleet::arguments::{check_command, check_environment, check_variable};

const MOST_SECRETS: usize = 32;
const LONGEST_PATH: usize = 2048;

pub fn validate(spec: &mut ProcessSpec, findings: &mut Findings) {
    // A form sends empty text for a field that was left alone.
    spec.working_directory.take_if(|folder| folder.is_empty());
    check_command(&spec.command, findings);
    check_environment(&spec.environment, findings);
    if spec.secret_environment.len() > MOST_SECRETS {
        findings.add("secretEnvironment", format!("may name at most {MOST_SECRETS} secrets"));
        spec.secret_environment.clear();
    }
    for name in spec.secret_environment.keys() {
        check_variable(name, "secretEnvironment", findings);
        let field = format!("secretEnvironment.{name:.100}");
        findings.require(name.len() <= 256, &field, "a name must be at most 256 characters");
        findings.require(!spec.environment.contains_key(name), &field, "is also in environment");
    }
    let is_path = |path: &String| path.starts_with('/') && path.len() <= LONGEST_PATH;
    findings.require(
        spec.working_directory.as_ref().is_none_or(|it| is_path(it) && !it.contains(char::is_control)),
        "workingDirectory",
        "must be an absolute path of at most 2,048 bytes",
    );
    if let Some(readiness) = &mut spec.readiness {
        readiness.path.take_if(|path| path.is_empty());
        findings.require(readiness.port != 0, "readiness.port", "must be from 1 to 65535");
        findings.require(
            readiness
                .path
                .as_ref()
                .is_none_or(|it| is_path(it) && it.bytes().all(|byte| byte.is_ascii_graphic())),
            "readiness.path",
            "must be a URL's path such as /health, percent-encoded, of at most 2,048 bytes",
        );
    }
    findings.require(
        spec.timeout_seconds.is_none_or(|seconds| (1..=86_400).contains(&seconds)),
        "timeoutSeconds",
        "must be from 1 second to 1 day",
    );
}
