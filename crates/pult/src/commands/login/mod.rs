//! `pult login` and `pult logout`.

mod device;
mod renewal;
mod saved;

use std::path::Path;

use anyhow::Context as _;
use pult_client::{Client, Link};
use serde_json::Value;

pub use self::renewal::{expiry_of, token_source};
pub use self::saved::{Login, Logins};
use super::options::{Options, parse_url};
use crate::failure::Failure;
use crate::{text, ui};

#[derive(clap::Args)]
pub struct Args {
    /// The server [default: the one that other commands would use]
    #[arg(value_name = "URL", value_parser = parse_url)]
    server: Option<String>,
    /// Save the token on standard input, instead of signing in through a browser
    #[arg(long)]
    with_token: bool,
}

#[derive(clap::Args)]
pub struct LogoutArgs {
    /// The server [default: the one that other commands would use]
    #[arg(value_name = "URL", value_parser = parse_url)]
    server: Option<String>,
}

pub async fn login(mut options: Options, args: Args) -> anyhow::Result<()> {
    let format = options.format()?;
    options.url = args.server.or(options.url);
    let target = options.target()?;
    let client = Client::anonymous(&target.url, target.ca.as_deref(), target.insecure)?;
    let ca = target.ca.map(std::path::absolute).transpose()?;
    let (token, renewal) = if args.with_token {
        (text::read(Path::new("-"))?.trim().to_owned(), None)
    } else {
        let oidc = client.sign_in().await?.oidc.ok_or_else(|| {
            Failure::new(format!("{} has no single sign-on", client.server()))
                .hint("ask its admin for a token, and pipe that into `pult login --with-token`")
        })?;
        for other in Logins::read()?.sharing(&oidc, client.server()) {
            ui::warn(&format!(
                "{} could use this sign-in at {other}; go on only if you trust it as much",
                client.server()
            ));
        }
        device::sign_in(oidc, ca.as_deref()).await?
    };
    let me: Value =
        client.with_token(&token)?.get(&Link::to("me")).await.map_err(|error| match error.problem() {
            Some(problem) => {
                Failure::new(format!("{} does not take the token: {}", client.server(), problem.detail))
            }
            None => Failure::from(&error),
        })?;

    let mut logins = Logins::lock().await?;
    logins.add(client.server(), Login { token, renewal, ca, insecure: target.insecure });
    logins.save()?;
    match format {
        Some(format) => ui::print(format.render(&me)?)?,
        None => ui::done(&format!("signed in to {} as {}", client.server(), ui::cell(&me["subject"]))),
    }
    if options.token.is_some() {
        ui::warn("PULT_TOKEN or the setting `token` is set, and comes before this sign-in");
    }
    Ok(())
}

pub async fn logout(mut options: Options, args: LogoutArgs) -> anyhow::Result<()> {
    options.url = args.server.or(options.url);
    let url = options.target()?.url;
    let mut logins = Logins::lock().await?;
    let login = logins.remove(&url).with_context(|| format!("you are not signed in to {url}"))?;
    logins.save()?;
    drop(logins);
    ui::done(&format!("signed out of {url}"));
    match &login.renewal {
        Some(renewal) => {
            if let Err(error) = renewal.revoke(login.ca.as_deref()).await {
                ui::warn(&format!("the refresh token is deleted here, but not revoked: {error}"));
            }
        }
        None => ui::hint("the token itself works until it expires or is revoked"),
    }
    Ok(())
}
