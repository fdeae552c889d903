//! Seeded runs of changes, backups, restores and syncs, on a real SQLite file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use pult_api::replica::SyncRequest;
use pult_api::resource::Phase;
use pult_api::restore::{BaselineRequest, Lineage, REPORT_FIRST, Report, Withdrawn};
use pult_api::secret::{Recipient, SealingKey, random_id, random_secret};
use pult_api::snapshot::{Entry, EntryId, ReplicaRole};
use pult_store::{Database, Record, Store};
use serde_json::json;

use super::{receive, report};
use crate::access::{Ending, Key};
use crate::auth::{Caller, Credential, Role, SYSTEM};
use crate::model::{Typed, blank, find, put, save};
use crate::replicas::Replica;
use crate::{ControlPlane, MasterKey, Settings};

const KEYS: usize = 4;
const REPLICAS: usize = 3;
const ROLE: ReplicaRole = ReplicaRole::Gateway;

#[derive(Clone, Debug)]
enum Event {
    Create(usize),
    Revoke(usize),
    Rotate(usize),
    Narrow(usize),
    Sync(usize),
    /// It says that it is far ahead, and that nothing was withdrawn.
    Boast(usize),
    Backup,
    Restore(usize),
}

/// An owner, which each key has to itself, and its key's existence, a secret or a model.
type Fact = (String, String);

/// One history: what it has ever granted, and what it grants now.
#[derive(Clone, Default)]
struct History {
    ever: BTreeSet<Fact>,
    entries: BTreeMap<EntryId, Entry>,
}

impl History {
    fn live(&self) -> BTreeSet<Fact> {
        let mut facts = BTreeSet::new();
        for entry in self.entries.values() {
            let Entry::Key(key) = entry else { continue };
            let secrets = key.secrets.iter().map(|secret| secret.hash.to_string());
            let all = secrets.chain(key.model_ids.clone()).chain([String::new()]);
            facts.extend(all.map(|what| (key.owner.to_string(), what)));
        }
        facts
    }

    fn withdrawn(&self) -> BTreeSet<Fact> {
        &self.ever - &self.live()
    }
}

struct World {
    file: PathBuf,
    master: MasterKey,
    control: ControlPlane,
    history: History,
    backups: Vec<(Vec<u8>, History)>,
    replicas: [(Option<Lineage>, History); REPLICAS],
}

async fn open(file: &Path, master: &MasterKey) -> ControlPlane {
    let settings = Settings { database: Database::Sqlite(file.into()), ..Settings::default() };
    ControlPlane::open(settings, master).await.unwrap()
}

fn recipient(replica: usize) -> Recipient {
    SealingKey::from_bytes([replica as u8 + 1; 32]).recipient()
}

impl World {
    async fn new(file: PathBuf) -> Self {
        let master = MasterKey::generate();
        let control = open(&file, &master).await;
        let mut tx = control.plane().store.write().await.unwrap();
        for replica in 0..REPLICAS {
            let spec = json!({"name": "r", "role": ROLE, "version": "1"});
            let record: Record = blank(Replica::address(&recipient(replica).replica_id()), spec);
            put(&mut tx, record).await.unwrap();
        }
        tx.commit().await.unwrap();
        Self {
            file,
            master,
            control,
            history: History::default(),
            backups: Vec::new(),
            replicas: Default::default(),
        }
    }

    async fn observe(&mut self) {
        let mut reader = self.control.plane().store.read().await.unwrap();
        let rows = reader.snapshot_since(0, usize::MAX).await.unwrap();
        self.history.entries = rows.into_iter().filter_map(|(_, row)| Some((row.id, row.entry?))).collect();
        self.history.ever.extend(self.history.live());
    }

    /// Without a change, it puts a new key in the place of whatever had the id.
    async fn change(&self, key: usize, change: Option<fn(&mut Typed<Key>)>) {
        let (address, store) = (Key::address("default", &key.to_string()), &self.control.plane().store);
        let mut tx = store.write().await.unwrap();
        let key = match (find::<Key>(&mut tx, &address).await.unwrap(), change) {
            (Some(mut key), Some(change)) => {
                change(&mut key);
                key
            }
            _ => {
                let owner = json!({"type": "service", "id": random_id("owner")});
                let spec = json!({"owner": owner, "tierId": "t", "modelIds": ["a", "b", "c"]});
                let mut key: Typed<Key> = blank(address, serde_json::from_value(spec).unwrap());
                key.phase = Phase::Ready;
                Key::set_secret(&mut key, &random_secret(""));
                key
            }
        };
        save::<Key>(&mut tx, &key).await.unwrap();
        tx.commit().await.unwrap();
    }

    async fn lineage(&self) -> Lineage {
        let mut reader = self.control.plane().store.read().await.unwrap();
        let ancestors = reader.restored().await.unwrap().unwrap_or_default().ancestors;
        Lineage { ancestors, number: reader.snapshot_head().await.unwrap() }
    }

    async fn owes_report(&self, replica: usize) -> bool {
        let lineage = self.replicas[replica].0.clone();
        let call: SyncRequest = serde_json::from_value(json!({
            "recipient": recipient(replica), "incarnation": "", "name": "r", "role": ROLE, "version": "1", "waitMs": 0,
            "applied": lineage.as_ref().map(|lineage| lineage.number), "lineage": lineage, "troubles": [],
        }))
        .unwrap();
        let head = self.lineage().await.number;
        let restored = self.control.plane().store.read().await.unwrap().restored().await.unwrap();
        let address = Replica::address(&recipient(replica).replica_id());
        let known = find::<Replica>(&mut self.control.plane().store.read().await.unwrap(), &address).await;
        let mut noted = known.unwrap().unwrap().private.since_restore;
        let refusal = restored.and_then(|it| receive(&it, head, &call, &mut noted).err());
        refusal.inspect(|refusal| assert_eq!(refusal.0.code, REPORT_FIRST)).is_some()
    }

