//! The documents that `apply` and `diff` read, each of which remembers where it was written.

mod batch;
mod credential;
mod parse;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use pult_api::plan::PlanRequest;
use pult_api::problem::Problem;
use secrecy::ExposeSecret as _;
use serde_json::{Map, Value};

pub use self::credential::Credential;
pub use self::parse::foreign_yaml;
use crate::failure::Failure;
use crate::text;

pub struct Manifest {
    pub documents: Vec<Document>,
}

pub struct Document {
    pub fields: Map<String, Value>,
    pub credential: Option<Credential>,
    origin: Origin,
}

/// Where something was written.
#[derive(Default)]
pub struct Origin {
    file: String,
    /// By field, written as the server does: `price.input`, `modelIds[0]`. The document's own is at "".
    lines: HashMap<String, u64>,
}

impl Manifest {
    /// Reads files, folders and `-`.
    pub fn read(paths: &[PathBuf]) -> anyhow::Result<Self> {
        let mut documents = Vec::new();
        for path in paths {
            for file in files_at(path).with_context(|| format!("cannot read {}", path.display()))? {
                for mut document in parse::documents(&text::name(&file), &text::read(&file)?)? {
                    document.refuse_common_slips()?;
                    document.credential = Credential::take(&mut document, &file)?;
                    // A secret's value is a field, which the server checks and compares.
                    if let Some(value) = document.credential.take_if(|_| document.fields["kind"] == "Secret")
                    {
                        document.fields.insert("value".into(), value.resolve()?.expose_secret().into());
                    }
                    documents.push(document);
                }
            }
        }
        if documents.is_empty() {
            let names: Vec<_> = paths.iter().map(|path| text::name(path)).collect();
            let hint = "a document has `kind`, `id` and the kind's fields; a folder's are in *.yaml, *.yml and *.json";
            return Err(Failure::new(format!("found no document in {}", names.join(", "))).hint(hint).into());
        }
        Ok(Self { documents })
    }

    /// The positions of the documents for each plan. Some are in several.
    pub fn batches(&self) -> Vec<Vec<usize>> {
        batch::batches(&self.documents)
    }

    pub fn request(&self, batch: &[usize]) -> PlanRequest {
        PlanRequest { documents: batch.iter().map(|&at| self.documents[at].fields.clone()).collect() }
    }

    /// Restates the refusal of a plan by file and line.
    pub fn explain(&self, batch: &[usize], problem: &Problem) -> Failure {
        let mistakes: Option<Vec<_>> = problem
            .errors
            .iter()
            .map(|error| {
                let (index, field) = error.field.strip_prefix("documents[")?.split_once(']')?;
                let document = self.documents.get(*batch.get(index.parse::<usize>().ok()?)?)?;
                Some(document.mistake(field.trim_start_matches('.'), &error.message))
            })
            .collect();
        match mistakes.as_deref() {
            None | Some([]) => Failure::from(problem),
            Some([only]) => Failure::new(only),
            Some(all) => {
                Failure::new(format!("the documents have {} mistakes", all.len())).details(all.to_vec())
            }
        }
    }
}

impl Origin {
    /// `FILE:LINE` of a field, or of the closest thing around it that was written.
    pub fn place(&self, mut field: &str) -> String {
        while !field.is_empty() && !self.lines.contains_key(field) {
            field = &field[..field.rfind(['.', '[']).unwrap_or(0)];
        }
        self.lines.get(field).map_or_else(|| self.file.clone(), |line| format!("{}:{line}", self.file))
    }
}

impl Document {
    /// One that was generated from what stands at `place`.
    pub fn made_from(place: String, fields: Map<String, Value>) -> Self {
        Self { fields, credential: None, origin: Origin { file: place, lines: HashMap::new() } }
    }

    pub fn place(&self, field: &str) -> String {
        self.origin.place(field)
    }

    /// The server would refuse these too, but cannot know what was meant.
    fn refuse_common_slips(&self) -> Result<(), Failure> {
        let kind = self.fields.get("kind");
        if kind.is_none() && self.fields.get("data").is_some_and(|data| data["nodes"].is_array()) {
            return Err(
                Failure::new(self.mistake("", "this is a flow")).hint("publish it with `pult agent publish`")
            );
        }
        let secret = ["credential", "apiKey", "api_key", "secret"]
            .into_iter()
            .find(|name| self.fields.contains_key(*name));
        match secret.filter(|_| kind.is_some_and(|kind| kind == "Provider")) {
            Some(field) => Err(Failure::new(self.mistake(field, "a secret does not belong in a document"))
                .hint("write `credentialFrom: {env: NAME}` or `credentialFrom: {file: PATH}`")),
            None => Ok(()),
        }
    }

    fn mistake(&self, field: &str, message: &str) -> String {
        let separator = if field.is_empty() { "" } else { ": " };
        format!("{}: {field}{separator}{message}", self.place(field))
    }
}

/// The path itself or, for a folder, the YAML and JSON files in and below it, by name.
fn files_at(path: &Path) -> std::io::Result<Vec<PathBuf>> {
    if text::is_stdin(path) || !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut entries = fs::read_dir(path)?.collect::<Result<Vec<_>, _>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    let mut files = Vec::new();
    for entry in entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")) {
        let path = entry.path();
        let extension = path.extension().unwrap_or_default();
        if entry.file_type()?.is_dir() {
            files.extend(files_at(&path)?);
        } else if ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known)) {
            files.push(path);
        }
    }
    Ok(files)
}
