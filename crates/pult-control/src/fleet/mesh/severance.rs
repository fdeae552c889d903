//! A withdrawal from the mesh is done only once the links that rested on it are seen gone.

use std::time::Duration;

use pult_engine::StepResult;
use pult_store::{Address, Reader};

use super::Hop;
use crate::access::Token;
use crate::error::Result;
use crate::fleet::machines::Machine;
use crate::fleet::nodes;
use crate::model::Kind as _;
use crate::model::programs::Attempt;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Waits while a link was made with `token`, or goes through `machine` though that may relay no more.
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
    let own = nodes::link(&mut reader, machine).await?.filter(|link| Some(&*link.token) == token);
    let mut count = usize::from(own.is_some());
    // The token of a machine that is no hop spares reading every link.
    let has_relayed = token.is_none() || Hop::admits(&mut reader, machine).await?;
    if has_relayed && !may_relay(&mut reader, machine).await? {
        let links = nodes::links(&mut reader).await?;
        count += links.iter().filter(|link| link.via.iter().any(|hop| hop == machine)).count();
    }
    Ok(count)
}

async fn may_relay(reader: &mut Reader, machine: &str) -> Result<bool> {
    for child in reader.children(&Address::new(Machine::ABOUT.collection, "", machine)).await? {
        let is_token = child.address.collection == Token::ABOUT.collection;
        if is_token && Token::of_node(reader, &child.address).await?.is_some() {
            return Hop::admits(reader, machine).await;
        }
    }
    Ok(false)
}
