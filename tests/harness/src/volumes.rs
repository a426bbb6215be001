//! A volume provisioner that hands out folders of the node.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::api::{Api, items, text};

const VOLUMES: &str = "/api/v1/persistentvolumes";
const INTERVAL: Duration = Duration::from_millis(500);

/// Serves the claims of one StorageClass until it is dropped. The class, volumes and folders then stay.
///
/// A volume's size is only a number: all of them share the file system of the state folder.
#[must_use = "claims are served only until this is dropped"]
pub struct Volumes {
    root: PathBuf,
    task: JoinHandle<()>,
}

impl Volumes {
    /// The folder of a claim's volume, which exists once the claim is bound.
    ///
    /// When a claim is deleted, this leads to its retained volume until a namesake is bound.
    pub fn dir(&self, namespace: &str, claim: &str) -> PathBuf {
        // The last slash makes programs such as `find` follow the link.
        link(&self.root, namespace, claim).join("")
    }

    pub(crate) async fn start(api: Api, root: PathBuf, class: &str) -> Result<Self> {
        let storage_class = json!({
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": {"name": class},
            "provisioner": "harness.test/folders",
            "reclaimPolicy": "Retain",
            "allowVolumeExpansion": true,
        });
        api.apply(&format!("/apis/storage.k8s.io/v1/storageclasses/{class}"), &storage_class).await?;
        fs::create_dir_all(&root)?;
        let provisioner = Provisioner { api, root: root.clone(), class: class.to_owned() };
        Ok(Self { root, task: tokio::spawn(provisioner.run()) })
    }
}

impl Drop for Volumes {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Provisioner {
    api: Api,
    root: PathBuf,
    class: String,
}

impl Provisioner {
    /// What fails is tried again on the next round. The warning shows in the output of a test that fails.
    async fn run(self) {
        loop {
            match self.api.get("/api/v1/persistentvolumeclaims").await {
                Ok(claims) => {
                    let is_ours = |claim: &&Value| claim["spec"]["storageClassName"] == self.class;
                    for claim in items(&claims["items"]).iter().filter(is_ours) {
                        if let Err(error) = self.serve(claim).await {
                            eprintln!("warning: cannot serve {}: {error:#}", claim["metadata"]["name"]);
                        }
                    }
                }
                Err(error) => eprintln!("warning: cannot list claims: {error:#}"),
            }
            tokio::time::sleep(INTERVAL).await;
        }
    }

    async fn serve(&self, claim: &Value) -> Result<()> {
        let (namespace, name) = (text(claim, "/metadata/namespace")?, text(claim, "/metadata/name")?);
        let own_volume = format!("pvc-{}", text(claim, "/metadata/uid")?);
        let volume = claim["spec"]["volumeName"].as_str();
        point(&link(&self.root, namespace, name), &self.root.join(volume.unwrap_or(&own_volume)))?;

        let size = json!({"storage": text(claim, "/spec/resources/requests/storage")?});
        let Some(volume) = volume else { return self.create(&own_volume, claim, &size).await };
        // The API server lets no request fall below the capacity, so one that differs is larger.
        if volume == own_volume && claim["status"]["phase"] == "Bound" && claim["status"]["capacity"] != size
        {
            self.api.merge(&format!("{VOLUMES}/{volume}"), &json!({"spec": {"capacity": size}})).await?;
            let status = format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims/{name}/status");
            self.api.merge(&status, &json!({"status": {"capacity": size}})).await?;
        }
        Ok(())
    }

    /// The controller manager then binds the volume to the claim that it names.
    async fn create(&self, name: &str, claim: &Value, size: &Value) -> Result<()> {
        if self.api.try_get(&format!("{VOLUMES}/{name}")).await?.is_some() {
            return Ok(());
        }
        let dir = self.root.join(name);
        fs::create_dir_all(&dir)?;
        // A kubelet does not apply `fsGroup` to a `hostPath`.
        fs::set_permissions(&dir, fs::Permissions::from_mode(0o777))?;
        let owner = &claim["metadata"];
        let spec = json!({
            "storageClassName": self.class,
            "capacity": size,
            "accessModes": claim["spec"]["accessModes"],
            "persistentVolumeReclaimPolicy": "Retain",
            "claimRef": {"namespace": owner["namespace"], "name": owner["name"], "uid": owner["uid"]},
            "hostPath": {"path": dir, "type": "Directory"},
        });
        self.api.post(VOLUMES, &json!({"metadata": {"name": name}, "spec": spec})).await.map(drop)
    }
}

/// No namespace has a dot in its name, so no two claims share a link.
fn link(root: &Path, namespace: &str, claim: &str) -> PathBuf {
    root.join(format!("{namespace}.{claim}"))
}

fn point(link: &Path, target: &Path) -> Result<()> {
    match fs::read_link(link) {
        Ok(current) if current == target => return Ok(()),
        Ok(_) => fs::remove_file(link)?,
        Err(_) => {}
    }
    Ok(symlink(target, link)?)
}
