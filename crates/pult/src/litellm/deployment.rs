//! One entry of `model_list`: a model at a provider.

use std::collections::HashMap;

use pult_api::selector::is_id;
use pult_api::snapshot::Adapter;
use reqwest::Url;
use serde_json::{Map, Value};

use super::Notes;
use super::config::{NOT_SET, Setting, Variables};
use super::prefixes::Prefix;

const AZURE_VERSION: &str = "2025-02-01-preview";
const PRICES: [(&str, &str); 4] = [
    ("input", "input_cost_per_token"),
    ("output", "output_cost_per_token"),
    ("cachedInput", "cache_read_input_token_cost"),
    ("cacheWriteInput", "cache_creation_input_token_cost"),
];

#[derive(Clone, PartialEq)]
pub enum Credential {
    None,
    Variable(String),
    Literal(String),
}

/// Deployments that agree on this share a provider.
#[derive(Clone, PartialEq)]
pub struct Connection {
    pub adapter: Adapter,
    pub endpoint: Url,
    pub api_version: Option<String>,
    pub credential: Credential,
    pub timeout: Option<f64>,
}

pub struct Deployment {
    pub place: String,
    pub connection: Connection,
    pub upstream: String,
    /// It is a public service, and not a server of the user's own.
    pub is_hosted: bool,
    pub price: Option<Map<String, Value>>,
    pub max_tokens: Option<u64>,
    pub access_groups: Vec<String>,
    /// `weight`, `rpm` and `tpm`: the first that any deployment of a name has divides its calls.
    pub shares: [Option<f64>; 3],
    pub order: Option<f64>,
    pub retries: Option<f64>,
}

pub struct Context<'a> {
    pub variables: &'a Variables,
    /// The `credential_values` of `credential_list`, by name.
    pub credentials: HashMap<String, Setting>,
    /// LiteLLM's price list, or null.
    pub prices: Value,
}

