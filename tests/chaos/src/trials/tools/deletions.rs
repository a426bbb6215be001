//! The other ways to delete: with `--cascade`, through the namespace, and through the CRD.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use harness::current_condition;
use serde_json::{Value, json};

use super::Moment;
use crate::state::HISTORY;
use crate::tap::Target;
use crate::trials::dry_run::MODE;
use crate::world::{World, is_custom, kind, name, uid};

const CRD: &str = "CustomResourceDefinition";

/// The children stay, with what they hold, and the subjects take them back when they are made again.
pub async fn orphan(at: &Moment<'_>) -> Result<()> {
    let world = at.world;
    let subjects = world.live_subjects().await?;
    let children = children_of(world, &subjects).await?;
    let mut spared = world.scenario.left.clone();
    spared.extend(world.scenario.of_child);
    let ensure_spared = async || {
        let objects = world.objects().await?;
        for (path, child) in &children {
            let stays = objects.iter().any(|(_, it)| uid(it) == uid(child) && !is_deleting(it));
            ensure!(stays, "the child {path} was deleted");
        }
        at.ensure_kept(&spared).await
    };

    for subject in subjects.iter().rev() {
        world.ns.delete_orphaning(&kind(subject), name(subject)).await?;
    }
    world.wait_subjects_gone().await?;
    ensure_spared().await.context("after the deletion")?;

    world.create().await?;
    let ignored = at.remembered_and(&[HISTORY]);
    at.reach_again(&ignored).await?;
    ensure_spared().await.context("after the second creation")?;
    at.ensure_same_secrets().await?;
    if children.is_empty() {
        return Ok(());
    }
    // Edits and the deletion must reach the children that were taken back.
    world.replay_after(at.clean, at.step, &ignored).await
}

/// The children go first, and the end is that of any deletion.
pub async fn foreground(at: &Moment<'_>) -> Result<()> {
    delete_in_foreground(at.world).await?;
    reach_end(at).await
}

/// Kubernetes deletes the children whatever the mode is. Nothing may be destroyed until the mode changes.
pub async fn foreground_in(at: &Moment<'_>, mode: &str) -> Result<()> {
    let world = at.world;
    let subjects = world.patch_subjects(json!({"annotations": {MODE: mode}})).await?;
    world.rest().await?;
    let before = world.tap.write_count();
    delete_in_foreground(world).await?;

    let is_held = async || {
        let children = children_of(world, &subjects).await?;
        ensure!(children.iter().all(|(_, child)| is_deleting(child)), "a child is yet to be deleted");
        ensure_none_is_silent(world, before).await
    };
    world.settle_at("the deletion to be held", is_held).await?;
    at.ensure_untouched().await?;

    world.patch_subjects(json!({"annotations": {MODE: null}})).await?;
    reach_end(at).await
}

/// The deletion ends. It cleans up after the subjects that were in the namespace, and spares all else.
pub async fn namespace(at: &Moment<'_>) -> Result<()> {
    let world = at.world;
    world.ns.delete("Namespace", world.ns.name()).await?;
    let is_gone = async || {
        let left = world.ns.try_get("Namespace", world.ns.name()).await?;
        ensure!(left.is_none(), "its status is {}", left.unwrap_or_default()["status"]);
        Ok(())
    };
    world.wait("the namespace to go", is_gone).await?;

    let in_namespace = ["secrets/", "configmaps/", "persistentvolumeclaims/"];
    if world.live_subjects().await?.is_empty() {
        let now = world.holdings().await?;
        let left = &world.scenario.left;
        now.only(left).ensure_same(&at.held.only(left).without(&in_namespace)).context("what had to stay")?;
        let ignored = [left, &[HISTORY][..]].concat();
        return now.without(&ignored).ensure_same(&at.initial.without(&ignored)).context("what had to go");
    }

    // The subjects are cluster-scoped, and have lost their credentials.
    world.nudge().await?;
    at.ensure_untouched().await?;
    let before = world.tap.write_count();
    world.delete().await?;
    world
        .wait("the subjects to go, or to say why not", async || ensure_none_is_silent(world, before).await)
        .await
}

