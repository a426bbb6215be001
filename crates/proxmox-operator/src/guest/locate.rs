//! Finds an object's guest, or proves that it has none.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use reconcile_core::Outcome;

use super::identity::{Conflict, Identity, Proof, Scope};
use super::mark::owner_of;
use super::observation::locked;
use crate::pve::{Client, Guest, Listed, Location, Upid, Vmid};
use crate::task::{SOON, Work};

pub enum Found {
    Ours(Box<Guest>, Proof),
    Conflict(Conflict),
    /// It cannot be told until something that is under way has ended.
    Busy(Outcome),
    Nothing,
}

/// What has a VMID.
pub enum Lookup {
    Guest(Box<Guest>),
    Busy(Outcome),
    /// Nothing does, or a guest of another kind, or one outside the pool that the login is limited to.
    Nothing,
}

/// Looks by VMID, and then by name on every node. An error is never "nothing".
pub async fn find(kubernetes: kube::Client, client: &Client, identity: &Identity) -> Result<Found> {
    let own = |guest: &Guest| identity.proof(guest).filter(|proof| *proof != Proof::Adopted);
    if let (Some(vmid), Some(node)) = (identity.vmid(), identity.last_node.clone())
        && let Ok(guest) = client.guest(Location { kind: identity.scope.kind, node, vmid }).await
        && let Some(proof) = own(&guest)
    {
        return Ok(Found::Ours(Box::new(guest), proof));
    }

    let listed = client.guests().await.context("Listing guests")?;
    if let Some(vmid) = identity.vmid() {
        match by_vmid(client, &identity.scope, &listed, vmid).await? {
            Lookup::Guest(guest) => match own(&guest) {
                Some(proof) => return Ok(Found::Ours(guest, proof)),
                None => tracing::debug!("{} is no longer this object's", guest.at),
            },
            Lookup::Busy(outcome) => return Ok(Found::Busy(outcome)),
            Lookup::Nothing => {}
        }
    }

    let mut namesakes = Vec::new();
    for at in candidates(client, identity, &listed).await? {
        let Some(guest) = read(client, &at).await? else { return Ok(Found::Busy(moved(&at))) };
        let is_named = identity.names().iter().any(|name| guest.is_named(name));
        if identity.could_be(&guest) && (is_named || identity.is_named_by(&guest)) {
            namesakes.push(guest);
        }
    }
    let proven = |wanted| namesakes.iter().find(|guest| identity.proof(guest) == Some(wanted)).cloned();
    if let Some(guest) = proven(Proof::Marked) {
        return Ok(Found::Ours(Box::new(guest), Proof::Marked));
    }
    if let Some(guest) = proven(Proof::Adopted) {
        return Ok(match living_owner(kubernetes, identity, &guest).await? {
            Some(outcome) => Found::Conflict(Conflict { outcome, reconnectable: None }),
            None => Found::Ours(Box::new(guest), Proof::Adopted),
        });
    }
    check_same_cluster(client, identity)?;
    Ok(if namesakes.is_empty() { Found::Nothing } else { Found::Conflict(identity.conflict(&namesakes)) })
}

/// What to wait for before an object's first guest is created: a node that is off and has a guest of unknown name.
pub async fn possible_namesake(client: &Client, identity: &Identity) -> Result<Option<Outcome>> {
    let mut rows = client.guests().await.context("Listing guests")?;
    rows.retain(|row| row.at.kind == identity.scope.kind && row.power.name.is_none());
    if rows.is_empty() {
        return Ok(None);
    }
    let offline = client.offline_nodes().await.context("Listing nodes")?;
    Ok(rows.iter().find(|row| offline.contains(&row.at.node)).map(|Listed { at, .. }| {
        let message = format!(
            "Node {} is off, and its {at} may be named {}; bring the node back, or move its guests to another",
            at.node, identity.name
        );
        Outcome::waiting("NodeOffline", message).recheck_after(15 * SOON)
    }))
}

