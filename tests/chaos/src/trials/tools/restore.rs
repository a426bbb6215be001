//! Every object is lost, and Velero brings it back. The backend is as it was.

use anyhow::{Result, ensure};
use harness::current_condition;
use serde_json::{Value, json};

use super::Moment;
use crate::world::{World, is_custom, kind, name};

/// The built-in kinds that operators write, and claims. Velero restores the first three before the others.
const BUILT_IN: [&str; 10] = [
    "PersistentVolumeClaim",
    "Secret",
    "ConfigMap",
    "DaemonSet",
    "Deployment",
    "Job",
    "NetworkPolicy",
    "PodDisruptionBudget",
    "Service",
    "StatefulSet",
];

/// How a claim came by its volume. The holdings show that it has the same one.
const BINDING: [&str; 2] = [".pv.kubernetes.io/bound-by-controller", ".spec.volumeName"];

pub async fn run(at: &Moment<'_>) -> Result<()> {
    let world = at.world;
    let backup = back_up(world).await?;
    let mut operator = world.operator.lock().await;
    operator.kill();
    let users_first: Vec<_> = backup.iter().rev().cloned().collect();
    world.ns.erase(&users_first).await?;
    free_volumes(world, &backup).await?;
    let restored = world.ns.restore(&backup).await?;
    report_for_others(world).await?;
    operator.restart().await?;
    drop(operator);

    if let Some(reason) = world.scenario.restored_reason {
        return disown(at, reason).await;
    }
    let mut ignored = at.remembered_and(&BINDING);
    if restored.len() < backup.len() {
        // Velero leaves out a finished Job.
        ignored.extend(["jobs/", "deleted jobs"]);
    }
    at.reach_again(&ignored).await?;
    at.ensure_untouched().await?;
    at.ensure_same_secrets().await?;
    world.replay_after(at.clean, at.step, &ignored).await
}

/// An object that cannot prove what is its own says so, and takes nothing along when it is deleted.
async fn disown(at: &Moment<'_>, reason: &str) -> Result<()> {
    let world = at.world;
    let has_reason = |it: &Value| current_condition(it, "Ready").is_some_and(|it| it["reason"] == reason);
    let is_reported = async || {
        ensure!(world.custom_objects().await?.iter().any(has_reason), "no object has it");
        Ok(())
    };
    world.settle_at(&format!("the reason {reason}"), is_reported).await?;
    at.ensure_untouched().await?;

    world.begin_deletion().await?;
    world.wait_subjects_gone().await?;
    at.ensure_untouched().await
}

async fn back_up(world: &World) -> Result<Vec<Value>> {
    let mut backup = world.ns.backup(&BUILT_IN, "").await?;
    for (path, object) in world.objects().await? {
        if is_custom(&object) {
            backup.push(object);
        } else {
            let is_saved = backup.iter().any(|saved| saved["metadata"]["uid"] == object["metadata"]["uid"]);
            ensure!(is_saved, "add the kind of {path} to those that are backed up");
        }
    }
    Ok(backup)
}

/// Velero restores a volume without the UID of its claim, so that the restored claim can have it.
async fn free_volumes(world: &World, backup: &[Value]) -> Result<()> {
    for volume in backup.iter().filter_map(|claim| claim["spec"]["volumeName"].as_str()) {
        let unbound = json!({"spec": {"claimRef": {"uid": null, "resourceVersion": null}}});
        world.ns.patch("PersistentVolume", volume, unbound).await?;
    }
    Ok(())
}

/// A status in a manifest stands for another controller's, which that controller would write again.
async fn report_for_others(world: &World) -> Result<()> {
    for template in world.scenario.given.iter().chain(&world.scenario.subjects) {
        let manifest = world.manifest(template)?;
        if manifest["status"].is_object() {
            world.ns.patch_status(&kind(&manifest), name(&manifest), manifest["status"].clone()).await?;
        }
    }
    Ok(())
}
