//! What each right on Swift's kinds gives, tried by users who have only that right.

use harness::Rights;

use super::*;

const KINDS: &str = "{apiGroups: [swift.openstack.org], resources: ['*'], verbs: [get, create, patch]}";
const BUCKETS: &str =
    "{apiGroups: [swift.openstack.org], resources: [swiftbuckets], verbs: [get, create, patch]}";
const PODS: &str = "{apiGroups: [apps], resources: [deployments], verbs: [create]}";
const SERVICES: &str = "{apiGroups: [''], resources: [services], verbs: [create]}";
const CONFIG_MAPS: &str = "{apiGroups: [''], resources: [configmaps], verbs: [patch]}";
const ONE_SECRET: &str = "{apiGroups: [''], resources: [secrets], resourceNames: [payroll], verbs: [get]}";
const ALL_SECRETS: &str = "{apiGroups: [''], resources: [secrets], verbs: [get]}";

/// Each guarded field: where it is, a value, and the right that it needs.
fn guarded_fields() -> Vec<((&'static str, &'static str), String, Value, &'static str)> {
    let secret = |path| (path, json!("payroll"), ONE_SECRET);
    let image = |path| (path, json!("mine:1"), PODS);
    let everywhere = vec![
        ("nodeSelector", json!({"role": "control-plane"}), PODS),
        ("tolerations", json!([{"operator": "Exists"}]), PODS),
        ("affinity", json!({"podAffinity": {}}), PODS),
        ("priorityClassName", json!("system-node-critical"), PODS),
        ("imagePullSecrets", json!([{"name": "payroll"}]), PODS),
        ("networkAttachments", json!(["storage"]), PODS),
        ("topologyRef", json!({"name": "theirs"}), PODS),
        secret("swiftConfSecret"),
    ];
    let shared = vec![
        ("ringConfigMaps", json!(["theirs"]), CONFIG_MAPS),
        ("memcachedInstance", json!("db"), SERVICES),
    ];
    let class = ("storageClass", json!("gold"), PODS);
    let in_parts = vec![
        ("defaultConfigOverwrite", json!({"01-proxy-server.conf": ""}), PODS),
        image("containerImageProxy"),
        secret("tls.caBundleSecretName"),
    ];
    let images = [
        "containerImageAccount",
        "containerImageContainer",
        "containerImageObject",
        "containerImageMemcached",
    ];
    let storage =
        [everywhere.clone(), in_parts.clone(), images.map(image).into(), vec![class.clone()]].concat();
    let secrets = ["secret", "encryptionSecret", "auth.usersSecret", "auth.applicationCredentialSecret"];
    let of_proxy = vec![
        secret("tls.api.public.secretName"),
        secret("tls.api.internal.secretName"),
        ("encryptionRotationSecrets", json!(["payroll"]), ALL_SECRETS),
        ("auth.keystoneURL", json!("http://keystone.invalid"), PODS),
        ("passwordSelectors.service", json!("AdminPassword"), PODS),
        ("override", json!({"service": {"public": {"spec": {"type": "NodePort"}}}}), SERVICES),
    ];
    let proxy = [everywhere.clone(), in_parts, secrets.map(secret).into(), of_proxy].concat();

    let places = [
        (SWIFT, "", [everywhere, shared.clone(), vec![class]].concat()),
        (SWIFT, "swiftStorage.", storage.clone()),
        (SWIFT, "swiftProxy.", proxy.clone()),
        ((KIND, NAME), "", [storage, shared.clone()].concat()),
        (PROXY, "", [proxy, shared.clone()].concat()),
        (RING, "", shared[..1].to_vec()),
    ];
    let rows = places.into_iter().flat_map(|(object, prefix, fields)| {
        fields.into_iter().map(move |(path, value, right)| (object, format!("{prefix}{path}"), value, right))
    });
    rows.collect()
}

/// No operator runs here, so nothing that is admitted is acted on.
async fn guarded_namespace() -> Result<Namespace> {
    let ns = namespace().await?;
    ns.cluster().install_policies("swift-operator").await?;
    Ok(ns)
}

async fn user(ns: &Namespace, rules: &[&str]) -> Result<Namespace> {
    ns.as_user(rules.iter().fold(Rights::new(), |rights, rule| rights.here(rule))).await
}

