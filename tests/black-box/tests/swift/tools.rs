//! What people's tools do to a store: replace, restore and delete it.

use std::process::Command;

use harness::{Program, workspace};

use super::go_operator::{CURRENT, owned_by};
use super::store::{Store, manifest};
use super::whole::kept;
use super::*;

pub const OBJECTS: [&str; 10] = [
    "Secret",
    "ConfigMap",
    "Service",
    "NetworkPolicy",
    "PodDisruptionBudget",
    "Deployment",
    "StatefulSet",
    "SwiftStorage",
    "SwiftRing",
    "SwiftProxy",
];

/// The hash values, the users and the rings, whatever their UIDs.
async fn contents(ns: &Namespace) -> Result<Vec<Value>> {
    Ok(kept(ns).await?.iter().map(|it| json!([it[1], it[2]])).collect())
}

async fn wait_owned(ns: &Namespace, kind: &str, name: &str) -> Result<Value> {
    ns.wait_for(kind, name, "its owner", |it| it["metadata"]["ownerReferences"].is_array()).await
}

#[tokio::test]
async fn a_store_outlives_a_replace_an_orphan_deletion_a_restore_and_a_foreground_deletion() -> Result<()> {
    let mut store = Store::with_pods(3).await?;
    let ns = store.ns.clone();
    let before = contents(&ns).await?;
    let first = ns.get("Pod", "swift-storage-0").await?["metadata"]["uid"].take();

    let mut silent = manifest(3);
    json_patch::merge(&mut silent, &json!({"spec": {"swiftRing": {"ringReplicas": null}}}));
    ns.replace_object(silent.clone()).await?;
    store.ready().await?;
    ns.delete_orphaning(SWIFT.0, SWIFT.1).await?;
    ns.wait_gone(SWIFT.0, SWIFT.1).await?;
    ns.delete_orphaning(KIND, NAME).await?;
    ns.wait_gone(KIND, NAME).await?;
    ns.apply_object(silent.clone()).await?;
    store.ready().await?;
    wait_owned(&ns, "StatefulSet", NAME).await?;
    assert_eq!(ns.get("Pod", "swift-storage-0").await?["metadata"]["uid"], first);
    assert_eq!(contents(&ns).await?, before);

    let backup = ns.backup(&[&OBJECTS[..], &[SWIFT.0]].concat(), "").await?;
    store.operator.kill();
    ns.erase(&backup).await?;
    ns.restore(&backup).await?;
    store.operator.restart().await?;
    store.ready().await?;
    assert_eq!(contents(&ns).await?, before);

    ns.delete_foreground(SWIFT.0, SWIFT.1).await?;
    ns.wait_gone(SWIFT.0, SWIFT.1).await?;
    ns.apply_object(silent).await?;
    store.ready().await?;
    assert_eq!(contents(&ns).await?, before);
    Ok(())
}

#[tokio::test]
async fn inherited_pods_are_taken_back_after_a_restore_and_still_do_not_restart() -> Result<()> {
    let ns = namespace().await?;
    let before = CURRENT.create(&ns).await?;
    let mut operator = operator().start(&ns).await?;
    ns.wait_ready(KIND, NAME).await?;
    let backup = ns.backup(&OBJECTS, "").await?;
    operator.kill();
    ns.erase(&backup).await?;
    ns.restore(&backup).await?;
    operator.restart().await?;
    wait_owned(&ns, "ConfigMap", CONFIG).await?;
    assert_eq!(wait_owned(&ns, "StatefulSet", NAME).await?["spec"], before["spec"]);
    Ok(())
}

