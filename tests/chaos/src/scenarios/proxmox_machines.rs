//! proxmox-operator's kinds that are about virtual machines, files and nodes.

use anyhow::Result;
use serde_json::{Value, json};

use super::proxmox::{CONNECTION, base, guest};
use crate::backends::{Backend, Proxmox};
use crate::scenario::Scenario;
use crate::world::{World, name};

const PASSWORD: &str = "planted-cloud-password";
const PASSWORD_SECRET: &str =
    "{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {password: planted-cloud-password}}";
const SNAPSHOT: &str = "VirtualMachineSnapshot";

const CERTIFICATE_CRD: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: certificates.cert-manager.io}
spec:
  group: cert-manager.io
  scope: Namespaced
  names: {kind: Certificate, plural: certificates}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
";

pub fn all() -> Vec<Scenario> {
    let disk = |device, size| json!({"device": device, "storage": "local-lvm", "size": size});
    let cloud_init = json!({"user": "admin", "passwordFrom": {"name": "login", "key": "password"}});
    let clone = json!({"name": "web", "nodeName": "pve1", "template": {"name": "base"}});
    let image = json!({"url": "https://images.test/a.qcow2", "node": "pve1", "content": "import", "filename": "a.qcow2"});
    let with_machine = |name| {
        let given = base(name)
            .backend(with_template)
            .given(CONNECTION)
            .given(&object("VirtualMachine", clone.clone()))
            .restored_as("GuestNotOwned");
        given.ignoring(".uptime").ignoring(".IPAddress").leaving("snapshot/")
    };
    let policy = json!({"snapshotSchedule": "@every 100h", "keep": 1, "labelSelector": {}});
    let mut configured = clone.clone();
    configured["template"] =
        json!({"name": "base", "disk": [disk("scsi0", 5)], "cloudInitConfig": cloud_init});
    vec![
        guest("virtualmachine")
            .backend(with_template)
            .given(PASSWORD_SECRET)
            .secret(PASSWORD)
            .create(&object("VirtualMachine", configured))
            .change("reboot", json!({"template": {"cores": 2, "disk": [disk("scsi0", 5), disk("scsi1", 1)]}}))
            .reversible([json!({"powerState": "Stopped"})])
            // A stopped VM keeps the last that its agent said, and one that has never run has said nothing.
            .remembering(".OSInfo")
            .reversible([json!({"tags": ["a"]}), json!({"tags": ["b"]})])
            .mistake(json!({"name": "no_underscores"}), "InvalidSpec"),
        guest("virtualmachinetemplate")
            .backend(with_template)
            .create(&object(
                "VirtualMachineTemplate",
                json!({"name": "cloud", "node": "pve1", "imageConfig": image}),
            ))
            .change("cores", json!({"virtualMachineConfig": {"cores": 4}}))
            .reversible([json!({"virtualMachineConfig": {"cores": 4}})])
            .reversible([json!({"virtualMachineConfig": {"memory": 1024}})])
            // The operator's record says whether it has ever changed the guest.
            .remembering("proxmox.alperen.cloud/state")
            .remembering(".status.record")
            .of_child(":import/"),
        base("virtualmachineset")
            .backend(with_template)
            .given(CONNECTION)
            .ignoring(".uptime")
            .ignoring(".IPAddress")
            .create(&object(
                "VirtualMachineSet",
                json!({"replicas": 1, "nodeName": "pve1", "template": {"name": "base"}}),
            ))
            .change("protect", json!({"deletionProtection": true, "tags": ["a"]}))
            .protecting("102")
            .change("unprotect", json!({"deletionProtection": false}))
            .change("shrink", json!({"replicas": 0}))
            .change("grow", json!({"replicas": 1}))
            .reversible([json!({"replicas": 0})])
            .discarding(json!({"replicas": 0}))
            .restored_as("GuestNotOwned")
            // The member of a set that went without cleaning up keeps its guest until someone decides.
            .namesake_stalls("ChildTerminating")
            .stranding_its_child()
            .of_child("102"),
        base("storagedownloadurl")
            .backend(with_template)
            .given(CONNECTION)
            .create(&object("StorageDownloadURL", image))
            // A restored object cannot prove that it downloaded the file, and so leaves it.
            .restored_as("Available")
            .change("url", json!({"url": "https://mirror.test/a.qcow2"}))
            .mistake(json!({"connectionRef": {"name": "missing"}}), "ConnectionNotFound"),
        with_machine("virtualmachinesnapshot")
            .create(&object(SNAPSHOT, json!({"virtualMachineName": "$NS", "snapshotName": "before"})))
            .step("expire", async |world: &World| {
                let annotations = json!({"annotations": {"proxmox.alperen.cloud/expired": "true"}});
                world.patch_subjects(annotations).await.map(drop)
            })
            .until_reason("Removed"),
        with_machine("virtualmachinesnapshotpolicy")
            .create(&object("VirtualMachineSnapshotPolicy", policy))
            .step("old", add_old_snapshot)
            .until(async |world: &World| only_snapshot(world, |name| name == "old").await)
            .step("tick", async |world: &World| schedule_next_minute(world, "snapshotSchedule").await)
            .deferred()
            .until(async |world: &World| only_snapshot(world, |name| name != "old").await)
            .reversible([json!({"keep": 3})])
            .mistake(json!({"snapshotSchedule": "at dawn"}), "InvalidSpec")
            .ignoring(".snapshotSchedule")
            .ignoring(".snapshotName")
            .ignoring("/taken")
            .ignoring("ScheduleTime")
            .leaving("virtualmachinesnapshots/"),
        with_machine("guestbackuppolicy")
            .create(&object(
                "GuestBackupPolicy",
                json!({"schedule": "@every 100h", "storage": "local", "keep": 1, "labelSelector": {}}),
            ))
            .step("tick", async |world: &World| schedule_next_minute(world, "schedule").await)
            .deferred()
            .until(async |world: &World| Ok(world.subject().await?["status"]["lastCompleteTime"].is_string()))
            .reversible([json!({"keep": 3})])
            .mistake(json!({"schedule": "at dawn"}), "InvalidSpec")
            .ignoring(".schedule")
            .ignoring("ScheduleTime")
            .ignoring("CompleteTime")
            .leaving(":backup/"),
        certificate(),
    ]
}

