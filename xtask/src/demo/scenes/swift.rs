//! A store of real Swift, with a user and a bucket.

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use harness::{Operator, Volumes, images::swift_obstacle};
use serde_json::json;

use super::{Board, Scene, Stage, Suggestion, goal, text, with_kubectl};
use crate::{demo::examples, operators::SWIFT, setup::step};

const STORAGE_CLASS: &str = "demo";
const OBJECT: &str = "photos/hello.txt";
const CONTENT: &str = "Hello from the demo";

pub struct Store {
    /// Why Swift's pods cannot run.
    obstacle: Option<String>,
    _volumes: Option<Volumes>,
}

impl Store {
    pub async fn start(stage: &mut Stage) -> Result<Self> {
        if let Some(obstacle) = stage.obstacle.clone().or_else(swift_obstacle) {
            stage.run(Operator::new(SWIFT)).await?;
            return Ok(Self { obstacle: Some(obstacle), _volumes: None });
        }
        step("Loading Swift's image. The first run makes it from Debian's packages, which takes minutes");
        let image = stage.ns.cluster().load_swift_image().await?;
        // The operator asks the pods how they are, which it can do only from inside the node's network.
        stage.install(SWIFT, json!({"swiftImage": image})).await?;
        let volumes = stage.ns.cluster().provide_volumes(STORAGE_CLASS).await?;
        Ok(Self { obstacle: None, _volumes: Some(volumes) })
    }
}

#[async_trait(?Send)]
impl Scene for Store {
    async fn apply(&self, stage: &Stage, board: &mut Board) -> Result<()> {
        let goal = goal(self.obstacle.as_deref());
        let mut objects = examples::load("swift-operator/store/swift.yaml", &stage.ns)?;
        let store = examples::find(&mut objects, "Swift")?;
        store["spec"] = json!({
            "storageClass": STORAGE_CLASS,
            "swiftStorage": {"replicas": 1, "storageRequest": "10Gi"},
            "swiftProxy": {"replicas": 1},
        });
        for (kind, name) in
            [("SwiftStorage", "swift-storage"), ("SwiftRing", "swift-ring"), ("SwiftProxy", "swift-proxy")]
        {
            board.follow(
                &json!({"apiVersion": store["apiVersion"], "kind": kind, "metadata": {"name": name}}),
                goal,
            )?;
        }
        objects.extend(examples::load("swift-operator/tenant/photos.yaml", &stage.ns)?);
        board.apply(objects, goal).await
    }

    async fn result(&self, stage: &Stage) -> Result<Vec<String>> {
        if let Some(obstacle) = &self.obstacle {
            stage.ns.wait_exists("StatefulSet", "swift-storage").await?;
            return Ok(vec![
                "The store has its hash values, its settings and its StatefulSet.".to_owned(),
                format!("No object was stored: {obstacle}."),
            ]);
        }
        call_s3(stage, &["--request", "PUT", "--data-binary", CONTENT])
            .await
            .context("cannot store an object")?;
        let read = call_s3(stage, &[]).await.context("cannot read the object")?;
        ensure!(read == CONTENT, "{OBJECT} came back as {read:?}");
        Ok(vec![
            format!("The user app stored s3://{OBJECT} over S3, and read it back: {read:?}."),
            "This is real OpenStack Swift, with one storage pod.".to_owned(),
        ])
    }

    fn suggestions(&self, stage: &Stage) -> [Suggestion; 3] {
        [
            with_kubectl(
                stage,
                "Grow the store by one pod. The operator adds its disk to the rings.",
                &[
                    r#"patch swifts swift --type merge -p '{"spec": {"swiftStorage": {"replicas": 2}}}'"#,
                    "get swiftrings --watch",
                ],
            ),
            with_kubectl(
                stage,
                "Give the user a new key. The old one works for another day.",
                &[
                    r#"patch swiftuser app --type merge -p '{"spec": {"rotation": 1}}'"#,
                    "describe swiftuser app",
                ],
            ),
            with_kubectl(
                stage,
                "Delete a storage pod. It comes back with the same disk.",
                &["delete pod swift-storage-0", "get pods,persistentvolumeclaims"],
            ),
        ]
    }
}

/// Calls the object's URL from the node, with the key of the example's user.
async fn call_s3(stage: &Stage, args: &[&str]) -> Result<String> {
    let secret = stage.ns.get("Secret", "app-s3").await?;
    let value = |key: &str| {
        anyhow::Ok(String::from_utf8(BASE64_STANDARD.decode(text(&secret, &format!("/data/{key}"))?)?)?)
    };
    // The key's id has a colon, at which curl's `--user` would split it.
    let login =
        format!("{}:{}", value("AWS_ACCESS_KEY_ID")?.replace(':', "%3A"), value("AWS_SECRET_ACCESS_KEY")?);
    // The node resolves no names.
    let service = stage.ns.get("Service", "swift-public").await?;
    let signed = [
        "--silent",
        "--show-error",
        "--fail",
        // The Service can be a moment behind its pod.
        "--retry",
        "5",
        "--retry-connrefused",
        "--aws-sigv4",
        &format!("aws:amz:{}:s3", value("AWS_REGION")?),
        "--header",
        "x-amz-content-sha256: UNSIGNED-PAYLOAD",
        "--header",
        "content-type: text/plain",
        &format!("http://{login}@{}:8080/{OBJECT}", text(&service, "/spec/clusterIP")?),
    ];
    stage.node()?.run("curl", &[&signed, args].concat()).await
}
