//! The API's JSON Schemas, reduced to what a page needs to know.

use pult_api::kind::KindInfo;
use pult_client::Link;
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::page::Result;
use crate::visit::Visit;

/// Deeper than this, as in a type that holds itself, a field is edited as JSON.
const DEEPEST: usize = 4;

#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    Text,
    Integer,
    Number,
    Flag,
    Time,
    Choice(Vec<String>),
    Texts,
    /// Names and their texts, as labels are.
    Pairs,
    Object(Vec<Slot>),
    /// A list of objects.
    Rows(Vec<Slot>),
    Json,
}

/// One field of an object.
#[derive(Clone, Debug, PartialEq)]
pub struct Slot {
    pub name: String,
    pub hint: String,
    pub shape: Shape,
    pub default: Value,
    pub required: bool,
    pub nullable: bool,
    pub write_only: bool,
    /// It holds the text of a file, and so has many lines.
    pub is_file: bool,
    /// The collections whose ids it holds.
    pub refers: Vec<String>,
}

/// The named schemas of the OpenAPI document.
pub struct Schemas(pub Value);

impl Schemas {
    /// They are the same for every visitor, for as long as the process runs.
    pub async fn of(visit: &Visit) -> Result<&'static Self> {
        static READ: OnceCell<Schemas> = OnceCell::const_new();
        READ.get_or_try_init(async || {
            let mut document: Value = visit.api.get(&Link::to("openapi.json")).await?;
            Ok(Self(document["components"]["schemas"].take()))
        })
        .await
    }

    pub fn description(&self, kind: &KindInfo) -> String {
        description(&self.0[&kind.kind]).filter(|text| *text != kind.kind).unwrap_or_default()
    }

    /// What a client may send. It is empty for a kind that takes no document.
    pub fn document(&self, kind: &KindInfo) -> Vec<Slot> {
        self.named(&format!("{}Document", kind.kind), kind)
    }

    pub fn is_changeable(&self, kind: &KindInfo, field: &str) -> bool {
        self.0[format!("{}Patch", kind.kind)]["properties"].get(field).is_some()
    }

    pub fn state(&self, kind: &KindInfo) -> Vec<Slot> {
        self.slots(&self.0[&kind.kind]["properties"]["state"], kind, "state.")
    }

    /// Its fields refer to what the kind's fields of the same names do.
    pub fn named(&self, name: &str, kind: &KindInfo) -> Vec<Slot> {
        self.slots(&self.0[name], kind, "")
    }

    fn slots(&self, object: &Value, kind: &KindInfo, prefix: &str) -> Vec<Slot> {
        let slot = |(name, schema): (&String, &Value)| {
            let (path, (target, nullable)) = (format!("{prefix}{name}"), self.resolve(schema));
            Slot {
                name: name.clone(),
                hint: description(schema).or_else(|| description(target)).unwrap_or_default(),
                shape: self.shape(target, kind, &path),
                default: schema["default"].clone(),
                required: items(&object["required"]).iter().any(|required| required == name),
                nullable,
                write_only: schema["writeOnly"] == true,
                is_file: schema["contentMediaType"].is_string(),
                refers: referred(kind, &path).to_vec(),
            }
        };
        object["properties"].as_object().into_iter().flatten().map(slot).collect()
    }

    /// The schema behind a reference or an option, and whether null is allowed beside it.
    fn resolve<'a>(&'a self, schema: &'a Value) -> (&'a Value, bool) {
        let (schema, nullable) = match items(&schema["anyOf"]) {
            [some, none] if none["type"] == "null" => (some, true),
            _ => (schema, items(&schema["type"]).contains(&"null".into())),
        };
        let name = schema["$ref"].as_str().and_then(|link| link.rsplit('/').next());
        (name.map_or(schema, |name| &self.0[name]), nullable)
    }

    fn shape(&self, schema: &Value, kind: &KindInfo, path: &str) -> Shape {
        let within = |object| self.slots(object, kind, &format!("{path}."));
        let (item, _) = self.resolve(&schema["items"]);
        if let Some(options) = options(schema) {
            return Shape::Choice(options);
        }
        match type_of(schema) {
            _ if path.matches('.').count() >= DEEPEST => Shape::Json,
            "string" if schema["format"] == "date-time" => Shape::Time,
            "string" => Shape::Text,
            "integer" => Shape::Integer,
            "number" => Shape::Number,
            "boolean" => Shape::Flag,
            "array" if type_of(item) == "string" => Shape::Texts,
            "array" if item["properties"].is_object() => Shape::Rows(within(item)),
            "object" if schema["properties"].is_object() => Shape::Object(within(schema)),
            "object" if schema["additionalProperties"]["type"] == "string" => Shape::Pairs,
            _ => Shape::Json,
        }
    }
}

/// The collections that the ids in a field such as `targets.modelId` are of.
pub fn referred<'a>(kind: &'a KindInfo, path: &str) -> &'a [String] {
    kind.references.iter().find(|reference| reference.field == path).map_or(&[], |found| &found.collections)
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn description(schema: &Value) -> Option<String> {
    Some(schema["description"].as_str()?.replace('`', "").replace('\n', " "))
}

fn type_of(schema: &Value) -> &str {
    match items(&schema["type"]) {
        [only, null] if null == "null" => only,
        _ => &schema["type"],
    }
    .as_str()
    .unwrap_or_default()
}

/// Variants that have descriptions are listed under `oneOf`.
fn options(schema: &Value) -> Option<Vec<String>> {
    if let Some(variants) = schema["oneOf"].as_array() {
        return Some(variants.iter().map(options).collect::<Option<Vec<_>>>()?.concat());
    }
    let only = schema.get("const").map(std::slice::from_ref);
    let all = only.or(schema["enum"].as_array().map(Vec::as_slice))?;
    all.iter().map(|option| option.as_str().map(String::from)).collect()
}
