//! JSON to be written. It borrows from the input, so text keeps its escapes and numbers their digits.

use std::borrow::Cow;

use serde::de::{Deserialize, Deserializer, Error as _};
use serde_json::value::RawValue;

/// What stands between a JSON string's quotes, still escaped.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Text<'a>(Cow<'a, str>);

impl<'a> Text<'a> {
    pub fn of(value: &'a RawValue) -> Option<Self> {
        Some(Self(value.get().strip_prefix('"')?.strip_suffix('"')?.into()))
    }

    pub fn escape(plain: &str) -> Self {
        let mut quoted = serde_json::to_string(plain).expect("a string is always valid JSON");
        quoted.pop();
        quoted.remove(0);
        Self(quoted.into())
    }

    /// Fails on half of a surrogate pair.
    pub fn unescape(&self) -> serde_json::Result<String> {
        serde_json::from_str(&format!("\"{}\"", self.0))
    }

    pub fn escaped(&self) -> &str {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_blank(&self) -> bool {
        let mut rest = self.0.trim_start();
        while let Some(after) = ["\\n", "\\r", "\\t"].iter().find_map(|space| rest.strip_prefix(space)) {
            rest = after.trim_start();
        }
        rest.is_empty()
    }

    pub fn push(&mut self, more: &Text<'_>) {
        self.0.to_mut().push_str(&more.0);
    }

    pub fn push_paragraph(&mut self, more: Self) {
        if self.is_empty() {
            *self = more;
        } else if !more.is_empty() {
            self.0.to_mut().extend(["\\n\\n", &more.0]);
        }
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::of(<&RawValue>::deserialize(deserializer)?).ok_or_else(|| D::Error::custom("not a string"))
    }
}

#[derive(Clone)]
pub enum Json<'a> {
    /// As a member's value, it leaves the member out.
    Absent,
    Raw(Cow<'a, str>),
    Text(Text<'a>),
    Plain(&'a str),
    Count(u64),
    Array(Vec<Self>),
    Object(Vec<(&'a str, Self)>),
}

macro_rules! object {
    ($($name:tt: $value:expr),* $(,)?) => {
        $crate::json::Json::Object(vec![$(($name, $crate::json::Json::from($value))),*])
    };
}
pub(crate) use object;

impl<'a> Json<'a> {
    pub const NULL: Self = Self::Raw(Cow::Borrowed("null"));

    pub fn or_null(value: Option<impl Into<Self>>) -> Self {
        value.map_or(Self::NULL, Into::into)
    }

    pub fn unless_empty(items: Vec<Self>) -> Self {
        if items.is_empty() { Self::Absent } else { Self::Array(items) }
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.write(&mut out);
        out
    }

    /// For values without a `Raw` from the input, which could hold a line end.
    pub fn write_data_line(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(b"data: ");
        self.write(out);
        out.extend_from_slice(b"\n\n");
    }

    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Absent => out.extend_from_slice(b"null"),
            Self::Raw(json) => out.extend_from_slice(json.as_bytes()),
            Self::Text(text) => {
                ["\"", &text.0, "\""].iter().for_each(|it| out.extend_from_slice(it.as_bytes()));
            }
            Self::Plain(text) => serde_json::to_writer(out, text).expect("a Vec takes every write"),
            Self::Count(count) => serde_json::to_writer(out, count).expect("a Vec takes every write"),
            Self::Array(items) => write_list(*b"[]", items, out, Self::write),
            Self::Object(members) => {
                let present = members.iter().filter(|(_, value)| !matches!(value, Self::Absent));
                write_list(*b"{}", present, out, |(name, value), out| {
                    Json::Plain(name).write(out);
                    out.push(b':');
                    value.write(out);
                });
            }
        }
    }
}

fn write_list<T>(
    [open, close]: [u8; 2],
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    write: impl Fn(T, &mut Vec<u8>),
) {
    out.push(open);
    for (position, item) in items.into_iter().enumerate() {
        if position > 0 {
            out.push(b',');
        }
        write(item, out);
    }
    out.push(close);
}

impl<'a> From<&'a str> for Json<'a> {
    fn from(text: &'a str) -> Self {
        Self::Plain(text)
    }
}

impl From<String> for Json<'_> {
    fn from(text: String) -> Self {
        Self::Text(Text::escape(&text))
    }
}

impl<'a> From<Text<'a>> for Json<'a> {
    fn from(text: Text<'a>) -> Self {
        Self::Text(text)
    }
}

impl<'a> From<&'a RawValue> for Json<'a> {
    fn from(value: &'a RawValue) -> Self {
        Self::Raw(value.get().into())
    }
}

impl From<u64> for Json<'_> {
    fn from(count: u64) -> Self {
        Self::Count(count)
    }
}

impl From<bool> for Json<'_> {
    fn from(flag: bool) -> Self {
        Self::Raw(if flag { "true" } else { "false" }.into())
    }
}

impl From<Vec<Self>> for Json<'_> {
    fn from(items: Vec<Self>) -> Self {
        Self::Array(items)
    }
}

impl<T: Into<Self>> From<Option<T>> for Json<'_> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Absent, Into::into)
    }
}

/// The object that a tool call's `arguments` spell. Servers write "no arguments" in several ways.
pub fn tool_input(arguments: &Text<'_>) -> Option<Json<'static>> {
    let json = arguments.unescape().ok()?;
    if matches!(json.trim(), "" | "null") {
        return Some(object! {});
    }
    let is_object = serde_json::from_str::<&RawValue>(&json).ok()?.get().starts_with('{');
    is_object.then(|| Json::Raw(json.into()))
}

/// The `arguments` that spell a tool's input.
pub fn tool_arguments(input: Option<&RawValue>) -> Text<'static> {
    Text::escape(input.map_or("{}", RawValue::get))
}
