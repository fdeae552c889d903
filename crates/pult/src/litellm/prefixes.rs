//! The providers of LiteLLM that one of pult's adapters can serve.

use pult_api::snapshot::Adapter;
use serde_json::Value;

pub struct Prefix {
    pub name: &'static str,
    /// Where calls go without `api_base`. Empty where the server is always the user's own.
    pub address: &'static str,
    /// `STEM_API_KEY` and `STEM_API_BASE` stand in for `api_key` and `api_base`.
    stem: &'static str,
}

const fn prefix(name: &'static str, stem: &'static str, address: &'static str) -> Prefix {
    Prefix { name, address, stem }
}

const ALL: &[Prefix] = &[
    prefix("anthropic", "ANTHROPIC", "https://api.anthropic.com"),
    prefix("azure", "AZURE", ""),
    prefix("cerebras", "CEREBRAS", "https://api.cerebras.ai/v1"),
    prefix("custom_openai", "OPENAI", ""),
    prefix("dashscope", "DASHSCOPE", "https://dashscope.aliyuncs.com/compatible-mode/v1"),
    prefix("deepinfra", "DEEPINFRA", "https://api.deepinfra.com/v1/openai"),
    prefix("deepseek", "DEEPSEEK", "https://api.deepseek.com/beta"),
    prefix("fireworks_ai", "FIREWORKS", "https://api.fireworks.ai/inference/v1"),
    prefix("gemini", "GEMINI", "https://generativelanguage.googleapis.com/v1beta/openai"),
    prefix("groq", "GROQ", "https://api.groq.com/openai/v1"),
    prefix("hosted_vllm", "HOSTED_VLLM", ""),
    prefix("litellm_proxy", "LITELLM_PROXY", ""),
    prefix("llamafile", "LLAMAFILE", "http://127.0.0.1:8080/v1"),
    prefix("lm_studio", "LM_STUDIO", ""),
    prefix("mistral", "MISTRAL", "https://api.mistral.ai/v1"),
    prefix("moonshot", "MOONSHOT", "https://api.moonshot.ai/v1"),
    prefix("nebius", "NEBIUS", "https://api.studio.nebius.ai/v1"),
    prefix("nvidia_nim", "NVIDIA_NIM", "https://integrate.api.nvidia.com/v1"),
    prefix("ollama", "OLLAMA", "http://localhost:11434"),
    prefix("ollama_chat", "OLLAMA", "http://localhost:11434"),
    prefix("openai", "OPENAI", "https://api.openai.com/v1"),
    prefix("openai_like", "OPENAI_LIKE", ""),
    prefix("openrouter", "OPENROUTER", "https://openrouter.ai/api/v1"),
    prefix("sambanova", "SAMBANOVA", "https://api.sambanova.ai/v1"),
    prefix("text-completion-openai", "OPENAI", "https://api.openai.com/v1"),
    prefix("together_ai", "TOGETHER_AI", "https://api.together.ai/v1"),
    prefix("xai", "XAI", "https://api.x.ai/v1"),
];

const OPENAI_FAMILIES: [&str; 9] =
    ["gpt-", "chatgpt-", "o1", "o3", "o4", "text-embedding-", "whisper-", "tts-", "dall-e-"];

/// Narrower, since these open a model to keys: `gpt-oss-120b` is none of OpenAI's to LiteLLM.
const KNOWN_FAMILIES: [(&str, &[&str]); 2] = [
    (
        "openai",
        &["gpt-3.5-", "gpt-4", "gpt-5", "o1", "o3", "o4-mini", "text-embedding-3-", "text-embedding-ada-"],
    ),
    ("anthropic", &["claude-3", "claude-haiku-", "claude-opus-", "claude-sonnet-"]),
];

/// The provider that LiteLLM takes a bare name to be of. It asks its price list; without that, a
/// name must look like the provider's, and be what a deployment is really called.
pub fn provider_of(name: &str, prices: &Value, is_upstream: bool) -> Option<&'static str> {
    let is_its = |(provider, families): &(&str, &[&str])| match prices {
        Value::Null => is_upstream && families.iter().any(|family| name.starts_with(family)),
        _ => prices[name]["litellm_provider"] == *provider,
    };
    KNOWN_FAMILIES.into_iter().find(is_its).map(|(provider, _)| provider).filter(|_| !name.contains('/'))
}

impl Prefix {
    /// The provider, and its own name for the model.
    pub fn split<'a>(model: &'a str, named: Option<&str>) -> Result<(&'static Self, &'a str), String> {
        let (name, id) = match (named, model.split_once('/')) {
            (Some(named), Some((name, id))) if name == named => (name, id),
            (Some(named), _) => (named, model),
            (None, Some(parts)) => parts,
            _ if model.starts_with("claude-") => ("anthropic", model),
            _ if OPENAI_FAMILIES.iter().any(|family| model.starts_with(family)) => ("openai", model),
            _ => return Err("its model names no provider; write it as openai/NAME or the like".into()),
        };
        let known = ALL.iter().find(|prefix| prefix.name == name);
        Ok((known.ok_or_else(|| format!("pult has no adapter for the provider {name}"))?, id))
    }

    pub fn adapter(&self) -> Adapter {
        match self.name {
            "anthropic" => Adapter::Anthropic,
            "azure" => Adapter::AzureOpenai,
            _ => Adapter::Openai,
        }
    }

    /// The usual one comes first.
    pub fn key_variables(&self) -> Vec<String> {
        let others: &[&str] = match self.name {
            "azure" => &["AZURE_OPENAI_API_KEY"],
            "fireworks_ai" => &["FIREWORKS_AI_API_KEY"],
            "gemini" => &["GOOGLE_API_KEY"],
            "together_ai" => &["TOGETHER_API_KEY", "TOGETHERAI_API_KEY"],
            _ => &[],
        };
        [format!("{}_API_KEY", self.stem)].into_iter().chain(others.iter().map(|&it| it.into())).collect()
    }

    pub fn address_variables(&self) -> [String; 2] {
        [format!("{}_BASE_URL", self.stem), format!("{}_API_BASE", self.stem)]
    }
}