    async fn report(&self, replica: usize) {
        let (plane, (lineage, known)) = (self.control.plane(), &self.replicas[replica]);
        let caller = Caller::new(Credential::Local, SYSTEM.into(), Role::Replica);
        let mut call = BaselineRequest { role: ROLE, lineage: lineage.clone().unwrap(), cursor: None };
        loop {
            let page = report::baseline(&mut plane.store.read().await.unwrap(), &call, 2).await.unwrap();
            let compare = |(id, entry): &(EntryId, Entry)| {
                (id.clone(), Withdrawn::between(entry, known.entries.get(id)))
            };
            let part = Report {
                recipient: recipient(replica),
                lineage: call.lineage.clone(),
                epoch: page.reached.epoch,
                withdrawn: page.entries.iter().map(compare).collect(),
                spent: Vec::new(),
                is_last: !page.more,
            };
            report::take_in(plane, &caller, &part).await.unwrap();
            if !page.more {
                return;
            }
            call.cursor = Some(page.reached);
        }
    }

    async fn boast(&self, replica: usize) {
        let Some(mut lineage) = self.replicas[replica].0.clone() else { return };
        lineage.number.sequence += 1 << 40;
        let (recipient, epoch) = (recipient(replica), self.lineage().await.number.epoch);
        let empty = Report { recipient, lineage, epoch, withdrawn: vec![], spent: vec![], is_last: true };
        let caller = Caller::new(Credential::Local, SYSTEM.into(), Role::Replica);
        if let Err(refusal) = report::take_in(self.control.plane(), &caller, &empty).await {
            assert_eq!(refusal.0.code, "nothing_to_report");
        }
    }

    async fn sync(&mut self, replica: usize) {
        let (before, known) = (self.history.live(), self.replicas[replica].1.withdrawn());
        if self.owes_report(replica).await {
            self.report(replica).await;
            assert!(!self.owes_report(replica).await, "it is asked again");
        }
        self.observe().await;
        let after = self.history.live();
        assert_eq!(&after & &known, BTreeSet::new(), "it serves what it knew to be withdrawn");
        for lost in &before - &after {
            let key_is_gone = known.contains(&(lost.0.clone(), String::new()));
            assert!(key_is_gone || known.contains(&lost), "{lost:?} was never withdrawn");
        }
        self.replicas[replica] = (Some(self.lineage().await), self.history.clone());
    }

    async fn play(&mut self, event: Event) {
        match event {
            Event::Create(key) => self.change(key, None).await,
            Event::Revoke(key) => self.change(key, Some(|key| key.state.end(Ending::Revoked))).await,
            Event::Rotate(key) => {
                self.change(key, Some(|key| Key::set_secret(key, &random_secret("")))).await
            }
            Event::Narrow(key) => self.change(key, Some(|key| drop(key.spec.model_ids.pop()))).await,
            Event::Sync(replica) => self.sync(replica).await,
            Event::Boast(replica) => self.boast(replica).await,
            Event::Backup => {
                self.control.close().await;
                self.backups.push((std::fs::read(&self.file).unwrap(), self.history.clone()));
                self.control = open(&self.file, &self.master).await;
            }
            Event::Restore(which) => {
                self.control.close().await;
                let (bytes, history) = self.backups[which % self.backups.len()].clone();
                (self.file, self.history) = (self.file.with_file_name(random_id("restored")), history);
                std::fs::write(&self.file, bytes).unwrap();
                let store = Store::open(&Database::Sqlite(self.file.clone())).await.unwrap();
                let mut tx = store.write().await.unwrap();
                tx.start_epoch_after_restore().await.unwrap();
                tx.commit().await.unwrap();
                store.close().await;
                self.control = open(&self.file, &self.master).await;
            }
        }
        self.observe().await;
    }
}

#[tokio::test]
async fn an_empty_report_from_far_ahead_excuses_no_other_replica() {
    use Event::{Backup, Boast, Create, Restore, Revoke, Sync};
    let folder = tempfile::tempdir().unwrap();
    let mut world = World::new(folder.path().join("pult.db")).await;
    for event in [Create(0), Backup, Sync(0), Revoke(0), Sync(1), Restore(0), Boast(0), Sync(1)] {
        Box::pin(world.play(event)).await;
    }
    assert_eq!(world.history.live(), BTreeSet::new());
    world.control.close().await;
}

fn any_event() -> impl Strategy<Value = Event> {
    prop_oneof![
        1 => (0..KEYS).prop_map(Event::Create),
        1 => (0..KEYS).prop_map(Event::Revoke),
        2 => (0..KEYS).prop_map(Event::Rotate),
        2 => (0..KEYS).prop_map(Event::Narrow),
        6 => (0..REPLICAS).prop_map(Event::Sync),
        2 => (0..REPLICAS).prop_map(Event::Boast),
        1 => Just(Event::Backup),
        2 => (0..12usize).prop_map(Event::Restore),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 16, max_shrink_iters: 64, failure_persistence: None, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default()
    })]

    #[test]
    fn a_report_withdraws_all_that_its_replica_knew_of_and_nothing_else(
        events in prop::collection::vec(any_event(), 20..50),
    ) {
        let folder = tempfile::tempdir().unwrap();
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let mut world = World::new(folder.path().join("pult.db")).await;
            let opening = (0..KEYS).map(Event::Create).chain([Event::Backup]);
            for event in opening.chain(events).chain((0..REPLICAS).map(Event::Sync)) {
                world.play(event).await;
            }
            world.control.close().await;
        });
    }
}
