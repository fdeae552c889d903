//! SpiceDB's gRPC API, in terms of tuples. No error that leaves here has the address.

use std::collections::HashSet;
use std::error::Error;
use std::time::Duration;

use axum::http::uri::PathAndQuery;
use parking_lot::Mutex;
use prost::Message;
use secrecy::ExposeSecret as _;
use tonic::client::Grpc;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Request, Status};
use tonic_prost::ProstCodec;

use super::tuple::{Node, Tuple, Update};
use super::{BATCH, Fault, Page, SpiceDbSettings, wire};

const READ_SCHEMA: &str = "/authzed.api.v1.SchemaService/ReadSchema";
const WRITE_SCHEMA: &str = "/authzed.api.v1.SchemaService/WriteSchema";
const READ: &str = "/authzed.api.v1.PermissionsService/ReadRelationships";
const WRITE: &str = "/authzed.api.v1.PermissionsService/WriteRelationships";
const CHECK: &str = "/authzed.api.v1.PermissionsService/CheckBulkPermissions";
/// A schema may have 4 MiB, which is all that tonic would take for the whole message.
const LARGEST_ANSWER: usize = 8 << 20;

pub struct Client {
    endpoint: Endpoint,
    channel: Mutex<Channel>,
    authorization: AsciiMetadataValue,
    /// With its slash.
    prefix: String,
    timeout: Duration,
}

impl Client {
    /// It connects when it is first used.
    pub fn new(settings: &SpiceDbSettings) -> Result<Self, String> {
        let mut endpoint = Endpoint::from_shared(settings.url.clone())
            .map_err(|_| "SpiceDB's address is not valid")?
            .connect_timeout(settings.timeout);
        if settings.url.starts_with("https:") {
            let tls = match &settings.ca {
                Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
                None => ClientTlsConfig::new().with_native_roots(),
            };
            endpoint = endpoint.tls_config(tls).map_err(|error| {
                format!("cannot set up TLS for SpiceDB: {}", error.source().unwrap_or(&error))
            })?;
        }
        let mut authorization: AsciiMetadataValue = format!("Bearer {}", settings.key.expose_secret())
            .parse()
            .map_err(|_| "SpiceDB's key must be one line of ASCII")?;
        authorization.set_sensitive(true);
        let (channel, prefix) = (Mutex::new(endpoint.connect_lazy()), format!("{}/", settings.prefix));
        Ok(Self { endpoint, channel, authorization, prefix, timeout: settings.timeout })
    }

    /// Empty if none has been written.
    pub async fn read_schema(&self) -> Result<String, Fault> {
        match self.call::<(), wire::Schema>(READ_SCHEMA, ()).await {
            Ok(mut answers) => answers.pop().map(|schema| schema.text).ok_or(Fault::Incomplete),
            Err(status) if status.code() == Code::NotFound => Ok(String::new()),
            Err(status) => Err(status.into()),
        }
    }

    pub async fn write_schema(&self, text: String) -> Result<(), Fault> {
        self.call::<_, wire::WriteResponse>(WRITE_SCHEMA, wire::Schema { text }).await.map_err(explained)?;
        Ok(())
    }

    /// A definition's relationships as they are now, or as they were at the first page.
    pub async fn read(&self, definition: &str, cursor: Option<String>) -> Result<Page, Fault> {
        let request = wire::ReadRelationshipsRequest {
            consistency: Some(wire::Consistency { at_least_as_fresh: None, fully_consistent: Some(true) }),
            relationship_filter: Some(self.filter(definition, None)),
            optional_limit: BATCH as u32,
            optional_cursor: cursor.map(|token| wire::Token { token }),
        };
        let answers: Vec<wire::ReadRelationshipsResponse> = self.call(READ, request).await?;
        let (is_full, mut page) = (answers.len() >= BATCH, Page::default());
        for answer in answers {
            page.tuples.extend(answer.relationship.and_then(|found| self.tuple(found)));
            page.token = answer.read_at.ok_or(Fault::Incomplete)?.token;
            page.next = answer.after_result_cursor.filter(|_| is_full).map(|cursor| cursor.token);
        }
        Ok(page)
    }

    /// Applies all or nothing, and only if `guard`'s definition has a relationship to `expected`, or
    /// without that has none at all. Returns the token of the write.
    pub async fn write(
        &self,
        (guard, expected): (&str, Option<&Node>),
        updates: &[Update],
    ) -> Result<String, Fault> {
        let update = |update: &Update| wire::RelationshipUpdate {
            operation: if update.is_present { wire::TOUCH } else { wire::DELETE },
            relationship: Some(self.relationship(&update.tuple)),
        };
        let request = wire::WriteRelationshipsRequest {
            updates: updates.iter().map(update).collect(),
            optional_preconditions: vec![wire::Precondition {
                operation: if expected.is_some() { wire::MUST_MATCH } else { wire::MUST_NOT_MATCH },
                filter: Some(self.filter(guard, expected)),
            }],
        };
        let mut answers: Vec<wire::WriteResponse> = self.call(WRITE, request).await.map_err(explained)?;
        Ok(answers.pop().and_then(|answer| answer.written_at).ok_or(Fault::Incomplete)?.token)
    }

