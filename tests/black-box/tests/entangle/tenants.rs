//! Nobody gains rights through a tunnel, a VPN or a sidecar.

use anyhow::Result;
use harness::{Namespace, Program, Rights, eventually};
use serde_json::{Value, json};

use crate::webhook::{Webhook, pod};
use crate::{
    KIND, applied, enforce, entanglement, inbound, labelled_pod, message, publisher, start, start_pod, vpn,
};

const OUR_KINDS: &str =
    "{apiGroups: [entangle.kairos.io], resources: [entanglements, vpns], verbs: [get, create, patch]}";
const DEPLOYMENTS: &str = "{apiGroups: [apps], resources: [deployments], verbs: [create]}";
const SERVICES: &str = "{apiGroups: [''], resources: [services], verbs: [create]}";
const PODS: &str = "{apiGroups: [''], resources: [pods], verbs: [create]}";

async fn refusal(user: &Namespace, object: Value) -> String {
    user.apply_object(object.clone()).await.expect_err(&object.to_string()).to_string()
}

fn with_external_ip() -> Value {
    let mut object = inbound("a");
    object["spec"]["serviceSpec"]["externalIPs"] = json!(["192.0.2.53"]);
    object
}

#[tokio::test]
async fn an_author_needs_the_right_to_create_each_child() -> Result<()> {
    let (ns, _operator) = start().await?;
    let user = ns.as_user(Rights::new().here(OUR_KINDS)).await?;
    let secret =
        json!([{"name": "A", "valueFrom": {"secretKeyRef": {"name": "payroll", "key": "password"}}}]);
    for fields in [
        json!({"secretRef": "payroll"}),
        json!({"env": secret}),
        json!({"host": "192.0.2.20"}),
        json!({"serviceRef": "db"}),
        json!({"hostNetwork": true}),
        json!({"pod": {"image": "own", "securityContext": {"privileged": true}}}),
    ] {
        assert!(refusal(&user, entanglement("a", fields)).await.contains("create deployments"));
    }
    refusal(&user, with_external_ip()).await;

    let user = ns.as_user(Rights::new().here(OUR_KINDS).here(DEPLOYMENTS)).await?;
    assert!(refusal(&user, with_external_ip()).await.contains("create services"));
    assert!(refusal(&user, vpn(json!({"secretRef": "network"}))).await.contains("create daemonsets"));
    user.apply_object(publisher("out")).await?;

    let user = ns.as_user(Rights::new().here(OUR_KINDS).here(DEPLOYMENTS).here(SERVICES)).await?;
    user.apply_object(inbound("in")).await?;
    let refused = user.patch(KIND, "in", json!({"spec": {"replicas": 2}})).await.unwrap_err().to_string();
    assert!(refused.contains("create poddisruptionbudgets"), "{refused}");
    Ok(())
}

#[tokio::test]
async fn an_edit_of_the_spec_needs_those_rights_and_one_of_the_labels_does_not() -> Result<()> {
    let (ns, _operator) = start().await?;
    ns.apply_object(inbound("a")).await?;
    let user = ns.as_user(Rights::new().here(OUR_KINDS).here(DEPLOYMENTS)).await?;
    let refused =
        user.patch(KIND, "a", json!({"spec": with_external_ip()["spec"]})).await.unwrap_err().to_string();
    assert!(refused.contains("create services"), "{refused}");
    user.patch(KIND, "a", json!({"metadata": {"labels": {"team": "a"}}})).await.map(drop)
}

#[tokio::test]
async fn a_preview_names_the_right_that_external_ips_take() -> Result<()> {
    let (ns, _operator) = start().await?;
    let mut object = with_external_ip();
    object["metadata"]["annotations"] = json!({"reconcile-core/mode": "DryRun"});
    ns.apply_object(object).await?;
    let previewed = ns.wait_condition(KIND, "a", "DryRun", "True", "").await?;
    assert!(message(&previewed, "DryRun").contains("create services"), "{}", previewed["status"]);
    Ok(())
}

