//! Breaking each guarantee on purpose, from outside the product, to show that the checker notices.

use std::sync::Arc;

use anyhow::Result;
use clap::ValueEnum;
use fastrand::Rng;
use tokio::process::Child;

use super::check::Broken;
use super::clients::{Clients, KEY_START, Manner};
use super::cluster::{Cluster, until};
use super::history::Verb;
use super::inspect::{let_operations_end, open_workflows};
use super::link::Tamper;
use super::plan::Group;
use super::story::Story;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Sabotage {
    /// A proxy hides withdrawals from a gateway, which acknowledges them all the same
    HideWithdrawals,
    /// A proxy gives each try of a command an idempotency key of its own
    ReplaceIdempotencyKeys,
    /// A proxy drops events of the watch
    DropEvents,
    /// psql removes all that an accepted command wrote but its audit entry
    LoseCommand,
    /// psql adds a key that is still being created
    HalfMakeKey,
    /// psql adds a snapshot entry that has no record
    OrphanEntry,
    /// psql changes an audit entry
    AlterAudit,
    /// A workflow is started that nobody runs
    OpenWorkflow,
    /// A process is left in the installation's folder
    StrayProcess,
    /// The workers are stopped for good, and a command is accepted
    StopWorkers,
}

impl Sabotage {
    pub fn breaks(self) -> Broken {
        match self {
            Self::HideWithdrawals => Broken::WithdrawnSecretWorked,
            Self::ReplaceIdempotencyKeys => Broken::AppliedTwice,
            Self::DropEvents => Broken::WatchAstray,
            Self::LoseCommand => Broken::Lost,
            Self::HalfMakeKey => Broken::HalfMade,
            Self::OrphanEntry => Broken::Orphan,
            Self::AlterAudit => Broken::AuditChain,
            Self::OpenWorkflow => Broken::OpenWorkflow,
            Self::StrayProcess => Broken::StrayProcess,
            Self::StopWorkers => Broken::Unended,
        }
    }

    /// Gives a process that must live until the inspection. They are committed in the order above.
    pub async fn commit(self, cluster: &Cluster, clients: &Arc<Clients>) -> Result<Option<Child>> {
        let tamper = |links, tamper: Tamper| cluster.links(links).for_each(|(_, link)| link.tamper(tamper));
        let mut story = Story::new(clients, Rng::with_seed(0));
        story.manner = Some(Manner::Once);
        match self {
            Self::HideWithdrawals => {
                let key = story.issue_key("hidden").await;
                tamper("gateway-1>", |bytes| overwrite(bytes, "\"default/hidden.", b"\"default/absent."));
                story.send(Verb::Revoke, &key, None).await;
            }
            Self::ReplaceIdempotencyKeys => {
                let key = story.issue_key("doubled").await;
                tamper("clients>api", |bytes| {
                    overwrite(
                        bytes,
                        KEY_START,
                        &KEY_START.bytes().map(|_| fastrand::u8(b'a'..=b'z')).collect::<Vec<_>>(),
                    );
                });
                story.manner = Some(Manner::AgainAfterItsAnswer);
                story.send(Verb::Rotate, &key, None).await;
            }
            Self::DropEvents => {
                // A line that starts with a colon is a comment.
                tamper("clients>api", |bytes| overwrite(bytes, "data: {\"type\":\"added\"", b":"));
                story.issue_key("unwatched").await;
            }
            Self::LoseCommand => {
                story.send(Verb::Create, "tiers/lost", None).await;
                let_operations_end(cluster).await;
                let removal = r#"DELETE FROM resources WHERE path = 'tiers//lost';
                    DELETE FROM terms WHERE path = 'tiers//lost';
                    DELETE FROM operations WHERE resource = 'tiers//lost';
                    UPDATE snapshot SET entry = NULL WHERE name LIKE '%"lost"%'"#;
                cluster.sql(removal).await?;
            }
            Self::HalfMakeKey => {
                let copy = r#"INSERT INTO resources (path, phase, change, document)
                    SELECT 'keys/default/half', 'creating', change,
                        document::jsonb || '{"address": "keys/default/half", "phase": "creating"}'
                    FROM resources WHERE path LIKE 'keys/%' LIMIT 1"#;
                cluster.sql(copy).await?;
            }
            Self::OrphanEntry => {
                let copy = r#"WITH head AS (UPDATE snapshot_head SET sequence = sequence + 1 RETURNING sequence)
                    INSERT INTO snapshot (name, sequence, entry)
                    SELECT replace(name, 'roomy-0', 'orphan'), head.sequence, entry
                    FROM snapshot, head WHERE name LIKE '%"roomy-0"%'"#;
                cluster.sql(copy).await?;
            }
            Self::AlterAudit => {
                cluster.sql("UPDATE audit SET document = replace(document, 'roomy', 'tight')").await?;
            }
            Self::OpenWorkflow => {
                let_operations_end(cluster).await;
                let start =
                    ["workflow", "start", "--type", "none", "--task-queue", "none", "--workflow-id", "left"];
                cluster.temporal(&start).await?;
                let is_listed = async || open_workflows(cluster).await.is_ok_and(|open| !open.is_empty());
                until("Temporal to list a workflow", is_listed).await?;
            }
            Self::StrayProcess => return Ok(Some(cluster.command("sleep").arg("600").spawn()?)),
            Self::StopWorkers => {
                for worker in cluster.nodes.iter().filter(|node| node.group == Group::Worker) {
                    worker.stop().await;
                }
                story.send(Verb::Create, "tiers/unattended", None).await;
            }
        }
        story.finish().await;
        Ok(None)
    }
}

/// Writes over the start of each match, so that no length changes.
fn overwrite(bytes: &mut [u8], pattern: &str, replacement: &[u8]) {
    for start in 0..bytes.len() {
        if bytes[start..].starts_with(pattern.as_bytes()) {
            bytes[start..][..replacement.len()].copy_from_slice(replacement);
        }
    }
}
