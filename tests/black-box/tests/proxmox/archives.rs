//! Containers from a system archive, with the settings that kubemox lacks.

use anyhow::Result;
use proxmox_sim::{Options, SSH_KEY};
use serde_json::json;

use crate::world::{BOTH_RELEASES, World, assert_says, mount};

const ARCHIVE: &str = "local:vztmpl/debian-13-standard.tar.zst";

#[tokio::test]
async fn a_container_from_an_archive_has_every_setting_and_keeps_its_data() -> Result<()> {
    for version in BOTH_RELEASES {
        let world = World::new(Options { version, ..Options::default() }).await?;
        let (pve, operator) = (&world.pve, world.start_restless_operator().await?);
        pve.add_pool("shop");
        let template = json!({
            "name": null, "archive": ARCHIVE, "disk": [{"storage": "local-lvm", "size": 4}],
            "network": [{"bridge": "vmbr1", "ip": "192.0.2.7/24", "gateway": "192.0.2.1", "vlan": 30}],
            "dnsServers": ["192.0.2.53", "192.0.2.54"], "dnsDomain": "shop.example", "sshKeys": [SSH_KEY],
            "nesting": true, "mountPoints": [mount("/cache", 1), mount("/data", 2)],
        });
        let spec = json!({"template": template, "tags": ["web", "Blue"], "pool": "shop", "startOnBoot": true, "vmid": 300});
        world.create("web", spec).await?;
        assert_says(&world.not_ready("web", "TemplateNotFound").await?, ARCHIVE);
        pve.add_file("pve1", ARCHIVE);

        let before = world.running("web").await?;
        for (option, words) in [
            ("net0", "bridge=vmbr1,gw=192.0.2.1"),
            ("net0", "ip=192.0.2.7/24,tag=30"),
            ("nameserver", "192.0.2.53 192.0.2.54"),
            ("searchdomain", "shop.example"),
            ("features", "nesting=1"),
            ("mp1", "mp=/data"),
            ("tags", "blue;web"),
            ("onboot", "1"),
            ("unprivileged", "1"),
        ] {
            assert_says(&before.boots[0][option], words);
        }
        assert_eq!((before.ssh_keys(), pve.pool_of(300)), (vec![SSH_KEY.to_owned()], Some("shop".into())));
        world.wait_status("web", "IPAddress", json!("192.0.2.7")).await?;
        world.wait_at_rest(&operator).await?;
        assert_eq!(world.writes_after(0), ["POST lxc", "POST start"]);

        pve.set_option(300, "tags", "blue;by-hand;web");
        let template = json!({"nesting": false, "mountPoints": [mount("/data", 3)], "network": [{"ip": "dhcp", "vlan": 0}]});
        world.edit("web", json!({"template": template, "tags": ["web"], "startOnBoot": false})).await?;
        let after = world.running("web").await?;
        assert_eq!(
            (after.boots.len(), after.get("features"), after.get("tags")),
            (2, None, Some("by-hand;web"))
        );
        assert_eq!(after.get("mp1"), Some(before.config["mp1"].replace("size=2G", "size=3G").as_str()));
        assert_eq!(after.get("unused0").map(str::to_owned), before.property("mp0", "volume"));
        let network = ["hwaddr", "gw", "tag"].map(|key| after.property("net0", key));
        assert_eq!(network, [before.property("net0", "hwaddr"), None, None]);

        world.delete("web").await?;
        assert!(pve.volumes().iter().all(|it| it.vmid != Some(300)) && world.has_file(ARCHIVE));
    }
    Ok(())
}
