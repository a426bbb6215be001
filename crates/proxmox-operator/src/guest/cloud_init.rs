//! Cloud-init settings as Proxmox options.

use anyhow::Result;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reconcile_core::{Object, Pass, SecretRef};

use super::wanted::{Password, Setting, Wanted, short_digest};
use crate::api::{CloudInit, IpConfig, PasswordFrom};
use crate::problems::{Problems, given};
use crate::secrets;

/// `sshkeys` is encoded once more than other options, and only these characters may stay bare in it.
const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// `at` is the path of the cloud-init settings in the spec.
pub async fn read_password<K: Object>(
    pass: &mut Pass<K>,
    at: &str,
    config: Option<&CloudInit>,
) -> Result<Option<Password>> {
    let Some(config) = config else { return Ok(None) };
    let Some(from) = &config.password_from else { return Ok(given(&config.password).map(Password::inline)) };
    read_secret(pass, &format!("{at}.passwordFrom"), from).await
}

/// The value that `field` refers to. `None` if it is optional and missing.
pub async fn read_secret<K: Object>(
    pass: &mut Pass<K>,
    field: &str,
    from: &PasswordFrom,
) -> Result<Option<Password>> {
    let secret = secrets::read(pass, SecretRef { namespace: None, name: &from.name, field }).await?;
    let password = secret.and_then(|secret| {
        let version = secret.metadata().resource_version.as_deref().unwrap_or_default();
        let version = short_digest(&format!("{}/{}/{version}", from.name, from.key));
        Ok(Password { value: secret.line(&from.key)?.into(), version })
    });
    match password {
        Err(missing) if from.optional == Some(true) && missing.reason() != "InvalidSecret" => Ok(None),
        password => Ok(Some(password?)),
    }
}

impl Wanted {
    pub fn cloud_init(
        &mut self,
        at: &str,
        config: &CloudInit,
        password: Option<Password>,
        problems: &mut Problems,
    ) {
        self.needs_cloud_init_drive = true;
        self.set("ciuser", given(&config.user), None);
        self.settings.extend(password.map(|password| ("cipassword".to_owned(), Setting::Password(password))));
        self.set("ciupgrade", Some(u8::from(config.upgrade_packages)), Some("1"));
        self.name_service(at, &config.dns_servers, &config.dns_domain, problems);
        let keys =
            problems.ssh_keys(&format!("{at}.sshKeys"), config.ssh_keys.as_deref().unwrap_or_default());
        self.set("sshkeys", keys.map(|keys| utf8_percent_encode(&keys, ENCODED).to_string()), None);

        let addresses =
            config.ip_config.as_ref().map(|config| addresses(&format!("{at}.ipConfig"), config, problems));
        let snippets = config.custom.as_ref().map(|files| {
            let parts = [
                ("user", &files.user_data),
                ("meta", &files.meta_data),
                ("network", &files.network_data),
                ("vendor", &files.vendor_data),
            ];
            items(parts.map(|(part, file)| {
                let file = given(file).map(|file| problems.item(&format!("{at}.custom.{part}Data"), file));
                (
                    part,
                    file.map(|file| if file.contains(':') { file } else { format!("local:snippets/{file}") }),
                )
            }))
        });
        for (option, value) in [("ipconfig0", addresses), ("cicustom", snippets)] {
            self.settings.extend(
                value.filter(|value| !value.is_empty()).map(|value| (option.to_owned(), Setting::Raw(value))),
            );
        }
    }
}

fn addresses(at: &str, config: &IpConfig, problems: &mut Problems) -> String {
    let ip = given(&config.ip).map(|ip| match given(&config.cidr) {
        Some(length) if ip != "dhcp" && !ip.contains('/') => {
            format!("{ip}/{}", length.trim_start_matches('/'))
        }
        _ => ip.to_owned(),
    });
    items([
        ("ip", ip.map(|ip| problems.network(&format!("{at}.ip"), &ip, &["dhcp"]))),
        ("gw", given(&config.gateway).map(|gateway| problems.address(&format!("{at}.gateway"), gateway))),
        ("ip6", given(&config.ipv6).map(|ip| problems.network(&format!("{at}.ipv6"), ip, &["auto", "dhcp"]))),
        (
            "gw6",
            given(&config.gateway_ipv6)
                .map(|gateway| problems.address(&format!("{at}.gatewayIPv6"), gateway)),
        ),
    ])
}

fn items(items: [(&str, Option<String>); 4]) -> String {
    items
        .into_iter()
        .filter_map(|(key, value)| Some(format!("{key}={}", value?)))
        .collect::<Vec<_>>()
        .join(",")
}
