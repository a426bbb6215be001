//! Installations that kubemox made, under our CRDs and under older ones.

use anyhow::Result;
use harness::Cluster;
use proxmox_sim::{Guest, Options, TOKEN_ID, TOKEN_SECRET};
use serde_json::{Value, json};

use crate::world::{
    ADOPT, CERTIFICATE, DOWNLOAD, KIND, SET, TEMPLATE, VM, World, assert_says, from_image, kubemox_status,
};

/// An object and its running, unmarked guest, as kubemox leaves them.
async fn left_by_kubemox(world: &World, name: &str, hostname: &str, patch: Value) -> Result<Guest> {
    let vmid = world.pve.add_container("pve1", hostname);
    world.pve.start_guest(vmid);
    world.inherit(world.manifest(name, patch), None, kubemox_status(vmid)).await?;
    Ok(world.pve.guest(vmid).unwrap())
}

#[tokio::test]
async fn a_takeover_changes_nothing_but_the_mark() -> Result<()> {
    let world = World::new(Options::default()).await?;
    let ignored =
        json!({"disk": [{"storage": "nvme", "size": 50, "type": "scsi"}], "network": [{"bridge": "vmbr1"}]});
    let clone = left_by_kubemox(&world, "clone", "clone", json!({"template": ignored})).await?;
    let tagged = left_by_kubemox(&world, "tagged", "tagged", from_image("app:1")).await?;
    world.pve.set_option(tagged.vmid, "tags", "production");
    let operator = world.operator().arg("--resync-period=400ms").start(&world.ns).await?;

    assert_says(&world.falsehood("clone", "SpecHonoured", "AdoptedAsIs").await?, "net0, rootfs");
    world.falsehood("tagged", "SpecHonoured", "ImageNotApplied").await?;
    world.wait_at_rest(&operator).await?;
    world.assert_only_marked(2);

    world.edit("clone", json!({"template": {"disk": [{"size": 60}]}})).await?;
    let grown = world.running("clone").await?;
    assert_eq!((grown.serial, grown.property("rootfs", "size").unwrap().as_str()), (clone.serial, "60G"));
    world.delete("clone").await?;
    assert_eq!(world.pve.guest(clone.vmid), None);
    Ok(())
}

#[tokio::test]
async fn a_deletion_that_kubemox_began_destroys_only_a_guest_of_the_right_name() -> Result<()> {
    let world = World::new(Options::default()).await?;
    left_by_kubemox(&world, "web", "web", json!({})).await?;
    let stranger = left_by_kubemox(&world, "db", "someone-elses", json!({})).await?;
    for name in ["web", "db"] {
        world.begin_delete(name).await?;
    }
    let _operator = world.operator().start(&world.ns).await?;
    for name in ["web", "db"] {
        world.gone(name).await?;
    }
    assert_eq!((world.pve.guests().len(), world.pve.guest(stranger.vmid)), (2, Some(stranger)));
    Ok(())
}

#[tokio::test]
async fn a_guest_named_after_its_object_is_reported_until_it_is_adopted() -> Result<()> {
    let world = World::new(Options::default()).await?;
    let guest = left_by_kubemox(&world, "web", &world.id("web"), json!({})).await?;
    let _operator = world.operator().start(&world.ns).await?;
    world.not_ready("web", "GuestNotOwned").await?;
    assert!(world.pve.writes().is_empty());
    world.annotate("web", ADOPT, json!(guest.vmid.to_string())).await?;
    let adopted = world.running("web").await?;
    assert_eq!((adopted.serial, adopted.name().as_str()), (guest.serial, "web"));
    Ok(())
}

/// Like the earliest CRD: namespaced, with no defaults or checks, and with a status that needs all six fields of the
/// guest and prunes the rest. There is no ProxmoxConnection beside it.
fn early_crd() -> String {
    let loose = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let fields = ["state", "node", "uptime", "id", "IPAddress", "OSInfo"];
    let any: serde_json::Map<_, _> =
        fields.iter().map(|it| (it.to_string(), json!({"x-kubernetes-int-or-string": true}))).collect();
    let guest = json!({"type": "object", "required": fields, "properties": any});
    let status = json!({"type": "object", "properties": {"status": guest, "conditions": {"type": "array", "items": loose}}});
    let schema = json!({"type": "object", "properties": {"spec": loose, "status": status}});
    let version = json!({
        "name": "v1alpha1", "served": true, "storage": true,
        "subresources": {"status": {}}, "schema": {"openAPIV3Schema": schema},
    });
    let names = json!({"kind": KIND, "plural": "containers"});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "containers.proxmox.alperen.cloud"},
        "spec": {"group": "proxmox.alperen.cloud", "scope": "Namespaced", "names": names, "versions": [version]},
    })
    .to_string()
}

