//! Cloud-init settings as Proxmox options.

use anyhow::{Result, bail};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reconcile_core::{Object, Pass, SecretRef};

use super::wanted::{Password, Setting, UserData, Wanted, short_digest};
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

pub async fn read_user_data<K: Object>(
    pass: &mut Pass<K>,
    at: &str,
    config: Option<&CloudInit>,
) -> Result<Option<UserData>> {
    let Some(user_data) = config.and_then(|config| config.user_data.as_ref()) else { return Ok(None) };
    let from = &user_data.secret_key_ref;
    let field = &format!("{at}.userData.secretKeyRef");
    let secret = secrets::read(pass, SecretRef { namespace: None, name: &from.name, field }).await??;
    let Some(content) = as_cloud_init_reads(secret.bytes(&from.key)?) else {
        bail!(secret.invalid(format!(
            "must have user-data under the key {}, with a first line such as #cloud-config",
            from.key
        )));
    };
    Ok(Some(UserData::new(user_data.storage.clone(), content)))
}

/// cloud-init tells formats by how they begin, and silently skips anything else, even behind an editor's byte order mark.
/// Other systems read the same drive, so only text that looks like a cloud-config without its first line is refused.
fn as_cloud_init_reads(content: &[u8]) -> Option<&[u8]> {
    let content = content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content).trim_ascii_start();
    let keys = ["users:", "packages:", "runcmd:", "bootcmd:", "write_files:", "ssh_authorized_keys:"];
    let mut lines = content.split(|byte| *byte == b'\n');
    let has_key = lines.any(|line| keys.iter().any(|key| line.starts_with(key.as_bytes())));
    let lowercase = content[..content.len().min(20)].to_ascii_lowercase();
    let formats = ["#cloud-", "#!", "## template:", "content-type:", "mime-version:", "from "];
    let has_format = formats.iter().any(|start| lowercase.starts_with(start.as_bytes()));
    (!content.is_empty() && (has_format || !has_key)).then_some(content)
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
        self.needs_cloud_init_drive = config.user_data.is_none();
        if let Some(user_data) = &config.user_data {
            problems.id(&format!("{at}.userData.storage"), &user_data.storage);
            problems.require(config.custom.is_none(), format!("{at}.userData excludes custom; remove one"));
            problems.require(
                !self.is_template,
                format!(
                    "{at}.userData is for one guest; set it on the VirtualMachine or the VirtualMachineSet"
                ),
            );
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn user_data_is_taken_as_editors_save_it_and_refused_if_cloud_init_would_skip_it() {
        for (content, expected) in [
            ("#cloud-config\r\nusers: []\r\n", Some("#cloud-config\r\nusers: []\r\n")),
            ("\u{feff}\n#cloud-config\n", Some("#cloud-config\n")),
            ("#!/bin/sh\ncat <<E\nusers:\nE\n", Some("#!/bin/sh\ncat <<E\nusers:\nE\n")),
            ("{\"ignition\": {}}", Some("{\"ignition\": {}}")),
            ("hostname: a\nruncmd: []\n", None),
            ("# cloud-config\npackages: []\n", None),
            (" \n", None),
        ] {
            assert_eq!(as_cloud_init_reads(content.as_bytes()), expected.map(str::as_bytes), "{content:?}");
        }
    }
}
