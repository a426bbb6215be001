//! Cloud-init settings, for virtual machines and their templates.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::yes;

#[derive(Clone, Debug, Deserialize, KubeSchema, Serialize)]
#[x_kube(validation = Rule::new("!(has(self.password) && has(self.passwordFrom))")
    .message("set either password or passwordFrom"))]
#[serde(rename_all = "camelCase")]
pub struct CloudInit {
    /// The user to create in place of the image's default one.
    pub user: Option<String>,
    /// That user's password. Prefer `sshKeys` or `passwordFrom`.
    pub password: Option<String>,
    /// The Secret that holds that user's password. It is in the operator's namespace, or in this object's if it has
    /// one.
    pub password_from: Option<PasswordFrom>,
    /// That user's public SSH keys.
    pub ssh_keys: Option<Vec<String>>,
    /// The DNS search domain.
    pub dns_domain: Option<String>,
    /// The addresses of the DNS servers.
    pub dns_servers: Option<Vec<String>>,
    /// Upgrades the packages at the first boot.
    #[serde(default = "yes")]
    pub upgrade_packages: bool,
    /// The addresses of the first network device.
    pub ip_config: Option<IpConfig>,
    /// Snippets that replace the files that Proxmox generates. Each is a name in `local:snippets/` or a volume id, and
    /// must already be on the node.
    pub custom: Option<Snippets>,
    /// User-data from a Secret, which reaches the guest on an ISO in place of Proxmox's cloud-init drive. The other
    /// fields here still apply, but for `custom`. Not for a VirtualMachineTemplate.
    pub user_data: Option<UserData>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UserData {
    /// The Secret that holds the user-data. It is in the operator's namespace, or in this object's if it has one.
    pub secret_key_ref: UserDataKey,
    /// A storage for ISO images. HA needs a shared one.
    pub storage: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct UserDataKey {
    /// The Secret's name.
    pub name: String,
    /// The key within the Secret.
    pub key: String,
}

impl Default for CloudInit {
    fn default() -> Self {
        Self {
            user: None,
            password: None,
            password_from: None,
            ssh_keys: None,
            dns_domain: None,
            dns_servers: None,
            upgrade_packages: yes(),
            ip_config: None,
            custom: None,
            user_data: None,
        }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct PasswordFrom {
    /// The Secret's name.
    #[serde(default)]
    pub name: String,
    /// The key within the Secret.
    pub key: String,
    /// If true, a missing Secret or key leaves the value unset. Otherwise the object waits for it.
    pub optional: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
pub struct IpConfig {
    /// `dhcp` or an IPv4 address.
    pub ip: Option<String>,
    /// The prefix length of `ip`, unless `ip` has one.
    pub cidr: Option<String>,
    /// The IPv4 gateway.
    pub gateway: Option<String>,
    /// `auto`, `dhcp` or an IPv6 address with its prefix length.
    pub ipv6: Option<String>,
    /// The IPv6 gateway.
    #[serde(rename = "gatewayIPv6")]
    pub gateway_ipv6: Option<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Snippets {
    /// The snippet with the user data.
    pub user_data: Option<String>,
    /// The snippet with the instance's metadata.
    pub meta_data: Option<String>,
    /// The snippet with the network configuration.
    pub network_data: Option<String>,
    /// The snippet with the vendor data.
    pub vendor_data: Option<String>,
}
