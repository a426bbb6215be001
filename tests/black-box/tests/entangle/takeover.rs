//! Starting on what kairos-io/entangle left. The fixtures have the shape that its binary was seen to make.

use anyhow::Result;
use harness::{Cluster, Namespace, eventually};
use serde_json::{Value, json};

use crate::{
    CONTROLLER, KIND, applied, container, entanglement, inbound, message, namespace, operator, replica_sets,
    upstream,
};

/// Creates an Entanglement and its children as the Go operator does: by POST, with no labels of their own.
async fn install(ns: &Namespace, object: Value) -> Result<()> {
    let object = ns.apply_object(object).await?;
    let (name, spec) = (&object["metadata"]["name"], &object["spec"]);
    let owner = json!({
        "apiVersion": object["apiVersion"], "kind": KIND, "name": name, "uid": object["metadata"]["uid"],
        "controller": true, "blockOwnerDeletion": true,
    });
    let metadata = json!({"name": name, "ownerReferences": [owner]});
    let labels = json!({"entanglement.kairos.io": name});
    let verb = if spec["inbound"] == true { "service-connect" } else { "service-add" };
    let address = format!("{}:8445", spec["host"].as_str().unwrap_or_default());
    let mut env = spec["env"].as_array().cloned().unwrap_or_default();
    let token = json!({"secretKeyRef": {"name": "network", "key": "network_token"}});
    env.push(json!({"name": "EDGEVPNTOKEN", "valueFrom": token}));
    let pod = json!({
        "automountServiceAccountToken": false,
        "hostNetwork": spec["hostNetwork"] == true,
        "containers": [{
            "name": "entanglement", "image": "quay.io/mudler/edgevpn", "imagePullPolicy": "Always",
            "command": ["/usr/bin/edgevpn"], "args": [verb, "--log-level", "debug", "nas", address],
            "env": env, "resources": {}, "securityContext": {"privileged": false},
        }],
    });
    if spec["inbound"] == true {
        let mut service =
            json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec["serviceSpec"]});
        service["spec"]["selector"] = labels.clone();
        ns.create_as("manager", service).await?;
    }
    let spec = json!({"replicas": 1, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    let deployment =
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec});
    ns.create_as("manager", deployment).await.map(drop)
}

fn on_node(name: &str) -> Value {
    let node = json!({"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}});
    let env = json!([{"name": "EDGEVPNDHT", "value": "false"}, {"name": "EMPTY", "value": ""}, node]);
    entanglement(name, json!({"host": "192.0.2.20", "hostNetwork": true, "env": env}))
}

/// All that must outlast a takeover.
async fn running_state(ns: &Namespace) -> Result<Value> {
    let mut state = Vec::new();
    for deployment in ns.list("Deployment", "").await? {
        let sets = replica_sets(ns, deployment["metadata"]["name"].as_str().unwrap()).await?;
        state.push(json!([deployment["metadata"]["uid"], deployment["spec"]["template"], sets]));
    }
    state.extend(ns.list("Service", "").await?.iter().map(|it| json!([it["metadata"]["uid"], it["spec"]])));
    Ok(state.into())
}

#[tokio::test]
async fn a_takeover_restarts_nothing_and_later_edits_remove_what_go_had_set() -> Result<()> {
    let ns = namespace(&Cluster::shared().await?).await?;
    let mut consumer = inbound("in");
    consumer["spec"]["serviceSpec"]["ports"] =
        json!([{"name": "smb", "port": 445, "targetPort": 8445}, {"name": "same", "port": 8445}]);
    install(&ns, consumer).await?;
    install(&ns, on_node("out")).await?;
    let before = running_state(&ns).await?;

    let operator = operator().arg("--resync-period=300ms").start(&ns).await?;
    for name in ["in", "out"] {
        applied(&ns, name).await?;
        assert_eq!(ns.get("Deployment", name).await?["spec"]["strategy"], json!({"type": "Recreate"}));
        ns.wait_event(KIND, name, "WaitingForPods").await?;
    }
    operator.wait_at_rest(CONTROLLER).await?;
    assert_eq!(running_state(&ns).await?, before);

    ns.patch(KIND, "out", json!({"spec": {"env": null, "hostNetwork": null}})).await?;
    ns.apply_object(inbound("in")).await?;
    applied(&ns, "out").await?;
    applied(&ns, "in").await?;
    let deployment = ns.get("Deployment", "out").await?;
    assert_eq!(container(&deployment)["env"].as_array().map(Vec::len), Some(1));
    assert_eq!(deployment["spec"]["template"]["spec"]["hostNetwork"], Value::Null);
    assert_eq!(ns.get("Service", "in").await?["spec"]["ports"], json!([before[2][1]["ports"][0]]));
    Ok(())
}

/// Setting the strategy makes Kubernetes write the Deployment's status just as we write to it again.
#[tokio::test]
async fn a_takeover_of_many_tunnels_raises_no_warning() -> Result<()> {
    let ns = namespace(&Cluster::shared().await?).await?;
    let names: Vec<_> = (0..8).map(|number| format!("tunnel-{number}")).collect();
    for name in &names {
        install(&ns, on_node(name)).await?;
    }
    running_state(&ns).await?;
    let _operator = operator().start(&ns).await?;
    for name in &names {
        applied(&ns, name).await?;
        let events = ns.events(KIND, name).await?;
        assert!(events.iter().all(|event| event["type"] == "Normal"), "{events:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_dry_run_previews_a_takeover_and_a_creation() -> Result<()> {
    let ns = namespace(&Cluster::shared().await?).await?;
    install(&ns, inbound("old")).await?;
    ns.apply_object(inbound("new")).await?;
    let operator = operator().arg("--mode=DryRun").start(&ns).await?;
    for (name, plan) in [
        ("new", "Would create Deployment new; create Service new"),
        (
            "old",
            "Would set the strategy of Deployment old to Recreate; update Deployment old; update Service old",
        ),
    ] {
        assert_eq!(message(&ns.wait_condition(KIND, name, "DryRun", "True", "").await?, "DryRun"), plan);
    }
    let writes = operator.writes()?;
    assert!(writes.iter().all(|it| it.resource == "events" || it.subresource == "status"), "{writes:?}");
    Ok(())
}

#[tokio::test]
async fn the_upstream_sample_works_and_rests_under_either_crd() -> Result<()> {
    let Some(upstream) = upstream() else { return Ok(()) };
    let ours = Cluster::shared().await?.namespace().await?;
    let theirs = Cluster::private().await?.namespace().await?;
    theirs.apply_file(upstream.join("crds/entanglements.yaml")).await?;
    for ns in [ours, theirs] {
        let operator = operator().arg("--resync-period=300ms").start(&ns).await?;
        ns.apply_file(upstream.join("samples/entangle.yaml")).await?;
        ns.wait_event(KIND, "hello", "WaitingForPods").await?;
        eventually("the ReplicaSet", async || Ok(replica_sets(&ns, "hello").await? == 1)).await?;
        assert_eq!(container(&ns.get("Deployment", "hello").await?)["args"][4], "127.0.0.1:8080");
        operator.wait_at_rest(CONTROLLER).await?;
    }
    Ok(())
}
