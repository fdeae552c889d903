//! Sending a request past the guard.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::{Arc, OnceLock};

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::{self, HeaderValue};
use tokio::time::{Instant, timeout_at};
use url::{Host, Position, Url};

use super::{
    Answer, Guard, MAX_REDIRECTS, MAX_TIME, MAX_URL_BYTES, OutsideError, Refusal, Request, Response,
};
use crate::Secrets;
use crate::scrub::Scrubber;

type Lookup = Pin<Box<dyn Future<Output = io::Result<Vec<IpAddr>>> + Send>>;
type Resolver = Box<dyn Fn(String) -> Lookup + Send + Sync>;

pub(crate) struct Outside {
    guard: Guard,
    resolver: Resolver,
    scrubber: Scrubber,
    /// Loaded at the first request, so that an agent which makes none does not hold the authorities.
    tls: OnceLock<Option<rustls::ClientConfig>>,
}

impl Outside {
    pub fn new(allowed_hosts: &[impl AsRef<str>], secrets: &Secrets) -> Self {
        Self {
            guard: Guard::new(allowed_hosts),
            resolver: Box::new(|name| {
                Box::pin(async {
                    Ok(tokio::net::lookup_host((name, 0)).await?.map(|found| found.ip()).collect())
                })
            }),
            scrubber: Scrubber::new(secrets),
            tls: OnceLock::new(),
        }
    }

    #[cfg(test)]
    pub fn resolving(self, resolve: impl Fn(&str) -> Vec<IpAddr> + Send + Sync + 'static) -> Self {
        Self { resolver: Box::new(move |name| Box::pin(std::future::ready(Ok(resolve(&name))))), ..self }
    }

    #[cfg(test)]
    pub fn trusting(self, authority: &std::path::Path) -> Self {
        Self { tls: pult_net::client_tls(Some(authority)).ok().into(), ..self }
    }

    /// Takes the agent's secrets out of a text.
    pub fn scrub(&self, text: impl Into<String>) -> String {
        self.scrubber.scrub(text.into())
    }

    pub async fn fetch(&self, mut request: Request) -> Result<Response, OutsideError> {
        request.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("gzip, deflate"));
        self.open(request).await?.read().await
    }

    /// Returns at the head of the answer. The request's timeout goes on to cover the body.
    pub async fn open(&self, mut request: Request) -> Result<Answer<'_>, OutsideError> {
        let deadline = Instant::now() + request.timeout.min(MAX_TIME);
        // `Host` would select another site at the checked address, and the rest belong to the connection.
        for name in [
            header::HOST,
            header::CONTENT_LENGTH,
            header::TRANSFER_ENCODING,
            header::CONNECTION,
            header::UPGRADE,
        ] {
            request.headers.remove(name);
        }
        let mut redirects = Vec::new();
        loop {
            let response =
                timeout_at(deadline, self.send(&request)).await.map_err(|_| OutsideError::TimedOut)??;
            let status = response.status();
            let follows = request.follow_redirects && matches!(status.as_u16(), 301..=303 | 307 | 308);
            let Some(location) = response.headers().get(header::LOCATION).filter(|_| follows) else {
                return Ok(Answer { response, redirects, deadline, received: 0, scrubber: &self.scrubber });
            };
            if redirects.len() == MAX_REDIRECTS {
                return Err(OutsideError::TooManyRedirects);
            }
            let location = String::from_utf8_lossy(location.as_bytes()).into_owned();
            request.redirect(status, &location)?;
            redirects.push((status, location));
        }
    }

    /// Each hop has a client of its own, which knows no address but the checked ones.
    async fn send(&self, request: &Request) -> Result<reqwest::Response, OutsideError> {
        let checked = self.checked_addresses(&request.url).await?;
        let tls =
            self.tls.get_or_init(|| pult_net::client_tls(None).ok()).clone().ok_or(OutsideError::Tls)?;
        let client = reqwest::Client::builder()
            .tls_backend_preconfigured(tls)
            .redirect(reqwest::redirect::Policy::none())
            .no_proxy()
            .dns_resolver(Arc::new(checked))
            .build()
            .map_err(|_| OutsideError::Tls)?;
        let mut sending =
            client.request(request.method.clone(), request.url.clone()).headers(request.headers.clone());
        if let Some(body) = &request.body {
            sending = sending.body(body.clone());
        }
        sending.send().await.map_err(|_| OutsideError::Unreachable(self.host(&request.url)))
    }

    async fn checked_addresses(&self, url: &Url) -> Result<Checked, OutsideError> {
        let refused = |refusal| match refusal {
            Refusal::NotHttp => OutsideError::BadUrl,
            _ => OutsideError::Refused { host: self.host(url), refusal },
        };
        if url.as_str().len() > MAX_URL_BYTES {
            return Err(OutsideError::BadUrl);
        }
        self.guard.check_url(url).map_err(refused)?;
        let (Some(Host::Domain(name)), Some(port)) = (url.host(), url.port_or_known_default()) else {
            // An address in the URL is dialled as it stands.
            return Ok(Checked(Vec::new()));
        };
        let found = (self.resolver)(name.to_owned()).await.unwrap_or_default();
        let found = found.iter().map(|address| SocketAddr::new(address.to_canonical(), port)).collect();
        let allowed = self.guard.passing(found).map_err(refused)?;
        if allowed.is_empty() { Err(OutsideError::Unresolved(self.host(url))) } else { Ok(Checked(allowed)) }
    }

    fn host(&self, url: &Url) -> String {
        self.scrubber.host(&url[Position::BeforeHost..Position::AfterPort])
    }
}

struct Checked(Vec<SocketAddr>);

impl Resolve for Checked {
    fn resolve(&self, _: Name) -> Resolving {
        Box::pin(std::future::ready(Ok(Box::new(self.0.clone().into_iter()) as Addrs)))
    }
}
