//! The messages of `authzed.api.v1` that pult uses, with only the fields that it uses.
//!
//! On the wire a `oneof` is its fields, so they are optional fields here.

use prost::Message;

pub const TOUCH: i32 = 2;
pub const DELETE: i32 = 3;
pub const MUST_NOT_MATCH: i32 = 1;
pub const MUST_MATCH: i32 = 2;
pub const HAS_PERMISSION: i32 = 2;

/// A `ZedToken` or a `Cursor`.
#[derive(Message)]
pub struct Token {
    #[prost(string, tag = "1")]
    pub token: String,
}

#[derive(Message)]
pub struct ObjectReference {
    #[prost(string, tag = "1")]
    pub object_type: String,
    #[prost(string, tag = "2")]
    pub object_id: String,
}

#[derive(Message)]
pub struct SubjectReference {
    #[prost(message, optional, tag = "1")]
    pub object: Option<ObjectReference>,
    #[prost(string, tag = "2")]
    pub optional_relation: String,
}

/// A `CheckBulkPermissionsRequestItem` has the same three fields, with a permission as the second.
#[derive(Message)]
pub struct Relationship {
    #[prost(message, optional, tag = "1")]
    pub resource: Option<ObjectReference>,
    #[prost(string, tag = "2")]
    pub relation: String,
    #[prost(message, optional, tag = "3")]
    pub subject: Option<SubjectReference>,
}

#[derive(Message)]
pub struct Consistency {
    #[prost(message, optional, tag = "2")]
    pub at_least_as_fresh: Option<Token>,
    #[prost(bool, optional, tag = "4")]
    pub fully_consistent: Option<bool>,
}

#[derive(Message)]
pub struct SubjectFilter {
    #[prost(string, tag = "1")]
    pub subject_type: String,
    #[prost(string, tag = "2")]
    pub optional_subject_id: String,
}

#[derive(Message)]
pub struct RelationshipFilter {
    #[prost(string, tag = "1")]
    pub resource_type: String,
    #[prost(message, optional, tag = "4")]
    pub optional_subject_filter: Option<SubjectFilter>,
}

#[derive(Message)]
pub struct ReadRelationshipsRequest {
    #[prost(message, optional, tag = "1")]
    pub consistency: Option<Consistency>,
    #[prost(message, optional, tag = "2")]
    pub relationship_filter: Option<RelationshipFilter>,
    #[prost(uint32, tag = "3")]
    pub optional_limit: u32,
    #[prost(message, optional, tag = "4")]
    pub optional_cursor: Option<Token>,
}

#[derive(Message)]
pub struct ReadRelationshipsResponse {
    #[prost(message, optional, tag = "1")]
    pub read_at: Option<Token>,
    #[prost(message, optional, tag = "2")]
    pub relationship: Option<Relationship>,
    #[prost(message, optional, tag = "3")]
    pub after_result_cursor: Option<Token>,
}

#[derive(Message)]
pub struct RelationshipUpdate {
    #[prost(int32, tag = "1")]
    pub operation: i32,
    #[prost(message, optional, tag = "2")]
    pub relationship: Option<Relationship>,
}

#[derive(Message)]
pub struct Precondition {
    #[prost(int32, tag = "1")]
    pub operation: i32,
    #[prost(message, optional, tag = "2")]
    pub filter: Option<RelationshipFilter>,
}

#[derive(Message)]
pub struct WriteRelationshipsRequest {
    #[prost(message, repeated, tag = "1")]
    pub updates: Vec<RelationshipUpdate>,
    #[prost(message, repeated, tag = "2")]
    pub optional_preconditions: Vec<Precondition>,
}

/// A `WriteRelationshipsResponse` or a `WriteSchemaResponse`.
#[derive(Message)]
pub struct WriteResponse {
    #[prost(message, optional, tag = "1")]
    pub written_at: Option<Token>,
}

#[derive(Message)]
pub struct CheckBulkPermissionsRequest {
    #[prost(message, optional, tag = "1")]
    pub consistency: Option<Consistency>,
    #[prost(message, repeated, tag = "2")]
    pub items: Vec<Relationship>,
}

#[derive(Message)]
pub struct CheckBulkPermissionsResponse {
    #[prost(message, repeated, tag = "2")]
    pub pairs: Vec<CheckBulkPermissionsPair>,
}

#[derive(Message)]
pub struct CheckBulkPermissionsPair {
    #[prost(message, optional, tag = "1")]
    pub request: Option<Relationship>,
    #[prost(message, optional, tag = "2")]
    pub item: Option<CheckBulkPermissionsResponseItem>,
    #[prost(message, optional, tag = "3")]
    pub error: Option<Status>,
}

#[derive(Message)]
pub struct CheckBulkPermissionsResponseItem {
    #[prost(int32, tag = "1")]
    pub permissionship: i32,
}

#[derive(Message)]
pub struct Status {
    #[prost(int32, tag = "1")]
    pub code: i32,
}

/// A `ReadSchemaResponse` or a `WriteSchemaRequest`.
#[derive(Message)]
pub struct Schema {
    #[prost(string, tag = "1")]
    pub text: String,
}