#[tokio::test]
async fn the_roles_edit_and_view_cover_both_kinds() -> Result<()> {
    let (ns, _operator) = start().await?;
    let editor = ns.as_user(Rights::new().role("edit")).await?;
    let viewer = ns.as_user(Rights::new().role("view")).await?;
    let mut tunnel = inbound("a");
    tunnel["spec"]["replicas"] = json!(2);
    for object in [tunnel, vpn(json!({"secretRef": "network"}))] {
        eventually("the role to be aggregated", async || editor.apply_object(object.clone()).await.map(drop))
            .await?;
        eventually("the other role", async || {
            viewer.get(object["kind"].as_str().unwrap(), "a").await.map(drop)
        })
        .await?;
        refusal(&viewer, object).await;
    }
    Ok(())
}

#[tokio::test]
async fn a_pod_keeps_the_network_that_it_has() -> Result<()> {
    let (webhook, _operator, _port) = Webhook::start(&[]).await?;
    let user = webhook.ns.as_user(Rights::new().here(PODS)).await?;
    for (keys, before, after) in
        [(json!({}), false, false), (json!({}), true, true), (json!({"nethost": "true"}), false, true)]
    {
        let mut asking = pod(keys);
        asking["spec"]["hostNetwork"] = json!(before);
        let made = user.create_as("test", asking).await?["spec"].take();
        assert!(made["containers"][1].is_object() && (made["hostNetwork"] == true) == after, "{made}");
    }

    enforce("baseline", &webhook.ns).await?;
    let asking = pod(json!({"nethost": "true"}));
    let refused =
        eventually("Pod Security", async || Ok(user.create_as("test", asking.clone()).await.err())).await?;
    assert!(refused.to_string().contains("hostNetwork"), "{refused}");
    Ok(())
}

#[tokio::test]
async fn sidecars_tunnels_and_observers_run_where_all_is_restricted_and_counted() -> Result<()> {
    let (webhook, _operator, _port) = Webhook::start(&[]).await?;
    let ns = &webhook.ns;
    ns.cluster().run(Program::KUBECTL, &["delete", "pods", "--all", "--namespace", ns.name()]).await?;
    enforce("restricted", ns).await?;
    let hard = json!({"requests.cpu": "10", "requests.memory": "10Gi"});
    ns.apply_object(json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "a"}, "spec": {"hard": hard}})).await?;
    ns.patch_status(
        "ResourceQuota",
        "a",
        json!({"hard": hard, "used": {"requests.cpu": "0", "requests.memory": "0"}}),
    )
    .await?;
    let user = ns.as_user(Rights::new().here(PODS).here(OUR_KINDS).here(DEPLOYMENTS).here(SERVICES)).await?;

    let mut asking = pod(json!({"target_port": "80", "memory_limit": "200Mi"}));
    asking["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": "1m", "memory": "1Mi"}});
    asking["spec"]["containers"][0]["securityContext"] = json!({
        "runAsNonRoot": true, "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    let made = user.create_as("test", asking).await?["spec"].take();
    let has_token = |container: &Value| container["volumeMounts"].to_string().contains("kube-api-access");
    assert!(has_token(&made["containers"][0]) && !has_token(&made["containers"][1]), "{made}");
    let resources = json!({"requests": {"cpu": "10m", "memory": "200Mi"}, "limits": {"memory": "200Mi"}});
    assert_eq!(made["containers"][1]["resources"], resources);

    let low_port = json!({"inbound": true, "port": "445", "serviceSpec": {"ports": [{"port": 445}]}});
    for object in [entanglement("in", low_port), publisher("out")] {
        let object = user.apply_object(object).await?;
        let name = object["metadata"]["name"].as_str().unwrap();
        applied(ns, name).await?;
        start_pod(ns, name).await?;
        for label in ["entanglement.kairos.io", "entangle.kairos.io/observer"] {
            let made = ns.get("Pod", &labelled_pod(ns, &format!("{label}={name}")).await?).await?;
            assert!(!made["spec"]["containers"].as_array().unwrap().iter().any(has_token), "{made}");
        }
    }
    Ok(())
}
