//! Creates a container, stopped and with our mark. Later passes configure and start it.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use reconcile_core::{Outcome, Pass};

use super::plan;
use super::wanted::{Source, Wanted};
use crate::api::{Container, Image};
use crate::guest::{self, Guest, Policy, Steward, Work};
use crate::pve::{GuestKind, Location, param};

/// How soon to look again for something that only a person can provide.
const LATER: Duration = Duration::from_secs(30);

pub async fn run(pass: &mut Pass<Container>, steward: &mut Steward, wanted: &Wanted) -> Result<Outcome> {
    if wanted.policy == Policy::WatchOnly {
        let message = format!("No container is named {}, and mode WatchOnly creates none", wanted.name);
        return Ok(Outcome::waiting("GuestNotFound", message).recheck_after(2 * LATER));
    }
    steward.ensure_rested(pass)?;
    ensure_node(steward, wanted).await?;
    match &wanted.source {
        Source::Template(name) => from_template(pass, steward, wanted, name).await?,
        Source::Image(image) => from_image(pass, steward, wanted, image).await?,
    }
    Ok(Work::Creating.under_way(None).recheck_after(2 * LATER))
}

pub fn describe(wanted: &Wanted) -> String {
    let source = match &wanted.source {
        Source::Template(name) => name,
        Source::Image(image) => &image.reference,
    };
    format!("create container {} from {source} on node {}", wanted.name, wanted.node)
}

/// Proxmox takes an unknown node's name for a host to forward the call to, and reports that obscurely.
pub async fn ensure_node(steward: &Steward, wanted: &Wanted) -> Result<()> {
    let mut nodes = steward.client().node_names().await.context("Listing nodes")?;
    if !nodes.contains(&wanted.node) {
        nodes.sort();
        let message =
            format!("There is no node {}; set spec.nodeName to one of {}", wanted.node, nodes.join(", "));
        bail!(Outcome::stalled("NodeNotFound", message).recheck_after(2 * LATER));
    }
    Ok(())
}

/// Returns once the image is on the node, or would be but for a dry run.
pub async fn pull(
    pass: &mut Pass<Container>,
    steward: &mut Steward,
    wanted: &Wanted,
    image: &Image,
) -> Result<()> {
    let (session, node) = (steward.session.clone(), &wanted.node);
    let _allocation = session.allocation.lock().await;
    // Proxmox would run two pulls of one image side by side, so pulls on a node take turns.
    let running = session.client.running_tasks(node, None).await.context("Listing tasks")?;
    if let Some(task) = running.iter().find(|task| task.kind() == "ociregistrypull") {
        bail!(Work::Pulling.under_way(Some(task)));
    }
    let present = session.client.has_template(node, &image.storage, &image.volume()).await;
    if present.with_context(|| format!("Listing spec.template.image.storage {}", image.storage))? {
        return Ok(());
    }
    steward.ensure_rested(pass)?;
    if !session.client.is_at_least(9, 1).await.context("Reading the version")? {
        let message = "spec.template.image needs Proxmox VE 9.1 or later; upgrade, or use spec.template.name";
        bail!(Outcome::stalled("Unsupported", message));
    }
    let (action, stem) =
        (format!("pull {} to {} on node {node}", image.reference, image.storage), image.stem());
    let call = session.client.pull_image(node, &image.storage, &image.reference, &stem);
    steward.launch(pass, Work::Pulling, action, call).await
}

async fn from_template(
    pass: &mut Pass<Container>,
    steward: &mut Steward,
    wanted: &Wanted,
    name: &str,
) -> Result<()> {
    let (session, identity) = (steward.session.clone(), steward.identity.clone());
    let _allocation = session.allocation.lock().await;
    let source = find_source(steward, &wanted.node, name).await?;
    steward.record.template = Some(name.to_owned());
    if !pass.is_dry_run() {
        pass.object_mut().set_applied_image(None);
    }
    let call = async |at: Location| {
        let notes = identity.marked_notes(at.vmid, source.config.get("description"));
        let mut options = vec![param("hostname", &wanted.name), param("description", notes)];
        options.extend(wanted.storage.as_ref().map(|storage| param("storage", storage)));
        session.client.clone_guest(&source.at, at.vmid, options).await
    };
    steward.launch_creation(pass, &wanted.node, describe(wanted), call).await
}

async fn from_image(
    pass: &mut Pass<Container>,
    steward: &mut Steward,
    wanted: &Wanted,
    image: &Image,
) -> Result<()> {
    pull(pass, steward, wanted, image).await?;
    let (session, identity) = (steward.session.clone(), steward.identity.clone());
    let _allocation = session.allocation.lock().await;
    steward.record.template = None;
    if !pass.is_dry_run() {
        pass.object_mut().set_applied_image(Some(image));
    }
    let root =
        format!("{}:{}", wanted.storage.as_deref().unwrap_or_default(), wanted.size_gib.unwrap_or_default());
    let mut options = vec![
        param("ostemplate", image.volume()),
        param("hostname", &wanted.name),
        param("rootfs", root),
        param("cores", wanted.cores.unwrap_or(1)),
        param("memory", wanted.memory.unwrap_or(512)),
        param("net0", plan::device(0, wanted.bridges.first().and_then(Option::as_deref).unwrap_or("vmbr0"))),
        param("tags", image.tag()),
        param("unprivileged", 1),
    ];
    let client = &session.client;
    let call = |at: Location| async move {
        options.push(param("description", identity.marked_notes(at.vmid, None)));
        client.create_guest(&at, options).await
    };
    steward.launch_creation(pass, &wanted.node, describe(wanted), call).await
}

/// The one container of that name on the node, once it can be cloned. A template is preferred to other guests.
async fn find_source(steward: &Steward, node: &str, name: &str) -> Result<Guest> {
    let context = || format!("Looking for the template {name} on node {node}");
    let mut candidates = Vec::new();
    for at in
        steward.client().guests_named(GuestKind::Container, node, &[name]).await.with_context(context)?
    {
        candidates.push(steward.read(at).await.with_context(context)?);
    }
    if candidates.iter().any(|guest| guest.config.flag("template")) {
        candidates.retain(|guest| guest.config.flag("template"));
    }
    let (reason, message) = match &candidates[..] {
        [] if name.contains(".tar") || name.contains("vztmpl") => (
            "TemplateNotFound",
            format!(
                "spec.template.name must name a container on node {node}, and {name} looks like an archive"
            ),
        ),
        [] => (
            "TemplateNotFound",
            format!("Template {name} not found on node {node}; create it or correct spec.template.name"),
        ),
        [source] if source.power.is_running() => (
            "TemplateRunning",
            format!("Template {name} ({}) is running and cannot be cloned; stop it", source.at),
        ),
        // A clone locks its source, so clones of one source take turns.
        [source] => match source.config.get("lock") {
            Some(lock) => bail!(guest::locked(&source.at, lock)),
            None => return Ok(source.clone()),
        },
        _ => (
            "TemplateAmbiguous",
            format!("Several containers on node {node} are named {name}; rename all but one"),
        ),
    };
    bail!(Outcome::stalled(reason, message).recheck_after(LATER))
}
