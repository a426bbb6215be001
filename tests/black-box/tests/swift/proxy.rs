//! The SwiftProxy kind: logins, encryption, TLS and its Services.

use super::go_operator::owned_by;
use super::*;

const GO_CONFIG: &str = "[pipeline:main]\npipeline = cache authtoken s3api keystone kms_keymaster encryption proxy-server\n\
                         [filter:authtoken]\nauth_url = https://keystone.example.com\nregion_name = north\n";
const GO_KEYMASTER: &str = "[kms_keymaster]\nkey_id = 1234\npassword = old\n";

async fn surroundings() -> Result<(Namespace, SwiftPods)> {
    let ns = namespace().await?;
    add_inputs(&ns).await?;
    ns.apply_object(core("Service", "memcached", "spec", json!({"clusterIP": "None"}))).await?;
    Ok((ns.clone(), SwiftPods::start(&ns)))
}

async fn put_secret(ns: &Namespace, name: &str, values: Value) -> Result<()> {
    ns.apply_object(core("Secret", name, "stringData", values)).await.map(drop)
}

async fn ask(ns: &Namespace, spec: Value) -> Result<()> {
    ns.apply_object(resource(PROXY.0, PROXY.1, spec)).await.map(drop)
}

/// The main config file, once the spec has been acted on.
async fn config(ns: &Namespace) -> Result<String> {
    ns.wait_ready(PROXY.0, PROXY.1).await?;
    secret_text(ns, "swift-proxy-config", "00-proxy-server.conf").await
}

#[tokio::test]
async fn users_come_from_a_secret_and_a_bad_one_replaces_nothing() -> Result<()> {
    let (ns, _pods) = surroundings().await?;
    let _operator = operator().start(&ns).await?;
    ask(&ns, json!({"auth": {"usersSecret": "team"}})).await?;
    why_not(&ns, PROXY, "SecretNotFound").await?;
    put_secret(&ns, "team", json!({"lab.ann": "%(x)s\n"})).await?;
    ns.wait_ready(PROXY.0, PROXY.1).await?;
    let good = secret_text(&ns, "swift-proxy-access", "access.json").await?;
    let users = &serde_json::from_str::<Value>(&good)?["users"];
    assert_eq!(*users, json!({"lab:ann": {"key": "%(x)s", "groups": [".admin"]}}));
    assert_eq!(ns.try_get("Secret", "swift-proxy-users").await?, None);

    put_secret(&ns, "team", json!({"lab.ann": "hidden .reseller_admin"})).await?;
    let refusal = why_not(&ns, PROXY, "InvalidSecret").await?;
    assert!(refusal.contains("lab.ann") && !refusal.contains("hidden"), "{refusal}");
    assert_eq!(secret_text(&ns, "swift-proxy-access", "access.json").await?, good);
    Ok(())
}

#[tokio::test]
async fn keystone_stays_until_the_spec_names_another_method() -> Result<()> {
    let (ns, _pods) = surroundings().await?;
    let _operator = operator().start(&ns).await?;
    put_secret(&ns, "osp-secret", json!({"SwiftPassword": "first"})).await?;
    ask(&ns, json!({})).await?;
    why_not(&ns, PROXY, "KeystoneNotFound").await?;
    ask(&ns, json!({"auth": {"keystoneURL": "https://keystone.example.com/v3/"}})).await?;
    let first = config(&ns).await?;
    assert!(
        first.contains("\nauth_url = https://keystone.example.com\n")
            && first.contains("\npassword = first\n")
    );

    ask(&ns, json!({})).await?;
    assert_eq!(config(&ns).await?, first);
    ns.delete("Secret", "osp-secret").await?;
    why_not(&ns, PROXY, "SecretNotFound").await?;
    put_secret(&ns, "application", json!({"AC_ID": "id", "AC_SECRET": "second"})).await?;
    ask(&ns, json!({"auth": {"applicationCredentialSecret": "application"}})).await?;
    assert!(config(&ns).await?.contains("\napplication_credential_secret = second\n"));
    ask(&ns, json!({"auth": {"usersSecret": "team"}})).await?;
    why_not(&ns, PROXY, "KeystoneInUse").await?;
    ask(&ns, json!({"auth": {"method": "TempAuth"}})).await?;
    assert!(!config(&ns).await?.contains("keystone"));
    Ok(())
}

