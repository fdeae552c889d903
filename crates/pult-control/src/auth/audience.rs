//! Who, apart from admins, may see a record. The store indexes it, so such a list scans nothing else.

use std::fmt;

/// Its text is stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Audience {
    /// The subject whom the record belongs to.
    Of(String),
    /// The same while it is a credential that works, so that those can be counted.
    HeldBy(String),
    /// Who made a token that works, and so may know its secret. It shows the token to nobody.
    MadeBy(String),
    /// The subject, even when bound to this namespace, of a record of the installation.
    OfWithin(String, String),
    /// The admins of a namespace, of a record of the installation.
    AdminsOf(String),
    /// The owner and the invokers of an agent.
    CallersOf(String),
    OwnerOf(String),
    /// Of a run that has not ended, so that those can be found. It shows the run to nobody.
    Unended,
}

impl fmt::Display for Audience {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Of(subject) => write!(formatter, "of:{subject}"),
            Self::HeldBy(subject) => write!(formatter, "held:{subject}"),
            Self::MadeBy(subject) => write!(formatter, "made:{subject}"),
            Self::OfWithin(subject, namespace) => write!(formatter, "within:{namespace}:{subject}"),
            Self::AdminsOf(namespace) => write!(formatter, "admins:{namespace}"),
            Self::CallersOf(agent) => write!(formatter, "callers:{agent}"),
            Self::OwnerOf(agent) => write!(formatter, "owner:{agent}"),
            Self::Unended => formatter.write_str("unended"),
        }
    }
}

impl Audience {
    /// Finds a collection's records for this audience, in every namespace.
    pub fn filter(&self, collection: &str) -> pult_store::Filter {
        pult_store::Filter {
            audiences: Some(vec![self.to_string()]),
            ..pult_store::Filter::collection(collection)
        }
    }
}
