//! What `pult doctor` sees of SpiceDB. It changes nothing.

use pult_api::time::Time;
use pult_store::Store;

use super::ledger::{self, Ledger};
use super::{Fault, SpiceDb, SpiceDbSettings, schema};
use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpiceDbContents {
    /// It has all that has left the outbox.
    InStep,
    /// A worker has yet to write all relationships.
    Behind,
    /// Another installation uses the prefix.
    Foreign,
}

pub struct SpiceDbReport {
    /// Whether the schema has all of pult's definitions, or else what stands in the way, and its cure.
    pub schema: Result<bool, (String, &'static str)>,
    /// Absent where the store or SpiceDB could not be read.
    pub contents: Option<SpiceDbContents>,
    /// How many updates wait in the outbox, and since when. Absent where the store could not be read.
    pub backlog: Option<(u64, Time)>,
}

impl SpiceDbReport {
    pub async fn take(settings: &SpiceDbSettings, store: Option<&Store>) -> Result<Self, String> {
        let spicedb = SpiceDb::new(settings)?;
        let merged =
            spicedb.client.read_schema().await.and_then(|text| schema::merge(&text, &spicedb.prefix));
        let schema = merged.map(|merged| merged.is_none()).map_err(|fault| (fault.to_string(), cure(&fault)));
        let mut report = Self { schema, contents: None, backlog: None };
        if let Some(store) = store {
            report.backlog = async { store.read().await?.relationship_backlog().await }.await.ok();
            if report.schema == Ok(true) {
                report.contents = contents(&spicedb, store).await.ok();
            }
        }
        Ok(report)
    }
}

fn cure(fault: &Fault) -> &'static str {
    match fault {
        Fault::Key => "give --spicedb-key-file one of the keys that SpiceDB was started with",
        Fault::Certificate => {
            "give --spicedb-ca the certificate's authority, and --spicedb the name that it has"
        }
        Fault::Unreachable | Fault::Silent => {
            "check that SpiceDB runs, that --spicedb names its gRPC port, and that both sides use TLS or neither"
        }
        _ => "SpiceDB's log has the cause",
    }
}

async fn contents(spicedb: &SpiceDb, store: &Store) -> Result<SpiceDbContents> {
    let load = || async {
        let mut reader = store.read().await?;
        Result::<_>::Ok((Ledger::load(&mut reader).await?, reader.snapshot_head().await?.epoch))
    };
    let (before, epoch) = load().await?;
    let marks = spicedb.client.read(ledger::DEFINITION, None).await?.tuples;
    let Some((before, after)) = before.zip(load().await?.0) else { return Ok(SpiceDbContents::Behind) };
    // A worker may be writing, and SpiceDB learns of a write before the store does.
    let mut positions = before.position..=after.position + 1;
    Ok(if !marks.iter().all(|mark| after.owns(mark)) {
        SpiceDbContents::Foreign
    } else if after.is_usable(spicedb, epoch)
        && positions.any(|position| marks == [Ledger { position, ..after.clone() }.mark()])
    {
        SpiceDbContents::InStep
    } else {
        SpiceDbContents::Behind
    })
}
