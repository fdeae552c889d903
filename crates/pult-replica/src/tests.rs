use std::fs;
use std::os::unix::fs::PermissionsExt as _;

use pult_api::activity::{Outcome, RequestId};
use pult_api::snapshot::{AcceptedSecret, Adapter, Entry, KeyEntry, ProviderEntry, Table, TokenEntry};
use pult_api::usage::Counts;
use secrecy::ExposeSecret as _;

use super::*;
use crate::testing::{ControlPlane, Rig, Script, key, settings, tier};

const ROLE: ReplicaRole = ReplicaRole::Gateway;

fn set_key(script: &mut Script, id: &str, entry: KeyEntry) {
    script.set(Table::Key, id, Some(Entry::Key(entry)), None);
}

async fn rig() -> Rig {
    Rig::start(ROLE, |script| {
        script.set(Table::Tier, "tier", tier(3, 1000, None), None);
        (0..10).for_each(|n| set_key(script, &format!("k{n}"), key(&format!("cpk_{n}"), &["m"])));
        let provider = ProviderEntry { adapter: Adapter::Echo, ..ProviderEntry::default() };
        script.set(Table::Provider, "p", Some(Entry::Provider(provider)), Some("sk-provider"));
    })
    .await
}

fn accepts(replica: &Arc<Replica>, secret: &str) -> bool {
    replica.view().unwrap().credential(&Sha256::of(secret)).is_some()
}

fn admit(replica: &Arc<Replica>, secret: &str, tokens: u64) -> Result<Permit, Refusal> {
    let view = replica.view().unwrap();
    let caller = view.credential(&Sha256::of(secret)).unwrap();
    let ticket = crate::Ticket { id: RequestId::next(), operation: "/rerank" };
    match view.admit(
        caller,
        &view.catalog().tiers["tier"],
        tokens,
        Some(Subject::Model("m".into())),
        ticket,
    )? {
        Admitted::Now(permit) => Ok(permit),
        Admitted::Later(_) => panic!("limits that are not shared never wait"),
    }
}

/// Ends the replica without a word to the disk or the control plane, and waits for its lock to go.
async fn crash(rig: Rig) -> (ControlPlane, tempfile::TempDir) {
    rig.following.abort();
    let _ = rig.following.await;
    while Arc::strong_count(&rig.replica) > 1 {
        tokio::task::yield_now().await;
    }
    (rig.control, rig.data)
}

#[tokio::test]
async fn what_was_acknowledged_holds_after_a_crash_without_a_control_plane() {
    let rig = rig().await;
    rig.control.change(|script| script.set(Table::Key, "k3", None, None)).await;
    assert!(!accepts(&rig.replica, "cpk_3"));
    let recipient = rig.replica.recipient;
    let (_, data) = crash(rig).await;

    let replica = Replica::open(settings(data.path(), ROLE)).unwrap();
    assert_eq!(replica.recipient, recipient);
    assert!(accepts(&replica, "cpk_9") && !accepts(&replica, "cpk_3"));
    let credential = replica.view().unwrap().catalog().providers["p"].secret.clone().unwrap();
    assert_eq!(credential.expose_secret(), "sk-provider");
    assert!(
        !String::from_utf8_lossy(&fs::read(data.path().join("snapshot")).unwrap()).contains("sk-provider")
    );
}

#[tokio::test]
async fn a_damaged_snapshot_or_a_lost_identity_means_no_lease_until_a_full_sync() {
    for damage in ["snapshot", "identity"] {
        let (control, data) = crash(rig().await).await;
        let path = data.path().join(damage);
        match damage {
            "snapshot" => fs::write(&path, &fs::read(&path).unwrap()[..600]).unwrap(),
            _ => fs::remove_file(path).unwrap(),
        }
        let replica = Replica::open(settings(data.path(), ROLE)).unwrap();
        assert!(!replica.is_serving());
        let _following = control.lead(&replica);
        replica.wait_until_serving().await;
        assert!(accepts(&replica, "cpk_9"));
    }
}

#[tokio::test]
async fn a_shortened_lease_cannot_be_lengthened_again_by_a_restart() {
    let (_, data) = crash(rig().await).await;
    let short = ReplicaSettings { max_staleness: Some(Duration::ZERO), ..settings(data.path(), ROLE) };
    assert!(!Replica::open(short).unwrap().is_serving());
    assert!(!Replica::open(settings(data.path(), ROLE)).unwrap().is_serving());
}

