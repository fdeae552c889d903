//! Reading a request so that nothing is lost unseen: a member that nobody takes is refused by its path.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::Untranslatable;
use crate::json::{Json, Text};

pub type Result<T, E = Untranslatable> = std::result::Result<T, E>;

/// A value that knows where it stands in the request.
pub struct Node<'a> {
    pub raw: &'a RawValue,
    path: String,
}

impl<'a> Node<'a> {
    pub fn refuse(&self, message: impl Into<String>) -> Untranslatable {
        Untranslatable { field: self.path.clone(), message: message.into() }
    }

    /// For a value, such as a `type`, that the other protocol lacks.
    pub fn unsupported(&self) -> Untranslatable {
        let value: String = self.raw.get().chars().take(64).collect();
        self.refuse(format!("{value} {NO_COUNTERPART}"))
    }

    pub fn parse<T: Deserialize<'a>>(&self, what: &str) -> Result<T> {
        serde_json::from_str(self.raw.get()).map_err(|_| self.refuse(format!("must be {what}")))
    }

    pub fn string(&self) -> Result<String> {
        self.parse("a string")
    }

    pub fn text(&self) -> Result<Text<'a>> {
        Text::of(self.raw).ok_or_else(|| self.refuse("must be a string"))
    }

    pub fn items(&self) -> Result<Vec<Self>> {
        let items: Vec<&RawValue> = self.parse("an array")?;
        let node = |(position, raw)| Self { raw, path: format!("{}[{position}]", self.path) };
        Ok(items.into_iter().enumerate().map(node).collect())
    }

    /// Reads an object, and refuses the members that `read` leaves.
    pub fn object<T>(&self, read: impl FnOnce(&mut Fields<'a>) -> Result<T>) -> Result<T> {
        Fields::read(self.parse("an object")?, format!("{}.", self.path), read)
    }

    /// An object's members in their order, nulls too.
    pub fn members(&self) -> Result<Vec<(&'a str, Json<'a>)>> {
        Ok(self.parse::<Members<'a>>("an object")?.0)
    }
}

impl<'a> From<Node<'a>> for Json<'a> {
    fn from(node: Node<'a>) -> Self {
        node.raw.into()
    }
}

const NO_COUNTERPART: &str = "cannot be translated to the protocol of this model's provider";

pub fn request<'a, T>(body: &'a [u8], read: impl FnOnce(&mut Fields<'a>) -> Result<T>) -> Result<T> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let members = serde_json::from_slice(body).map_err(|error| Untranslatable {
        field: "body".into(),
        message: format!("must be a JSON object (line {}, column {})", error.line(), error.column()),
    })?;
    Fields::read(members, String::new(), read)
}

/// The members of an object that are yet to be taken. A null is as good as absent.
pub struct Fields<'a> {
    members: BTreeMap<String, &'a RawValue>,
    prefix: String,
}

impl<'a> Fields<'a> {
    fn read<T>(
        mut members: BTreeMap<String, &'a RawValue>,
        prefix: String,
        read: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        members.retain(|_, value| value.get() != "null");
        let mut fields = Self { members, prefix };
        let value = read(&mut fields)?;
        match fields.members.keys().next() {
            Some(name) => Err(fields.refuse(&name.chars().take(64).collect::<String>(), NO_COUNTERPART)),
            None => Ok(value),
        }
    }

    pub fn refuse(&self, name: &str, message: &str) -> Untranslatable {
        Untranslatable { field: format!("{}{name}", self.prefix), message: message.into() }
    }

    pub fn take(&mut self, name: &str) -> Option<Node<'a>> {
        self.members.remove(name).map(|raw| Node { raw, path: format!("{}{name}", self.prefix) })
    }

    pub fn need(&mut self, name: &str) -> Result<Node<'a>> {
        self.take(name).ok_or_else(|| self.refuse(name, "is required"))
    }

    /// A member that says what the object is, with the node to blame if it is of no known kind.
    pub fn tag(&mut self, name: &str) -> Result<(String, Node<'a>)> {
        let node = self.need(name)?;
        Ok((node.string()?, node))
    }

    pub fn text(&mut self, name: &str) -> Result<Option<Text<'a>>> {
        self.take(name).map(|node| node.text()).transpose()
    }

    pub fn flag(&mut self, name: &str) -> Result<Option<bool>> {
        self.take(name).map(|node| node.parse("true or false")).transpose()
    }

    pub fn count(&mut self, name: &str) -> Result<Option<u64>> {
        self.take(name).map(|node| node.parse("a whole number")).transpose()
    }

    pub fn items(&mut self, name: &str) -> Result<Vec<Node<'a>>> {
        self.take(name).map_or(Ok(Vec::new()), |node| node.items())
    }

    pub fn object<T>(&mut self, name: &str, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        self.take(name).map(|node| node.object(read)).transpose()
    }

    /// Leaves out members that have no effect on the answer. Each is listed in `docs/models/translation.md`.
    pub fn hints(&mut self, names: &[&str]) {
        for name in names {
            self.members.remove(*name);
        }
    }

    /// Leaves a member out if it asks for what happens anyway, and refuses any other value.
    pub fn only(&mut self, name: &str, defaults: &[&str]) -> Result<()> {
        let Some(node) = self.take(name) else { return Ok(()) };
        let given: Value = node.parse("plain JSON")?;
        let is_given =
            |default: Value| default == given || (default.is_number() && default.as_f64() == given.as_f64());
        if defaults.iter().flat_map(|json| serde_json::from_str(json)).any(is_given) {
            return Ok(());
        }
        Err(node.refuse(format!("{NO_COUNTERPART}, unless it is {}", defaults.join(" or "))))
    }
}

struct Members<'a>(Vec<(&'a str, Json<'a>)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = map.next_entry::<&str, &RawValue>()? {
            self.0.push((name, value.into()));
        }
        Ok(self)
    }
}