/// The deletion ends, and destroys nothing. The CRDs are then put back for the next run.
pub async fn crds(at: &Moment<'_>) -> Result<()> {
    let world = at.world;
    let subjects = world.live_subjects().await?;
    let mut crds = Vec::new();
    for name in crd_names(world, &subjects).await? {
        let spec = world.ns.get(CRD, &name).await?["spec"].take();
        crds.push(json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": CRD, "metadata": {"name": name}, "spec": spec}));
    }
    let mut children: Vec<_> = children_of(world, &subjects).await?.into_iter().map(|(_, it)| it).collect();
    children.retain(is_custom);

    let verdict = delete_crds(at, &crds, &children).await;
    world.operator.lock().await.kill();
    world.ns.erase(&subjects).await?;
    for crd in &crds {
        world.ns.wait_gone(CRD, name(crd)).await?;
        world.ns.cluster().install_crds(&crd.to_string()).await?;
    }
    verdict
}

async fn delete_crds(at: &Moment<'_>, crds: &[Value], children: &[Value]) -> Result<()> {
    let world = at.world;
    for crd in crds {
        world.ns.delete(CRD, name(crd)).await?;
    }
    for crd in crds {
        let is_gone = async || Ok(world.ns.try_get(CRD, name(crd)).await?.is_none());
        world.poll(&format!("the CRD {} to go", name(crd)), is_gone).await?;
    }
    for child in children {
        let is_gone = async || {
            let Some(live) = world.ns.try_get(&kind(child), name(child)).await? else { return Ok(true) };
            // The garbage collector can take a minute to learn of a CRD that the last run has put back.
            if !is_deleting(&live) {
                world.ns.delete(&kind(child), name(child)).await.ok();
            }
            Ok(false)
        };
        world.poll(&format!("the child {} to go", name(child)), is_gone).await?;
    }
    world.operator.lock().await.ensure_alive()?;
    at.ensure_untouched().await
}

async fn crd_names(world: &World, objects: &[Value]) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for object in objects {
        let plural = Target::of(&world.ns.collection_of(object).await?).plural;
        let kind = kind(object);
        let (_, group) = kind.split_once('.').context("a subject is of a built-in kind")?;
        names.insert(format!("{plural}.{group}"));
    }
    Ok(names)
}

async fn delete_in_foreground(world: &World) -> Result<()> {
    for subject in world.live_subjects().await?.iter().rev() {
        world.ns.delete_foreground(&kind(subject), name(subject)).await?;
    }
    Ok(())
}

async fn reach_end(at: &Moment<'_>) -> Result<()> {
    at.world.reach_end(&at.clean.start).await?;
    at.ensure_kept(&at.world.scenario.left).await
}

async fn children_of(world: &World, owners: &[Value]) -> Result<Vec<(String, Value)>> {
    let is_child = |object: &Value| {
        let mut references = object["metadata"]["ownerReferences"].as_array().into_iter().flatten();
        references.any(|reference| owners.iter().any(|owner| reference["uid"] == *uid(owner)))
    };
    Ok(world.objects().await?.into_iter().filter(|(_, object)| is_child(object)).collect())
}

/// Each object that is being deleted must say why it is still there: in `Ready`, or if it has no conditions, in an
/// event among the writes after the first `before`.
async fn ensure_none_is_silent(world: &World, before: usize) -> Result<()> {
    let events = world.tap.events_after(before);
    for object in world.custom_objects().await?.iter().filter(|it| is_deleting(it)) {
        let says_why = if object["status"]["conditions"].is_null() {
            events.iter().any(|event| event["involvedObject"]["uid"] == *uid(object))
        } else {
            current_condition(object, "Ready").is_some_and(|it| it["status"] != "True" && it["message"] != "")
        };
        ensure!(
            says_why,
            "{} {} does not say why it stays: {}",
            object["kind"],
            name(object),
            object["status"]
        );
    }
    Ok(())
}

fn is_deleting(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}