/// What to wait for before the guest can be worked on: a lock, or a task.
pub async fn busy(client: &Client, guest: &Guest) -> Result<Option<Outcome>> {
    match guest.lock() {
        Some(lock) => Ok(Some(locked(&guest.at, lock))),
        None => running_task(client, &guest.at).await,
    }
}

/// This also finds a task of ours whose reply was lost.
pub async fn running_task(client: &Client, at: &Location) -> Result<Option<Outcome>> {
    let running = client.running_tasks(&at.node, Some(at.vmid)).await.context("Listing tasks")?;
    Ok(running.iter().find_map(|task| Some(Work::on_guest(task)?.under_way(Some(task)))))
}

/// A running task that could be creating the guest with this VMID. A clone's task names only its source.
pub async fn running_creation(client: &Client, scope: &Scope, vmid: Vmid) -> Result<Option<Upid>> {
    let Some(node) = &scope.creating_on else { return Ok(None) };
    let running = match client.running_tasks(node, None).await {
        // A node that is down, or has left the cluster, creates nothing.
        Err(error) if error.is_node_down() || error.says("hostname lookup") => Vec::new(),
        running => running.with_context(|| format!("Listing the tasks of node {node}"))?,
    };
    Ok(running.into_iter().find(|task| match task.kind() {
        "qmclone" | "vzclone" => true,
        "qmcreate" | "vzcreate" | "qmrestore" | "vzrestore" => task.subject() == vmid.to_string(),
        _ => false,
    }))
}

pub async fn by_vmid(client: &Client, scope: &Scope, listed: &[Listed], vmid: Vmid) -> Result<Lookup> {
    let Some(Listed { at, .. }) = listed.iter().find(|row| row.at.vmid == vmid) else {
        let is_free = client.is_vmid_free(vmid).await.context("Checking the VMID")?;
        return if is_free { Ok(Lookup::Nothing) } else { unlisted(client, scope, vmid).await };
    };
    if at.kind != scope.kind {
        return Ok(Lookup::Nothing);
    }
    let Some(guest) = read(client, at).await? else { return Ok(Lookup::Busy(moved(at))) };
    // While a guest is being unpacked, restored or destroyed it has no notes, so it cannot be told whose it is.
    Ok(match (owner_of(&guest), guest.lock()) {
        (None, Some(lock @ ("create" | "clone" | "destroyed"))) => Lookup::Busy(locked(at, lock)),
        _ => Lookup::Guest(Box::new(guest)),
    })
}

/// A guest exists that the login does not see. A new one joins its pool only at the end of its task, so tasks are
/// read before the list: in the other order, a task that ends in between would be missed by both.
async fn unlisted(client: &Client, scope: &Scope, vmid: Vmid) -> Result<Lookup> {
    if let Some(task) = running_creation(client, scope, vmid).await? {
        return Ok(Lookup::Busy(Work::Creating.under_way(Some(&task))));
    }
    if client.guests().await.context("Listing guests")?.iter().any(|row| row.at.vmid == vmid) {
        return Ok(Lookup::Busy(Work::Creating.under_way(None).recheck_after(Duration::ZERO)));
    }
    let permissions = client.permissions().await.context("Reading the login's privileges")?;
    if scope.pool.as_deref().or(permissions.only_pool()).is_some_and(|pool| permissions.sees_only(pool)) {
        return Ok(Lookup::Nothing);
    }
    let message = format!(
        "Guest {vmid} exists but is not listed; grant the connection VM.Audit on /vms/{vmid}. If it is no longer this \
         object's, set spec.deletionProtection, delete the object and create it again"
    );
    bail!(Outcome::failed("Forbidden", message))
}

