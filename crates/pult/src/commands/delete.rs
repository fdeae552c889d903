//! `pult delete`.

use pult_client::Command;

use super::kinds;
use super::session::Session;
use super::target::Target;
use crate::failure::Failure;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
}

pub async fn run(session: &Session, Args { target }: Args) -> anyhow::Result<()> {
    let (collection, id) = target.parts()?;
    let kind = kinds::find(session, &collection).await?;
    if !kind.deletable {
        let failure = Failure::new(format!("{} cannot be deleted", kind.collection));
        return Err(match kind.collection.as_str() {
            "agents" => failure.hint(format!("withdraw it with `pult agent unpublish {id}`")),
            _ => failure,
        }
        .into());
    }
    let resource = kinds::fetch(session, &kind, &id).await?;
    let command = Command::delete(kinds::link(session, &kind).join(&resource.id), resource.revision);
    match session.execute(&command).await? {
        Some(operation) => {
            session.conclude(&operation, &format!("{}/{} is deleted", kind.collection, resource.id))
        }
        None => Ok(()),
    }
}
