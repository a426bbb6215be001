//! Create, update, drift and delete.

use anyhow::Result;
use harness::Cluster;
use serde_json::{Value, json};

use crate::{
    CONTROLLER, EXAMPLES, KIND, applied, container, entanglement, inbound, message, namespace, not_ready,
    operator, pod_name, publisher, start,
};

#[tokio::test]
async fn the_examples_get_their_children_and_take_them_along_when_deleted() -> Result<()> {
    let (ns, _operator) = start().await?;
    ns.apply_file(format!("{EXAMPLES}/network.yaml")).await?;
    for (file, name, verb, address) in [
        ("publisher", "orders-db-publisher", "service-add", "db.example.com:5432"),
        ("inbound", "orders-db", "service-connect", ":15432"),
    ] {
        ns.apply_file(format!("{EXAMPLES}/{file}.yaml")).await?;
        applied(&ns, name).await?;
        let args = json!([verb, "--log-level", "info", "orders-db", address]);
        let deployment = ns.get("Deployment", name).await?;
        assert_eq!(container(&deployment)["args"], args);
        assert_eq!(container(&deployment)["image"], "quay.io/mudler/edgevpn:v0.35.4");
    }
    ns.wait_condition(KIND, "orders-db", "ServiceReachable", "True", "Listening").await?;
    ns.wait_condition(KIND, "orders-db", "TokenValid", "False", "MalformedToken").await?;
    let services = ns.list("Service", "").await?;
    assert_eq!(services.len(), 1);
    assert_eq!(services[0]["spec"]["selector"], json!({"entanglement.kairos.io": "orders-db"}));

    ns.delete(KIND, "orders-db").await?;
    ns.wait_gone("Deployment", "orders-db").await?;
    ns.wait_gone("Service", "orders-db").await
}

#[tokio::test]
async fn ready_follows_the_pod_and_says_what_holds_it_up() -> Result<()> {
    let (ns, _operator) = start().await?;
    ns.apply_object(publisher("a")).await?;
    let pod = pod_name(&ns, "a").await?;
    let status = |ready: &str, state: Value| {
        let container = json!({
            "name": "entanglement", "image": "edgevpn", "imageID": "", "ready": ready == "True",
            "restartCount": 0, "state": state,
        });
        json!({"phase": "Running", "conditions": [{"type": "Ready", "status": ready}], "containerStatuses": [container]})
    };

    ns.patch_status("Pod", &pod, status("False", json!({"waiting": {"reason": "ErrImagePull"}}))).await?;
    ns.wait_for(KIND, "a", "the cause", |it| message(it, "Ready").contains("cannot pull the image")).await?;
    ns.patch_status("Pod", &pod, status("True", json!({"running": {}}))).await?;
    ns.wait_condition(KIND, "a", "Ready", "True", "PodRunning").await?;
    ns.delete("Pod", &pod).await?;
    applied(&ns, "a").await
}

#[tokio::test]
async fn every_edit_lands_and_the_service_keeps_its_addresses() -> Result<()> {
    let (ns, _operator) = start().await?;
    let mut object = inbound("a");
    object["spec"]["env"] = json!([{"name": "A", "value": "1"}, {"name": "B", "value": "2"}]);
    object["spec"]["hostNetwork"] = json!(true);
    ns.apply_object(object).await?;
    applied(&ns, "a").await?;
    let before = ns.get("Service", "a").await?["spec"].take();

    let ports = json!([{"name": "smb", "port": 139, "targetPort": 9000}]);
    let env = json!([{"name": "A", "value": "1"}]);
    let edit = json!({"port": "9000", "hostNetwork": false, "env": env, "serviceSpec": {"ports": ports}});
    ns.patch(KIND, "a", json!({"spec": edit})).await?;
    applied(&ns, "a").await?;
    let deployment = ns.get("Deployment", "a").await?;
    let names: Vec<_> =
        container(&deployment)["env"].as_array().unwrap().iter().map(|it| &it["name"]).collect();
    assert_eq!(names, ["A", "EDGEVPNTOKEN"]);
    assert_eq!(container(&deployment)["args"][4], ":9000");
    assert_eq!(deployment["spec"]["template"]["spec"]["hostNetwork"], Value::Null);
    let mut expected = before;
    expected["ports"][0]["port"] = json!(139);
    expected["ports"][0]["targetPort"] = json!(9000);
    assert_eq!(ns.get("Service", "a").await?["spec"], expected);

    ns.patch(KIND, "a", json!({"spec": {"inbound": false}})).await?;
    ns.wait_gone("Service", "a").await?;
    ns.wait_event(KIND, "a", "FieldIgnored").await?;
    ns.wait_for("Deployment", "a", "a publisher", |it| container(it)["args"][0] == "service-add")
        .await
        .map(drop)
}

