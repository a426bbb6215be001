//! Finds an object's guest, or proves that it has none.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use reconcile_core::{Object, Outcome, Pass};

use super::identity::owner_of;
use super::{Guest, Proof, Steward, locked};
use crate::pve::{self, Listed, Location, Vmid};
use crate::task::{self, SOON};

pub enum Found {
    Ours(Box<Guest>, Proof),
    /// Other guests have the name.
    Namesakes(Outcome),
    Nothing,
}

impl Steward {
    /// Looks by VMID, and then by name on every node. An error or an offline node is never "nothing".
    pub async fn locate<K: Object>(&self, pass: &Pass<K>) -> Result<Found> {
        let identity = &self.identity;
        if let (Some(vmid), Some(node)) = (identity.vmid(), identity.last_node.clone())
            && let Ok(guest) = self.read(Location { kind: identity.kind, node, vmid }).await
            && let Some(proof @ (Proof::Marked | Proof::Inherited)) = identity.proof(&guest)
        {
            return Ok(Found::Ours(Box::new(guest), proof));
        }

        let listed = self.client().guests().await.context("Listing guests")?;
        if let Some(vmid) = identity.vmid()
            && let Some(guest) = self.by_vmid(&listed, vmid).await?
            && let Some(proof @ (Proof::Marked | Proof::Inherited)) = identity.proof(&guest)
        {
            return Ok(Found::Ours(Box::new(guest), proof));
        }

        let namesakes = self.by_name(&listed).await?;
        let proven = |wanted| namesakes.iter().find(|guest| identity.proof(guest) == Some(wanted)).cloned();
        if let Some(guest) = proven(Proof::Marked) {
            return Ok(Found::Ours(Box::new(guest), Proof::Marked));
        }
        if let Some(guest) = proven(Proof::Adopted) {
            return Ok(match self.living_owner(pass, &guest).await? {
                Some(conflict) => Found::Namesakes(conflict),
                None => Found::Ours(Box::new(guest), Proof::Adopted),
            });
        }
        self.ensure_same_cluster()?;
        Ok(if namesakes.is_empty() {
            Found::Nothing
        } else {
            Found::Namesakes(identity.conflict(&namesakes))
        })
    }

    /// The poll compares with the status, so that comes first: a change between the two reads is then not missed.
    pub async fn read(&self, at: Location) -> pve::Result<Guest> {
        let power = self.client().power(&at).await?;
        let config = self.client().config(&at).await?;
        Ok(Guest { at, config, power })
    }

    pub(super) async fn by_vmid(&self, listed: &[Listed], vmid: Vmid) -> Result<Option<Guest>> {
        let Some(Listed { at, .. }) = listed.iter().find(|row| row.at.vmid == vmid) else {
            if self.client().is_vmid_free(vmid).await.context("Checking the VMID")? {
                return Ok(None);
            }
            let message = format!(
                "Guest {vmid} exists but is not listed; grant the connection VM.Audit on /vms/{vmid}"
            );
            bail!(Outcome::failed("Forbidden", message));
        };
        if at.kind != self.identity.kind {
            return Ok(None);
        }
        let guest = self.read_listed(at.clone()).await?;
        // While a guest is being unpacked or destroyed it has no notes, so it cannot be told whose it is.
        if let (None, Some(lock @ ("create" | "clone" | "destroyed"))) =
            (owner_of(&guest), guest.config.get("lock"))
        {
            bail!(locked(at, lock));
        }
        Ok(Some(guest))
    }

    /// The cluster's list has names too late to rely on, so each node that has such guests is asked.
    async fn by_name(&self, listed: &[Listed]) -> Result<Vec<Guest>> {
        let (kind, names) = (self.identity.kind, self.identity.names());
        let nodes: BTreeSet<_> =
            listed.iter().filter(|row| row.at.kind == kind).map(|row| &row.at.node).collect();
        let mut namesakes = Vec::new();
        for node in nodes {
            let found = self.client().guests_named(kind, node, &names).await;
            for at in found.with_context(|| format!("Looking for {} on node {node}", self.identity.name))? {
                namesakes.push(self.read_listed(at).await?);
            }
        }
        namesakes.retain(|guest| self.identity.could_be(guest));
        Ok(namesakes)
    }

    async fn read_listed(&self, at: Location) -> Result<Guest> {
        match self.read(at.clone()).await {
            Err(error) if error.is_not_on_node() => {
                let message = format!("Looking again for {at}, which has just left node {}", at.node);
                bail!(Outcome::waiting("GuestMoved", message).recheck_after(SOON))
            }
            read => read.with_context(|| format!("Reading {at} on node {}", at.node)),
        }
    }

    /// The conflict, if the guest's mark names another object of this cluster that still exists.
    async fn living_owner<K: Object>(&self, pass: &Pass<K>, guest: &Guest) -> Result<Option<Outcome>> {
        let Some(owner) = owner_of(guest).filter(|owner| owner.cluster == self.identity.owner.cluster) else {
            return Ok(None);
        };
        // Anyone who can edit the notes can write the mark, and its text is about to be part of a URL.
        let is_name = |text: &str| {
            text.starts_with(|c: char| c.is_ascii_alphanumeric()) && !text.contains(['/', '?', '#', '%'])
        };
        let resource =
            ApiResource::from_gvk(&GroupVersionKind::gvk(&K::group(&()), &K::version(&()), &owner.kind));
        let (api, name) = match owner.object.split_once('/') {
            Some((namespace, name)) if is_name(namespace) => {
                (Api::namespaced_with(pass.client(), namespace, &resource), name)
            }
            _ => (Api::<DynamicObject>::all_with(pass.client(), &resource), owner.object.as_str()),
        };
        let object = if is_name(name) && is_name(&owner.kind) {
            api.get_metadata_opt(name).await.context("Looking for the guest's owner")?
        } else {
            None
        };
        let message = format!(
            "{} {} already has {}; it cannot be adopted while that exists",
            owner.kind, owner.object, guest.at
        );
        let alive = object.is_some_and(|object| object.metadata.uid == Some(owner.uid));
        Ok(alive.then(|| Outcome::stalled("GuestNotOwned", message)))
    }

    /// A guest that is missing from another Proxmox cluster is not gone.
    fn ensure_same_cluster(&self) -> Result<(), Outcome> {
        let now = self.client().access().endpoint.to_string();
        let (Some(vmid), Some(before)) = (
            self.tracker.record.vmid,
            self.tracker.record.endpoint.as_ref().filter(|before| **before != now),
        ) else {
            return Ok(());
        };
        let message = format!(
            "Guest {vmid} was at {before} and is not at {now}; point the connection back, or remove the annotation {} \
             to abandon it",
            task::ANNOTATION
        );
        Err(Outcome::stalled("ConnectionChanged", message))
    }
}
