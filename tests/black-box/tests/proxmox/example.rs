//! The fleet in `deploy/examples`, through what happens to a fleet.

use std::time::Duration;

use anyhow::{Context, Result};
use harness::{within, workspace};
use proxmox_sim::{Guest, Options, StorageKind, Version};
use serde_json::{Value, json};

use crate::world::{BACKUPS, SET, TEMPLATE, VM, World};

const CONTROL_PLANE: &str = "control-plane";
const SETS: [&str; 2] = [CONTROL_PLANE, "worker"];
const NODES: [&str; 3] = ["pve1", "pve2", "pve3"];
const NEVER: &str = "0 3 29 2 *";
/// For a step that takes three members through several tasks each, one after another.
const PATIENCE: Duration = Duration::from_secs(240);

#[tokio::test]
async fn the_fleet_keeps_two_of_three_running_whatever_happens() -> Result<()> {
    let run = async |version| {
        let mut world = World::new(Options { version, ..Options::default() }).await?;
        world.ns = world.ns.with_timeout(PATIENCE);
        let operator =
            world.operator().env("POD_NAMESPACE", world.ns.name()).arg("--min-snapshot-interval=1s");
        let _operator = operator.start(&world.ns).await?;
        let fleet = Fleet(world);
        fleet.create().await?;
        let watches = SETS.map(|set| fleet.0.pve.watch_running(&fleet.0.id(set)));
        fleet.resize().await?;
        fleet.change_image().await?;
        fleet.drain_a_node().await?;
        fleet.lose_a_node().await?;
        fleet.restore_a_member().await?;
        assert_eq!(watches.map(|watch| fleet.0.pve.fewest_running(watch)), [2, 2]);
        fleet.delete().await
    };
    futures::future::try_join_all([Version::V8_4, Version::V9_1].map(run)).await.map(drop)
}

struct Fleet(World);

impl Fleet {
    async fn create(&self) -> Result<()> {
        let pve = &self.0.pve;
        pve.add_node("pve3");
        pve.add_storage("nas", StorageKind::Nfs);
        pve.enable_content("nas", "import");
        pve.enable_content("nas", "backup");
        for object in self.manifests("debian-12")? {
            self.0.ns.apply_object(object).await?;
        }
        self.wait_available().await?;
        self.wait_spread().await?;
        for (guest, host) in self.guests().iter().zip([10, 11, 12, 20, 21, 22]) {
            assert_eq!((guest.boots.len(), guest.ha_managed), (1, true));
            assert_eq!(guest.property("net0", "tag").as_deref(), Some("20"));
            let seed = self.seed(guest)?;
            for text in ["qemu-guest-agent", &format!("192.0.2.{host}/24"), &guest.name()] {
                assert!(seed.contains(text), "the ISO of {} lacks {text}", guest.name());
            }
            pve.write_disk(guest.vmid, "scsi0", "used");
        }
        for guest in self.members(CONTROL_PLANE) {
            pve.write_disk(guest.vmid, "scsi1", &guest.name());
        }
        Ok(())
    }

    async fn resize(&self) -> Result<()> {
        self.edit_control_plane(json!({"template": {"cores": 6, "memory": "12Gi"}})).await?;
        for guest in self.members(CONTROL_PLANE) {
            let [_, options] = &guest.boots[..] else { panic!("{} was not restarted once", guest.name()) };
            assert_eq!([&options["cores"], &options["memory"]], ["6", "12288"]);
        }
        Ok(())
    }

    async fn change_image(&self) -> Result<()> {
        let pve = &self.0.pve;
        let before = self.members(CONTROL_PLANE);
        self.0.ns.apply_object(self.manifests("debian-13")?.remove(0)).await?;
        self.0.of(TEMPLATE).ready("debian-13", "Available").await?;
        pve.write_disk(pve.guests_named(&self.0.id("debian-13"))[0].vmid, "scsi0", "debian-13");
        self.edit_control_plane(json!({"template": {"name": self.0.id("debian-13")}})).await?;
        for (old, new) in before.iter().zip(self.members(CONTROL_PLANE)) {
            assert_eq!(pve.read_disk(new.vmid, "scsi0").as_deref(), Some("debian-13"));
            assert_eq!(new.property("scsi0", "size"), old.property("scsi0", "size"));
            assert_eq!((new.serial, new.get("net0"), new.boots.len()), (old.serial, old.get("net0"), 3));
        }
        self.assert_data_is_kept();
        Ok(())
    }

