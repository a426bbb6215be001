//! The Swift kind: from one manifest to a store, and what outlives it.

use super::go_operator::owned_by;
use super::store::{Store, manifest};
use super::*;

const KEPT: [(&str, &str); 4] = [
    ("Secret", "swift-conf"),
    ("Secret", "swift-proxy-users"),
    ("ConfigMap", RINGS),
    ("PersistentVolumeClaim", "swift-swift-storage-2"),
];

pub async fn kept(ns: &Namespace) -> Result<Vec<Value>> {
    let mut all = Vec::new();
    for (kind, name) in KEPT {
        let it = ns.get(kind, name).await?;
        assert_eq!(it["metadata"].get("ownerReferences"), None, "{name}");
        all.push(json!([it["metadata"]["uid"], it["data"], it["binaryData"]]));
    }
    Ok(all)
}

async fn delete(ns: &Namespace) -> Result<()> {
    ns.delete(SWIFT.0, SWIFT.1).await?;
    for (kind, name) in [SWIFT, RING, PROXY, ("StatefulSet", NAME), ("Service", "memcached")] {
        ns.wait_gone(kind, name).await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_example_gives_a_store_that_rests_and_comes_back_whole() -> Result<()> {
    let mut store = Store::empty().await?;
    let ns = store.ns.clone();
    ns.apply_file(format!("{EXAMPLES}/store/swift.yaml")).await?;
    ns.wait_condition(SWIFT.0, SWIFT.1, "Redundant", "True", "Replicated").await?;
    let ready = store.ready().await?;
    assert_eq!(ready["status"]["endpoints"]["public"], format!("http://swift-public.{}.svc:8080", ns.name()));
    assert_eq!(ready["status"]["usersSecret"], "swift-proxy-users");
    assert_eq!(ready["status"]["balance"], "0.00");
    for kind in ["SwiftStorageReady", "SwiftRingReady", "SwiftProxyReady", "MemcachedReady", "Redundant"] {
        assert_eq!(condition(&ready, kind).unwrap()["status"], "True", "{kind}");
    }
    assert_eq!(store.ring().await?.loads(), [1024; 3]);
    let key = secret_text(&ns, "swift-proxy-users", "admin.admin").await?;
    assert!(key.len() == 32 && !store.operator.logs().contains(&key));

    let controllers = ["swift", "swiftring", "swiftproxy", CONTROLLER];
    let before = kept(&ns).await?;
    store.operator.terminate().await?;
    let writes = store.operator.writes()?;
    store.operator.restart().await?;
    for controller in controllers {
        harness::eventually("a pass", async || Ok(store.operator.passes(controller).await? > 0)).await?;
    }
    assert_eq!(store.operator.writes()?, writes, "after a restart");

    delete(&ns).await?;
    for (kind, name) in &KEPT[..3] {
        assert_eq!(ns.get(kind, name).await?["metadata"].get("finalizers"), None, "{name}");
    }
    ns.apply_file(format!("{EXAMPLES}/store/swift.yaml")).await?;
    store.ready().await?;
    assert_eq!(kept(&ns).await?, before);
    Ok(())
}

#[tokio::test]
async fn lost_hash_values_and_rings_are_never_made_anew() -> Result<()> {
    let store = Store::with_pods(3).await?;
    let ns = &store.ns;
    let hashes = secret_text(ns, "swift-conf", "swift.conf").await?;
    ns.delete("Secret", "swift-conf").await?;
    ns.wait_event(SWIFT.0, SWIFT.1, "DataAtRisk").await?;
    delete(ns).await?;
    ns.wait_gone("Secret", "swift-conf").await?;
    ns.delete("ConfigMap", RINGS).await?;

    ns.apply_object(manifest(3)).await?;
    assert!(why_not(ns, SWIFT, "HashValuesLost").await?.contains("claim swift-swift-storage-0"));
    assert_eq!(ns.try_get("Secret", "swift-conf").await?, None);
    ns.apply_object(core("Secret", "swift-conf", "stringData", json!({"swift.conf": hashes}))).await?;
    assert!(why_not(ns, RING, "RingsLost").await?.contains("partPower to 4"));
    why_not(ns, SWIFT, "PartStalled").await?;
    assert_eq!(ns.try_get("ConfigMap", RINGS).await?, None);
    ns.patch(
        RING.0,
        RING.1,
        json!({"metadata": {"annotations": {"swift.openstack.org/build-anew": "true"}}}),
    )
    .await?;
    store.ready().await?;

    // The claims know their hash values, also when no pod is there to compare with.
    let other = json!({"swift.conf": hashes.replace("suffix = ", "suffix = x")});
    ns.apply_object(core("Secret", "swift-conf", "stringData", other)).await?;
    not_ready(ns, "HashValuesDiffer").await?;
    delete(ns).await?;
    ns.apply_object(manifest(3)).await?;
    not_ready(ns, "HashValuesDiffer").await?;
    assert_eq!(ns.try_get("StatefulSet", NAME).await?, None);
    Ok(())
}

#[tokio::test]
async fn what_the_go_operator_owned_is_freed_even_if_the_store_is_deleted_first() -> Result<()> {
    let ns = namespace().await?;
    let finalized = |mut object: Value, kind: &str| {
        object["metadata"]["finalizers"] = json!([format!("openstack.org/{kind}")]);
        object
    };
    let swift = ns.apply_object(finalized(manifest(1), "swift")).await?;
    let ring = owned_by(&swift, finalized(resource(RING.0, RING.1, json!({"enabled": false})), "swiftring"));
    let ring = ns.create_as("manager", ring).await?;
    let hashes = core("Secret", "swift-conf", "stringData", json!({"swift.conf": "hashes"}));
    ns.create_as("manager", owned_by(&swift, finalized(hashes, "swift"))).await?;
    ns.create_as("manager", owned_by(&ring, finalized(rings(&[], "pv"), "swiftring"))).await?;
    ns.delete(SWIFT.0, SWIFT.1).await?;

    let _operator = operator().start(&ns).await?;
    ns.wait_gone(RING.0, RING.1).await?;
    ensure_freed(&ns).await
}

/// The hash values and the rings are there, and nothing owns or holds them.
async fn ensure_freed(ns: &Namespace) -> Result<()> {
    for (kind, name) in [("Secret", "swift-conf"), ("ConfigMap", RINGS)] {
        let metadata = &ns.get(kind, name).await?["metadata"];
        assert!(
            ["ownerReferences", "finalizers", "deletionTimestamp"].iter().all(|it| metadata[it].is_null())
        );
    }
    Ok(())
}

#[tokio::test]
async fn the_finalizers_of_earlier_go_operators_are_released() -> Result<()> {
    for is_deleted_first in [false, true] {
        let ns = namespace().await?;
        let held = |mut object: Value, finalizer: &str| {
            object["metadata"]["finalizers"] = json!([finalizer]);
            object
        };
        let swift = ns.apply_object(held(manifest(1), SWIFT.0)).await?;
        let part = async |(kind, name)| {
            ns.create_as("manager", owned_by(&swift, held(resource(kind, name, json!({})), kind))).await
        };
        let (ring, _, _) = tokio::try_join!(part(RING), part(PROXY), part((KIND, NAME)))?;
        let hashes = core("Secret", "swift-conf", "stringData", json!({"swift.conf": "hashes"}));
        ns.create_as("manager", owned_by(&swift, hashes)).await?;
        ns.create_as("manager", owned_by(&ring, held(rings(&[], "pv"), "swift-ring/finalizer"))).await?;
        ns.apply_object(foreign_crd("keystone.openstack.org", "KeystoneService", "keystoneservices")).await?;
        let service = json!({"apiVersion": "keystone.openstack.org/v1beta1", "kind": "KeystoneService",
            "metadata": {"name": "swift", "finalizers": [PROXY.0, "KeystoneService"]}});
        ns.apply_object(service).await?;

        if is_deleted_first {
            ns.delete(SWIFT.0, SWIFT.1).await?;
        }
        let _operator = operator().start(&ns).await?;
        if !is_deleted_first {
            for (kind, name) in [SWIFT, RING, PROXY, (KIND, NAME)] {
                ns.wait_for(kind, name, "both finalizers", |it| it["metadata"]["finalizers"][1].is_string())
                    .await?;
            }
            ns.delete(SWIFT.0, SWIFT.1).await?;
        }
        for (kind, name) in [SWIFT, RING, PROXY, (KIND, NAME)] {
            ns.wait_gone(kind, name).await?;
        }
        assert_eq!(
            ns.get("KeystoneService", "swift").await?["metadata"]["finalizers"],
            json!(["KeystoneService"])
        );
        ensure_freed(&ns).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_second_store_waits_and_takes_nothing_with_it() -> Result<()> {
    let store = Store::with_pods(3).await?;
    store.ns.apply_object(resource(SWIFT.0, "z", json!({}))).await?;
    store.ns.apply_object(resource(RING.0, "z", json!({}))).await?;
    why_not(&store.ns, (SWIFT.0, "z"), "NamespaceTaken").await?;
    why_not(&store.ns, (RING.0, "z"), "RingsTaken").await?;
    for (owner, kind, name) in [(SWIFT.0, "Secret", "swift-conf"), (RING.0, "ConfigMap", RINGS)] {
        store.ns.delete(owner, "z").await?;
        store.ns.wait_gone(owner, "z").await?;
        assert!(store.ns.get(kind, name).await?["metadata"]["finalizers"].is_array(), "{name}");
    }
    Ok(())
}

#[tokio::test]
async fn rings_can_be_switched_off_and_memcached_be_someone_elses() -> Result<()> {
    let store = Store::with_pods(3).await?;
    let (ns, before) = (&store.ns, store.ring().await?);
    ns.apply_object(core("Service", "theirs", "spec", json!({"ports": [{"port": 11211}]}))).await?;
    store.edit(json!({"swiftRing": {"enabled": false}, "memcachedInstance": "theirs"})).await?;
    for (kind, name) in [RING, ("Service", "memcached"), ("Deployment", "swift-memcached")] {
        ns.wait_gone(kind, name).await?;
    }
    assert_eq!(condition(&store.ready().await?, "SwiftRingReady"), None);
    assert_eq!(store.ring().await?, before);
    Ok(())
}

#[tokio::test]
async fn every_pod_gets_the_stores_scheduling_unless_its_part_has_its_own() -> Result<()> {
    let store = Store::with_pods(3).await?;
    let on_big_nodes =
        json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "big", "operator": "Exists"}]}]});
    let options = json!({
        "tolerations": [{"key": "storage", "operator": "Exists"}],
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": on_big_nodes}},
        "priorityClassName": "system-cluster-critical",
        "imagePullSecrets": [{"name": "registry"}],
        "swiftProxy": {"imagePullSecrets": [{"name": "own"}]},
    });
    store.edit(options.clone()).await?;
    for (kind, name, pull_secret) in [
        ("StatefulSet", NAME, "registry"),
        ("Deployment", "swift-memcached", "registry"),
        ("Deployment", PROXY.1, "own"),
    ] {
        let is_changed = |it: &Value| pod(it)["tolerations"] == options["tolerations"];
        let workload = store.ns.wait_for(kind, name, "the tolerations", is_changed).await?;
        let pod = pod(&workload);
        assert_eq!(pod["affinity"]["nodeAffinity"], options["affinity"]["nodeAffinity"], "{name}");
        assert!(pod["affinity"]["podAntiAffinity"].is_object(), "{name} still spreads");
        assert_eq!(pod["priorityClassName"], options["priorityClassName"], "{name}");
        assert_eq!(pod["imagePullSecrets"], json!([{"name": pull_secret}]), "{name}");
    }
    Ok(())
}

