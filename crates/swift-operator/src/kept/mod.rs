//! Objects that stored data depends on: rings, hash values and users. They have no owner, so that they outlive
//! every custom resource just as the claims do.

mod objects;
mod rescue;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::{Api, ResourceExt};
use reconcile_core::{Object, Pass};
use serde_json::{Value, json};

use self::objects::{Namespaced, title};
pub use self::objects::{api, list_metadata};
use crate::api::TopologyRef;
use crate::pod::{Labels, labels};

const BACKUP_LABEL: &str = "backup.openstack.org/backup";

/// What OpenStack's backup tools select by. A lower `order` is restored earlier.
pub fn backup_labels(order: &str) -> Labels {
    labels([
        (BACKUP_LABEL, "true"),
        ("backup.openstack.org/category", "controlplane"),
        ("backup.openstack.org/restore", "true"),
        ("backup.openstack.org/restore-order", order),
    ])
}

pub fn metadata(name: &str, finalizer: Option<&str>) -> ObjectMeta {
    ObjectMeta {
        name: Some(name.to_owned()),
        labels: Some(backup_labels("10")),
        finalizers: finalizer.map(|it| vec![it.to_owned()]),
        ..Default::default()
    }
}

/// 128 bits from the system's secure source, as hex digits.
pub fn random_text() -> Result<String> {
    let mut bytes = [0; 16];
    aws_lc_rs::rand::fill(&mut bytes).ok().context("The system gave no random numbers")?;
    Ok(hex::encode(bytes))
}

pub fn secret(metadata: ObjectMeta, key: &str, value: String) -> Secret {
    let data = [(key.to_owned(), k8s_openapi::ByteString(value.into_bytes()))];
    Secret { metadata, data: Some(data.into()), ..Default::default() }
}

/// Reads an object. One that is gone is first made again from its spare copy, if a rescue left one.
pub async fn get<K: Object, T: Namespaced>(pass: &mut Pass<K>, name: &str) -> Result<Option<T>> {
    if let Some(live) = pass.get(name).await? {
        return Ok(Some(live));
    }
    let had_spare = rescue::finish::<K, T>(pass, name).await?;
    if had_spare { pass.get(name).await } else { Ok(None) }
}

/// Fails if the object has appeared meanwhile, so nothing is ever replaced.
pub async fn create<K: Object, T: Namespaced>(pass: &mut Pass<K>, object: &T) -> Result<()> {
    // No garbage collector would take back what is made for an object that has just been deleted.
    pass.confirm().await?;
    objects::post(pass, object).await
}

/// Sends a merge patch that lands only on this very version of the object, and returns the result.
pub async fn patch<K: Object, T: Namespaced>(
    pass: &mut Pass<K>,
    live: &T,
    action: String,
    mut patch: Value,
) -> Result<T> {
    patch["metadata"]["resourceVersion"] = json!(live.resource_version());
    pass.amend(live, action, patch).await
}

/// Frees an object from the Go operator's owner reference, guards it against deletion with `finalizer`, and labels it
/// for backups.
pub async fn protect<K: Object, T: Namespaced>(pass: &mut Pass<K>, live: &T, finalizer: &str) -> Result<T> {
    let mut finalizers = live.finalizers().to_vec();
    if is_collected(live) {
        return Ok(live.clone());
    }
    if live.meta().deletion_timestamp.is_some() {
        let message = format!(
            "{} is being deleted and will go with this object; keep a copy, since the data depends on it",
            title(live)
        );
        pass.warn("DataAtRisk", message);
    } else if !finalizers.iter().any(|it| it == finalizer) {
        finalizers.push(finalizer.to_owned());
    }
    let live = free(pass, live, finalizers, format!("protect {} from deletion", title(live))).await?;
    if live.labels().contains_key(BACKUP_LABEL) {
        return Ok(live);
    }
    let labels = json!({"metadata": {"labels": backup_labels("10")}});
    patch(pass, &live, format!("label {} for backups", title(&live)), labels).await
}

