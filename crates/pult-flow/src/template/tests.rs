use proptest::prelude::*;

use super::Brackets::{Double, Single};
use super::*;
use crate::testing::seeded;

/// Fills each variable with its name in angle brackets.
fn filled(source: &str, brackets: Brackets) -> Result<String, TemplateError> {
    let template = Template::parse(source, brackets)?;
    let values: Vec<_> = template.variables().iter().map(|name| format!("<{name}>")).collect();
    Ok(template.fill(&values.iter().map(String::as_str).collect::<Vec<_>>(), usize::MAX).unwrap())
}

#[test]
fn each_style_has_its_own_plain_braces() {
    assert_eq!(filled("{{a}} {{{b}}} {тема} {c-d}", Single).unwrap(), "{a} {<b>} <тема> <c-d>");
    assert_eq!(filled("{\"a\": {{b}}} }} {{", Double).unwrap(), "{\"a\": <b>} }} {{");
}

#[test]
fn a_fault_is_located() {
    let at = |line, column, fault| Err(TemplateError { line, column, fault });
    for source in ["{", "}", "{}", "{0}", "{a.b}", "{a!r}", "{a:>9}", "{a[0]}", "{\"a\": 1}"] {
        assert_eq!(filled(&format!("ok\r\nдва {source}"), Single), at(2, 5, Fault::StrayBrace), "{source}");
    }
    for source in ["{{}}", "{{ a }}", "{{#a}}", "{{{a}}}", "{{a.b}}"] {
        assert_eq!(filled(source, Double), at(1, 1, Fault::NotAName), "{source}");
    }
    assert_eq!(filled("{a}{code}", Single), at(1, 4, Fault::Reserved));
    let many: String = (0..=MAX_VARIABLES).map(|index| format!("{{v{index}}}\n")).collect();
    assert_eq!(filled(&many, Single), at(MAX_VARIABLES + 1, 1, Fault::TooManyVariables));
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn filling_puts_in_each_value_untouched_and_keeps_the_limit(
        pieces in prop::collection::vec(("[{}aé \n]{0,4}", 0..3usize), 0..6),
        values in prop::array::uniform3("(\\{v0\\}|\\{\\{v1\\}\\}|[{}é]){0,3}"),
        double: bool,
    ) {
        let (mut source, mut expected) = (String::new(), String::new());
        for (text, variable) in pieces {
            // Double brackets have no way to write an opening brace before a variable.
            let text = if double { text.replace('{', "{ ") } else { text };
            expected += &format!("{text}{}", values[variable]);
            source += &match double {
                true => format!("{text}{{{{v{variable}}}}}"),
                false => format!("{}{{v{variable}}}", text.replace('{', "{{").replace('}', "}}")),
            };
        }
        let template = Template::parse(&source, if double { Double } else { Single }).unwrap();
        let value_of = |name: &String| values[name[1..].parse::<usize>().unwrap()].as_str();
        let values: Vec<_> = template.variables().iter().map(value_of).collect();
        if let Some(too_small) = expected.len().checked_sub(1) {
            prop_assert_eq!(template.fill(&values, too_small), None);
        }
        prop_assert_eq!(template.fill(&values, expected.len()), Some(expected));
    }

    #[test]
    fn any_text_is_a_template_or_has_a_fault_on_one_of_its_lines(source in "[{}aé_0 \n]{0,12}") {
        for error in [Single, Double].into_iter().filter_map(|brackets| filled(&source, brackets).err()) {
            let line = source.split('\n').nth(error.line - 1).unwrap();
            prop_assert!(matches!(line.chars().nth(error.column - 1), Some('{' | '}')), "{error}");
        }
    }
}
