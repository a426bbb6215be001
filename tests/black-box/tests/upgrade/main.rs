//! Today's operators take over what the release stored, with no guest touched and no pod restarted, but for what
//! CHANGELOG.md lists.
//!
//! `released/` holds what the binaries of commit 84ed849 made of that commit's examples: the objects as the API server
//! returned them, and the guests and the CKS entry as the simulators had them. Never edit those files to pass a test.

mod installation;

use anyhow::{Context, Result};
use cloudstack_sim::NewEntry;
use harness::{Namespace, SwiftPods, eventually};
use serde_json::{Value, json};

use self::installation::{Installation, name, text};

const NOTHING: [&str; 0] = [];

#[tokio::test]
async fn proxmox_is_not_written_to() -> Result<()> {
    let mut old = Installation::new("proxmox").await?;
    let pve = proxmox_sim::Simulator::start(proxmox_sim::Options::default())?;
    let system = old.ns.get("Namespace", "kube-system").await?;
    old.rename("KUBE_SYSTEM_UID", text(&system["metadata"]["uid"]));
    old.rename("127.0.0.1:18006", pve.address().to_string());
    old.restore().await?;
    pve.enable_content("local", "import");
    pve.add_file("pve1", "local:import/debian-13.qcow2");
    pve.add_file("pve2", "local:vztmpl/nginx-alpine.tar");
    for guest in old.read("guests.jsonl")? {
        add_guest(&pve, &guest)?;
    }
    let before = old.footprint().await?;

    let guests = ["Container", "VirtualMachine", "VirtualMachineSet", "VirtualMachineTemplate"];
    let others = ["ProxmoxConnection", "StorageDownloadURL", "VirtualMachineSnapshot"];
    let _operator = old.upgrade(&[guests.as_slice(), &others].concat()).await?;
    assert_eq!(Vec::from_iter(pve.writes().iter().map(ToString::to_string)), NOTHING);
    assert_eq!(old.changes_since(&before).await?, NOTHING);

    // The release's mark still proves whose guest it is.
    old.ns.delete("Container", "shell").await?;
    old.ns.wait_gone("Container", "shell").await?;
    assert!(pve.guests_named("shell").is_empty());
    Ok(())
}

fn add_guest(pve: &proxmox_sim::Simulator, guest: &Value) -> Result<()> {
    let node = text(&guest["node"]);
    let config = guest["config"].as_object().context("a guest has no configuration")?;
    let vmid = if guest["kind"] == "Container" {
        pve.add_container(node, "new")
    } else if config.contains_key("template") {
        pve.add_vm_template(node, "new")
    } else {
        pve.add_vm(node, "new")
    };
    assert_eq!(guest["vmid"], vmid);
    for option in pve.guest(vmid).context("the guest was not added")?.config.keys() {
        pve.remove_option(vmid, option);
    }
    config.iter().for_each(|(option, value)| pve.set_option(vmid, option, text(value)));
    for snapshot in guest["snapshots"].as_array().into_iter().flatten() {
        pve.add_snapshot(vmid, text(&snapshot["name"]), text(&snapshot["description"]));
    }
    if guest["running"] == true {
        pve.start_guest(vmid);
    }
    Ok(())
}

#[tokio::test]
async fn cloudstack_is_not_written_to() -> Result<()> {
    let mut old = Installation::new("cloudstack").await?;
    let cloud = cloudstack_sim::Simulator::start()?;
    // The entry's name has the old UID, as after `clusterctl move`, so only the stored ID can lead to it.
    let entry = old.read("entries.jsonl")?.remove(0);
    let id = cloud.add_entry(NewEntry::named(text(&entry["name"])));
    for member in entry["members"].as_array().into_iter().flatten() {
        cloud.add_member(&id, text(&member["vm"]));
    }
    old.rename(text(&entry["id"]), &id);
    old.restore().await?;
    old.ns.patch("Secret", "cloudstack-credentials", json!({"stringData": {"api-url": cloud.url()}})).await?;

    let _operator = old.upgrade(&["CloudStackCluster", "CloudStackMachine"]).await?;
    assert!(!cloud.requests_for("listKubernetesClusters").is_empty());
    assert_eq!(old.ns.get("CloudStackCluster", "demo-infra").await?["status"]["cloudStackClusterId"], id);
    assert_eq!(Vec::from_iter(cloud.writes().iter().map(ToString::to_string)), NOTHING);

    old.ns.delete("CloudStackCluster", "demo-infra").await?;
    old.ns.wait_gone("CloudStackCluster", "demo-infra").await?;
    assert!(cloud.entries().is_empty());
    Ok(())
}

