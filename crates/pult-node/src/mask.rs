//! Covering secrets' values in what leaves the machine. Each byte becomes `*`, so offsets in output stay as they are.

use serde_json::Value;

/// Anything shorter turns up by chance, and covering it would spoil results and give the value away.
const SHORTEST: usize = 4;
const SHORTEST_LINE: usize = 16;

#[derive(Default)]
pub struct Mask(Vec<String>);

impl Mask {
    /// It also knows each value without the white space around it, as it looks within a JSON string, and line by line.
    pub fn new(values: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut forms = Vec::new();
        for value in values {
            let value = value.as_ref().trim();
            let quoted = Value::from(value).to_string();
            forms.extend([value.to_owned(), quoted[1..quoted.len() - 1].to_owned()]);
            let lines = value
                .lines()
                .map(str::trim)
                .filter(|line| (SHORTEST_LINE..value.len()).contains(&line.len()));
            forms.extend(lines.map(String::from));
        }
        forms.retain(|form| form.len() >= SHORTEST);
        forms.dedup();
        Self(forms)
    }

    pub fn longest(&self) -> usize {
        self.0.iter().map(String::len).max().unwrap_or_default()
    }

    pub fn cover(&self, bytes: &mut [u8]) {
        // All are found first, since they may overlap.
        let mut found = Vec::new();
        for form in self.0.iter().map(String::as_bytes) {
            let places = bytes.windows(form.len()).enumerate().filter(|(_, window)| *window == form);
            found.extend(places.map(|(at, _)| at..at + form.len()));
        }
        for range in found {
            bytes[range].fill(b'*');
        }
    }

    /// How many of the last bytes may be the beginning of a value.
    pub fn unfinished(&self, bytes: &[u8]) -> usize {
        let begun =
            |form: &String| (1..form.len()).rfind(|length| bytes.ends_with(&form.as_bytes()[..*length]));
        self.0.iter().filter_map(begun).max().unwrap_or_default()
    }

    pub fn text(&self, text: &str) -> String {
        let mut bytes = text.as_bytes().to_vec();
        self.cover(&mut bytes);
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub fn value(&self, value: Value) -> Value {
        match value {
            _ if self.0.is_empty() => value,
            Value::String(text) => self.text(&text).into(),
            Value::Number(number) if self.0.contains(&number.to_string()) => {
                self.text(&number.to_string()).into()
            }
            Value::Array(items) => items.into_iter().map(|item| self.value(item)).collect(),
            Value::Object(fields) => Value::Object(
                fields.into_iter().map(|(name, it)| (self.text(&name), self.value(it))).collect(),
            ),
            other => other,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_are_covered_wherever_a_result_holds_them() {
        let mask = Mask::new(["pa\"ss\n", "12345", "no"]);
        let result = json!({"pa\"ss": [12345, 6, "x pa\\\"ss y", "no"]});
        assert_eq!(mask.value(result), json!({"*****": ["*****", 6, "x ****** y", "no"]}));
    }

    #[test]
    fn a_value_of_several_lines_is_covered_line_by_line() {
        let mask = Mask::new(["key:\r\n0123456789abcdef\r\n"]);
        assert_eq!(mask.text("> key:\n> 0123456789abcdef\n"), "> key:\n> ****************\n");
    }
}
