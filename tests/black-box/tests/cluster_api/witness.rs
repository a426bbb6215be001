//! Sees every version of an automation, and checks each `Ready` against the machines of that very moment.

use std::cell::RefCell;
use std::pin::pin;

use anyhow::{Context, Result, bail, ensure};
use futures::TryStreamExt;
use harness::{Namespace, condition};
use kube::api::{
    ApiResource, DynamicObject, GroupVersionKind, ListParams, VersionMatch, WatchEvent, WatchParams,
};
use kube::{Api, ResourceExt};

pub struct Witness {
    automations: Api<DynamicObject>,
    machines: Api<DynamicObject>,
    /// The resource version from before any automation existed.
    beginning: String,
    ready_on: RefCell<Vec<String>>,
}

impl Witness {
    pub async fn new(ns: &Namespace) -> Result<Self> {
        let api = |group, version, kind| {
            let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
            Api::<DynamicObject>::namespaced_with(ns.cluster().client(), ns.name(), &resource)
        };
        let automations =
            api("kubernetesupgraded.dimitrikoshkin.com", "v1alpha1", "InClusterUpgradeAutomation");
        let machines = api("infrastructure.cluster.x-k8s.io", "v1beta3", "CloudStackMachine");
        let listed = automations.list(&ListParams::default()).await?;
        let beginning = listed.metadata.resource_version.context("the list has no version")?;
        Ok(Self { automations, machines, beginning, ready_on: RefCell::default() })
    }

    /// The images on which the automation has been ready, in order.
    pub fn ready_on(&self) -> Vec<String> {
        let mut images = self.ready_on.borrow().clone();
        images.dedup();
        images
    }

    /// It returns only with an error.
    pub async fn run(&self) -> Result<()> {
        let mut version = self.beginning.clone();
        loop {
            let mut events = pin!(self.automations.watch(&WatchParams::default(), &version).await?);
            while let Some(event) = events.try_next().await? {
                version = match event {
                    WatchEvent::Added(it) | WatchEvent::Modified(it) | WatchEvent::Deleted(it) => {
                        self.check(&it).await?;
                        it.resource_version().unwrap_or_default()
                    }
                    WatchEvent::Bookmark(bookmark) => bookmark.metadata.resource_version,
                    WatchEvent::Error(status) => bail!("the watch failed: {}", status.message),
                };
            }
        }
    }

    /// Both kinds are in one etcd, so the automation's resource version also names a state of the machines. A
    /// CloudStackMachine goes only after its VM.
    async fn check(&self, automation: &DynamicObject) -> Result<()> {
        let Some(ready) = condition(&automation.data, "Ready") else { return Ok(()) };
        println!("automation: {} {}", ready["reason"], ready["message"]);
        if ready["status"] != "True" {
            return Ok(());
        }
        let image =
            automation.data["status"]["clusterImage"]["id"].as_str().context("status has no image")?;
        let moment = automation.resource_version().unwrap_or_default();
        let machines =
            self.machines.list(&ListParams::default().at(&moment).matching(VersionMatch::Exact)).await?;
        let booted = Vec::from_iter(machines.iter().map(|machine| &machine.data["spec"]["template"]["name"]));
        ensure!(
            booted.len() >= 2 && booted.iter().all(|template| **template == image),
            "the automation is ready on {image} while the machines have {booted:?}"
        );
        self.ready_on.borrow_mut().push(image.to_owned());
        Ok(())
    }
}
