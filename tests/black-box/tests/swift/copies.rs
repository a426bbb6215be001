//! How many copies a store keeps, and how an only copy moves.

use super::store::{Store, manifest};
use super::*;

/// A ready store whose spec says this of `ringReplicas`.
async fn store(pods: u32, replicas: Value) -> Result<Store> {
    let store = Store::empty().await?;
    let mut swift = manifest(pods);
    json_patch::merge(&mut swift, &json!({"spec": {"swiftRing": {"ringReplicas": replicas}}}));
    store.ns.apply_object(swift).await?;
    store.ready().await?;
    Ok(store)
}

#[tokio::test]
async fn without_a_count_a_new_store_keeps_a_copy_on_each_pod_up_to_three() -> Result<()> {
    let store = store(2, Value::Null).await?;
    assert_eq!(store.ring().await?.loads(), [16; 2]);
    store.scale(4).await?;
    store.wait_loads(&[12; 4]).await?;
    store.ns.wait_for(RING.0, RING.1, "its count", |it| it["status"]["replicas"] == 3).await.map(drop)
}

#[tokio::test]
async fn fewer_copies_need_consent_each_time() -> Result<()> {
    let store = store(3, json!(3)).await?;
    let ns = &store.ns;
    let is_asked =
        |it: &Value| message(it, "FieldsIgnored").contains("swift.openstack.org/reduce-replicas-to=1");
    let before = store.ring().await?;
    store.edit(json!({"swiftRing": {"ringReplicas": 1}})).await?;
    ns.wait_for(SWIFT.0, SWIFT.1, "the question", is_asked).await?;
    store.edit(json!({"swiftRing": {"ringReplicas": null}})).await?;
    ns.wait_for(SWIFT.0, SWIFT.1, "no question", |it| !is_asked(it)).await?;
    store.ready().await?;
    assert_eq!(store.ring().await?, before);

    store.edit(json!({"swiftRing": {"ringReplicas": 1}})).await?;
    annotate(ns, RING, "reduce-replicas-to", "1").await?;
    let is_done = |it: &Value| {
        it["status"]["replicas"] == 1 && !it["metadata"]["annotations"].to_string().contains("reduce")
    };
    ns.wait_for(RING.0, RING.1, "one replica, and the consent used up", is_done).await.map(drop)
}

#[tokio::test]
async fn an_only_copy_stays_where_proxies_look_until_it_has_been_copied() -> Result<()> {
    let store = store(1, json!(1)).await?;
    for (pods, source, done) in [(2, 0, &[8, 8][..]), (1, 1, &[16])] {
        store.ns.wait_condition(RING.0, RING.1, "Balanced", "True", "").await?;
        let source = format!("{NAME}-{source}");
        store.pods.edit(&source, |disk| disk.has_fresh_rings = true);
        let before = store.ring().await?.table;
        store.scale(pods).await?;
        let waits =
            |it: &Value| message(it, "Balanced").contains(&format!("pod {source} has yet to replicate"));
        store.ns.wait_for(RING.0, RING.1, "the wait for the copy", waits).await?;
        let during = store.ring().await?.table;
        assert!(during[..16] != before && during[16..] == before, "the second row names the former disks");
        store.pods.edit(&source, |disk| disk.has_fresh_rings = false);
        store.wait_loads(done).await?;
    }
    Ok(())
}
