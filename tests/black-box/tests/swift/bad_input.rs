//! Specs and surroundings that are wrong, and the way back.

use super::*;

#[tokio::test]
async fn admission_names_the_bad_field() -> Result<()> {
    let ns = namespace().await?;
    for (field, value) in [
        ("replicas", json!(-1)),
        ("storageRequest", json!("10GB")),
        ("storageRequest", json!("0")),
        ("ringConfigMaps", json!([])),
    ] {
        let refusal = ns.apply_object(storage(json!({field: value}))).await.unwrap_err().to_string();
        assert!(refusal.contains(&format!("spec.{field}")), "{refusal}");
    }
    Ok(())
}

#[tokio::test]
async fn what_a_lax_crd_stores_is_shown_and_can_be_corrected_or_deleted() -> Result<()> {
    let ns = Cluster::private().await?.namespace().await?;
    let mut lax = foreign_crd("swift.openstack.org", KIND, "swiftstorages");
    lax["spec"]["versions"][0]["subresources"] = json!({"status": {}});
    ns.apply_object(lax).await?;
    for plural in ["swifts", "swiftrings", "swiftproxies"] {
        ns.apply_file(format!("deploy/crds/swift-operator/{plural}.yaml")).await?;
    }
    add_inputs(&ns).await?;
    let _operator = operator().start(&ns).await?;
    for (field, value) in [
        ("replicas", json!("three")),
        ("storageRequest", json!("big")),
        ("ringConfigMaps", json!([])),
        ("memcachedInstance", json!("a\n[DEFAULT]\nuser = root")),
    ] {
        ns.apply_object(storage(json!({field: value}))).await?;
        assert!(not_ready(&ns, "InvalidSpec").await?.contains(&format!("spec.{field}")));
    }
    assert_eq!(ns.try_get("ConfigMap", CONFIG).await?, None);
    ns.apply_object(storage(json!({}))).await?;
    applied(&ns).await?;

    // The strict CRD arrives while a bad object is stored.
    ns.apply_object(storage(json!({"storageRequest": "big", "replicas": "three"}))).await?;
    for file in
        harness::workspace::yaml_files(&harness::workspace::root().join("deploy/crds/swift-operator"))?
    {
        ns.apply_file(file).await?;
    }
    ns.delete(KIND, NAME).await?;
    ns.wait_gone(KIND, NAME).await
}

#[tokio::test]
async fn a_wrong_reference_leaves_working_pods_alone() -> Result<()> {
    let (ns, _operator) = start().await?;
    let hashes = |name, prefix| {
        let text =
            format!("[swift-hash]\nswift_hash_path_suffix=example-suffix\nswift_hash_path_prefix={prefix}");
        core("Secret", name, "stringData", json!({"swift.conf": text}))
    };
    ns.apply_object(hashes("different", "hidden-value")).await?;
    ns.apply_object(hashes("copy", "example-prefix")).await?;
    ns.apply_object(storage(json!({}))).await?;
    set_pod_ready(&ns, 0, "True").await?;
    ns.wait_ready(KIND, NAME).await?;
    for (spec, reason) in [
        (json!({"ringConfigMaps": ["typo"]}), "WaitingForRings"),
        (json!({"swiftConfSecret": "typo"}), "SecretNotFound"),
        (json!({"swiftConfSecret": "different"}), "HashValuesDiffer"),
        (json!({"tls": {"caBundleSecretName": "copy"}}), "SecretKeyMissing"),
    ] {
        ns.apply_object(storage(spec)).await?;
        assert!(!not_ready(&ns, reason).await?.contains("hidden-value"));
        // The mistake may well last until a Node reboots.
        for (ready, count) in [("False", 0), ("True", 1)] {
            set_pod_ready(&ns, 0, ready).await?;
            ns.wait_for(KIND, NAME, "a true count", |it| it["status"]["readyCount"] == count).await?;
            assert_eq!(ns.get("StatefulSet", NAME).await?["metadata"]["generation"], 1, "{reason}");
        }
    }
    ns.apply_object(storage(json!({"swiftConfSecret": "copy"}))).await?;
    let volumes = pod(&applied(&ns).await?)["volumes"].clone();
    assert_eq!(named(&volumes, "etc-swift")["projected"]["sources"][1]["secret"]["name"], "copy");
    Ok(())
}

#[tokio::test]
async fn fields_without_effect_are_named() -> Result<()> {
    let (ns, _operator) = start().await?;
    ns.apply_object(storage(json!({"storageRequest": "1024Mi"}))).await?;
    applied(&ns).await?;
    assert_eq!(message(&ns.get(KIND, NAME).await?, "FieldsIgnored"), "");
    let spec = json!({
        "storageRequest": "512Mi",
        "storageClass": "fast",
        "defaultConfigOverwrite": {"no such/file": "text"},
        "topologyRef": {"name": "spread"},
        "networkAttachments": ["storage"],
    });
    assert_eq!(edit(&ns, spec.clone()).await?["metadata"]["generation"], 1);
    let object = ns.get(KIND, NAME).await?;
    for field in spec.as_object().unwrap().keys() {
        assert!(message(&object, "FieldsIgnored").contains(&format!("spec.{field}")), "{field}");
    }
    Ok(())
}

#[tokio::test]
async fn a_second_storage_waits_until_the_first_is_gone() -> Result<()> {
    let (ns, _operator) = start().await?;
    ns.apply_object(storage(json!({}))).await?;
    applied(&ns).await?;
    let mut second = storage(json!({}));
    second["metadata"]["name"] = json!("second");
    ns.apply_object(second).await?;
    let refused = ns.wait_condition(KIND, "second", "Stalled", "True", "ChildConflict").await?;
    assert!(message(&refused, "Ready").contains("belongs to SwiftStorage swift-storage"));
    assert_eq!(ns.try_get("StatefulSet", "second").await?, None);
    ns.delete(KIND, NAME).await?;
    ns.wait_exists("Pod", "second-0").await.map(drop)
}
