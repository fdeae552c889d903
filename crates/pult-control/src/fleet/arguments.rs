//! What a program on a machine may be started with, as a job or as a process.

use std::collections::BTreeMap;

use crate::error::Findings;

/// For each of the command, the options and the environment. Linux takes no longer argument than 128 KiB.
const MOST_BYTES: usize = 100 << 10;

pub fn check_command(command: &[String], findings: &mut Findings) {
    let is_program = command.first().is_some_and(|it| !it.is_empty() && !it.starts_with('-'));
    findings.require(is_program, "command[0]", "must be the name or the path of a program");
    check_arguments(command, "command", findings);
}

pub fn check_variable(name: &str, within: &str, findings: &mut Findings) {
    let field = format!("{within}.{name:.100}");
    let is_name = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
    findings.require(is_name, &field, "a name must be letters, digits and '_', and not start with a digit");
    let is_taken = ["PULT_JOB", "PULT_MACHINE", "PULT_UNIT", "PULT_ROOT"].contains(&name);
    findings.require(!is_taken, &field, "is set by pult");
}

pub fn check_environment(environment: &BTreeMap<String, String>, findings: &mut Findings) {
    for name in environment.keys() {
        check_variable(name, "environment", findings);
    }
    let entries: Vec<_> = environment.iter().map(|(name, value)| format!("{name}={value}")).collect();
    check_arguments(&entries, "environment", findings);
}

pub fn check_arguments(arguments: &[String], field: &str, findings: &mut Findings) {
    let size: usize = arguments.iter().map(|argument| argument.len() + 1).sum();
    findings.require(size <= MOST_BYTES, field, "must be at most 100 KiB in all");
    findings.require(!arguments.iter().any(|it| it.contains('\0')), field, "cannot hold a NUL character");
}
