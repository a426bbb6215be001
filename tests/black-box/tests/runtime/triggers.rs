//! An object wakes when what it uses changes, and not otherwise.

use anyhow::Result;
use harness::eventually;
use serde_json::json;

use crate::{KIND, config_map, puppet, secret, start, start_tapped};

#[tokio::test]
async fn a_note_on_a_shared_secret_costs_one_request_and_a_new_value_wakes_every_reader() -> Result<()> {
    let (ns, backend, tap, _operator) = start_tapped().await?;
    ns.apply_object(secret("shared")).await?;
    let names: Vec<_> = (0..20).map(|number| format!("p{number}")).collect();
    for name in &names {
        ns.apply_object(puppet(name, json!({"secret": "shared"}))).await?;
    }
    for name in &names {
        ns.wait_ready(KIND, name).await?;
    }
    let passes = || names.iter().map(|name| backend.calls(&format!("reconcile/{name}")).len()).sum::<usize>();
    let looks = || tap.requests(&["GET ", "/secrets?", "metadata.name%3Dshared"]).len();

    tap.reset();
    let mut expected = passes();
    for (done, metadata) in
        [json!({"annotations": {"note": "1"}}), json!({"labels": {"note": "1"}})].iter().enumerate()
    {
        ns.patch("Secret", "shared", json!({"metadata": metadata})).await?;
        eventually("one look at the Secret", async || Ok(looks() == done + 1)).await?;
    }
    for change in [
        json!({"stringData": {"key": "new"}}),
        json!({"metadata": {"annotations": {"reconcile-core/allow": "*"}}}),
        json!({"metadata": {"annotations": {"note": "2"}}, "stringData": {"key": "newer"}}),
    ] {
        ns.patch("Secret", "shared", change).await?;
        expected += names.len();
        eventually("a pass over each reader", async || Ok(passes() >= expected)).await?;
    }
    assert_eq!(passes(), expected);
    assert_eq!(tap.requests(&["GET ", "/secrets/shared"]).len(), 3 * names.len());
    Ok(())
}

#[tokio::test]
async fn a_new_value_of_a_label_wakes_the_former_readers_and_the_new_ones() -> Result<()> {
    let (ns, _backend, _operator) = start().await?;
    ns.apply_object(config_map("note", json!({"team": "red"}))).await?;
    for team in ["red", "blue"] {
        ns.apply_object(puppet(team, json!({"notes": team}))).await?;
    }
    for (team, counts) in [(json!("red"), [1, 0]), (json!("blue"), [0, 1]), (json!(null), [0, 0])] {
        ns.patch("ConfigMap", "note", json!({"metadata": {"labels": {"team": team}}})).await?;
        for (name, count) in ["red", "blue"].into_iter().zip(counts) {
            ns.wait_for(KIND, name, "its count", |it| it["status"]["notes"] == count).await?;
        }
    }
    Ok(())
}
