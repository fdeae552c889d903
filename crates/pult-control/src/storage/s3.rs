//! Files under a prefix of an S3 bucket.

use std::error::Error;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt as _;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::buffered::BufWriter;
use object_store::client::{HttpClient, HttpConnector, HttpError, HttpErrorKind};
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{
    ClientConfigKey, ClientOptions, ObjectStore, ObjectStoreExt as _, RetryConfig, RetryError,
};
use tokio::io::AsyncWriteExt as _;

use super::{Chunks, Result, StorageError};

/// S3 takes 10,000 parts, so a file may have 156 GiB.
const PART_BYTES: usize = 16 << 20;
/// For an answer to begin, and for each further piece of it.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Bucket(Arc<dyn ObjectStore>);

/// Gives the library a client with pult's own TLS.
#[derive(Debug)]
struct Connector(reqwest::Client);

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.0.clone()))
    }
}

impl Bucket {
    pub fn open(bucket: &str, prefix: &str) -> Result<Self> {
        let builder = AmazonS3Builder::from_env();
        check_settings(&builder).map_err(|fault| StorageError(fault.into()))?;
        let authorities =
            std::env::var_os("AWS_CA_BUNDLE").filter(|file| !file.is_empty()).map(PathBuf::from);
        let tls =
            pult_net::client_tls(authorities.as_deref()).map_err(|error| StorageError(error.to_string()))?;
        let http = reqwest::Client::builder()
            .tls_backend_preconfigured(tls)
            .redirect(reqwest::redirect::Policy::none())
            .no_proxy()
            .connect_timeout(Duration::from_secs(5))
            .read_timeout(PATIENCE)
            .build()
            .map_err(|error| StorageError(format!("cannot set up an HTTP client: {error}")))?;
        let store = builder
            .with_bucket_name(bucket)
            .with_http_connector(Connector(http))
            .with_retry(RetryConfig { max_retries: 3, retry_timeout: PATIENCE, ..RetryConfig::default() })
            .build()
            .map_err(|error| StorageError(format!("the AWS_ variables cannot be used: {error}")))?;
        Ok(Self(Arc::new(PrefixStore::new(store, path(prefix)?))))
    }

    pub async fn put(&self, name: &str, mut chunks: Chunks) -> Result<()> {
        let mut upload =
            BufWriter::with_capacity(Arc::clone(&self.0), path(name)?, PART_BYTES).with_max_concurrency(2);
        let sent = async {
            while let Some(chunk) = chunks.try_next().await? {
                upload.put(chunk).await.map_err(|error| describe(&error))?;
            }
            upload.shutdown().await.map_err(|error| describe(&error))
        }
        .await;
        if sent.is_err() {
            let _ = upload.abort().await;
        }
        sent
    }

    pub async fn get(&self, name: &str) -> Result<Option<Chunks>> {
        match self.0.get(&path(name)?).await {
            Ok(found) => Ok(Some(Box::pin(found.into_stream().map_err(|error| describe(&error))))),
            Err(error) if is_no_such_file(&error) => Ok(None),
            Err(error) => Err(describe(&error)),
        }
    }

    pub async fn names(&self) -> Result<Vec<String>> {
        let listed = self.0.list_with_delimiter(None).await.map_err(|error| describe(&error))?;
        Ok(listed.objects.iter().filter_map(|object| object.location.filename()).map(String::from).collect())
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        match self.0.delete(&path(name)?).await {
            Err(error) if !is_no_such_file(&error) => Err(describe(&error)),
            _ => Ok(()),
        }
    }

    pub async fn probe(&self) -> Result<()> {
        self.0.list(None).try_next().await.map(drop).map_err(|error| describe(&error))
    }
}

fn path(text: &str) -> Result<Path> {
    Path::parse(text).map_err(|_| StorageError(format!("{text} is no name for S3")))
}

