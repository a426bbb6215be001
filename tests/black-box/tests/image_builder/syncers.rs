//! MachineImageSyncer. Its source is disabled, so that a test can write the source's status.

use super::*;

const SYNCER_LABEL: &str = "kubernetes-upgrader.dimitrikoshkin.com/machine-image-syncer-name";
const VERSION_LABEL: &str = "kubernetes-upgrader.dimitrikoshkin.com/kubernetes-version";

pub async fn offer(ns: &Namespace, versions: &[&str]) -> Result<()> {
    let disabled = json!({"reconcile-core/mode": "Disable"});
    let source = with(source("http://127.0.0.1:0/Packages"), "metadata.annotations", disabled);
    ns.apply_object(with(source, "status", json!({"versions": versions}))).await.map(drop)
}

pub async fn wait_image(ns: &Namespace, version: &str) -> Result<Value> {
    eventually(version, async || Ok(ns.list(KIND, &format!("{VERSION_LABEL}={version}")).await?.pop())).await
}

async fn wait_versions(ns: &Namespace, expected: &[&str]) -> Result<()> {
    eventually("the images", async || {
        let versions =
            Vec::from_iter(ns.list(KIND, "").await?.iter().map(|it| it["spec"]["version"].clone()));
        ensure!(versions == expected, "they are {versions:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_syncer_names_what_it_lacks_and_then_keeps_one_image_of_the_highest_version() -> Result<()> {
    let (ns, operator) = start().await?;
    let stored = ns.apply_object(with(syncer(), "spec.sourceRef.namespace", json!("default"))).await?;
    assert_eq!(stored["spec"]["interval"], 3_600_000_000_000_i64);
    wait_says(&ns, SYNCER, "InvalidSpec", "spec.sourceRef.namespace").await?;
    ns.apply_object(with(
        syncer(),
        "spec.sourceRef",
        json!({"apiVersion": "v1", "kind": "Secret", "name": "a"}),
    ))
    .await?;
    wait_says(&ns, SYNCER, "InvalidSpec", "custom kind").await?;
    for api_version in ["../../api/v1", "absent.example.com/v1", API_VERSION] {
        ns.apply_object(with(syncer(), "spec.sourceRef.apiVersion", json!(api_version))).await?;
        wait_says(&ns, SYNCER, "GetVersionsFromSourceFailed", api_version).await?;
    }
    offer(&ns, &["v1.35.0"]).await?;
    wait_says(&ns, SYNCER, "NoLatestVersionFromSource", "versionRange").await?;
    offer(&ns, &["v1.34.2", "v1.34.1", "v1.35.0"]).await?;
    wait_says(&ns, SYNCER, "GetMachineImageTemplateFailed", "MachineImageTemplate a").await?;

    set_mode(&ns, SYNCER, "a", "DryRun").await?;
    let pod = json!({"labels": {"team": "os"}, "annotations": {"note": "a b"}});
    let template = with(template("true"), "spec.template.spec.jobTemplate.metadata", pod.clone());
    ns.apply_object(with(template, "spec.template.spec.id", json!("ignored"))).await?;
    wait_says(&ns, SYNCER, "DryRun", "Would create MachineImage a-v1-34-2-").await?;
    ns.wait_event(SYNCER, "a", "FieldIgnored").await?;
    assert_eq!(effects(&operator)?, [""; 0]);

    set_mode(&ns, SYNCER, "a", "Reconcile").await?;
    let image = wait_image(&ns, "v1.34.2").await?;
    assert_eq!(
        image["metadata"]["labels"],
        json!({SYNCER_LABEL: "a", VERSION_LABEL: "v1.34.2", "os": "linux"})
    );
    let stamped = &wait_job(&ns, name(&image)).await?["spec"]["template"]["metadata"];
    assert_eq!((&stamped["labels"]["team"], &stamped["annotations"]), (&json!("os"), &pod["annotations"]));
    ns.delete(KIND, name(&image)).await?;
    assert_ne!(wait_image(&ns, "v1.34.2").await?["metadata"]["uid"], image["metadata"]["uid"]);

    edit(&ns, SYNCER, json!({"paused": true})).await?;
    offer(&ns, &["v1.34.3"]).await?;
    assert_eq!(wait_says(&ns, SYNCER, "Paused", "").await?["status"]["latestVersion"], "v1.34.2");
    edit(&ns, SYNCER, json!({"paused": false})).await?;
    wait_versions(&ns, &["v1.34.2", "v1.34.3"]).await?;
    ns.delete(SYNCER, "a").await?;
    wait_versions(&ns, &[]).await
}

#[tokio::test]
async fn history_is_limited_but_what_a_plan_points_at_stays() -> Result<()> {
    let (ns, _operator) = start().await?;
    let limited = with(syncer(), "spec.historyLimit", json!(1));
    apply_all(&ns, [template("true"), limited, plan("1.34.1"), built("v1.34.0")]).await?;
    for version in ["v1.34.1", "v1.34.2", "v1.34.3"] {
        offer(&ns, &[version]).await?;
        let image = wait_image(&ns, version).await?;
        ns.patch(KIND, name(&image), json!({"spec": {"id": version}})).await?;
    }
    wait_versions(&ns, &["v1.34.1", "v1.34.3", "v1.34.0"]).await?;
    ns.delete(PLAN, "a").await?;
    wait_versions(&ns, &["v1.34.3", "v1.34.0"]).await
}

#[tokio::test]
async fn an_image_that_the_go_operator_made_is_found_by_its_labels() -> Result<()> {
    let ns = Cluster::shared().await?.namespace().await?;
    offer(&ns, &["v1.34.3", "v1.34.3"]).await?;
    ns.apply_object(template("true")).await?;
    let uid = &ns.create_as("kubectl", with(syncer(), "spec.interval", json!(60))).await?["metadata"]["uid"];
    let metadata = json!({
        "generateName": "a-v1.34.3-",
        "labels": {SYNCER_LABEL: "a", VERSION_LABEL: "v1.34.3"},
        "ownerReferences": [{"apiVersion": API_VERSION, "kind": SYNCER, "name": "a", "uid": uid, "controller": true}],
    });
    let image = ns.create_as("kubernetes-upgrader", with(built("v1.34.3"), "metadata", metadata)).await?;
    let operator = unstarted().start(&ns).await?;
    assert_eq!(wait_says(&ns, SYNCER, "Synced", name(&image)).await?["status"]["latestVersion"], "v1.34.3");
    assert_eq!(effects(&operator)?, [""; 0]);
    Ok(())
}
