//! Which links may begin, and which may go on.

use std::collections::HashSet;

use pult_api::fleet::wire::{Hello, ToNode};
use pult_api::time::Time;
use pult_store::{Address, Filter, Link, Transaction};
use tokio::sync::mpsc;

use super::{Line, REPLACED, Switchboard, TOKENS, is_name};
use crate::access::Token;
use crate::error::Result;
use crate::fleet::machines::{self, Contact, Machine};
use crate::fleet::nodes::Peer;
use crate::fleet::units;

/// Any further units that a node holds in vain wait for its next link.
const MOST_FORGOTTEN: usize = 1000;
const TOKEN_ENDED: &str = "its token was revoked, or has expired";

impl Switchboard<'_> {
    pub(super) async fn admit(
        &mut self,
        tx: &mut Transaction,
        id: String,
        Peer { machine, token, via, hop_tokens }: Peer,
        Hello { version, ledger, held, facts }: Hello,
        outbox: mpsc::UnboundedSender<ToNode>,
    ) -> Result<()> {
        let record = tx.get(&Machine::address(&machine)).await?;
        let earlier = tx.link(&machine).await?;
        let is_token_live = Token::of_node(tx, &token).await?.as_ref() == Some(&machine);
        let are_hops_admitted = crate::fleet::mesh::are_admitted(tx, &hop_tokens).await?;
        let admitted = match record {
            None => Err("its machine was deleted"),
            Some(_) if !is_token_live => Err(TOKEN_ENDED),
            Some(_) if !are_hops_admitted => Err("a hop on its way is no longer admitted"),
            Some(_) if !is_name(&version) || !is_name(&ledger) => Err("its hello is malformed"),
            // Two would take the link from each other for ever, and lose each other's units.
            Some(_) if earlier.as_ref().is_some_and(|earlier| earlier.ledger != ledger) => {
                Err("another node, with another data folder, is connected as this machine")
            }
            Some(record) => Ok(record),
        };
        let record = match admitted {
            Ok(record) => record,
            Err(reason) => {
                tracing::warn!("a node of {machine} is turned away: {reason}");
                self.answers.push((outbox, ToNode::Goodbye { reason: reason.into() }));
                return Ok(());
            }
        };
        if let Some(line) = earlier.and_then(|earlier| self.lines.remove(&earlier.id)) {
            self.answers.push((line.outbox, ToNode::Goodbye { reason: REPLACED.into() }));
        }
        let link = Link {
            id,
            machine,
            process: self.process().into(),
            token: token.id,
            via,
            hop_tokens: hop_tokens.into_iter().map(|token| token.id).collect(),
            since: Time::now(),
            version,
            ledger,
        };
        tx.put_link(&link).await?;
        machines::note_facts(tx, &link.machine, &facts).await?;
        let contact = Contact::Connected { via: link.via.clone() };
        machines::note_contact(tx, &link.machine, contact).await?;

        self.answers.push((outbox.clone(), ToNode::Welcome { machine: link.machine.clone() }));
        let mut open = HashSet::new();
        for unit in tx.open_units(&link.machine).await? {
            if unit.created_at < record.created_at {
                units::abandon(self.plane, tx, &unit).await?;
            } else {
                open.insert(unit.id);
            }
        }
        if !open.is_empty() {
            tx.owe_open_units(&link.machine).await?;
        }
        let unwanted = held.into_iter().filter(|id| !open.contains(id)).take(MOST_FORGOTTEN);
        self.answers.extend(unwanted.map(|id| (outbox.clone(), ToNode::Forget { id })));
        self.lines.insert(link.id.clone(), Line { link, outbox });
        Ok(())
    }

    /// Reads only the tokens that have changed, and returns the number of the latest change.
    pub(super) async fn check_tokens(&mut self, tx: &mut Transaction) -> Result<i64> {
        let (oldest, newest) = tx.change_range().await?;
        if self.lines.is_empty() || newest == self.checked {
            return Ok(newest);
        }
        let changes = tx.changes(&Filter::collection(TOKENS), self.checked, usize::MAX).await?;
        let changed: HashSet<_> =
            changes.into_iter().filter_map(|(_, change)| Some(change.before?.address.id)).collect();
        let has_missed_some = oldest > self.checked + 1;
        if changed.is_empty() && !has_missed_some {
            return Ok(newest);
        }
        let links = self.lines.values().map(|line| &line.link);
        let suspects: Vec<_> =
            links.filter(|link| has_missed_some || changed.contains(&link.token)).cloned().collect();
        for link in suspects {
            if Token::of_node(tx, &Address::new(TOKENS, "", &link.token)).await?.is_none() {
                self.sever(tx, &link.id, TOKEN_ENDED).await?;
            }
        }
        Ok(newest)
    }
}
