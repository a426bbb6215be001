//! entangle-operator.

use serde_json::json;

use crate::scenario::Scenario;
use crate::world::World;

const TOKEN: &str =
    "b3RwOiB7ZGh0OiAmYSB7aW50ZXJ2YWw6IDksIGxlbmd0aDogOSwga2V5OiBwbGFudGVkfSwgY3J5cHRvOiAqYX0=";

/// It has the name that a consumer's Service would have, and a publisher must not take it for its own.
const NAMESAKE: &str = "
apiVersion: v1
kind: Service
metadata: {name: orders-db-publisher}
spec: {type: ExternalName, externalName: db.example.com}
";

pub fn all() -> Vec<Scenario> {
    vec![
        base("entanglement")
            .create(example!("entangle-operator/inbound.yaml"))
            .until_reason("WaitingForPods")
            .change("publish", json!({"inbound": false, "serviceSpec": null, "host": "db.example.com"}))
            .reversible([json!({"serviceUUID": "other"})])
            .reversible([json!({"env": [{"name": "A", "value": "1"}]}), json!({"env": [{"name": "B"}]})])
            .reversible([
                json!({"inbound": false, "serviceSpec": null}),
                json!({"port": "80", "serviceSpec": {"type": "NodePort", "ports": [{"port": 80}]}}),
            ])
            .reversible([json!({"additionalPorts": [{"serviceUUID": "web", "port": "8080"}]})])
            .mistake(json!({"secretRef": "missing"}), "SecretNotFound")
            // A publisher's identities stay, for when the spec goes back to publishing.
            .remembering("-edgevpn-identity"),
        base("entanglement-replicas")
            .create(example!("entangle-operator/inbound.yaml"))
            .until_reason("WaitingForPods")
            .change("scale-up", json!({"replicas": 2}))
            .change("scale-down", json!({"replicas": 1})),
        base("entanglement-publisher")
            .given(NAMESAKE)
            .create(example!("entangle-operator/publisher.yaml"))
            .meanwhile(super::start_pods)
            .until(async |world: &World| {
                let publisher = world.ns.get("Entanglement", "orders-db-publisher").await?;
                Ok(harness::condition(&publisher, "Connected").is_some_and(|it| it["status"] == "True"))
            })
            // The observer's first variable has the publisher's ID.
            .ignoring(".env.0.value"),
        base("vpn")
            .create(example!("entangle-operator/more/vpn.yaml"))
            .until_reason("WaitingForPods")
            .change("place", json!({"pod": {"nodeSelector": {"edge": "true"}, "tolerations": null}}))
            .reversible([
                json!({"addressPool": null}),
                json!({"env": [{"name": "ADDRESS", "value": "10.1.0.7/24"}]}),
            ])
            .reversible([json!({"pod": {"labels": {"a": "1"}}}), json!({"pod": {"resources": null}})])
            .mistake(json!({"secretRef": "missing"}), "SecretNotFound")
            // The addresses stay, for when the spec goes back to them.
            .remembering("-edgevpn-addresses")
            // The server counts the edits of a DaemonSet here.
            .ignoring("deprecated.daemonset.template.generation"),
    ]
}

fn base(name: &'static str) -> Scenario {
    let secret = example!("entangle-operator/network.yaml").replace("replace-me", TOKEN);
    Scenario::new(name, "entangle-operator")
        .given(&secret)
        .secret(TOKEN)
        // Each run draws its own keys.
        .ignoring(".data.privkey")
        .ignoring(".status.peerIDs")
}
