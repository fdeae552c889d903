//! What pult tells of its own command line.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use super::shell::{Run, Shell};

const REFERENCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference");

#[test]
fn the_committed_references_are_current() {
    let shell = Shell::new();
    shell.pult(&["describe", "reference", "fresh"]).ok();
    for page in ["cli.md", "settings.md"] {
        let fresh = fs::read_to_string(shell.folder().join("fresh").join(page)).unwrap();
        assert!(
            fresh == fs::read_to_string(format!("{REFERENCE}/{page}")).unwrap(),
            "docs/reference/{page} is out of date; run `cargo run -- describe reference docs/reference`"
        );
    }
}

#[test]
fn the_description_tells_what_a_script_can_depend_on() {
    let root: Value = serde_json::from_str(&Shell::new().pult(&["describe", "cli"]).ok()).unwrap();
    let find = |list: &Value, field: &str, name: &str| {
        list.as_array().unwrap().iter().find(|it| it[field] == name).unwrap().clone()
    };
    let command = |parent: &Value, name| find(&parent["commands"], "name", name);
    let create = command(&command(&root, "key"), "create");
    assert_eq!(
        find(&create["args"], "long", "output"),
        json!({
            "id": "output", "long": "output", "short": "o", "aliases": [], "env": "PULT_OUTPUT", "index": null,
            "hidden": false, "required": false, "takesValue": true, "multiple": false,
            "possibleValues": ["table", "json", "yaml", "csv"], "default": "table",
        })
    );
    let key = find(&command(&command(&root, "key"), "revoke")["args"], "id", "key");
    assert_eq!((&key["index"], &key["required"]), (&json!(1), &json!(true)));
    assert_eq!(find(&create["args"], "long", "model")["multiple"], true);
    assert_eq!(find(&command(&root, "configure")["args"], "short", "l")["aliases"], json!(["labels"]));
    assert_eq!(command(&root, "workload")["hidden"], true);
}

#[test]
fn bash_completes_commands_flags_and_values_but_nothing_hidden() {
    let shell = Shell::new();
    // Shells run it as they start, in whichever folder.
    shell.write("pult.toml", "not = a setting");
    shell.write("script", shell.pult(&["completions", "bash"]).ok());
    let complete = |line: &str| {
        let script = r#". ./script; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
            _pult pult "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}""#;
        let mut bash = shell.prepare(Command::new("bash"));
        Run::of(bash.args(["-c", script, "bash"]).args(line.split(' ')), "").ok().trim().to_owned()
    };
    assert_eq!(complete("pult offb"), "offboard");
    assert_eq!(complete("pult master-key rot"), "rotate");
    assert_eq!(complete("pult key create --ow"), "--owner");
    assert_eq!(complete("pult get -o y"), "yaml");
    assert_eq!(complete("pult launch"), "");
}
