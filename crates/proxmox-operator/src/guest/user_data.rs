//! User-data as a NoCloud ISO, which is the one way to hand it to a guest through the API.
//!
//! The ISO takes the place of Proxmox's cloud-init drive, so it also carries what that drive would have: the host name,
//! the addresses and the user, all read from the guest's options.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Cursor;

use anyhow::{Context, Result};
use hadris_iso::read::PathSeparator;
use hadris_iso::write::options::{CreationFeatures, IsoFormatOptions};
use hadris_iso::write::{InputEntry, InputTree, IsoImageWriter};
use percent_encoding::percent_decode_str;
use reconcile_core::digest;
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::wanted::{Setting, Wanted};
use crate::pve::{Config, Guest, Properties, Vmid, is_drive};

const FILE_PREFIX: &str = "cidata-";

/// The files of one guest's ISO.
#[derive(Clone)]
pub struct Iso {
    pub storage: String,
    /// It changes with the content, so a file that a guest may be reading is never overwritten.
    pub file_name: String,
    files: BTreeMap<&'static str, Vec<u8>>,
}

impl Iso {
    /// `None` if the spec has no user-data.
    ///
    /// cloud-init sets a guest up anew when its instance id changes. The id is a digest of the files, so their form
    /// must not change from release to release.
    pub fn of(wanted: &Wanted, guest: &Guest) -> Option<Self> {
        let user_data = wanted.user_data.as_ref()?;
        let config = &guest.config;
        let vendor_data = format!("#cloud-config\n{}\n", vendor_data(wanted, config));
        let mut files = BTreeMap::from([
            ("user-data", user_data.content.expose_secret().to_vec()),
            ("vendor-data", vendor_data.into_bytes()),
            ("network-config", network_config(config).to_string().into_bytes()),
        ]);
        // The guest's random UUID keeps the digest, which events show, from giving a short secret away.
        let salt = config.get("smbios1").unwrap_or_default().as_bytes();
        let parts: String = files.values().map(Vec::as_slice).chain([salt]).map(digest).collect();
        let id = digest(parts)[..12].to_owned();
        let meta_data = json!({"instance-id": id, "local-hostname": wanted.name});
        files.insert("meta-data", meta_data.to_string().into_bytes());
        let file_name = format!("{FILE_PREFIX}{}-{id}.iso", guest.at.vmid);
        Some(Self { storage: user_data.storage.clone(), file_name, files })
    }

    pub fn volume(&self) -> String {
        format!("{}:iso/{}", self.storage, self.file_name)
    }

    pub fn build(&self) -> Result<Vec<u8>> {
        let entries = self.files.iter().map(|(name, content)| InputEntry::file(*name, content.clone()));
        let tree = InputTree::new(PathSeparator::ForwardSlash, entries.collect());
        let options = IsoFormatOptions {
            volume_name: "CIDATA".to_owned(),
            system_id: None,
            volume_set_id: None,
            publisher_id: None,
            preparer_id: None,
            application_id: None,
            sector_size: 2048,
            path_separator: PathSeparator::ForwardSlash,
            features: CreationFeatures::extensions(),
            strict_charset: false,
        };
        let image = IsoImageWriter::create(Cursor::new(Vec::new()), tree, options);
        Ok(image.context("Building the ISO for the user-data")?.into_inner())
    }
}

/// Shows none of the files, which are secret.
impl fmt::Debug for Iso {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.volume())
    }
}

/// The guest that a volume holds the user-data of, if it is such an ISO.
pub fn owner_of_iso(volume: &str) -> Option<Vmid> {
    let name = volume.rsplit_once('/')?.1.strip_prefix(FILE_PREFIX)?.strip_suffix(".iso")?;
    let (vmid, id) = name.split_once('-')?;
    vmid.parse().ok().filter(|_| id.len() == 12)
}

/// Such ISOs in a guest's drives, by slot. A clone or a restored copy starts with that of its original.
pub fn attached_isos(config: &Config) -> BTreeMap<String, String> {
    let drives = config.options().filter(|(option, _)| is_drive(option));
    let volumes = drives
        .filter_map(|(slot, drive)| Some((slot.to_owned(), Properties::parse(drive).volume()?.to_owned())));
    volumes.filter(|(_, volume)| owner_of_iso(volume).is_some()).collect()
}

/// cloud-init applies this first, so the user-data overrides any key of it.
fn vendor_data(wanted: &Wanted, config: &Config) -> Value {
    let mut data = BTreeMap::from([
        ("fqdn", json!(fqdn(&wanted.name, config))),
        ("manage_etc_hosts", json!(true)),
        ("package_upgrade", json!(config.get("ciupgrade") != Some("0"))),
    ]);
    if let Some(user) = config.get("ciuser") {
        data.insert("user", json!({"name": user}));
        data.extend((user == "root").then_some(("disable_root", json!(false))));
    }
    if let Some(Setting::Password(password)) = wanted.settings.get("cipassword") {
        data.insert("password", json!(password.value.expose_secret()));
        data.insert("chpasswd", json!({"expire": false}));
    }
    if let Some(keys) = config.get("sshkeys") {
        let keys = percent_decode_str(keys).decode_utf8_lossy();
        data.insert("ssh_authorized_keys", json!(Vec::from_iter(keys.lines().filter(|key| !key.is_empty()))));
    }
    json!(data)
}

fn fqdn(name: &str, config: &Config) -> String {
    match config.get("searchdomain").and_then(|domains| domains.split_whitespace().next()) {
        Some(domain) if !name.contains('.') => format!("{name}.{domain}"),
        _ => name.to_owned(),
    }
}