#[tokio::test]
async fn a_lease_outlasts_a_restart_in_its_pod_and_does_not_move_to_another() {
    let (_, data) = crash(rig().await).await;
    let serves_in = |uid: &str| {
        let pod = Some(format!("pult/gateway-0/{uid}").parse().unwrap());
        Replica::open(ReplicaSettings { pod, ..settings(data.path(), ROLE) }).unwrap().is_serving()
    };
    assert_eq!(["1", "1", "2", "2"].map(serves_in), [true, true, false, false]);
}

#[tokio::test]
async fn a_failing_disk_enforces_a_withdrawal_but_does_not_acknowledge_it() {
    let rig = rig().await;
    let obstacle = rig.data.path().join("snapshot.new");
    fs::create_dir(&obstacle).unwrap();
    rig.control.edit(|script| {
        script.epoch += 1;
        script.set(Table::Key, "k3", None, None);
    });
    rig.control.until(|_| (!accepts(&rig.replica, "cpk_3")).then_some(())).await;
    assert_eq!(rig.control.until(|script| script.applied).await.epoch, 0);

    fs::remove_dir(obstacle).unwrap();
    rig.control.change(|_| {}).await;
}

#[tokio::test]
async fn a_clean_stop_delivers_usage_erases_the_lease_and_leaves() {
    let Rig { control, replica, stop, following, data } = rig().await;
    admit(&replica, "cpk_1", 50).unwrap().settle(
        Counts { input_tokens: 7, ..Counts::default() },
        crate::Ending::new(Outcome::Served, Some(200)),
    );
    stop.cancel();
    following.await.unwrap().unwrap();

    let (left, total) = control.until(|script| Some((script.left, script.total()))).await;
    assert_eq!((left, total), (true, Counts { requests: 1, input_tokens: 7, ..Counts::default() }));
    assert!(!replica.is_serving());
    drop(replica);
    assert!(!Replica::open(settings(data.path(), ROLE)).unwrap().is_serving());
}

#[tokio::test]
async fn a_replica_in_a_pod_keeps_trying_to_leave() {
    let (control, data) = (crate::testing::ControlPlane::start().await, tempfile::tempdir().unwrap());
    let pod = Some("pult/gateway-0/1a".parse().unwrap());
    let replica = Replica::open(crate::ReplicaSettings { pod, ..settings(data.path(), ROLE) }).unwrap();
    let (stop, following) = control.lead(&replica);
    control.change(|_| {}).await;
    stop.cancel();
    control.edit(|script| script.fault = Some(503));
    // One of them may be a sync that was on its way.
    control.until(|script| (script.refused_calls >= 3).then_some(())).await;
    control.edit(|script| script.fault = None);
    following.await.unwrap().unwrap();
    assert!(control.until(|script| Some(script.left)).await);
}

#[tokio::test]
async fn usage_outlasts_an_outage_and_a_restart() {
    let Rig { control, replica, stop, following, data } = rig().await;
    control.edit(|script| script.fault = Some(503));
    (0..10).for_each(|n| drop(admit(&replica, &format!("cpk_{n}"), 1)));
    stop.cancel();
    following.await.unwrap().unwrap();
    drop(replica);

    let replica = Replica::open(settings(data.path(), ROLE)).unwrap();
    let _following = control.lead(&replica);
    let refused = control.until(|script| Some(script.refused_calls)).await;
    control.until(|script| (script.refused_calls > refused + 2).then_some(())).await;
    control.edit(|script| script.fault = None);
    assert_eq!(control.usage(10).await.requests, 10);
    replica.wait_until_serving().await;
}

#[tokio::test]
async fn a_refused_token_is_fatal_only_without_a_lease() {
    let rig = rig().await;
    rig.control.edit(|script| script.fault = Some(401));
    rig.control.until(|script| (script.refused_calls > 2).then_some(())).await;
    assert!(rig.replica.is_serving() && !rig.following.is_finished());

    let data = tempfile::tempdir().unwrap();
    let (_, following) = rig.control.lead(&Replica::open(settings(data.path(), ROLE)).unwrap());
    assert_eq!(following.await.unwrap().unwrap_err().problem().unwrap().status, 401);
}

