//! Talking to Valkey. No address or password leaves this file, so its errors are in pult's own words.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{fmt, fs, io};

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, ErrorKind, InfoDict, RedisError, Script, TlsCertificates};

use super::allowance::{Answer, Ask};

/// A Valkey that takes longer is treated as down.
pub const TIMEOUT: Duration = Duration::from_millis(500);
/// Nobody waits for this, except at the start.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

static EXCHANGE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("exchange.lua")));

/// Servers before version 7 cannot tell whether a write would be allowed.
const TRIAL: &str = "
    redis.call('TIME')
    for _, write in ipairs({{'SET', KEYS[1], '1'}, {'PEXPIRE', KEYS[1], '1'}, {'ZADD', KEYS[1], '1', '1'}}) do
      if redis.acl_check_cmd and not redis.acl_check_cmd(unpack(write)) then
        return redis.error_reply('NOPERM to write')
      end
    end
    return redis.call('GET', KEYS[1])";

/// A Valkey or Redis server.
#[derive(Clone)]
pub struct Valkey(Client);

impl fmt::Debug for Valkey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Valkey")
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ValkeySettingError {
    #[error("--valkey is not a URL such as redis://:PASSWORD@HOST:6379, or rediss://… for TLS")]
    Url,
    #[error("--valkey-ca needs TLS; let --valkey start with rediss://")]
    NoTls,
    #[error("cannot read --valkey-ca {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("--valkey-ca {} holds no usable certificate in PEM form", .0.display())]
    NoCertificate(PathBuf),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ValkeyError {
    #[error("Valkey cannot be reached")]
    Unreachable,
    #[error("Valkey does not answer in time")]
    Slow,
    #[error("Valkey's certificate is not trusted, or it does not speak TLS")]
    Tls,
    #[error("Valkey refuses the password, or wants one")]
    Password,
    #[error("Valkey does not let this user run pult's script")]
    Forbidden,
    #[error("Valkey is a read-only replica")]
    ReadOnly,
    #[error("Valkey is out of memory")]
    Full,
    #[error("Valkey gives an unexpected answer ({0})")]
    Unexpected(String),
}

impl From<RedisError> for ValkeyError {
    fn from(error: RedisError) -> Self {
        let text = error.to_string();
        let mentions = |words: &[&str]| words.iter().any(|word| text.contains(word));
        match error.code() {
            Some("NOAUTH" | "WRONGPASS") => Self::Password,
            Some("NOPERM") => Self::Forbidden,
            Some("READONLY") => Self::ReadOnly,
            Some("OOM") => Self::Full,
            Some(_) if mentions(&["ACL", "unknown command"]) => Self::Forbidden,
            Some(code) => Self::Unexpected(code.into()),
            None if error.kind() == ErrorKind::AuthenticationFailed => Self::Password,
            None if error.is_timeout() => Self::Slow,
            None if mentions(&["certificate", "corrupt message", "tls handshake"]) => Self::Tls,
            None if error.is_io_error() => Self::Unreachable,
            None => Self::Unexpected(error.category().into()),
        }
    }
}

/// What `pult doctor` wants to know. Some hosted servers do not tell `info`.
pub struct ValkeyFacts {
    pub round_trip: Duration,
    info: Option<InfoDict>,
}

impl ValkeyFacts {
    /// A field of `INFO`.
    pub fn get(&self, field: &str) -> Option<String> {
        self.info.as_ref()?.get(field)
    }
}

impl Valkey {
    /// With `ca`, only that authority is trusted.
    pub fn new(url: &str, ca: Option<&Path>) -> Result<Self, ValkeySettingError> {
        let client = Client::open(url).map_err(|_| ValkeySettingError::Url)?;
        let Some(path) = ca else { return Ok(Self(client)) };
        if !matches!(client.get_connection_info().addr(), redis::ConnectionAddr::TcpTls { .. }) {
            return Err(ValkeySettingError::NoTls);
        }
        let pem = fs::read_to_string(path)
            .map_err(|cause| ValkeySettingError::Unreadable { path: path.into(), cause })?;
        let has_certificate = pem.contains("BEGIN CERTIFICATE");
        let certificates = TlsCertificates { client_tls: None, root_cert: Some(pem.into_bytes()) };
        let client = Client::build_with_tls(url, certificates).ok().filter(|_| has_certificate);
        client.map(Self).ok_or_else(|| ValkeySettingError::NoCertificate(path.into()))
    }

    pub(super) async fn connect(&self) -> Result<Connection, ValkeyError> {
        let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let connecting = self.0.get_multiplexed_async_connection_with_config(&config);
        within(CONNECT_TIMEOUT, connecting).await.map(Connection)
    }

    /// It writes no key.
    pub async fn examine(&self) -> Result<ValkeyFacts, ValkeyError> {
        let Connection(mut connection) = self.connect().await?;
        let script = Script::new(TRIAL);
        let mut round_trip = Duration::MAX;
        for _ in 0..5 {
            let (started, call) = (Instant::now(), script.key("pult:doctor"));
            within(TIMEOUT, call.invoke_async::<redis::Value>(&mut connection)).await?;
            round_trip = round_trip.min(started.elapsed());
        }
        let info = within(TIMEOUT, redis::cmd("INFO").query_async::<InfoDict>(&mut connection)).await.ok();
        Ok(ValkeyFacts { round_trip, info })
    }
}

async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, RedisError>>,
) -> Result<T, ValkeyError> {
    Ok(tokio::time::timeout(limit, call).await.map_err(|_| ValkeyError::Slow)??)
}

