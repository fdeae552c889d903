use std::fs;

use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use super::*;

fn work() -> (TempDir, Work) {
    let folder = tempfile::tempdir().unwrap();
    let work = Work {
        id: pult_api::secret::random_id("unit"),
        folder: folder.path().into(),
        data: folder.path().into(),
        root: None,
        stop: CancellationToken::new(),
        is_resumed: false,
        blobs: Default::default(),
    };
    (folder, work)
}

fn shell(script: &str) -> RunOrder {
    RunOrder::command(["sh", "-c", script])
}

fn output(work: &Work) -> String {
    fs::read_to_string(work.output_file()).unwrap_or_default()
}

async fn printed(work: &Work, text: &str) {
    let wait = async {
        while !output(work).contains(text) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), wait).await.unwrap();
}

/// A daemon that ends once the job has printed the text.
async fn abandon_at(order: &RunOrder, work: Work, text: &str) -> Work {
    tokio::select! {
        biased;
        () = printed(&work, text) => {}
        outcome = perform(order, &work) => panic!("{outcome:?}"),
    }
    Work { is_resumed: true, ..work }
}

fn ran(outcome: Outcome) -> RunOutcome {
    let Outcome::Run(outcome) = outcome else { panic!("{outcome:?}") };
    outcome
}

fn is_running(id: &str) -> bool {
    fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[tokio::test]
async fn arguments_stay_arguments_and_a_missing_program_is_named() {
    let (_folder, literal) = work();
    let order = RunOrder::command(["printf", "%s|", "$(id)", "a b", "*"]);
    assert_eq!(ran(perform(&order, &literal).await), RunOutcome::Exited { code: 0 });
    assert_eq!(output(&literal), "$(id)|a b|*|");

    let (_folder, missing) = work();
    assert_eq!(
        ran(perform(&RunOrder::command(["exit", "0"]), &missing).await),
        RunOutcome::Exited { code: 127 }
    );
    assert!(output(&missing).contains("exit: not found"), "{}", output(&missing));
}

#[tokio::test]
async fn a_later_daemon_takes_the_job_up_without_starting_it_again() {
    let (_folder, work) = work();
    let order = shell("echo once; until [ -e go ]; do sleep 0.02; done; exit 7");
    let work = abandon_at(&order, work, "once").await;
    fs::write(work.folder.join("work/go"), "").unwrap();
    assert_eq!(ran(perform(&order, &work).await), RunOutcome::Exited { code: 7 });
    assert_eq!(output(&work), "once\n");
}

#[tokio::test]
async fn a_job_that_may_have_started_is_never_started_by_a_later_daemon() {
    let (_folder, work) = work();
    let work = Work { is_resumed: true, ..work };
    assert!(matches!(perform(&shell("echo ran"), &work).await, Outcome::Lost { .. }));
    assert_eq!(output(&work), "");
}

#[tokio::test]
async fn a_stop_ends_what_ignores_signals_and_what_has_left_the_group_or_the_environment() {
    let (_folder, work) = work();
    let order = shell(
        "trap '' TERM; (setsid sleep 60 & echo $!); (env -i sleep 60 & echo $!)
         setsid env -i sleep 60 & echo $! $$ ready; wait",
    );
    let work = abandon_at(&order, work, "ready").await;
    let printed = output(&work);
    let ids: Vec<_> = printed.split_whitespace().take(4).collect();
    assert!(ids.iter().all(|id| is_running(id)));
    work.stop.cancel();
    assert_eq!(ran(perform(&order, &work).await), RunOutcome::Stopped);
    assert!(!ids.iter().any(|id| is_running(id)));
    // The daemon may end before it has noted the outcome.
    assert_eq!(ran(perform(&order, &work).await), RunOutcome::Stopped);
}

#[tokio::test]
async fn a_job_whose_shell_is_killed_is_lost_and_leaves_nothing() {
    let (_folder, work) = work();
    let outcome = perform(&shell("echo $$; kill -9 $PPID; exec sleep 60"), &work).await;
    assert!(matches!(outcome, Outcome::Lost { .. }), "{outcome:?}");
    assert!(!is_running(output(&work).trim()));
}
