//! Installations that this operator makes.

use super::*;

#[tokio::test]
async fn the_example_waits_for_its_inputs_and_follows_its_pod() -> Result<()> {
    let ns = namespace().await?;
    let _operator = operator().env("SWIFT_OBJECT_IMAGE_URL_DEFAULT", "object:1").start(&ns).await?;
    ns.apply_file(format!("{EXAMPLES}/swiftstorage.yaml")).await?;
    let missing = not_ready(&ns, "SecretNotFound").await?;
    assert!(missing.contains("Secret swift-conf") && missing.contains(RINGS), "{missing}");
    ns.apply_file(format!("{EXAMPLES}/swift-conf.yaml")).await?;
    not_ready(&ns, "WaitingForRings").await?;

    // The rings are built from the claims, so those must not wait for them.
    let claim = ns.wait_exists("PersistentVolumeClaim", "swift-swift-storage-0").await?;
    assert_eq!(claim["spec"].get("storageClassName"), None);
    let workload = ns.get("StatefulSet", NAME).await?;
    let selector = json!({"service": "swift", "component": NAME, "app.kubernetes.io/instance": NAME});
    assert_eq!(workload["spec"]["selector"]["matchLabels"], selector);
    assert_eq!(workload["spec"]["podManagementPolicy"], "Parallel");
    assert_eq!(pod(&workload)["containers"].as_array().unwrap().len(), 16, "one image differs");
    for container in pod(&workload)["containers"].as_array().unwrap() {
        assert!(container["resources"]["requests"]["memory"].is_string(), "{container}");
        assert_eq!(
            container["ports"].is_array(),
            container["livenessProbe"]["exec"].is_null() && container["livenessProbe"].is_object(),
            "{container}"
        );
    }
    assert_eq!(named(&container(&workload, "reporter")["volumeMounts"], "swift")["readOnly"], true);
    assert_eq!(ns.get("PodDisruptionBudget", NAME).await?["spec"]["maxUnavailable"], 1);
    assert_eq!(pod(&workload)["automountServiceAccountToken"], false);
    assert_eq!(mount_path(&workload, "swift"), "/srv/node/pv");
    assert_eq!(container(&workload, "object-server")["image"], "object:1");
    assert_eq!(container(&workload, "object-server")["readinessProbe"]["httpGet"]["port"], 6200);
    assert_eq!(named(&pod(&workload)["initContainers"], "xattr-restore")["command"][4], "/srv/node/pv");
    let service = &ns.get("Service", NAME).await?["spec"];
    assert_eq!((&service["clusterIP"], &service["publishNotReadyAddresses"]), (&json!("None"), &json!(true)));
    let policy = &ns.get("NetworkPolicy", POLICY).await?["spec"];
    assert_eq!(policy["podSelector"]["matchLabels"], selector);
    assert!(!policy["ingress"][1].to_string().contains("873"), "only storage pods may use rsync");

    ns.apply_object(core("ConfigMap", RINGS, "binaryData", json!({"object.ring.gz": "AA=="}))).await?;
    ns.wait_for(KIND, NAME, "the other rings", |it| message(it, "Ready").contains("lacks account.ring.gz"))
        .await?;
    ns.apply_object(rings(&[], "pv")).await?;
    set_pod_ready(&ns, 0, "True").await?;
    let ready = ns.wait_condition(KIND, NAME, "SwiftStorageReady", "True", "Ready").await?;
    assert_eq!(
        (&ready["status"]["conditions"][0]["type"], &ready["status"]["readyCount"]),
        (&json!("Ready"), &json!(1))
    );
    assert!(message(&ready, "MemcachedReady").contains("spec.memcachedInstance"));

    set_pod_ready(&ns, 0, "False").await?;
    let stuck = json!({"name": "rsync", "image": "object:1", "imageID": "", "ready": false, "restartCount": 0,
        "state": {"waiting": {"reason": "ImagePullBackOff"}}});
    ns.patch_status("Pod", "swift-storage-0", json!({"containerStatuses": [stuck]})).await?;
    ns.wait_for(KIND, NAME, "the cause", |it| message(it, "SwiftStorageReady").contains("cannot pull"))
        .await?;
    let refused = json!({"name": "xattr-restore", "image": "object:1", "imageID": "", "ready": false,
        "restartCount": 0, "state": {"terminated": {"exitCode": 95}}});
    ns.patch_status("Pod", "swift-storage-0", json!({"initContainerStatuses": [refused]})).await?;
    assert!(not_ready(&ns, "NoExtendedAttributes").await?.contains("claim swift-swift-storage-0"));
    Ok(())
}

