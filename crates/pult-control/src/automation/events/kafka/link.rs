//! The connections to one source's brokers. Nothing here touches the store once they are open.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::time::Duration;

use krafka::auth::{AuthConfig, TlsConfig};
use krafka::consumer::{AutoOffsetReset, Consumer, IsolationLevel};
use krafka::{ConsumerRecord, Kafka, KrafkaError};
use pult_store::Reader;
use secrecy::{ExposeSecret as _, SecretString};
use tokio::time::{Instant, timeout};

use super::Source;
use super::cursor::{Cursor, Span, Survey, Topic};
use super::spec::{KafkaSpec, Mechanism, Start};
use crate::agents::Secret;
use crate::error::Error;
use crate::plane::Plane;

/// For the brokers to answer, with the client's own retries.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// A round of fetches ends with its last, so a broker that has nothing holds up the others for this long.
const FETCH_WAIT: Duration = Duration::from_millis(200);
const MOST_PARTITIONS: usize = 1024;
/// One transaction stores this many, and every other write waits for it.
const BATCH: i32 = 200;
const FETCH_BYTES: i32 = 8 << 20;
const MOST_BATCH_BYTES: usize = 32 << 20;
/// The times that `ListOffsets` takes for the two ends of a partition.
const EARLIEST: i64 = -2;
const LATEST: i64 = -1;

/// Why a source cannot be read, in words that name no address.
pub struct Trouble(pub String);

impl From<Error> for Trouble {
    fn from(error: Error) -> Self {
        Self(error.0.detail)
    }
}

impl From<pult_store::Error> for Trouble {
    fn from(error: pult_store::Error) -> Self {
        Error::from(error).into()
    }
}

/// The client's own texts hold the brokers' addresses, so they are only looked at.
impl From<KrafkaError> for Trouble {
    fn from(error: KrafkaError) -> Self {
        if let KrafkaError::Network(all_failed) = &error
            && let Some(last) = all_failed.get_ref().and_then(|it| it.source()?.downcast_ref::<KrafkaError>())
        {
            return last.clone().into();
        }
        let said = error.to_string().to_lowercase();
        Self(match error {
            KrafkaError::UnknownTopic { topic } => missing(&topic),
            KrafkaError::Broker { code, .. } => format!("the brokers answered {code:?}"),
            KrafkaError::Config { .. } => "the certificates or the key in kafka.tls cannot be used".into(),
            _ if said.contains("undecodable record batch") => {
                let place = said.split_once(" at ").and_then(|(_, rest)| rest.split(';').next());
                format!("the batch at {} is damaged, or unpacks to over 32 MiB", place.unwrap_or("an offset"))
            }
            _ if said.contains("invalid peer certificate") => {
                "a broker's certificate is not trusted, has expired or is for another name".into()
            }
            _ if said.contains("tls handshake") || said.contains("fatal alert") => {
                "the TLS handshake failed; check kafka.tls against the brokers' listener".into()
            }
            KrafkaError::Auth { .. } => "the brokers refused the SASL mechanism, user name or password".into(),
            KrafkaError::Timeout { .. } => silence().0,
            KrafkaError::Network(cause) if cause.kind() == ErrorKind::ConnectionRefused => {
                "the brokers cannot be reached: the connection was refused".into()
            }
            KrafkaError::Protocol { kind, .. } => {
                format!("an answer was not Kafka's ({kind:?}); check the port, and whether it needs kafka.tls")
            }
            _ => "the brokers cannot be reached, or closed the connection; they may need kafka.tls or kafka.sasl"
                .into(),
        })
    }
}

fn missing(topic: &str) -> String {
    format!("the topic {topic} does not exist, or this account may not describe it")
}

fn silence() -> Trouble {
    Trouble(format!("the brokers did not answer in {} s", PATIENCE.as_secs()))
}

pub fn undelivered(topic: &str, partition: i32) -> Trouble {
    Trouble(format!(
        "the brokers do not deliver {topic}/{partition}; this account may lack the right to read it"
    ))
}

/// All that it takes to connect.
pub struct Access {
    pub spec: KafkaSpec,
    password: SecretString,
    client_key: SecretString,
    /// Changes with any of the rest, and says nothing about it.
    pub mark: String,
    pub brokers_mark: String,
}

impl Access {
    pub async fn of(
        plane: &Plane,
        reader: &mut Reader,
        source: &Source,
        spec: &KafkaSpec,
    ) -> Result<Self, Error> {
        let (mut described, mut values) = (serde_json::to_string(spec)?, <[SecretString; 2]>::default());
        for (id, value) in [source.spec.secret_id.as_deref(), spec.client_key()].into_iter().zip(&mut values)
        {
            let Some(id) = id else { continue };
            let (secret, mark) =
                Secret::open(plane, reader, &Secret::address(&source.address.namespace, id)).await?;
            *value = secret;
            described.push_str(&mark);
        }
        let [password, client_key] = values;
        let [mark, brokers_mark] = [described, spec.brokers.join(",")]
            .map(|text| format!("{:.16}", plane.vault.digest(text.as_bytes())));
        Ok(Self { spec: spec.clone(), password, client_key, mark, brokers_mark })
    }