#[tokio::test]
async fn tunnels_and_a_vpn_keep_their_pods() -> Result<()> {
    let mut old = Installation::new("entangle").await?;
    let _kubelet = SwiftPods::start(&old.ns);
    old.restore().await?;
    old.wait_running_pods(2).await?;
    let before = old.footprint().await?;

    let _operator = old.upgrade(&["Entanglement", "VPN"]).await?;
    // The changelog lists the observers.
    old.wait_running_pods(4).await?;
    assert_eq!(old.changes_since(&before).await?, NOTHING);
    Ok(())
}

#[tokio::test]
async fn a_built_image_is_not_built_again_and_a_build_goes_on() -> Result<()> {
    let mut old = Installation::new("image-builder").await?;
    old.restore().await?;
    finish_build(&old.ns, "node-1-34-3", "kindest/node:v1.34.3").await?;
    build_pod(&old.ns, "node-1-34-4").await?;
    let before = old.footprint().await?;

    let _operator = old.upgrade(&["MachineImage", "Plan"]).await?;
    assert_eq!(old.changes_since(&before).await?, NOTHING);

    finish_build(&old.ns, "node-1-34-4", "next").await?;
    assert_eq!(old.ns.wait_ready("MachineImage", "node-1-34-4").await?["spec"]["id"], "next");
    assert_eq!(old.ns.list("Job", "").await?.len(), 2);
    Ok(())
}

async fn build_pod(ns: &Namespace, image: &str) -> Result<Value> {
    let find = async || Ok(ns.list("Pod", "").await?.into_iter().find(|pod| name(pod).starts_with(image)));
    eventually("the build's pod", find).await
}

async fn finish_build(ns: &Namespace, image: &str, id: &str) -> Result<()> {
    let pod = build_pod(ns, image).await?;
    let ended = json!({"name": "build", "state": {"terminated": {"exitCode": 0, "message": id}}});
    ns.patch_status("Pod", name(&pod), json!({"phase": "Succeeded", "containerStatuses": [ended]})).await?;
    let job = text(&pod["metadata"]["ownerReferences"][0]["name"]);
    ns.wait_condition("Job", job, "Complete", "True", "").await.map(drop)
}

#[tokio::test]
async fn a_store_keeps_its_rings_keys_and_claims_and_its_pods_restart_once() -> Result<()> {
    let mut old = Installation::new("swift").await?;
    old.operator = old.operator.arg("--swift-image=registry.example.com/team/openstack-swift:0.1.0");
    let _kubelet = SwiftPods::start(&old.ns);
    old.restore().await?;
    old.wait_running_pods(6).await?;
    let before = old.footprint().await?;

    let operator = old.upgrade(&["Swift", "SwiftStorage", "SwiftRing", "SwiftProxy"]).await?;
    for (kind, name) in [("StatefulSet", "swift-storage"), ("Deployment", "swift-proxy")] {
        let is_rolled_out = |it: &Value| {
            it["spec"]["template"] != before[&format!("{kind}/{name}")]["/spec/template"]
                && it["status"]["observedGeneration"] == it["metadata"]["generation"]
                && it["status"]["updatedReplicas"] == it["spec"]["replicas"]
                && it["status"]["replicas"] == it["spec"]["replicas"]
        };
        old.ns.wait_for(kind, name, "its rollout", is_rolled_out).await?;
    }
    operator.wait_passes("swift", 2).await?;
    old.ns.wait_ready("Swift", "swift").await?;

    let mut changes = old.changes_since(&before).await?;
    changes.retain(|it| !it.starts_with("Pod/swift-storage-") && !it.starts_with("Pod/swift-proxy-"));
    let settings = ["ConfigMap/swift-storage-config-data", "Secret/swift-proxy-config"];
    changes.retain(|it| !settings.contains(&it.as_str()));
    assert_eq!(changes, ["Deployment/swift-proxy", "StatefulSet/swift-storage"]);
    for (kind, owner) in [("ControllerRevision", "swift-storage"), ("ReplicaSet", "swift-proxy")] {
        let revisions = old.ns.list(kind, "").await?;
        let count = revisions.iter().filter(|it| name(it).starts_with(owner)).count();
        assert_eq!(count, 2, "{kind}s: the release's and today's");
    }
    Ok(())
}
