use std::fs;
use std::os::unix::fs::{PermissionsExt as _, symlink};

use pult_api::fleet::files::{Aftermath, DriftKind, Fault, File, Invocation};
use tempfile::TempDir;

use super::apply::apply;
use super::swap::Swap;
use super::*;

/// A machine with `/etc/a`.
fn machine() -> (TempDir, Work) {
    let folder = TempDir::new().unwrap();
    let [unit, data, root] = ["unit", "data", "root"].map(|name| folder.path().join(name));
    for made in [&unit, &data, &root.join("etc")] {
        fs::create_dir_all(made).unwrap();
    }
    fs::write(root.join("etc/a"), "old").unwrap();
    fs::set_permissions(root.join("etc/a"), fs::Permissions::from_mode(0o604)).unwrap();
    let stop = tokio_util::sync::CancellationToken::new();
    (
        folder,
        Work {
            id: pult_api::secret::random_id("unit"),
            folder: unit,
            data,
            root: Some(root),
            stop,
            is_resumed: false,
            blobs: Default::default(),
        },
    )
}

fn file(path: &str, check: Option<&str>, reload: Option<&str>) -> File {
    let [check, reload] = [check, reload].map(|line| line.map(|line| Invocation::Line(line.into())));
    File {
        rule: "r".into(),
        path: path.into(),
        content: "new".into(),
        mode: 0o640,
        check,
        reload,
        timeout_seconds: 60,
    }
}

fn text(work: &Work, path: &str) -> String {
    fs::read_to_string(work.path(path)).unwrap_or_default()
}

#[track_caller]
fn assert_as_before(work: &Work) {
    assert!(disk::see(&work.path("/etc/a")).unwrap().is("old", 0o604));
    assert_eq!(fs::read_dir(work.path("/etc")).unwrap().count(), 1, "something was left in /etc");
}

#[track_caller]
fn failure(outcome: FilesOutcome) -> (Fault, Aftermath) {
    let FilesOutcome::Failed(fault, aftermath) = outcome else { panic!("{outcome:?}") };
    (fault, aftermath)
}

#[tokio::test]
async fn a_failed_check_of_any_file_keeps_all_of_them_out() {
    let (_folder, work) = machine();
    let files = [
        file("/etc/a", None, Some("touch ran")),
        file("/etc/new dir/it's", Some("printf %%s: x; cat %s; false"), None),
    ];
    let (fault, aftermath) = failure(apply(&files, &work).await);
    assert_eq!((&*fault.code, &*fault.output, aftermath), ("check_failed", "x:new", Aftermath::Untouched));
    assert_as_before(&work);
    assert!(!work.path("/ran").exists());
}

#[tokio::test]
async fn a_check_that_names_no_file_sees_all_the_new_ones_in_place() {
    let (_folder, work) = machine();
    let files =
        [file("/etc/a", Some("cat etc/a etc/b; false"), Some("touch ran")), file("/etc/b", None, None)];
    let (fault, aftermath) = failure(apply(&files, &work).await);
    assert_eq!((&*fault.output, aftermath), ("newnew", Aftermath::Restored));
    assert_as_before(&work);
    assert!(!work.path("/ran").exists());
}

#[tokio::test]
async fn a_reload_that_hangs_or_rewrites_the_file_is_not_confirmed() {
    for (reload, timeout_seconds, words) in [
        ("grep -q old etc/a || sleep 60", 2, "did not end within 2 s"),
        ("grep -q old etc/a || echo more >> etc/a", 60, "something else changed /etc/a"),
    ] {
        let (_folder, work) = machine();
        let (fault, aftermath) =
            failure(apply(&[File { timeout_seconds, ..file("/etc/a", None, Some(reload)) }], &work).await);
        assert!(fault.message.contains(words), "{fault:?}");
        assert_eq!(aftermath, Aftermath::Restored);
        assert_as_before(&work);
    }
}

#[tokio::test]
async fn a_restore_that_fails_says_so() {
    for (reload, words) in
        [("false", "the old files are back, but"), ("rm -f etc/.pult-*; false", "old file is gone")]
    {
        let (_folder, work) = machine();
        let (_, aftermath) = failure(apply(&[file("/etc/a", None, Some(reload))], &work).await);
        assert!(matches!(&aftermath, Aftermath::NotRestored(why) if why.contains(words)), "{aftermath:?}");
    }
}

#[tokio::test]
async fn a_link_is_replaced_and_not_followed_and_a_folder_is_refused() {
    let (_folder, work) = machine();
    symlink("a", work.path("/etc/link")).unwrap();
    failure(apply(&[file("/etc/link", Some("false"), None)], &work).await);
    assert!(work.path("/etc/link").is_symlink());
    assert!(matches!(apply(&[file("/etc/link", None, None)], &work).await, FilesOutcome::Applied(_)));
    assert_eq!([text(&work, "/etc/a"), text(&work, "/etc/link")], ["old", "new"]);
    let (fault, _) = failure(apply(&[file("/etc", None, None)], &work).await);
    assert!(fault.message.contains("not a regular file"), "{fault:?}");
}