    /// The questions to which the answer is a plain yes, no earlier than at `token`.
    pub async fn check(&self, questions: &[Tuple], token: &str) -> Result<HashSet<Tuple>, Fault> {
        let mut affirmed = HashSet::new();
        for batch in questions.chunks(BATCH) {
            let at_least_as_fresh = Some(wire::Token { token: token.into() });
            let request = wire::CheckBulkPermissionsRequest {
                consistency: Some(wire::Consistency { at_least_as_fresh, fully_consistent: None }),
                items: batch.iter().map(|question| self.relationship(question)).collect(),
            };
            let mut answers: Vec<wire::CheckBulkPermissionsResponse> = self.call(CHECK, request).await?;
            let answer = answers.pop().filter(|answer| answer.pairs.len() == batch.len());
            for pair in answer.ok_or(Fault::Incomplete)?.pairs {
                if let Some(error) = pair.error {
                    return Err(Status::new(Code::from_i32(error.code), "").into());
                }
                if pair.item.ok_or(Fault::Incomplete)?.permissionship == wire::HAS_PERMISSION {
                    affirmed.extend(pair.request.and_then(|question| self.tuple(question)));
                }
            }
        }
        Ok(affirmed)
    }

    /// On the wire, a call with one answer is a stream of one.
    async fn call<Q, A>(&self, path: &'static str, message: Q) -> Result<Vec<A>, Status>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        let mut request = Request::new(message);
        request.metadata_mut().insert("authorization", self.authorization.clone());
        let channel = self.channel.lock().clone();
        let mut grpc = Grpc::new(channel).max_decoding_message_size(LARGEST_ANSWER);
        let exchange = async {
            grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
            let (path, codec) = (PathAndQuery::from_static(path), ProstCodec::<Q, A>::new());
            let mut stream = grpc.server_streaming(request, path, codec).await?.into_inner();
            let mut answers = Vec::new();
            while let Some(answer) = stream.message().await? {
                answers.push(answer);
            }
            Ok::<_, Status>(answers)
        };
        tokio::time::timeout(self.timeout, exchange).await.unwrap_or_else(|_| {
            // A connection whose peer has vanished would stay open for minutes.
            *self.channel.lock() = self.endpoint.connect_lazy();
            Err(Status::deadline_exceeded(""))
        })
    }

    fn filter(&self, definition: &str, subject: Option<&Node>) -> wire::RelationshipFilter {
        let subject = subject.map(|subject| self.object(subject));
        wire::RelationshipFilter {
            resource_type: format!("{}{definition}", self.prefix),
            optional_subject_filter: subject.map(|subject| wire::SubjectFilter {
                subject_type: subject.object_type,
                optional_subject_id: subject.object_id,
            }),
        }
    }

    fn object(&self, Node { definition, id }: &Node) -> wire::ObjectReference {
        wire::ObjectReference { object_type: format!("{}{definition}", self.prefix), object_id: id.clone() }
    }

    fn relationship(&self, tuple: &Tuple) -> wire::Relationship {
        let object = Some(self.object(&tuple.subject));
        wire::Relationship {
            resource: Some(self.object(&tuple.resource)),
            relation: tuple.relation.clone(),
            subject: Some(wire::SubjectReference { object, optional_relation: String::new() }),
        }
    }

    /// `None` for one that pult cannot have written.
    fn tuple(&self, found: wire::Relationship) -> Option<Tuple> {
        let node = |wire::ObjectReference { object_type, object_id }| {
            Some(Node { definition: object_type.strip_prefix(&self.prefix)?.into(), id: object_id })
        };
        let subject = found.subject.filter(|subject| subject.optional_relation.is_empty())?.object?;
        Some(Tuple { resource: node(found.resource?)?, relation: found.relation, subject: node(subject)? })
    }
}

/// A status's own text can name a host, SpiceDB's or its database's, so it is left out.
impl From<Status> for Fault {
    fn from(status: Status) -> Self {
        let mut causes = std::iter::successors(status.source(), |&cause| cause.source());
        match status.code() {
            _ if causes.any(|cause| cause.to_string().contains("peer certificate")) => Self::Certificate,
            _ if status.source().is_some() => Self::Unreachable,
            Code::Unavailable => Self::Unreachable,
            Code::DeadlineExceeded => Self::Silent,
            Code::Unauthenticated | Code::PermissionDenied => Self::Key,
            code => Self::Refused(format!("{code:?}")),
        }
    }
}

/// For writes, whose faults go to the log alone. These two codes are about what was sent.
fn explained(status: Status) -> Fault {
    match status.code() {
        Code::InvalidArgument | Code::FailedPrecondition => {
            Fault::Refused(format!("{:.500}", status.message()))
        }
        _ => status.into(),
    }
}
