//! Reaching Temporal, and saying why that failed. The SDK's own errors hold the address.

use std::error::Error;
use std::time::Duration;
use std::{fmt, io, iter};

use futures_util::future::BoxFuture;
use pult_api::time::Time;
use secrecy::ExposeSecret as _;
use temporalio_client::errors::ClientConnectError;
use temporalio_client::{
    Client, ClientOptions, ClientTlsOptions, Connection, ConnectionOptions, GrpcCompression,
    NamespacedClient as _, TlsOptions, Url,
};
use temporalio_common::protos::temporal::api::enums::v1::TaskQueueType;
use temporalio_common::protos::temporal::api::taskqueue::v1::TaskQueue;
use temporalio_common::protos::temporal::api::workflowservice::v1::{
    DescribeNamespaceRequest, DescribeTaskQueueRequest,
};
use tonic::{Code, Request, Status};

use crate::TemporalSettings;

const TIME_LIMIT: Duration = Duration::from_secs(5);
/// An idle poll is renewed after a minute, and Temporal lists a poller for five.
const POLLER_SILENCE: Duration = Duration::from_secs(90);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TemporalTrouble {
    Unreachable(String),
    Tls,
    Denied,
    NoNamespace,
    Other(String),
}

impl fmt::Display for TemporalTrouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreachable(cause) => write!(f, "it cannot be reached ({cause})"),
            Self::Tls => f.write_str("the TLS handshake failed"),
            Self::Denied => f.write_str("it refuses pult's credentials"),
            Self::NoNamespace => f.write_str("the namespace does not exist"),
            Self::Other(cause) => f.write_str(cause),
        }
    }
}

impl TemporalTrouble {
    fn of_transport(error: &(dyn Error + 'static)) -> Self {
        let mut causes = iter::successors(Some(error), |&cause| cause.source());
        match causes.find_map(|cause| cause.downcast_ref::<io::Error>()).map(io::Error::kind) {
            // rustls reports every failure as this kind.
            Some(io::ErrorKind::InvalidData) => Self::Tls,
            Some(kind) => Self::Unreachable(kind.to_string()),
            None => Self::Unreachable("the connection failed".into()),
        }
    }
}

impl From<Status> for TemporalTrouble {
    fn from(status: Status) -> Self {
        match status.code() {
            _ if status.source().is_some() => Self::of_transport(&status),
            Code::NotFound => Self::NoNamespace,
            Code::Unauthenticated | Code::PermissionDenied => Self::Denied,
            code => Self::Other(format!("it answers {code:?}")),
        }
    }
}

impl From<ClientConnectError> for TemporalTrouble {
    fn from(error: ClientConnectError) -> Self {
        match error {
            ClientConnectError::SystemInfoCallError(status) => status.into(),
            ClientConnectError::DnsResolutionError { .. } => {
                Self::Unreachable("its name does not resolve".into())
            }
            other => Self::of_transport(&other),
        }
    }
}

pub(super) async fn in_time<T>(
    call: impl Future<Output = Result<T, impl Into<TemporalTrouble>>>,
) -> Result<T, TemporalTrouble> {
    match tokio::time::timeout(TIME_LIMIT, call).await {
        Ok(outcome) => outcome.map_err(Into::into),
        Err(_) => Err(TemporalTrouble::Unreachable(format!("no answer in {TIME_LIMIT:?}"))),
    }
}

/// Returns once Temporal has answered for the namespace.
/// An `async fn` is compiled in each crate that awaits it, and this one brings every call of Temporal's API.
#[inline(never)]
pub(super) fn connect(settings: &TemporalSettings) -> BoxFuture<'_, Result<Client, TemporalTrouble>> {
    Box::pin(open(settings))
}

async fn open(settings: &TemporalSettings) -> Result<Client, TemporalTrouble> {
    let url =
        Url::parse(&settings.url).map_err(|_| TemporalTrouble::Other("its address is not a URL".into()))?;
    let identity = settings.identity.as_ref().map(|identity| {
        ClientTlsOptions::builder()
            .client_cert(identity.certificate.clone().into_bytes())
            .client_private_key(identity.key.expose_secret().as_bytes().to_vec())
            .build()
    });
    let tls = (url.scheme() == "https").then(|| {
        TlsOptions::builder()
            .maybe_server_root_ca_cert(settings.authority.clone().map(String::into_bytes))
            .maybe_client_tls_options(identity)
            .build()
    });
    let options = ConnectionOptions::new(url)
        .maybe_tls_options(tls)
        .maybe_api_key(settings.api_key.as_ref().map(|key| key.expose_secret().to_owned()))
        .grpc_compression(GrpcCompression::None)
        .build();
    let connection = in_time(Connection::connect(options)).await?;
    let client = Client::new(connection, ClientOptions::new(settings.namespace.clone()).build())
        .map_err(ClientConnectError::from)?;
    check_namespace(&client).await?;
    Ok(client)
}

pub(super) async fn check_namespace(client: &Client) -> Result<(), TemporalTrouble> {
    let request = DescribeNamespaceRequest { namespace: client.namespace(), ..Default::default() };
    in_time(async {
        match client.connection().workflow_service().describe_namespace(Request::new(request)).await {
            // A server that sheds load is still there.
            Err(status) if status.code() != Code::ResourceExhausted => Err(status),
            _ => Ok(()),
        }
    })
    .await
}

/// A connection that only observes.
pub struct TemporalProbe(Client);

impl TemporalProbe {
    pub async fn connect(settings: &TemporalSettings) -> Result<Self, TemporalTrouble> {
        connect(settings).await.map(Self)
    }

    /// The workers that have lately asked the queue for steps.
    pub async fn workers(&self, task_queue: &str) -> Result<Vec<String>, TemporalTrouble> {
        let request = DescribeTaskQueueRequest {
            namespace: self.0.namespace(),
            task_queue: Some(TaskQueue { name: task_queue.into(), ..Default::default() }),
            task_queue_type: TaskQueueType::Activity.into(),
            ..Default::default()
        };
        let mut service = self.0.connection().workflow_service();
        let pollers = in_time(service.describe_task_queue(Request::new(request))).await?.into_inner().pollers;
        let lately = (Time::now() - POLLER_SILENCE).millis() / 1000;
        Ok(pollers
            .into_iter()
            .filter(|poller| poller.last_access_time.is_some_and(|time| time.seconds >= lately))
            .map(|poller| poller.identity)
            .collect())
    }
}