#[tokio::test]
async fn the_go_operators_proxy_keeps_its_keystone_its_key_and_its_addresses() -> Result<()> {
    for (labels, main) in [
        (json!({"service": "swift", "component": PROXY.1}), "00-proxy-server.conf"),
        (json!({"app.kubernetes.io/name": PROXY.0}), "proxy-server.conf"),
    ] {
        let (ns, _pods) = surroundings().await?;
        let spec =
            json!({"encryptionEnabled": true, "ceilometerEnabled": true, "containerImageProxy": "swift:1"});
        let owner = ns.apply_object(resource(PROXY.0, PROXY.1, spec)).await?;
        put_secret(&ns, "osp-secret", json!({"SwiftPassword": "new"})).await?;
        let containers =
            ["proxy-httpd", "proxy-server"].map(|name| json!({"name": name, "image": "swift:1"}));
        let template = json!({"metadata": {"labels": labels}, "spec": {"containers": containers}});
        let files = json!({main: GO_CONFIG, "keymaster.conf": GO_KEYMASTER});
        for child in [
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": PROXY.1},
                "spec": {"selector": {"matchLabels": labels}, "template": template}}),
            core("Secret", "swift-proxy-config-data", "stringData", files),
            core(
                "Service",
                "swift-public",
                "spec",
                json!({"selector": labels, "ports": [{"name": "swift-public", "port": 8080}]}),
            ),
        ] {
            ns.create_as("manager", owned_by(&owner, child)).await?;
        }
        ns.apply_object(foreign_crd("keystone.openstack.org", "KeystoneService", "keystoneservices")).await?;
        ns.apply_object(json!({"apiVersion": "keystone.openstack.org/v1beta1", "kind": "KeystoneService",
            "metadata": {"name": "swift", "finalizers": ["openstack.org/swiftproxy"]}}))
            .await?;
        let service = ns.get("Service", "swift-public").await?;

        let _operator = operator().start(&ns).await?;
        assert!(why_not(&ns, PROXY, "Unsupported").await?.contains("spec.ceilometerEnabled"));
        assert_eq!(ns.get("Deployment", PROXY.1).await?["metadata"]["generation"], 1);
        ns.patch(PROXY.0, PROXY.1, json!({"spec": {"ceilometerEnabled": false, "encryptionEnabled": false}}))
            .await?;
        let ours = config(&ns).await?;
        for line in
            ["kms_keymaster encryption", "disable_encryption = true", "example.com", "region_name = north"]
        {
            assert!(ours.contains(line), "{line}: {ours}");
        }
        assert_eq!(
            secret_text(&ns, "swift-proxy-config", "keymaster.conf").await?,
            GO_KEYMASTER.replace("old", "new")
        );
        assert_eq!(secret_text(&ns, "swift-proxy-config-data", main).await?, GO_CONFIG);
        let workload = ns.get("Deployment", PROXY.1).await?;
        assert!(container(&workload, "proxy-httpd").is_null());
        assert_eq!(workload["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"], 0);
        assert_eq!(ns.get("Service", "swift-public").await?["spec"], service["spec"]);

        ns.delete(PROXY.0, PROXY.1).await?;
        ns.wait_gone(PROXY.0, PROXY.1).await?;
        assert_eq!(ns.get("KeystoneService", "swift").await?["metadata"].get("finalizers"), None);
        ns.wait_gone("Secret", "swift-proxy-config").await?;
        ask(&ns, json!({"auth": {"keystoneURL": "https://keystone.example.com"}})).await?;
        assert!(config(&ns).await?.contains("kms_keymaster encryption"), "the key outlives the proxy");
    }
    Ok(())
}

#[tokio::test]
async fn each_endpoint_has_its_own_certificate_service_and_address() -> Result<()> {
    let (ns, _pods) = surroundings().await?;
    let _operator = operator().arg("--swift-image=ours:1").start(&ns).await?;
    put_secret(&ns, "public", json!({"tls.crt": "one", "tls.key": "key"})).await?;
    let public = json!({"endpointURL": "https://s3.example.com", "spec": {"type": "LoadBalancer"},
        "metadata": {"annotations": {"pool": "edge"}}});
    ask(&ns, json!({"tls": {"api": {"public": {"secretName": "public"}}}, "override": {"service": {"public": public}}}))
        .await?;
    let endpoints = &ns.wait_ready(PROXY.0, PROXY.1).await?["status"]["endpoints"];
    let internal = format!("http://swift-internal.{}.svc:8080", ns.name());
    assert_eq!(*endpoints, json!({"public": "https://s3.example.com", "internal": internal}));
    let service = ns.get("Service", "swift-public").await?;
    assert!(
        service["spec"]["type"] == "LoadBalancer" && service["metadata"]["annotations"]["pool"] == "edge"
    );
    assert_eq!(ns.get("Service", "swift-internal").await?["spec"]["ports"][0]["targetPort"], 8082);

    let before = ns.get("Deployment", PROXY.1).await?;
    assert_eq!(container(&before, "proxy-tls")["image"], "ours:1");
    assert!(named(&container(&before, "proxy-server")["volumeMounts"], "tls-public").is_null());
    put_secret(&ns, "public", json!({"tls.crt": "two", "tls.key": "key"})).await?;
    ns.wait_for("Deployment", PROXY.1, "a restart", |it| pod(it) != pod(&before)).await.map(drop)
}

#[tokio::test]
async fn the_ingress_example_gives_https_urls_and_buckets_by_host_name() -> Result<()> {
    let store = super::store::Store::empty().await?;
    store.ns.apply_file(format!("{EXAMPLES}/ingress/swift.yaml")).await?;
    assert_eq!(store.ready().await?["status"]["endpoints"]["public"], "https://s3.example.com");
    let config = config(&store.ns).await?;
    for line in ["\nstorage_domain = s3.example.com\n", "\nhttps_hosts = s3.example.com\n"] {
        assert!(config.contains(line), "{line}: {config}");
    }
    Ok(())
}

#[tokio::test]
async fn a_pod_that_the_server_refuses_is_explained() -> Result<()> {
    let (ns, _pods) = surroundings().await?;
    let _operator = operator().start(&ns).await?;
    ns.apply_object(core("ResourceQuota", "none", "spec", json!({"hard": {"pods": "0"}}))).await?;
    ns.patch_status("ResourceQuota", "none", json!({"hard": {"pods": "0"}, "used": {"pods": "0"}})).await?;
    ask(&ns, json!({})).await?;
    assert!(why_not(&ns, PROXY, "PodRefused").await?.contains("exceeded quota"));
    Ok(())
}
