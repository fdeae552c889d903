//! The checks that span records, made in each command's transaction.

use pult_api::resource::VerifiedState;
use pult_store::Address;

use super::catalog::Catalog;
use super::config::Mode;
use super::state::Status;
use super::{ClusterProfile, ServiceConfig, ServicePatch};
use crate::auth::{Place, Right};
use crate::error::{Error, Result};
use crate::model::{Kind as _, Writer, save};

pub fn critical(address: &Address) -> Error {
    let cure = "it is switched off only by the mode absent together with force: true, and deleted only then";
    Error::conflict("critical", format!("{address} is critical; {cure}"))
}

/// For a service whose config or patch has just been stored. It also takes back a status that is now out of date.
pub async fn admit(writer: &mut Writer, id: &str, is_new: bool) -> Result<()> {
    let catalog = Catalog::read(&writer.plane, &mut writer.tx).await?;
    let Some(service) = catalog.get(id) else { return Ok(()) };
    let (config, is_outdated) = (&service.config, service.ledger().judged != service.marks.ask);
    if let Some(cycle) = catalog.cycle_through(id) {
        return Err(Error::invalid("dependencies", format!("makes a cycle: {}", cycle.join(" -> "))));
    }
    let is_switched_off = !is_new && service.mode == Mode::Absent && config.state.mode != Mode::Absent;
    if is_switched_off && (config.spec.critical || config.private.was_critical) && !service.is_forced {
        return Err(critical(&config.address));
    }
    // No reference guards a hidden chart, and with its CRDs would go all objects of their kinds.
    // One that goes with its parent may be ahead of its service, and then waits for it.
    if service.is_deleting()
        && config.parent.is_none()
        && let Some(user) = catalog.dependents(id).find(|it| !it.is_deleting())
    {
        return Err(Error::conflict(
            "in_use",
            format!("{} is used by {}", config.address, user.config.address),
        ));
    }
    let guarded = (service.mode, config.spec.critical);
    if !is_outdated && guarded == (config.state.mode, config.private.was_critical) {
        return Ok(());
    }
    let mut config = catalog.take(id)?.config;
    (config.state.mode, config.private.was_critical) = guarded;
    (config.state.status, config.state.reason, config.state.message) = (Status::Pending, None, None);
    config.verified_state = Some(VerifiedState::Pending);
    save::<ServiceConfig>(&mut writer.tx, &config).await
}

/// Whoever sets a service's values acts in the cluster with pult's rights, also through a secret.
pub async fn guard_secret(writer: &mut Writer, secret: &Address) -> Result<()> {
    let may = writer.caller.as_ref().is_none_or(|it| it.has(Right::ChangeInstallation, Place::Installation));
    if may {
        return Ok(());
    }
    let (users, ours) = (
        writer.tx.referrers(secret, None, usize::MAX).await?,
        [ServiceConfig::ABOUT.collection, ServicePatch::ABOUT.collection, ClusterProfile::ABOUT.collection],
    );
    if !users.iter().any(|user| ours.contains(&&*user.address.collection)) {
        return Ok(());
    }
    let detail = format!(
        "a service or a profile uses {secret}, so changing it needs admin rights that are bound to no namespace"
    );
    Err(Error::forbidden(detail))
}
