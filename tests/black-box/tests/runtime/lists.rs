//! Lists are paged, stand in for single reads, and survive an item that cannot be decoded.

use anyhow::Result;
use serde_json::json;

use crate::{KIND, not_ready, puppet, start, start_tapped};

#[tokio::test]
async fn an_item_that_cannot_be_decoded_is_left_out_and_counted() -> Result<()> {
    let (ns, _backend, _operator) = start().await?;
    for (name, size) in [("good", 1_i64), ("bad", 3_000_000_000)] {
        let mut teammate = puppet(name, json!({"size": size}));
        teammate["metadata"]["labels"] = json!({"team": "red"});
        ns.apply_object(teammate).await?;
    }
    ns.apply_object(puppet("reader", json!({"team": "red"}))).await?;
    assert_eq!(ns.wait_ready(KIND, "reader").await?["status"]["teammates"], "1 and 1 unreadable");
    assert!(not_ready(&ns, "bad", "InvalidSpec").await?.contains("spec.size"));

    ns.patch(KIND, "bad", json!({"spec": {"size": 2}})).await?;
    ns.wait_for(KIND, "reader", "the repair", |it| it["status"]["teammates"] == "2 and 0 unreadable").await?;
    Ok(())
}

#[tokio::test]
async fn a_change_of_one_member_of_a_large_set_costs_a_handful_of_requests() -> Result<()> {
    let (ns, _backend, tap, _operator) = start_tapped().await?;
    ns.apply_object(puppet("set", json!({"members": 300}))).await?;
    ns.wait_ready(KIND, "set").await?;
    let creations = tap.requests(&["PATCH ", "/configmaps/"]).len();
    assert_eq!(creations, 300);

    tap.reset();
    ns.patch("ConfigMap", "set-290", json!({"data": {"index": "changed"}})).await?;
    ns.wait_for("ConfigMap", "set-290", "the repair", |it| it["data"]["index"] == "290").await?;
    let pages = tap.requests(&["GET ", "/configmaps?", "labelSelector"]);
    assert!(pages.len() == 2 && pages.iter().all(|page| page.line.contains("limit=")), "{pages:?}");
    // The server need not ask etcd whether its cache is current, since the list names the version that it needs.
    assert!(pages[0].line.contains("NotOlderThan"), "{pages:?}");
    assert_eq!(tap.requests(&["/configmaps/"]).len(), 2, "one look and one repair");
    Ok(())
}
