//! The metrics, the alert rules and the dashboard, judged by promtool.

use std::fs::{self, File};
use std::process::Command;

use anyhow::Result;
use harness::{Cluster, Operator, Program, run, workspace};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::examples::Examples;
use crate::{CLOUDSTACK, SWIFT, first, items, render};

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

fn dashboard_queries(file: &str) -> Result<Vec<String>> {
    let dashboard = fs::read(workspace::root().join("deploy/monitoring").join(file))?;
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

    let mut queries = dashboard_queries("dashboard.json")?;
    let of_swift = dashboard_queries("swift.json")?;
    let records: Vec<_> =
        queries.iter().chain(&of_swift).map(|query| json!({"record": "panel", "expr": query})).collect();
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
    let rules = alert_rules().await?;
    let alerts: Vec<_> = items(&rules["groups"][0]["rules"]).iter().map(|rule| &rule["alert"]).collect();
    assert_eq!(alerts, cases.map(|case| case.0));

    let mut tests = Vec::new();
    for (alert, metric, labels, trouble, calm) in cases {
        for (values, expected) in [(trouble, 1), (calm, 0)] {
            let series = json!({"series": format!("{metric}{{{TARGET},{labels}}}"), "values": values});
            tests.push(firing_test(alert, TARGET, &[series], expected));
        }
    }
    test_rules(&rules, tests).await
}

#[tokio::test]
async fn each_alert_on_swifts_disks_fires_on_lasting_trouble_and_not_otherwise() -> Result<()> {
    let cases = [
        ("SwiftDiskDown", "swift_disk_reporting", "1x160 0x20", "1x175 0x5"),
        ("SwiftDiskUnwritable", "swift_disk_writable", "1x170 0x10", "1x178 0 0"),
        ("SwiftDiskFilling", "swift_disk_used_bytes", "90x180", "80x180"),
        ("SwiftReplicationStalled", "swift_disk_replication_lag_seconds", "20000+60x180", "0+60x180"),
        ("SwiftDataQuarantined", "swift_disk_quarantined", "0x170 3x10", "3x180"),
    ];
    let objects = render(&workspace::chart(SWIFT), MONITORED).await?;
    let rules = &objects.iter().find(|it| it["spec"]["groups"][0]["name"] == "swift-disks").unwrap()["spec"];
    let alerts: Vec<_> = items(&rules["groups"][0]["rules"]).iter().map(|rule| &rule["alert"]).collect();
    assert_eq!(alerts, cases.map(|case| case.0));

    let disk = r#"store_namespace="store",disk="swift-storage-0""#;
    let series = |metric: &str, values: &str| json!({"series": format!("{metric}{{{},{disk}}}", TARGET.replace(CLOUDSTACK, SWIFT)), "values": values});
    let mut tests = Vec::new();
    for (alert, metric, trouble, calm) in cases {
        for (values, expected) in [(trouble, 1), (calm, 0)] {
            let input = [series(metric, values), series("swift_disk_size_bytes", "100x180")];
            tests.push(firing_test(alert, disk, &input, expected));
        }
    }
    test_rules(rules, tests).await
}

/// A test for promtool of how many alerts with these labels fire after three hours.
fn firing_test(alert: &str, labels: &str, series: &[Value], expected: u32) -> Value {
    let firing = format!("count(ALERTS{{alertname='{alert}',alertstate='firing',{labels}}}) or vector(0)");
    json!({
        "interval": "1m",
        "input_series": series,
        "promql_expr_test": [{"expr": firing, "eval_time": "3h", "exp_samples": [{"value": expected}]}],
    })
}

async fn test_rules(rules: &Value, tests: Vec<Value>) -> Result<()> {
    let dir = TempDir::new()?;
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
