//! Validating a flow that lfx will run. lfx reads the fields itself, so this looks only for what it must not do.

use pult_api::selector::{ID_RULE, is_id};
use serde_json::Value;

use super::{Calls, Class, fetchers, refuse, stock_name};
use crate::components::{self, stock};
use crate::document::{Document, Field, Node, filled_text};
use crate::finding::FindingKind::{Component, Structure};
use crate::finding::{FindingKind, Findings, Place, Shown};
use crate::{ModelUse, VariableUse};

/// The name at the gateway of the model that embeds knowledge bases. Their nodes have no field for it.
const KNOWLEDGE_MODEL: &str = "embedding";
/// They give way to the gateway and the agent's key.
const PROVIDER_FIELDS: &[&str] = &[
    "api_key",
    "api_base",
    "provider",
    "base_url_ibm_watsonx",
    "ollama_base_url",
    "project_id",
    "model_kwargs",
];
/// The conversation is the caller's, whatever the flow says.
const SESSION_FIELDS: &[&str] = &["session_id", "context_id"];
const MAX_COLUMNS: usize = 16;
/// The components that end a cycle.
const LOOPS: &[&str] = &["LoopComponent", "ConditionalRouter"];

/// It means something only if there is no finding.
pub(super) type Needs = (Vec<ModelUse>, Vec<VariableUse>);

/// `cause` is a component that only lfx runs.
pub(crate) fn check_for_lfx(document: &Document<'_>, cause: &str, findings: &mut Findings) -> Needs {
    let (mut models, mut variables) = Needs::default();
    let feeds_fetcher = fetchers::feeding_nodes(document);
    for (index, node) in document.nodes.iter().enumerate() {
        match Class::of(node.component) {
            Class::Lfx(calls) => {
                let mut check = Check { document, index, node, calls, findings };
                check.code();
                check.features();
                variables.extend(check.variables(feeds_fetcher[index]));
                models.extend(check.model());
            }
            Class::NativeOnly if components::native(node).is_some() => {
                let problem = format_args!(
                    "needs the component {}, which runs only natively, while {cause} needs lfx; remove one of the two",
                    Shown(node.component)
                );
                findings.add(Component, Place::Node(node.label), problem);
            }
            Class::NativeOnly | Class::Refused(_) => refuse(node, findings),
        }
    }
    if !document.nodes.iter().any(|node| matches!(node.component, "ChatOutput" | "TextOutput")) {
        findings.add(Structure, Place::Flow, "has no Chat Output, so it cannot answer; add one");
    }
    check_cycles(document, findings);
    (models, variables)
}

fn check_cycles(document: &Document<'_>, findings: &mut Findings) {
    for node in document.nodes_in_cycles(|component| LOOPS.contains(&component)) {
        let problem =
            "depends on its own output, with no Loop or If-Else between; delete an edge of the cycle";
        findings.add(Structure, Place::Node(document.nodes[node].label), problem);
    }
}

struct Check<'c, 'a> {
    document: &'c Document<'a>,
    index: usize,
    node: &'c Node<'a>,
    calls: Calls,
    findings: &'c mut Findings,
}

