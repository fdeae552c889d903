//! What runs on the machine. Its node fetches this same binary, and calls one function in it.

use std::fs::File;
use std::process::Command;
use std::time::Instant;

use pult_sdk::{
    Activity, Context as _, ExposeSecret as _, Result, SecretRef, Value, ensure, json, permanent,
};
use serde::{Deserialize, Serialize};

/// llama.cpp and the model, as they lie on the machine.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Installation {
    program: String,
    pub weights: String,
    #[serde(default)]
    options: Vec<String>,
}

impl Installation {
    /// The node probes the loopback address, so the server must listen there too.
    pub fn command(&self, address: &str, port: u16) -> Vec<String> {
        let host = if address == "127.0.0.1" { address } else { "0.0.0.0" };
        let own = [&self.program, "--model", &self.weights, "--host", host, "--port", &port.to_string()];
        own.into_iter().map(String::from).chain(self.options.iter().cloned()).collect()
    }
}

/// Gives the server's version. No second attempt would bring a missing file, so none is made.
pub async fn inspect(_: Activity, Installation { program, weights, .. }: Installation) -> Result<String> {
    File::open(&weights).with_context(|| format!("cannot read {weights}")).map_err(permanent)?;
    let output = Command::new(&program).arg("--version").output();
    let output = output.with_context(|| format!("cannot run {program}")).map_err(permanent)?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program} failed: {said}");
    Ok(said.lines().find(|line| line.starts_with("version")).unwrap_or("unknown").into())
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Access {
    pub url: String,
    pub model: String,
    /// Only a name. The value is handed to the activity, and reaches neither the history nor the log.
    pub key: SecretRef,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub name: String,
    question: String,
    /// The answer must hold this, in any letter case.
    expect: String,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Outcome {
    name: String,
    answer: String,
    pub passed: bool,
    seconds: f64,
}

/// A wrong answer is a result. Only a call that fails is tried again.
pub async fn ask(here: Activity, (access, case): (Access, Case)) -> Result<Outcome> {
    // reqwest is built without a TLS provider here. It is no error that one is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let messages = json!([{"role": "user", "content": case.question}]);
    let request = reqwest::Client::new()
        .post(format!("{}/chat/completions", access.url))
        .bearer_auth(here.secret(&access.key)?.expose_secret())
        .json(&json!({"model": access.model, "messages": messages, "temperature": 0, "max_tokens": 16}));
    let started = Instant::now();
    let reply: Value = request.send().await?.error_for_status()?.json().await?;
    let answer = reply["choices"][0]["message"]["content"].as_str().context("the reply holds no text")?;
    let passed = answer.to_lowercase().contains(&case.expect.to_lowercase());
    println!("{}: {answer:?}", if passed { "passed" } else { "failed" });
    Ok(Outcome { name: case.name, answer: answer.into(), passed, seconds: started.elapsed().as_secs_f64() })
}
