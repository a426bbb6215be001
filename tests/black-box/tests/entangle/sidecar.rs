//! What the webhook does to pods.

use std::process::Command;

use anyhow::Result;
use harness::{Program, eventually};
use serde_json::{Value, json};

use crate::webhook::{PATH, Webhook, pod};
use crate::{EXAMPLES, labelled_pod, upstream};

/// What kubectl shows beside its result when it creates the object.
async fn warnings(webhook: &Webhook, object: Value) -> Result<String> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, object.to_string())?;
    let mut kubectl = Command::new(Program::KUBECTL.path().await?);
    kubectl.env("KUBECONFIG", webhook.ns.cluster().kubeconfig()).env("NO_PROXY", "*").arg("--cache-dir=");
    let output = kubectl
        .args(["create", "--dry-run=server", "-n", webhook.ns.name(), "-f"])
        .arg(file.path())
        .output()?;
    let said = String::from_utf8(output.stderr)?;
    assert!(output.status.success(), "{said}");
    Ok(said)
}

#[tokio::test]
async fn a_pod_gains_the_sidecar_and_keeps_all_that_it_had() -> Result<()> {
    let defaults = r#"--pod-defaults={"resources": {"limits": {"memory": "64Mi"}}, "labels": {"a": "b"}}"#;
    let (webhook, operator, _port) = Webhook::start(&[defaults]).await?;
    let mut asking = pod(
        json!({"service": "other", "direction": "entangle", "nethost": "true", "env.B": "2", "env.A": "1"}),
    );
    asking["spec"]["initContainers"] =
        json!([{"name": "proxy", "image": "proxy", "restartPolicy": "Always"}]);
    asking["spec"]["containers"][0]["resizePolicy"] =
        json!([{"resourceName": "cpu", "restartPolicy": "NotRequired"}]);
    let made = webhook.create(asking.clone()).await?;
    let (spec, sidecar) = (&made["spec"], &made["spec"]["containers"][1]);
    asking["metadata"]["labels"]["entangle.kairos.io/sidecar"] = json!("true");
    assert_eq!(made["metadata"]["labels"], asking["metadata"]["labels"]);
    assert_eq!(spec["initContainers"][0]["restartPolicy"], "Always");
    assert_eq!(spec["containers"][0]["resizePolicy"], asking["spec"]["containers"][0]["resizePolicy"]);
    assert!(spec["hostNetwork"] == true && spec["dnsPolicy"] == "ClusterFirstWithHostNet", "{spec}");
    assert_eq!([&sidecar["name"], &sidecar["command"][0]], ["entanglement", "/usr/bin/edgevpn"]);
    assert_eq!(sidecar["args"], json!(["service-add", "--log-level", "info", "other", "127.0.0.1:5432"]));
    assert_eq!(sidecar["resources"]["limits"]["memory"], "64Mi");
    let token = json!({"secretKeyRef": {"name": "network", "key": "network_token"}});
    let env = json!([{"name": "EDGEVPNTOKEN", "valueFrom": token}, {"name": "A", "value": "1"}, {"name": "B", "value": "2"}]);
    assert_eq!(sidecar["env"], env);

    let mut copy = pod(json!({}));
    copy["spec"]["containers"][0]["name"] = json!("entanglement");
    let copy = webhook.create(copy).await?["spec"].take();
    assert!(copy["containers"][1].is_null() && copy["hostNetwork"].is_null(), "{copy}");

    webhook.ns.apply_file(format!("{EXAMPLES}/more/job.yaml")).await?;
    let of_job =
        eventually("the Job's pod", async || Ok(webhook.ns.list("Pod", "job-name").await?.pop())).await?;
    assert_eq!(of_job["spec"]["initContainers"][0]["restartPolicy"], "Always");
    assert!(of_job["spec"]["containers"][1].is_null() && of_job["spec"]["hostNetwork"].is_null());

    if let Some(upstream) = upstream() {
        let sample = webhook.ns.apply_file(upstream.join("samples/simple.yaml")).await?;
        assert_eq!(sample[1]["spec"]["containers"][1]["args"][4], "127.0.0.1:9090");
    }
    let timed =
        operator.metric("controller_runtime_webhook_latency_seconds_count", &[("webhook", PATH)]).await?;
    assert!(timed >= Some(4.0), "{timed:?}");
    assert_eq!(operator.metric("controller_runtime_webhook_requests_in_flight", &[]).await?, Some(0.0));
    Ok(())
}

#[tokio::test]
async fn mistakes_are_denied_or_warned_of() -> Result<()> {
    let (webhook, _operator, _port) = Webhook::start(&[]).await?;
    for (keys, complaint) in [
        (json!({"name": "typo"}), "Secret typo does not exist"),
        (json!({"name": "network?watch=1"}), "does not exist"),
        (json!({"target_port": "http"}), "target_port must be a number"),
        (json!({"nethost": "flase"}), "nethost must be true or false"),
    ] {
        let denial = webhook.create(pod(keys)).await.unwrap_err().to_string();
        assert!(denial.contains(complaint), "{denial}");
    }

    webhook
        .ns
        .apply("{apiVersion: v1, kind: Secret, metadata: {name: bad}, stringData: {network_token: hunter2}}")
        .await?;
    let without = |key: &str| {
        let mut pod = pod(json!({}));
        pod["metadata"]["labels"].as_object_mut().unwrap().remove(&format!("entanglement.kairos.io/{key}"));
        pod
    };
    for (pod, warning) in [
        (pod(json!({"direction": "publish"})), "set entanglement.kairos.io/direction to entangle"),
        (pod(json!({"nethost": "false", "name": "bad"})), "Secret bad is not base64"),
        (pod(json!({"nethost": "false", "ports": ""})), "ports is not a known key"),
        (without("service"), "lacks entanglement.kairos.io/service"),
        (without("name"), "lacks entanglement.kairos.io/name"),
    ] {
        let said = warnings(&webhook, pod).await?;
        assert!(said.contains(warning) && said.lines().count() == 1 && !said.contains("hunter2"), "{said}");
    }
    Ok(())
}

