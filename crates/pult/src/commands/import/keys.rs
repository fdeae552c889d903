//! Importing keys. Each stands alone, so one that is refused does not stop the others.

use futures_util::{StreamExt as _, stream};
use pult_client::{Answer, Command};
use serde_json::json;

use super::Tally;
use super::comparison::Change;
use crate::commands::apply::AT_ONCE;
use crate::commands::session::Session;
use crate::litellm::{Key, Notes};
use crate::ui::{self, Detail};

pub async fn send_all(
    session: &Session,
    changes: &[(&Key, Change)],
    tally: &mut Tally,
    notes: &mut Notes,
) -> anyhow::Result<()> {
    let progress = ui::waiting("sending keys");
    let sending = changes.iter().map(async |(key, change)| (key, change, send(session, key, change).await));
    let mut outcomes = stream::iter(sending).buffered(AT_ONCE).enumerate();
    while let Some((done, (key, change, outcome))) = outcomes.next().await {
        let count = format!("{} of {} keys", done + 1, changes.len());
        if progress.is_hidden() && (done + 1) % 1000 == 0 {
            ui::note(&count);
        }
        progress.set_message(count);
        match (outcome, change) {
            (Ok(()), Change::Create) => tally.created += 1,
            (Ok(()), Change::Narrow(_, fields)) => {
                let names: Vec<_> = fields.keys().map(String::as_str).collect();
                notes.add(&key.place, format!("narrowed in pult as in LiteLLM: {}", names.join(", ")));
                tally.changed += 1;
            }
            (Ok(()), Change::Revoke) => {
                notes.add(&key.place, "revoked in pult");
                tally.revoked += 1;
            }
            (Err(error), _) => match error.downcast_ref().and_then(pult_client::Error::problem) {
                Some(problem) if matches!(problem.status, 400 | 409 | 412) => {
                    notes.add(&key.place, format!("refused: {}", problem.detail));
                    *(if problem.code == "secret_withdrawn" {
                        &mut tally.left_out
                    } else {
                        &mut tally.failed
                    }) += 1;
                }
                _ => {
                    return Err(
                        error.context(format!("{}: stopped here; a second import goes on", key.place))
                    );
                }
            },
        }
    }
    Ok(())
}

async fn send(session: &Session, key: &Key, change: &Change) -> anyhow::Result<()> {
    let keys = session.link("keys");
    let command = match change {
        Change::Create => Command::post(keys, &json!(key.draft().map(|draft| draft.fields))),
        Change::Narrow(revision, fields) => Command::patch(keys.join(&key.id), *revision, &json!(fields)),
        Change::Revoke => Command::post(keys.join(&key.id).verb("revoke"), &json!({})),
    };
    if let Answer::Accepted(accepted) = session.client.command(&command).await? {
        session.wait(&accepted.operation_link, Detail::TroubleOnly).await?;
    }
    Ok(())
}