/// Without credentials the library would ask the machine's metadata address, and wait for it.
fn check_settings(builder: &AmazonS3Builder) -> Result<(), &'static str> {
    let sources: [&[Key]; 5] = [
        &[Key::AccessKeyId, Key::SecretAccessKey],
        &[Key::WebIdentityTokenFile, Key::RoleArn],
        &[Key::ContainerCredentialsRelativeUri],
        &[Key::ContainerCredentialsFullUri, Key::ContainerAuthorizationTokenFile],
        &[Key::MetadataEndpoint],
    ];
    if !sources.iter().any(|keys| keys.iter().all(|key| builder.get_config_value(key).is_some())) {
        return Err(
            "S3 needs credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the variables of a role",
        );
    }
    let endpoint = builder.get_config_value(&Key::S3Endpoint).or(builder.get_config_value(&Key::Endpoint));
    let Some(endpoint) = endpoint else { return Ok(()) };
    let allows_http = builder.get_config_value(&Key::Client(ClientConfigKey::AllowHttp));
    let allows_http = allows_http.is_some_and(|text| text == "1" || text.eq_ignore_ascii_case("true"));
    match url::Url::parse(&endpoint).as_ref().map(url::Url::scheme) {
        Ok("https") => Ok(()),
        Ok("http") if allows_http || pult_client::is_loopback(&endpoint) => Ok(()),
        Ok("http") => {
            Err("AWS_ENDPOINT_URL is plain HTTP beyond loopback; use https, or set AWS_ALLOW_HTTP=true")
        }
        _ => Err("AWS_ENDPOINT_URL must be a URL such as https://s3.example.com"),
    }
}

fn find<'a, T: Error + 'static>(error: &'a (dyn Error + 'static)) -> Option<&'a T> {
    // An I/O error's source is not what it wraps, but the source of that.
    let inner = |error: &&'a (dyn Error + 'static)| match error.downcast_ref::<io::Error>() {
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as &(dyn Error + 'static)),
        None => (*error).source(),
    };
    std::iter::successors(Some(error), inner).find_map(|error| error.downcast_ref())
}

/// Such as `NoSuchBucket`.
fn code<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a str> {
    let (code, _) = find::<RetryError>(error)?.body()?.split_once("<Code>")?.1.split_once('<')?;
    code.bytes().all(|byte| byte.is_ascii_alphanumeric()).then_some(code)
}

fn is_no_such_file(error: &object_store::Error) -> bool {
    matches!(error, object_store::Error::NotFound { .. }) && code(error) != Some("NoSuchBucket")
}

/// The library's own words hold the URL.
fn describe(error: &(dyn Error + 'static)) -> StorageError {
    let status = find::<RetryError>(error).and_then(RetryError::status);
    let is_about_tls =
        find::<io::Error>(error).is_some() && format!("{error:?}").contains("InvalidCertificate");
    StorageError(match (status, find::<HttpError>(error).map(HttpError::kind)) {
        (Some(status), _) => format!("S3 answered {} {}", status.as_u16(), code(error).unwrap_or("with no code")),
        _ if is_about_tls => "the certificate of S3 is not trusted, or is for another name; AWS_CA_BUNDLE can name its authority".into(),
        (None, Some(HttpErrorKind::Connect)) => "cannot connect to S3".into(),
        (None, Some(HttpErrorKind::Timeout)) => "S3 did not answer in time".into(),
        (None, Some(_)) => "the connection to S3 broke".into(),
        (None, None) => "the answer is not one of S3; check AWS_ENDPOINT_URL and AWS_REGION".into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_need_credentials_and_tls_beyond_loopback() {
        let fault = |builder: AmazonS3Builder| check_settings(&builder).err().unwrap_or_default();
        let at = |endpoint: &str| {
            AmazonS3Builder::new()
                .with_access_key_id("id")
                .with_secret_access_key("secret")
                .with_endpoint(endpoint)
        };
        assert!(fault(AmazonS3Builder::new()).contains("AWS_ACCESS_KEY_ID"));
        assert!(
            fault(AmazonS3Builder::new().with_config(Key::RoleArn, "role")).contains("AWS_ACCESS_KEY_ID")
        );
        assert!(fault(at("http://s3.example")).contains("AWS_ALLOW_HTTP"));
        assert!(fault(at("s3.example")).contains("must be a URL"));
        for good in [
            at("https://s3.example"),
            at("http://127.0.0.1:1"),
            at("http://s3.example").with_allow_http(true),
        ] {
            assert_eq!(fault(good), "");
        }
    }
}
