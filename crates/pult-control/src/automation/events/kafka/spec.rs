//! What a Kafka source asks for, and what was observed of it.

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject as _;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::cursor::{Cursor, Survey};
use crate::agents::Secret;
use crate::error::Findings;
use crate::model::Reference;

const MOST_BROKERS: usize = 32;
const MOST_TOPICS: usize = 32;
const MOST_PEM_BYTES: usize = 64 << 10;

/// The cluster and the topics of a source of the type `kafka`.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct KafkaSpec {
    /// As `host:port`. One is enough: it names the others.
    pub brokers: Vec<String>,
    pub topics: Vec<String>,
    /// Where to begin in a topic that this source has not read before.
    #[serde(default)]
    pub start: Start,
    /// Without it, the connections are not encrypted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls: Option<KafkaTls>,
    /// The password is the secret that `secretId` names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sasl: Option<KafkaSasl>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "KafkaStart")]
pub enum Start {
    /// With the messages that are written from now on.
    #[default]
    Latest,
    /// With the oldest that the brokers have.
    Earliest,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct KafkaTls {
    /// In PEM: the only authorities to trust. Without it, the system's are trusted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_certificate: Option<String>,
    /// In PEM, for brokers that ask for one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_certificate: Option<String>,
    /// The secret that holds that certificate's key, in PEM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_key_secret_id: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct KafkaSasl {
    pub mechanism: Mechanism,
    pub username: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "KafkaMechanism")]
pub enum Mechanism {
    #[serde(rename = "PLAIN")]
    Plain,
    #[serde(rename = "SCRAM-SHA-256")]
    ScramSha256,
    #[serde(rename = "SCRAM-SHA-512")]
    ScramSha512,
}

impl KafkaSpec {
    pub fn validate(&mut self, has_secret: bool, findings: &mut Findings) {
        let (brokers, topics) = (self.brokers.len(), self.topics.len());
        findings.require((1..=MOST_BROKERS).contains(&brokers), "kafka.brokers", "must name 1 to 32 brokers");
        for (index, broker) in self.brokers.iter().enumerate().take(MOST_BROKERS) {
            let field = format!("kafka.brokers[{index}]");
            findings.require(
                is_broker(broker),
                &field,
                "must be one host:port, such as kafka.example.com:9093",
            );
        }
        findings.require((1..=MOST_TOPICS).contains(&topics), "kafka.topics", "must name 1 to 32 topics");
        for (index, topic) in self.topics.iter().enumerate().take(MOST_TOPICS) {
            let field = format!("kafka.topics[{index}]");
            findings.require(is_topic(topic), &field, "must be 1 to 249 letters, digits, '.', '_' or '-'");
            findings.require(!self.topics[..index].contains(topic), &field, "is named twice");
        }
        if let Some(tls) = &mut self.tls {
            tls.validate(findings);
        }
        let Some(sasl) = &self.sasl else {
            return findings.require(!has_secret, "secretId", "is the SASL password, so it needs kafka.sasl");
        };
        findings.require(has_secret, "secretId", "must name the secret that holds the SASL password");
        findings.require(!sasl.username.is_empty(), "kafka.sasl.username", "must not be empty");
        findings.require_line(&sasl.username, "kafka.sasl.username");
        findings.require(
            sasl.mechanism != Mechanism::Plain || self.tls.is_some(),
            "kafka.sasl.mechanism",
            "PLAIN sends the password as it is, so it needs kafka.tls",
        );
    }

    /// Beside the source's `secretId`.
    pub fn references(&self) -> Vec<Reference> {
        Vec::from_iter(self.client_key().map(|id| Reference::to::<Secret>("kafka.tls.clientKeySecretId", id)))
    }

    pub(super) fn client_key(&self) -> Option<&str> {
        self.tls.as_ref()?.client_key_secret_id.as_deref()
    }
}

impl KafkaTls {
    fn validate(&mut self, findings: &mut Findings) {
        for (name, pem) in
            [("caCertificate", &mut self.ca_certificate), ("clientCertificate", &mut self.client_certificate)]
        {
            let (field, Some(pem)) = (format!("kafka.tls.{name}"), pem) else { continue };
            *pem = pem.trim_start_matches('\u{feff}').into();
            if pem.contains("PRIVATE KEY") {
                findings.add(field, "holds a private key, which belongs in a secret");
            } else {
                findings.require(
                    is_certificates(pem),
                    &field,
                    "must be certificates in PEM, of 64 KiB at most",
                );
            }
        }
        findings.require(
            self.client_certificate.is_some() == self.client_key_secret_id.is_some(),
            "kafka.tls",
            "needs both clientCertificate and clientKeySecretId, or neither",
        );
    }
}