#[tokio::test]
async fn a_crash_at_any_point_before_the_confirmation_is_taken_back() {
    for stages in 0..=4 {
        let (_folder, work) = machine();
        let files = [file("/etc/a", None, Some("cat etc/a >> reloads")), file("/etc/d/b", None, None)];
        let mut swap = Swap::of(&[&files[0], &files[1]], &work);
        for stage in 0..stages {
            match stage {
                0 => swap.stage(&vec![("new".into(), 0o640); 2]).unwrap(),
                1 => swap = swap.begin().unwrap(),
                _ => fs::rename(&swap.entries[stage - 2].staged, &swap.entries[stage - 2].place).unwrap(),
            }
        }
        let work = Work { is_resumed: true, ..work };
        let expected = if stages < 2 { (Aftermath::Untouched, "") } else { (Aftermath::Restored, "old") };
        // The second time, the daemon has died again before it could answer.
        for _ in 0..2 {
            let (fault, aftermath) = failure(apply(&files, &work).await);
            assert_eq!(fault.code, "interrupted");
            assert_eq!((aftermath, &*text(&work, "/reloads")), expected);
            assert_as_before(&work);
        }
    }
}

#[tokio::test]
async fn a_crash_after_the_confirmation_gives_the_same_answer_and_no_second_reload() {
    let (_folder, work) = machine();
    let files = [file("/etc/a", None, Some("cat etc/a >> reloads"))];
    let first = apply(&files, &work).await;
    assert!(matches!(&first, FilesOutcome::Applied(files) if files[0].is_changed));
    let work = Work { is_resumed: true, ..work };
    assert_eq!(apply(&files, &work).await, first);
    assert_eq!(text(&work, "/reloads"), "new");
}

#[tokio::test]
async fn the_watch_speaks_once_of_each_change() {
    let (_folder, work) = machine();
    let (mut watch, place) = (Watch::default(), work.path("/etc/a"));
    let mut look = || {
        let report = watch.look(&work.data, work.root.as_deref())?;
        Some(report.files.iter().map(|file| file.change).collect::<Vec<_>>())
    };
    assert_eq!(look(), None);
    apply(&[file("/etc/a", None, None)], &work).await;
    assert_eq!([look(), look()], [Some(vec![]), None]);
    fs::set_permissions(&place, fs::Permissions::from_mode(0o666)).unwrap();
    assert_eq!([look(), look()], [Some(vec![DriftKind::ModeChanged]), None]);
    fs::write(&place, "NEW").unwrap();
    assert_eq!(look(), Some(vec![DriftKind::Edited]));
    fs::remove_file(&place).unwrap();
    assert_eq!(look(), Some(vec![DriftKind::Removed]));
}

#[tokio::test]
async fn the_right_bytes_do_not_stand_for_a_reload_that_never_ran() {
    let (_folder, work) = machine();
    let files = [file("/etc/a", None, Some("echo >> reloads; test -e fixed"))];
    assert!(matches!(failure(apply(&files, &work).await).1, Aftermath::NotRestored(_)));
    fs::write(work.path("/fixed"), "").unwrap();
    // First after a restore that failed, then after a hand edit, and last with nothing to do.
    for (content, reloads) in [("new", 3), ("newer", 4), ("newer", 4)] {
        fs::write(work.path("/etc/a"), content).unwrap();
        fs::set_permissions(work.path("/etc/a"), fs::Permissions::from_mode(0o640)).unwrap();
        let outcome = apply(&[File { content: content.into(), ..files[0].clone() }], &work).await;
        assert!(matches!(outcome, FilesOutcome::Applied(_)), "{outcome:?}");
        assert_eq!(text(&work, "/reloads").len(), reloads);
    }
}

#[tokio::test]
async fn a_reload_that_ends_the_daemon_does_not_run_at_every_start() {
    let (_folder, work) = machine();
    let files = [file("/etc/a", None, Some("touch ran"))];
    let swap = Swap::of(&[&files[0]], &work);
    swap.stage(&[("new".into(), 0o640)]).unwrap();
    let swap = swap.begin().unwrap();
    swap.replace().unwrap();
    swap.note_recovery().unwrap();
    let work = Work { is_resumed: true, ..work };
    assert!(matches!(failure(apply(&files, &work).await).1, Aftermath::NotRestored(_)));
    assert_as_before(&work);
    assert!(!work.path("/ran").exists());
}
