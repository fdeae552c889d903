//! What the clients do. Each turn checks its own outcome.

use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context as _, Error, Result, ensure};
use pult_api::API_ROOT;
use reqwest::Method;
use serde_json::{Value, json};

use super::site::{Site, WEBHOOK_SECRET};
use crate::bench::api::Api;
use crate::bench::mock::ANSWER;

const CHAT: &str = "/v1/chat/completions";
const RULE_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Chore {
    pub name: &'static str,
    every_seconds: u64,
    /// Turns count from 1.
    turn: fn(&Site, u32) -> Result<()>,
}

pub const CHORES: &[Chore] = &[
    Chore { name: "20 plain calls", every_seconds: 1, turn: plain_calls },
    Chore { name: "A stream", every_seconds: 1, turn: stream },
    Chore { name: "A hang-up within a stream", every_seconds: 1, turn: hang_up },
    Chore { name: "A 500, a failover and a broken stream", every_seconds: 1, turn: upstream_faults },
    Chore { name: "A key created, rotated and revoked", every_seconds: 3, turn: key_life },
    Chore { name: "A call to each of two agents", every_seconds: 1, turn: agent_calls },
    Chore {
        name: "An agent published again",
        every_seconds: 20,
        turn: |site, turn| site.publish("changing", turn),
    },
    Chore { name: "A job", every_seconds: 5, turn: job },
    Chore { name: "An event whose rule revokes a key", every_seconds: 5, turn: leak },
    Chore { name: "A managed run of three activities", every_seconds: 15, turn: run },
    Chore { name: "A blob pushed, pulled and deleted", every_seconds: 10, turn: blob },
    Chore { name: "A watch that sees a change and hangs up", every_seconds: 5, turn: watch },
    Chore { name: "The console's overview and another page", every_seconds: 3, turn: console },
];

#[derive(Default)]
pub struct Tally {
    pub turns: u32,
    pub errors: Vec<Error>,
}

impl Chore {
    pub fn repeat(&self, site: &Site, until: Instant) -> Tally {
        let mut tally = Tally::default();
        while Instant::now() < until {
            // With some jitter, so that the samples do not always meet it at the same point.
            let pause = Duration::from_secs(self.every_seconds).mul_f64(0.5 + fastrand::f64());
            let next = until.min(Instant::now() + pause);
            tally.turns += 1;
            tally.errors.extend((self.turn)(site, tally.turns).err());
            thread::sleep(next.saturating_duration_since(Instant::now()));
        }
        tally
    }
}

fn question(model: &str, stream: bool) -> Value {
    json!({"model": model, "stream": stream, "messages": [{"role": "user", "content": "What does the fox do?"}]})
}

fn expect(gateway: &Api, model: &str, stream: bool, status: u16, part: &str) -> Result<()> {
    let (found, text) = gateway.exchange(CHAT, Some(&question(model, stream)), |_| Ok(false))?;
    ensure!(
        found == status && text.contains(part),
        "{model} answered {found}, not {status} with {part}: {text:.300}"
    );
    Ok(())
}

fn plain_calls(site: &Site, turn: u32) -> Result<()> {
    // The server has a gateway too.
    let gateway = Api::new(if turn.is_multiple_of(4) { site.server } else { site.gateway }, &site.key)?;
    (0..20).try_for_each(|_| expect(&gateway, "plain", false, 200, ANSWER))
}

fn stream(site: &Site, _: u32) -> Result<()> {
    expect(&Api::new(site.gateway, &site.key)?, "paced", true, 200, "data: [DONE]")
}

/// The tier's limit on concurrent calls makes others fail if these are not released.
fn hang_up(site: &Site, _: u32) -> Result<()> {
    let (gateway, has_begun) = (Api::new(site.gateway, &site.key)?, |text: &str| text.contains(" word"));
    let (status, text) = gateway.exchange(CHAT, Some(&question("held", true)), |text| Ok(has_begun(text)))?;
    ensure!(has_begun(&text), "the stream did not begin: {status} {text:.300}");
    Ok(())
}

