//! What a pipeline's recording pass found. A binary in the role `plan` prints it as JSON.

use serde::{Deserialize, Serialize};

/// Holds the JSON input of a recording pass, or of a run that the binary starts.
pub const INPUT_VARIABLE: &str = "PULT_INPUT";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PipelinePlan {
    pub pipeline: String,
    pub steps: Vec<PlannedStep>,
    /// Why the pass stopped before the pipeline's end, if it did. There may be more steps then.
    pub incomplete: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PlannedStep {
    pub key: String,
    /// Such as `resource`, `activity` or `transfer`.
    #[serde(rename = "type")]
    pub type_name: String,
    /// A resource's address, or an activity's function.
    pub what: String,
    pub machines: Vec<String>,
    /// The keys of the steps that it waits for.
    pub after: Vec<String>,
}
