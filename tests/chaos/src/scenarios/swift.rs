//! swift-operator. There is no node, so pods stay pending.

use serde_json::json;

use crate::scenario::Scenario;

/// Rings of no devices.
const RINGS: &str = "
apiVersion: v1
kind: ConfigMap
metadata: {name: swift-ring-files}
binaryData:
  account.ring.gz: &ring H4sIAAAAAAACAwsy9HNnYGRgYOCuVkpJLStWsoqOrQUAnYdKsBUAAAA=
  container.ring.gz: *ring
  object.ring.gz: *ring
";

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("swiftstorage", "swift-operator")
            .given(example!("swift-operator/swift-conf.yaml"))
            .given(RINGS)
            .create(example!("swift-operator/swiftstorage.yaml"))
            .until_reason("WaitingForPods")
            .change("configure", json!({"containerSharderEnabled": true, "defaultConfigOverwrite": null}))
            .reversible([json!({"containerSharderEnabled": true})])
            .reversible([json!({"nodeSelector": {"disk": "ssd"}}), json!({"nodeSelector": {"zone": "a"}})])
            .reversible([json!({"defaultConfigOverwrite": null})])
            .mistake(json!({"swiftConfSecret": "missing"}), "SecretNotFound")
            .secret("example-suffix"),
    ]
}
