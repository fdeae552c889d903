//! Sending a request and reading its answer.

use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use pult_api::sign_in::{SIGN_IN_PATH, SignIn};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use secrecy::{ExposeSecret as _, SecretString};
use serde::de::DeserializeOwned;
use url::{Host, Url};

use crate::Error;

/// How to reach a server.
#[derive(Clone, Debug)]
pub struct Connection {
    pub url: String,
    pub token: SecretString,
    /// A PEM file with authorities to trust besides the system's.
    pub ca: Option<PathBuf>,
    /// Allows the token over plain HTTP beyond loopback.
    pub insecure: bool,
}

/// Gives the token for each request. It is told of a token that the server has just refused.
pub type TokenSource = Arc<
    dyn Fn(Option<SecretString>) -> Pin<Box<dyn Future<Output = Result<SecretString, Error>> + Send>>
        + Send
        + Sync,
>;

#[derive(Clone)]
enum Credential {
    None,
    Fixed(SecretString),
    Renewed(TokenSource),
}

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    /// Any of them serves. Clones move on to the next together.
    servers: Arc<[String]>,
    turn: Arc<AtomicUsize>,
    credential: Credential,
}

impl Client {
    pub fn new(connection: Connection) -> Result<Self, Error> {
        Self::anonymous(&connection.url, connection.ca.as_deref(), connection.insecure)?
            .with_token(connection.token.expose_secret())
    }

    /// A client that has no token yet.
    pub fn anonymous(url: &str, ca: Option<&Path>, insecure: bool) -> Result<Self, Error> {
        let url = Url::parse(url)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https") && url.username().is_empty())
            .ok_or_else(|| {
                Error::Settings("the server's address must be a URL such as https://pult.example.com".into())
            })?;
        let server = url.as_str().trim_end_matches('/').trim_end_matches(pult_api::API_ROOT).to_owned();
        let plain = url.scheme() == "http";
        if plain && !is_loopback(url.as_str()) && !insecure {
            return Err(Error::Settings(format!(
                "refusing to send a token over plain HTTP to {server}; use https, or pass --insecure"
            )));
        }
        let http = if plain {
            pult_net::local_http_client()
        } else {
            pult_net::client_tls(ca).and_then(pult_net::http_client)
        };
        let http = http.map_err(|error| Error::Settings(error.to_string()))?;
        Ok(Self { http, servers: [server].into(), turn: Arc::default(), credential: Credential::None })
    }

    /// A replica's client, for a `url` that names several servers with commas between.
    pub fn for_any_of(connection: Connection) -> Result<Self, Error> {
        let urls = connection.url.split(',').map(str::trim);
        let clients = urls.map(|url| Self::new(Connection { url: url.into(), ..connection.clone() }));
        let mut clients = clients.collect::<Result<Vec<_>, _>>()?;
        let servers: Arc<[String]> = clients.iter().map(|client| client.server().to_owned()).collect();
        if servers.iter().any(|server| server.starts_with("https") != servers[0].starts_with("https")) {
            return Err(Error::Settings("the servers' addresses must all be https, or all http".into()));
        }
        // So replicas with the same list spread over it.
        let [first] = pult_api::secret::random_bytes();
        Ok(Self { servers, turn: Arc::new(usize::from(first).into()), ..clients.swap_remove(0) })
    }

    pub(crate) fn has_spare(&self) -> bool {
        self.servers.len() > 1
    }

    /// Makes the call, and leaves the next one to the next server if this one fails it.
    pub(crate) async fn or_move_on<T>(
        &self,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let turn = self.turn.load(Ordering::Relaxed);
        call.await.inspect_err(|error| {
            if error.problem().is_none_or(|problem| problem.status >= 500) {
                let _ = self.turn.compare_exchange(turn, turn + 1, Ordering::Relaxed, Ordering::Relaxed);
            }
        })
    }