    async fn drain_a_node(&self) -> Result<()> {
        let boots = || Vec::from_iter(self.guests().iter().map(|guest| guest.boots.len()));
        let before = boots();
        self.0.connect(json!({"drainedNodes": ["pve3"]})).await?;
        self.wait_running_without("pve3").await?;
        self.0.connect(json!({})).await?;
        self.wait_spread().await?;
        assert_eq!(boots(), before, "a migration was not live");
        Ok(())
    }

    /// The node is the templates' own.
    async fn lose_a_node(&self) -> Result<()> {
        let (pve, machines, sets) = (&self.0.pve, self.0.of(VM), self.0.of(SET));
        let serials = || Vec::from_iter(self.guests().iter().map(|guest| guest.serial));
        let before = serials();
        let template = pve.guests_named(&self.0.id("debian-12")).remove(0);
        pve.write_disk(template.vmid, "scsi0", "debian-12");
        pve.kill_node(&template.node);
        self.wait_running_without(&template.node).await?;

        sets.edit("worker", json!({"replicas": 4})).await?;
        let added = machines.running("worker-3").await?;
        assert_eq!(pve.read_disk(added.vmid, "scsi0").as_deref(), Some("debian-12"));
        assert_eq!([added.name(), template.name()].map(|name| pve.guests_named(&name).len()), [1, 1]);
        sets.edit("worker", json!({"replicas": 3})).await?;
        machines.gone("worker-3").await?;
        assert!(pve.guests_named(&added.name()).is_empty());

        pve.set_node_online(&template.node, true);
        // The operator would notice within a minute.
        for guest in self.guests() {
            self.0.ns.patch(VM, &guest.name(), json!({"metadata": {"annotations": {"wake": "up"}}})).await?;
        }
        self.wait_spread().await?;
        assert_eq!(serials(), before);
        Ok(())
    }

    async fn restore_a_member(&self) -> Result<()> {
        let (world, pve) = (&self.0, &self.0.pve);
        world.ns.patch(BACKUPS, "nightly", json!({"spec": {"schedule": "@every 2s"}})).await?;
        let has_backup = |guest: &Guest| self.backup_of(guest).is_some();
        within(PATIENCE, "a backup of each guest", async || Ok(self.guests().iter().all(has_backup))).await?;
        world.ns.patch(BACKUPS, "nightly", json!({"spec": {"schedule": NEVER}})).await?;
        world.ns.wait_condition(BACKUPS, "nightly", "Ready", "True", "Scheduled").await?;

        let lost = self.members(CONTROL_PLANE).remove(0);
        let machines = world.of(VM);
        machines.edit("control-plane-0", json!({"template": {"backup": self.backup_of(&lost)}})).await?;
        machines.running("control-plane-0").await?;
        pve.destroy_guest(lost.vmid);
        self.wait_spread().await?;
        let restored = self.members(CONTROL_PLANE).remove(0);
        assert_ne!(restored.serial, lost.serial);
        assert_eq!(restored.get("net0"), lost.get("net0"));
        assert!(self.seed(&restored)?.contains("192.0.2.10/24"));
        self.assert_data_is_kept();
        Ok(())
    }

    /// Only the backups stay, and for a moment the images.
    async fn delete(&self) -> Result<()> {
        let pve = &self.0.pve;
        for set in SETS {
            self.0.of(SET).begin_delete(set).await?;
        }
        for set in SETS {
            self.0.of(SET).gone(set).await?;
        }
        for image in ["debian-12", "debian-13"] {
            self.0.of(TEMPLATE).delete(image).await?;
            assert!(pve.guests_named(&self.0.id(image)).is_empty());
        }
        assert!(pve.guests().iter().all(Guest::is_template));
        assert!(
            [pve.ha_resources(), pve.ha_groups(), pve.ha_rules()].iter().all(|entries| entries.is_empty())
        );
        for volume in pve.volumes() {
            let has_owner = volume.vmid.is_some_and(|vmid| pve.guest(vmid).is_some());
            assert!(
                has_owner || volume.volid.contains(":import/") || volume.volid.contains(":backup/"),
                "{}",
                volume.volid
            );
        }
        Ok(())
    }

