//! Keys and tokens, laid out for a million of them.

use std::hash::BuildHasher as _;
use std::sync::Arc;

use foldhash::quality::FixedState;
use hashbrown::HashTable;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};
use parking_lot::Mutex;
use pult_api::budget::Payer;
use pult_api::secret::{KEY_PREFIX, Sha256, TOKEN_PREFIX, bearer};
use pult_api::snapshot::{AcceptedSecret, Entry, EntryId, KeyEntry, Table, TokenEntry};
use pult_api::time::Time;

use crate::limits::Spending;

/// The hash of the secret that a request brings: as a bearer token, or in `x-api-key`, `api-key` or
/// `x-litellm-api-key`.
pub fn presented_secret(headers: &HeaderMap) -> Option<Sha256> {
    let header = |name: &str| headers.get(name).map(HeaderValue::as_bytes);
    let token = bearer(headers.get(AUTHORIZATION).map(HeaderValue::as_bytes)).map(str::as_bytes);
    // Some clients send several, with a placeholder or a proxy's own token in the others.
    let starting = |prefix: &'static str| move |secret: &&[u8]| secret.starts_with(prefix.as_bytes());
    if let Some(key) = token.filter(starting(KEY_PREFIX)) {
        return Some(Sha256::of(key));
    }
    let plain = header("x-api-key").or_else(|| header("api-key"));
    let ours = plain.filter(starting(KEY_PREFIX)).or(plain.filter(starting(TOKEN_PREFIX)));
    let named = header("x-litellm-api-key").map(|value| bearer(Some(value)).map_or(value, str::as_bytes));
    ours.or(named).or(token.filter(starting("sk-"))).or(plain).or(token).map(Sha256::of)
}

/// One accepted secret of a key or a token.
pub struct Credential {
    pub(crate) secret: Sha256,
    pub(super) until: Time,
    pub(super) grant: Arc<Grant>,
    pub(super) account: Arc<Account>,
}

impl Credential {
    /// The id of its entry.
    pub fn id(&self) -> &str {
        &self.account.id
    }

    /// The same through a key's rotations, and another once its id is used again for somebody else.
    pub fn holder(&self) -> Sha256 {
        match &*self.grant {
            Grant::Key(_) => Sha256::of(serde_json::json!([self.id(), self.account.owner]).to_string()),
            Grant::Token { .. } => Sha256::of(self.secret.0),
            Grant::User { subject, .. } => Sha256::of(subject),
        }
    }

    pub fn grant(&self) -> &Grant {
        &self.grant
    }

    pub(crate) const fn account(&self) -> &Arc<Account> {
        &self.account
    }

