//! The kinds of `swift.openstack.org`.

mod common;
mod proxy;
mod ring;
mod storage;
mod swift;

use anyhow::Result;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use reconcile_core::{Object, crd};
use serde_json::json;

pub use self::common::{PodOptions, Reported, Tls, TopologyRef};
pub use self::proxy::{AuthMethod, SwiftProxy, SwiftProxySpec};
pub use self::ring::{SwiftRing, SwiftRingSpec};
pub use self::storage::{SwiftStorage, SwiftStorageSpec};
pub use self::swift::{Swift, SwiftSpec};

pub fn crds() -> Result<Vec<CustomResourceDefinition>> {
    Ok(vec![
        with_severity::<SwiftProxy>()?,
        with_severity::<SwiftRing>()?,
        with_severity::<Swift>()?,
        with_severity::<SwiftStorage>()?,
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
