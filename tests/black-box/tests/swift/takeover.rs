//! What the Go operator left behind.

use super::go_operator::{CURRENT, EARLY, Installation, MIXED, NETWORKS, claim_spec};
use super::*;

/// Checks that neither the takeover nor growth changes anything else, and returns the first StatefulSet.
async fn take_over(installation: &Installation) -> Result<(Namespace, RunningOperator, Value)> {
    let ns = namespace().await?;
    let workload = installation.create(&ns).await?;
    let snapshot = async || {
        let mut all = Vec::new();
        for (kind, name) in
            [("Service", NAME), ("NetworkPolicy", POLICY), ("ConfigMap", CONFIG), ("Pod", "swift-storage-0")]
        {
            let it = ns.get(kind, name).await?;
            all.push(json!([it["metadata"]["uid"], it["spec"], it["data"]]));
        }
        anyhow::Ok(all)
    };
    let before = snapshot().await?;
    let operator = operator().arg("--resync-period=300ms").start(&ns).await?;
    ns.wait_ready(KIND, NAME).await?;
    operator.wait_at_rest(CONTROLLER).await?;
    assert_eq!(ns.get("StatefulSet", NAME).await?["spec"], workload["spec"]);

    assert_eq!(edit(&ns, json!({"replicas": 2})).await?["spec"]["template"], workload["spec"]["template"]);
    let line = |ordinal| format!("1,1,swift-storage-{ordinal}.swift-storage,{},10\n", installation.device);
    wait_devices(&ns, &(line(0) + &line(1))).await?;
    assert_eq!(snapshot().await?, before);
    Ok((ns, operator, workload))
}

fn assert_same_shape(installation: &Installation, before: &Value, after: &Value) {
    for field in ["selector", "serviceName", "volumeClaimTemplates", "podManagementPolicy"] {
        assert_eq!(after["spec"][field], before["spec"][field], "{field}");
    }
    assert_eq!(mount_path(after, installation.claim), mount_path(before, installation.claim));
    assert_eq!(pod(after)["serviceAccountName"], "swift-swift");
    assert!(container(after, "reporter").is_object() && named(&pod(after)["volumes"], "scripts").is_null());
    let sources = &named(&pod(after)["volumes"], "etc-swift")["projected"]["sources"];
    assert_eq!(sources[1]["secret"]["name"], installation.secret());
}

#[tokio::test]
async fn an_early_installation_keeps_its_archive_memcached_and_hash_values() -> Result<()> {
    let (ns, operator, before) = take_over(&EARLY).await?;
    let after = edit(&ns, json!({"containerImageObject": "swift:2"})).await?;
    assert_same_shape(&EARLY, &before, &after);
    assert_eq!(container(&after, "memcached")["image"], "swift:1");
    assert_eq!(container(&after, "ring-sync")["image"], "swift:2");
    let first = &pod(&after)["initContainers"];
    assert!(first[0]["name"] == "ring-unpack" && named(first, "swift-init").is_null());
    assert_eq!(config_file(&ns, "object-server.conf").await?, "theirs");

    ns.apply_object(rings(&[], "d1")).await?;
    assert_eq!(pod(&edit(&ns, json!({"replicas": 3})).await?), pod(&after));
    operator.wait_at_rest(CONTROLLER).await
}

#[tokio::test]
async fn a_current_installation_keeps_what_cannot_be_honoured() -> Result<()> {
    let (ns, _operator, before) = take_over(&CURRENT).await?;
    let after = edit(&ns, json!({"defaultConfigOverwrite": null})).await?;
    assert_same_shape(&CURRENT, &before, &after);
    assert!(config_file(&ns, "rsyncd.conf").await?.contains("[object]"));
    assert!(config_file(&ns, "00-account-server.conf").await?.contains("bind_ip = ::\n"));
    let extras = async |workload: &Value| {
        anyhow::Ok([
            pod(workload)["topologySpreadConstraints"].is_array(),
            workload["spec"]["template"]["metadata"]["annotations"][NETWORKS].is_string(),
            ns.get("NetworkPolicy", POLICY).await?["spec"].to_string().contains("192.0.2.0/24"),
        ])
    };
    assert_eq!(extras(&after).await?, [true; 3]);
    assert_eq!(
        extras(&edit(&ns, json!({"topologyRef": null, "networkAttachments": null})).await?).await?,
        [false; 3]
    );
    Ok(())
}

#[tokio::test]
async fn a_mixed_installation_outlives_its_scripts_and_frees_its_topology() -> Result<()> {
    let (ns, _operator, before) = take_over(&MIXED).await?;
    ns.delete("ConfigMap", MIXED.scripts()).await?;
    let after = ns.wait_for("StatefulSet", NAME, "pods that can start", |it| pod(it) != pod(&before)).await?;
    assert_same_shape(&MIXED, &before, &after);

    ns.apply_object(foreign_crd("topology.openstack.org", "Topology", "topologies")).await?;
    let finalizers = ["openstack.org/swiftstorage-swift-storage", "openstack.org/other"];
    ns.apply_object(json!({"apiVersion": "topology.openstack.org/v1beta1", "kind": "Topology",
        "metadata": {"name": "spread", "finalizers": finalizers}}))
        .await?;
    ns.delete(KIND, NAME).await?;
    ns.wait_gone(KIND, NAME).await?;
    assert_eq!(ns.get("Topology", "spread").await?["metadata"]["finalizers"], json!(["openstack.org/other"]));
    Ok(())
}

