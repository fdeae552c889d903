//! A snapshot in memory. It is immutable once served, and shares with its successor all that a
//! change did not touch, so readers take no lock and a change costs little however many keys there are.

mod credentials;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use pult_api::budget::Payer;
use pult_api::replica::EntryChange;
use pult_api::secret::{Sealed, SealingKey, Sha256};
use pult_api::snapshot::{
    AgentEntry, Entry, EntryId, InvokerEntry, ModelEntry, ProviderEntry, RouteEntry, Table, TierEntry,
    UserTokenEntry,
};
use pult_api::time::Time;
use secrecy::SecretString;

use self::credentials::Credentials;
pub use self::credentials::{Account, Credential, Grant, KeyGrant, presented_secret};
use crate::meters::Meters;

#[derive(Clone, Default)]
pub struct Snapshot {
    catalog: Arc<Catalog>,
    credentials: Credentials,
}

impl Snapshot {
    pub const fn catalog(&self) -> &Arc<Catalog> {
        &self.catalog
    }

    /// For comparing with an earlier snapshot, in the tables where that can show a withdrawal.
    pub fn entry(&self, id: &EntryId) -> Option<Entry> {
        let (name, catalog) = (id.id.as_str(), &self.catalog);
        match id.table {
            Table::Key | Table::Token => self.credentials.entry(id),
            Table::Provider => catalog.providers.get(name).map(|it| Entry::Provider(it.entry.clone())),
            Table::Model => catalog.models.get(name).map(|it| Entry::Model(ModelEntry::clone(it))),
            Table::Route => catalog.routes.get(name).map(|it| Entry::Route(RouteEntry::clone(it))),
            Table::Agent => catalog.agents.get(name).map(|it| Entry::Agent(it.entry.clone())),
            Table::Invoker => catalog.invoker_ids.get(name).cloned().map(Entry::Invoker),
            Table::Tier | Table::Spend | Table::AgentPolicy => None,
        }
    }

    /// Whether the key that this account was opened for is still here.
    pub fn credential(&self, secret: &Sha256, now: Time) -> Option<&Credential> {
        self.credentials.find(secret).filter(|credential| now < credential.until)
    }
}

/// Everything but keys and tokens, by id.
#[derive(Clone, Default)]
pub struct Catalog {
    pub tiers: HashMap<Arc<str>, TierEntry>,
    pub providers: BTreeMap<Arc<str>, Arc<WithSecret<ProviderEntry>>>,
    pub models: BTreeMap<Arc<str>, Arc<ModelEntry>>,
    pub routes: BTreeMap<Arc<str>, Arc<RouteEntry>>,
    pub agents: BTreeMap<Arc<str>, Arc<WithSecret<AgentEntry>>>,
    /// The id of the tier that limits callers who bring a token to an agent.
    pub token_tier_id: Option<String>,
    /// Each with the number of relationships that say so.
    pub invokers: BTreeMap<InvokerEntry, usize>,
    invoker_ids: HashMap<Arc<str>, InvokerEntry>,
}

pub struct WithSecret<T> {
    pub entry: T,
    pub secret: Option<SecretString>,
}

/// Turns changes into a snapshot.
pub struct Editor {
    key: SealingKey,
    meters: Arc<Meters>,
    /// Most keys grant the same few things, so equal grants are stored once.
    grants: HashSet<Arc<Grant>>,
    grants_after_sweep: usize,
}

impl Editor {
    pub fn new(key: SealingKey, meters: Arc<Meters>) -> Self {
        Self { key, meters, grants: HashSet::default(), grants_after_sweep: 0 }
    }

    /// Keys and tokens that are in `served` keep their accounts, and so their limits.
    pub fn apply(&mut self, draft: &mut Snapshot, served: &Snapshot, changes: Vec<EntryChange>) {
        for EntryChange { id, entry, secret } in changes {
            withdraw(draft, &id);
            if let Some(entry) = entry
                && self.insert(draft, served, &id, entry, secret).is_none()
            {
                tracing::error!(
                    "the secret of {} was not sealed for this replica, which leaves it out",
                    id.id
                );
            }
        }
        if self.grants.len() > 2 * self.grants_after_sweep {
            self.grants.retain(|grant| Arc::strong_count(grant) > 1);
            self.grants_after_sweep = self.grants.len();
        }
    }

