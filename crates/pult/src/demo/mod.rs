//! `pult demo`: a server, and the main job done through its public API.
//!
//! Each line that it prints reports an answer that it has just received.

mod farewell;
mod setup;
mod tour;
mod upstream;

use std::net::SocketAddr;

use anyhow::bail;
use clap::builder::BoolishValueParser;
use secrecy::SecretString;

use self::upstream::Upstream;
use crate::roles::{self, ServeArgs, Server};

#[derive(clap::Args)]
pub struct Args {
    /// An OpenAI-compatible server, such as http://127.0.0.1:8080 [default: the echo adapter, no model]
    #[arg(long, env = "PULT_UPSTREAM", value_name = "URL", hide_env_values = true)]
    upstream: Option<String>,
    /// Its API key. Prefer the variable: other users can see a flag
    #[arg(long, env = "PULT_UPSTREAM_KEY", value_name = "KEY", hide_env_values = true)]
    upstream_key: Option<String>,
    /// Which of its models to use [default: the first chat model that it lists]
    #[arg(long, env = "PULT_UPSTREAM_MODEL", value_name = "NAME")]
    upstream_model: Option<String>,
    /// Stop the server afterwards
    #[arg(long, env = "PULT_EXIT", value_parser = BoolishValueParser::new())]
    exit: bool,
    #[command(flatten)]
    serve: ServeArgs,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    roles::runtime(args.serve.threads)?.block_on(async {
        let key =
            args.upstream_key.as_deref().map(str::trim).filter(|key| !key.is_empty()).map(SecretString::from);
        let upstream = match &args.upstream {
            Some(url) => Some(Upstream::discover(url, key, args.upstream_model).await?),
            None => None,
        };
        let stopping = args.exit.then_some(args.serve.listen);
        let server = Server::start(args.serve, true).await?;
        let shown = show(&server, upstream.as_ref(), stopping).await;
        let stopped = server.shut_down().await;
        shown.and(stopped)
    })
}

async fn show(
    server: &Server,
    upstream: Option<&Upstream>,
    stopping: Option<SocketAddr>,
) -> anyhow::Result<()> {
    let mut stop = std::pin::pin!(server.stop_requested());
    let leftovers = tokio::select! {
        leftovers = tour::run(server, upstream) => leftovers?,
        () = &mut stop => bail!("the demo was stopped before its end; it can be run again"),
    };
    farewell::print(server, &leftovers, stopping)?;
    if stopping.is_none() {
        stop.await;
    }
    Ok(())
}
