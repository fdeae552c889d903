//! The control plane: the management API, its kinds, and the work behind them.
//!
//! `model` is the one resource model and `http` the one way in. The other folders hold kinds.

mod access;
mod activity;
mod after_restore;
mod agents;
mod audit;
mod auth;
mod automation;
pub mod backup;
mod blobs;
mod bulk;
mod clock;
mod custody;
mod error;
mod fleet;
mod health;
mod http;
mod kinds;
mod leader;
mod model;
mod oidc;
mod people;
mod plane;
mod replicas;
mod retention;
mod schedules;
mod services;
pub mod storage;
mod template;
mod upkeep;
mod usage;
mod vault;

pub use agents::{AgentContainer, AgentPods};
pub use auth::spicedb::{SpiceDbContents, SpiceDbReport, SpiceDbSettings};
pub use automation::managed::{RunIsolation, RunSettings};
pub use blobs::{BlobSettings, Digest, Hasher};
pub use custody::Custody;
pub use fleet::model_api::{ModelApi, ModelApiSettings};
pub use health::{Concern, Health};
pub use kinds::spec_schema;
pub use oidc::{Oidc, OidcSettings, Person, SignInError};
pub use people::PendingSignIn;
pub use plane::{ControlPlane, Limits, OpenError, Settings};
pub use replicas::{CLOCK_MARGIN, INTERNAL_REPLICA_PREFIX, ReplicaHealth, ReplicaState};
pub use retention::Retention;
pub use services::ServiceSettings;
pub use vault::{MasterKey, MasterKeyError};

/// The exit code by which `pult workload` says that it will not run the flow that it was given.
pub const WORKLOAD_REFUSED: u8 = 65;