    fn security(&self) -> AuthConfig {
        // A secret that was read from a file ends with that file's last line break.
        let password = self.password.expose_secret().trim_end_matches(['\r', '\n']);
        let signed_in = self.spec.sasl.as_ref().map_or_else(AuthConfig::plaintext, |sasl| {
            let name = sasl.username.as_str();
            match sasl.mechanism {
                Mechanism::Plain => AuthConfig::sasl_plain(name, password),
                Mechanism::ScramSha256 => AuthConfig::sasl_scram_sha256(name, password),
                Mechanism::ScramSha512 => AuthConfig::sasl_scram_sha512(name, password),
            }
        });
        let Some(tls) = &self.spec.tls else { return signed_in };
        let mut config = match &tls.ca_certificate {
            Some(pem) => TlsConfig::new().with_ca_cert_pem(pem.as_str()),
            None => TlsConfig::new().with_native_roots(),
        };
        if let Some(certificate) = &tls.client_certificate {
            let key = self.client_key.expose_secret().trim_start_matches('\u{feff}');
            config = config.with_client_cert_pem(certificate.as_str(), key.as_bytes().to_vec());
        }
        signed_in.with_tls(config)
    }
}

pub struct Link {
    consumer: Consumer,
    topics: Vec<String>,
}

async fn patiently<T>(work: impl Future<Output = Result<T, Trouble>>) -> Result<T, Trouble> {
    timeout(PATIENCE, Box::pin(work)).await.map_err(|_| silence())?
}

impl Link {
    pub async fn open(access: &Access) -> Result<Self, Trouble> {
        let kafka = Kafka::builder(access.spec.brokers.join(","))
            .client_id("pult")
            .security(access.security())
            .connect_timeout(PATIENCE / 2)
            .request_timeout(PATIENCE)
            .metadata_max_age(PATIENCE)
            .max_response_size(MOST_BATCH_BYTES + FETCH_BYTES as usize)
            .allow_auto_create_topics(false);
        patiently(async {
            let consumer = (kafka.connect().await?.consumer_without_group())
                .isolation_level(IsolationLevel::ReadCommitted)
                // Only `Cursor::settle` may pass over messages, since it counts them.
                .auto_offset_reset(AutoOffsetReset::None)
                .enable_auto_commit(false)
                .metrics_push(false)
                .max_poll_records(BATCH)
                .fetch_max_wait(FETCH_WAIT)
                .fetch_max_bytes(FETCH_BYTES)
                .max_decompressed_size(MOST_BATCH_BYTES);
            Ok(Self { consumer: consumer.build().await?, topics: access.spec.topics.clone() })
        })
        .await
    }

    pub async fn survey(&self) -> Result<Survey, Trouble> {
        let mut survey = Survey::new();
        for name in &self.topics {
            survey.insert(name.clone(), patiently(self.topic(name)).await?);
        }
        if survey.values().map(|topic| topic.partitions.len()).sum::<usize>() > MOST_PARTITIONS {
            return Err(Trouble(format!("the topics have more than {MOST_PARTITIONS} partitions in all")));
        }
        Ok(survey)
    }

    async fn topic(&self, name: &str) -> Result<Topic<Span>, Trouble> {
        let found = self.consumer.fetch_metadata(Some(name)).await?.topics.pop();
        let topic =
            found.filter(|topic| !topic.partitions.is_empty()).ok_or_else(|| Trouble(missing(name)))?;
        let all: Vec<_> = topic.partitions.keys().map(|&partition| (name, partition)).collect();
        let mut firsts = self.consumer.offsets_for_times(&all, EARLIEST).await;
        let mut ends = self.consumer.offsets_for_times(&all, LATEST).await;
        let mut partitions = BTreeMap::new();
        for (_, partition) in all {
            let key = (name.to_owned(), partition);
            match (firsts.remove(&key).transpose()?, ends.remove(&key).transpose()?) {
                (Some(first @ 0..), Some(end @ 0..)) => partitions.insert(partition, Span { first, end }),
                _ => return Err(Trouble(format!("the brokers give no offsets for {name}/{partition}"))),
            };
        }
        Ok(Topic { id: topic.topic_id, partitions })
    }

    pub async fn seek(&self, cursor: &Cursor) -> Result<(), Trouble> {
        patiently(async {
            for name in &self.topics {
                let partitions =
                    cursor.offsets().filter(|(topic, ..)| topic == name).map(|it| it.1).collect();
                self.consumer.assign(name, partitions).await?;
            }
            for (topic, partition, next) in cursor.offsets() {
                self.consumer.seek(topic, partition, next).await?;
            }
            Ok(())
        })
        .await
    }

    /// Describing a topic and reading it are two rights, and the client retries a refused fetch in silence.
    pub async fn try_fetching(&self, survey: &Survey) -> Result<(), Trouble> {
        let (mut ends, deadline) = (Cursor::default(), Instant::now() + PATIENCE / 2);
        ends.extend(survey, Start::Latest);
        self.seek(&ends).await?;
        loop {
            self.poll(FETCH_WAIT / 4).await?;
            let unanswered =
                self.consumer.lag().await.into_iter().filter(|(_, it)| it.high_watermark.is_none());
            match unanswered.map(|(place, _)| (place.topic, place.partition)).min() {
                None => return Ok(()),
                Some((topic, partition)) if Instant::now() > deadline => {
                    return Err(undelivered(&topic, partition));
                }
                Some(_) => {}
            }
        }
    }

    /// `None` when the brokers no longer have an offset that was asked for.
    pub async fn poll(&self, wait: Duration) -> Result<Option<Vec<ConsumerRecord>>, Trouble> {
        patiently(async {
            match self.consumer.poll(wait).await {
                Err(KrafkaError::NoOffset { .. }) => Ok(None),
                polled => Ok(Some(polled?)),
            }
        })
        .await
    }

    /// Moves past what is no message, such as the marks of transactions and what they aborted.
    pub async fn catch_up(&self, cursor: &mut Cursor) {
        for (place, lag) in self.consumer.lag().await {
            if let Some(next) = lag.position {
                cursor.move_to(&place.topic, place.partition, next);
            }
        }
    }
}
