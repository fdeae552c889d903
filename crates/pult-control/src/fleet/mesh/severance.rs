//! A withdrawal from the mesh is done only once the links that rested on it are seen gone.

use std::time::Duration;

use pult_engine::StepResult;

use super::Hop;
use crate::error::Result;
use crate::fleet::nodes;
use crate::model::programs::Attempt;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Waits while a link rests on this `token` of the machine, as its own or a hop's. Without one, while any goes through the machine.
pub async fn await_severance(attempt: &Attempt, machine: &str, token: Option<&str>) -> StepResult {
    let (mut pause, mut reported) = (FIRST_PAUSE, 0);
    loop {
        let left = remaining(attempt, machine, token).await?;
        if left == 0 {
            return Ok(());
        }
        if pause == LONGEST_PAUSE && std::mem::replace(&mut reported, left) != left {
            attempt.report(format!("links that are still open: {left}")).await?;
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

async fn remaining(attempt: &Attempt, machine: &str, token: Option<&str>) -> Result<usize> {
    let mut reader = attempt.app.store.read().await?;
    // The token of a machine that is no hop spares reading every link.
    let links = if token.is_none() || Hop::admits(&mut reader, machine).await? {
        nodes::links(&mut reader).await?
    } else {
        nodes::link(&mut reader, machine).await?.into_iter().collect()
    };
    let rests_on_it = |link: &&nodes::Link| match token {
        Some(token) => link.token == token || link.hop_tokens.iter().any(|hop| hop == token),
        None => link.via.iter().any(|hop| hop == machine),
    };
    Ok(links.iter().filter(rests_on_it).count())
}
