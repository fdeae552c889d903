//! A history that keeps every guarantee, and the smallest edits of it that break one.

use super::Broken::{self, *};
use super::check;
use crate::faults::history::Event;

/// A key is created with a lost answer, changed, rotated and revoked. Another stays, and a third is
/// deleted. A tier's change is undone, and a rival's is refused. An event's time is its line.
const SOUND: &str = r#"planned "seed":1,"faults":0,"engine":"Journal","gateways":["g"]
sent "number":1,"verb":"create","resource":"keys/a"
answered "command":1,"status":201,"operation":"o1","has_secret":true
called "secret":1,"began":3,"status":200
sent "number":2,"verb":"change","resource":"keys/a","if_match":1
answered "command":2,"status":null
answered "command":2,"status":202,"operation":"o2","is_replay":true
ended "operation":"o2","state":"succeeded"
sent "number":3,"verb":"rotate","resource":"keys/a"
answered "command":3,"status":200,"operation":"o3","has_secret":true
called "secret":1,"began":9,"status":200
called "secret":1,"began":11,"status":401
sent "number":4,"verb":"revoke","resource":"keys/a"
answered "command":4,"status":504,"operation":"o4"
called "secret":3,"began":15,"status":200
answered "command":4,"status":200,"operation":"o4","is_replay":true
called "secret":3,"began":17,"status":401
sent "number":5,"verb":"create","resource":"keys/b"
answered "command":5,"status":201,"operation":"o5","has_secret":true
sent "number":6,"verb":"create","resource":"keys/c"
answered "command":6,"status":201,"operation":"o6","has_secret":true
sent "number":7,"verb":"delete","resource":"keys/c","if_match":1
answered "command":7,"status":202,"operation":"o7"
ended "operation":"o7","state":"succeeded"
called "secret":6,"began":25,"status":503,"code":"unavailable"
sent "number":8,"verb":"create","resource":"tiers/t"
answered "command":8,"status":202,"operation":"o8"
sent "number":9,"verb":"change","resource":"tiers/t","if_match":1
sent "number":10,"verb":"change","resource":"tiers/t","if_match":1
answered "command":9,"status":202,"operation":"o9"
answered "command":10,"status":412
watched "change":1
watched "change":2
settled "at":34
operation "id":"o1","resource":"keys/a"
operation "id":"o2","resource":"keys/a"
operation "id":"o3","resource":"keys/a"
operation "id":"o4","resource":"keys/a"
operation "id":"o5","resource":"keys/b"
operation "id":"o6","resource":"keys/c"
operation "id":"o7","resource":"keys/c"
operation "id":"o8","resource":"tiers/t"
operation "id":"o9","resource":"tiers/t","state":"failed"
record "resource":"keys/a","revision":4,"command":2,"is_revoked":true,"verified":"disabled"
record "resource":"keys/b","revision":1,"command":5
record "resource":"tiers/t","revision":3,"command":8
entry "resource":"keys/b","secrets":1
entry "resource":"tiers/t","secrets":0
logged "change":1
logged "change":2
called "secret":1,"began":50,"status":401
called "secret":3,"began":50,"status":401
called "secret":5,"began":50,"status":200
called "secret":6,"began":50,"status":401
inspected "at":55"#;

const DEFAULTS: &str = r#""api":"a","gateway":"g","is_replay":false,"has_secret":false,"unconfirmed":[],
"state":"succeeded","is_open":false,"undo_errors":[],"audit_entries":1,"phase":"ready","verified":"enabled",
"is_revoked":false"#;

