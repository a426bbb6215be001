//! Reads from Proxmox what a plan needs. What only some guests need is read only for those.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::jiff::Timestamp;
use reconcile_core::Pass;

use super::identity::{Identity, Proof, Scope};
use super::locate::{self, Found, Lookup};
use super::mark::{Summary, owner_of};
use super::object::GuestObject;
use super::observation::{Existing, Leftovers, Observed, Remains, Site};
use super::placement::Cluster;
use super::user_data::{attached_isos, owner_of_iso};
use super::vmid;
use super::wanted::{Source, Wanted};
use crate::pve::{self, Client, Guest, GuestKind, HaConfig, is_disk};
use crate::task::{Record, StoredFile, Work};

pub async fn guest<K: GuestObject>(
    pass: &Pass<K>,
    client: &Client,
    identity: &Identity,
    wanted: &Wanted,
) -> Result<Observed> {
    let record = Record::of(pass.object());
    let (guest, proof) = match locate::find(pass.client(), client, identity).await? {
        Found::Ours(guest, proof) => (*guest, proof),
        Found::Conflict(conflict) => return Ok(Observed::Conflict(conflict)),
        Found::Busy(outcome) => return Ok(Observed::Busy(outcome)),
        Found::Nothing if !wanted.policy.creates() => {
            return Ok(Observed::Missing(Box::new(bare_site(client))));
        }
        Found::Nothing => return missing(client, identity, wanted, &record).await,
    };
    let helper = helper(client, identity, &record, Some(&guest)).await;
    let is_helper_offline = helper.as_ref().is_err_and(is_node_down);
    let helper = match if is_helper_offline { Lookup::Nothing } else { helper? } {
        Lookup::Guest(helper) => Some(*helper),
        Lookup::Busy(outcome) => return Ok(Observed::Busy(outcome)),
        Lookup::Nothing => None,
    };
    let pending = match record.written.is_empty() && record.detached.is_empty() && proof == Proof::Marked {
        true => Vec::new(),
        false => client.pending(&guest.at).await.context("Reading pending changes")?,
    };
    let mut seen = Existing {
        pending,
        helper,
        is_helper_offline,
        site: bare_site(client),
        reported_image: pass.object().applied_image(),
        predecessor: Record::of_predecessor(pass.object()),
        ha: ha_config(client, &record, Some(&guest), wanted.high_availability.is_some()).await?,
        ..Existing::new(guest, proof)
    };
    read_for_upgrade(client, wanted, &mut seen).await?;
    read_for_replacement(client, identity, wanted, &record, &mut seen).await?;
    read_for_rollback(client, wanted, &record, &mut seen).await?;
    read_storages(client, wanted, &record, &mut seen).await?;
    if may_need_placing(wanted, &record, &seen) {
        seen.site.cluster = cluster(client).await?;
    }
    Ok(Observed::Existing(Box::new(seen)))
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
        Found::Nothing => None,
        Found::Busy(outcome) => return Ok(Remains::Busy(outcome)),
        Found::Conflict(_) | Found::Ours(_, Proof::Adopted) => return Ok(Remains::Namesake),
        Found::Ours(guest, _) => Some(guest),
    };
    let record = Record::of(pass.object());
    let helper = match helper(client, identity, &record, guest.as_deref()).await? {
        Lookup::Guest(helper) => Some(*helper),
        Lookup::Busy(outcome) => return Ok(Remains::Busy(outcome)),
        Lookup::Nothing => None,
    };
    let ha = ha_config(client, &record, guest.as_deref(), false).await?;
    let leftovers = Box::new(Leftovers { helper, ha, files: file_nodes(client, identity, &record).await? });
    let Some(guest) = guest else { return Ok(Remains::Nothing(leftovers)) };
    let may_destroy =
        client.may(guest.at.vmid, "VM.Allocate").await.context("Reading the login's privileges")?;
    Ok(Remains::Guest { guest, leftovers, may_destroy })
}

async fn missing(client: &Client, identity: &Identity, wanted: &Wanted, record: &Record) -> Result<Observed> {
    if identity.bound.is_none()
        && let Some(outcome) = locate::possible_namesake(client, identity).await?
    {
        return Ok(Observed::Busy(outcome));
    }
    let mut site = creation_site(client, wanted, record).await?;
    site.leftovers.ha = ha_config(client, record, None, false).await?;
    match helper(client, identity, record, None).await? {
        Lookup::Guest(helper) => site.leftovers.helper = Some(*helper),
        Lookup::Busy(outcome) => return Ok(Observed::Busy(outcome)),
        Lookup::Nothing => {}
    }
    Ok(Observed::Missing(Box::new(site)))
}