/// The guests that have the name, or whose VMID the object hints at. The cluster's list has names too late to rely
/// on, so each node that has such guests is asked. For a node that is off, the list is all there is.
async fn candidates(client: &Client, identity: &Identity, listed: &[Listed]) -> Result<Vec<Location>> {
    let kind = identity.scope.kind;
    let names = identity.names();
    let rows: Vec<_> = listed.iter().filter(|row| row.at.kind == kind).collect();
    let offline = match rows.iter().any(|row| row.power.status == "unknown") {
        true => client.offline_nodes().await.context("Listing nodes")?,
        false => BTreeSet::new(),
    };
    let mut found = Vec::new();
    for node in BTreeSet::from_iter(rows.iter().map(|row| &row.at.node)) {
        if !offline.contains(node) {
            let named = client.guests_named(kind, node, &names).await;
            found.extend(named.with_context(|| format!("Looking for {} on node {node}", identity.name))?);
        }
    }
    for Listed { at, power } in rows {
        let had_name =
            power.name.as_ref().is_some_and(|own| names.iter().any(|name| kind.same_name(own, name)));
        let is_hinted = [identity.adopt, identity.predecessors].contains(&Some(at.vmid));
        if (is_hinted || (had_name && offline.contains(&at.node))) && !found.contains(at) {
            found.push(at.clone());
        }
    }
    Ok(found)
}

/// `None` if the guest has left the node since it was listed.
async fn read(client: &Client, at: &Location) -> Result<Option<Guest>> {
    match client.guest(at.clone()).await {
        Err(error) if error.is_not_on_node() => Ok(None),
        read => read.map(Some).with_context(|| format!("Reading {at} on node {}", at.node)),
    }
}

fn moved(at: &Location) -> Outcome {
    let message = format!("Looking again for {at}, which has just left node {}", at.node);
    Outcome::waiting("GuestMoved", message).recheck_after(SOON)
}

/// The conflict, if the guest's mark names another object of this cluster that still exists.
async fn living_owner(
    kubernetes: kube::Client,
    identity: &Identity,
    guest: &Guest,
) -> Result<Option<Outcome>> {
    let Some(owner) = owner_of(guest).filter(|owner| owner.cluster == identity.owner.cluster) else {
        return Ok(None);
    };
    // Anyone who can edit the notes can write the mark, and its text is about to be part of a URL.
    let is_name = |text: &str| {
        text.starts_with(|c: char| c.is_ascii_alphanumeric()) && !text.contains(['/', '?', '#', '%'])
    };
    let resource =
        ApiResource::from_gvk(&GroupVersionKind::gvk("proxmox.alperen.cloud", "v1alpha1", &owner.kind));
    let (api, name) = match owner.object.split_once('/') {
        Some((namespace, name)) if is_name(namespace) => {
            (Api::namespaced_with(kubernetes, namespace, &resource), name)
        }
        _ => (Api::<DynamicObject>::all_with(kubernetes, &resource), owner.object.as_str()),
    };
    if !is_name(name) || !is_name(&owner.kind) {
        return Ok(None);
    }
    let object = api.get_metadata_opt(name).await.context("Looking for the guest's owner")?;
    let message = format!(
        "{} {} already has {}; it cannot be adopted while that exists",
        owner.kind, owner.object, guest.at
    );
    let alive = object.is_some_and(|object| object.metadata.uid == Some(owner.uid));
    Ok(alive.then(|| Outcome::stalled("GuestNotOwned", message)))
}

/// A guest that is missing from another Proxmox cluster is not gone.
fn check_same_cluster(client: &Client, identity: &Identity) -> Result<(), Outcome> {
    let now = client.access().endpoint.to_string();
    let (Some(vmid), Some(before)) =
        (identity.bound, identity.endpoint.as_ref().filter(|before| **before != now))
    else {
        return Ok(());
    };
    let message = format!(
        "Guest {vmid} was at {before} and is not at {now}; point the connection back. To leave the guest there, set \
         spec.deletionProtection, delete the object and create it again"
    );
    Err(Outcome::stalled("ConnectionChanged", message))
}
