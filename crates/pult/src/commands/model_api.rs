//! `pult model-api`.

use pult_client::Link;
use serde_json::json;

use super::session::Session;

#[derive(clap::Subcommand)]
pub enum Command {
    /// End every certificate that has been issued, and have the servers write new ones
    Rotate,
}

pub async fn run(session: &Session, Command::Rotate: Command) -> anyhow::Result<()> {
    let link = Link::to("environment").verb("rotate-certificates");
    let Some(operation) = session.execute(&pult_client::Command::post(link, &json!({}))).await? else {
        return Ok(());
    };
    session.conclude(&operation, "the old certificates are refused; take new ones from a server's folder ssl")
}
