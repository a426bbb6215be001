//! Stops and destroys a guest. Nothing else in this operator does either.

use anyhow::{Context, Result, bail};
use reconcile_core::{Object, Outcome, Pass};

use super::{Found, Guest, Proof, Steward};
use crate::task::{SOON, Work};

impl Steward {
    /// The clean-up of a deleted object. It is done only when its guest is proven gone, or proven not to be its own.
    pub async fn clean_up<K: Object>(&mut self, pass: &mut Pass<K>) -> Result<Outcome> {
        // An image that is still being pulled is no reason to wait.
        self.tracker.record.task.take_if(|task| task.work == Work::Pulling);
        self.tracker.follow_task(pass).await?;
        self.ensure_no_clone_is_coming().await?;
        match self.locate(pass).await? {
            Found::Nothing => Ok(Outcome::ready("Deleted", "The guest is gone")),
            Found::Namesakes(_) | Found::Ours(_, Proof::Adopted) => {
                let name = &self.identity.name;
                pass.warn(
                    "GuestNotOwned",
                    format!("The guest named {name} is not provably this object's, so it stays"),
                );
                Ok(Outcome::ready("Deleted", "The object had no guest of its own"))
            }
            Found::Ours(guest, _) => {
                let reason = if self.identity.is_template { "VMTemplateDeleting" } else { "Deleting" };
                pass.event(reason, format!("Deleting {} on node {}", guest.at, guest.at.node));
                self.destroy(pass, &guest).await?;
                Ok(Outcome::ready("Deleted", "The guest would be gone"))
            }
        }
    }

    /// A VM's clone appears only after the call has returned, so one whose reply was lost could still be on its way.
    async fn ensure_no_clone_is_coming(&self) -> Result<()> {
        let record = &self.tracker.record;
        let (true, Some(vmid), Some(node)) = (record.new, record.vmid, &record.node) else { return Ok(()) };
        let running = match self.client().running_tasks(node, None).await {
            // A node that is down, or has left the cluster, clones nothing.
            Err(error) if error.is_node_down() || error.says("hostname lookup") => Vec::new(),
            running => running.with_context(|| format!("Listing the tasks of node {node}"))?,
        };
        match running.iter().find(|task| task.kind() == "qmclone") {
            Some(task) if self.client().is_vmid_free(vmid).await.context("Checking the VMID")? => {
                bail!(Work::Creating.under_way(Some(task)))
            }
            _ => Ok(()),
        }
    }

    /// Takes the next step toward destroying the guest, and ends the pass. A dry run lists both steps and goes on.
    pub async fn destroy<K: Object>(&mut self, pass: &mut Pass<K>, guest: &Guest) -> Result<()> {
        self.tracker.ensure_rested(pass)?;
        self.ensure_idle(guest).await?;
        // Both sides are read again at the last moment: the object may have been given deletion protection, and the
        // VMID may have been reused.
        pass.confirm().await?;
        let guest =
            self.read(guest.at.clone()).await.with_context(|| format!("Reading {} again", guest.at))?;
        let (at, session) = (&guest.at, self.tracker.session.clone());
        if !matches!(self.identity.proof(&guest), Some(Proof::Marked | Proof::Inherited)) {
            bail!(Outcome::failed(
                "GuestNotOwned",
                format!("Leaving {at} alone, since it is not provably this object's")
            ));
        }
        ensure_destroyable(&guest)?;
        if guest.power.is_running() {
            self.tracker
                .launch(pass, Work::Stopping, format!("stop {at}"), session.client.shut_down(at))
                .await?;
        }
        // Its VMID is free again at once, however lately it was chosen.
        session.allocation.lock().await.remove(&at.vmid);
        self.tracker.launch(pass, Work::Destroying, format!("destroy {at}"), session.client.destroy(at)).await
    }
}

/// Checked before the guest is stopped, so that one that Proxmox would refuse to destroy keeps running.
fn ensure_destroyable(guest: &Guest) -> Result<(), Outcome> {
    let cure = match (guest.config.flag("protection"), guest.power.is_ha_managed()) {
        (true, _) => "turn off its protection option in Proxmox",
        (false, true) => "remove it from the HA resources in Proxmox",
        (false, false) => return Ok(()),
    };
    let message = format!(
        "Proxmox would refuse to destroy {}; {cure}, or set spec.deletionProtection to keep it",
        guest.at
    );
    Err(Outcome::stalled("GuestProtected", message).recheck_after(15 * SOON))
}