#[tokio::test]
async fn the_upstream_samples_give_stores() -> Result<()> {
    let Some(data) = harness::upstream_data() else { return Ok(()) };
    let sample = |name: &str| data.join(format!("swift/samples/{name}.yaml"));

    let whole = Store::empty().await?;
    whole.ns.apply_file(sample("swift")).await?;
    assert_eq!(condition(&whole.ready().await?, "Redundant").unwrap()["reason"], "SingleReplica");
    whole.ns.apply_file(sample("swift_tls")).await?;
    says(&whole.ns, SWIFT, "Secret combined-ca-bundle does not exist").await?;
    for name in ["combined-ca-bundle", "cert-swift-internal-svc", "cert-swift-public-svc"] {
        let keys = json!({"tls-ca-bundle.pem": "a", "tls.crt": "b", "tls.key": "c"});
        whole.ns.apply_object(core("Secret", name, "stringData", keys)).await?;
    }
    let is_secure = |it: &Value| it["status"]["endpoints"].to_string().matches("https://").count() == 2;
    whole.ns.wait_for(SWIFT.0, SWIFT.1, "TLS", is_secure).await?;
    whole.ready().await?;

    let parts = Store::empty().await?;
    parts.ns.apply_file(format!("{EXAMPLES}/swift-conf.yaml")).await?;
    parts.ns.apply_object(core("Service", "memcached", "spec", json!({"clusterIP": "None"}))).await?;
    for name in ["swiftproxy", "swiftring", "swiftstorage"] {
        parts.ns.apply_file(sample(name)).await?;
    }
    for (kind, name) in [RING, (KIND, NAME), PROXY] {
        parts.ns.wait_ready(kind, name).await?;
    }
    Ok(())
}
