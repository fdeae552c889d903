//! Every operation ends, nothing is left behind, and the watch saw every change.

use std::collections::{BTreeMap, BTreeSet};

use pult_api::resource::{Phase, VerifiedState};

use super::{Broken, Findings, Run};
use crate::faults::history::Fact;

/// Events that are violations by themselves.
pub fn check_reports(run: &Run, found: &mut Findings) {
    for fact in &run.facts {
        let (broken, detail) = match fact.what {
            Fact::Crashed { .. } => (Broken::Crash, "a process failed by itself"),
            Fact::Stalled { .. } => (Broken::NoProgress, "the installation did not recover"),
            Fact::DanglingIndex { .. } => (Broken::Orphan, "an index finds a resource that is gone"),
            Fact::AuditFault { .. } => (Broken::AuditChain, "the audit log does not verify"),
            Fact::OpenWorkflow { .. } => (Broken::OpenWorkflow, "a workflow is still open in Temporal"),
            Fact::StrayProcess { .. } => (Broken::StrayProcess, "a process was left behind"),
            _ => continue,
        };
        found.add(broken, detail, [fact.line]);
    }
}

pub fn check_store(run: &Run, found: &mut Findings) {
    let mut busy = BTreeSet::new();
    for (id, operation) in &run.operations {
        if operation.is_open || !operation.state.has_ended() {
            busy.insert(operation.resource.as_str());
            found.add(Broken::Unended, format!("{id} has not ended"), [operation.line]);
        } else if operation.undo_errors.iter().any(|code| code != "superseded") {
            found.add(Broken::HalfMade, format!("{id} could not be undone"), [operation.line]);
        }
    }
    let mut entries = BTreeMap::new();
    for fact in run.inspection() {
        if let Fact::Entry { resource, secrets } = fact.what {
            entries.insert(resource.as_str(), (fact.line, *secrets));
        }
    }
    for (resource, record) in &run.records {
        let entry = entries.remove(resource);
        let lines = entry.map(|(line, _)| line).into_iter().chain([record.line]);
        let is_enforced = record.phase == Phase::Ready && !record.is_revoked;
        let verified = if is_enforced {
            matches!(record.verified, Some(VerifiedState::Enabled | VerifiedState::Degraded))
        } else {
            record.verified == Some(VerifiedState::Disabled)
        };
        let (broken, problem) = match entry {
            _ if busy.contains(resource) => continue,
            _ if !matches!(record.phase, Phase::Ready | Phase::CreateFailed) => {
                (Broken::HalfMade, "is stuck in its phase")
            }
            Some(_) if !is_enforced => (Broken::Orphan, "is withdrawn, and has a snapshot entry"),
            None if is_enforced => (Broken::Lost, "has no snapshot entry"),
            Some((_, 2..)) => (Broken::HalfMade, "accepts a secret besides its own"),
            _ if !verified => (Broken::HalfMade, "is not verified as what it is"),
            _ => continue,
        };
        found.add(broken, format!("{resource} {problem}"), lines);
    }
    for (resource, (line, _)) in entries {
        found.add(Broken::Orphan, format!("{resource} has a snapshot entry and no record"), [line]);
    }
}

/// Each change of a key came once and in order, and nothing else came.
pub fn check_watch(run: &Run, found: &mut Findings) {
    let mut watched = BTreeMap::new();
    for fact in &run.facts[..run.settled] {
        let Fact::Watched { change } = *fact.what else { continue };
        if let Some((_, &earlier)) = watched.last_key_value().filter(|(newest, _)| **newest >= change) {
            found.add(
                Broken::WatchAstray,
                format!("the watch went back to change {change}"),
                [earlier, fact.line],
            );
        }
        watched.insert(change, fact.line);
    }
    for fact in run.inspection() {
        if let Fact::Logged { change } = fact.what
            && watched.remove(change).is_none()
        {
            found.add(Broken::WatchAstray, format!("the watch missed change {change}"), [fact.line]);
        }
    }
    for (change, line) in watched {
        found.add(
            Broken::WatchAstray,
            format!("the watch gave change {change}, which the store lacks"),
            [line],
        );
    }
}
