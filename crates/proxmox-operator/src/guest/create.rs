//! Creates a guest, stopped and with our mark. Later passes configure and start it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use reconcile_core::{Outcome, Pass};

use super::converge::password_version;
use super::{Guest, GuestObject, Slot, Source, Steward, Wanted, locked, owner_of, pause_for, plan};
use crate::api::Image;
use crate::pve::{GuestKind, Location, Params, param};
use crate::task::{Record, SOON, Work};

/// How soon to look again for something that only a person can provide.
const LATER: Duration = Duration::from_secs(30);

pub async fn run<K: GuestObject>(
    pass: &mut Pass<K>,
    steward: &mut Steward,
    wanted: &Wanted,
) -> Result<Outcome> {
    if !wanted.policy.creates() {
        let message = format!("No guest is named {}, and mode WatchOnly creates none", wanted.name);
        return Ok(Outcome::waiting("GuestNotFound", message).recheck_after(2 * LATER));
    }
    steward.tracker.ensure_rested(pass)?;
    ensure_node(steward, wanted).await?;
    let image = if let Source::Image(image) = &wanted.source { Some(image) } else { None };
    if let Some(image) = image {
        pull(pass, steward, wanted, image).await?;
    }

    let session = steward.tracker.session.clone();
    let mut in_flight = session.allocation.lock().await;
    let (source, mut options) = recipe(steward, wanted).await?;
    let vmid = steward.choose_vmid(wanted, &mut in_flight).await?;
    let notes = steward
        .identity
        .marked_notes(vmid, source.as_ref().and_then(|source| source.config.get("description")));
    options.extend([param(K::KIND.name_option(), &wanted.name), param("description", notes)]);
    options.extend(wanted.creation.iter().cloned());
    // Later entries replace the defaults before them.
    let options = Vec::from_iter(BTreeMap::from_iter(options));

    let tracker = &mut steward.tracker;
    tracker.record = Record {
        uid: tracker.record.uid.clone(),
        vmid: Some(vmid),
        endpoint: Some(session.client.access().endpoint.to_string()),
        node: Some(wanted.node.clone()),
        new: true,
        fixed: wanted.fixed.clone(),
        listed: if source.is_none() { wanted.devices.clone() } else { BTreeSet::new() },
        password: password_version(wanted).filter(|_| source.is_none()),
        failure: tracker.record.failure.take(),
        ..Record::default()
    };
    if pass.is_dry_run() {
        in_flight.remove(&vmid);
    } else {
        tracker.record.keep(pass)?;
        pass.object_mut().set_applied_image(image);
        pass.checkpoint().await?;
    }
    let call = async {
        match &source {
            Some(source) => session.client.clone_guest(&source.at, vmid, options).await,
            None => {
                session
                    .client
                    .create_guest(&Location { kind: K::KIND, node: wanted.node.clone(), vmid }, options)
                    .await
            }
        }
    };
    tracker.launch(pass, Work::Creating, describe(wanted, K::KIND), call).await?;
    Ok(Work::Creating.under_way(None).recheck_after(2 * LATER))
}

pub fn describe(wanted: &Wanted, kind: GuestKind) -> String {
    let source = match &wanted.source {
        Source::Clone(name) | Source::Archive(name) | Source::CloudImage { volume: name, .. } => name,
        Source::Image(image) => &image.reference,
        Source::Scratch | Source::Nothing => "scratch",
    };
    let noun = if kind == GuestKind::Container { "container" } else { "VM" };
    format!("create {noun} {} from {source} on node {}", wanted.name, wanted.node)
}

/// Proxmox takes an unknown node's name for a host to forward the call to, and reports that obscurely.
pub async fn ensure_node(steward: &Steward, wanted: &Wanted) -> Result<()> {
    let mut nodes = steward.client().node_names().await.context("Listing nodes")?;
    if !nodes.contains(&wanted.node) {
        nodes.sort();
        let message =
            format!("There is no node {}; set the spec's node to one of {}", wanted.node, nodes.join(", "));
        bail!(Outcome::stalled("NodeNotFound", message).recheck_after(2 * LATER));
    }
    Ok(())
}

/// Returns once the image is on the node, or would be but for a dry run.
pub async fn pull<K: GuestObject>(
    pass: &mut Pass<K>,
    steward: &mut Steward,
    wanted: &Wanted,
    image: &Image,
) -> Result<()> {
    let (session, node) = (steward.tracker.session.clone(), &wanted.node);
    let _allocation = session.allocation.lock().await;
    // Proxmox would run two pulls of one image side by side, so pulls on a node take turns.
    let running = session.client.running_tasks(node, None).await.context("Listing tasks")?;
    let present = session.client.has_file(node, &image.volume()).await;
    if present.with_context(|| format!("Listing spec.template.image.storage {}", image.storage))? {
        return Ok(());
    }
    if let Some(task) = running.iter().find(|task| task.kind() == "ociregistrypull") {
        bail!(Work::Pulling.under_way(Some(task)));
    }
    steward.tracker.ensure_rested(pass)?;
    if !session.client.is_at_least(9, 1).await.context("Reading the version")? {
        let message =
            "spec.template.image needs Proxmox VE 9.1 or later; upgrade, or use spec.template.archive";
        bail!(Outcome::stalled("Unsupported", message));
    }
    let (action, stem) =
        (format!("pull {} to {} on node {node}", image.reference, image.storage), image.stem());
    let call = session.client.pull_image(node, &image.storage, &image.reference, &stem);
    steward.tracker.launch(pass, Work::Pulling, action, call).await
}

