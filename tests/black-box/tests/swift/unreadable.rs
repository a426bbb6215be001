//! An object that cannot be decoded harms itself alone.

use super::*;
use crate::store::{Store, manifest};

#[tokio::test]
async fn a_store_beside_an_undecodable_swift_is_served_and_can_be_deleted() -> Result<()> {
    let store = Store::with_pods(3).await?;
    let mut bad = manifest(3);
    bad["metadata"]["name"] = json!("bad");
    bad["spec"]["swiftStorage"]["replicas"] = json!(3_000_000_000_u32);
    store.ns.apply_object(bad).await?;
    assert!(why_not(&store.ns, (SWIFT.0, "bad"), "InvalidSpec").await?.contains("replicas"));

    store.edit(json!({"swiftProxy": {"replicas": 2}})).await?;
    store.ready().await?;
    store.ns.delete(SWIFT.0, SWIFT.1).await?;
    store.ns.wait_gone(SWIFT.0, SWIFT.1).await?;
    store.ns.delete(SWIFT.0, "bad").await?;
    store.ns.wait_gone(SWIFT.0, "bad").await
}

#[tokio::test]
async fn rings_beside_an_undecodable_storage_still_grow_and_keep_the_disks_of_one() -> Result<()> {
    let store = Store::with_pods(3).await?;
    let huge = json!({"replicas": 3_000_000_000_u32});
    store.ns.apply_object(resource(KIND, "bad", huge.clone())).await?;
    assert!(why_not(&store.ns, (KIND, "bad"), "InvalidSpec").await?.contains("replicas"));
    store.scale(4).await?;
    store.wait_loads(&[12; 4]).await?;

    // The Swift would put the number back.
    store.ns.delete_orphaning(SWIFT.0, SWIFT.1).await?;
    store.ns.wait_gone(SWIFT.0, SWIFT.1).await?;
    store.ns.patch(KIND, NAME, json!({"spec": huge})).await?;
    why_not(&store.ns, RING, "DisksMissing").await?;
    assert_eq!(store.ring().await?.loads(), [12; 4]);
    Ok(())
}