/// A second guest that was made for the object: the helper of an upgrade or a replacement, or what a failed restore left.
async fn helper(
    client: &Client,
    identity: &Identity,
    record: &Record,
    guest: Option<&Guest>,
) -> Result<Lookup> {
    let is_failed_restore = record.new && record.restored && guest.is_none();
    let (vmid, node) = match (&record.upgrade, &record.replacement) {
        (Some(upgrade), _) => (Some(upgrade.helper), guest.map(|guest| guest.at.node.clone())),
        (_, Some(replacement)) => (replacement.helper, replacement.helper_node.clone()),
        _ => (record.vmid.filter(|_| is_failed_restore), record.node.clone()),
    };
    let Some(vmid) = vmid else { return Ok(Lookup::Nothing) };
    let scope = Scope { creating_on: node, ..identity.scope.clone() };
    // A VM that is being restored has neither a lock nor a name until the task ends.
    if is_failed_restore && let Some(task) = locate::running_creation(client, &scope, vmid).await? {
        return Ok(Lookup::Busy(Work::Creating.under_way(Some(&task))));
    }
    let listed = client.guests().await.context("Listing guests")?;
    let is_ours = |found: &Guest| {
        owner_of(found) == Some(identity.owner.of_helper()) || (is_failed_restore && is_blank(found))
    };
    match locate::by_vmid(client, &scope, &listed, vmid).await {
        Ok(Lookup::Guest(found))
            if is_failed_restore && owner_of(&found).as_ref() == Some(&identity.owner) =>
        {
            Ok(Lookup::Busy(Work::Creating.under_way(None).recheck_after(Duration::ZERO)))
        }
        Ok(Lookup::Guest(other)) if !is_ours(&other) => Ok(Lookup::Nothing),
        // The guest has left a node that then failed, and must not go unattended until that is back.
        Err(error) if record.upgrade.is_some() && is_node_down(&error) => Ok(Lookup::Nothing),
        lookup => lookup,
    }
}

fn is_node_down(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(pve::Error::is_node_down)
}

fn is_blank(guest: &Guest) -> bool {
    let has_content =
        guest.config.options().any(|(option, _)| is_disk(option) || option.starts_with("unused"));
    guest.name().is_none() && guest.notes().is_empty() && !has_content
}

/// Reading it needs a privilege that a guest without HA of ours can do without.
async fn ha_config(
    client: &Client,
    record: &Record,
    guest: Option<&Guest>,
    is_wanted: bool,
) -> Result<Option<HaConfig>> {
    let is_noted =
        guest.and_then(|guest| Summary::find(guest.notes())).is_some_and(|it| it.high_availability);
    if !is_wanted && !record.high_availability && !is_noted {
        return Ok(None);
    }
    Ok(Some(client.ha_config().await.context("Reading the HA configuration")?))
}

/// The node through which each uploaded file is removed. The files of a node that has left the cluster went with it.
async fn file_nodes(
    client: &Client,
    identity: &Identity,
    record: &Record,
) -> Result<BTreeMap<StoredFile, String>> {
    let mut files = BTreeMap::new();
    if record.user_data_files.is_empty() {
        return Ok(files);
    }
    let mut nodes = client.nodes().await.context("Listing nodes")?;
    // A shared storage can be limited to some nodes, and the guest's last one had it.
    nodes.sort_by_key(|node| (!node.is_online(), Some(&node.name) != identity.last_node.as_ref()));
    for file in &record.user_data_files {
        let node = nodes.iter().find(|node| file.node.as_ref().is_none_or(|name| *name == node.name));
        files.extend(node.map(|node| (file.clone(), node.name.clone())));
    }
    Ok(files)
}

async fn read_for_upgrade(client: &Client, wanted: &Wanted, seen: &mut Existing) -> Result<()> {
    let is_due = |image: &&_| seen.reported_image.as_ref() != Some(*image) && seen.helper.is_none();
    let Some(image) = wanted.image().filter(is_due) else { return Ok(()) };
    // The pull reports a storage that cannot be listed. Failing here would keep the guest from being looked after.
    seen.site.has_file = client.has_file(&seen.guest.at.node, &image.volume()).await.unwrap_or(false);
    seen.site.permissions = client.permissions().await.context("Reading the login's privileges")?;
    Ok(())
}