#[tokio::test]
async fn devices_weigh_their_request_and_then_their_capacity() -> Result<()> {
    let (ns, _operator) = start().await?;
    ns.apply_object(storage(json!({"replicas": 2}))).await?;
    let line = |ordinal, weight| format!("1,1,{NAME}-{ordinal}.{NAME}.{}.svc,pv,{weight}\n", ns.name());
    wait_devices(&ns, &(line(0, 10) + &line(1, 10))).await?;

    let claim = "swift-swift-storage-1";
    ns.wait_exists("PersistentVolumeClaim", claim).await?;
    let volume = json!({
        "capacity": {"storage": "100Gi"},
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": "/nonexistent"},
        "claimRef": {"namespace": ns.name(), "name": claim},
    });
    ns.apply_object(core("PersistentVolume", ns.name(), "spec", volume)).await?;
    ns.patch_status(
        "PersistentVolumeClaim",
        claim,
        json!({"phase": "Bound", "capacity": {"storage": "100Gi"}}),
    )
    .await?;
    wait_devices(&ns, &(line(0, 10) + &line(1, 107))).await
}

#[tokio::test]
async fn a_pod_stays_while_rings_that_are_kept_by_hand_use_it() -> Result<()> {
    let (ns, _operator) = start().await?;
    ns.apply_object(rings(&["swift-storage-0.swift-storage", "swift-storage-1.swift-storage"], "pv")).await?;
    ns.apply_object(storage(json!({"replicas": 0}))).await?;
    ns.wait_ready(KIND, NAME).await?;
    assert_eq!(edit(&ns, json!({"replicas": 2})).await?["spec"]["replicas"], 2);

    ns.patch(KIND, NAME, json!({"spec": {"replicas": 1, "containerSharderEnabled": true}})).await?;
    assert!(not_ready(&ns, "ScaleInRefused").await?.contains("Keeping 2 pods"));
    let held = ns.get("StatefulSet", NAME).await?;
    assert!(held["spec"]["replicas"] == 2 && container(&held, "container-sharder").is_object());
    assert_eq!(ns.get(KIND, NAME).await?["spec"]["replicas"], 1);
    assert!(ns.get("ConfigMap", DEVICES).await?.to_string().contains("swift-storage-1."));

    ns.wait_exists("PersistentVolumeClaim", "swift-swift-storage-1").await?;
    ns.delete("StatefulSet", NAME).await?;
    let again =
        ns.wait_for("StatefulSet", NAME, "its return", |it| it["metadata"]["uid"] != held["metadata"]["uid"]);
    assert_eq!(again.await?["spec"]["replicas"], 2);
    ns.patch("StatefulSet", NAME, json!({"spec": {"replicas": 1}})).await?;
    ns.wait_for("StatefulSet", NAME, "its second pod", |it| it["spec"]["replicas"] == 2).await?;

    // Its claim was never bound, so there is nothing to drain.
    ns.apply_object(rings(&["swift-storage-0.swift-storage"], "pv")).await?;
    assert_eq!(applied(&ns).await?["spec"]["replicas"], 1);
    Ok(())
}

#[tokio::test]
async fn config_and_certificates_roll_the_pods_and_rings_do_not() -> Result<()> {
    let (ns, _operator) = start().await?;
    ns.apply_object(storage(json!({}))).await?;
    let first = applied(&ns).await?;
    ns.apply_object(rings(&["swift-storage-0.swift-storage"], "pv")).await?;
    wait_devices(&ns, "1,1,swift-storage-0.swift-storage,pv,10\n").await?;
    assert_eq!(pod(&edit(&ns, json!({"replicas": 2})).await?), pod(&first));

    let text = "[DEFAULT]\nlog_name = $(HOME) `id` \"%s\"\n";
    let overridden = edit(&ns, json!({"defaultConfigOverwrite": {"01-object-server.conf": text}})).await?;
    assert_eq!(config_file(&ns, "01-object-server.conf").await?, text);
    assert_ne!(pod(&overridden), pod(&first));

    let bundle = |text| core("Secret", "ca", "stringData", json!({"tls-ca-bundle.pem": text}));
    ns.apply_object(bundle("one")).await?;
    let spec = json!({"tls": {"caBundleSecretName": "ca"}, "resources": {"limits": {"cpu": 1}}, "nodeSelector": {"a": "b"}});
    let trusting = edit(&ns, spec).await?;
    assert_eq!(mount_path(&trusting, "ca-bundle"), "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem");
    assert_eq!(container(&trusting, "account-server")["resources"], json!({"limits": {"cpu": "1"}}));
    assert_eq!(pod(&trusting)["nodeSelector"], json!({"a": "b"}));
    ns.apply_object(bundle("two")).await?;
    ns.wait_for("StatefulSet", NAME, "a restart", |it| pod(it) != pod(&trusting)).await.map(drop)
}