/// An edit that starts with a quote changes fields of its line. Any other takes the line's place.
fn edited(edits: &[(usize, &str)]) -> Vec<Event> {
    let event = |(text, line): (&str, usize)| {
        let text = match edits.iter().find(|edit| edit.0 == line) {
            Some((_, fields)) if fields.starts_with('"') => format!("{text},{fields}"),
            Some((_, other)) => (*other).to_owned(),
            None => text.to_owned(),
        };
        let (name, fields) = text.split_once(' ').unwrap();
        // As a value first, in which the last of two equal names counts.
        let value = serde_json::from_str(&format!(r#"{{"at":{line},"event":"{name}",{DEFAULTS},{fields}}}"#));
        serde_json::from_value(value.unwrap()).unwrap()
    };
    SOUND.lines().zip(1..).map(event).collect()
}

const NOTHING: &str = r#"healed "target":"none""#;

#[track_caller]
fn assert_breaks(edits: &[(usize, &str)], expected: &[Broken]) {
    let violations = check(&edited(edits)).violations;
    let mut broken: Vec<_> = violations.iter().map(|violation| violation.broken).collect();
    broken.dedup();
    assert_eq!(broken, expected, "{violations:#?}");
}

#[test]
fn a_sound_history_passes_also_when_read_back() {
    let read = |event: &Event| serde_json::from_str(&event.to_line()).unwrap();
    let report = check(&edited(&[]).iter().map(read).collect::<Vec<Event>>());
    assert!(report.violations.is_empty(), "{:#?}", report.violations);
    assert!(report.tally.to_string().contains("10: 8 succeeded, 1 did not, 1 refused"), "{}", report.tally);
    assert!(report.tally.to_string().contains("checked 2 withdrawals"), "{}", report.tally);
}

#[test]
fn a_secret_must_not_work_after_its_withdrawal_is_confirmed() {
    for line in [12, 17, 25, 51] {
        assert_breaks(&[(line, r#""status":200"#)], &[WithdrawnSecretWorked]);
    }
    assert_breaks(&[(17, r#""status":502"#)], &[WithdrawnSecretWorked]);
    assert_breaks(&[(17, r#""status":503,"code":"cooling_down""#)], &[WithdrawnSecretWorked]);
}

#[test]
fn only_a_rotation_may_except_a_replica() {
    assert_breaks(&[(10, r#""unconfirmed":["g"]"#), (12, r#""status":200"#)], &[]);
    assert_breaks(&[(10, r#""unconfirmed":["h"]"#), (12, r#""status":200"#)], &[WithdrawnSecretWorked]);
    assert_breaks(&[(16, r#""unconfirmed":["g"]"#), (17, r#""status":200"#)], &[WithdrawnSecretWorked]);
}

#[test]
fn a_violation_names_the_events_that_show_it() {
    let events = edited(&[(17, r#""status":200"#)]);
    let violation = check(&events).violations.remove(0);
    assert_eq!(violation.lines, [13, 16, 17]);
    assert!(violation.shown_in(&events).contains(r#"line 13: {"at":13,"event":"sent","number":4"#));
}

#[test]
fn a_lost_command_is_noticed() {
    assert_breaks(&[(39, NOTHING)], &[Lost]);
    assert_breaks(&[(45, NOTHING), (47, NOTHING)], &[Lost]);
    assert_breaks(&[(47, NOTHING)], &[Lost]);
    assert_breaks(&[(35, r#""audit_entries":0"#)], &[Lost]);
    assert_breaks(&[(38, r#""state":"failed""#)], &[Lost]);
    assert_breaks(&[(8, r#""state":"failed""#)], &[Lost]);
    assert_breaks(&[(44, r#""command":1"#)], &[Lost]);
    assert_breaks(&[(44, r#""revision":3"#)], &[Lost]);
    assert_breaks(&[(53, r#""status":401"#)], &[Lost]);
    let undeleted = r#"record "resource":"keys/c","revision":1,"is_revoked":true,"verified":"disabled""#;
    assert_breaks(&[(49, undeleted), (32, NOTHING)], &[Lost]);
}

#[test]
fn two_changes_under_one_etag_are_noticed() {
    let events = edited(&[(31, r#""status":202,"operation":"o10""#)]);
    assert!(
        check(&events).violations.iter().any(|found| found.broken == Lost && found.lines == [28, 29, 30, 31])
    );
}

#[test]
fn a_failed_change_stands_only_if_its_operation_says_so() {
    let stands = (46, r#""command":9,"revision":2"#);
    assert_breaks(&[stands], &[Lost]);
    assert_breaks(&[stands, (43, r#""undo_errors":["superseded"]"#)], &[]);
}

#[test]
fn a_command_that_is_applied_twice_is_noticed() {
    assert_breaks(&[(16, r#""operation":"other""#)], &[AppliedTwice]);
    assert_breaks(&[(16, r#""is_replay":false"#)], &[AppliedTwice]);
    assert_breaks(&[(49, r#"operation "id":"other","resource":"keys/a""#), (32, NOTHING)], &[AppliedTwice]);
    assert_breaks(&[(35, r#""audit_entries":2"#)], &[AppliedTwice]);
    assert_breaks(&[(44, r#""revision":5"#)], &[AppliedTwice]);
}

#[test]
fn what_does_not_end_is_noticed() {
    assert_breaks(&[(43, r#""state":"compensating""#)], &[Unended]);
    assert_breaks(&[(43, r#""is_open":true"#)], &[Unended]);
    assert_breaks(&[(31, r#""status":503"#)], &[Unended]);
}

#[test]
fn what_is_left_behind_is_noticed() {
    assert_breaks(&[(45, r#""phase":"creating""#)], &[HalfMade]);
    assert_breaks(&[(45, r#""verified":"pending""#)], &[HalfMade]);
    assert_breaks(&[(47, r#""secrets":2"#)], &[HalfMade]);
    assert_breaks(&[(43, r#""undo_errors":["store_unavailable"]"#)], &[HalfMade]);
    assert_breaks(&[(19, r#""status":504,"has_secret":false"#), (39, r#""state":"failed""#)], &[HalfMade]);
    for (event, broken) in [
        (r#"entry "resource":"keys/a","secrets":1"#, Orphan),
        (r#"entry "resource":"keys/c","secrets":1"#, Orphan),
        (r#"dangling_index "path":"keys/default/c""#, Orphan),
        (r#"open_workflow "id":"o1""#, OpenWorkflow),
        (r#"stray_process "name":"pult""#, StrayProcess),
        (r#"audit_fault "detail":"altered""#, AuditChain),
        (r#"crashed "process":"api-1","how":"panic""#, Crash),
    ] {
        assert_breaks(&[(49, event), (32, NOTHING)], &[broken]);
    }
}

#[test]
fn a_watch_must_give_each_change_once_and_in_order() {
    assert_breaks(&[(32, NOTHING)], &[WatchAstray]);
    assert_breaks(&[(50, NOTHING)], &[WatchAstray]);
    assert_breaks(&[(6, r#"watched "change":1"#)], &[WatchAstray]);
    assert_breaks(&[(32, r#""change":2"#), (33, r#""change":1"#)], &[WatchAstray]);
}

#[test]
fn an_outage_explains_no_answer_but_503() {
    assert_breaks(&[(6, r#""status":503"#)], &[]);
    for status in [r#""status":500"#, r#""status":401"#, r#""status":412"#] {
        assert_breaks(&[(6, status)], &[WrongAnswer]);
    }
    assert_breaks(&[(7, r#""has_secret":true"#)], &[WrongAnswer, NoProgress]);
}

#[test]
fn a_run_that_shows_little_fails() {
    assert_breaks(&[(1, r#""faults":1"#), (6, r#"struck "target":"api-1","fault":"kill""#)], &[NoProgress]);
    assert_breaks(&[(12, NOTHING), (17, NOTHING)], &[NoProgress]);
    assert_breaks(&[(6, r#"stalled "waiting_for":"a key""#)], &[NoProgress]);
    assert_breaks(&[(54, NOTHING)], &[NoProgress]);
    assert_breaks(&[(55, NOTHING)], &[NoProgress]);
    assert!(!check(&[]).violations.is_empty());
}