fn certificate() -> Scenario {
    let key = rcgen::generate_simple_self_signed(["pve1.test".to_owned()]).expect("a key can be generated");
    let pem = key.signing_key.serialize_pem();
    let data = json!({"tls.crt": key.cert.pem(), "tls.key": pem});
    let secret =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "tls"}, "stringData": data});
    let request = json!({"secretName": "tls", "issuerRef": {"name": "ca"}});
    base("customcertificate")
        .with_crds(CERTIFICATE_CRD)
        .given(CONNECTION)
        .given(&secret.to_string())
        .secret(pem.leak().lines().nth(1).unwrap_or_default())
        .meanwhile(issue_certificates)
        .namesake_inherits()
        .create(&object(
            "CustomCertificate",
            json!({"nodeName": "pve1", "certManagerSpec": request, "proxmoxCertSpec": {}}),
        ))
        .change("names", json!({"certManagerSpec": {"dnsNames": ["pve1.test"]}}))
        .reversible([json!({"certManagerSpec": {"dnsNames": ["pve1.test"]}})])
        .mistake(json!({"connectionRef": {"name": "missing"}}), "ConnectionNotFound")
}

/// A snapshot as the policy would have made it earlier.
async fn add_old_snapshot(world: &World) -> Result<()> {
    let spec = json!({"virtualMachineName": "$NS", "snapshotName": "a_first_one"});
    let mut snapshot: Value = serde_json::from_str(&object(SNAPSHOT, spec))?;
    let labels = json!({"proxmox.alperen.cloud/snapshot-policy": world.subject().await?["metadata"]["uid"]});
    snapshot["metadata"] = json!({"name": "old", "labels": labels});
    world.apply(&snapshot).await
}

/// A daily schedule, so that it comes round exactly once.
async fn schedule_next_minute(world: &World, field: &str) -> Result<()> {
    let minute = std::time::UNIX_EPOCH.elapsed()?.as_secs() / 60 + 1;
    world.change(&json!({field: format!("{} {} * * *", minute % 60, minute / 60 % 24)})).await
}

async fn only_snapshot(world: &World, is_expected: impl Fn(&str) -> bool) -> Result<bool> {
    let all = world.ns.list(SNAPSHOT, "").await?;
    Ok(matches!(&all[..], [only] if is_expected(name(only)) && only["status"]["status"] == "Created"))
}

/// Plays cert-manager.
async fn issue_certificates(world: &World) -> Result<()> {
    for certificate in world.ns.list("Certificate", "").await?.iter().filter(|it| it["status"].is_null()) {
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        world.ns.patch_status("Certificate", name(certificate), status).await?;
    }
    Ok(())
}

fn with_template() -> Result<Box<dyn Backend>> {
    Proxmox::start(|pve| {
        pve.add_vm_template("pve1", "base");
        pve.enable_content("local", "import");
    })
}

fn object(kind: &str, mut spec: Value) -> String {
    spec["connectionRef"] = json!({"name": "$NS"});
    json!({"apiVersion": "proxmox.alperen.cloud/v1alpha1", "kind": kind, "metadata": {"name": "$NS"}, "spec": spec}).to_string()
}
