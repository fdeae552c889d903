//! From the model to each machine's files.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use pult_api::fleet::files::{File, LARGEST_SET, MOST_FILES};
use pult_api::resource::{Labels, Phase};
use pult_store::Filter;
use serde::Deserialize as _;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::ConfigRule;
use crate::error::{Error, Result};
use crate::fleet::machines::{self, Description};
use crate::model::{Kind as _, Typed, typed};
use crate::plane::Plane;
use crate::template::{self, Template, Value};

/// For all the machines together. Equal texts count once.
const MOST_BYTES: usize = 256 << 20;
const LONGEST: Duration = Duration::from_secs(60);

pub struct Rendering {
    /// In the order asked for: its files, or why it has none.
    pub machines: Vec<Result<Vec<Rendered>, String>>,
    /// Changes when any rule does that went into it.
    pub rules_digest: String,
}

pub struct Rendered {
    rule: Arc<Typed<ConfigRule>>,
    content: Arc<str>,
}

impl Rendered {
    pub fn path(&self) -> &str {
        &self.rule.spec.path
    }

    pub fn content(&self) -> &str {
        &self.content
    }

    pub fn file(&self) -> File {
        let spec = &self.rule.spec;
        File {
            rule: self.rule.address.id.clone(),
            path: spec.path.clone(),
            content: self.content.to_string(),
            mode: spec.mode_bits().unwrap_or(0o600),
            check: spec.check.clone(),
            reload: spec.reload.clone(),
            timeout_seconds: spec.timeout_seconds,
        }
    }
}

/// Everything comes from one reading of the store.
pub async fn render(plane: &Plane, machine_ids: &[String]) -> Result<Rendering> {
    // Each rendering holds the whole model in memory.
    static TURNS: Semaphore = Semaphore::const_new(4);
    let _turn = TURNS.acquire().await.map_err(Error::internal)?;
    let mut reader = plane.store.read().await?;
    let description = machines::describe(&mut reader).await?;
    let mut records =
        reader.list(&Filter::collection(ConfigRule::ABOUT.collection), None, usize::MAX).await?;
    drop(reader);
    records.retain(|record| matches!(record.phase, Phase::Creating | Phase::Ready));
    let rules = records.iter().map(typed::<ConfigRule>).collect::<Result<Vec<_>>>()?;

    let (ids, abandoned) = (machine_ids.to_vec(), CancellationToken::new());
    let _abandon = abandoned.clone().drop_guard();
    let machines = template::apart(move || {
        let mut renderer = Renderer::new(&description, rules, abandoned);
        ids.iter().map(|id| renderer.machine(id)).collect::<Result<Vec<_>>>()
    });
    let machines = machines.await??;
    let used: HashSet<_> = machines.iter().flatten().flatten().map(|file| &file.rule.address.id).collect();
    let used = records.iter().filter(|record| used.contains(&record.address.id));
    let specs: Vec<_> = used.map(|record| (&record.address.id, &record.spec)).collect();
    Ok(Rendering { rules_digest: plane.vault.digest(&serde_json::to_vec(&specs)?), machines })
}

struct Renderer {
    rules: Vec<Prepared>,
    by_id: HashMap<String, (Labels, Value)>,
    /// The variables that are the same for every render.
    shared: [(&'static str, Value); 4],
    texts: HashSet<Arc<str>>,
    bytes: usize,
    began: Instant,
    abandoned: CancellationToken,
}

struct Prepared {
    rule: Arc<Typed<ConfigRule>>,
    template: Result<Template, String>,
    settings: Value,
    /// A template that does not read `machine`, such as that of `/etc/hosts`, is rendered once.
    for_all: Option<Result<Arc<str>, String>>,
}

impl Renderer {
    fn new(description: &Description, rules: Vec<Typed<ConfigRule>>, abandoned: CancellationToken) -> Self {
        let machines: Vec<_> = description.machines.iter().map(template::value).collect();
        let by_id = description.machines.iter().zip(&machines).map(|(machine, value)| {
            let labels = Labels::deserialize(&machine["labels"]).unwrap_or_default();
            (machine["id"].as_str().unwrap_or_default().to_owned(), (labels, value.clone()))
        });
        let prepare = |rule: Typed<ConfigRule>| Prepared {
            template: rule.spec.compile(description.machines.len()).map_err(|error| error.to_string()),
            settings: template::value(&rule.spec.settings),
            for_all: None,
            rule: Arc::new(rule),
        };
        Self {
            rules: rules.into_iter().map(prepare).collect(),
            by_id: by_id.collect(),
            shared: [
                ("machines", Value::from(machines)),
                ("networks", template::value(&description.networks)),
                ("columns", template::value(&description.columns)),
                ("environment", template::value(&description.environment)),
            ],
            texts: HashSet::new(),
            bytes: 0,
            began: Instant::now(),
            abandoned,
        }
    }

    /// The outer error ends the whole rendering.
    fn machine(&mut self, id: &str) -> Result<Result<Vec<Rendered>, String>> {
        let Some((labels, machine)) = self.by_id.get(id).cloned() else {
            return Ok(Err("it has been deleted".into()));
        };
        let (mut files, mut bytes) = (Vec::<Rendered>::new(), 0);
        for index in 0..self.rules.len() {
            let rule = Arc::clone(&self.rules[index].rule);
            if !rule.spec.selector.matches(&labels) {
                continue;
            }
            self.check_effort()?;
            let (name, path) = (&rule.address.id, &rule.spec.path);
            if let Some(other) = files.iter().find(|other| other.path() == path) {
                return Ok(Err(format!("rules {} and {name} both write {path}", other.rule.address.id)));
            }
            let content = match self.text(index, &machine) {
                Ok(content) => content,
                Err(error) => return Ok(Err(format!("rule {name}, {error}"))),
            };
            bytes += content.len();
            files.push(Rendered { rule, content });
            if files.len() > MOST_FILES || bytes > LARGEST_SET {
                let limits = format!("{MOST_FILES} files or {} MiB", LARGEST_SET >> 20);
                return Ok(Err(format!("its rules make more than {limits}")));
            }
        }
        Ok(Ok(files))
    }

    fn text(&mut self, rule: usize, machine: &Value) -> Result<Arc<str>, String> {
        let prepared = &mut self.rules[rule];
        if let Some(text) = &prepared.for_all {
            return text.clone();
        }
        let template = prepared.template.as_ref()?;
        let mut variables: Vec<_> = self.shared.iter().map(|(name, value)| (*name, value)).collect();
        variables.extend([("machine", machine), ("settings", &prepared.settings)]);
        let text = template.render(&variables).map_err(|error| error.to_string()).map(|text| {
            self.texts.get(text.as_str()).cloned().unwrap_or_else(|| {
                let text = Arc::from(text);
                self.bytes += str::len(&text);
                self.texts.insert(Arc::clone(&text));
                text
            })
        });
        if !template.reads("machine") {
            prepared.for_all = Some(text.clone());
        }
        text
    }

    fn check_effort(&self) -> Result<()> {
        if self.bytes <= MOST_BYTES && self.began.elapsed() <= LONGEST && !self.abandoned.is_cancelled() {
            return Ok(());
        }
        let limits = format!("{} MiB or {} s", MOST_BYTES >> 20, LONGEST.as_secs());
        Err(Error::conflict(
            "render_failed",
            format!("rendering takes more than {limits}; choose fewer machines"),
        ))
    }
}
