//! The write path's transaction: a change, its operation and its audit entry, together or not at all.

use std::sync::Arc;

use pult_api::audit::AuditEntry;
use pult_api::resource::Phase;
use pult_api::time::Time;
use pult_engine::{Journal, Program, Request};
use pult_store::{Address, Record, Transaction};
use secrecy::SecretString;
use serde::Serialize;
use serde_json::Value;

use super::{kind_of, programs, put, view};
use crate::auth::{Caller, SYSTEM, spicedb};
use crate::error::Result;
use crate::fleet::tasks;
use crate::plane::Plane;

pub struct Writer {
    pub plane: Arc<Plane>,
    pub tx: Transaction,
    /// As they were when the request came. None for pult itself.
    pub caller: Option<Caller>,
}

/// What a command has set in motion.
pub struct Started {
    pub address: Address,
    pub operation_id: String,
    /// To be shown once, when the data planes have confirmed it.
    pub secret: Option<SecretString>,
}

impl Writer {
    pub async fn for_system(plane: &Arc<Plane>) -> Result<Self> {
        Ok(Self { plane: Arc::clone(plane), tx: plane.store.write().await?, caller: None })
    }

    pub async fn for_caller(plane: &Arc<Plane>, caller: &Caller) -> Result<Self> {
        Ok(Self { caller: Some(caller.clone()), ..Self::for_system(plane).await? })
    }

    pub fn actor(&self) -> String {
        self.caller.as_ref().map_or(SYSTEM, |caller| caller.subject.as_str()).into()
    }

    /// Stores `after`, and starts the operation that sees the change through.
    pub async fn start(
        &mut self,
        verb: &str,
        (before, after): (Option<&Record>, &Record),
        program: &Program<Plane>,
        input: impl Serialize,
        is_withdrawal: bool,
    ) -> Result<Started> {
        let input = serde_json::to_value(input)?;
        let journal = self.store(verb, (before, after), program, input, is_withdrawal).await?;
        kind_of(&after.address)?.accompany(self, after, before.is_none()).await?;
        self.let_run(journal).await
    }

    /// The same for a change that is none of the kind's business, so nothing accompanies it.
    pub async fn start_alone(
        &mut self,
        verb: &str,
        change: (Option<&Record>, &Record),
        program: &Program<Plane>,
        input: impl Serialize,
    ) -> Result<Started> {
        let journal = self.store(verb, change, program, serde_json::to_value(input)?, false).await?;
        self.let_run(journal).await
    }

    async fn store(
        &mut self,
        verb: &str,
        (before, after): (Option<&Record>, &Record),
        program: &Program<Plane>,
        input: Value,
        is_withdrawal: bool,
    ) -> Result<Journal> {
        let address = &after.address;
        let kind = kind_of(address)?;
        let (type_name, home) = (format!("{}.{verb}", kind.about().noun), kind.facts(after)?.home);
        let requester = self.actor();
        let journal = Journal::new(
            program,
            Request { type_name, resource: address.clone(), home, requester, input, is_withdrawal },
        );
        if self.caller.is_some() && matches!(verb, "create" | "update" | "delete") {
            for record in before.into_iter().chain([after]) {
                tasks::guard_record(&mut self.tx, record).await?;
            }
        }
        crate::automation::runs::guard(&mut self.tx, self.caller.as_ref(), before, after).await?;
        put(&mut self.tx, after.clone()).await?;
        pult_engine::enqueue(&mut self.tx, &journal).await?;
        let remaining = Some(after).filter(|after| after.phase != Phase::Deleting);
        self.audit(&journal.request.type_name, &journal, before, remaining).await?;
        Ok(journal)
    }

    /// Last, so that the operation starts only when SpiceDB has all that its command changed.
    async fn let_run(&mut self, journal: Journal) -> Result<Started> {
        spicedb::queue_requester(self, &journal).await?;
        Ok(Started { address: journal.request.resource, operation_id: journal.id, secret: None })
    }

    /// Stores a new record that works at once, and has nothing to undo.
    pub async fn create_ready(&mut self, record: Record) -> Result<Started> {
        let record = Record { phase: Phase::Ready, ..record };
        self.start("create", (None, &record), &programs::confirm_only(), (), false).await
    }

    /// Stores a change that takes something away, and starts the wait for its confirmation.
    pub async fn withdraw(&mut self, verb: &str, before: &Record, after: &Record) -> Result<Started> {
        let after = Record { previous: None, ..after.clone() };
        self.start(verb, (Some(before), &after), &programs::withdraw(), (), true).await
    }

    /// Records something that happened to the installation and is no command on a resource, such as
    /// `master_key.rotate`. `details` is shown to auditors, so it holds no secret and no address.
    pub async fn audit_event(&mut self, action: &str, details: Value) -> Result<()> {
        self.append(action, AuditEntry { input: details, ..AuditEntry::default() }).await
    }

    /// The same for something that happened to one resource, and did not change it.
    pub async fn audit_on(&mut self, action: &str, address: &Address, entry: AuditEntry) -> Result<()> {
        let (namespace, resource_link) = (Some(address.namespace.clone()), view::link(address));
        self.append(action, AuditEntry { namespace, resource_link, ..entry }).await
    }

    pub async fn audit(
        &mut self,
        action: &str,
        journal: &Journal,
        before: Option<&Record>,
        after: Option<&Record>,
    ) -> Result<()> {
        let address = &journal.request.resource;
        let confidential = kind_of(address)?.about().confidential;
        let describe = |record: &Record| {
            let mut fields = view::declared(record);
            for (_, value) in fields.iter_mut().filter(|(name, _)| confidential.contains(&name.as_str())) {
                // The digest shows whether the value changed, and not what it is.
                *value =
                    format!("(hidden {:.8})", self.plane.vault.digest(value.to_string().as_bytes())).into();
            }
            // A revocation changes no field of the spec.
            fields.extend(record.state["ended"].as_str().map(|ending| ("ended".into(), ending.into())));
            fields
        };
        let entry = AuditEntry {
            namespace: Some(journal.request.namespace().into()),
            resource_link: view::link(address),
            operation_id: journal.id.clone(),
            input: journal.request.input.clone(),
            before: before.map(describe),
            after: after.map(describe),
            ..AuditEntry::default()
        };
        self.append(action, entry).await
    }

    pub async fn append(&mut self, action: &str, entry: AuditEntry) -> Result<()> {
        let (actor, token_id) =
            (self.actor(), self.caller.as_ref().and_then(Caller::token_id).map(String::from));
        let entry = AuditEntry { at: Time::now(), actor, token_id, action: action.into(), ..entry };
        crate::audit::append(&mut self.tx, &self.plane.vault, &entry).await
    }
}