#[tokio::test]
async fn memcached_is_a_service_a_resource_or_a_sidecar() -> Result<()> {
    let (ns, _operator) = start().await?;
    let expirer = async || config_file(&ns, "00-object-expirer.conf").await;
    ns.apply_object(storage(json!({}))).await?;
    applied(&ns).await?;
    assert!(expirer().await?.contains(&format!("= memcached.{}.svc:11211\n", ns.name())));

    ns.apply_object(foreign_crd("memcached.openstack.org", "Memcached", "memcacheds")).await?;
    let memcached = |server| {
        json!({"apiVersion": "memcached.openstack.org/v1beta1", "kind": "Memcached", "metadata": {"name": "shared"},
            "status": {"serverList": ["a:11212", server], "tlsSupport": true, "mtlsCert": "client"}})
    };
    ns.apply_object(memcached("b:1\n[filter:cache]")).await?;
    ns.apply_object(core("Secret", "client", "stringData", json!({"tls.crt": "certificate"}))).await?;
    ns.patch(KIND, NAME, json!({"spec": {"memcachedInstance": "shared"}})).await?;
    not_ready(&ns, "WaitingForMemcached").await?;
    ns.apply_object(memcached("b:11212")).await?;
    assert_eq!(mount_path(&applied(&ns).await?, "memcached-client"), "/etc/memcached-client");
    assert!(
        expirer()
            .await?
            .contains("= a:11212,b:11212\ntls_enabled = true\ntls_certfile = /etc/memcached-client/")
    );

    let workload = edit(&ns, json!({"containerImageMemcached": "memcached:1"})).await?;
    assert_eq!(container(&workload, "memcached")["image"], "memcached:1");
    assert!(expirer().await?.contains("= 127.0.0.1:11211\ntls_enabled = false\n"));

    let unnamed = edit(&ns, json!({"containerImageMemcached": null, "memcachedInstance": "plain"})).await?;
    assert_eq!(pod(&unnamed), pod(&workload), "the sidecar stays until something replaces it");
    ns.apply_object(core("Service", "plain", "spec", json!({"ports": [{"port": 11211}]}))).await?;
    ns.wait_for("StatefulSet", NAME, "no sidecar", |it| container(it, "memcached").is_null()).await?;
    Ok(())
}

#[tokio::test]
async fn drift_is_repaired_and_deletion_keeps_the_data() -> Result<()> {
    let (ns, _operator) = start().await?;
    ns.apply_object(storage(json!({}))).await?;
    applied(&ns).await?;
    let children = [
        ("Service", NAME),
        ("NetworkPolicy", POLICY),
        ("ConfigMap", CONFIG),
        ("ConfigMap", DEVICES),
        ("StatefulSet", NAME),
    ];
    let drifts = [
        json!({"spec": {"selector": {"service": "other"}}}),
        json!({"spec": {"ingress": [{}]}}),
        json!({"data": {"rsyncd.conf": ""}}),
        json!({"data": {"devices.csv": null}}),
        json!({"spec": {"template": {"spec": {"automountServiceAccountToken": true}}}}),
    ];
    for ((kind, name), drift) in children.into_iter().zip(drifts) {
        let good = ns.get(kind, name).await?;
        ns.patch(kind, name, drift).await?;
        ns.wait_for(kind, name, "its repair", |it| it["spec"] == good["spec"] && it["data"] == good["data"])
            .await?;
    }

    let claim = ns.wait_exists("PersistentVolumeClaim", "swift-swift-storage-0").await?;
    assert_eq!(claim["metadata"].get("ownerReferences"), None);
    ns.delete(KIND, NAME).await?;
    for (kind, name) in children {
        ns.wait_gone(kind, name).await?;
    }
    for (kind, name) in
        [("PersistentVolumeClaim", "swift-swift-storage-0"), ("ConfigMap", RINGS), ("Secret", "swift-conf")]
    {
        assert_eq!(ns.get(kind, name).await?["metadata"].get("deletionTimestamp"), None);
    }
    Ok(())
}

#[tokio::test]
async fn a_dry_run_makes_nothing_and_rest_writes_nothing() -> Result<()> {
    let ns = namespace().await?;
    add_inputs(&ns).await?;
    let mut operator = operator().arg("--resync-period=300ms").start(&ns).await?;
    let mut previewed = storage(json!({"topologyRef": {"name": "spread"}}));
    previewed["metadata"]["annotations"] = json!({"reconcile-core/mode": "DryRun"});
    ns.apply_object(previewed).await?;
    assert!(not_ready(&ns, "DryRun").await?.contains("create StatefulSet swift-storage"));
    assert!(operator.writes()?.iter().all(|it| it.subresource == "status" || it.resource == "events"));

    ns.patch(KIND, NAME, json!({"metadata": {"annotations": null}})).await?;
    set_pod_ready(&ns, 0, "True").await?;
    ns.wait_ready(KIND, NAME).await?;
    operator.wait_at_rest(CONTROLLER).await?;
    let before = operator.writes()?;
    let children = ["configmaps", "networkpolicies", "services", "statefulsets"];
    assert_eq!(
        before.iter().filter(|it| children.contains(&it.resource.as_str())).count(),
        6,
        "one write each"
    );
    operator.restart().await?;
    operator.wait_passes(CONTROLLER, 2).await?;
    assert_eq!(operator.writes()?, before);
    Ok(())
}
