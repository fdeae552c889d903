//! Fitting pult's definitions into a schema that other applications share.
//!
//! SpiceDB only replaces its schema whole, so this finds pult's own part and leaves every other byte alone.

use std::ops::Range;

use super::Fault;

/// With the prefix `pult`.
const SHIPPED: &str = include_str!("schema.zed");

struct Definition<'a> {
    /// From its doc comment to its closing brace.
    span: Range<usize>,
    name: String,
    /// Its relations and permissions, each as tokens.
    members: Vec<Vec<&'a str>>,
}

fn is_comment(token: &str) -> bool {
    token.starts_with("//") || token.starts_with("/*")
}

/// Words, signs, comments and strings, with where they start. Like SpiceDB's own, these strings have no escapes.
fn tokens(text: &str) -> Option<Vec<(usize, &str)>> {
    const ENCLOSED: [(&str, &str); 5] =
        [("/*", "*/"), ("\"\"\"", "\"\"\""), ("'''", "'''"), ("\"", "\""), ("'", "'")];
    let is_in_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    let (mut found, mut rest) = (Vec::new(), text.trim_start());
    while let Some(first) = rest.chars().next() {
        let length = match ENCLOSED.iter().find(|(opening, _)| rest.starts_with(opening)) {
            Some((opening, closing)) => opening.len() + rest[opening.len()..].find(closing)? + closing.len(),
            None if rest.starts_with("//") => rest.find('\n').unwrap_or(rest.len()),
            None if is_in_word(first) => rest.find(|letter| !is_in_word(letter)).unwrap_or(rest.len()),
            None => first.len_utf8(),
        };
        found.push((text.len() - rest.len(), &rest[..length]));
        rest = rest[length..].trim_start();
    }
    Some(found)
}

fn definitions(text: &str) -> Option<Vec<Definition<'_>>> {
    let (mut found, mut open) = (Vec::new(), None::<Definition<'_>>);
    let (mut depth, mut doc_comment) = (0_usize, None);
    for (at, token) in tokens(text)? {
        if is_comment(token) {
            doc_comment = token.starts_with("/**").then_some(at);
            continue;
        }
        let start = doc_comment.take().unwrap_or(at);
        match (token, &mut open) {
            ("{", _) => depth += 1,
            ("}", _) => {
                depth = depth.checked_sub(1)?;
                if let Some(mut closed) = open.take_if(|_| depth == 0) {
                    closed.span.end = at + 1;
                    found.push(closed);
                }
            }
            ("definition", None) if depth == 0 => {
                open = Some(Definition { span: start..start, name: String::new(), members: Vec::new() });
            }
            (";", _) | (_, None) => {}
            (_, Some(definition)) if depth == 0 => definition.name += token,
            ("relation" | "permission", Some(definition)) => definition.members.push(vec![token]),
            (_, Some(definition)) => definition.members.last_mut().into_iter().for_each(|it| it.push(token)),
        }
    }
    (depth == 0 && open.is_none()).then_some(found)
}

/// The schema to write, or `None` if `current` has all that pult needs. A definition with more than that
/// stays, so that an earlier release runs on a later one's.
pub fn merge(current: &str, prefix: &str) -> Result<Option<String>, Fault> {
    let shipped = SHIPPED.replace("pult/", &format!("{prefix}/"));
    let (theirs, ours) = definitions(current).zip(definitions(&shipped)).ok_or(Fault::UnreadableSchema)?;
    let (mut merged, mut copied) = (String::new(), 0);
    for found in &theirs {
        let wanted = ours.iter().find(|wanted| wanted.name == found.name);
        if let Some(wanted) = wanted.filter(|it| it.members.iter().any(|part| !found.members.contains(part)))
        {
            merged += &current[copied..found.span.start];
            merged += &shipped[wanted.span.clone()];
            copied = found.span.end;
        }
    }
    merged += &current[copied..];
    for missing in ours.iter().filter(|wanted| theirs.iter().all(|found| found.name != wanted.name)) {
        merged += "\n\n";
        merged += &shipped[missing.span.clone()];
    }
    Ok((merged != current).then_some(merged))
}

/// Each of pult's definitions, without the prefix, and the relations that pult writes in it.
pub fn relations() -> Vec<(String, Vec<&'static str>)> {
    let describe = |Definition { name, members, .. }: Definition<'static>| {
        let relations = members.iter().filter(|member| member[0] == "relation").map(|member| member[1]);
        (name.replace("pult/", ""), relations.collect())
    };
    definitions(SHIPPED).unwrap_or_default().into_iter().map(describe).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const OTHERS: [&str; 7] = [
        "definition user {}",
        "definition pult_old/agent { relation owner: user; permission call = owner }",
        "// definition pult/agent {",
        "/* } definition pult/human {} */",
        "caveat named(name string) { name == \"definition pult/agent {\" || name in {'}': 1} }",
        "/** Ünïcode. */ definition wiki/page {\n\t// pult's people\n\trelation reader: pult/human\n}",
        "use expiration",
    ];

    #[test]
    fn only_a_definition_that_lacks_something_is_replaced() {
        let installed = merge("", "pult").unwrap().unwrap();
        assert_eq!(installed.trim(), SHIPPED.trim());
        let reworded = installed.replace("\n\trelation", "; /* */ relation").replace(" | ", "|");
        let extended = reworded.replace("permission call", "relation tester: pult/human\npermission call");
        assert_eq!(merge(&extended, "pult").unwrap(), None);
        let widened = installed.replace("manage = owner", "manage = invoker + owner");
        assert_eq!(merge(&widened, "pult").unwrap(), Some(installed));
    }

    #[test]
    fn a_schema_that_cannot_be_read_is_never_written() {
        for broken in
            ["definition a {", "}", "/* definition a {}", "caveat c(a string) { a == ' }", "definition"]
        {
            assert!(matches!(merge(broken, "pult"), Err(Fault::UnreadableSchema)), "{broken}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), cases: 64, ..ProptestConfig::default() })]

        #[test]
        fn what_others_have_defined_stays_to_the_byte(
            before in prop::collection::vec(prop::sample::select(&OTHERS[..]), 0..5),
            after in prop::collection::vec(prop::sample::select(&OTHERS[..]), 0..5),
        ) {
            let (before, after) = (before.join("\n") + "\n", "\n".to_owned() + &after.join("\n"));
            let merged = merge(&format!("{before}definition pult/ledger {{}}{after}"), "pult").unwrap().unwrap();
            let (ledger, rest) = SHIPPED.trim().rsplit_once("\n\n").map(|(rest, last)| (last, rest)).unwrap();
            prop_assert_eq!(&merged, &format!("{before}{ledger}{after}\n\n{rest}"));
            prop_assert_eq!(merge(&merged, "pult").unwrap(), None);
        }

        #[test]
        fn no_text_makes_it_panic(text in "(definition|relation|[{}/*\"'; \néa]){0,24}") {
            if let Ok(Some(merged)) = merge(&text, "pult") {
                prop_assert!(merged.starts_with(&text));
            }
        }
    }
}