#[tokio::test]
async fn the_early_namespaced_crd_works_and_can_be_upgraded() -> Result<()> {
    let world = World::on(&Cluster::private().await?, Options::default()).await?;
    world.ns.cluster().install_crds(&early_crd()).await?;
    let neighbour = world.ns.cluster().namespace().await?;
    let operator = || {
        let operator = world.operator().all_namespaces().arg("--resync-period=400ms");
        let operator = operator.env("PROXMOX_ALLOWED_NAMESPACES", format!("a, {}", neighbour.name()));
        let operator =
            operator.env("PROXMOX_ENDPOINT", world.pve.url()).env("PROXMOX_INSECURE_SKIP_TLS_VERIFY", "true");
        operator.env("PROXMOX_TOKEN_ID", TOKEN_ID).env("PROXMOX_SECRET", TOKEN_SECRET)
    };
    let running = operator().start(&world.ns).await?;
    let early = json!({"connectionRef": null, "template": {"cores": 0, "memory": 0}});
    let guest = world.run("web", early.clone()).await?;
    world.wait_at_rest(&running).await?;

    neighbour.apply_object(world.manifest("web", early.clone())).await?;
    neighbour.wait_condition(KIND, &world.id("web"), "Ready", "False", "GuestNotOwned").await?;
    let outsider = world.ns.cluster().namespace().await?;
    outsider.apply_object(world.manifest("other", early.clone())).await?;
    outsider.wait_condition(KIND, &world.id("other"), "Ready", "False", "NotAllowed").await?;
    neighbour.delete(KIND, &world.id("web")).await?;
    neighbour.wait_gone(KIND, &world.id("web")).await?;

    // What cannot be decoded stops changes, and stops a deletion only if it might have forbidden it.
    world.run("odd", early).await?;
    world.edit("odd", json!({"deletionProtection": "yes", "template": {"cores": "two"}})).await?;
    assert_says(&world.not_ready("odd", "InvalidSpec").await?, "spec.template.cores");
    world.begin_delete("odd").await?;
    assert_says(&world.not_ready("odd", "InvalidSpec").await?, "spec.deletionProtection decides");
    world.edit("odd", json!({"deletionProtection": false})).await?;
    world.gone("odd").await?;

    let binary = harness::workspace::binary("proxmox-operator")?;
    let crds = harness::print_crds(&binary, &["--container-scope=Namespaced".to_owned()])?;
    world.ns.cluster().install_crds(&crds).await?;
    world.edit("web", json!({"template": {"cores": 2, "memory": 64}})).await?;
    assert_eq!(world.running("web").await?.serial, guest.serial);
    world.delete("web").await?;
    assert_eq!(world.pve.guests().len(), 1);
    Ok(())
}

#[tokio::test]
async fn no_kind_is_cleaned_up_by_the_default_of_a_field_that_cannot_be_read() -> Result<()> {
    let world = World::on(&Cluster::private().await?, Options::default()).await?;
    let crds = harness::print_crds(&harness::workspace::binary("proxmox-operator")?, &[])?;
    let mut crds = harness::workspace::parse_yaml(&crds)?;
    for crd in &mut crds {
        let schema = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        schema["properties"]["spec"] =
            json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    }
    world
        .ns
        .cluster()
        .install_crds(&Vec::from_iter(crds.iter().map(Value::to_string)).join("\n---\n"))
        .await?;
    let mut cases = vec![(CERTIFICATE, "nodeName"), (SET, "deletionProtection"), (VM, "deletionProtection")];
    cases.extend([KIND, VM, TEMPLATE, DOWNLOAD, CERTIFICATE].map(|kind| (kind, "connectionRef")));
    for &(kind, field) in &cases {
        let (world, name) = (world.of(kind), field.to_lowercase());
        let status = if kind == DOWNLOAD { json!({"status": "Completed"}) } else { json!({}) };
        world.inherit(world.manifest(&name, json!({field: 7})), None, status).await?;
        world.begin_delete(&name).await?;
    }
    let _operator = world.start_operator().await?;
    for (kind, field) in cases {
        let message = world.of(kind).not_ready(&field.to_lowercase(), "InvalidSpec").await?;
        assert_says(&message, &format!("spec.{field} decides"));
    }
    Ok(())
}