fn is_certificates(pem: &str) -> bool {
    let mut certificates = CertificateDer::pem_slice_iter(pem.as_bytes()).peekable();
    pem.len() <= MOST_PEM_BYTES && certificates.peek().is_some() && certificates.all(|it| it.is_ok())
}

fn is_broker(text: &str) -> bool {
    let Some((host, port)) = text.rsplit_once(':') else { return false };
    let is_host = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => (1..=253).contains(&host.len()) && host.bytes().all(is_name_byte),
    };
    is_host && !port.starts_with('+') && port.parse::<std::num::NonZeroU16>().is_ok()
}

fn is_topic(text: &str) -> bool {
    (1..=249).contains(&text.len()) && !matches!(text, "." | "..") && text.bytes().all(is_name_byte)
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_' | b'-')
}

/// As of the last look at the brokers, which is at most a few seconds old while a worker runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct KafkaState {
    pub status: KafkaStatus,
    /// Why it is `failing`.
    pub problem: Option<String>,
    pub partitions: usize,
    /// How many offsets lie between what has been stored and the partitions' ends.
    pub lag: Option<u64>,
    /// How many messages became no event: refused ones, and those that the brokers deleted unread.
    pub skipped: u64,
    /// Which was the latest of those, and why.
    pub last_skipped: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum KafkaStatus {
    Reading,
    /// pult goes on trying.
    Failing,
    #[default]
    Off,
}

impl KafkaState {
    pub(super) fn reading(cursor: &Cursor, survey: &Survey) -> Self {
        Self {
            status: KafkaStatus::Reading,
            problem: None,
            partitions: cursor.offsets().count(),
            lag: Some(cursor.lag(survey)),
            skipped: cursor.skipped,
            last_skipped: cursor.last_skipped.clone(),
        }
    }

    pub(super) fn fail(&mut self, problem: &str) {
        (self.status, self.problem, self.lag) = (KafkaStatus::Failing, Some(problem.into()), None);
    }

    pub(super) fn switch_off(&mut self) {
        (self.status, self.problem, self.lag) = (KafkaStatus::Off, None, None);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn faults(change: &Value, has_secret: bool) -> Vec<String> {
        let mut spec = json!({"brokers": ["kafka-0.example:9093", "[::1]:9092"], "topics": ["a.b_c-1"]});
        json_patch::merge(&mut spec, change);
        let mut findings = Findings::default();
        serde_json::from_value::<KafkaSpec>(spec).unwrap().validate(has_secret, &mut findings);
        findings.into_error().0.errors.into_iter().map(|error| error.field).collect()
    }

    #[test]
    fn each_mistake_is_named_by_its_field() {
        let plain = json!({"mechanism": "PLAIN", "username": "pult"});
        assert!(faults(&json!({}), false).is_empty());
        assert!(faults(&json!({"sasl": plain, "tls": {}}), true).is_empty());
        for broker in ["kafka", "a:1,b:2", "SSL://a:1", "a:0", "a:65536", ":1", "::1:9092", "a b:1"] {
            assert_eq!(faults(&json!({"brokers": [broker]}), false), ["kafka.brokers[0]"], "{broker}");
        }
        for (change, has_secret, field) in [
            (json!({"topics": []}), false, "kafka.topics"),
            (json!({"topics": ["a", "a"]}), false, "kafka.topics[1]"),
            (json!({"topics": ["a/b"]}), false, "kafka.topics[0]"),
            (json!({}), true, "secretId"),
            (json!({"sasl": plain, "tls": {}}), false, "secretId"),
            (json!({"sasl": plain}), true, "kafka.sasl.mechanism"),
            (json!({"tls": {"caCertificate": "/etc/ca.pem"}}), false, "kafka.tls.caCertificate"),
            (json!({"tls": {"clientKeySecretId": "key"}}), false, "kafka.tls"),
        ] {
            assert_eq!(faults(&change, has_secret), [field], "{change}");
        }
    }
}