    pub fn with_token(&self, token: &str) -> Result<Self, Error> {
        let token = token.trim();
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::Settings("the token is empty, or holds characters that no token has".into()));
        }
        Ok(Self { credential: Credential::Fixed(token.into()), ..self.clone() })
    }

    pub fn with_token_source(&self, source: TokenSource) -> Self {
        Self { credential: Credential::Renewed(source), ..self.clone() }
    }

    /// What the next request would be sent with.
    pub async fn token(&self) -> Result<Option<SecretString>, Error> {
        match &self.credential {
            Credential::None => Ok(None),
            Credential::Fixed(token) => Ok(Some(token.clone())),
            Credential::Renewed(source) => source(None).await.map(Some),
        }
    }

    /// How people sign in to this server.
    pub async fn sign_in(&self) -> Result<SignIn, Error> {
        self.call(self.request(Method::GET, SIGN_IN_PATH), Duration::from_secs(30)).await
    }

    /// The server's URL, without a final slash.
    pub fn server(&self) -> &str {
        &self.servers[self.turn.load(Ordering::Relaxed) % self.servers.len()]
    }

    /// Starts a request to an absolute path, such as a link in an answer. [`Self::send`] adds the token.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.server()))
    }

    /// The outer error means that there was no token to send.
    pub(crate) async fn exchange(&self, request: RequestBuilder) -> Result<reqwest::Result<Response>, Error> {
        let Some(token) = self.token().await? else { return Ok(request.send().await) };
        let spare = request.try_clone();
        let answer = request.bearer_auth(token.expose_secret()).send().await;
        // A token can end before its time, as when the issuer retires the key that signed it.
        if let (Credential::Renewed(source), Ok(response), Some(spare)) = (&self.credential, &answer, spare)
            && response.status() == StatusCode::UNAUTHORIZED
        {
            let renewed = source(Some(token.clone())).await?;
            if renewed.expose_secret() != token.expose_secret() {
                return Ok(spare.bearer_auth(renewed.expose_secret()).send().await);
            }
        }
        Ok(answer)
    }

    /// Sends the request, and turns any answer but a success into an error.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response, Error> {
        let response = self.exchange(request).await?.map_err(|error| self.unreachable(&error))?;
        if response.status().is_success() {
            return Ok(response);
        }
        Err(Error::Problem(self.read(response).await?))
    }

    pub(crate) async fn call<T: DeserializeOwned>(
        &self,
        request: RequestBuilder,
        timeout: Duration,
    ) -> Result<T, Error> {
        self.read(self.send(request.timeout(timeout)).await?).await
    }

    pub(crate) async fn read<T: DeserializeOwned>(&self, response: Response) -> Result<T, Error> {
        let status = response.status().as_u16();
        let body = response.bytes().await.map_err(|error| self.unreachable(&error))?;
        pult_api::json::read(&body).map_err(|_| Error::Foreign { server: self.server().into(), status })
    }

    pub(crate) fn unreachable(&self, error: &reqwest::Error) -> Error {
        Error::Unreachable { server: self.server().into(), cause: root_cause(error) }
    }
}

pub(crate) fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

/// Whether a URL names this machine's loopback interface.
pub fn is_loopback(url: &str) -> bool {
    match Url::parse(url).ok().as_ref().and_then(Url::host) {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client(url: &str, insecure: bool) -> Result<Client, Error> {
        Client::new(Connection { url: url.into(), token: "cpt_x\n".into(), ca: None, insecure })
    }

    #[test]
    fn a_token_crosses_a_network_in_the_clear_only_when_told() {
        for url in ["http://127.0.0.2:1", "http://localhost:1/", "http://[::1]:1", "https://pult.example"] {
            assert!(client(url, false).is_ok(), "{url}");
        }
        for url in ["http://pult.example", "http://localhost.example", "http://192.0.2.1"] {
            assert!(client(url, false).is_err_and(|error| error.to_string().contains("--insecure")), "{url}");
            assert!(client(url, true).is_ok(), "{url}");
        }
    }
}
