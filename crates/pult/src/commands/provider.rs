//! `pult provider`.

use pult_client::Link;
use serde_json::Value;

use super::parse_id;
use super::session::Session;
use crate::ui::{self, Table};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Ask a provider which models it offers
    Models {
        #[arg(value_parser = parse_id)]
        id: String,
    },
}

pub async fn run(session: &Session, Command::Models { id }: Command) -> anyhow::Result<()> {
    let offered: Value = session.client.get(&Link::to("providers").join(&id).join("models")).await?;
    session.print(&offered["items"], || {
        let mut table = Table::new(["upstream model", "offered as"]);
        for model in offered["items"].as_array().into_iter().flatten() {
            table.push([ui::cell(&model["id"]), ui::cell(&model["modelIds"])]);
        }
        table
    })
}