/// Frees an object from the Go operator's owner reference, and from `finalizer`.
pub async fn release<K: Object, T: Namespaced>(pass: &mut Pass<K>, live: &T, finalizer: &str) -> Result<()> {
    if is_collected(live) {
        rescue::make_spare(pass, live).await?;
    }
    free(pass, live, without(live, finalizer), format!("release {}", title(live))).await?;
    rescue::finish::<K, T>(pass, &live.name_any()).await.map(drop)
}

/// Releases all objects of a kind that have `finalizer` or that the reconciled object owns. The spec may no longer
/// name them. It also finishes the rescues that an earlier pass began.
pub async fn release_all<K: Object, T: Namespaced>(pass: &mut Pass<K>, finalizer: &str) -> Result<()> {
    let uid = pass.object().uid();
    for found in list_metadata::<K, T>(pass).await? {
        if let Some(original) = rescue::original_of(&found) {
            rescue::finish::<K, T>(pass, original).await?;
        }
        let is_owned = found.owner_references().iter().any(|it| Some(&it.uid) == uid.as_ref());
        if (is_owned || found.finalizers().iter().any(|it| it == finalizer))
            && let Some(live) = pass.get::<T>(&found.name_any()).await?
        {
            release(pass, &live, finalizer).await?;
        }
    }
    Ok(())
}

/// Removes a finalizer that the Go operator put on another project's object, which nobody else would remove.
pub async fn release_foreign<K: Object>(
    pass: &mut Pass<K>,
    (group, kind): (&str, &str),
    name: &str,
    finalizer: &str,
) -> Result<()> {
    let live = pass.get_any_version(group, kind, name).await?;
    let Some(live) = live.filter(|it| it.finalizers().iter().any(|it| it == finalizer)) else {
        return Ok(());
    };
    let version = GroupVersionKind::try_from(live.types.as_ref().context("An object has no kind")?)?;
    let namespace = pass.object().namespace().unwrap_or_default();
    let api =
        Api::<DynamicObject>::namespaced_with(pass.client(), &namespace, &ApiResource::from_gvk(&version));
    let metadata =
        json!({"resourceVersion": live.resource_version(), "finalizers": without(&live, finalizer)});
    let patch = Patch::Merge(json!({"metadata": metadata}));
    let effect = async {
        api.patch(name, &PatchParams::default(), &patch)
            .await
            .with_context(|| format!("Releasing {kind} {name}"))
    };
    pass.act(format!("remove the finalizer {finalizer} from {kind} {name}"), effect).await.map(drop)
}

pub async fn release_topologies<K: Object>(
    pass: &mut Pass<K>,
    references: [Option<TopologyRef>; 2],
) -> Result<()> {
    let finalizer = format!("openstack.org/{}-{}", K::kind(&()).to_lowercase(), pass.object().name_any());
    for reference in references.into_iter().flatten() {
        release_foreign(pass, ("topology.openstack.org", "Topology"), &reference.name, &finalizer).await?;
    }
    Ok(())
}

/// An object that the garbage collector is deleting keeps its owner, which shows that no user asked for that.
async fn free<K: Object, T: Namespaced>(
    pass: &mut Pass<K>,
    live: &T,
    finalizers: Vec<String>,
    action: String,
) -> Result<T> {
    let stays = |owner: &&OwnerReference| is_collected(live) || !is_our_kind(owner);
    let owners: Vec<_> = live.owner_references().iter().filter(stays).collect();
    if owners.len() == live.owner_references().len() && finalizers == live.finalizers() {
        return Ok(live.clone());
    }
    patch(pass, live, action, json!({"metadata": {"ownerReferences": owners, "finalizers": finalizers}}))
        .await
}

fn is_our_kind(owner: &OwnerReference) -> bool {
    owner.api_version.starts_with("swift.openstack.org/")
}

/// A foreground deletion reaches what the Go operator owned before we can free it.
fn is_collected(live: &impl ResourceExt) -> bool {
    live.meta().deletion_timestamp.is_some() && live.owner_references().iter().any(is_our_kind)
}

fn without(object: &impl ResourceExt, finalizer: &str) -> Vec<String> {
    object.finalizers().iter().filter(|other| *other != finalizer).cloned().collect()
}