    /// The example for this image, with the names and namespaces of this test.
    fn manifests(&self, image: &str) -> Result<Vec<Value>> {
        let world = &self.0;
        let file = workspace::root().join("deploy/examples/proxmox-operator/fleet/fleet.yaml");
        let mut text = std::fs::read_to_string(file)?.replace("debian-12", &world.id(image));
        for set in SETS {
            text = text.replace(set, &world.id(set));
        }
        for namespace in ["default", "proxmox-operator"] {
            text = text.replace(&format!(": {namespace}"), &format!(": {}", world.ns.name()));
        }
        let text = text.replace("{name: pve}", &format!("{{name: {}}}", world.id("pve")));
        // The test must not meet the nightly round, at whatever time it runs.
        let mut objects = workspace::parse_yaml(&text.replace("0 3 * * *", NEVER))?;
        objects.iter_mut().for_each(|object| object["metadata"]["labels"]["test"] = world.ns.name().into());
        Ok(objects)
    }

    async fn edit_control_plane(&self, spec: Value) -> Result<()> {
        self.0.of(SET).edit(CONTROL_PLANE, spec).await?;
        self.wait_available().await
    }

    async fn wait_available(&self) -> Result<()> {
        for set in SETS {
            self.0.of(SET).ready(set, "Available").await?;
        }
        Ok(())
    }

    async fn wait_spread(&self) -> Result<()> {
        let is_spread = |set| {
            let members = self.members(set);
            NODES.iter().all(|node| members.iter().any(|guest| guest.node == *node))
        };
        within(PATIENCE, "a member of each set on each node", async || Ok(SETS.into_iter().all(is_spread)))
            .await?;
        self.wait_settled().await
    }

    async fn wait_running_without(&self, node: &str) -> Result<()> {
        let is_empty = || self.guests().iter().all(|guest| guest.node != node);
        within(PATIENCE, "the node to be empty", async || Ok(is_empty())).await?;
        self.wait_settled().await
    }

    /// Waits until every member runs under HA, and its status says where.
    async fn wait_settled(&self) -> Result<()> {
        for name in self.guests().iter().map(Guest::name) {
            let is_settled = |object: &Value| {
                let [guest] = &self.0.pve.guests_named(&name)[..] else { panic!("{name} is not one guest") };
                let status = &object["status"]["status"];
                status["node"] == guest.node && status["id"] == guest.vmid && status["state"] == "running"
            };
            let is_started =
                |guest: &Guest| guest.running() && self.0.pve.ha_state(guest.vmid) == Some("started");
            let is_up = || self.0.pve.guests_named(&name).iter().any(is_started);
            within(PATIENCE, "the member to run under HA", async || Ok(is_up())).await?;
            self.0.ns.wait_for(VM, &name, "its guest in its status", is_settled).await?;
        }
        self.wait_available().await
    }

    fn members(&self, set: &str) -> Vec<Guest> {
        (0..3).flat_map(|index| self.0.pve.guests_named(&self.0.id(&format!("{set}-{index}")))).collect()
    }

    fn guests(&self) -> Vec<Guest> {
        SETS.map(|set| self.members(set)).concat()
    }

    /// The ISO that the guest last booted with. Its files are not compressed.
    fn seed(&self, guest: &Guest) -> Result<String> {
        let drives = guest.boots.last().context("the guest has never run")?.values();
        let volid = drives.filter_map(|drive| drive.split(',').next()).find(|volid| volid.ends_with(".iso"));
        let file = self.0.pve.file(&guest.node, volid.context("the guest booted without an ISO")?);
        Ok(String::from_utf8_lossy(&file.context("the ISO is gone")?).into_owned())
    }

    fn backup_of(&self, guest: &Guest) -> Option<String> {
        let prefix = format!("nas:backup/vzdump-qemu-{}-", guest.vmid);
        self.0.pve.volumes().into_iter().map(|volume| volume.volid).find(|volid| volid.starts_with(&prefix))
    }

    #[track_caller]
    fn assert_data_is_kept(&self) {
        for guest in self.members(CONTROL_PLANE) {
            assert_eq!(self.0.pve.read_disk(guest.vmid, "scsi1"), Some(guest.name()));
        }
    }
}
