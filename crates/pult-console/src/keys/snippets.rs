//! Calls that work as they are copied, whatever a name holds.

use serde_json::{Value, json};

const QUESTION: &str = "Say hello in five words.";

/// Only a NUL cannot be quoted, and no name or address holds one.
fn word(text: &str) -> String {
    shlex::try_quote(text).unwrap_or_default().into_owned()
}

fn post(url: &str, secret: &str, body: &Value) -> String {
    let lines = [
        format!("curl {}", word(url)),
        format!("-H {}", word(&format!("Authorization: Bearer {secret}"))),
        "-H 'Content-Type: application/json'".into(),
        format!("-d {}", word(&body.to_string())),
    ];
    lines.join(" \\\n  ")
}

pub fn curl(server: &str, secret: &str, model: &str) -> String {
    let body = json!({"model": model, "messages": [{"role": "user", "content": QUESTION}]});
    post(&format!("{server}/v1/chat/completions"), secret, &body)
}

pub fn python(server: &str, secret: &str, model: &str) -> String {
    // A JSON string is a Python string too.
    let [url, secret, model] = [&format!("{server}/v1"), secret, model].map(|text| json!(text));
    format!(
        r#"from openai import OpenAI

client = OpenAI(
    base_url={url},
    api_key={secret},
)
answer = client.chat.completions.create(
    model={model},
    messages=[{{"role": "user", "content": "{QUESTION}"}}],
)
print(answer.choices[0].message.content)"#
    )
}

pub fn agent_curl(server: &str, secret: &str, agent: &str) -> String {
    post(&format!("{server}/agent-registry/agents/{agent}"), secret, &pult_client::message_request(QUESTION))
}

pub fn environment(server: &str, token: &str) -> String {
    format!("export PULT_URL={}\nexport PULT_TOKEN={}", word(server), word(token))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_a_name_back_as_it_was() {
        for name in ["team/chat", "it's", "$(id)`id`!!", "a\"b\\", "naïve;#*"] {
            let words = shlex::split(&curl("http://host", "cpk_1", name).replace("\\\n", "")).unwrap();
            let body: Value = serde_json::from_str(&words[7]).unwrap();
            assert_eq!((words.len(), &body["model"]), (8, &json!(name)));
        }
    }
}