impl Context<'_> {
    /// `matched` fills the stars of a wildcard's model. An error says why the entry is left out.
    pub fn deployment(
        &self,
        mut entry: Setting,
        matched: &[&str],
        notes: &mut Notes,
    ) -> Result<Deployment, String> {
        let (mut params, mut info) = (entry.take("litellm_params"), entry.take("model_info"));
        let model = self.variables.text(&params.take("model"))?.ok_or("it has no litellm_params.model")?;
        let model = matched.iter().fold(model, |model, text| model.replacen('*', text, 1));
        if info.take("team_id").is_set() {
            return Err("it belongs to one team, and a name means the same to every key of pult".into());
        }
        if info.take("blocked").flag() == Some(true) {
            return Err("it is blocked".into());
        }
        if params.take("guardrails").is_set() {
            return Err("it has guardrails, which pult does not run".into());
        }
        let (prefix, upstream) =
            Prefix::split(&model, params.take("custom_llm_provider").literal().as_deref())?;
        if !(1..=256).contains(&upstream.chars().count())
            || upstream.contains(|c: char| c == '*' || c.is_control())
        {
            return Err("its model is no name that can be sent to a provider".into());
        }
        let connection = self.connection(prefix, &mut params, notes)?;
        let is_default = Url::parse(prefix.address).is_ok_and(|it| it.host() == connection.endpoint.host());
        let names = [
            info.take("base_model").literal(),
            Some(format!("{}/{upstream}", prefix.name)),
            Some(upstream.into()),
        ];
        let listed = names.iter().flatten().find_map(|name| self.prices.get(name));
        let price = self.price([&mut params, &mut info], listed, notes);
        let mut number = |name| self.variables.number(&params.take(name), notes);
        let (shares, order, retries) =
            (["weight", "rpm", "tpm"].map(&mut number), number("order"), number("num_retries"));
        let max_tokens = (connection.adapter == Adapter::Anthropic).then(|| number("max_tokens")).flatten();
        let deployment = Deployment {
            place: entry.place(),
            upstream: upstream.into(),
            is_hosted: prefix.name == "azure" || is_default && prefix.address.starts_with("https:"),
            connection,
            price,
            max_tokens: max_tokens.map(|tokens| tokens as u64).filter(|tokens| *tokens > 0),
            access_groups: info.take("access_groups").literals(),
            shares,
            order,
            retries,
        };
        if shares[1..].iter().any(Option::is_some) {
            notes.add(
                &params.place(),
                "rpm, tpm: no cap in pult, which limits keys; they only weigh deployments",
            );
        }
        params.list_rest("pult forwards a request as the caller wrote it", notes);
        info.list_rest("pult keeps no description of a model", notes);
        entry.list_rest("a model of pult has no such setting", notes);
        Ok(deployment)
    }

    fn connection(
        &self,
        prefix: &Prefix,
        params: &mut Setting,
        notes: &mut Notes,
    ) -> Result<Connection, String> {
        let mut stored = match params.take("litellm_credential_name").literal() {
            None => Setting::default(),
            Some(name) => self.credentials.get(&name).cloned().ok_or_else(|| {
                format!("its credential {name} is in LiteLLM's database; add it to credential_list, with its api_base and api_key")
            })?,
        };
        let timeout = self.variables.number(&params.take("timeout"), notes);
        let mut take = |name| params.take(name).or(stored.take(name));
        let written = self.variables.text(&take("api_base").or(take("base_url")))?;
        let address =
            written.or_else(|| prefix.address_variables().iter().find_map(|it| self.variables.get(it)));
        if prefix.name == "gemini" && address.is_some() {
            return Err("its api_base speaks Gemini's own protocol, for which pult has no adapter".into());
        }
        if address.is_none() && prefix.address.is_empty() {
            let [_, variable] = prefix.address_variables();
            return Err(format!("it has no api_base, and the variable {variable} {NOT_SET}"));
        }
        let mut endpoint = Url::parse(address.as_deref().unwrap_or(prefix.address))
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or("its api_base is no URL that starts with http:// or https://")?;
        let mut api_version = None;
        if prefix.adapter() == Adapter::AzureOpenai {
            let in_query =
                endpoint.query_pairs().find(|(name, _)| name == "api-version").map(|it| it.1.into());
            let version = self.variables.text(&take("api_version"))?.or(in_query);
            let version =
                version.or_else(|| self.variables.get("AZURE_API_VERSION")).unwrap_or(AZURE_VERSION.into());
            if !is_id(&version) {
                return Err("its api_version is no version such as 2024-10-21".into());
            }
            api_version = Some(version).filter(|it| !["v1", "latest", "preview"].contains(&it.as_str()));
            endpoint.set_query(None);
        }
        if !endpoint.username().is_empty()
            || endpoint.password().or(endpoint.query()).or(endpoint.fragment()).is_some()
        {
            return Err("its api_base holds a user, a password or a query, which pult does not send".into());
        }
        endpoint.set_path(&base_path(prefix, endpoint.path()));
        let credential = self.credential(prefix, &take("api_key"), address.is_none());
        stored.list_rest("pult sends a provider only its API key", notes);
        Ok(Connection { adapter: prefix.adapter(), endpoint, api_version, credential, timeout })
    }

    fn credential(&self, prefix: &Prefix, written: &Setting, has_default_address: bool) -> Credential {
        let usual = prefix.key_variables();
        let needs_one = prefix.name == "azure" || has_default_address && prefix.address.starts_with("https:");
        let implied = usual.iter().find(|name| self.variables.get(name).is_some());
        let implied = implied.or(usual.first().filter(|_| needs_one)).map(String::as_str);
        let variable = match (written.variable(), written.literal(), implied) {
            (Some(name), ..) | (None, None, Some(name)) => name,
            (None, Some(secret), _) => return Credential::Literal(secret),
            (None, None, None) => return Credential::None,
        };
        match self.variables.of_config.get(variable) {
            Some(secret) => Credential::Literal(secret.clone()),
            None => Credential::Variable(variable.into()),
        }
    }

    /// For a million tokens, to the six decimals that pult keeps.
    fn price(
        &self,
        [params, info]: [&mut Setting; 2],
        listed: Option<&Value>,
        notes: &mut Notes,
    ) -> Option<Map<String, Value>> {
        let mut price = Map::new();
        for (ours, theirs) in PRICES {
            let written = self.variables.number(&params.take(theirs).or(info.take(theirs)), notes);
            let cost = written.or_else(|| listed?.get(theirs)?.as_f64());
            price.extend(cost.map(|cost| (ours.into(), ((cost * 1e12).round() / 1e6).into())));
        }
        (!price.is_empty()).then(|| {
            for required in ["input", "output"] {
                price.entry(required).or_insert(0.into());
            }
            price
        })
    }
}

fn base_path(prefix: &Prefix, path: &str) -> String {
    let path = path.trim_end_matches('/');
    let routes = ["/chat/completions", "/completions", "/embeddings", "/messages"];
    let path = routes.iter().find_map(|route| path.strip_suffix(route)).unwrap_or(path);
    let lacks_version = prefix.name.starts_with("ollama") && !path.ends_with("/v1");
    if lacks_version { format!("{path}/v1") } else { path.into() }
}