#[tokio::test]
async fn a_foreground_deletion_before_the_first_pass_leaves_the_hash_values_and_the_rings() -> Result<()> {
    let ns = namespace().await?;
    let held = |mut object: Value, kind: &str| {
        object["metadata"]["finalizers"] = json!([format!("openstack.org/{kind}")]);
        object
    };
    let swift = ns.apply_object(held(manifest(1), "swift")).await?;
    let ring =
        ns.apply_object(owned_by(&swift, held(resource(RING.0, RING.1, json!({})), "swiftring"))).await?;
    let hashes = core("Secret", "swift-conf", "stringData", json!({"swift.conf": "hashes"}));
    let hashes = ns.apply_object(owned_by(&swift, held(hashes, "swift"))).await?;
    let map = ns.apply_object(owned_by(&ring, held(rings(&[], "pv"), "swiftring"))).await?;
    ns.delete_foreground(SWIFT.0, SWIFT.1).await?;
    let all = [("Secret", "swift-conf", hashes), ("ConfigMap", RINGS, map)];
    for (kind, name, _) in &all {
        ns.wait_for(kind, name, "its deletion", |it| it["metadata"]["deletionTimestamp"].is_string()).await?;
    }

    let _operator = operator().start(&ns).await?;
    ns.wait_gone(SWIFT.0, SWIFT.1).await?;
    for (kind, name, before) in all {
        ns.wait_gone(kind, &format!("{name}-rescued")).await?;
        let after = ns.get(kind, name).await?;
        assert_eq!([&after["data"], &after["binaryData"]], [&before["data"], &before["binaryData"]]);
        assert!(
            after["metadata"]["deletionTimestamp"].is_null()
                && after["metadata"]["ownerReferences"].is_null()
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_rescue_that_was_cut_short_is_finished_by_the_clean_up_or_by_the_next_store() -> Result<()> {
    let spare_of = |original: &Value| {
        let name = original["metadata"]["name"].as_str().unwrap();
        let mut spare = original.clone();
        spare["metadata"] =
            json!({"name": format!("{name}-rescued"), "annotations": {"swift.openstack.org/copy-of": name}});
        spare
    };
    for is_deleted in [true, false] {
        let ns = namespace().await?;
        let hashes = core("Secret", "swift-conf", "stringData", json!({"swift.conf": "hashes"}));
        let hashes = ns.apply_object(spare_of(&hashes)).await?;
        let map = ns.apply_object(spare_of(&rings(&[], "pv"))).await?;
        let mut swift = manifest(1);
        swift["metadata"]["finalizers"] = json!(["openstack.org/swift"]);
        swift["spec"]["swiftRing"]["enabled"] = json!(false);
        ns.apply_object(swift).await?;
        if is_deleted {
            ns.delete(SWIFT.0, SWIFT.1).await?;
        }

        let _operator = operator().start(&ns).await?;
        for (kind, name, spare) in [("Secret", "swift-conf", hashes), ("ConfigMap", RINGS, map)] {
            ns.wait_gone(kind, &format!("{name}-rescued")).await?;
            let after = ns.get(kind, name).await?;
            assert_eq!([&after["data"], &after["binaryData"]], [&spare["data"], &spare["binaryData"]]);
        }
    }
    Ok(())
}

/// Runs the line of the manual that holds `marker`, in `dir`.
async fn follow_manual(ns: &Namespace, dir: &tempfile::TempDir, marker: &str) -> Result<()> {
    let page = std::fs::read_to_string(workspace::root().join("docs/swift/README.md"))?;
    let line = page.lines().find(|line| line.starts_with("    kubectl") && line.contains(marker)).unwrap();
    let mut shell = Command::new("sh");
    shell.arg("-ec").arg(format!("kubectl() {{ \"$KUBECTL\" -n \"$NS\" \"$@\"; }}\n{line}")).current_dir(dir);
    shell.env("KUBECTL", Program::KUBECTL.path().await?).env("KUBECONFIG", ns.cluster().kubeconfig());
    shell.env("NS", ns.name()).env("HOME", dir.path());
    black_box::finish(shell).await.map(drop)
}

#[tokio::test]
async fn the_documented_backup_brings_a_store_to_a_new_cluster_where_it_outlives_its_crds() -> Result<()> {
    let old = Store::empty().await?;
    old.ns.apply_file(format!("{EXAMPLES}/swift-conf.yaml")).await?;
    old.ns.apply_object(manifest(3)).await?;
    old.ready().await?;
    let dir = tempfile::tempdir()?;
    follow_manual(&old.ns, &dir, "> swift-backup.yaml").await?;

    let ns = Cluster::private_with_crds().await?.namespace_named(old.ns.name()).await?;
    follow_manual(&ns, &dir, "-f swift-backup.yaml").await?;
    let new = Store { operator: operator().start(&ns).await?, pods: SwiftPods::start(&ns), ns: ns.clone() };
    ns.apply_object(manifest(3)).await?;
    new.ready().await?;
    let before = contents(&old.ns).await?;
    assert_eq!(contents(&ns).await?, before);

    for plural in ["swiftrings", "swiftstorages", "swifts"] {
        let name = format!("{plural}.swift.openstack.org");
        ns.delete("CustomResourceDefinition", &name).await?;
        ns.wait_gone("CustomResourceDefinition", &name).await?;
    }
    assert_eq!(contents(&ns).await?, before);
    assert_eq!(ns.get("ConfigMap", RINGS).await?["metadata"].get("finalizers"), None);
    Ok(())
}
