//! The metrics, the alert rules and the dashboard, judged by promtool.

use std::fs::{self, File};
use std::process::Command;

use anyhow::Result;
use harness::{Cluster, Operator, Program, run, workspace};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::examples::Examples;
use crate::{CLOUDSTACK, first, items, render};

const MONITORED: &str = "serviceMonitor.enabled=true,serviceMonitor.labels.release=a,\
    prometheusRule.enabled=true,prometheusRule.labels.release=b";

/// The labels that the Prometheus Operator gives the rendered release's series.
const TARGET: &str = r#"namespace="system",job="test-cloudstack-operator-metrics""#;

async fn promtool(dir: &TempDir) -> Result<Command> {
    let mut command = Command::new(Program::PROMTOOL.path().await?);
    command.current_dir(dir);
    Ok(command)
}

async fn alert_rules() -> Result<Value> {
    let objects = render(&workspace::chart(CLOUDSTACK), MONITORED).await?;
    Ok(first(&objects, "PrometheusRule")?["spec"].clone())
}

fn dashboard_queries() -> Result<Vec<String>> {
    let dashboard = fs::read(workspace::root().join("deploy/monitoring/dashboard.json"))?;
    let dashboard: Value = serde_json::from_slice(&dashboard)?;
    let targets = items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"]));
    Ok(targets.filter_map(|it| Some(it["expr"].as_str()?.replace("$__rate_interval", "5m"))).collect())
}

#[tokio::test]
async fn promtool_accepts_the_metrics_and_every_query_names_one_of_them() -> Result<()> {
    let (examples, dir) = (Examples::new(&Cluster::shared().await?).await?, TempDir::new()?);
    let operator = Operator::new(CLOUDSTACK).without_crds().arg("--leader-elect").start(&examples.ns).await?;
    examples.reconcile(CLOUDSTACK).await?;
    let metrics = operator.metrics().await?;
    fs::write(dir.path().join("metrics"), &metrics)?;
    run(promtool(&dir).await?.args(["check", "metrics"]).stdin(File::open(dir.path().join("metrics"))?))?;

    let mut queries = dashboard_queries()?;
    let records: Vec<_> = queries.iter().map(|query| json!({"record": "panel", "expr": query})).collect();
    fs::write(
        dir.path().join("panels"),
        json!({"groups": [{"name": "panels", "rules": records}]}).to_string(),
    )?;
    run(promtool(&dir).await?.args(["check", "rules", "panels"]))?;
    assert!(!queries.is_empty());

    let alerts = alert_rules().await?;
    queries.extend(items(&alerts["groups"][0]["rules"]).iter().map(|rule| rule["expr"].to_string()));
    for query in queries {
        // Every series in a query has a selector, and its name comes just before that.
        for (brace, _) in query.match_indices('{') {
            let metric = query[..brace].rsplit(['(', ' ']).next().unwrap_or_default();
            let is_served = metrics.lines().any(|line| line.split(['{', ' ']).next() == Some(metric));
            assert!(is_served, "{metric} of {query} is not served");
        }
    }
    Ok(())
}

#[tokio::test]
async fn each_alert_fires_on_lasting_trouble_and_not_otherwise() -> Result<()> {
    // An alert, its metric and labels, and values for each minute of three hours: in trouble, and after a blip.
    let (rising, blip) = ("0+1x180", "0x170 1x10");
    let cases = [
        ("OperatorHasNoLeader", "leader_election_master_status", "", "1x170 0x10", "1x178 0 0"),
        ("OperatorPassesFailing", "controller_runtime_reconcile_errors_total", "", rising, blip),
        ("OperatorObjectsNotReady", "reconcile_core_objects", "ready='false'", "1x180", "0x100 1x80"),
        (
            "OperatorBackendUnreachable",
            "reconcile_core_backend_requests_total",
            "result='no_reply'",
            rising,
            blip,
        ),
        ("OperatorForbidden", "rest_client_requests_total", "code='403'", rising, blip),
        ("OperatorPanicked", "controller_runtime_reconcile_panics_total", "", blip, "0x100 1x80"),
    ];
    let (rules, dir) = (alert_rules().await?, TempDir::new()?);
    let alerts: Vec<_> = items(&rules["groups"][0]["rules"]).iter().map(|rule| &rule["alert"]).collect();
    assert_eq!(alerts, cases.map(|case| case.0));

    let mut tests = Vec::new();
    for (alert, metric, labels, trouble, calm) in cases {
        let firing =
            format!("count(ALERTS{{alertname='{alert}',alertstate='firing',{TARGET}}}) or vector(0)");
        for (values, expected) in [(trouble, 1), (calm, 0)] {
            tests.push(json!({
                "interval": "1m",
                "input_series": [{"series": format!("{metric}{{{TARGET},{labels}}}"), "values": values}],
                "promql_expr_test": [{"expr": firing, "eval_time": "3h", "exp_samples": [{"value": expected}]}],
            }));
        }
    }
    fs::write(dir.path().join("rules"), rules.to_string())?;
    fs::write(dir.path().join("tests"), json!({"rule_files": ["rules"], "tests": tests}).to_string())?;
    run(promtool(&dir).await?.args(["check", "rules", "rules"]))?;
    let output = promtool(&dir).await?.args(["test", "rules", "tests"]).output()?;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
    Ok(())
}

#[tokio::test]
async fn the_service_monitor_leads_to_the_pods_metrics_port() -> Result<()> {
    let objects = render(&workspace::chart(CLOUDSTACK), MONITORED).await?;
    let (monitor, service) = (first(&objects, "ServiceMonitor")?, first(&objects, "Service")?);
    let pod = &first(&objects, "Deployment")?["spec"]["template"];
    let selects = |selector: &Value, object: &Value| {
        selector
            .as_object()
            .is_some_and(|it| it.iter().all(|(key, value)| object["metadata"]["labels"][key] == *value))
    };
    assert!(selects(&monitor["spec"]["selector"]["matchLabels"], service));
    assert!(selects(&service["spec"]["selector"], pod));
    let port = &service["spec"]["ports"][0];
    assert_eq!(monitor["spec"]["endpoints"][0]["port"], port["name"]);
    assert_eq!(
        pod["spec"]["containers"][0]["ports"][0],
        json!({"name": port["targetPort"], "containerPort": 8080})
    );
    assert!(TARGET.contains(&format!("job={}", service["metadata"]["name"])));
    assert_eq!(monitor["metadata"]["labels"]["release"], "a");
    assert_eq!(first(&objects, "PrometheusRule")?["metadata"]["labels"]["release"], "b");
    Ok(())
}
