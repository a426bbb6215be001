//! Reads from Proxmox what a plan needs.

use anyhow::{Context, Result};
use k8s_openapi::jiff::Timestamp;
use reconcile_core::Pass;

use super::identity::{Identity, Proof, Scope};
use super::locate::{self, Found, Lookup};
use super::mark::owner_of;
use super::object::GuestObject;
use super::observation::{Existing, Observed, Remains, Site};
use super::vmid;
use super::wanted::{Source, Wanted};
use crate::pve::{self, Client, Guest, GuestKind};
use crate::task::{Record, Work};

pub async fn guest<K: GuestObject>(
    pass: &Pass<K>,
    client: &Client,
    identity: &Identity,
    wanted: &Wanted,
) -> Result<Observed> {
    let (guest, proof) = match locate::find(pass.client(), client, identity).await? {
        Found::Ours(guest, proof) => (*guest, proof),
        Found::Conflict(conflict) => return Ok(Observed::Conflict(conflict)),
        Found::Busy(outcome) => return Ok(Observed::Busy(outcome)),
        Found::Nothing if !wanted.policy.creates() => return Ok(Observed::Missing(bare_site(client))),
        Found::Nothing => return Ok(Observed::Missing(creation_site(client, wanted).await?)),
    };
    let record = Record::of(pass.object());
    let helper = match helper(client, identity, &record, &guest).await? {
        Lookup::Guest(helper) => Some(*helper),
        Lookup::Busy(outcome) => return Ok(Observed::Busy(outcome)),
        Lookup::Nothing => None,
    };
    let pending = match record.written.is_empty() && record.detached.is_empty() && proof == Proof::Marked {
        true => Vec::new(),
        false => client.pending(&guest.at).await.context("Reading pending changes")?,
    };
    let reported_image = pass.object().applied_image();
    let mut site = bare_site(client);
    if let Some(image) =
        wanted.image().filter(|image| reported_image.as_ref() != Some(image) && helper.is_none())
    {
        // The pull reports a storage that cannot be listed. Failing here would keep the guest from being looked after.
        site.has_file = client.has_file(&guest.at.node, &image.volume()).await.unwrap_or(false);
        site.permissions = client.permissions().await.context("Reading the login's privileges")?;
    }
    let predecessor = Record::of_predecessor(pass.object());
    Ok(Observed::Existing(Box::new(Existing {
        guest,
        proof,
        pending,
        helper,
        site,
        reported_image,
        predecessor,
    })))
}

pub async fn remains<K: GuestObject>(
    pass: &Pass<K>,
    client: &Client,
    identity: &Identity,
) -> Result<Remains> {
    // A VM's clone appears only after the call has returned, so one whose reply was lost could still be on its way.
    if let Some(vmid) = identity.bound
        && let Some(task) = locate::running_creation(client, &identity.scope, vmid).await?
        && client.is_vmid_free(vmid).await.context("Checking the VMID")?
    {
        return Ok(Remains::Busy(Work::Creating.under_way(Some(&task))));
    }
    let guest = match locate::find(pass.client(), client, identity).await? {
        Found::Nothing => return Ok(Remains::Nothing),
        Found::Busy(outcome) => return Ok(Remains::Busy(outcome)),
        Found::Conflict(_) | Found::Ours(_, Proof::Adopted) => return Ok(Remains::Namesake),
        Found::Ours(guest, _) => guest,
    };
    let helper = match helper(client, identity, &Record::of(pass.object()), &guest).await? {
        Lookup::Guest(helper) => Some(helper),
        Lookup::Busy(outcome) => return Ok(Remains::Busy(outcome)),
        Lookup::Nothing => None,
    };
    let may_destroy =
        client.may(guest.at.vmid, "VM.Allocate").await.context("Reading the login's privileges")?;
    Ok(Remains::Guest { guest, helper, may_destroy })
}

