//! Sending a request and reading its answer.

use std::path::PathBuf;
use std::time::Duration;

use reqwest::{Method, RequestBuilder, Response};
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

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    server: String,
    token: SecretString,
}

impl Client {
    pub fn new(connection: Connection) -> Result<Self, Error> {
        let url = Url::parse(&connection.url)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https") && url.username().is_empty())
            .ok_or_else(|| {
                Error::Settings("the server's address must be a URL such as https://pult.example.com".into())
            })?;
        let server = url.as_str().trim_end_matches('/').trim_end_matches(pult_api::API_ROOT).to_owned();
        let plain = url.scheme() == "http";
        if plain && !is_loopback(url.as_str()) && !connection.insecure {
            return Err(Error::Settings(format!(
                "refusing to send a token over plain HTTP to {server}; use https, or pass --insecure"
            )));
        }
        let token = connection.token.expose_secret().trim();
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::Settings("the token is empty, or holds characters that no token has".into()));
        }
        let http = if plain {
            pult_net::local_http_client()
        } else {
            pult_net::client_tls(connection.ca.as_deref()).and_then(pult_net::http_client)
        };
        Ok(Self {
            http: http.map_err(|error| Error::Settings(error.to_string()))?,
            server,
            token: token.into(),
        })
    }

    /// The server's URL, without a final slash.
    pub fn server(&self) -> &str {
        &self.server
    }

    /// Starts a request to an absolute path, such as a link in an answer.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.server)).bearer_auth(self.token.expose_secret())
    }

    /// Sends the request, and turns any answer but a success into an error.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response, Error> {
        let response = request.send().await.map_err(|error| self.unreachable(&error))?;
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
        serde_json::from_slice(&body).map_err(|_| Error::Foreign { server: self.server.clone(), status })
    }

    pub(crate) fn unreachable(&self, error: &reqwest::Error) -> Error {
        let mut cause: &dyn std::error::Error = error;
        while let Some(source) = cause.source() {
            cause = source;
        }
        Error::Unreachable { server: self.server.clone(), cause: cause.to_string() }
    }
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