#[tokio::test]
async fn limits_survive_rotation_a_new_tier_and_a_new_epoch() {
    let rig = rig().await;
    let open_call = admit(&rig.replica, "cpk_1", 900).unwrap();
    let mut rotating = key("cpk_new", &["m"]);
    rotating.secrets.extend(key("cpk_1", &[]).secrets);
    rig.control.change(|script| set_key(script, "k1", rotating)).await;
    assert_eq!(admit(&rig.replica, "cpk_new", 200).err().unwrap().limit, Limit::Tokens);
    assert!(admit(&rig.replica, "cpk_1", 1).is_ok());
    drop(open_call);

    rig.control
        .change(|script| {
            script.epoch += 1;
            script.set(Table::Tier, "tier", tier(2, 1000, None), None);
            set_key(script, "k1", key("cpk_new", &["m"]));
        })
        .await;
    assert!(!accepts(&rig.replica, "cpk_1"));
    assert_eq!(admit(&rig.replica, "cpk_new", 1).err().unwrap().limit, Limit::Requests);
}

#[tokio::test]
async fn limits_are_exact_across_threads() {
    let rig = rig().await;
    rig.control.change(|script| script.set(Table::Tier, "tier", tier(100_000, 1000, None), None)).await;
    let permits: Vec<_> = std::thread::scope(|scope| {
        let attempts = || (0..200).filter_map(|_| admit(&rig.replica, "cpk_1", 10).ok()).collect::<Vec<_>>();
        let threads: Vec<_> = (0..8).map(|_| scope.spawn(attempts)).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!(permits.len(), 100);
    drop(permits);
    assert_eq!(rig.control.usage(1600).await, Counts { requests: 1600, errors: 1500, ..Counts::default() });
}

#[tokio::test]
async fn secrets_expire_and_tokens_are_not_keys() {
    let rig = rig().await;
    let past = Some(Time::now() - Duration::from_secs(1));
    let token = |secret, expires_at| {
        Some(Entry::Token(TokenEntry { hash: Sha256::of(secret), namespace: None, expires_at }))
    };
    rig.control
        .change(|script| {
            set_key(script, "k1", KeyEntry { expires_at: past, ..key("cpk_1", &[]) });
            let mut rotated = key("cpk_new", &[]);
            rotated.secrets.push(AcceptedSecret { hash: Sha256::of("cpk_2"), until: past });
            set_key(script, "k2", rotated);
            script.set(Table::Token, "k3", token("cpt_good", None), None);
            script.set(Table::Token, "old", token("cpt_old", past), None);
        })
        .await;
    let accepted = ["cpk_1", "cpk_2", "cpk_new", "cpk_3"].map(|secret| accepts(&rig.replica, secret));
    assert_eq!(accepted, [false, false, true, true]);
    assert_eq!(
        ["cpt_good", "cpt_old", "cpk_3"].map(|secret| rig.replica.is_admin_token(secret)),
        [true, false, false]
    );
}

#[test]
fn a_folder_serves_one_process_and_one_role() {
    let parent = tempfile::tempdir().unwrap();
    let data = parent.path().join("replica");
    let open = |path: &std::path::Path, role| Replica::open(settings(path, role));
    let first = open(&data, ROLE).unwrap();
    let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(data.clone()), mode(data.join("identity"))), (0o700, 0o600));

    assert!(matches!(open(&data, ROLE), Err(OpenError::InUse(_))));
    drop(first);
    assert!(matches!(open(&data, ReplicaRole::Registry), Err(OpenError::OtherRole { role: ROLE, .. })));
    assert!(matches!(open(&data.join("identity/below"), ROLE), Err(OpenError::Unusable { .. })));
    fs::write(data.join("identity"), "{").unwrap();
    assert!(matches!(open(&data, ROLE), Err(OpenError::Identity(_))));
}

#[tokio::test]
async fn a_stream_ends_with_the_secret_that_opened_it() {
    let rig = rig().await;
    rig.control.change(|script| set_key(script, "k3", key("cpk_3", &["m"]))).await;
    let [mut early, mut late, mut rotated, mut other] =
        ["cpk_1", "cpk_1", "cpk_2", "cpk_3"].map(|secret| admit(&rig.replica, secret, 0).unwrap());
    let is_withdrawn = |permit: &mut Permit| {
        permit.poll_withdrawn(&mut std::task::Context::from_waker(std::task::Waker::noop())).is_ready()
    };
    assert_eq!([&mut early, &mut rotated, &mut other].map(is_withdrawn), [false; 3]);
    rig.control
        .change(|script| {
            script.set(Table::Key, "k1", None, None);
            set_key(script, "k2", key("cpk_rotated", &["m"]));
            set_key(script, "k3", key("cpk_3", &[]));
        })
        .await;
    assert_eq!(
        [&mut early, &mut late, &mut rotated, &mut other].map(is_withdrawn),
        [true, true, true, false]
    );
    assert!(is_withdrawn(&mut early));
}
