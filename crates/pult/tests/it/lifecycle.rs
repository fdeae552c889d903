//! A failure, a cancel and a `kill -9` at every phase of every command, while callers go on calling.
//!
//! The gateway and the registry run apart, so that the server's death excuses no failed call.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::agents::{PUBLISH_PHASES, UNPUBLISH_PHASES, assert_published, await_state, with_agent};
use crate::harness::{Answer, Api, Process, Server, text, wait_until};

const REVALIDATE_PHASES: [&str; 2] = ["observing_gates", "restoring_route"];
const VERSIONS: [&str; 2] = ["1.0.0", "2.0.0"];

struct Installation {
    server: Server,
    registry: Process,
    _gateway: Process,
}

impl Installation {
    /// With 1.0.0 active.
    fn start() -> Self {
        let mut server = with_agent(&VERSIONS, "");
        let [gateway, registry] = ["gateway", "registry"].map(|role| server.replica(role, role, &[]));
        server.add_arguments(&["--agent-gateway", &gateway.url]);
        let mut installation = Self { server, registry, _gateway: gateway };
        installation.restart("");
        installation.server.done(installation.server.publish(VERSIONS[0]));
        installation
    }

    /// A grant does not wait for a replica that has been silent, so both must be back first.
    fn restart(&mut self, faults: &str) {
        let since = json!(pult_api::time::Time::now());
        self.server.restart(faults);
        let time = |value: &Value| text(value).parse::<pult_api::time::Time>().unwrap();
        wait_until("the replicas to be back", || {
            self.server.items("replicas").iter().all(|it| time(&it["lastContactAt"]) >= time(&since))
        });
    }

    fn keep_calling(&self) -> Callers {
        Callers::start(self.server.at(&self.registry.url))
    }

    fn command(&self, verb: &str, version: &str) -> Value {
        let body = match verb {
            "revalidate" => json!({"trigger": "operator_recovery"}),
            "unpublish" => json!({"reasonCode": "operational"}),
            _ => json!({"version": version}),
        };
        self.server.post(&format!("agents/a:{verb}"), body).is(202)
    }

    fn cancel(&self, job: &Value) -> Answer {
        self.server.post(&format!("operations/{}:cancel", text(&job["operationId"])), json!({}))
    }

    #[track_caller]
    fn expect(&self, job: &Value, state: &str, version: Option<&str>) {
        let outcome = self.server.outcome(job);
        assert_eq!(outcome["state"], state, "{outcome}");
        assert_published(&self.server, version);
    }
}

impl Drop for Installation {
    /// These workloads outlive their server.
    fn drop(&mut self) {
        self.server.process.kill();
        for pid in self.server.workloads().into_iter().filter_map(Pid::from_raw) {
            let _ = kill_process(pid, Signal::KILL);
        }
    }
}

struct Callers {
    stop: Arc<AtomicBool>,
    answered: Arc<AtomicUsize>,
    thread: JoinHandle<()>,
}

impl Callers {
    fn start(api: Api) -> Self {
        let (stop, answered) = (Arc::<AtomicBool>::default(), Arc::<AtomicUsize>::default());
        let (stopped, count) = (Arc::clone(&stop), Arc::clone(&answered));
        let thread = std::thread::spawn(move || {
            while !stopped.load(Ordering::Relaxed) {
                api.assert_agent_answers();
                count.fetch_add(1, Ordering::Relaxed);
                // Only a pace, which leaves the processor to the server.
                std::thread::sleep(Duration::from_millis(25));
            }
        });
        Self { stop, answered, thread }
    }

    fn await_answers(&self, more: usize) {
        let enough = self.answered.load(Ordering::Relaxed) + more;
        wait_until("more answers", || {
            self.thread.is_finished() || self.answered.load(Ordering::Relaxed) >= enough
        });
    }

    fn assert_none_failed(self) {
        self.await_answers(1);
        self.stop.store(true, Ordering::Relaxed);
        self.thread.join().unwrap();
    }
}

fn changing_versions_meets_every_fault(verb: &str) {
    let mut it = Installation::start();
    let (callers, [mut active, mut candidate]) = (it.keep_calling(), VERSIONS);
    for phase in PUBLISH_PHASES {
        let point = format!("agent.{verb}/{phase}/after");
        // The failure comes first, and each later try hangs. Past the point of no return, failures pass.
        let failure = if phase == "completed" { "retry" } else { "fail" };
        it.restart(&format!("{point}=1*return({failure})->hang"));
        let mut job = it.command(verb, candidate);
        if phase != "completed" {
            it.expect(&job, "failed", Some(active));
            job = it.command(verb, candidate);
            it.server.operation_reporting("hanging");
            it.cancel(&job).is(202);
            it.expect(&job, "cancelled", Some(active));
            job = it.command(verb, candidate);
        }
        it.server.operation_reporting("hanging");
        if phase == "completed" {
            it.cancel(&job).is(409);
        }
        it.restart("");
        it.expect(&job, "succeeded", Some(candidate));
        std::mem::swap(&mut active, &mut candidate);
    }
    callers.assert_none_failed();
}

#[test]
fn no_call_fails_whatever_befalls_a_publish() {
    changing_versions_meets_every_fault("publish");
}

#[test]
fn no_call_fails_whatever_befalls_a_rollback() {
    changing_versions_meets_every_fault("rollback");
}

#[test]
fn no_call_fails_whatever_befalls_a_revalidation() {
    let mut it = Installation::start();
    let callers = it.keep_calling();
    for phase in REVALIDATE_PHASES {
        it.restart(&format!("agent.revalidate/{phase}/after=1*return(fail)->hang"));
        it.expect(&it.command("revalidate", ""), "failed", Some(VERSIONS[0]));
        for ending in ["cancelled", "succeeded"] {
            let job = it.command("revalidate", "");
            it.server.operation_reporting("hanging");
            if ending == "cancelled" {
                drop(it.cancel(&job).is(202))
            } else {
                it.restart("")
            }
            it.expect(&job, ending, Some(VERSIONS[0]));
        }
    }
    callers.assert_none_failed();
}

#[test]
fn an_unpublish_goes_through_whatever_befalls_it() {
    let mut it = Installation::start();
    for phase in UNPUBLISH_PHASES {
        it.restart(&format!("agent.unpublish/{phase}/after=1*return(retry)->hang"));
        let job = it.command("unpublish", "");
        it.server.operation_reporting("hanging");
        it.cancel(&job).is(409);
        it.restart("");
        it.expect(&job, "succeeded", None);
        it.server.at(&it.registry.url).ask_agent().is(404);
        it.server.done(it.server.publish(VERSIONS[0]));
    }
}

#[test]
fn workloads_serve_while_the_server_is_away_and_come_back_after_a_reboot() {
    let mut it = Installation::start();
    let (callers, before) = (it.keep_calling(), it.server.workloads());
    it.server.process.terminate();
    callers.await_answers(20);
    it.restart("");
    callers.assert_none_failed();
    assert_eq!(it.server.workloads(), before);

    it.server.process.kill();
    kill_process(Pid::from_raw(before[0]).unwrap(), Signal::KILL).unwrap();
    it.restart("");
    await_state(&it.server, "active");
    assert_published(&it.server, Some(VERSIONS[0]));
    it.server.at(&it.registry.url).assert_agent_answers();
}