/// In cloud-init's version 1. A first device without settings uses DHCP.
fn network_config(config: &Config) -> Value {
    let mut entries = Vec::new();
    for index in 0..32 {
        let Some(device) = config.properties(&format!("net{index}")) else { continue };
        let Some((_, mac)) = device.model_and_mac() else { continue };
        let Some(addresses) = config.get(&format!("ipconfig{index}")).or((index == 0).then_some("ip=dhcp"))
        else {
            continue;
        };
        entries.push(json!({
            "mac_address": mac.to_lowercase(),
            "name": format!("eth{index}"),
            "subnets": subnets(&Properties::parse(addresses)),
            "type": "physical",
        }));
    }
    let words = |option| Vec::from_iter(config.get(option).unwrap_or_default().split_whitespace());
    if config.get("nameserver").or(config.get("searchdomain")).is_some() {
        entries.push(
            json!({"address": words("nameserver"), "search": words("searchdomain"), "type": "nameserver"}),
        );
    }
    json!({"config": entries, "version": 1})
}

fn subnets(addresses: &Properties) -> Vec<Value> {
    let subnet = |address: &str, gateway: &str, dhcp: &str, fixed: &str| {
        Some(match (addresses.get(address)?, addresses.get(gateway)) {
            ("dhcp", _) => json!({"type": dhcp}),
            ("auto", _) => json!({"type": "ipv6_slaac"}),
            (address, None) => json!({"address": address, "type": fixed}),
            (address, Some(gateway)) => json!({"address": address, "gateway": gateway, "type": fixed}),
        })
    };
    [subnet("ip", "gw", "dhcp4", "static"), subnet("ip6", "gw6", "dhcp6", "static6")]
        .into_iter()
        .flatten()
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;
    use crate::guest::wanted::{Password, UserData};
    use crate::pve::GuestKind;

    fn iso(user_data: &str, patch: Value) -> Iso {
        let mut config = json!({
            "smbios1": "uuid=1", "ciuser": "ops", "sshkeys": "ssh-ed25519%20A%0Assh-rsa%20B%0A", "searchdomain": "lan",
            "net0": "virtio=02:00:00:00:00:AA,bridge=a", "ipconfig0": "ip=192.0.2.7/24,gw=192.0.2.1,ip6=auto",
            "net1": "virtio=02:00:00:00:00:BB,bridge=b", "nameserver": "192.0.2.2 192.0.2.3",
        });
        json_patch::merge(&mut config, &patch);
        let at = from_value(json!({"type": "qemu", "node": "n", "vmid": 105})).unwrap();
        let guest = Guest { at, config: from_value(config).unwrap(), power: Default::default() };
        let mut wanted = Wanted::new(GuestKind::VirtualMachine, "web".into(), "n".into());
        wanted.settings.insert("cipassword".into(), Setting::Password(Password::inline("a\"\nb: c")));
        wanted.user_data = Some(UserData::new("nas".into(), user_data.as_bytes()));
        Iso::of(&wanted, &guest).unwrap()
    }

    #[test]
    fn the_files_keep_their_form() {
        let iso = iso("#!/bin/sh\n", json!({}));
        let text = |name: &str| String::from_utf8(iso.files[name].clone()).unwrap();
        assert_eq!(text("user-data"), "#!/bin/sh\n");
        assert_eq!(
            text("vendor-data"),
            concat!(
                "#cloud-config\n",
                r#"{"chpasswd":{"expire":false},"fqdn":"web.lan","manage_etc_hosts":true,"package_upgrade":true,"#,
                r#""password":"a\"\nb: c","ssh_authorized_keys":["ssh-ed25519 A","ssh-rsa B"],"user":{"name":"ops"}}"#,
                "\n"
            )
        );
        assert_eq!(
            text("network-config"),
            concat!(
                r#"{"config":[{"mac_address":"02:00:00:00:00:aa","name":"eth0","subnets":[{"address":"192.0.2.7/24","#,
                r#""gateway":"192.0.2.1","type":"static"},{"type":"ipv6_slaac"}],"type":"physical"},"#,
                r#"{"address":["192.0.2.2","192.0.2.3"],"search":["lan"],"type":"nameserver"}],"version":1}"#
            )
        );
        assert_eq!(text("meta-data"), r#"{"instance-id":"15376e4ca19e","local-hostname":"web"}"#);
        assert_eq!(owner_of_iso(&iso.volume()), Some(105));
    }

    #[test]
    fn the_name_changes_with_what_the_guest_reads_and_with_nothing_else() {
        let first = iso("a", json!({})).file_name;
        for (user_data, patch, is_same) in [
            (
                "a",
                json!({"cores": 4, "ide2": "none,media=cdrom", "net0": "e1000=02:00:00:00:00:AA,tag=5"}),
                true,
            ),
            ("b", json!({}), false),
            ("a", json!({"ipconfig0": null}), false),
            ("a", json!({"smbios1": "uuid=2"}), false),
        ] {
            assert_eq!(iso(user_data, patch.clone()).file_name == first, is_same, "{patch}");
        }
    }

    #[test]
    fn the_image_has_the_label_and_holds_the_largest_secret_whole() {
        for length in [1, 2048, 1 << 20] {
            let image = iso(&"é".repeat(length), json!({})).build().unwrap();
            assert_eq!(&image[0x8001..0x8006], b"CD001");
            assert_eq!(&image[0x8028..0x802f], b"CIDATA ");
            assert_eq!(image.len() % 2048, 0);
            assert!(String::from_utf8_lossy(&image).contains(&"é".repeat(length)));
        }
    }
}
