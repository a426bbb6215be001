//! The kinds of `swift.openstack.org`.

mod bucket;
mod common;
mod proxy;
mod ring;
mod storage;
mod swift;
mod user;

use anyhow::Result;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use reconcile_core::{Object, crd};
use serde_json::json;

pub use self::bucket::{DeletionPolicy, GrantedAccess, SwiftBucket};
pub use self::common::{PodOptions, Tls, TopologyRef};
pub use self::proxy::{AuthMethod, SwiftProxy, SwiftProxySpec, Tenant};
pub use self::ring::{SwiftRing, SwiftRingSpec};
pub use self::storage::{SwiftStorage, SwiftStorageSpec};
pub use self::swift::{Swift, SwiftSpec};
pub use self::user::{Role, SwiftUser, SwiftUserSpec, UserKey};

pub fn crds() -> Result<Vec<CustomResourceDefinition>> {
    Ok(vec![
        with_severity::<SwiftBucket>()?,
        with_severity::<SwiftProxy>()?,
        with_severity::<SwiftRing>()?,
        with_severity::<Swift>()?,
        with_severity::<SwiftStorage>()?,
        with_severity::<SwiftUser>()?,
    ])
}

/// The conditions of this API group have one field more than the runtime's.
fn with_severity<K: Object + kube::CustomResourceExt>() -> Result<CustomResourceDefinition> {
    let mut crd = serde_json::to_value(crd::<K>()?)?;
    let status = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"];
    status["properties"]["conditions"]["items"]["properties"]["severity"] =
        json!({"type": "string", "description": "Error, Warning or Info, while the status is False."});
    Ok(serde_json::from_value(crd)?)
}
