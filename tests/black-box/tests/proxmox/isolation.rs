//! A Proxmox that hangs holds up only the guests that are on it.

use std::time::{Duration, Instant};

use anyhow::Result;
use proxmox_sim::{Options, Outage, PASSWORD, Simulator, USER};
use serde_json::json;

use crate::world::{API_VERSION, World, assert_says};

#[tokio::test]
async fn containers_on_a_hung_server_name_the_cause_and_delay_no_other() -> Result<()> {
    let (world, _operator) = World::start().await?;
    let hung = Simulator::start(Options::default())?;
    hung.set_outage(Some(Outage::Silent));
    // A password is the harder case, since calls then queue for the login too.
    let spec =
        json!({"endpoint": hung.url(), "caBundle": hung.ca_pem(), "username": USER, "password": PASSWORD});
    let metadata = json!({"name": world.id("hung"), "labels": {"test": world.ns.name()}});
    let connection =
        json!({"apiVersion": API_VERSION, "kind": "ProxmoxConnection", "metadata": metadata, "spec": spec});
    world.ns.apply_object(connection).await?;

    let started = Instant::now();
    world.run("before", json!({})).await?;
    let usual = started.elapsed();

    let names: Vec<_> = (0..24).map(|number| format!("stuck-{number}")).collect();
    for name in &names {
        world.create(name, json!({"connectionRef": {"name": world.id("hung")}})).await?;
    }
    let started = Instant::now();
    world.run("after", json!({})).await?;
    let beside_them = started.elapsed();
    println!("A container took {usual:?} alone, and {beside_them:?} beside 24 on a hung server");
    // The allowance is for a busy machine. Waiting for even one call to time out would take 30 s.
    assert!(beside_them < 2 * usual + Duration::from_secs(5));

    for name in &names {
        assert_says(&world.not_ready(name, "ProxmoxUnreachable").await?, "timed out");
    }
    Ok(())
}
