//! User-data from a Secret, on a NoCloud ISO.

use anyhow::{Context, Result};
use harness::eventually;
use proxmox_sim::{Guest, SSH_KEY, TaskKind, Version};
use serde_json::{Value, json};

use crate::world::{BOTH_RELEASES, SET, VM, World, assert_says, shared_disk};

const PRIVILEGES: &str = "Datastore.AllocateTemplate Datastore.Allocate Datastore.Audit VM.Migrate Sys.Audit";

fn from_secret(storage: &str) -> Value {
    json!({"userData": {"secretKeyRef": {"name": "boot", "key": "data"}, "storage": storage}})
}

async fn put_user_data(world: &World, word: &str) -> Result<()> {
    world.put_secret("boot", json!({"data": format!("#cloud-config\nruncmd: [{word}]\n")})).await
}

/// The text of the ISO in the guest's drive, on the guest's node.
fn iso(world: &World, guest: &Guest) -> Option<String> {
    let bytes = world.pve.file(&guest.node, &guest.property("ide2", "volume")?)?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

fn count(world: &World, part_of_name: &str) -> usize {
    world.pve.volumes().iter().filter(|it| it.volid.contains(part_of_name)).count()
}

#[tokio::test]
async fn each_member_boots_with_its_own_iso_which_follows_the_secret_and_goes_with_it() -> Result<()> {
    let run = async |version| {
        let machines = World::with_three_nodes(version).await?;
        let sets = machines.of(SET);
        let pve = &machines.pve;
        machines.grant_only(PRIVILEGES);
        let operator = machines.start_operator().await?;
        let mut cloud_init = from_secret("nas");
        cloud_init["sshKeys"] = json!([SSH_KEY]);
        let range = json!({"start": "192.0.2.10", "end": "192.0.2.11", "prefixLength": 24});
        let spec = json!({"replicas": 2, "addressRange": range, "template": {"cloudInitConfig": cloud_init}});
        sets.create("farm", spec).await?;
        machines.ns.wait_exists(VM, &machines.id("farm-0")).await?;
        machines.not_ready("farm-0", "SecretNotFound").await?;
        pve.drop_next_reply("POST", "upload");
        put_user_data(&machines, "hunter2").await?;
        let mut guests = Vec::new();
        for (name, address) in [("farm-0", "192.0.2.10/24"), ("farm-1", "192.0.2.11/24")] {
            let guest = machines.running(name).await?;
            let text = iso(&machines, &guest).context("no ISO")?;
            for words in ["runcmd: [hunter2]", &machines.id(name), address, SSH_KEY.trim()] {
                assert!(text.contains(words), "{name} lacks {words}");
            }
            assert_eq!(guest.boots, std::slice::from_ref(&guest.config));
            guests.push(guest);
        }
        assert_eq!(count(&machines, "cloudinit"), 1, "only the template has a generated drive");

        put_user_data(&machines, "hunter3").await?;
        for guest in &guests {
            let is_new = |it: &Guest| iso(&machines, it).is_some_and(|text| text.contains("hunter3"));
            assert_eq!(machines.wait_guest(guest.vmid, "the new ISO", is_new).await?.boots.len(), 1);
        }
        eventually("the old ISOs to go", async || Ok((count(&machines, "cidata") == 2).then_some(())))
            .await?;
        let name = machines.id("farm-0");
        let shown = json!([machines.get("farm-0").await?, machines.ns.events(VM, &name).await?]);
        assert!(!format!("{shown}{}", operator.logs()).contains("hunter"));

        let theirs = pve.guest(guests[0].vmid).context("gone")?.config["ide2"].clone();
        machines.create("nosy", json!({"additionalConfig": {"ide0": theirs}})).await?;
        assert_says(&machines.not_ready("nosy", "NotAllowed").await?, &format!("may-use={}", guests[0].vmid));

        pve.destroy_guest(guests[1].vmid);
        sets.delete("farm").await?;
        assert_eq!(count(&machines, "cidata"), 0);
        anyhow::Ok(())
    };
    futures::future::try_join_all(BOTH_RELEASES.map(run)).await.map(drop)
}

#[tokio::test]
async fn a_local_iso_is_added_to_a_running_guest_follows_it_to_another_node_and_leaves_again() -> Result<()> {
    let machines = World::with_three_nodes(Version::V9_1).await?;
    let pve = &machines.pve;
    let _operator = machines.start_operator().await?;
    put_user_data(&machines, "one").await?;
    machines.run("web", json!({"allowMigration": true})).await?;
    machines.edit("web", json!({"template": {"cloudInitConfig": from_secret("local")}})).await?;
    assert!(iso(&machines, &machines.running("web").await?).is_some());
    assert_eq!(count(&machines, "cloudinit"), 1);

    pve.fail_next_task(TaskKind::Migrate, "migration aborted");
    machines.edit("web", json!({"nodeName": "pve2"})).await?;
    machines.wait_status("web", "node", json!("pve2")).await?;
    let moved = machines.running("web").await?;
    assert!(iso(&machines, &moved).is_some());
    assert_eq!((count(&machines, "cidata"), moved.boots.len()), (1, 1));

    machines.edit("web", json!({"template": {"cloudInitConfig": {"userData": null}}})).await?;
    machines.running("web").await?;
    assert_eq!((count(&machines, "cidata"), count(&machines, "cloudinit")), (0, 2));
    Ok(())
}

/// The time between passes is worked out from this number, to keep 500 guests under 20 requests a minute.
#[tokio::test]
async fn a_pass_over_a_member_with_ha_and_user_data_takes_at_most_twelve_calls() -> Result<()> {
    let machines = World::with_three_nodes(Version::V9_1).await?;
    let pve = &machines.pve;
    let operator = machines.start_restless_operator().await?;
    put_user_data(&machines, "one").await?;
    let template = json!({"disk": [shared_disk("scsi0", 4)], "cloudInitConfig": from_secret("nas")});
    let spec =
        json!({"nodeName": null, "nodes": ["pve1", "pve2"], "highAvailability": {}, "template": template});
    machines.of(SET).create("farm", spec).await?;
    machines.of(SET).ready("farm", "Available").await?;
    machines.wait_at_rest(&operator).await?;

    let seen = pve.requests().len();
    operator.wait_passes("virtualmachine", 3).await?;
    // The poll and the connection make these two calls as well, and a pass makes each once.
    let is_shared = |path: &str| path.ends_with("/version") || path.ends_with("/cluster/resources");
    let paths: Vec<_> =
        pve.requests().into_iter().skip(seen).map(|it| it.path).filter(|it| !is_shared(it)).collect();
    let passes: Vec<_> = paths.split(|path| path.ends_with("/status/current")).collect();
    assert!(passes.len() > 2 && passes.iter().all(|rest| 1 + rest.len() + 2 <= 12), "{passes:?}");
    Ok(())
}
