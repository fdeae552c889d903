//! The example in ARCHITECTURE.md. Only this crate's tests have it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::Findings;
use crate::model::{About, Kind, Nothing, Scope, Typed};

pub struct Notice;

/// A line for a team to read.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NoticeSpec {
    text: String,
}

impl Kind for Notice {
    const ABOUT: About = About {
        columns: &[("TEXT", "/text")],
        ..About::new("Notice", "notices", "notice", Scope::Namespace)
    };

    type Spec = NoticeSpec;
    type State = Nothing;
    type Private = Nothing;
    type Derived = Nothing;

    fn validate(notice: &mut Typed<Self>, _: Option<&Typed<Self>>, findings: &mut Findings) {
        findings.require(!notice.spec.text.is_empty(), "text", "must not be empty");
    }
}
