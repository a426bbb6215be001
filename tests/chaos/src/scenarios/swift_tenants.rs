//! SwiftUser and SwiftBucket. The SwiftProxy has a scenario of its own, so here its part is played.

use anyhow::Result;
use serde_json::json;

use crate::backends::SwiftProxy;
use crate::scenario::Scenario;
use crate::world::World;

const STORE: &str = "
apiVersion: v1
kind: Secret
metadata: {name: proxy-signing-key}
stringData: {signingKey: planted-signing-key}
---
apiVersion: swift.openstack.org/v1beta1
kind: SwiftProxy
metadata: {name: proxy, annotations: {reconcile-core/mode: Disable}}
spec: {}
status: {endpoints: {public: 'http://swift-public:8080'}, usersSecret: proxy-users}
";

const USER: &str = "
apiVersion: swift.openstack.org/v1beta1
kind: SwiftUser
metadata: {name: app}
spec: {overlapMinutes: 0}
";

const BUCKET: &str = "
apiVersion: swift.openstack.org/v1beta1
kind: SwiftBucket
metadata: {name: photos}
spec: {}
";

pub fn all() -> Vec<Scenario> {
    let in_store = |name| {
        Scenario::new(name, "swift-operator")
            .backend(SwiftProxy::start)
            .with_empty_replies()
            .given(STORE)
            .meanwhile(play_proxy)
            .ignoring("secrets/proxy-access")
            .secret("planted-signing-key")
    };
    vec![
        in_store("swiftuser")
            .create(USER)
            .change("rotate", json!({"rotation": 1}))
            .irreversible()
            .change("promote", json!({"role": "Owner"}))
            .reversible([json!({"role": "ReadOnly"}), json!({"role": "ReadWrite"})])
            .ignoring("secrets/app-s3.data.AWS_ACCESS_KEY_ID")
            .ignoring("secrets/app-s3.data.AWS_SECRET_ACCESS_KEY")
            .ignoring("secrets/app-s3.data.ST_"),
        in_store("swiftbucket")
            .create(BUCKET)
            .change("limit", json!({"quota": "1Gi"}))
            .change("give-up", json!({"deletionPolicy": "Delete"}))
            .deferred()
            .reversible([json!({"quota": "2Gi"}), json!({"quota": "3Gi"})])
            .mistake(json!({"quota": "much"}), "InvalidSpec")
            .namesake_inherits()
            .leaving("bucket/photos"),
    ]
}

/// Gives the store a ready pod, and that pod the keys in the user's status.
async fn play_proxy(world: &World) -> Result<()> {
    let Some(proxy) = world.ns.try_get("SwiftProxy", "proxy").await? else { return Ok(()) };
    let backend = world.backend::<SwiftProxy>()?;
    if proxy["status"]["readyCount"].is_null() {
        let target = world.fill(&json!("$BACKEND"))?;
        let ip = backend.pod_ip(target.as_str().unwrap_or_default())?;
        let pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": "proxy", "labels": {"component": "swift-proxy"}},
            "spec": {"containers": [{"name": "proxy-agent", "image": "none"}]},
            "status": {"podIP": ip, "conditions": [{"type": "Ready", "status": "True"}]},
        });
        world.ns.apply_object(pod).await?;
        world.ns.patch_status("SwiftProxy", "proxy", json!({"readyCount": 1})).await?;
    }

    let Some(user) = world.ns.try_get("SwiftUser", "app").await? else { return Ok(()) };
    let keys = user["status"]["keys"].as_array().into_iter().flatten();
    let ids: Vec<_> = keys.filter_map(|key| Some(key["id"].as_str()?.to_owned())).collect();
    backend.accept_keys(ids);
    if user["status"]["conditions"][0]["reason"] != "WaitingForProxies" {
        return Ok(());
    }
    // The user looks again when the store's access file changes.
    let annotations = json!({"reconcile-core/played-change": fastrand::u64(..).to_string()});
    let metadata = json!({"name": "proxy-access", "annotations": annotations});
    let access = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata});
    world.ns.apply_object(access).await.map(drop)
}
