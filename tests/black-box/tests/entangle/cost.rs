//! What an Entanglement costs the API server and the operator.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use fault_proxy::{Call, Proxy, Upstream};
use harness::{Cluster, Namespace, Operator, eventually};
use serde_json::json;

use crate::{CONTROLLER, KIND, applied, container, entanglement, inbound, namespace};

/// The requests for each of a batch of inbound Entanglements, once `is_over` says so of all of them. With
/// `FULL_SCALE=true` there are 100.
async fn requests_for_each(
    cluster: &Cluster,
    is_over: impl AsyncFn(&Namespace, &str) -> Result<()>,
) -> Result<f64> {
    let objects = if black_box::is_full_scale() { 100 } else { 10 };
    let ns = namespace(cluster).await?;
    let (url, authority) = cluster.api_server()?;
    let requests = Arc::<Mutex<Vec<(Instant, String)>>>::default();
    let log = requests.clone();
    let proxy = Proxy::start(Upstream::new(&url, Some(&authority))?, move |call: Call| {
        // Starting and renewing a watch costs the same for any number of objects.
        let header = call.request.headers().get("accept").and_then(|value| value.to_str().ok());
        if !call.is_watch() && !header.unwrap_or_default().contains("PartialObjectMetadataList") {
            log.lock().unwrap().push((Instant::now(), format!("{} {}", call.request.method(), call.path())));
        }
        async move { call.forward().await }
    })
    .await?;
    let _operator = Operator::new("entangle-operator").through(proxy.url()).start(&ns).await?;
    requests.lock().unwrap().clear();

    let names: Vec<_> = (0..objects).map(|number| format!("web-{number}")).collect();
    for name in &names {
        ns.apply_object(inbound(name)).await?;
    }
    for name in &names {
        applied(&ns, name).await?;
        is_over(&ns, name).await?;
    }
    let last = || requests.lock().unwrap().last().unwrap().0;
    eventually("the requests to end", async || Ok(last().elapsed() > Duration::from_secs(2))).await?;
    let requests = requests.lock().unwrap();
    let of_one: Vec<_> =
        requests.iter().map(|(_, line)| line).filter(|line| line.contains("web-0")).collect();
    println!("{} requests for {objects} objects; those that name the first: {of_one:#?}", requests.len());
    Ok(requests.len() as f64 / f64::from(objects))
}

#[tokio::test]
async fn an_inbound_entanglement_takes_six_requests_on_a_bare_server() -> Result<()> {
    let requests = requests_for_each(&Cluster::bare().await?, async |_, _| Ok(())).await?;
    assert!(requests <= 6.0, "{requests}");
    Ok(())
}

#[tokio::test]
async fn it_takes_twelve_where_the_workload_controllers_run() -> Result<()> {
    let has_its_pod = async |ns: &Namespace, name: &str| {
        ns.wait_for("Deployment", name, "its pod", |it| it["status"]["replicas"] == 1).await.map(drop)
    };
    let requests = requests_for_each(&Cluster::shared().await?, has_its_pod).await?;
    assert!(requests <= 12.0, "{requests}");
    Ok(())
}

#[tokio::test]
async fn a_pass_over_five_thousand_variables_is_quick() -> Result<()> {
    // Elsewhere Kubernetes' own controllers would spend long on so large a Deployment.
    let ns = namespace(&Cluster::bare().await?).await?;
    let operator = Operator::new("entangle-operator").start(&ns).await?;
    let env: Vec<_> = (0..5000).map(|number| json!({"name": format!("V{number}"), "value": "x"})).collect();
    ns.apply_object(entanglement("large", json!({"env": env}))).await?;
    applied(&ns, "large").await?;
    assert!(container(&ns.get("Deployment", "large").await?)["env"].as_array().unwrap().len() > 5000);

    // This pass compares each variable with the server's record of who set it.
    let passes = operator.passes(CONTROLLER).await?;
    ns.patch(KIND, "large", json!({"metadata": {"labels": {"again": "yes"}}})).await?;
    eventually("another pass", async || Ok(operator.passes(CONTROLLER).await? > passes)).await?;
    if let Some(seconds) = operator.metric("process_cpu_seconds_total", &[]).await? {
        let for_each_pass = seconds / operator.passes(CONTROLLER).await? as f64;
        println!("{for_each_pass} s of processor time for each pass");
        assert!(for_each_pass < 3.0, "{for_each_pass}");
    }
    Ok(())
}