fn upstream_faults(site: &Site, _: u32) -> Result<()> {
    let gateway = Api::new(site.gateway, &site.key)?;
    expect(&gateway, "failing", false, 502, r#""error""#)?;
    expect(&gateway, "failover", false, 200, ANSWER)?;
    expect(&gateway, "breaking", true, 200, r#""error""#)
}

fn create_key(admin: &Api, id: &str) -> Result<String> {
    let owner = json!({"type": "service", "id": "soak"});
    let key = json!({
        "id": id, "name": id, "labels": {"name": id}, "owner": owner, "tierId": "soak", "modelIds": ["plain"],
    });
    admin.secret("/keys", key)
}

fn try_key(site: &Site, secret: &str, status: u16) -> Result<()> {
    expect(&Api::new(site.gateway, secret)?, "plain", false, status, "")
}

fn key_life(site: &Site, turn: u32) -> Result<()> {
    let (admin, id) = (Api::new(site.server, &site.admin_token)?, format!("rotated-{turn}"));
    let first = create_key(&admin, &id)?;
    try_key(site, &first, 200)?;
    let second = admin.secret(&format!("/keys/{id}:rotate"), json!({"graceSeconds": 0}))?;
    try_key(site, &first, 401)?;
    try_key(site, &second, 200)?;
    admin.send(Method::POST, &format!("/keys/{id}:revoke"), Some(json!({})))?;
    try_key(site, &second, 401)
}

fn agent_calls(site: &Site, _: u32) -> Result<()> {
    let registry = Api::new(site.registry, &site.key)?;
    for agent in ["steady", "changing"] {
        let answer = registry.call_agent(agent, "What does the fox do?")?;
        ensure!(answer == ANSWER, "{agent} answered {answer}");
    }
    Ok(())
}

fn job(site: &Site, turn: u32) -> Result<()> {
    let script = format!("echo {turn} | tee \"$PULT_ROOT/ran\"");
    site.pult(&["job", "run", "--all", "--", "sh", "-c", &script])?;
    ensure!(fs::read_to_string(site.folder.join("ran"))? == format!("{turn}\n"), "the job has not run");
    Ok(())
}

fn leak(site: &Site, turn: u32) -> Result<()> {
    let secret = create_key(&Api::new(site.server, &site.admin_token)?, &format!("leaked-{turn}"))?;
    let event = json!({"type": "leak", "line": format!("OPENAI_API_KEY={secret}")});
    Api::new(site.server, WEBHOOK_SECRET)?.send(
        Method::POST,
        "/event-sources/scanner/events",
        Some(event),
    )?;
    let sent = Instant::now();
    while let Err(error) = try_key(site, &secret, 401) {
        ensure!(sent.elapsed() < RULE_TIMEOUT, "the leaked key is not revoked: {error:#}");
        thread::sleep(Duration::from_millis(200));
    }
    Ok(())
}

fn run(site: &Site, _: u32) -> Result<()> {
    let output =
        site.pult(&["run", "start", "chain", "--input", r#"{"machine": "soak", "activities": 3}"#])?;
    ensure!(serde_json::from_str::<Value>(&output)?["count"] == 3, "the run gave {output}");
    Ok(())
}

fn blob(site: &Site, turn: u32) -> Result<()> {
    let (content, name) = (format!("{turn:07}\n").repeat(1 << 15), format!("soak@{turn}"));
    fs::write(site.folder.join("blob"), &content)?;
    site.pult(&["artifact", "push", "blob", &name])?;
    ensure!(site.pult(&["artifact", "pull", &name, "-"])? == content, "other bytes came back");
    site.pult(&["artifact", "delete", &name]).map(drop)
}

fn watch(site: &Site, turn: u32) -> Result<()> {
    let (id, mut is_created) = (format!("watched-{turn}"), false);
    let create = || {
        let admin = Api::new(site.server, &site.admin_token)?;
        create_key(&admin, &id)?;
        admin.send(Method::POST, &format!("/keys/{id}:revoke"), Some(json!({})))
    };
    let path = format!("{API_ROOT}/keys?watch=true&labels=name={id}");
    let (status, text) = Api::new(site.server, &site.admin_token)?.exchange(&path, None, |text| {
        // The first bytes end the listing, which is empty.
        if !std::mem::replace(&mut is_created, true) {
            create()?;
        }
        Ok(text.contains(&id))
    })?;
    ensure!(status == 200 && text.contains(&id), "the watch saw no change: {status} {text:.300}");
    Ok(())
}

/// Goes round the pages of the menu.
fn console(site: &Site, turn: u32) -> Result<()> {
    let browser = Api::new(site.server, &site.admin_token)?;
    let overview = browser.console_page("/", &site.console_session)?;
    let (menu, _) = overview.split_once("<main").context("the overview is empty")?;
    let links = menu.split("href=\"").filter_map(|after| after.split('"').next());
    let mut pages = links.filter(|link| link.starts_with("/console/") && !link.contains(['.', '?'])).cycle();
    let page = pages.nth(turn as usize).context("the menu has no links")?;
    ensure!(browser.console_page(page, &site.console_session)?.contains("<main"), "{page} is empty");
    Ok(())
}
