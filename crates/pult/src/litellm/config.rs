//! `config.yaml` with its includes. A setting that is used is taken out, and what remains is listed.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context as _, ensure};
use serde_json::Value;

use super::Notes;
use crate::manifest::{self, Origin};
use crate::text;

/// How a reason ends if only this environment is to blame.
pub const NOT_SET: &str = "is not set";
const VARIABLE: &str = "os.environ/";

/// A value that knows where it was written. One that is absent is null.
#[derive(Clone, Default)]
pub struct Setting {
    pub value: Value,
    path: String,
    origin: Rc<Origin>,
}

impl Setting {
    pub fn place(&self) -> String {
        format!("{}: {}", self.origin.place(&self.path), self.path)
    }

    fn child(&self, name: &str, value: Value) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        Self { value, path: format!("{}{dot}{name}", self.path), origin: Rc::clone(&self.origin) }
    }

    pub fn take(&mut self, name: &str) -> Self {
        let value = self.value.as_object_mut().and_then(|fields| fields.shift_remove(name));
        self.child(name, value.unwrap_or_default())
    }

    pub fn is_set(&self) -> bool {
        !self.value.is_null()
    }

    pub fn or(self, other: Self) -> Self {
        if self.is_set() { self } else { other }
    }

    /// A list's items. Any other value is a list of one.
    pub fn items(&self) -> Vec<Self> {
        let item = |(index, value): (usize, &Value)| Self {
            value: value.clone(),
            path: format!("{}[{index}]", self.path),
            origin: Rc::clone(&self.origin),
        };
        match &self.value {
            Value::Null => Vec::new(),
            Value::Array(items) => items.iter().enumerate().map(item).collect(),
            _ => vec![self.clone()],
        }
    }

    pub fn entries(&self) -> Vec<(String, Self)> {
        let fields = self.value.as_object().into_iter().flatten();
        fields.map(|(name, value)| (name.clone(), self.child(name, value.clone()))).collect()
    }

    /// As it is written, even if that names a variable.
    pub fn literal(&self) -> Option<String> {
        match &self.value {
            Value::String(text) => Some(text.trim().to_owned()).filter(|text| !text.is_empty()),
            Value::Number(number) => Some(number.to_string()),
            _ => None,
        }
    }

    pub fn literals(&self) -> Vec<String> {
        self.items().iter().filter_map(Self::literal).collect()
    }

    pub fn variable(&self) -> Option<&str> {
        self.value.as_str()?.trim().strip_prefix(VARIABLE)
    }

    /// In any of YAML 1.1's spellings.
    pub fn flag(&self) -> Option<bool> {
        self.value.as_bool().or_else(|| match self.literal()?.to_lowercase().as_str() {
            "true" | "yes" | "on" => Some(true),
            "false" | "no" | "off" => Some(false),
            _ => None,
        })
    }

    /// Lists the fields that nothing has taken, on one line.
    pub fn list_rest(&self, reason: &str, notes: &mut Notes) {
        let names: Vec<_> = self.entries().into_iter().filter(|(_, it)| it.is_set()).map(|it| it.0).collect();
        if !names.is_empty() {
            notes.add(&self.place(), format!("{}: not carried over: {reason}", names.join(", ")));
        }
    }
}

#[derive(Default)]
pub struct Variables {
    pub of_process: HashMap<String, String>,
    /// `environment_variables`, which win.
    pub of_config: HashMap<String, String>,
}

impl Variables {
    pub fn get(&self, name: &str) -> Option<String> {
        let value = self.of_config.get(name).or_else(|| self.of_process.get(name))?.trim();
        (!value.is_empty()).then(|| value.into())
    }

    /// Fails if it names a variable that is not set.
    pub fn text(&self, setting: &Setting) -> Result<Option<String>, String> {
        let Some(name) = setting.variable() else { return Ok(setting.literal()) };
        self.get(name).map(Some).ok_or_else(|| format!("the variable {name} {NOT_SET}"))
    }

    pub fn number(&self, setting: &Setting, notes: &mut Notes) -> Option<f64> {
        let number = self.text(setting).and_then(|text| {
            let number = text.and_then(|text| text.replace('_', "").parse::<f64>().ok());
            number.filter(|it| it.is_finite() && *it >= 0.0).ok_or("expected a number of 0 or more".into())
        });
        if let (Err(reason), true) = (&number, setting.is_set()) {
            notes.add(&setting.place(), format!("not carried over: {reason}"));
        }
        number.ok()
    }
}

#[derive(Default)]
pub struct Config {
    /// By top-level name, each with a part for every file that added to it.
    sections: Vec<(String, Vec<Setting>)>,
    pub variables: Variables,
}

impl Config {
    pub fn read(path: &Path, variables: HashMap<String, String>, notes: &mut Notes) -> anyhow::Result<Self> {
        let mut config = Self::default();
        config.include(path, &mut HashSet::new())?;
        let is_config = |name: &str| name == "model_list" || name.ends_with("_settings");
        ensure!(
            config.sections.iter().any(|(name, _)| is_config(name)),
            "{} is no config of LiteLLM: it has no model_list",
            text::name(path)
        );
        config.variables.of_process = variables;
        for (name, setting) in config.section("environment_variables").entries() {
            match config.variables.text(&setting) {
                Ok(value) => config.variables.of_config.extend(value.map(|value| (name, value))),
                Err(reason) => notes.add(&setting.place(), reason),
            }
        }
        Ok(config)
    }

    fn include(&mut self, path: &Path, seen: &mut HashSet<PathBuf>) -> anyhow::Result<()> {
        if !seen.insert(path.canonicalize().unwrap_or_else(|_| path.into())) {
            return Ok(());
        }
        let (value, origin) = manifest::foreign_yaml(&text::name(path), &text::read(path)?)?;
        ensure!(value.is_object() || value.is_null(), "{}: expected settings by name", origin.place(""));
        let mut root = Setting { value, path: String::new(), origin: Rc::new(origin) };
        let includes = root.take("include");
        for (name, setting) in root.entries() {
            match self.sections.iter_mut().find(|(known, _)| *known == name) {
                Some((_, parts)) if setting.value.is_array() => parts.push(setting),
                Some((_, parts)) => *parts = vec![setting],
                None => self.sections.push((name, vec![setting])),
            }
        }
        for include in includes.items() {
            let name = include.literal().with_context(|| format!("{}: expected a file", include.place()))?;
            let included = path.parent().unwrap_or(Path::new("")).join(name);
            self.include(&included, seen).with_context(|| include.place())?;
        }
        Ok(())
    }

    fn parts(&mut self, name: &str) -> Vec<Setting> {
        self.sections.extract_if(.., |(known, _)| known == name).flat_map(|(_, parts)| parts).collect()
    }

    pub fn section(&mut self, name: &str) -> Setting {
        self.parts(name).pop().unwrap_or_default()
    }

    pub fn list(&mut self, name: &str) -> Vec<Setting> {
        self.parts(name).iter().flat_map(Setting::items).collect()
    }

    pub fn list_rest(&self, notes: &mut Notes) {
        for setting in self.sections.iter().flat_map(|(_, parts)| parts) {
            notes.add(
                &setting.place(),
                "not carried over: pult has no such section (its anchors were followed)",
            );
        }
    }
}
