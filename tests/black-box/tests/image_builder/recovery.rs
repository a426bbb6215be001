//! People's tools: `kubectl replace`, a restore, and deletions of every sort.

use super::plans::wait_choice;
use super::syncers::{offer, wait_image};
use super::*;

const CHAIN: [&str; 7] = ["Job", KIND, TEMPLATE, SOURCE, SYNCER, PLAN, AUTOMATION];

/// Starts the whole chain, and lets it upgrade the Cluster. Returns the image.
async fn upgraded_chain(ns: &Namespace) -> Result<Value> {
    let before = put_cluster(ns, cluster("v1.34.2")).await?;
    offer(ns, &["v1.34.3"]).await?;
    apply_all(ns, [template("true"), syncer(), plan("*"), automation()]).await?;
    let image = wait_image(ns, "v1.34.3").await?;
    end_pod(ns, &wait_job(ns, name(&image)).await?, 0, "img-1").await?;
    wait_upgraded(ns, &before, "v1.34.3", "img-1").await?;
    wait_settled(ns).await?;
    ns.get(KIND, name(&image)).await
}

async fn wait_settled(ns: &Namespace) -> Result<()> {
    wait_says(ns, SYNCER, "Synced", "").await?;
    wait_choice(ns, "img-1").await?;
    wait_says(ns, AUTOMATION, "ClusterUsingLatestVersion", "").await.map(drop)
}

async fn wait_owned_by_syncer(ns: &Namespace, image: &str) -> Result<()> {
    let uid = ns.get(SYNCER, "a").await?["metadata"]["uid"].take();
    ns.wait_for(KIND, image, "its owner", |it| it["metadata"]["ownerReferences"][0]["uid"] == uid)
        .await
        .map(drop)
}

#[tokio::test]
async fn a_replaced_image_gets_its_id_back_and_is_offered_all_along() -> Result<()> {
    let (ns, operator) = start().await?;
    let metadata = json!({"name": "a", "labels": {"os": "linux"}, "annotations": {REBUILD: "1"}});
    let manifest = with(image("a", "true"), "metadata", metadata);
    apply_all(&ns, [manifest.clone(), built("v1.34.1")]).await?;
    let job = wait_job(&ns, "a").await?;
    ns.replace_object(manifest.clone()).await?;
    end_pod(&ns, &job, 0, "img-1").await?;
    wait_id(&ns, "a", "img-1").await?;
    ns.delete("Job", name(&job)).await?;

    let mut disabled = manifest.clone();
    disabled["metadata"]["annotations"]["reconcile-core/mode"] = json!("Disable");
    assert_eq!(ns.replace_object(disabled).await?["spec"]["id"], Value::Null);
    ns.apply_object(plan("*")).await?;
    assert_eq!(ns.wait_ready(PLAN, "a").await?["status"]["machineImageDetails"]["id"], "img-1");
    ns.replace_object(manifest).await?;
    wait_id(&ns, "a", "img-1").await?;

    ns.patch(KIND, "a", json!({"spec": {"id": "mine"}})).await?;
    ns.wait_ready(KIND, "a").await?;
    ns.patch(KIND, "a", json!({"spec": {"id": null}})).await?;
    wait_id(&ns, "a", "img-1").await?;
    assert_eq!(count(&operator, "create jobs")?, 1);
    Ok(())
}

#[tokio::test]
async fn the_chain_survives_replacement_an_orphan_deletion_and_a_restore() -> Result<()> {
    let (ns, mut operator) = start().await?;
    let image = upgraded_chain(&ns).await?;
    let image = name(&image);
    for manifest in [template("true"), syncer(), plan("*"), automation()] {
        ns.replace_object(manifest).await?;
    }
    wait_settled(&ns).await?;

    ns.delete_orphaning(SYNCER, "a").await?;
    ns.wait_gone(SYNCER, "a").await?;
    ns.apply_object(syncer()).await?;
    wait_owned_by_syncer(&ns, image).await?;

    let backup = ns.backup(&CHAIN, "").await?;
    operator.kill();
    ns.erase(&backup).await?;
    ns.restore(&backup).await?;
    offer(&ns, &["v1.34.3"]).await?;
    operator.restart().await?;
    wait_settled(&ns).await?;
    wait_owned_by_syncer(&ns, image).await?;
    wait_id(&ns, image, "img-1").await?;
    for effect in ["create machineimages", "create jobs", "patch clusters"] {
        assert_eq!(count(&operator, effect)?, 1, "{effect}");
    }

    ns.delete_foreground(SYNCER, "a").await?;
    ns.wait_gone(SYNCER, "a").await?;
    wait_says(&ns, AUTOMATION, "MachineImageDetailsVersionNotSet", "").await?;
    assert_eq!(ns.get(CLUSTER, "a").await?["metadata"]["generation"], 2);
    assert_eq!(count(&operator, "create machineimages")?, 1);
    Ok(())
}

#[tokio::test]
async fn a_build_survives_a_restore_and_an_orphan_deletion() -> Result<()> {
    let (ns, mut operator) = start().await?;
    let orphan = async || {
        ns.delete_orphaning(KIND, "a").await?;
        ns.wait_gone(KIND, "a").await?;
        ns.apply_object(image("a", "true")).await
    };
    ns.apply_object(image("a", "true")).await?;
    let lost = wait_job(&ns, "a").await?;
    let backup = ns.backup(&["Job", KIND], "").await?;
    operator.kill();
    ns.erase(&backup).await?;
    ns.restore(&backup).await?;
    operator.restart().await?;
    let job = wait_next_job(&ns, "a", &lost).await?;
    end_pod(&ns, &job, 0, "img-1").await?;
    wait_id(&ns, "a", "img-1").await?;

    orphan().await?;
    wait_id(&ns, "a", "img-1").await?;

    // Nobody knows who annotated a Job that is not on record.
    annotate(&ns, &job, "img-1").await?;
    orphan().await?;
    wait_says(&ns, KIND, "UnrecordedJob", "set spec.id to \"img-1\"").await?;
    assert_eq!(count(&operator, "create jobs")?, 1);
    Ok(())
}

#[tokio::test]
async fn deleting_the_crds_or_the_namespace_ends_and_leaves_the_cluster_alone() -> Result<()> {
    let private = Cluster::private_with_crds().await?;
    let (home, ns) = (private.namespace().await?, private.namespace().await?);
    let operator = unstarted().arg(format!("--namespace={}", ns.name())).start(&home).await?;
    upgraded_chain(&ns).await?;
    ns.apply_object(image("running", "true")).await?;
    let pod = wait_pending_pod(&ns, &wait_job(&ns, "running").await?).await?;

    for plural in ["plans", "machineimagetemplates"] {
        let crd = format!("{plural}.kubernetesupgraded.dimitrikoshkin.com");
        ns.delete("CustomResourceDefinition", &crd).await?;
        ns.wait_gone("CustomResourceDefinition", &crd).await?;
    }
    for kind in [AUTOMATION, SYNCER] {
        ns.wait_condition(kind, "a", "Ready", "False", "").await?;
    }
    assert_eq!(wait_image(&ns, "v1.34.3").await?["spec"]["id"], "img-1");

    ns.delete("Namespace", ns.name()).await?;
    // The harness runs no pod garbage collector, which is what ends a deleted pod that never had a node.
    ns.wait_for("Pod", name(&pod), "its deletion", |it| it["metadata"]["deletionTimestamp"].is_string())
        .await?;
    end(&ns, &pod, 137, "").await?;
    home.wait_gone("Namespace", ns.name()).await?;
    assert_eq!(count(&operator, "patch clusters")?, 1);
    Ok(())
}