#[tokio::test]
async fn drift_is_repaired_and_what_others_added_stays() -> Result<()> {
    let (ns, _operator) = start().await?;
    ns.apply_object(inbound("a")).await?;
    applied(&ns, "a").await?;

    let pod = json!({"spec": {"nodeSelector": {"zone": "a"}, "automountServiceAccountToken": true}});
    let drift = json!({"replicas": 3, "strategy": {"type": "RollingUpdate"}, "template": pod});
    ns.patch("Deployment", "a", json!({"spec": drift})).await?;
    let repaired = ns.wait_for("Deployment", "a", "one replica", |it| it["spec"]["replicas"] == 1).await?;
    let pod = &repaired["spec"]["template"]["spec"];
    assert_eq!(repaired["spec"]["strategy"], json!({"type": "Recreate"}));
    assert_eq!(
        (&pod["automountServiceAccountToken"], &pod["nodeSelector"]["zone"]),
        (&json!(false), &json!("a"))
    );

    ns.patch("Service", "a", json!({"spec": {"selector": {"app": "other"}}})).await?;
    let selector = json!({"entanglement.kairos.io": "a"});
    ns.wait_for("Service", "a", "our selector", |it| it["spec"]["selector"] == selector).await?;

    for kind in ["Deployment", "Service"] {
        let old = ns.get(kind, "a").await?;
        ns.delete(kind, "a").await?;
        ns.wait_for(kind, "a", "a new one", |it| it["metadata"]["uid"] != old["metadata"]["uid"]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_published_service_is_awaited_and_named_with_its_namespace() -> Result<()> {
    let ns = namespace(&Cluster::shared().await?).await?;
    let flags = operator().arg("--service-image=edgevpn:v1").arg("--service-image-pull-policy=Never");
    let _operator = flags.arg("-service-log-level").arg("warn").start(&ns).await?;
    ns.apply_object(entanglement("a", json!({"serviceRef": "db", "hostNetwork": true}))).await?;
    assert!(not_ready(&ns, "a", "ServiceNotFound").await?.contains("Service db"));

    ns.apply("{apiVersion: v1, kind: Service, metadata: {name: db}, spec: {ports: [{port: 8445}]}}").await?;
    applied(&ns, "a").await?;
    let deployment = ns.get("Deployment", "a").await?;
    let edgevpn = container(&deployment);
    let address = format!("db.{}.svc:8445", ns.name());
    assert_eq!(edgevpn["args"], json!(["service-add", "--log-level", "warn", "nas", address]));
    assert_eq!([&edgevpn["image"], &edgevpn["imagePullPolicy"]], ["edgevpn:v1", "Never"]);
    assert_eq!(deployment["spec"]["template"]["spec"]["dnsPolicy"], "ClusterFirstWithHostNet");
    Ok(())
}

#[tokio::test]
async fn replicas_bring_a_budget_and_scaling_restarts_nothing() -> Result<()> {
    let (ns, _operator) = start().await?;
    ns.apply_object(inbound("a")).await?;
    applied(&ns, "a").await?;
    let single = ns.get("Deployment", "a").await?["spec"].take();

    ns.patch(KIND, "a", json!({"spec": {"replicas": 3}})).await?;
    let budget = ns.wait_exists("PodDisruptionBudget", "a").await?["spec"].take();
    assert_eq!([&budget["maxUnavailable"], &budget["selector"]], [&json!(1), &single["selector"]]);
    let scaled = ns.get("Deployment", "a").await?["spec"].take();
    assert_eq!([&scaled["replicas"], &scaled["template"]], [&json!(3), &single["template"]]);
    assert_eq!(scaled["strategy"]["rollingUpdate"], json!({"maxSurge": 0, "maxUnavailable": 1}));

    ns.patch(KIND, "a", json!({"spec": {"replicas": null}})).await?;
    ns.wait_gone("PodDisruptionBudget", "a").await?;
    ns.wait_for("Deployment", "a", "its first form", |it| it["spec"] == single).await.map(drop)
}

#[tokio::test]
async fn with_private_discovery_each_port_has_its_own_peer() -> Result<()> {
    let ns = namespace(&Cluster::shared().await?).await?;
    let _operator = operator().arg("--private-discovery").start(&ns).await?;
    let ports = json!([{"serviceUUID": "web", "port": "80"}]);
    ns.apply_object(entanglement(
        "out",
        json!({"host": "nas.lan", "additionalPorts": ports, "peerPort": 4001}),
    ))
    .await?;
    let ids = ns.wait_for(KIND, "out", "two IDs", |it| it["status"]["peerIDs"][1].is_string()).await?["status"]["peerIDs"].take();
    let variable = |container: &Value, name: &str| {
        container["env"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["name"] == name)
            .map(|it| it["value"].clone())
    };
    let second = ns.get("Deployment", "out").await?["spec"]["template"]["spec"]["containers"][1].take();
    assert_eq!(second["args"], json!(["service-add", "--log-level", "info", "web", "nas.lan:80"]));
    assert_eq!(variable(&second, "EDGEVPNLISTENMADDRS").unwrap(), "/ip4/0.0.0.0/tcp/4002,/ip6/::/tcp/4002");
    for switch in ["EDGEVPNDHT", "EDGEVPNAUTORELAY", "EDGEVPNNATMAP"] {
        assert_eq!(variable(&second, switch).unwrap(), "false");
    }

    let peer = format!("/dns4/home.example.com/tcp/4001/p2p/{}", ids[0].as_str().unwrap());
    let mut consumer = inbound("in");
    consumer["spec"]["peers"] = json!([peer]);
    ns.apply_object(consumer).await?;
    let deployment = ns.wait_exists("Deployment", "in").await?;
    assert_eq!(variable(container(&deployment), "EDGEVPNBOOTSTRAPPEERS").unwrap(), peer);
    Ok(())
}

#[tokio::test]
async fn nothing_is_written_at_rest_or_after_a_restart() -> Result<()> {
    let ns = namespace(&Cluster::shared().await?).await?;
    let mut operator = operator().arg("--resync-period=300ms").start(&ns).await?;
    // Empty values, defaults that the server fills in and a standing warning are what tends to be written again.
    let mut object = inbound("a");
    object["spec"]["host"] = json!("127.0.0.1");
    object["spec"]["env"] = json!([{"name": "A", "value": ""}, {"name": "B", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}]);
    object["spec"]["serviceSpec"] = json!({"clusterIP": "", "externalIPs": [], "sessionAffinityConfig": {}, "ports": [{"port": 8445, "nodePort": 0}]});
    ns.apply_object(object).await?;
    applied(&ns, "a").await?;
    ns.wait_event(KIND, "a", "LoopbackListener").await?;
    operator.wait_at_rest(CONTROLLER).await?;

    let before = operator.writes()?;
    operator.restart().await?;
    operator.wait_passes(CONTROLLER, 3).await?;
    assert_eq!(operator.writes()?, before);
    Ok(())
}