async fn read_for_replacement(
    client: &Client,
    identity: &Identity,
    wanted: &Wanted,
    record: &Record,
    seen: &mut Existing,
) -> Result<()> {
    let summary = Summary::find(seen.guest.notes());
    let noted_roots = summary.as_ref().map_or(0, |summary| summary.former_roots.len());
    let returning = summary.filter(|_| seen.proof != Proof::Marked || record.vmid.is_none());
    let returning = returning.map(|summary| Record {
        fixed: summary.fixed,
        restored_under: summary.restored_under,
        ..Record::default()
    });
    let template = wanted.replacement_for(returning.as_ref().unwrap_or(record));
    let former_roots = record.former_roots.len().max(noted_roots);
    if template.is_some() || former_roots > 1 {
        seen.snapshots = client.snapshots(&seen.guest.at).await.context("Listing snapshots")?;
    }
    if record.former_roots.len() > 1 && seen.guest.has_agent() && seen.guest.power.is_running() {
        seen.agent_answers = client.address(&seen.guest).await.is_ok_and(|address| address.is_some());
    }
    let Some(template) = template.filter(|_| seen.helper.is_none() && !seen.is_helper_offline) else {
        return Ok(());
    };
    read_clone_sources(client, wanted, &seen.guest.at.node, template, &mut seen.site).await?;
    // An object that was restored in the middle of a replacement has no record of its predecessor's helper.
    let strays = on_any_node(client, &wanted.helper_name()).await.context("Looking for an earlier helper")?;
    let is_ours = |guest: &Guest| owner_of(guest).is_some_and(|owner| owner.is_helper_of(&identity.owner));
    seen.helper = strays.into_iter().find(is_ours);
    Ok(())
}

async fn read_for_rollback(
    client: &Client,
    wanted: &Wanted,
    record: &Record,
    seen: &mut Existing,
) -> Result<()> {
    let Some(request) = &wanted.rollback else { return Ok(()) };
    let is_open = record.rollback.as_ref().is_none_or(|last| last.is_before(request.requested_at));
    if is_open && !request.is_older_than_object {
        let at = &seen.guest.at;
        seen.snapshots = client.snapshots(at).await.context("Listing snapshots")?;
        for privilege in ["VM.Snapshot", "VM.Snapshot.Rollback"] {
            seen.may_roll_back |=
                client.may(at.vmid, privilege).await.context("Reading the login's privileges")?;
        }
    }
    Ok(())
}

async fn read_storages(client: &Client, wanted: &Wanted, record: &Record, seen: &mut Existing) -> Result<()> {
    let at = &seen.guest.at;
    let attached = attached_isos(&seen.guest.config);
    if wanted.high_availability.is_some() || wanted.user_data.is_some() || !attached.is_empty() {
        seen.site.storages = client.storages(&at.node).await.context("Listing storages")?;
    }
    if wanted.high_availability.is_some() && seen.site.storages.iter().any(|it| it.is_replicable()) {
        seen.is_replicated = client.is_replicated(at.vmid).await.context("Listing replication jobs")?;
    }
    if record.user_data_files.len() > attached.len() {
        seen.snapshots = client.snapshots(at).await.context("Listing snapshots")?;
    }
    if let Some(user_data) = &wanted.user_data {
        // The upload reports a storage that cannot be listed. A guest that has its ISO is still looked after.
        let listed = client.files(&at.node, &user_data.storage, "iso").await;
        seen.isos = listed.unwrap_or_else(|_| attached.into_values().collect());
        seen.isos.retain(|volume| owner_of_iso(volume) == Some(at.vmid));
    }
    Ok(())
}

fn may_need_placing(wanted: &Wanted, record: &Record, seen: &Existing) -> bool {
    let node = &seen.guest.at.node;
    let may_move = record.placed != Some(wanted.placement())
        || record.returns_to.is_some()
        || record.migration.is_some()
        || (wanted.fails_back() && *node != wanted.node)
        || wanted.drained_nodes.contains(node);
    let is_kept_apart = wanted.set.is_some() && seen.ha.as_ref().is_some_and(|ha| ha.has_rules);
    let has_file_elsewhere =
        record.user_data_files.iter().any(|it| it.node.as_ref().is_some_and(|it| it != node));
    (wanted.allows_migration && may_move)
        || (!wanted.nodes.is_empty() && (record.new || is_kept_apart))
        || has_file_elsewhere
}