async fn helper(client: &Client, identity: &Identity, record: &Record, guest: &Guest) -> Result<Lookup> {
    let Some(upgrade) = &record.upgrade else { return Ok(Lookup::Nothing) };
    let scope = Scope { creating_on: Some(guest.at.node.clone()), ..identity.scope.clone() };
    let listed = client.guests().await.context("Listing guests")?;
    match locate::by_vmid(client, &scope, &listed, upgrade.helper).await {
        Ok(Lookup::Guest(other)) if owner_of(&other) != Some(identity.owner.of_helper()) => {
            Ok(Lookup::Nothing)
        }
        // The guest has left a node that then failed, and must not go unattended until that is back.
        Err(error) if error.downcast_ref().is_some_and(pve::Error::is_node_down) => Ok(Lookup::Nothing),
        lookup => lookup,
    }
}

fn bare_site(client: &Client) -> Site {
    Site {
        endpoint: client.access().endpoint.to_string(),
        is_root_login: client.is_root_login(),
        now: Timestamp::now().as_second(),
        ..Site::default()
    }
}

async fn creation_site(client: &Client, wanted: &Wanted) -> Result<Site> {
    let node = &wanted.node;
    let mut site = bare_site(client);
    site.nodes = client.node_names().await.context("Listing nodes")?;
    // Proxmox takes an unknown node's name for a host to forward the call to, and reports that obscurely.
    if !site.nodes.contains(node) {
        return Ok(site);
    }
    site.permissions = client.permissions().await.context("Reading the login's privileges")?;
    match &wanted.source {
        Source::Clone(name) => {
            let sources = named(client, wanted.kind, node, name).await;
            site.clone_sources =
                sources.with_context(|| format!("Looking for the template {name} on node {node}"))?;
            if site.clone_sources.is_empty() && wanted.kind == GuestKind::VirtualMachine {
                let elsewhere = templates_named(client, name).await;
                site.clone_sources = elsewhere.with_context(|| format!("Looking for the template {name}"))?;
            }
            if wanted.is_linked_clone {
                let storages = client.storages(node).await.context("Listing storages")?;
                site.shared_storages =
                    storages.into_iter().filter(|it| it.shared).map(|it| it.name).collect();
            }
        }
        Source::Archive(volume) => {
            site.has_file = client.has_file(node, volume).await.context("Looking for the archive")?;
        }
        Source::Image(image) => {
            let present = client.has_file(node, &image.volume()).await;
            site.has_file =
                present.with_context(|| format!("Listing spec.template.image.storage {}", image.storage))?;
            site.supports_images = client.is_at_least(9, 1).await.context("Reading the version")?;
        }
        Source::CloudImage { volume, wait: None, .. }
            if site.is_root_login && !volume.contains(":import/") =>
        {
            site.image_path = Some(client.file_path(node, volume).await.context("Finding the image")?);
        }
        Source::CloudImage { .. } | Source::Scratch | Source::Nothing => {}
    }
    if let Some(range) = &wanted.vmids {
        let listed = client.guests().await.context("Listing guests")?;
        let taken = listed.iter().map(|row| row.at.vmid).collect();
        site.lacks_vmid = vmid::choose(client, Some(range), None, &taken).await?.is_none();
    }
    Ok(site)
}

/// The cluster's list has no names for a node that is off, whose templates could not be cloned anyway.
async fn templates_named(client: &Client, name: &str) -> pve::Result<Vec<Guest>> {
    let kind = GuestKind::VirtualMachine;
    let mut templates = Vec::new();
    for row in client.guests().await? {
        let is_named = row.power.name.as_ref().is_some_and(|own| kind.same_name(own, name));
        if row.at.kind == kind && is_named && row.power.status != "unknown" {
            templates
                .extend(Some(client.guest(row.at).await?).filter(|it| it.is_template() && it.is_named(name)));
        }
    }
    Ok(templates)
}

async fn named(client: &Client, kind: GuestKind, node: &str, name: &str) -> pve::Result<Vec<Guest>> {
    let mut guests = Vec::new();
    for at in client.guests_named(kind, node, &[name]).await? {
        guests.push(client.guest(at).await?);
    }
    Ok(guests)
}