#[derive(Clone, Copy)]
pub enum Presence {
    /// It counts among those that divide a limit when Valkey is down.
    Counts,
    Idle,
    Gone,
}

/// Who is speaking, and for which installation and role.
pub struct Member<'a> {
    pub prefix: String,
    pub id: &'a str,
    pub presence: Presence,
}

pub struct Heard {
    /// If not, Valkey has lost or dropped all that this replica held.
    pub was_known: bool,
    pub other_sharers: u32,
    pub recalled: Vec<u128>,
    pub answers: Vec<Answer>,
}

pub struct Connection(MultiplexedConnection);

impl Connection {
    pub async fn exchange(
        &mut self,
        Member { prefix, id, presence }: &Member<'_>,
        pools: &[u128],
        asks: &[Ask],
    ) -> Result<Heard, ValkeyError> {
        let mut call = EXCHANGE.prepare_invoke();
        for set in ["living", "sharers", "recalls"] {
            call.key(format!("{prefix}:{set}"));
        }
        for pool in pools {
            call.key(format!("{prefix}:{pool:032x}"));
        }
        let presence = match presence {
            Presence::Counts => "counts",
            Presence::Idle => "idle",
            Presence::Gone => "gone",
        };
        call.arg(*id).arg(presence).arg(serde_json::to_string(asks).unwrap_or_default());
        let (was_known, other_sharers, recalls, figures): (bool, u32, Vec<String>, Vec<f64>) =
            within(TIMEOUT, call.invoke_async(&mut self.0)).await?;

        let is_sound = figures.iter().all(|figure| figure.is_finite() && *figure >= 0.0);
        let answer = |&[level, spare, batch, others_open, others_spare]: &[[f64; 3]; 5]| Answer {
            level,
            spare,
            batch,
            others_open,
            others_spare,
        };
        let answers: Vec<_> = figures.as_chunks::<3>().0.as_chunks::<5>().0.iter().map(answer).collect();
        if !is_sound || answers.len() != asks.len() {
            return Err(ValkeyError::Unexpected("not one for each pool".into()));
        }
        let pool_of = |recall: &String| u128::from_str_radix(recall.rsplit(':').next()?, 16).ok();
        Ok(Heard {
            was_known,
            other_sharers,
            recalled: recalls.iter().filter_map(pool_of).collect(),
            answers,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_setting_is_named_without_its_value() {
        let refusal = |url, ca: Option<&str>| Valkey::new(url, ca.map(Path::new)).unwrap_err().to_string();
        for url in ["", "127.0.0.1:6379", "http://:hunter2@127.0.0.1", "redis://:hunter2@127.0.0.1/first"] {
            assert_eq!(refusal(url, None), ValkeySettingError::Url.to_string());
        }
        assert!(refusal("valkey://127.0.0.1", Some("Cargo.toml")).contains("needs TLS"));
        assert!(refusal("rediss://127.0.0.1", Some("Cargo.toml")).contains("no usable certificate"));
        assert!(refusal("rediss://127.0.0.1", Some("missing.pem")).contains("missing.pem"));
        assert_eq!(format!("{:?}", Valkey::new("redis://:hunter2@127.0.0.1", None).unwrap()), "Valkey");
    }
}