#[tokio::test]
async fn retained_claims_are_picked_up_again() -> Result<()> {
    for installation in [EARLY, CURRENT] {
        let (ns, _operator) = start().await?;
        let add_claim = async |name: String| {
            let mut claim = core("PersistentVolumeClaim", &name, "spec", claim_spec());
            claim["metadata"]["labels"] = installation.labels();
            ns.apply_object(claim).await
        };
        for ordinal in 0..2 {
            let name = format!("{}-{NAME}-{ordinal}", installation.claim);
            add_claim(name.clone()).await?;
            ns.patch("PersistentVolumeClaim", &name, json!({"spec": {"volumeName": "from-a-backup"}}))
                .await?;
        }
        let stray = format!("{}-{NAME}-0", if installation.early { CURRENT.claim } else { EARLY.claim });
        add_claim(stray.clone()).await?;
        ns.apply_object(storage(json!({"replicas": 1}))).await?;
        not_ready(&ns, "AmbiguousClaims").await?;
        ns.delete("PersistentVolumeClaim", &stray).await?;

        assert!(not_ready(&ns, "Draining").await?.contains("Keeping 2 pods"));
        let workload = ns.get("StatefulSet", NAME).await?;
        assert_eq!(workload["spec"]["selector"]["matchLabels"], installation.labels());
        assert_eq!(*mount_path(&workload, installation.claim), format!("/srv/node/{}", installation.device));
        ns.wait_exists("Pod", "swift-storage-1").await?;
        ns.wait_gone("PersistentVolumeClaim", &stray).await?;
        assert_eq!(ns.list("PersistentVolumeClaim", "").await?.len(), 2);
    }
    Ok(())
}

#[tokio::test]
async fn the_upstream_sample_works_under_either_crd() -> Result<()> {
    let Some(data) = harness::upstream_data() else { return Ok(()) };
    let upstream = data.join("swift");
    let ours = namespace().await?;
    ours.apply_file(upstream.join("samples/swiftstorage.yaml")).await?;

    // That CRD requires the images, which a webhook of the Go operator's filled in.
    let theirs = Cluster::private().await?.namespace().await?;
    for file in harness::workspace::yaml_files(&upstream.join("crds"))? {
        theirs.apply_file(file).await?;
    }
    CURRENT.create(&theirs).await?;

    add_inputs(&ours).await?;
    for ns in [ours, theirs] {
        let operator = operator().arg("--resync-period=300ms").start(&ns).await?;
        set_pod_ready(&ns, 0, "True").await?;
        ns.wait_ready(KIND, NAME).await?;
        operator.wait_at_rest(CONTROLLER).await?;
        ns.delete(KIND, NAME).await?;
        ns.wait_gone(KIND, NAME).await?;
    }
    Ok(())
}

#[tokio::test]
async fn inherited_pods_get_the_rsync_login_when_asked_and_replicate_meanwhile() -> Result<()> {
    let (ns, _operator, before) = take_over(&CURRENT).await?;
    let open = ns.wait_condition(KIND, NAME, "RsyncProtected", "False", "NoLogin").await?;
    assert!(message(&open, "RsyncProtected").contains("swift.openstack.org/replace-pods=true"));

    annotate(&ns, (KIND, NAME), "replace-pods", "true").await?;
    ns.wait_for("StatefulSet", NAME, "our template", |it| pod(it) != pod(&before)).await?;
    let admits = async |hosts: &str| {
        let wanted = format!(r#""withoutLogin":[{hosts}]"#);
        let holds = |it: &Value| it["data"]["peers.json"].as_str().is_some_and(|text| text.contains(&wanted));
        ns.wait_for("ConfigMap", "swift-storage-peers", &wanted, holds).await
    };
    admits(r#""swift-storage-0.swift-storage","swift-storage-1.swift-storage""#).await?;
    let _pods = SwiftPods::start(&ns);
    admits("").await?;
    ns.wait_condition(KIND, NAME, "RsyncProtected", "True", "LoginRequired").await.map(drop)
}

#[tokio::test]
async fn an_inherited_pod_that_fails_on_a_stale_dump_starts_without_a_new_template() -> Result<()> {
    let (ns, _operator, before) = take_over(&CURRENT).await?;
    ns.patch("ConfigMap", CURRENT.scripts(), json!({"data": {"xattr-restore.sh": "false"}})).await?;
    let failed = json!({"name": "xattr-restore", "image": "swift:1", "imageID": "", "ready": false,
        "restartCount": 3, "state": {"terminated": {"exitCode": 1}}});
    ns.patch_status("Pod", "swift-storage-0", json!({"initContainerStatuses": [failed]})).await?;
    let mended = ns.wait_for("ConfigMap", CURRENT.scripts(), "a new script", |it| {
        it["data"]["xattr-restore.sh"] != "false"
    });
    let script = mended.await?["data"]["xattr-restore.sh"].as_str().unwrap().to_owned();
    assert_eq!(pod(&ns.get("StatefulSet", NAME).await?), pod(&before));

    let disk = tempfile::tempdir()?;
    let root = disk.path().to_str().unwrap();
    std::fs::write(
        disk.path().join(".swift-xattrs.dump"),
        format!("# file: {root}/gone\nuser.swift.a=\"b\"\n"),
    )?;
    harness::run(std::process::Command::new("sh").args(["-c", &script.replace("/srv/node/pv", root)]))?;
    assert!(disk.path().join(".swift-xattrs.dump.applied").exists());
    Ok(())
}
