//! A configure holds its machines, so that their description cannot change under it.
//!
//! A lock has no clock of its own: it lives by its operation's lease, which the worker renews anyway.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use pult_api::operation::Failure;
use pult_api::time::Time;
use pult_store::{Lock, Reader, Record, Transaction};

use crate::error::{Error, Result};
use crate::fleet::machines::machine_of;
use crate::model::view;

/// Another worker takes over an operation whose lease has ended well within this time.
const TAKEOVER: Duration = Duration::from_secs(5);

fn is_live(lock: &Lock) -> bool {
    lock.lease_until.is_none_or(|until| Time::now() < until + TAKEOVER)
}

fn locked(Lock { machine, operation, .. }: &Lock) -> Error {
    let detail = format!("the task {operation} holds machines/{machine}; wait for its end, or terminate it");
    Error::new(423, "locked", format!("{detail} ({}:terminate)", view::operation_link(operation)))
}

/// Takes all the machines or none. The operation must have been stored, and may hold some of them already.
pub async fn hold(tx: &mut Transaction, operation: &str, machines: &[impl AsRef<str> + Sync]) -> Result<()> {
    let machines = Vec::from_iter(machines.iter().map(AsRef::as_ref).collect::<BTreeSet<_>>());
    let mut rivals = tx.locks_on(&machines).await?;
    rivals.retain(|lock| lock.operation != operation);
    clear(tx, rivals).await?;
    tx.mark_as_task(operation).await?;
    Ok(tx.put_locks(operation, &machines).await?)
}

/// Refuses if any of the locks is live. The tasks of the others fail, so that they do not go on with
/// a machine that they have lost when a worker comes back.
async fn clear(tx: &mut Transaction, locks: Vec<Lock>) -> Result<()> {
    if let Some(lock) = locks.iter().find(|lock| is_live(lock)) {
        return Err(locked(lock));
    }
    for expired in locks.into_iter().map(|lock| lock.operation).collect::<BTreeSet<_>>() {
        let failure = Failure::new("lock_expired", "it had no worker, and a later command took its machine");
        if let Some(mut journal) = pult_engine::load(tx, &expired).await?
            && journal.abort(failure)
        {
            pult_engine::save(tx, &journal).await?;
        }
        super::stop_work(tx, &expired).await?;
        release(tx, &expired).await?;
    }
    Ok(())
}

/// An operation's end frees its machines without this.
pub async fn release(tx: &mut Transaction, operation: &str) -> Result<()> {
    Ok(tx.remove_locks(operation).await?)
}

/// Comes before a change of the machine. It is 423 while a task holds that.
pub async fn guard(tx: &mut Transaction, machine: &str) -> Result<()> {
    let locks = tx.locks_on(&[machine]).await?;
    clear(tx, locks).await
}

/// The same for the machine that a record is, or is a part of.
pub async fn guard_record(tx: &mut Transaction, record: &Record) -> Result<()> {
    match machine_of(record) {
        Some(machine) => guard(tx, machine).await,
        None => Ok(()),
    }
}

/// The task that holds each of these machines, where there is one.
pub async fn holders(reader: &mut Reader, machines: &[&str]) -> Result<HashMap<String, String>> {
    let locks = reader.locks_on(machines).await?;
    Ok(locks.into_iter().filter(is_live).map(|lock| (lock.machine, lock.operation)).collect())
}

#[cfg(test)]
mod tests {
    use pult_engine::{Journal, Request};
    use pult_store::Address;
    use pult_store::testing::TestDatabase;

    use super::*;
    use crate::model::programs;
    use crate::{ControlPlane, MasterKey, Settings};

    async fn new_task(tx: &mut Transaction) -> String {
        let request = Request {
            type_name: "machine.configure".into(),
            resource: Address::new("machines", "", "a"),
            home: None,
            requester: String::new(),
            input: serde_json::Value::Null,
            is_withdrawal: false,
        };
        let journal = Journal::new(&programs::confirm_only(), request);
        pult_engine::enqueue(tx, &journal).await.unwrap();
        journal.id
    }

    #[tokio::test]
    async fn a_lock_expires_with_its_lease_and_its_task_then_goes_no_further() {
        let test = TestDatabase::new().await;
        let settings = Settings { database: test.database.clone(), ..Settings::default() };
        let control = ControlPlane::open(settings, &MasterKey::generate()).await.unwrap();
        let mut tx = control.plane().store.write().await.unwrap();
        let (first, second) = (new_task(&mut tx).await, new_task(&mut tx).await);
        hold(&mut tx, &first, &["a", "b"]).await.unwrap();
        hold(&mut tx, &first, &["a", "a"]).await.unwrap();
        assert_eq!(hold(&mut tx, &second, &["c", "b"]).await.unwrap_err().0.status, 423);
        guard(&mut tx, "c").await.unwrap();

        // A restart is no expiry.
        tx.lease_operation(&first, "worker", Time::now() + TAKEOVER).await.unwrap();
        tx.release_all_leases().await.unwrap();
        assert_eq!(guard(&mut tx, "b").await.unwrap_err().0.status, 423);

        tx.lease_operation(&first, "worker", Time::now() - TAKEOVER).await.unwrap();
        guard(&mut tx, "b").await.unwrap();
        hold(&mut tx, &second, &["b"]).await.unwrap();
        assert_eq!(holders(&mut tx, &["a", "b"]).await.unwrap(), [("b".into(), second)].into());
        let lost = pult_engine::load(&mut tx, &first).await.unwrap().unwrap();
        assert_eq!(lost.error.unwrap().code, "lock_expired");
        drop(tx);
        control.close().await;
    }
}
