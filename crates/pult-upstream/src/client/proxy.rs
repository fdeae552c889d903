//! The outbound proxy's settings. No error here quotes them.

use std::net::IpAddr;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use secrecy::{ExposeSecret as _, SecretString};
use url::{Host, Url};

use super::dial::bare_host;
use crate::{Redactor, SetupError};

pub struct Proxy {
    pub host: String,
    pub port: u16,
    login: Option<Login>,
    exemptions: Vec<Exemption>,
}

struct Login {
    password: SecretString,
    token: SecretString,
    header: SecretString,
}

impl Proxy {
    pub fn new(url: &str, no_proxy: &[String]) -> Result<Self, SetupError> {
        let url = if url.contains("://") { Url::parse(url) } else { Url::parse(&format!("http://{url}")) };
        let not_a_url = || SetupError::Proxy("is not a URL");
        let url = url.map_err(|_| not_a_url())?;
        if url.scheme() != "http" {
            return Err(SetupError::Proxy("must be reached by plain HTTP"));
        }
        // A password with a bare `/`, `?` or `#` ends up here, and its user is taken for the host.
        if url.path() != "/" || url.query().is_some() || url.fragment().is_some() {
            return Err(SetupError::Proxy("has something after its port"));
        }
        let login = (!url.username().is_empty() || url.password().is_some()).then(|| {
            let password = percent_decode_str(url.password().unwrap_or_default());
            let pair: Vec<_> =
                percent_decode_str(url.username()).chain(*b":").chain(password.clone()).collect();
            let token = BASE64_STANDARD.encode(pair);
            Login {
                password: password.decode_utf8_lossy().as_ref().into(),
                header: format!("proxy-authorization: Basic {token}\r\n").into(),
                token: token.into(),
            }
        });
        let items = no_proxy.iter().flat_map(|list| list.split(',')).flat_map(str::split_whitespace);
        let exemptions =
            items.zip(1..).map(|(item, number)| Exemption::parse(item).ok_or(SetupError::NoProxy(number)));
        let (host, port) = bare_host(&url).zip(url.port_or_known_default()).ok_or_else(not_a_url)?;
        Ok(Self { host, port, login, exemptions: exemptions.collect::<Result<_, _>>()? })
    }

    /// A header's whole line, or nothing.
    pub fn authorization(&self) -> &str {
        self.login.as_ref().map_or("", |login| login.header.expose_secret())
    }

    /// An error page of the proxy looks like the provider's own words.
    pub fn hide_from<'a>(&'a self, redactor: Redactor<'a>) -> Redactor<'a> {
        let login = self.login.as_ref();
        redactor
            .and(Some(&self.host), login.map(|login| &login.password))
            .and(None, login.map(|login| &login.token))
    }

    /// It goes by the name alone, and looks nothing up.
    pub fn exempts(&self, host: &str, port: u16) -> bool {
        let (host, address) = (host.trim_end_matches('.'), host.parse::<IpAddr>().ok());
        self.exemptions.iter().filter(|exemption| exemption.port.is_none_or(|only| only == port)).any(
            |exemption| match &exemption.hosts {
                Hosts::All => true,
                Hosts::Range(range) => address.is_some_and(|address| range.contains(&address)),
                Hosts::Domain(domain) => {
                    host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
                }
            },
        )
    }
}

struct Exemption {
    hosts: Hosts,
    port: Option<u16>,
}

enum Hosts {
    All,
    Range(IpNet),
    /// With all names below it.
    Domain(String),
}

impl Exemption {
    fn parse(item: &str) -> Option<Self> {
        if let Ok(range) = item.parse::<IpNet>().or_else(|_| item.parse::<IpAddr>().map(Into::into)) {
            return Some(Self { hosts: Hosts::Range(range), port: None });
        }
        let (host, port) = match item.rsplit_once(':') {
            Some((host, port)) if !item.ends_with(']') => (host, Some(port.parse().ok()?)),
            _ => (item, None),
        };
        if host == "*" {
            return Some(Self { hosts: Hosts::All, port });
        }
        let hosts = match Host::parse(host.trim_start_matches("*.").trim_matches('.')).ok()? {
            Host::Domain(domain) if domain.contains('*') => return None,
            Host::Domain(domain) => Hosts::Domain(domain),
            Host::Ipv4(address) => Hosts::Range(IpAddr::from(address).into()),
            Host::Ipv6(address) => Hosts::Range(IpAddr::from(address).into()),
        };
        Some(Self { hosts, port })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exemptions_match_whole_labels_ranges_and_ports() {
        let list =
            ["Corp.example, .lab.example,*.dev.example,".into(), "192.0.2.0/25 ::1,llm:8000,[::2]:80".into()];
        let proxy = Proxy::new("proxy.example:3128", &list).unwrap();
        for host in
            ["corp.example", "a.b.corp.example.", "lab.example", "x.dev.example", "192.0.2.9", "::1", "::2"]
        {
            assert!(proxy.exempts(host, 80), "{host}");
        }
        for host in ["notcorp.example", "corp.example.test", "192.0.2.200", "llm", "localhost"] {
            assert!(!proxy.exempts(host, 80), "{host}");
        }
        assert!(proxy.exempts("llm", 8000));
        assert!(Proxy::new("proxy.example", &["*".into()]).unwrap().exempts("any.example", 443));
    }

    #[test]
    fn a_bad_setting_is_refused_without_being_quoted() {
        for url in [
            "socks5://ann:hunter2@gate.example",
            "https://ann:hunter2@gate.example",
            "http://ann:hunter2/x@gate.example",
            "http://ann:12#hunter2@gate.example",
            "http://ann:hunter2@gate.example:99999",
        ] {
            let error = Proxy::new(url, &[]).err().unwrap();
            let said = format!("{error} {error:?}");
            assert!(!said.contains("hunter2") && !said.contains("gate.example"), "{said}");
        }
        for item in ["http://a.example", "a.*.example", "192.0.2.0/99", "a:b", "."] {
            let error = Proxy::new("gate.example", &[format!("fine.example,{item}")]).err();
            assert!(matches!(error, Some(SetupError::NoProxy(2))), "{item}");
        }
    }

    #[test]
    fn the_proxy_is_hidden_in_what_it_says() {
        let proxy = Proxy::new("http://ann:hunter%402@gate.example", &[]).unwrap();
        let said =
            proxy.hide_from(Redactor::new(None, None)).clean("gate.example got hunter@2 as YW5uOmh1bnRlckAy");
        assert_eq!(said, "[hidden] got [hidden] as [hidden]");
    }
}
