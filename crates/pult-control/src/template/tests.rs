use serde_json::json;

use super::*;

async fn render(source: &str) -> Result<String, String> {
    let source = source.to_owned();
    let work = move || {
        let hosts = value(
            &json!([{"id": "a", "port": 2, "tags": {"gpu": "h100"}}, {"id": "b", "port": 1, "tags": {}}]),
        );
        let template = Template::compile(&source, Limits { fuel: 1_000_000, output_bytes: 1 << 10 })?;
        template.render(&[("hosts", &hosts)])
    };
    apart(work).await.unwrap().map_err(|error| error.to_string())
}

#[tokio::test]
async fn an_undefined_value_is_an_error_that_names_it_and_its_line() {
    let mut missed = Vec::new();
    for expression in [
        "nope",
        "hosts[0].nope",
        "1 if nope else 2",
        "[nope]",
        "{'a': [nope]} | tojson",
        "nope | tojson",
        "nope | length",
        "nope | upper",
        "nope | int",
        "nope | quote",
        "nope | indent",
        "nope | first",
        "nope | list",
        "nope | items | list",
        "nope | pprint",
        "nope | e",
        "nope | split",
        "'a b' | split(nope)",
        "1.5 | round(nope)",
        "[1] | chain(nope) | list",
        "[1] | zip(nope) | list",
        "range(1, nope)",
        "nope is odd",
        "nope is eq 1",
        "'a' | replace('a', nope)",
        "'%s' | format(nope)",
        "[1, nope] | join",
        "[1, nope] | sum",
        "[1, nope] | select | list",
        "[1, 2] | join(nope)",
        "hosts | selectattr('nope') | list",
        "hosts | selectattr('nope', 'eq', 1) | list",
        "hosts | selectattr('id', 'eq', nope) | list",
        "hosts | rejectattr('tags.nope', 'none') | list",
        "hosts | map(attribute='nope') | list | length",
        "hosts | sort(attribute='id,nope') | length",
        "hosts | unique(attribute='nope') | length",
        "hosts | groupby('nope') | length",
        "hosts | sum(attribute='nope')",
        "hosts | max(attribute='nope')",
        "hosts | join(',', attribute='nope')",
    ] {
        let result = render(&format!("one\n{{{{ {expression} }}}}")).await;
        if !result.as_ref().is_err_and(|error| error.starts_with("line 2: ") && error.contains("nope")) {
            missed.push(format!("{expression}: {result:?}"));
        }
    }
    assert!(missed.is_empty(), "{missed:#?}");
}

#[tokio::test]
async fn a_template_can_allow_for_what_is_missing() {
    for (expression, expected) in [
        ("nope | default('x')", "x"),
        (r"'a\nb' | indent(2)", "a\n  b"),
        ("nope is defined", "False"),
        ("'x' if false", ""),
        ("hosts | selectattr('tags.gpu', 'defined') | map(attribute='id') | join", "a"),
        ("hosts | map(attribute='tags.gpu', default='-') | join(',')", "h100,-"),
        ("hosts | sort(attribute='port') | join(',', attribute='id')", "b,a"),
        ("hosts | selectattr('port', 'in', [1]) | map(attribute='id') | map('upper') | first", "B"),
        ("hosts | sum(attribute='port')", "3"),
        ("hosts[1].tags.get('gpu', 'none')", "none"),
        ("hosts[0].tags | tojson", r#"{"gpu": "h100"}"#),
        ("','.join(hosts[0].tags.values())", "h100"),
        ("'a b; <c>' | quote", "'a b; <c>'"),
    ] {
        assert_eq!(render(&format!("{{{{ {expression} }}}}")).await.as_deref(), Ok(expected), "{expression}");
    }
}

#[tokio::test]
async fn a_file_from_windows_renders_like_a_clean_one() {
    assert_eq!(render("\u{feff}a\r\n{{ 1 }}\r\n").await.unwrap(), "a\n1\n");
}

#[tokio::test]
async fn runaway_templates_end_in_an_error() {
    for (source, cause) in [
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "more work"),
        ("{{ 'x' * 99000000 }}", "more work"),
        ("{{ 'x' * 2000 }}", "larger than 1 KiB"),
        ("{{ [1] | tojson(indent=9999999999) }}", "indent"),
        ("{{ 'a' | indent(9999999999) }}", "more work"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "recursion"),
        ("{% include 'other' %}", "not found"),
        (
            "{% set n = namespace(v=1) %}{% for _ in range(99999) %}{% set n.v = [[[[n.v]]]] %}{% endfor %}{{ n.v }}",
            "line 1",
        ),
    ] {
        let error = render(source).await.unwrap_err();
        assert!(error.contains(cause), "{source}: {error}");
    }
}
