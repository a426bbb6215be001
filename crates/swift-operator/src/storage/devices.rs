//! The device list, for those who build rings by hand.

use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, PersistentVolumeClaimSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use swift_ring::Device;

use super::shape::Shape;
use crate::quantity;

pub const CONFIG_MAP: &str = "swift-storage-devices";
const KEY: &str = "devices.csv";

/// One line of region, zone, host, device and weight for each of `claims`, which are in the order of the pods.
pub fn list<'a>(shape: &Shape, claims: impl Iterator<Item = Option<&'a PersistentVolumeClaim>>) -> ConfigMap {
    let lines = (0..).zip(claims).map(|(ordinal, claim)| {
        format!("1,1,{},{},{}\n", shape.host(ordinal), shape.device, weight(claim, shape.claim_spec()))
    });
    ConfigMap {
        metadata: ObjectMeta { name: Some(CONFIG_MAP.to_owned()), ..Default::default() },
        data: Some([(KEY.to_owned(), lines.collect())].into()),
        ..Default::default()
    }
}

pub fn listed(list: &ConfigMap) -> Vec<Device> {
    let lines = list.data.iter().filter_map(|data| data.get(KEY)).flat_map(|text| text.lines());
    let device = |line: &str| {
        let mut fields = line.split(',').skip(2).map(str::to_owned);
        Some(Device { host: fields.next()?, name: fields.next()?, ..Device::default() })
    };
    lines.filter_map(device).collect()
}

pub fn requested_bytes(claim: &PersistentVolumeClaimSpec) -> Option<f64> {
    quantity::parse(&claim.resources.as_ref()?.requests.as_ref()?.get("storage")?.0)
}

/// Whole gigabytes, but never 0, which would keep all data off the device.
pub fn weight(claim: Option<&PersistentVolumeClaim>, template: Option<&PersistentVolumeClaimSpec>) -> u64 {
    let capacity = || quantity::parse(&claim?.status.as_ref()?.capacity.as_ref()?.get("storage")?.0);
    let request = || requested_bytes(claim.and_then(|claim| claim.spec.as_ref()).or(template)?);
    ((capacity().or_else(request).unwrap_or_default() / 1e9) as u64).max(1)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn capacity_counts_before_the_request() {
        let asking = |size| json!({"resources": {"requests": {"storage": size}}});
        let bound = |size| json!({"spec": asking("1Gi"), "status": {"capacity": {"storage": size}}});
        for (claim, expected) in [
            (json!(null), 10),
            (json!({"spec": asking("20G"), "status": {"phase": "Pending"}}), 20),
            (bound("100Gi"), 107),
            (bound("500Mi"), 1),
        ] {
            let claim: Option<PersistentVolumeClaim> = from_value(claim).unwrap();
            assert_eq!(weight(claim.as_ref(), Some(&from_value(asking("10Gi")).unwrap())), expected);
        }
    }

    proptest::proptest! {
        #[test]
        fn a_device_is_read_whatever_comes_before(noise: String, host in "[a-z0-9.-]{1,30}", name in "[a-z0-9]{1,5}") {
            let data = [(KEY.to_owned(), format!("{noise}\n1,1,{host},{name},10\r\n"))];
            let last = listed(&ConfigMap { data: Some(data.into()), ..Default::default() }).pop().unwrap();
            assert_eq!((last.host, last.name), (host, name));
        }
    }
}
