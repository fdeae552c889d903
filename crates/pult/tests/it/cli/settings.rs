use super::shell::{Platform, Run, Shell};

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let it = Platform::example();
    let starts = |run: Run, start: &str| assert!(run.stdout.starts_with(start), "{run:?}");
    it.write(it.data().join("pult.toml"), "output = 'json'");
    starts(it.pult(&["get", "tiers"]), "[");
    it.write(
        "pult.toml",
        "\u{feff}# for servers\r\nlisten = '127.0.0.1:0'\r\nno_wait = false\r\noutput = 'yaml'\r\n",
    );
    starts(it.pult(&["get", "tiers"]), "- kind");
    starts(Run::of(it.command(&["get", "tiers"]).env("PULT_OUTPUT", "json"), ""), "[");
    starts(Run::of(it.command(&["get", "tiers", "-o", "table"]).env("PULT_OUTPUT", "json"), ""), "ID");
    it.write("other.toml", "");
    starts(it.pult(&["--config", "other.toml", "get", "tiers"]), "ID");
}

#[test]
fn a_mistake_in_the_file_names_its_line() {
    let shell = Shell::new();
    for (text, message) in [
        ("\nlisen = '127.0.0.1:0'", "pult.toml:2: `lisen` is not a setting\nhint: did you mean `listen`?"),
        ("[server]\n", "pult.toml:1: `server` is not a setting"),
        ("output = 'xml'", "pult.toml:1: invalid value for `output`: expected one of table, json, yaml"),
        ("insecure = 'no'", "pult.toml:1: invalid value for `insecure`: expected true or false"),
        ("no-wait = true\nno_wait = false", "is set twice"),
        ("\n\ntoken = cpt_unquoted", "pult.toml:3: "),
    ] {
        shell.write("pult.toml", text);
        let refusal = shell.pult(&["get", "tiers"]).exits(1).says(message);
        assert!(!refusal.stderr.contains("cpt_unquoted"));
    }
    shell.pult(&["get", "--help"]).ok();
    shell.pult(&["get", "--config", "absent.toml"]).exits(1).says("cannot read absent.toml");
}

#[test]
fn a_path_in_the_file_is_relative_to_it() {
    let shell = Shell::new();
    shell.write("etc/pult.toml", "data = 'state'");
    shell.pult(&["get", "--config", "etc/pult.toml"]).exits(1).says("etc/state/admin.token");
}

#[test]
fn a_command_with_commands_of_its_own_takes_the_file_and_hands_on_only_what_they_know() {
    let shell = Shell::new();
    shell.write("pult.toml", "data = 'state'\nurl = 'http://127.0.0.1:1'\nlisten = '127.0.0.1:0'");
    for words in [&["audit"][..], &["audit", "verify"], &["mesh"], &["mesh", "key"]] {
        shell.pult(words).exits(1).says("state/admin.token");
    }
    shell.pult(&["operator", "crds"]).ok();
}

#[test]
fn wrong_usage_exits_with_2() {
    let shell = Shell::new();
    for words in
        ["", "frobnicate", "apply", "get --url nonsense", "key create k --owner me --tier t --model m"]
    {
        shell.pult(&words.split_whitespace().collect::<Vec<_>>()).exits(2);
    }
}

#[test]
fn a_no_break_space_is_named_as_the_cause() {
    let it = Platform::empty();
    it.write("tier.yaml", "# copied\nkind:\u{a0}Tier\nid: a\n");
    it.pult(&["diff", "-f", "tier.yaml"]).exits(1).says("line 2 has a no-break space");
    it.write("pult.toml", "output =\u{a0}\"json\"\n");
    it.pult(&["get", "tiers"]).exits(1).says("line 1 has a no-break space");
}

#[test]
fn a_node_does_not_move_into_the_folder_that_the_variable_names_for_a_server() {
    let it = Platform::empty();
    let token = it.pult(&["machine", "add", "lab"]).ok();
    let mut node = it.command(&["node", "--control-plane", it.url()]);
    Run::of(node.env("PULT_TOKEN", token), "").exits(1).says("is the data folder of a server");
    assert!(!it.data().join("units").exists());
}
