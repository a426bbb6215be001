//! A token that is limited to one pool, and authors who are limited to their own guests.

use anyhow::Result;
use proxmox_sim::{OPERATOR_PRIVILEGES, TEMPLATE_VMID, TOKEN_ID, VM_TEMPLATE_VMID, Version};
use serde_json::json;

use crate::world::{KIND, TEMPLATE, VM, World, assert_says, from_image};

const MAY_USE: &str = "proxmox.alperen.cloud/may-use";

/// With the privileges that the manual gives for a pool.
async fn limited_to_a_pool() -> Result<World> {
    let world = World::with_vms(Version::V9_1).await?;
    let pve = &world.pve;
    pve.add_pool("team");
    pve.enable_content("local", "import");
    pve.grant(TOKEN_ID, "/", &[]);
    let on_guests: Vec<_> = OPERATOR_PRIVILEGES.iter().copied().filter(|it| it.starts_with("VM.")).collect();
    pve.grant(TOKEN_ID, "/pool/team", &on_guests);
    pve.grant(
        TOKEN_ID,
        "/storage",
        &["Datastore.AllocateSpace", "Datastore.AllocateTemplate", "Datastore.Audit"],
    );
    pve.grant(TOKEN_ID, "/sdn", &["SDN.Use"]);
    pve.grant(TOKEN_ID, "/nodes", &["Sys.AccessNetwork"]);
    for template in [TEMPLATE_VMID, VM_TEMPLATE_VMID] {
        pve.grant(TOKEN_ID, &format!("/vms/{template}"), &["VM.Audit", "VM.Clone"]);
    }
    Ok(world)
}

#[tokio::test]
async fn a_token_that_is_limited_to_a_pool_works_for_every_kind_of_guest() -> Result<()> {
    let machines = limited_to_a_pool().await?;
    let containers = machines.of(KIND);
    let templates = machines.of(TEMPLATE);
    let pve = &machines.pve;
    let _operator = machines.start_operator().await?;
    let guests = [
        (machines.run("clone", json!({"pool": "team"})).await?, "kubemox"),
        (machines.run("scratch", json!({"template": null, "vmSpec": {}})).await?, "kubemox"),
        (containers.run("box", json!({"tags": ["a"]})).await?, "a"),
        (containers.run("app", from_image("app:1")).await?, "img-app-1"),
    ];
    for (guest, tags) in &guests {
        assert_eq!(
            (pve.pool_of(guest.vmid).as_deref(), guest.boots[0]["tags"].as_str()),
            (Some("team"), *tags)
        );
    }
    templates.create("cloud", json!({})).await?;
    templates.ready("cloud", "Available").await?;
    assert_eq!(pve.guests_named("cloud")[0].get("tags"), Some("kubemox-template"));
    containers.edit("app", from_image("app:2")).await?;
    assert_eq!(containers.running("app").await?.get("tags"), Some("img-app-2"));
    assert!(pve.writes().iter().all(|it| it.status == Some(200)), "{:?}", pve.writes());

    for (world, name) in
        [(&machines, "clone"), (&machines, "scratch"), (&containers, "box"), (&containers, "app")]
    {
        world.delete(name).await?;
    }
    templates.delete("cloud").await?;
    assert_eq!(pve.guests().len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_stranger_whom_the_token_cannot_see_may_take_the_recorded_vmid() -> Result<()> {
    let machines = limited_to_a_pool().await?;
    let pve = &machines.pve;
    let mut operator = machines.operator().arg("--recreate-after=1s").start(&machines.ns).await?;
    let mut guests = Vec::new();
    for (kind, name) in [(VM, "kept"), (KIND, "deleted")] {
        pve.steal_next_vmid();
        guests.push(machines.of(kind).run(name, json!({})).await?);
    }
    let rivals = pve.guests_named("rival");
    assert_eq!((rivals.len(), pve.guests().len()), (2, 6));

    operator.kill();
    for guest in &guests {
        pve.destroy_guest(guest.vmid);
        assert_eq!(pve.add_vm("pve1", "stranger"), guest.vmid);
    }
    let strangers = pve.guests_named("stranger");
    machines.of(KIND).begin_delete("deleted").await?;
    operator.restart().await?;
    machines.of(KIND).gone("deleted").await?;
    harness::eventually("a new guest", async || Ok(pve.guests_named("kept").iter().any(|it| it.running())))
        .await?;
    assert_eq!((pve.guests_named("rival"), pve.guests_named("stranger")), (rivals, strangers));
    Ok(())
}

#[tokio::test]
async fn another_guest_and_its_volumes_are_used_only_by_leave() -> Result<()> {
    let world = World::with_vms(Version::V9_1).await?;
    let _operator = world.start_operator().await?;
    let theirs = world.pve.guest(world.pve.add_vm("pve1", "payroll")).unwrap();
    let volume = theirs.property("scsi0", "volume").unwrap();
    let cure = format!("{MAY_USE}={}", theirs.vmid);
    for (name, spec) in [
        ("clone", json!({"template": {"name": "payroll"}})),
        ("attach", json!({"additionalConfig": {"scsi1": volume}})),
        ("copy", json!({"additionalConfig": {"scsi1": format!("local-lvm:0,import-from={volume}")}})),
        ("medium", json!({"template": null, "vmSpec": {"osImage": {"value": volume}}})),
    ] {
        world.create(name, spec).await?;
        assert_says(&world.not_ready(name, "NotAllowed").await?, &cure);
    }
    assert!(world.pve.writes().is_empty());

    let before = world.run("web", json!({})).await?;
    world.edit("web", json!({"additionalConfig": {"scsi1": volume}})).await?;
    assert_says(&world.falsehood("web", "SpecHonoured", "NotAllowed").await?, &cure);
    assert_eq!(world.running("web").await?.get("scsi1"), before.get("scsi1"));

    world.annotate("clone", MAY_USE, json!(theirs.vmid.to_string())).await?;
    world.running("clone").await.map(drop)
}
