//! The SwiftProxy kind.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ResourceRequirements, SessionAffinityConfig};
use kube::{CustomResource, KubeSchema};
use reconcile_core::embedded_schema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::common::{PodOptions, TopologyRef, defaults, memcached, one, ring_files};

/// The proxies of an OpenStack Swift installation, which serve the Swift and S3 APIs.
#[derive(CustomResource, Clone, Debug, Deserialize, KubeSchema, Serialize)]
#[kube(
    group = "swift.openstack.org",
    version = "v1beta1",
    kind = "SwiftProxy",
    category = "openstack-swift",
    plural = "swiftproxies",
    namespaced,
    status = "SwiftProxyStatus",
    printcolumn(name = "Endpoint", type_ = "string", json_path = ".status.endpoints.public"),
    printcolumn(name = "Status", type_ = "string", json_path = ".status.conditions[0].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[0].reason"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.conditions[0].message"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct SwiftProxySpec {
    /// The number of pods.
    #[serde(default = "one")]
    #[schemars(range(min = 0))]
    pub replicas: i32,
    /// The image of the proxy server. Empty means the operator's default.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub container_image_proxy: String,
    /// How clients prove who they are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub auth: Option<Auth>,
    /// With Keystone, the Secret that holds the service user's password.
    #[serde(default = "osp_secret")]
    pub secret: String,
    /// With Keystone, where in that Secret the password is.
    #[serde(default = "defaults::<PasswordSelectors>")]
    pub password_selectors: PasswordSelectors,
    /// With Keystone, the service user, in the project `service` of the default domain.
    #[serde(default = "swift")]
    pub service_user: String,
    /// How many seconds a connection may stay idle.
    #[serde(default = "a_minute")]
    #[schemars(range(min = 1))]
    pub api_timeout: i64,
    /// The name of a `Memcached` resource or, if there is none, of a Service with memcached on port 11211.
    #[serde(default = "memcached")]
    pub memcached_instance: String,
    /// The Secret whose key `swift.conf` holds the hash values. Default: the one in use, or else `swift-conf`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub swift_conf_secret: String,
    /// The ConfigMaps that hold the rings. All their keys appear in /etc/swift.
    #[serde(default = "ring_files")]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    #[x_kube(validation = Rule::new("size(self) > 0").message("must name at least one ConfigMap"))]
    pub ring_config_maps: Vec<String>,
    /// Config files to replace, by name. Put your own options into `01-proxy-server.conf`. You can also replace
    /// `00-proxy-server.conf`, `keymaster.conf` and `haproxy.cfg`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub default_config_overwrite: BTreeMap<String, String>,
    /// Encrypts new objects, with the key of `encryptionSecret` or the Barbican key that is in use.
    #[serde(default)]
    pub encryption_enabled: bool,
    /// A Secret whose key `rootSecret` holds at least 32 random bytes in base64. The value can never change.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub encryption_secret: String,
    /// Further Secrets of the same form as `encryptionSecret`. New objects are encrypted with the last one, and the
    /// earlier keys go on decrypting.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub encryption_rotation_secrets: Vec<String>,
    /// The other namespaces that may have SwiftUsers and SwiftBuckets in this store, and each one's quota.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub tenants: Vec<Tenant>,
    /// Domains under which S3 clients can name a bucket as a host. With `s3.example.com`, the bucket `photos` is at
    /// `photos.s3.example.com`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bucket_domains: Vec<String>,
    /// The certificates that the proxies present, and the authorities that they trust.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls: Option<ProxyTls>,
    /// Changes to the proxies' Services.
    #[serde(default, rename = "override", skip_serializing_if = "Option::is_none")]
    pub overrides: Option<Overrides>,
    /// The requests and limits of the proxy server's container, and of HAProxy's. Default: requests of `50m` and
    /// `128Mi`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "embedded_schema::<ResourceRequirements>")]
    pub resources: Option<ResourceRequirements>,
    /// The labels of the Nodes that may run the pods.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub node_selector: BTreeMap<String, String>,
    #[serde(flatten)]
    pub pod_options: PodOptions,
    /// Not supported, and reported in status. While it is set, existing pods keep their affinity and spread
    /// constraints.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topology_ref: Option<TopologyRef>,
    /// Not supported, and reported in status. While it is set, existing pods keep their networks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub network_attachments: Vec<String>,
    /// Not supported, and reported in status. While it is true, pods that the Go operator made are left as they are.
    #[serde(default)]
    pub ceilometer_enabled: bool,
    /// Has no effect. The Go operator used it with `ceilometerEnabled`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub notifications_bus: Option<NotificationsBus>,
    /// Has no effect. The Go operator used it with `ceilometerEnabled`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub rabbit_mq_cluster_name: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct Tenant {
    /// A namespace, or `*` for every namespace that is not listed.
    pub namespace: String,
    /// The most that the namespace's buckets may hold together, such as `100Gi`. Default: no limit.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub quota: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Auth {
    /// How users log in. If omitted, the method in use stays. A new proxy uses TempAuth, unless it finds a Keystone
    /// URL, an application credential, the KeystoneAPI `keystone` or a password in `secret`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub method: Option<AuthMethod>,
    /// For TempAuth, a Secret that maps each `<account>.<user>` to its key. Empty means a generated one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub users_secret: String,
    /// The URL of Keystone, without `/v3`. Empty means that of the KeystoneAPI `keystone`, or the one in use.
    #[serde(default, rename = "keystoneURL", skip_serializing_if = "String::is_empty")]
    pub keystone_url: String,
    /// With Keystone, a Secret whose keys `AC_ID` and `AC_SECRET` replace the service user's password.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub application_credential_secret: String,
}

