//! Create, change, drift and delete.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use proxmox_sim::{Options, TEMPLATE_VMID, TaskKind, Version};
use serde_json::json;

use crate::world::{FINALIZER, KIND, World, assert_says};

#[tokio::test]
async fn a_clone_is_configured_before_its_first_start_and_destroyed_with_its_object() -> Result<()> {
    for version in [Version::V8_2, Version::V9_1] {
        let world = World::new(Options { version, ..Options::default() }).await?;
        let _operator = world.operator().start(&world.ns).await?;
        world.pve.warn_next_task(TaskKind::Start, "systemd detected");
        let template =
            json!({"cores": 3, "memory": 768, "disk": [{"size": 9}], "network": [{"bridge": "vmbr1"}]});
        let guest = world.run("web", json!({"template": template})).await?;

        let [first_boot] = &guest.boots[..] else { panic!("it booted {} times", guest.boots.len()) };
        assert_eq!(
            [&first_boot["hostname"], &first_boot["cores"], &first_boot["memory"]],
            ["web", "3", "768"]
        );
        assert!(first_boot["rootfs"].contains("size=9G") && first_boot["net0"].contains("bridge=vmbr1"));
        let object = world.wait_status("web", "IPAddress", json!(guest.dhcp_address())).await?;
        let status = &object["status"]["status"];
        assert_eq!([&status["state"], &status["node"], &status["OSInfo"]], ["running", "pve1", "debian"]);
        assert!(status["uptime"].as_str().unwrap().starts_with("0d0h"));
        assert_eq!(object["metadata"]["finalizers"], json!([FINALIZER]));
        world.ns.wait_condition(KIND, &world.id("web"), "Available", "True", "Running").await?;
        for reason in ["Creating", "Created", "Updated"] {
            world.ns.wait_event(KIND, &world.id("web"), reason).await?;
        }

        world.delete("web").await?;
        assert_eq!(world.pve.guests().iter().map(|it| it.vmid).collect::<Vec<_>>(), [TEMPLATE_VMID]);
        assert!(world.pve.volumes().iter().all(|it| it.vmid != Some(guest.vmid)));
        let destroy = format!("DELETE {}", guest.vmid);
        assert_eq!(
            world.writes_after(0),
            ["POST clone", "PUT config", "PUT resize", "POST start", "POST shutdown", &destroy]
        );
        for reason in ["Deleting", "Deleted"] {
            world.ns.wait_event(KIND, &world.id("web"), reason).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_examples_run() -> Result<()> {
    let world = World::on(&harness::Cluster::shared().await?, Options::default()).await?;
    let _operator = world.operator().start(&world.ns).await?;
    world.pve.enable_content("local", "import");
    let dir = harness::workspace::root().join("deploy/examples/proxmox-operator");
    for file in
        harness::workspace::yaml_files(&dir)?.into_iter().chain([dir.join("virtual-machines/fleet.yaml")])
    {
        let yaml = std::fs::read_to_string(file)?
            .replace("127.0.0.1:18006", &world.pve.address().to_string())
            .replace("namespace: default", &format!("namespace: {}", world.ns.name()));
        for mut object in harness::workspace::parse_yaml(&yaml)? {
            object["metadata"]["labels"]["test"] = world.ns.name().into();
            world.ns.apply_object(object).await?;
        }
    }
    world.ns.wait_ready("ProxmoxConnection", "pve").await?;
    for name in ["shell", "nginx"] {
        world.ns.wait_ready(KIND, name).await?;
        assert!(world.pve.guests_named(name)[0].running());
    }
    world.ns.wait_ready("VirtualMachineSet", "worker").await?;
    for policy in ["VirtualMachineSnapshotPolicy", "GuestBackupPolicy"] {
        world.ns.wait_condition(policy, "nightly", "Ready", "True", "Scheduled").await?;
    }
    assert_eq!(world.pve.guests_named("worker-1")[0].get("ciuser"), Some("admin"));
    Ok(())
}

#[tokio::test]
async fn edits_reach_the_running_guest_without_a_restart() -> Result<()> {
    let (world, _operator) = World::start().await?;
    let before = world.run("web", json!({})).await?;
    let template =
        json!({"cores": 4, "disk": [{"size": 6}], "network": [{"bridge": "vmbr1"}, {"bridge": "vmbr0"}]});
    world.edit("web", json!({"name": "shop", "template": template})).await?;

    let after = world.running("web").await?;
    assert_eq!((after.serial, after.boots.len(), after.name().as_str()), (before.serial, 1, "shop"));
    assert_eq!((after.get("cores"), after.get("memory")), (Some("4"), before.get("memory")));
    assert_eq!(after.property("rootfs", "size").unwrap(), "6G");
    assert_eq!(after.property("net0", "hwaddr"), before.property("net0", "hwaddr"));
    assert_eq!(["net0", "net1"].map(|it| after.property(it, "bridge").unwrap()), ["vmbr1", "vmbr0"]);

    world.edit("web", json!({"template": {"disk": [{"size": 5}]}})).await?;
    assert_says(&world.falsehood("web", "SpecHonoured", "DiskCannotShrink").await?, "size to 6 or more");
    assert_eq!(world.running("web").await?.config, after.config);
    Ok(())
}

#[tokio::test]
async fn changes_made_by_hand_are_repaired() -> Result<()> {
    let world = World::new(Options::default()).await?;
    let _operator = world.operator().arg("--recreate-after=1s").start(&world.ns).await?;
    let guest = world.run("web", json!({"template": {"cores": 2, "memory": 256}})).await?;
    for (option, by_hand, wanted) in
        [("cores", "1", "2"), ("memory", "128", "256"), ("hostname", "oops", "web")]
    {
        world.pve.set_option(guest.vmid, option, by_hand);
        world.wait_guest(guest.vmid, option, |it| it.get(option) == Some(wanted)).await?;
    }
    world.pve.stop_guest(guest.vmid);
    world.wait_guest(guest.vmid, "a restart", |it| it.running()).await?;
    world.running("web").await?;
    world.pve.destroy_guest(guest.vmid);
    world.wait_guest(guest.vmid, "a new guest", |it| it.running() && it.serial != guest.serial).await?;
    assert_eq!(world.pve.guests_named("web").len(), 1);
    Ok(())
}

#[tokio::test]
async fn without_auto_start_a_guest_is_started_only_once() -> Result<()> {
    let (world, _operator) = World::start().await?;
    let guest = world.run("web", json!({"enableAutoStart": false})).await?;
    world.pve.stop_guest(guest.vmid);
    let object = world.ns.wait_condition(KIND, &world.id("web"), "Ready", "True", "Stopped").await?;
    assert_eq!(object["spec"]["enableAutoStart"], false);
    assert_eq!(
        [&object["status"]["status"]["state"], &object["status"]["status"]["IPAddress"]],
        ["stopped", "nil"]
    );
    assert!(!world.pve.guest(guest.vmid).unwrap().running());
    Ok(())
}

#[tokio::test]
async fn a_migrated_guest_is_followed() -> Result<()> {
    let (world, _operator) = World::start().await?;
    let guest = world.run("web", json!({})).await?;
    world.pve.migrate(guest.vmid, "pve2");
    world.wait_status("web", "node", json!("pve2")).await?;
    world.falsehood("web", "SpecHonoured", "OnAnotherNode").await?;
    world.edit("web", json!({"template": {"cores": 2}})).await?;
    assert_eq!(world.running("web").await?.get("cores"), Some("2"));
    world.delete("web").await?;
    assert_eq!(world.pve.guests().len(), 1);
    Ok(())
}

#[tokio::test]
async fn an_address_that_comes_late_is_reported() -> Result<()> {
    let world = World::new(Options { dhcp_delay: Duration::from_secs(2), ..Options::default() }).await?;
    let _operator = world.operator().start(&world.ns).await?;
    let guest = world.run("web", json!({})).await?;
    world.wait_status("web", "IPAddress", json!(guest.dhcp_address())).await.map(drop)
}

#[tokio::test]
async fn twenty_containers_at_once_give_twenty_guests() -> Result<()> {
    let (world, _operator) = World::start().await?;
    let names: Vec<_> = (0..20).map(|number| format!("web-{number}")).collect();
    futures::future::try_join_all(names.iter().map(|name| world.create(name, json!({})))).await?;
    let mut vmids = BTreeSet::new();
    for name in &names {
        let guest = world.running(name).await?;
        assert_eq!(&guest.name(), name);
        vmids.insert(guest.vmid);
    }
    assert_eq!((vmids.len(), world.pve.guests().len()), (20, 21));
    assert!(world.pve.writes().iter().all(|it| it.status == Some(200)), "{:?}", world.pve.writes());

    futures::future::try_join_all(names.iter().map(|name| world.delete(name))).await?;
    assert_eq!(world.pve.guests().len(), 1);
    Ok(())
}

#[tokio::test]
async fn clones_of_a_locked_template_look_again_in_turn() -> Result<()> {
    const CLONES: usize = 30;
    let (world, _operator) = World::start().await?;
    world.pve.lock(TEMPLATE_VMID, "disk");
    let names: Vec<_> = (0..CLONES).map(|number| format!("web-{number}")).collect();
    futures::future::try_join_all(names.iter().map(|name| world.create(name, json!({})))).await?;
    for name in &names {
        world.not_ready(name, "GuestLocked").await?;
    }

    let (before, started) = (world.pve.requests().len(), Instant::now());
    tokio::time::sleep(Duration::from_secs(12)).await;
    let config = format!("/{TEMPLATE_VMID}/config");
    let looks = world.pve.requests_since(before).iter().filter(|it| it.path.ends_with(&config)).count();
    // Every two seconds each would be fifteen a second.
    assert!((1..=8 * started.elapsed().as_secs()).contains(&u64::try_from(looks)?), "{looks} looks");

    world.pve.unlock(TEMPLATE_VMID);
    for name in &names {
        world.running(name).await?;
    }
    Ok(())
}

#[tokio::test]
async fn nothing_is_written_at_rest_or_after_a_restart() -> Result<()> {
    let world = World::new(Options::default()).await?;
    let mut operator = world.operator().arg("--resync-period=400ms").start(&world.ns).await?;
    world.run("web", json!({"template": {"cores": 2, "disk": [{"size": 1}]}})).await?;
    world.wait_at_rest(&operator).await?;
    let before = (operator.writes()?.len(), world.pve.writes().len());
    operator.restart().await?;
    world.wait_at_rest(&operator).await?;
    assert_eq!((operator.writes()?.len(), world.pve.writes().len()), before);
    Ok(())
}

#[tokio::test]
async fn a_guest_at_rest_is_watched_by_the_list_call_alone() -> Result<()> {
    let (world, _operator) = World::start().await?;
    world.run("web", json!({})).await?;
    harness::eventually("five polls in a row", async || {
        Ok(world.pve.requests().iter().rev().take(5).all(|it| it.path == "/cluster/resources"))
    })
    .await
}
