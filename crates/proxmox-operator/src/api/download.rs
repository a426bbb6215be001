//! The StorageDownloadURL kind.

use kube::{CustomResource, KubeSchema};
use reconcile_core::ReportedStatus;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ConnectionRef;

/// A file that a Proxmox node downloads to one of its storages.
#[derive(CustomResource, Clone, Debug, Deserialize, KubeSchema, Serialize)]
#[kube(
    group = "proxmox.alperen.cloud",
    version = "v1alpha1",
    kind = "StorageDownloadURL",
    category = "proxmox",
    plural = "storagedownloadurls",
    shortname = "sdu",
    status = "StorageDownloadURLStatus",
    printcolumn(name = "Node", type_ = "string", json_path = ".spec.node"),
    printcolumn(name = "File", type_ = "string", json_path = ".spec.filename"),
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
#[x_kube(validation = Rule::new("!has(oldSelf.connectionRef) || has(self.connectionRef)")
    .message("connectionRef cannot be removed once it is set"))]
#[serde(rename_all = "camelCase")]
pub struct StorageDownloadURLSpec {
    /// The Proxmox cluster. Without it, the operator's PROXMOX_* variables are used.
    pub connection_ref: Option<ConnectionRef>,
    #[serde(flatten)]
    pub download: Download,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Download {
    /// Required. Where to download from. It is used only while the file is missing.
    #[serde(default)]
    #[schemars(!default)]
    pub url: String,
    /// Required. The node that downloads the file.
    #[serde(default)]
    #[schemars(!default)]
    pub node: String,
    /// A storage that holds files of this content type.
    #[serde(default = "local")]
    pub storage: String,
    /// Required. The file's content type: `iso`, `vztmpl` or `import`.
    #[serde(default)]
    #[schemars(!default)]
    #[schemars(pattern(r"^(iso|vztmpl|import)$"))]
    pub content: String,
    /// Required. The file's name, with an extension that suits the content type.
    #[serde(default)]
    #[schemars(!default)]
    pub filename: String,
    /// The download's checksum, in hex.
    pub checksum: Option<String>,
    /// The checksum's algorithm: `md5`, `sha1`, `sha224`, `sha256`, `sha384` or `sha512`.
    pub checksum_algorithm: Option<String>,
    /// Unpacks the download: `gz`, `lzo`, `zst` or `bz2`.
    pub compression: Option<String>,
    /// Checks the server's certificate. Default: true.
    pub verify_certificate: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
pub struct StorageDownloadURLStatus {
    /// `Completed` while the file is there.
    pub status: Option<String>,
    /// The operator's record of the file. It is a copy of the annotation `proxmox.alperen.cloud/state`, which `kubectl
    /// replace` drops.
    pub record: Option<String>,
    #[serde(flatten, skip_serializing)]
    #[schemars(skip)]
    pub reported: ReportedStatus,
}

impl Download {
    /// Proxmox drops any directory, and replaces the characters that it does not allow.
    pub fn stored_name(&self) -> String {
        let name = self.filename.rsplit(['/', '\\']).next().unwrap_or_default();
        name.replace(|c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c), "_")
    }

    pub fn volume(&self) -> String {
        format!("{}:{}/{}", self.storage, self.content, self.stored_name())
    }
}

impl StorageDownloadURL {
    pub fn is_completed(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.status.as_deref() == Some("Completed"))
    }
}

fn local() -> String {
    "local".to_owned()
}
