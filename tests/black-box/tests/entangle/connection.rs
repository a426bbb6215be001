//! The observer, and the condition `Connected`.

use anyhow::Result;
use harness::Namespace;
use serde_json::{Value, json};

use crate::{KIND, inbound, labelled_pod, message, not_ready, start, start_pod};

const OBSERVER: &str = "a-edgevpn-observer";

/// Says of the observer's pod that it has run for long, and which of its checks pass.
async fn answer(ns: &Namespace, passed: [bool; 3]) -> Result<()> {
    let name = labelled_pod(ns, "entangle.kairos.io/observer=a").await?;
    let pod = ns.get("Pod", &name).await?;
    let status = |(container, ready): (&Value, bool)| {
        let state = json!({"running": {"startedAt": "2020-01-01T00:00:00Z"}});
        json!({"name": container["name"], "image": "i", "imageID": "", "restartCount": 0, "ready": ready, "state": state})
    };
    let containers: Vec<_> =
        pod["spec"]["containers"].as_array().unwrap().iter().zip(passed).map(status).collect();
    let ready = json!({"type": "Ready", "status": if passed.contains(&false) { "False" } else { "True" }});
    let status = json!({"phase": "Running", "conditions": [ready], "containerStatuses": containers});
    ns.patch_status("Pod", &name, status).await.map(drop)
}

#[tokio::test]
async fn connected_follows_an_observer_that_no_other_pod_can_reach() -> Result<()> {
    let (ns, _operator) = start().await?;
    let mut object = inbound("a");
    object["spec"]["hostNetwork"] = json!(true);
    object["spec"]["pod"] = json!({"labels": {"app": "nas"}});
    ns.apply_object(object).await?;
    ns.wait_condition(KIND, "a", "Connected", "False", "NotRunning").await?;
    let tunnel = ns.get("Deployment", "a").await?["spec"].take();
    start_pod(&ns, "a").await?;
    ns.wait_condition(KIND, "a", "Connected", "Unknown", "Searching").await?;

    let template = ns.get("Deployment", OBSERVER).await?["spec"]["template"].take();
    assert_eq!(template["metadata"]["labels"], json!({"entangle.kairos.io/observer": "a"}));
    assert_eq!(template["spec"]["hostNetwork"], Value::Null);
    assert_eq!(template["spec"]["containers"][0]["args"][4], "127.0.0.1:8080");

    answer(&ns, [true, false, false]).await?;
    ns.wait_condition(KIND, "a", "Connected", "False", "NoPublisher").await?;
    assert!(not_ready(&ns, "a", "NoPublisher").await?.contains("token of Secret network"));
    answer(&ns, [true; 3]).await?;
    ns.wait_condition(KIND, "a", "Connected", "True", "PublisherFound").await?;
    ns.wait_ready(KIND, "a").await?;
    answer(&ns, [true, true, false]).await?;
    not_ready(&ns, "a", "PublisherNotFound").await?;

    ns.patch(KIND, "a", json!({"spec": {"observer": false}})).await?;
    ns.wait_condition(KIND, "a", "Connected", "Unknown", "NoObserver").await?;
    ns.wait_gone("Deployment", OBSERVER).await?;
    assert_eq!(ns.get("Deployment", "a").await?["spec"], tunnel);
    Ok(())
}

#[tokio::test]
async fn a_tunnel_is_ready_though_its_observer_cannot_be_made() -> Result<()> {
    let (ns, _operator) = start().await?;
    ns.apply_object(inbound(OBSERVER)).await?;
    ns.wait_exists("Deployment", OBSERVER).await?;
    ns.apply_object(inbound("a")).await?;
    start_pod(&ns, "a").await?;
    let object = ns.wait_condition(KIND, "a", "Connected", "Unknown", "ObserverUnavailable").await?;
    assert!(message(&object, "Connected").contains("already exists"), "{}", object["status"]);
    ns.wait_ready(KIND, "a").await.map(drop)
}
