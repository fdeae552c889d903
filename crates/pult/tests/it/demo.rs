//! `pult demo`, on the echo adapter. `e2e/` runs it with a real model.

use std::io::{BufRead as _, BufReader};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::cli::shell::{Run, Shell};

const DEMO: [&str; 5] = ["demo", "--data", "my data", "--listen", "127.0.0.1:0"];

/// A demo that has ended, and keeps serving.
struct Serving {
    process: Child,
    printed: String,
}

impl Serving {
    fn start(shell: &Shell) -> Self {
        let mut process = shell.command(&DEMO).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines().map(Result::unwrap);
        let printed =
            lines.take_while(|line| !line.contains("Ctrl-C stops it")).map(|line| line + "\n").collect();
        Self { process, printed }
    }

    fn stop(mut self) {
        kill_process(Pid::from_child(&self.process), Signal::INT).unwrap();
        assert!(self.process.wait().unwrap().success());
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        // Only a test that has failed gets here with the process alive.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn demo(shell: &Shell, more: &[&str]) -> Run {
    shell.pult(&[&DEMO[..], &["--exit"], more].concat())
}

#[test]
fn it_runs_again_and_its_commands_work_when_pasted() {
    let shell = Shell::new();
    demo(&shell, &[])
        .exits(0)
        .prints("echo adapter")
        .prints("agent demo 1.0.0 is active, with 15 of 15 gates passed")
        .prints("refused with HTTP 401")
        .says("✓ selecting candidate");

    let serving = Serving::start(&shell);
    assert!(serving.printed.contains("agent demo 1.0.1 is active"), "{}", serving.printed);
    let (_, farewell) = serving.printed.split_once("with a new key").unwrap();
    let script: Vec<_> = farewell.lines().filter(|line| line.starts_with("  ")).collect();
    Run::of(Shell::new().prepare(Command::new("sh")).arg("-e"), &script.join("\n"))
        .exits(0)
        .prints("chat.completion")
        .prints("Name three colours.")
        .prints("route_protected")
        .says("is revoked");
    serving.stop();
}

#[test]
fn it_leaves_an_admins_own_things_alone() {
    let shell = Shell::new();
    let apply = |document| shell.pult_reading(&["apply", "-f", "-", "--data", "my data"], document).ok();
    let policy =
        "{kind: AgentPublicationPolicy, desiredState: disabled, tierId: demo, modelIds: [demo-echo]}";
    let serving = Serving::start(&shell);
    apply(policy);
    serving.stop();

    let serving = Serving::start(&shell);
    assert!(serving.printed.contains("your own publication policy is disabled"), "{}", serving.printed);
    assert!(serving.printed.contains("refused with HTTP 401"));
    assert!(apply(policy).contains("unchanged"));
    apply("{kind: Tier, id: demo, labels: {}, requestsPerMinute: 1, tokensPerMinute: 1}");
    serving.stop();

    demo(&shell, &[]).exits(1).says("tiers/demo exists, and the demo did not make it");
}

#[test]
fn a_wrong_upstream_changes_nothing() {
    let shell = Shell::new();
    demo(&shell, &["--upstream", "nonsense"]).exits(1).says("must be a URL");
    // It holds a port without listening, so that connections are refused.
    let silent = tokio::net::TcpSocket::new_v4().unwrap();
    silent.bind(([127, 0, 0, 1], 0).into()).unwrap();
    demo(&shell, &["--upstream", &format!("http://{}", silent.local_addr().unwrap())])
        .exits(1)
        .says("cannot reach the upstream");
    assert!(!shell.folder().join("my data").exists());
}