fn refusal(result: Result<Value>) -> String {
    result.map_or_else(|error| format!("{error:#}"), |_| "it was admitted".to_owned())
}

#[tokio::test]
async fn a_field_needs_the_right_that_would_do_the_same_directly() -> Result<()> {
    let ns = guarded_namespace().await?;
    let plain = user(&ns, &[KINDS]).await?;
    let mut with_right = std::collections::BTreeMap::new();
    for right in [PODS, SERVICES, CONFIG_MAPS, ONE_SECRET, ALL_SECRETS] {
        with_right.insert(right, user(&ns, &[KINDS, right]).await?);
    }

    plain.apply_file(format!("{EXAMPLES}/store/swift.yaml")).await?;
    let part_maker = user(&ns, &[KINDS, PODS, SERVICES, CONFIG_MAPS]).await?;
    for (kind, name) in [(KIND, NAME), PROXY, RING] {
        let refusal = refusal(plain.apply_object(resource(kind, name, json!({}))).await);
        assert!(refusal.contains("create a Swift instead"), "{kind}: {refusal}");
        part_maker.apply_object(resource(kind, name, json!({}))).await?;
    }
    for ((kind, name), path, value, right) in guarded_fields() {
        let patch = json!({"spec": path.rsplit('.').fold(value, |inner, key| json!({key: inner}))});
        let refusal = refusal(plain.patch(kind, name, patch.clone()).await);
        assert!(refusal.contains(&format!("spec.{path} ")), "{kind} {path}: {refusal}");
        with_right[right].patch(kind, name, patch).await?;
    }

    // What others have set does not stand in the way of an everyday edit.
    plain.patch(SWIFT.0, SWIFT.1, json!({"spec": {"swiftStorage": {"replicas": 4}}})).await?;
    let other = json!({"spec": {"encryptionSecret": "other"}});
    assert!(refusal(with_right[ONE_SECRET].patch(PROXY.0, PROXY.1, other).await).contains("may not read"));
    let all_at_once = resource(SWIFT.0, "full", ns.get(SWIFT.0, SWIFT.1).await?["spec"].take());
    assert!(refusal(plain.apply_object(all_at_once.clone()).await).contains("needs the right"));
    ns.as_user(Rights::new().role("edit")).await?.apply_object(all_at_once).await.map(drop)
}

#[tokio::test]
async fn adopting_a_bucket_needs_the_right_to_make_its_owner() -> Result<()> {
    let ns = guarded_namespace().await?;
    let plain = user(&ns, &[BUCKETS]).await?;
    plain.apply_object(resource("SwiftBucket", "photos", json!({}))).await?;
    let adopt = json!({"metadata": {"annotations": {"swift.openstack.org/adopt": "true"}}});
    assert!(refusal(plain.patch("SwiftBucket", "photos", adopt.clone()).await).contains("create SwiftUsers"));
    user(&ns, &[KINDS]).await?.patch("SwiftBucket", "photos", adopt).await?;
    let moved = json!({"spec": {"storeNamespace": "elsewhere"}});
    assert!(refusal(plain.patch("SwiftBucket", "photos", moved).await).contains("cannot change"));
    Ok(())
}

#[tokio::test]
async fn view_shows_no_kind_that_can_hold_a_key_and_edit_writes_no_status() -> Result<()> {
    let ns = guarded_namespace().await?;
    let viewer = ns.as_user(Rights::new().role("view")).await?;
    let editor = ns.as_user(Rights::new().role("edit")).await?;
    for (plural, is_visible) in [
        ("swifts", false),
        ("swiftproxies", false),
        ("swiftstorages", false),
        ("swiftrings", true),
        ("swiftusers", true),
        ("swiftbuckets", true),
    ] {
        let resource = format!("{plural}.swift.openstack.org");
        assert_eq!(viewer.can("get", &resource).await?, is_visible, "{plural}");
        assert!(
            editor.can("create", &resource).await? && !viewer.can("create", &resource).await?,
            "{plural}"
        );
        assert!(!editor.can("patch", &format!("{resource}/status")).await?, "{plural}");
    }
    Ok(())
}