#[tokio::test]
async fn whoever_writes_a_workload_is_warned_and_a_near_miss_is_understood() -> Result<()> {
    let (webhook, _operator, _port) = Webhook::start(&["--sidecar-host-network"]).await?;
    let template = |keys: Value| {
        let mut template = pod(keys);
        template["metadata"]["labels"] = json!({"app": "a", "entanglement.kairos.io/name": "network"});
        json!({"metadata": template["metadata"], "spec": template["spec"]})
    };
    let deployment = |keys: Value| {
        let spec = json!({"selector": {"matchLabels": {"app": "a"}}, "template": template(keys)});
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "a"}, "spec": spec})
    };
    let mut job = json!({"spec": {"template": template(json!({"service": "db"}))}});
    job["spec"]["template"]["spec"]["restartPolicy"] = json!("Never");
    let spec = json!({"schedule": "@daily", "jobTemplate": job});
    let cron_job =
        json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "a"}, "spec": spec});
    for (workload, warning) in [
        (deployment(json!({"service": "db", "port": "80"})), "lacks entanglement.kairos.io/target_port"),
        (deployment(json!({"service": "db", "target_port": "http"})), "New pods will be denied"),
        (cron_job, "lacks entanglement.kairos.io/target_port"),
    ] {
        let said = warnings(&webhook, workload).await?;
        assert!(said.contains(warning), "{said}");
    }

    let near_miss = deployment(json!({"service": "db", "target-port": "8080", "nethost": "False"}));
    assert_eq!(warnings(&webhook, near_miss.clone()).await?, "");
    webhook.ns.apply_object(near_miss).await?;
    let made = webhook.ns.get("Pod", &labelled_pod(&webhook.ns, "app=a").await?).await?["spec"].take();
    assert!(made["containers"][1]["args"][4] == "127.0.0.1:8080" && made["hostNetwork"].is_null(), "{made}");
    // The flag is what made the key matter.
    assert_eq!(webhook.create(pod(json!({}))).await?["spec"]["hostNetwork"], true);
    Ok(())
}

#[tokio::test]
async fn a_dead_operator_blocks_only_new_pods_that_ask_for_a_tunnel() -> Result<()> {
    let (webhook, operator, _port) = Webhook::start(&[]).await?;
    let live = webhook.create(pod(json!({}))).await?;
    operator.kill();

    let mut unrelated = pod(json!({}));
    unrelated["metadata"] = json!({"generateName": "plain-"});
    webhook.create(unrelated.clone()).await?;
    let edit = json!({"metadata": {"labels": {"a": "b"}}});
    webhook.ns.patch("Pod", live["metadata"]["name"].as_str().unwrap(), edit).await?;

    unrelated["metadata"]["annotations"] = live["metadata"]["labels"].clone();
    for asking in [pod(json!({})), unrelated] {
        let refusal = webhook.create(asking).await.unwrap_err().to_string();
        assert!(refusal.contains("failed calling webhook"), "{refusal}");
    }
    Ok(())
}

#[tokio::test]
async fn updates_pass_untouched_under_the_go_operators_rules() -> Result<()> {
    let (webhook, operator, _port) = Webhook::start(&[]).await?;
    let mut plain = pod(json!({}));
    plain["metadata"] = json!({"name": "plain"});
    webhook.create(plain).await?;
    let patch = r#"[{"op": "add", "path": "/webhooks/0/rules/0/operations/-", "value": "UPDATE"}]"#;
    let args = ["patch", "mutatingwebhookconfiguration", &webhook.name, "--type=json", "--patch", patch];
    webhook.ns.cluster().run(Program::KUBECTL, &args).await?;

    let calls = async || operator.metric("controller_runtime_webhook_requests_total", &[]).await;
    let before = calls().await?;
    let mut edit = json!({"metadata": pod(json!({"name": "gone"}))["metadata"]});
    edit["metadata"]["generateName"].take();
    eventually("an update to be reviewed", async || {
        let updated = webhook.ns.patch("Pod", "plain", edit.clone()).await;
        assert!(updated.unwrap()["spec"]["containers"][1].is_null());
        Ok(calls().await? > before)
    })
    .await
}

#[tokio::test]
async fn a_dry_run_only_says_what_it_would_do() -> Result<()> {
    let (webhook, _operator, _port) = Webhook::start(&["--mode=DryRun"]).await?;
    assert!(webhook.create(pod(json!({}))).await?["spec"]["containers"][1].is_null());
    assert!(warnings(&webhook, pod(json!({"name": "typo"}))).await?.contains("would have denied"));
    assert!(warnings(&webhook, pod(json!({}))).await?.contains("would keep its own network"));
    Ok(())
}
