//! Who is calling, and what they may do. Every route is decided in `decide`, and the default is no.

mod audience;
mod author;
mod caller;
mod decide;
mod relationship;
mod run;
mod sign_in;
pub mod spicedb;
mod subject;

pub use audience::Audience;
pub use author::Author;
pub use caller::{Caller, Credential, Origin, Role, SYSTEM, authenticate};
pub use decide::{Place, Right};
pub use relationship::{Object, Relation, Relationship, RelationshipSpec};
pub use run::{PIPELINE_LABEL, RunScope};
pub use sign_in::{Identity, signed_in};
pub use subject::{Subject, SubjectType};
