//! Containers made from OCI images.

use anyhow::Result;
use proxmox_sim::{Options, Version};
use serde_json::json;

use crate::world::{KIND, World, assert_says, from_image};

#[tokio::test]
async fn an_image_is_pulled_once_and_matched_by_its_exact_name() -> Result<()> {
    let (world, _operator) = World::start().await?;
    world.pve.add_file("pve1", "local:vztmpl/nginx-1-25.tar");
    for name in ["a", "b", "c"] {
        world.create(name, from_image("nginx:1")).await?;
    }
    for name in ["a", "b", "c"] {
        let guest = world.running(name).await?;
        assert_eq!((guest.get("tags"), guest.get("unprivileged")), (Some("img-nginx-1"), Some("1")));
        assert_eq!(guest.property("rootfs", "size").unwrap(), "2G");
    }
    let writes = world.pve.writes();
    assert_eq!(writes.iter().filter(|it| it.path.ends_with("oci-registry-pull")).count(), 1);
    assert!(
        writes.iter().filter_map(|it| it.params.get("ostemplate")).all(|it| it == "local:vztmpl/nginx-1.tar")
    );
    let status = &world.ns.get(KIND, &world.id("a")).await?["status"];
    assert_eq!([&status["appliedImageReference"], &status["appliedImageStorage"]], ["nginx:1", "local"]);
    Ok(())
}

#[tokio::test]
async fn a_protected_guest_and_a_clone_are_never_replaced() -> Result<()> {
    let (world, _operator) = World::start().await?;
    let guests = [world.run("kept", from_image("app:1")).await?, world.run("clone", json!({})).await?];
    world.edit("kept", json!({"deletionProtection": true})).await?;
    let writes = world.pve.writes().len();
    for (name, guest) in ["kept", "clone"].into_iter().zip(guests) {
        world.edit(name, from_image("app:2")).await?;
        world.falsehood(name, "SpecHonoured", "ImageNotApplied").await?;
        assert_eq!(world.running(name).await?, guest);
    }
    assert_eq!(world.pve.writes().len(), writes);
    Ok(())
}

#[tokio::test]
async fn proxmox_8_is_said_to_be_too_old() -> Result<()> {
    let world = World::new(Options { version: Version::V8_4, ..Options::default() }).await?;
    let _operator = world.operator().start(&world.ns).await?;
    world.create("web", from_image("app:1")).await?;
    assert_says(&world.not_ready("web", "Unsupported").await?, "9.1");
    world.delete("web").await
}
