//! swift-operator. There is no node, so pods stay pending unless a scenario plays their part.

use anyhow::Result;
use harness::{EMPTY_RINGS, SwiftPods};
use serde_json::json;

use crate::scenario::Scenario;
use crate::world::World;

const DISKS_AND_RINGS: &str = "
apiVersion: swift.openstack.org/v1beta1
kind: SwiftStorage
metadata: {name: disks}
spec: {replicas: 2}
---
apiVersion: swift.openstack.org/v1beta1
kind: SwiftRing
metadata: {name: rings}
spec: {ringReplicas: 1, partPower: 4, minPartHours: 0}
";

const PROXY: &str = "
apiVersion: swift.openstack.org/v1beta1
kind: SwiftProxy
metadata: {name: proxy}
spec: {replicas: 0}
";

const PROXY_INPUTS: &str = "
apiVersion: v1
kind: Service
metadata: {name: memcached}
spec: {clusterIP: None}
---
apiVersion: v1
kind: Secret
metadata: {name: team}
stringData: {team.ann: planted-user-key}
";

/// Its parts have scenarios of their own, so here they get no further than waiting for rings.
const STORE: &str = "
apiVersion: swift.openstack.org/v1beta1
kind: Swift
metadata: {name: swift}
spec: {swiftStorage: {replicas: 0}, swiftProxy: {replicas: 0}}
";

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("swiftstorage", "swift-operator")
            .given(example!("swift-operator/swift-conf.yaml"))
            .given(EMPTY_RINGS)
            .create(example!("swift-operator/swiftstorage.yaml"))
            .until_reason("WaitingForPods")
            .change("configure", json!({"containerSharderEnabled": true, "defaultConfigOverwrite": null}))
            .reversible([json!({"containerSharderEnabled": true})])
            .reversible([json!({"nodeSelector": {"disk": "ssd"}}), json!({"nodeSelector": {"zone": "a"}})])
            .reversible([json!({"defaultConfigOverwrite": null})])
            .mistake(json!({"swiftConfSecret": "missing"}), "SecretNotFound")
            .secret("example-suffix"),
        Scenario::new("swiftring", "swift-operator")
            .given(example!("swift-operator/swift-conf.yaml"))
            .create(DISKS_AND_RINGS)
            .meanwhile(play_pods)
            .change("shrink", json!({"replicas": 1}))
            .deferred()
            .irreversible()
            .ignoring(".ring.gz.header.swift-operator.times")
            .ignoring("volume.kubernetes.io")
            .leaving("configmaps/swift-ring-files")
            .leaving("persistentvolumeclaims/"),
        Scenario::new("swiftproxy", "swift-operator")
            .given(example!("swift-operator/swift-conf.yaml"))
            .given(EMPTY_RINGS)
            .given(PROXY_INPUTS)
            .create(PROXY)
            .change("users", json!({"auth": {"usersSecret": "team"}}))
            .reversible([json!({"apiTimeout": 5})])
            .reversible([json!({"override": {"service": {"public": {"metadata": {"labels": {"a": "b"}}}}}})])
            .mistake(json!({"encryptionEnabled": true}), "EncryptionKeyMissing")
            .ignoring("secrets/proxy-users.data")
            .ignoring("secrets/proxy-config.data")
            .ignoring("secrets/proxy-access.data")
            .ignoring("secrets/proxy-signing-key.data")
            .leaving("secrets/proxy-signing-key")
            .leaving("secrets/proxy-users")
            .secret("planted-user-key"),
        Scenario::new("swift", "swift-operator")
            .create(STORE)
            .until_reason("PartStalled")
            .reversible([json!({"swiftProxy": {"apiTimeout": 5}})])
            .reversible([json!({"nodeSelector": {"disk": "ssd"}}), json!({"nodeSelector": {"zone": "a"}})])
            .ignoring("secrets/swift-conf.data")
            .leaving("secrets/swift-conf"),
    ]
}

async fn play_pods(world: &World) -> Result<()> {
    world.swift_pods.get_or_init(|| SwiftPods::new(&world.ns)).play().await
}
