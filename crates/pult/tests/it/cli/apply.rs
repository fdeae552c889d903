use serde_json::json;

use super::shell::{PLATFORM, Platform};

const TIER: &str = "kind: Tier\nid: small\nrequestsPerMinute: 6\ntokensPerMinute: 100\n";

#[test]
fn the_example_applies_once() {
    let it = Platform::empty();
    it.pult(&["diff", "-f", PLATFORM, "--exit-code"]).exits(1).prints("+ tiers/standard");
    assert_eq!(it.json(&["get", "tiers"]), json!([]));

    assert_eq!(it.pult(&["apply", "-f", PLATFORM]).ok().matches("created").count(), 3);
    assert_eq!(it.pult(&["apply", "-f", PLATFORM]).ok().matches("unchanged").count(), 4);
    assert_eq!(it.pult(&["diff", "-f", PLATFORM, "--exit-code"]).ok(), "");
    assert_eq!(it.json(&["get", "model", "chat"])["price"]["input"], 0.15);
}

#[test]
fn what_get_prints_applies_as_unchanged() {
    let it = Platform::example();
    for collection in ["tiers", "providers", "models", "agent-publication-policy"] {
        for format in ["json", "yaml"] {
            let printed = it.pult(&["get", collection, "-o", format]).ok();
            it.pult_reading(&["apply", "-f", "-"], &printed).exits(0).prints("unchanged");
        }
    }
}

#[test]
fn diff_shows_the_fields_that_change() {
    let it = Platform::example();
    let model = "{kind: Model, id: chat, gatewayName: chat, providerId: local, upstreamModel: next, labels: {}, \
                 price: {input: 0.15, output: 0.6}}";
    assert_eq!(
        it.pult_reading(&["diff", "-f", "-"], model).ok(),
        "~ models/chat\n    - upstreamModel: \"echo\"\n    + upstreamModel: \"next\"\n    - labels.team: \"platform\"\n"
    );
}

#[test]
fn a_folder_applies_in_the_order_of_its_references() {
    let it = Platform::empty();
    it.write("all/a.json", r#"[{"kind": "Model", "id": "m", "gatewayName": "m", "providerId": "p"}]"#);
    it.write("all/deeper/b.yml", "{kind: Provider, id: p, adapter: echo}");
    it.write("all/README.md", "not: [a document");
    it.write("all/.hidden.yaml", "not: [a document");
    assert_eq!(it.pult(&["apply", "-f", "all"]).ok(), "providers/p  created\nmodels/m     created\n");
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let it = Platform::empty();
    let text = format!("{TIER}displayName: Малый\n");
    it.pult_reading(&["apply", "-f", "-"], &text).ok();
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    for bytes in [windows.encode_utf16().flat_map(u16::to_le_bytes).collect(), windows.into_bytes()] {
        it.write("tier.yaml", bytes);
        it.pult(&["apply", "-f", "tier.yaml"]).exits(0).prints("unchanged");
    }
    it.write("tier.yaml", b"displayName: caf\xe9");
    it.pult(&["apply", "-f", "tier.yaml"]).exits(1).says("cannot read tier.yaml: it is not UTF-8");
}

#[test]
fn a_mistake_names_its_line_and_changes_nothing() {
    let it = Platform::empty();
    it.write("good.yaml", TIER);
    let provider = format!("kind: Provider\nid: p\nadapter: openai\nendpoint: {}/v1\n", it.url());
    for (text, place) in [
        ("kind: Model\nid: m\ngatewayName: m\nproviderId: absent\n".into(), "bad.yaml:4: providerId"),
        ("# a\nkind: Provider\nid: p\nadapter: echo\ncolour: red\n".into(), "bad.yaml:5: colour"),
        (
            "kind: Tier\nid: t\nrequestsPerMinute: many\ntokensPerMinute: 1".into(),
            "bad.yaml:3: requestsPerMinute",
        ),
        ("\n\nkind: Teapot\nid: t\n".into(), "bad.yaml:3: kind"),
        (
            "apiVersion: pult.dev/v1alpha1\nkind: Tier\nmetadata: {name: t}\n".into(),
            "bad.yaml:3: metadata: makes",
        ),
        ("kind: Tier\nid: t: u\n".into(), "bad.yaml:2:"),
        (
            format!("{provider}credentialFrom: {{env: NOT_SET}}"),
            "bad.yaml:5: credentialFrom: the variable NOT_SET",
        ),
        (format!("{provider}credentialFrom: sk-pasted"), "bad.yaml:5: credentialFrom: expected"),
        (format!("{provider}credentialFrom: {{env: sk-pasted}}"), "bad.yaml:5: credentialFrom: `env`"),
    ] {
        it.write("bad.yaml", text);
        let refusal = it.pult(&["apply", "-f", "good.yaml", "-f", "bad.yaml"]).exits(1).says(place);
        assert!(!refusal.stderr.contains("sk-pasted"), "{}", refusal.stderr);
    }
    assert_eq!(it.json(&["get", "tiers"]), json!([]));
}

#[test]
fn a_credential_changes_the_provider_only_when_it_is_new() {
    let it = Platform::empty();
    let provider = json!({"kind": "Provider", "id": "p", "adapter": "openai", "endpoint": it.url(),
                          "credentialFrom": {"file": "secret.txt"}});
    it.write("platform/provider.json", provider.to_string());
    for (secret, outcome) in
        [("sk-one", "created"), ("\u{feff}sk-one\r\n", "unchanged"), ("sk-two", "changed")]
    {
        it.write("platform/secret.txt", secret);
        assert_eq!(it.pult(&["apply", "-f", "platform"]).ok(), format!("providers/p  {outcome}\n"));
    }
}

#[test]
fn a_first_credential_is_a_difference() {
    let it = Platform::empty();
    let mut provider = json!({"kind": "Provider", "id": "p", "adapter": "openai", "endpoint": it.url()});
    it.pult_reading(&["apply", "-f", "-"], &provider.to_string()).ok();
    provider["credentialFrom"] = json!({"file": "secret.txt"});
    it.write("provider.json", provider.to_string());
    let diff = || it.pult(&["diff", "--exit-code", "-f", "provider.json"]);
    diff().exits(1).prints("+ hasCredential: true").says("1 to change, 0 unchanged");

    it.write("secret.txt", "sk-one");
    it.pult(&["apply", "-f", "provider.json"]).ok();
    diff().exits(0).says("0 to change, 1 unchanged").says("not compared");
}

#[test]
fn a_key_in_a_document_shows_its_secret_once() {
    let it = Platform::example();
    it.write(
        "key.yaml",
        "{kind: Key, id: k, name: k, owner: {type: service, id: s}, tierId: standard, modelIds: [chat]}",
    );
    let printed = it.pult(&["apply", "-f", "key.yaml"]).ok();
    assert_eq!(it.gateway_status(printed.split_whitespace().last().unwrap()), 200);
    assert_eq!(it.pult(&["apply", "-f", "key.yaml"]).ok(), "keys/k  unchanged\n");
}
