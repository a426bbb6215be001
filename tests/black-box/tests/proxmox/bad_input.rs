//! Bad specs are refused, or shown on their object; each recovers, and can be deleted.

use anyhow::Result;
use proxmox_sim::TEMPLATE_NAME;
use serde_json::json;

use crate::world::{API_VERSION, KIND, World, assert_says, from_image};

#[tokio::test]
async fn admission_names_the_field() -> Result<()> {
    let world = World::new(Default::default()).await?;
    let image = json!({"reference": "a:1", "storage": "local"});
    for (patch, words) in [
        (json!({"name": null}), "spec.name"),
        (json!({"template": null}), "exactly one of template.name, template.archive and template.image"),
        (
            json!({"template": {"image": image, "disk": [{}]}}),
            "exactly one of template.name, template.archive and template.image",
        ),
        (json!({"template": {"name": null, "image": image}}), "template.disk is required"),
        (json!({"template": {"memory": 1}}), "spec.template.memory"),
        (json!({"template": {"disk": [{"size": "8 gigs"}]}}), "size"),
    ] {
        assert_says(&format!("{:#}", world.create("web", patch).await.unwrap_err()), words);
    }
    for patch in
        [json!({"secret": null}), json!({"username": "a", "password": "b"}), json!({"tokenID": null})]
    {
        assert_says(&format!("{:#}", world.connect(patch).await.unwrap_err()), "set either username");
    }
    Ok(())
}

#[tokio::test]
async fn each_problem_is_shown_on_its_object_and_harms_no_other() -> Result<()> {
    let (world, operator) = World::start().await?;
    world.pve.start_guest(world.pve.add_container("pve1", "busy"));
    world.pve.add_template("pve1", "twin");
    world.pve.add_template("pve1", "twin");
    let source = |name: &str| json!({"template": {"name": name}});
    let cases = [
        (json!({"name": "my_web"}), "InvalidSpec", "spec.name"),
        (json!({"template": {"network": [{"bridge": "vmbr0,tag=5"}]}}), "InvalidSpec", "bridge"),
        (json!({"nodeName": "pve9"}), "NodeNotFound", "one of pve1, pve2"),
        (json!({"nodeName": "pve2"}), "TemplateNotFound", "not found on node pve2"),
        (source("local:vztmpl/debian.tar.zst"), "TemplateNotFound", "looks like an archive"),
        (source("busy"), "TemplateRunning", "stop it"),
        (source("twin"), "TemplateAmbiguous", "rename"),
        (json!({"template": {"disk": [{"storage": "nvme"}]}}), "ProxmoxError", "'nvme' does not exist"),
        (json!({"connectionRef": {"name": "nowhere"}}), "ConnectionNotFound", "spec.connectionRef"),
        (json!({"connectionRef": null}), "ConnectionNotConfigured", "PROXMOX_ENDPOINT"),
    ];
    for (index, (patch, reason, words)) in cases.into_iter().enumerate() {
        for fate in ["fixed", "deleted"] {
            let name = format!("{fate}-{index}");
            world.create(&name, patch.clone()).await?;
            assert_says(&world.not_ready(&name, reason).await?, words);
        }
        world.delete(&format!("deleted-{index}")).await?;
        world.create(&format!("fixed-{index}"), source(TEMPLATE_NAME)).await?;
    }
    for index in 0..10 {
        world.running(&format!("fixed-{index}")).await?;
    }
    assert!(operator.is_alive());
    Ok(())
}

#[tokio::test]
async fn an_object_without_a_spec_is_reported_and_can_be_deleted() -> Result<()> {
    let (world, _operator) = World::start().await?;
    let metadata = json!({"name": world.id("empty"), "labels": {"test": world.ns.name()}});
    world.ns.apply_object(json!({"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata})).await?;
    assert_says(&world.not_ready("empty", "InvalidSpec").await?, "spec.nodeName");
    world.delete("empty").await
}

#[tokio::test]
async fn a_guest_whose_spec_has_gone_bad_is_still_cleaned_up() -> Result<()> {
    let (world, _operator) = World::start().await?;
    world.run("web", from_image("app:1")).await?;
    world.edit("web", json!({"name": "", "nodeName": ""})).await?;
    world.not_ready("web", "InvalidSpec").await?;
    world.delete("web").await?;
    assert_eq!(world.pve.guests().len(), 1);
    Ok(())
}