    fn insert(
        &mut self,
        draft: &mut Snapshot,
        served: &Snapshot,
        id: &EntryId,
        entry: Entry,
        sealed: Option<Sealed>,
    ) -> Option<()> {
        let secret = match sealed {
            Some(sealed) => Some(self.key.open(&sealed)?),
            None => None,
        };
        // An id that comes back with another owner is another key.
        let account = |owner| {
            served
                .credentials
                .account(id)
                .filter(|known| known.owner == owner)
                .unwrap_or_else(|| Account::new(&id.id, owner))
        };
        let (name, catalog) = (id.id.as_str(), &mut draft.catalog);
        match entry {
            Entry::Key(key) => {
                let grant = self.share(Grant::Key(KeyGrant::new(key.tier_id, key.model_ids, key.agent_ids)));
                let (account, expiry) = (account(key.owner), key.expires_at.unwrap_or(Time::NEVER));
                for accepted in key.secrets {
                    let until = accepted.until.map_or(expiry, |until| until.min(expiry));
                    let (grant, account) = (Arc::clone(&grant), Arc::clone(&account));
                    draft.credentials.insert(Credential { secret: accepted.hash, until, grant, account });
                }
            }
            Entry::Token(token) => draft.credentials.insert(Credential {
                secret: token.hash,
                until: token.expires_at.unwrap_or(Time::NEVER),
                grant: self.share(Grant::Token { namespace: token.namespace }),
                account: account(Payer::default()),
            }),
            Entry::UserToken(UserTokenEntry { token, subject, groups }) => {
                draft.credentials.insert(Credential {
                    secret: token.hash,
                    until: token.expires_at.unwrap_or(Time::NEVER),
                    grant: self.share(Grant::User { subject, groups, namespace: token.namespace }),
                    account: account(Payer::default()),
                })
            }
            Entry::Invoker(invoker) => {
                let catalog = Arc::make_mut(catalog);
                *catalog.invokers.entry(invoker.clone()).or_default() += 1;
                catalog.invoker_ids.insert(name.into(), invoker);
            }
            Entry::Tier(tier) => _ = Arc::make_mut(catalog).tiers.insert(name.into(), tier),
            Entry::Model(model) => _ = Arc::make_mut(catalog).models.insert(name.into(), Arc::new(model)),
            Entry::Route(route) => _ = Arc::make_mut(catalog).routes.insert(name.into(), Arc::new(route)),
            Entry::Spend(spend) => self.meters.learn(&spend),
            Entry::Provider(entry) => {
                Arc::make_mut(catalog).providers.insert(name.into(), Arc::new(WithSecret { entry, secret }));
            }
            Entry::Agent(entry) => {
                Arc::make_mut(catalog).agents.insert(name.into(), Arc::new(WithSecret { entry, secret }));
            }
            Entry::AgentPolicy(policy) => Arc::make_mut(catalog).token_tier_id = policy.tier_id,
        }
        Some(())
    }

    fn share(&mut self, grant: Grant) -> Arc<Grant> {
        self.grants.get(&grant).cloned().unwrap_or_else(|| {
            let grant = Arc::new(grant);
            self.grants.insert(Arc::clone(&grant));
            grant
        })
    }
}

fn withdraw(draft: &mut Snapshot, id: &EntryId) {
    let (name, catalog) = (id.id.as_str(), &mut draft.catalog);
    match id.table {
        Table::Key | Table::Token => draft.credentials.remove(id),
        Table::Tier => _ = Arc::make_mut(catalog).tiers.remove(name),
        Table::Provider => _ = Arc::make_mut(catalog).providers.remove(name),
        Table::Model => _ = Arc::make_mut(catalog).models.remove(name),
        Table::Route => _ = Arc::make_mut(catalog).routes.remove(name),
        Table::Spend => {}
        Table::Invoker => {
            let catalog = Arc::make_mut(catalog);
            if let Some(invoker) = catalog.invoker_ids.remove(name)
                && let Some(others @ 2..) = catalog.invokers.remove(&invoker)
            {
                catalog.invokers.insert(invoker, others - 1);
            }
        }
        Table::Agent => _ = Arc::make_mut(catalog).agents.remove(name),
        Table::AgentPolicy => Arc::make_mut(catalog).token_tier_id = None,
    }
}