impl<'a> Check<'_, 'a> {
    fn report(&mut self, kind: FindingKind, field: &str, problem: impl std::fmt::Display) {
        self.findings.add(kind, Place::Field(self.node.label, field), problem);
    }

    fn has_edge(&self, field: &str) -> bool {
        self.document.edges_into(self.index).any(|edge| edge.field == field)
    }

    fn value(&self, field: &str) -> &'a Value {
        &self.node.entry(field)["value"]
    }

    /// lfx executes this text, and only its own release's.
    fn code(&mut self) {
        let name = stock_name(self.node.component);
        let cause = match self.value("code").as_str() {
            Some(code) if stock::is_newest(name, code) => return,
            Some(code) if stock::is_stock(name, code) => "is from an older release, which lfx does not run",
            Some(_) => "is modified, or from a release that pult does not know",
            None => "is missing, and lfx needs it",
        };
        self.report(
            Component,
            "code",
            format_args!("{cause}; use the stock {name} of Langflow {}", stock::newest()),
        );
    }

    fn features(&mut self) {
        for (name, field) in self.node.fields() {
            let takes_path = self.node.entry(name)["type"] == "file" || name == "files";
            if takes_path && (field.names_file() || self.has_edge(name)) {
                self.report(Component, name, "names a local file; remove it");
            }
            let is_set_by_pult =
                SESSION_FIELDS.contains(&name) || self.gives_way(name) || name == "model_name";
            if self.has_edge(name) && (is_set_by_pult || name == "code") {
                self.report(Structure, name, "takes no edge in pult; delete the edge");
            }
        }
        if fetchers::has_placeholder_in_header(self.node) {
            let problem = "has a {{NAME}}, which lfx would send as it stands; \
                           remove it, or use only native components";
            self.report(Component, "headers", problem);
        }
        let mode = self.value("mode").as_str().unwrap_or_default();
        let (field, problem) = match self.node.component {
            "APIRequest" if self.value("save_to_file") == true || self.has_edge("save_to_file") => {
                ("save_to_file", "writes a local file; turn it off")
            }
            "Memory" if mode == "Store" => {
                ("mode", "stores messages, which pult does itself; remove the node")
            }
            _ if self.calls == Calls::Knowledge && !mode.contains("Retrieve") => {
                ("mode", "writes to a knowledge base, which only an admin fills; choose Retrieve")
            }
            _ if self.calls == Calls::Knowledge && !is_folder_name(self.value("knowledge_base")) => {
                ("knowledge_base", "is not a plain name; use letters, digits, spaces, '_' and '-'")
            }
            _ => return,
        };
        self.report(Component, field, problem);
    }

    fn gives_way(&self, field: &str) -> bool {
        self.calls != Calls::Nothing && PROVIDER_FIELDS.contains(&field)
    }

    fn variables(&mut self, feeds_fetcher: bool) -> Vec<VariableUse> {
        let mut variables = Vec::new();
        for (name, field) in self.node.fields() {
            if field.is_hidden()
                || self.gives_way(name)
                || SESSION_FIELDS.contains(&name)
                || self.has_edge(name)
            {
                continue;
            }
            let whole = field.names_variable().then(|| field.value());
            for value in whole.into_iter().chain(marked_cells(self.node.entry(name))) {
                match value.as_str().filter(|variable| is_id(&variable.to_lowercase())) {
                    _ if matches!(name, "model" | "model_name" | "mode" | "code") => {
                        self.report(Component, name, "cannot come from a variable; type the value in");
                    }
                    Some(_) if feeds_fetcher => {
                        let problem = "names a variable that can reach API Request or URL, which on lfx \
                                       show it to models and callers; remove it, or use only native components";
                        self.report(Component, name, problem);
                        break;
                    }
                    Some(variable) => variables.push(VariableUse {
                        node: self.node.label.id.to_owned(),
                        field: name.to_owned(),
                        name: variable.to_owned(),
                    }),
                    None => self.report(
                        Structure,
                        name,
                        format_args!("names a variable, which in lower case {ID_RULE}"),
                    ),
                }
            }
        }
        variables
    }

    fn model(&mut self) -> Option<ModelUse> {
        let name = match self.calls {
            Calls::Nothing => return None,
            Calls::Knowledge => Some(KNOWLEDGE_MODEL),
            // The node at the edge's other end names the model.
            _ if self.has_edge("model") => return None,
            Calls::Chat | Calls::Embedding => {
                let overrides = matches!(self.node.component, "LanguageModelComponent" | "EmbeddingModel");
                let typed = self.node.field("model_name").filter(|_| overrides).map(Field::value);
                let chosen = self.value("model");
                typed.into_iter().chain([chosen, &chosen[0]["name"]]).find_map(filled_text)
            }
        };
        if name.is_none() && self.calls == Calls::Embedding {
            self.report(
                Component,
                "model",
                "is empty, and the default model makes no embeddings; choose one",
            );
        }
        Some(ModelUse { node: self.node.label.id.to_owned(), name: name.map(str::to_owned) })
    }
}

/// The cells of a table that name variables: those of a marked column, unless their row says otherwise.
fn marked_cells(table: &Value) -> Vec<&Value> {
    let items = |key| table[key].as_array().into_iter().flatten();
    let columns = items("table_schema").filter(|column| column["load_from_db"] == true);
    // The limit keeps the work linear in the document's size.
    let names = columns.filter_map(|column| column["name"].as_str()).take(MAX_COLUMNS);
    let cells = names.flat_map(|name| {
        let is_marked = move |row: &&Value| match &row["__load_from_db_fields"] {
            Value::Array(marked) => marked.iter().any(|it| it == name),
            marks => marks[name] != false,
        };
        items("value").filter(is_marked).map(move |row| &row[name])
    });
    cells.filter(|cell| !cell.is_null() && *cell != "").collect()
}

fn is_folder_name(value: &Value) -> bool {
    let is_plain = |character: char| character.is_alphanumeric() || " _-".contains(character);
    value.is_null() || value.as_str().is_some_and(|name| name.len() <= 255 && name.chars().all(is_plain))
}
