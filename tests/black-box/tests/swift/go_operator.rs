//! Installations as the Go operator leaves them, with fewer containers and made-up file contents.

use super::*;

pub struct Installation {
    /// Whether the pod, the labels and the claims are those of 2023.
    pub early: bool,
    pub claim: &'static str,
    pub device: &'static str,
}

pub const EARLY: Installation = Installation { early: true, claim: "srv", device: "d1" };
pub const CURRENT: Installation = Installation { early: false, claim: "swift", device: "pv" };
pub const MIXED: Installation = Installation { early: false, claim: "srv", device: "d1" };

pub const NETWORKS: &str = "k8s.v1.cni.cncf.io/networks";

impl Installation {
    pub fn labels(&self) -> Value {
        if self.early {
            json!({"app.kubernetes.io/name": KIND})
        } else {
            json!({"service": "swift", "component": NAME})
        }
    }

    /// Makes it with one ready pod, and returns the StatefulSet. The early fields are absent, as after pruning.
    pub async fn create(&self, ns: &Namespace) -> Result<Value> {
        let mut spec = json!({"replicas": 1, "storageRequest": "10G", "storageClass": ""});
        for role in ["Account", "Container", "Object", "Proxy"] {
            spec[format!("containerImage{role}")] = json!("swift:1");
        }
        let mut object = storage(spec);
        if !self.early {
            object["metadata"]["finalizers"] = json!(["openstack.org/swiftstorage"]);
            object["spec"]["topologyRef"] = json!({"name": "spread"});
            object["spec"]["networkAttachments"] = json!(["storage"]);
            object["spec"]["defaultConfigOverwrite"] = json!({"rsyncd.conf": "the user's"});
        }
        let owner = ns.apply_object(object).await?;
        ns.apply_object(core("ServiceAccount", "swift-swift", "secrets", json!([]))).await?;
        ns.apply_object(core("Secret", self.secret(), "stringData", json!({"swift.conf": "hashes"}))).await?;
        ns.apply_object(if self.early {
            core("ConfigMap", RINGS, "binaryData", json!({"swiftrings.tar.gz": "AA=="}))
        } else {
            rings(&["swift-storage-0.swift-storage"], self.device)
        })
        .await?;
        for child in self.children() {
            ns.create_as("manager", owned_by(&owner, child)).await?;
        }
        set_pod_ready(ns, 0, "True").await?;
        ns.get("StatefulSet", NAME).await
    }

    pub fn secret(&self) -> &'static str {
        if self.early { "own-hashes" } else { "swift-conf" }
    }

    pub fn scripts(&self) -> &'static str {
        if self.early { "swift-storage-scripts" } else { "swift-xattr-restore-script" }
    }

    fn children(&self) -> [Value; 5] {
        let files = if self.early {
            json!({"object-server.conf": "theirs", "rsyncd.conf": "theirs"})
        } else {
            json!({"00-object-server.conf": "[DEFAULT]\nbind_ip = ::\n", "rsyncd.conf": "the user's"})
        };
        let ports = [("account", 6202), ("container", 6201), ("object", 6200), ("rsync", 873)];
        let service = json!({
            "clusterIP": "None",
            "selector": self.labels(),
            "ports": ports.map(|(name, port)| json!({"name": name, "port": port})),
        });
        let pods = |labels| json!({"podSelector": {"matchLabels": labels}});
        let (peers, clients) = if self.early {
            (json!([pods(self.labels())]), json!([pods(json!({"app.kubernetes.io/name": "SwiftProxy"}))]))
        } else {
            let proxy = pods(json!({"service": "swift", "component": "swift-proxy"}));
            let peers = json!([pods(self.labels()), {"ipBlock": {"cidr": "192.0.2.0/24"}}]);
            (peers, json!([proxy, pods(json!({"job-name": "swift-ring-rebalance"}))]))
        };
        let ports = ports.map(|(_, port)| json!({"port": port}));
        let rules = json!([{"from": peers, "ports": ports}, {"from": clients, "ports": ports[..3]}]);
        [
            core("ConfigMap", CONFIG, "data", files),
            core("ConfigMap", self.scripts(), "data", json!({"script.sh": "true"})),
            core("Service", NAME, "spec", service),
            json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": POLICY},
                "spec": {"podSelector": {"matchLabels": self.labels()}, "ingress": rules}}),
            json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": NAME}, "spec": {
                "replicas": 1,
                "serviceName": NAME,
                "selector": {"matchLabels": self.labels()},
                "podManagementPolicy": if self.early { "OrderedReady" } else { "Parallel" },
                "volumeClaimTemplates": [{"metadata": {"name": self.claim}, "spec": claim_spec()}],
                "template": self.template(),
            }}),
        ]
    }

    fn template(&self) -> Value {
        let map = |name, map| json!({"name": name, "configMap": {"name": map}});
        let mut volumes = vec![
            json!({"name": self.claim, "persistentVolumeClaim": {"claimName": self.claim}}),
            map("scripts", self.scripts()),
        ];
        let mut names = vec!["account-server", "container-server", "object-server", "object-expirer"];
        let mut template =
            json!({"metadata": {"labels": self.labels()}, "spec": {"serviceAccountName": "swift-swift"}});
        if self.early {
            let hashes = json!({"name": "swiftconf", "secret": {"secretName": self.secret()}});
            volumes.extend([map("config-data", CONFIG), map("ring-data", RINGS), hashes]);
            names.extend(["memcached", "ring-sync"]);
            template["spec"]["initContainers"] = json!([{"name": "swift-init", "image": "swift:1"}]);
        } else {
            let sources = json!([
                {"configMap": {"name": CONFIG}}, {"secret": {"name": self.secret()}}, {"configMap": {"name": RINGS}},
            ]);
            volumes.push(json!({"name": "etc-swift", "projected": {"sources": sources}}));
            template["metadata"]["annotations"] = json!({NETWORKS: r#"[{"name":"storage"}]"#});
            template["spec"]["topologySpreadConstraints"] =
                json!([{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}]);
        }
        let mounts = json!([{"name": self.claim, "mountPath": format!("/srv/node/{}", self.device)}]);
        let container = |name| json!({"name": name, "image": "swift:1", "volumeMounts": mounts});
        template["spec"]["containers"] = names.into_iter().map(container).collect();
        template["spec"]["volumes"] = json!(volumes);
        template
    }
}

pub fn owned_by(owner: &Value, mut child: Value) -> Value {
    child["metadata"]["ownerReferences"] = json!([{
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner["metadata"]["name"],
        "uid": owner["metadata"]["uid"], "controller": true, "blockOwnerDeletion": true,
    }]);
    child
}

pub fn claim_spec() -> Value {
    json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "", "resources": {"requests": {"storage": "10G"}}})
}