impl Auth {
    pub fn names_keystone(&self) -> bool {
        !self.keystone_url.is_empty() || !self.application_credential_secret.is_empty()
    }
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub enum AuthMethod {
    TempAuth,
    Keystone,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct PasswordSelectors {
    /// The key of the service user's password.
    #[serde(default = "swift_password")]
    pub service: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProxyTls {
    /// The certificate of each endpoint.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api: Option<EndpointCertificates>,
    /// A Secret whose key `tls-ca-bundle.pem` replaces the pods' CA bundle.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub ca_bundle_secret_name: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct EndpointCertificates {
    /// The certificate of the Service `swift-public`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub public: Option<Certificate>,
    /// The certificate of the Service `swift-internal`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub internal: Option<Certificate>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Certificate {
    /// A Secret with the keys `tls.crt` and `tls.key`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub secret_name: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct Overrides {
    /// For each of the endpoints `public` and `internal`, changes to its Service.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub service: BTreeMap<String, ServiceOverride>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
pub struct ServiceOverride {
    /// The address that clients use, such as that of an Ingress. It appears in status and in the Secrets of SwiftUsers.
    #[serde(default, rename = "endpointURL", skip_serializing_if = "String::is_empty")]
    pub endpoint_url: String,
    /// Added to the Service's metadata.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metadata: Option<ServiceMetadata>,
    /// Added to the Service's spec.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spec: Option<ServiceFields>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
pub struct ServiceMetadata {
    /// Annotations for the Service.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    /// Labels for the Service.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
}

/// It serialises as a part of a Service's spec.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ServiceFields {
    /// The type of the Service, such as `LoadBalancer`.
    #[serde(default, rename = "type", skip_serializing_if = "String::is_empty")]
    kind: String,
    /// As in a Kubernetes Service.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    external_name: String,
    /// As in a Kubernetes Service.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    external_traffic_policy: String,
    /// As in a Kubernetes Service.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    internal_traffic_policy: String,
    /// As in a Kubernetes Service.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    ip_family_policy: String,
    /// As in a Kubernetes Service.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    load_balancer_class: String,
    /// As in a Kubernetes Service.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    load_balancer_source_ranges: Vec<String>,
    /// As in a Kubernetes Service.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    session_affinity: String,
    /// As in a Kubernetes Service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "embedded_schema::<SessionAffinityConfig>")]
    session_affinity_config: Option<SessionAffinityConfig>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct NotificationsBus {
    /// The name of a RabbitMQ cluster.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub cluster: String,
    /// A user of that cluster.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub user: String,
    /// A virtual host of that cluster.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub vhost: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SwiftProxyStatus {
    /// The number of pods that are ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ready_count: Option<i32>,
    /// The URLs of the endpoints `public` and `internal`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub endpoints: BTreeMap<String, String>,
    /// With TempAuth, the Secret that holds the users and their keys.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub users_secret: String,
    /// Under `input`, a digest of the config files and certificates that the pods start with.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub hash: BTreeMap<String, String>,
    /// The Secret with the application credential that is in use.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub application_credential_secret: String,
    /// The pods' addresses on each network, as the Go operator last saw them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub network_attachments: BTreeMap<String, Vec<String>>,
    /// The Topology that the Go operator last applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_applied_topology: Option<TopologyRef>,
    /// The Secret from which the Go operator last took RabbitMQ's address.
    #[serde(default, rename = "transportURLSecret", skip_serializing_if = "String::is_empty")]
    pub transport_url_secret: String,
    #[serde(flatten, skip_serializing)]
    #[schemars(skip)]
    pub reported: reconcile_core::ReportedStatus,
}

fn osp_secret() -> String {
    "osp-secret".to_owned()
}

fn swift() -> String {
    "swift".to_owned()
}

fn swift_password() -> String {
    "SwiftPassword".to_owned()
}

fn a_minute() -> i64 {
    60
}