/// The guest to clone, if any, and the parameters of the call.
async fn recipe(steward: &Steward, wanted: &Wanted) -> Result<(Option<Guest>, Params)> {
    let client = steward.client();
    let container = |archive: &str| {
        vec![
            param("ostemplate", archive),
            param("unprivileged", 1),
            param("cores", 1),
            param("net0", "name=eth0,bridge=vmbr0,ip=dhcp"),
        ]
    };
    let mut options = match &wanted.source {
        Source::Nothing => {
            let message =
                format!("No guest is named {}, and the spec names nothing to create one from", wanted.name);
            bail!(Outcome::stalled("GuestNotFound", message).recheck_after(2 * LATER))
        }
        Source::Clone(name) => {
            let source = find_source(steward, &wanted.node, name).await?;
            // A clone call takes one storage for all the disks that it copies.
            let is_copied =
                |slot: &Slot| matches!(slot, Slot::Option(option) if source.config.get(option).is_some());
            let disks = wanted.disks.iter().filter(|disk| is_copied(&disk.slot));
            let storages: BTreeSet<_> = disks.filter_map(|disk| disk.storage.as_ref()).collect();
            let storage =
                storages.first().filter(|_| storages.len() == 1).map(|storage| param("storage", storage));
            return Ok((Some(source), Vec::from_iter(storage)));
        }
        Source::Image(image) => container(&image.volume()),
        Source::Archive(volume)
            if client.has_file(&wanted.node, volume).await.context("Looking for the archive")? =>
        {
            container(volume)
        }
        Source::Archive(volume) => {
            let message = format!(
                "Archive {volume} not found on node {}; download it or correct spec.template.archive",
                wanted.node
            );
            bail!(Outcome::waiting("TemplateNotFound", message).recheck_after(LATER / 3))
        }
        Source::Scratch => Params::new(),
        Source::CloudImage { volume, storage, wait } => {
            let importable = volume.contains(":import/");
            if !importable && !client.is_root_login() {
                let message = "Only the login root@pam can import content iso; set spec.imageConfig.content to import, \
                    and end its filename in .qcow2, .raw or .vmdk";
                bail!(Outcome::stalled("Unsupported", message));
            }
            if let Some(wait) = wait {
                bail!(wait.clone());
            }
            let from = if importable {
                volume.clone()
            } else {
                client.file_path(&wanted.node, volume).await.context("Finding the image")?
            };
            vec![
                param("scsi0", format!("{storage}:0,import-from={from}")),
                param("boot", "order=scsi0"),
                param("scsihw", "virtio-scsi-pci"),
            ]
        }
    };
    options.extend(plan::from_nothing(wanted));
    Ok((None, options))
}

/// The one guest of that name on the node, once it can be cloned. A template is preferred to other guests.
async fn find_source(steward: &Steward, node: &str, name: &str) -> Result<Guest> {
    let (kind, context) =
        (steward.identity.kind, || format!("Looking for the template {name} on node {node}"));
    let mut candidates = Vec::new();
    for at in steward.client().guests_named(kind, node, &[name]).await.with_context(context)? {
        candidates.push(steward.read(at).await.with_context(context)?);
    }
    if candidates.iter().any(Guest::is_template) {
        candidates.retain(Guest::is_template);
    }
    let is_unfinished = |guest: &Guest| {
        !guest.is_template() && owner_of(guest).is_some_and(|owner| owner.kind == "VirtualMachineTemplate")
    };
    let outcome = match &candidates[..] {
        [] if name.contains(".tar") || name.contains("vztmpl") => Outcome::stalled(
            "TemplateNotFound",
            format!("{name} looks like an archive; move it to spec.template.archive"),
        ),
        // It may be on its way, from a VirtualMachineTemplate that was applied at the same time.
        [] => Outcome::waiting(
            "TemplateNotFound",
            format!("Template {name} not found on node {node}; create it or correct spec.template.name"),
        ),
        [source] if is_unfinished(source) => bail!(Work::Converting.under_way(None).recheck_after(SOON)),
        [source] if kind == GuestKind::Container && source.power.is_running() => Outcome::stalled(
            "TemplateRunning",
            format!("Template {name} ({}) is running and cannot be cloned; stop it", source.at),
        ),
        // A container's clone locks its source, so clones of one source take turns.
        [source] => match source.config.get("lock") {
            Some(lock) => {
                let turn = steward.tracker.session.turn_to_clone(source.at.vmid, pause_for(lock));
                bail!(locked(&source.at, lock).recheck_after(turn))
            }
            None => return Ok(source.clone()),
        },
        _ => Outcome::stalled(
            "TemplateAmbiguous",
            format!("Several guests on node {node} are named {name}; rename all but one"),
        ),
    };
    bail!(outcome.recheck_after(LATER / 3))
}
