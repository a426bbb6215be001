//! The ProxmoxConnection kind.

use std::collections::BTreeMap;

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The address of a Proxmox VE cluster, and a login or an API token for it.
#[derive(CustomResource, Clone, Deserialize, KubeSchema, Serialize)]
#[kube(
    group = "proxmox.alperen.cloud",
    version = "v1alpha1",
    kind = "ProxmoxConnection",
    category = "proxmox",
    shortname = "pxc",
    status = "ProxmoxConnectionStatus",
    printcolumn(name = "Endpoint", type_ = "string", json_path = ".spec.endpoint"),
    printcolumn(name = "Version", type_ = "string", json_path = ".status.version"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[x_kube(validation = Rule::new(
    "has(self.username) ? has(self.password) != has(self.passwordFrom) && !has(self.tokenID) && !has(self.secret) \
     && !has(self.secretFrom) : has(self.tokenID) && has(self.secret) != has(self.secretFrom) && !has(self.password) \
     && !has(self.passwordFrom)"
).message("set either username with one of password and passwordFrom, or tokenID with one of secret and secretFrom"))]
#[serde(rename_all = "camelCase")]
pub struct ProxmoxConnectionSpec {
    /// Required. A host, `host:port` or URL. The defaults are HTTPS and port 8006. A URL that ends in `/api2/json` is
    /// used as it is.
    #[serde(default)]
    #[schemars(!default)]
    pub endpoint: String,
    /// Other nodes of the same cluster. When the node in use stops answering, calls move to the next one. This works
    /// only with an API token.
    #[schemars(length(max = 16))]
    pub fallback_endpoints: Option<Vec<String>>,
    /// The user to log in as, such as `kubernetes@pve`. The login must not need a second factor.
    pub username: Option<String>,
    /// The user's password. Prefer `passwordFrom`.
    pub password: Option<String>,
    /// The Secret that holds the user's password.
    pub password_from: Option<SecretKey>,
    /// The id of an API token, such as `kubernetes@pve!operator`.
    #[serde(rename = "tokenID")]
    pub token_id: Option<String>,
    /// The token's secret. Prefer `secretFrom`.
    pub secret: Option<String>,
    /// The Secret that holds the token's secret.
    pub secret_from: Option<SecretKey>,
    /// The certificate authorities to trust in place of the system's, as PEM. Normally this is the text of
    /// `/etc/pve/pve-root-ca.pem`.
    pub ca_bundle: Option<String>,
    /// Accepts any certificate. Prefer `caBundle`.
    #[serde(default)]
    pub insecure_skip_verify: bool,
    /// Nodes to keep free, such as for maintenance. No guest is created on them. Guests with `allowMigration` leave,
    /// and return when the node is taken off this list.
    pub drained_nodes: Option<Vec<String>>,
}

/// Shows nothing, since the spec may hold a password.
impl std::fmt::Debug for ProxmoxConnectionSpec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ProxmoxConnectionSpec").finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct SecretKey {
    /// The Secret's name.
    pub name: String,
    /// The Secret's namespace. Default: the operator's. A Secret elsewhere must have the annotation
    /// `reconcile-core/allow: ProxmoxConnection/<name>`.
    pub namespace: Option<String>,
    /// The key within the Secret.
    pub key: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProxmoxConnectionStatus {
    /// The version of Proxmox VE that last answered.
    pub version: Option<String>,
    /// The names of the cluster's guests by VMID, up to ten minutes old. While a node is off Proxmox does not list the
    /// names of its guests, and these keep a second guest of such a name from being created.
    pub guest_names: Option<BTreeMap<String, String>>,
    /// Never set; the Ready condition tells whether the connection works.
    pub connection_status: Option<String>,
}