async fn cluster(client: &Client) -> Result<Cluster> {
    let nodes = client.nodes().await.context("Listing nodes")?;
    Ok(Cluster { nodes, guests: client.guests().await.context("Listing guests")? })
}

fn bare_site(client: &Client) -> Site {
    Site {
        endpoint: client.access().endpoint.to_string(),
        is_root_login: client.is_root_login(),
        now: Timestamp::now().as_second(),
        ..Site::default()
    }
}

async fn creation_site(client: &Client, wanted: &Wanted, record: &Record) -> Result<Site> {
    let mut site = bare_site(client);
    match wanted.nodes.is_empty() {
        true => site.cluster.nodes = client.nodes().await.context("Listing nodes")?,
        false => site.cluster = cluster(client).await?,
    }
    let Ok(node) = &site.cluster.first_node(wanted, record.chosen_node.as_deref()) else { return Ok(site) };
    // Proxmox takes an unknown node's name for a host to forward the call to, and reports that obscurely.
    if site.cluster.nodes.iter().all(|it| it.name != *node) {
        return Ok(site);
    }
    site.permissions = client.permissions().await.context("Reading the login's privileges")?;
    match &wanted.source {
        Source::Clone(name) => read_clone_sources(client, wanted, node, name, &mut site).await?,
        Source::Backup(volume) => {
            site.backup_notes = client
                .backup_notes(node, volume)
                .await
                .with_context(|| format!("Reading the backup {volume} on node {node}"))?;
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

async fn read_clone_sources(
    client: &Client,
    wanted: &Wanted,
    node: &str,
    name: &str,
    site: &mut Site,
) -> Result<()> {
    let sources = named(client, wanted.kind, node, name).await;
    site.clone_sources =
        sources.with_context(|| format!("Looking for the template {name} on node {node}"))?;
    if site.clone_sources.is_empty() && wanted.kind == GuestKind::VirtualMachine {
        let elsewhere = on_any_node(client, name).await;
        site.clone_sources = elsewhere.with_context(|| format!("Looking for the template {name}"))?;
        site.clone_sources.retain(Guest::is_template);
        if site.clone_sources.is_empty() {
            site.offline_source_nodes = offline_nodes_with(client, name).await.context("Listing nodes")?;
        }
    }
    if wanted.is_linked_clone {
        site.storages = client.storages(node).await.context("Listing storages")?;
    }
    Ok(())
}

/// The VMs of a name. The cluster's list has no state for those on a node that is off, which cannot be read.
async fn on_any_node(client: &Client, name: &str) -> pve::Result<Vec<Guest>> {
    let kind = GuestKind::VirtualMachine;
    let mut machines = Vec::new();
    for row in client.guests().await? {
        let is_named = row.power.name.as_ref().is_some_and(|own| kind.same_name(own, name));
        if row.at.kind == kind && is_named && row.power.status != "unknown" {
            machines.extend(Some(client.guest(row.at).await?).filter(|it| it.is_named(name)));
        }
    }
    Ok(machines)
}

/// The nodes that are off and have a VM of this name, or one whose name is not known.
async fn offline_nodes_with(client: &Client, name: &str) -> pve::Result<BTreeSet<String>> {
    let kind = GuestKind::VirtualMachine;
    let mut nodes = client.offline_nodes().await?;
    if !nodes.is_empty() {
        let mut rows = client.guests().await?;
        rows.retain(|row| {
            row.at.kind == kind && row.power.name.as_ref().is_none_or(|own| kind.same_name(own, name))
        });
        nodes.retain(|node| rows.iter().any(|row| row.at.node == *node));
    }
    Ok(nodes)
}

async fn named(client: &Client, kind: GuestKind, node: &str, name: &str) -> pve::Result<Vec<Guest>> {
    let mut guests = Vec::new();
    for at in client.guests_named(kind, node, &[name]).await? {
        guests.push(client.guest(at).await?);
    }
    Ok(guests)
}
