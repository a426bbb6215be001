//! Pod settings and tokens.

use anyhow::Result;
use harness::Cluster;
use serde_json::json;

use crate::{
    CONTROLLER, KIND, applied, container, entanglement, message, namespace, new_token, not_ready, operator,
    publisher, start, start_pod,
};

#[tokio::test]
async fn settings_lie_over_the_defaults_rest_and_leave_no_trace() -> Result<()> {
    let ns = namespace(&Cluster::shared().await?).await?;
    let defaults = json!({"labels": {"team": "net"}, "nodeSelector": {"zone": "a"}, "securityContext": {"runAsUser": 7}});
    let flags = operator().arg(format!("--pod-defaults={defaults}")).arg("--resync-period=300ms");
    let operator = flags.start(&ns).await?;
    ns.apply_object(entanglement("a", json!({}))).await?;
    applied(&ns, "a").await?;
    let plain = ns.get("Deployment", "a").await?["spec"].take();
    assert_eq!(plain["template"]["spec"]["nodeSelector"], defaults["nodeSelector"]);

    let own = json!({
        "image": "edgevpn:v1", "imagePullPolicy": "Never", "imagePullSecrets": [{"name": "pull"}],
        "resources": {"requests": {"cpu": "0.5"}, "limits": {"cpu": 1}}, "securityContext": {"runAsNonRoot": true},
        "nodeSelector": {"disk": "ssd"}, "tolerations": [{"key": "edge", "operator": "Exists"}],
        "labels": {"app": "nas"}, "annotations": {"note": "a: b"},
    });
    ns.apply_object(entanglement("a", json!({"pod": own}))).await?;
    applied(&ns, "a").await?;
    let deployment = ns.get("Deployment", "a").await?;
    let (template, edgevpn) = (&deployment["spec"]["template"], container(&deployment));
    let labels = json!({"app": "nas", "team": "net", "entanglement.kairos.io": "a"});
    assert_eq!(template["metadata"]["labels"], labels);
    assert_eq!(template["metadata"]["annotations"]["note"], own["annotations"]["note"]);
    for field in ["imagePullSecrets", "nodeSelector", "tolerations"] {
        assert_eq!(template["spec"][field], own[field]);
    }
    assert_eq!([&edgevpn["image"], &edgevpn["imagePullPolicy"]], ["edgevpn:v1", "Never"]);
    assert_eq!(edgevpn["resources"], json!({"requests": {"cpu": "500m"}, "limits": {"cpu": "1"}}));
    let context = ["privileged", "runAsUser", "runAsNonRoot"].map(|field| &edgevpn["securityContext"][field]);
    assert_eq!(json!(context), json!([false, 7, true]));
    operator.wait_at_rest(CONTROLLER).await?;

    ns.apply_object(entanglement("a", json!({"pod": {"resources": {"limits": {"memory": "1 GB"}}}}))).await?;
    let refused = ns.wait_condition(KIND, "a", "Stalled", "True", "InvalidSpec").await?;
    assert!(message(&refused, "Ready").contains("spec.pod.resources"), "{}", refused["status"]);

    ns.apply_object(entanglement("a", json!({}))).await?;
    applied(&ns, "a").await?;
    assert_eq!(ns.get("Deployment", "a").await?["spec"], plain);
    Ok(())
}

#[tokio::test]
async fn a_line_break_in_the_token_restarts_nothing() -> Result<()> {
    let (ns, _operator) = start().await?;
    let token = new_token("network").await?["stringData"]["network_token"].take();
    let store = async |token: &str| {
        ns.patch("Secret", "network", json!({"stringData": {"network_token": token}})).await
    };
    store(token.as_str().unwrap().trim()).await?;
    ns.apply_object(publisher("a")).await?;
    applied(&ns, "a").await?;
    let before = ns.get("Deployment", "a").await?;

    store(&format!("{}\r\n", token.as_str().unwrap())).await?;
    // The pass that reports on this edit has read the new value.
    ns.patch(KIND, "a", json!({"spec": {"observer": true}})).await?;
    applied(&ns, "a").await?;
    assert_eq!(ns.get("Deployment", "a").await?["spec"], before["spec"]);
    Ok(())
}

#[tokio::test]
async fn a_malformed_token_stops_no_tunnel_a_new_one_restarts_it_and_neither_is_shown() -> Result<()> {
    let ns = namespace(&Cluster::shared().await?).await?;
    let operator = operator().arg("--log-level=debug").start(&ns).await?;
    ns.apply_object(publisher("a")).await?;
    start_pod(&ns, "a").await?;
    ns.wait_ready(KIND, "a").await?;
    let before = ns.get("Deployment", "a").await?["spec"].take();

    // The second is base64 of "otp: hunter2", which a YAML parser's error would quote.
    for token in ["hunter2!", "b3RwOiBodW50ZXIy"] {
        let last = message(&ns.get(KIND, "a").await?, "Ready").to_owned();
        ns.patch("Secret", "network", json!({"stringData": {"network_token": token}})).await?;
        ns.wait_for(KIND, "a", "a new complaint", |it| message(it, "Ready") != last).await?;
        assert!(not_ready(&ns, "a", "MalformedToken").await?.contains("Secret network"));
        assert_eq!(ns.get("Deployment", "a").await?["spec"], before);
    }

    let secret = new_token("network").await?;
    let stored = ns.apply_object(secret.clone()).await?;
    let deployment = ns.wait_for("Deployment", "a", "a restart", |it| it["spec"] != before).await?;
    let object = ns.wait_condition(KIND, "a", "TokenValid", "True", "WellFormed").await?;
    let shown = json!([deployment, object, ns.events(KIND, "a").await?, operator.logs()]).to_string();
    let new = [&secret["stringData"], &stored["data"]].map(|data| data["network_token"].as_str().unwrap());
    for token in ["hunter2", "b3RwOiBodW50ZXIy", new[0], new[1]] {
        assert!(!shown.contains(token));
    }
    Ok(())
}