    fn belongs_to(&self, entry: &EntryId) -> bool {
        let table = match *self.grant {
            Grant::Key(_) => Table::Key,
            Grant::Token { .. } | Grant::User { .. } => Table::Token,
        };
        table == entry.table && self.id() == entry.id
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Grant {
    Key(KeyGrant),
    /// An admin's token, perhaps bound to one namespace.
    Token {
        namespace: Option<String>,
    },
    /// Any other person's or service's token.
    User {
        subject: String,
        groups: Vec<String>,
        namespace: Option<String>,
    },
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct KeyGrant {
    tier_id: String,
    model_ids: Box<[String]>,
    agent_ids: Box<[String]>,
}

impl KeyGrant {
    pub(super) fn new(tier_id: String, mut model_ids: Vec<String>, mut agent_ids: Vec<String>) -> Self {
        model_ids.sort_unstable();
        agent_ids.sort_unstable();
        Self { tier_id, model_ids: model_ids.into(), agent_ids: agent_ids.into() }
    }

    pub fn tier_id(&self) -> &str {
        &self.tier_id
    }

    pub fn has_model(&self, id: &str) -> bool {
        self.model_ids.binary_search_by(|granted| granted.as_str().cmp(id)).is_ok()
    }

    pub fn has_agent(&self, id: &str) -> bool {
        self.agent_ids.binary_search_by(|granted| granted.as_str().cmp(id)).is_ok()
    }
}

/// What stays the same while a key is changed or rotated.
pub struct Account {
    pub id: AccountId,
    pub owner: Payer,
    pub spending: Mutex<Spending>,
}

impl Account {
    pub(crate) fn new(id: &str, owner: Payer) -> Arc<Self> {
        Arc::new(Self { id: AccountId::new(id), owner, spending: Mutex::default() })
    }
}

/// Most ids fit inside, which saves each key an allocation and each usage row a cache miss.
pub enum AccountId {
    Short(u8, [u8; Self::SHORT]),
    Long(Box<str>),
}

impl AccountId {
    const SHORT: usize = 30;

    fn new(id: &str) -> Self {
        let mut bytes = [0; Self::SHORT];
        match bytes.get_mut(..id.len()) {
            Some(room) => room.copy_from_slice(id.as_bytes()),
            None => return Self::Long(id.into()),
        }
        Self::Short(id.len() as u8, bytes)
    }
}

impl std::ops::Deref for AccountId {
    type Target = str;

    fn deref(&self) -> &str {
        match self {
            Self::Short(length, bytes) => str::from_utf8(&bytes[..usize::from(*length)]).unwrap_or_default(),
            Self::Long(id) => id,
        }
    }
}

#[derive(Clone, Default)]
pub struct Credentials {
    by_secret: Shards,
    /// A key that is being rotated is here once for each secret.
    by_id: Shards,
}

impl Credentials {
    pub fn find(&self, secret: &Sha256) -> Option<&Credential> {
        let hash = hash_of(secret);
        self.by_secret.shard(hash).find(hash, |credential| credential.secret == *secret).map(Arc::as_ref)
    }

    pub fn account(&self, entry: &EntryId) -> Option<Arc<Account>> {
        self.any_of(entry).map(|credential| Arc::clone(&credential.account))
    }

    /// A key's entry, or as much of a token's as tells which one it is.
    pub fn entry(&self, id: &EntryId) -> Option<Entry> {
        let hash = hash_of(id.id.as_str());
        let all: Vec<_> = self.by_id.shard(hash).iter_hash(hash).filter(|it| it.belongs_to(id)).collect();
        // Only a replaced secret ends before its key does.
        let last = all.iter().max_by_key(|credential| credential.until)?;
        let before = |end: Time, until: Time| (until < end).then_some(until);
        let expires_at = before(Time::NEVER, last.until);
        let Grant::Key(grant) = &*last.grant else {
            return Some(Entry::Token(TokenEntry { hash: last.secret, namespace: None, expires_at }));
        };
        let secrets =
            all.iter().map(|it| AcceptedSecret { hash: it.secret, until: before(last.until, it.until) });
        Some(Entry::Key(KeyEntry {
            owner: last.account.owner,
            secrets: secrets.collect(),
            tier_id: grant.tier_id.clone(),
            model_ids: grant.model_ids.to_vec(),
            agent_ids: grant.agent_ids.to_vec(),
            expires_at,
        }))
    }

    pub fn insert(&mut self, credential: Credential) {
        let credential = Arc::new(credential);
        self.by_secret.insert(&credential, |credential| hash_of(credential.secret));
        self.by_id.insert(&credential, |credential| hash_of(credential.id()));
    }

    pub fn remove(&mut self, entry: &EntryId) {
        while let Some(credential) = self.any_of(entry).cloned() {
            self.by_secret.remove(&credential, hash_of(credential.secret));
            self.by_id.remove(&credential, hash_of(credential.id()));
        }
    }

    fn any_of(&self, entry: &EntryId) -> Option<&Arc<Credential>> {
        let hash = hash_of(entry.id.as_str());
        self.by_id.shard(hash).find(hash, |credential| credential.belongs_to(entry))
    }
}

fn hash_of(value: impl std::hash::Hash) -> u64 {
    FixedState::default().hash_one(value)
}

const SHARDS: usize = 256;

/// A table of bare pointers, split so that a change copies one part and shares the rest.
#[derive(Clone)]
struct Shards([Arc<HashTable<Arc<Credential>>>; SHARDS]);

impl Default for Shards {
    fn default() -> Self {
        let empty = Arc::default();
        Self(std::array::from_fn(|_| Arc::clone(&empty)))
    }
}

impl Shards {
    /// The tables themselves use the lowest and the highest bits.
    const fn index(hash: u64) -> usize {
        (hash >> 32) as usize % SHARDS
    }

    fn shard(&self, hash: u64) -> &HashTable<Arc<Credential>> {
        &self.0[Self::index(hash)]
    }

    fn insert(&mut self, credential: &Arc<Credential>, hasher: impl Fn(&Arc<Credential>) -> u64) {
        let hash = hasher(credential);
        Arc::make_mut(&mut self.0[Self::index(hash)]).insert_unique(hash, Arc::clone(credential), hasher);
    }

    fn remove(&mut self, credential: &Arc<Credential>, hash: u64) {
        let shard = Arc::make_mut(&mut self.0[Self::index(hash)]);
        if let Ok(found) = shard.find_entry(hash, |other| Arc::ptr_eq(other, credential)) {
            found.remove();
        }
    }
}
