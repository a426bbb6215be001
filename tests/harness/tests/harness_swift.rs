//! The image of OpenStack Swift, and the volumes that it needs.

use std::time::Duration;

use anyhow::Result;
use harness::{Cluster, images::swift_obstacle, skip};
use serde_json::json;

const SCRIPT: &str = r#"
id
ls -A /etc/swift
for program in swift-{proxy,account,container,object}-server swift-object-expirer rsync memcached haproxy tar gzip
do command -v "$program" >/dev/null
done
python3 -c 'import os, swift.obj.server as it; print("compiled:", os.path.exists(it.__cached__))'
echo stored >/data/object
setfattr --name=user.swift.metadata --value=kept /data/object
getfattr --absolute-names --only-values --name=user.swift.metadata /data/object
"#;

#[tokio::test]
async fn swift_runs_as_its_own_user_on_a_volume_that_grows() -> Result<()> {
    let Some(cluster) = Cluster::with_node().await? else { return Ok(()) };
    let named = cluster.node().is_none().then(|| "a named cluster has no sealed node".to_owned());
    if let Some(why) = named.or_else(swift_obstacle) {
        skip("swift_runs_as_its_own_user_on_a_volume_that_grows", &why);
        return Ok(());
    }
    let image = cluster.load_swift_image().await?;
    let ns = cluster.namespace().await?.with_timeout(Duration::from_secs(120));
    let volumes = cluster.provide_volumes(ns.name()).await?;

    let claim = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": "data"},
        "spec": {
            "storageClassName": ns.name(),
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "1Gi"}},
        },
    });
    ns.apply_object(claim.clone()).await?;
    let container = json!({
        "name": "script",
        "image": image,
        "command": ["bash", "-ec", SCRIPT],
        "securityContext": {
            "runAsNonRoot": true,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    });
    let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": "data"}});
    let spec = json!({"restartPolicy": "Never", "containers": [container], "volumes": [volume]});
    ns.apply_object(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "script"}, "spec": spec}))
        .await?;
    ns.wait_for("Pod", "script", "its end", |pod| {
        pod["status"]["phase"] == "Succeeded" || pod["status"]["phase"] == "Failed"
    })
    .await?;
    assert_eq!(
        ns.pod_logs("script").await?,
        "uid=42445(swift) gid=42445(swift) groups=42445(swift)\ncompiled: True\nkept"
    );
    let dir = volumes.dir(ns.name(), "data");
    assert_eq!(std::fs::read_to_string(dir.join("object"))?, "stored\n");

    let larger = json!({"spec": {"resources": {"requests": {"storage": "3Gi"}}}});
    let grown = ns.patch("PersistentVolumeClaim", "data", larger).await?;
    ns.wait_for("PersistentVolumeClaim", "data", "3Gi", |it| it["status"]["capacity"]["storage"] == "3Gi")
        .await?;
    let volume = ns.get("PersistentVolume", grown["spec"]["volumeName"].as_str().unwrap()).await?;
    assert_eq!(volume["spec"]["capacity"]["storage"], "3Gi");

    // A new claim of the same name starts empty, and the old data is retained.
    let retained = dir.canonicalize()?;
    ns.delete("Pod", "script").await?;
    ns.delete("PersistentVolumeClaim", "data").await?;
    ns.wait_gone("PersistentVolumeClaim", "data").await?;
    ns.apply_object(claim).await?;
    ns.wait_for("PersistentVolumeClaim", "data", "a volume", |it| it["status"]["phase"] == "Bound").await?;
    assert_eq!(dir.read_dir()?.count(), 0);
    assert!(retained.join("object").exists());
    Ok(())
}
