//! A store's users and keys under people's tools: replace, a restore, and each way of deleting.

use super::store::manifest;
use super::tools::OBJECTS;
use super::*;

const SECRETS: [&str; 4] =
    ["swift-conf", "swift-proxy-users", "swift-proxy-signing-key", "swift-proxy-keymaster"];

async fn secrets(ns: &Namespace) -> Result<Vec<Value>> {
    let mut all = Vec::new();
    for name in SECRETS {
        all.push(ns.get("Secret", name).await?["data"].take());
    }
    Ok(all)
}

/// A ready store that encrypts, with a second user. Its spec no longer names the key.
async fn store_with_keys(ns: &Namespace) -> Result<Value> {
    ns.apply_object(core("Secret", "key", "stringData", json!({"rootSecret": "1".repeat(44)}))).await?;
    let mut swift = manifest(3);
    swift["spec"]["swiftProxy"] = json!({"encryptionEnabled": true, "encryptionSecret": "key"});
    ns.apply_object(swift.clone()).await?;
    ns.wait_ready(SWIFT.0, SWIFT.1).await?;
    ns.patch("Secret", "swift-proxy-users", json!({"stringData": {"lab.ann": "ann"}})).await?;
    swift["spec"]["swiftProxy"] = json!({"encryptionEnabled": true});
    Ok(swift)
}

#[tokio::test]
async fn no_tool_loses_a_key_or_a_user_and_deleting_the_crd_ends() -> Result<()> {
    let ns = Cluster::private_with_crds().await?.namespace().await?;
    let mut operator = operator().start(&ns).await?;
    let _pods = SwiftPods::start(&ns);
    let swift = store_with_keys(&ns).await?;
    let before = secrets(&ns).await?;
    let template = ns.get("Deployment", PROXY.1).await?["spec"]["template"].take();
    let is_whole = async |tool: &str| {
        ns.wait_ready(SWIFT.0, SWIFT.1).await?;
        assert_eq!(secrets(&ns).await?, before, "{tool}");
        assert_eq!(ns.get("Deployment", PROXY.1).await?["spec"]["template"], template, "{tool}");
        assert!(secret_text(&ns, "swift-proxy-access", "access.json").await?.contains("lab:ann"), "{tool}");
        for (kind, name) in [("Deployment", "swift-memcached"), ("Service", "memcached"), PROXY] {
            assert_eq!(
                ns.get(kind, name).await?["metadata"]["ownerReferences"][0]["kind"],
                SWIFT.0,
                "{tool}"
            );
        }
        anyhow::Ok(())
    };

    ns.replace_object(swift.clone()).await?;
    is_whole("replace").await?;

    ns.delete_orphaning(SWIFT.0, SWIFT.1).await?;
    ns.wait_gone(SWIFT.0, SWIFT.1).await?;
    ns.apply_object(swift.clone()).await?;
    is_whole("orphan deletion").await?;

    ns.delete_foreground(SWIFT.0, SWIFT.1).await?;
    ns.wait_gone(SWIFT.0, SWIFT.1).await?;
    ns.apply_object(swift.clone()).await?;
    is_whole("foreground deletion").await?;

    let backup = ns.backup(&[&OBJECTS[..], &[SWIFT.0]].concat(), "").await?;
    operator.terminate().await?;
    ns.erase(&backup).await?;
    ns.restore(&backup).await?;
    operator.restart().await?;
    is_whole("restore").await?;

    ns.delete("CustomResourceDefinition", "swifts.swift.openstack.org").await?;
    ns.wait_gone("CustomResourceDefinition", "swifts.swift.openstack.org").await?;
    assert_eq!(secrets(&ns).await?, before);
    assert_eq!(ns.get("Secret", "swift-conf").await?["metadata"].get("finalizers"), None);
    Ok(())
}

#[tokio::test]
async fn deleting_the_namespace_of_a_store_with_a_bucket_ends() -> Result<()> {
    let (home, ns) = tokio::try_join!(namespace(), namespace())?;
    let _operator = operator().arg(format!("--namespace={}", ns.name())).start(&home).await?;
    let _pods = SwiftPods::start(&ns);
    store_with_keys(&ns).await?;
    ns.apply_object(resource("SwiftBucket", "photos", json!({"deletionPolicy": "Delete"}))).await?;
    assert!(why_not(&ns, ("SwiftBucket", "photos"), "ProxyUnreachable").await?.contains("port 6204"));
    ns.delete("Namespace", ns.name()).await?;
    home.wait_gone("Namespace", ns.name()).await
}
