//! Cluster API's Machine, in whichever version is served.

use anyhow::{Context, Result};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Preconditions};
use kube::{Api, ResourceExt};
use reconcile_core::{Object, Pass};
use serde_json::Value;

use crate::api::CloudStackMachine;

const GROUP: &str = "cluster.x-k8s.io";

#[cfg_attr(test, derive(serde::Deserialize))]
pub struct Machine(DynamicObject);

/// The Machine that owns a CloudStackMachine.
pub async fn machine_of<K: Object>(
    pass: &mut Pass<K>,
    object: &CloudStackMachine,
) -> Result<Option<Machine>> {
    let Some(owner) = object.owner_references().iter().find(|owner| owner.kind == "Machine") else {
        return Ok(None);
    };
    Ok(pass.get_any_version(GROUP, "Machine", &owner.name).await?.map(Machine))
}

impl Machine {
    pub fn name(&self) -> &str {
        self.0.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn is_being_deleted(&self) -> bool {
        self.0.metadata.deletion_timestamp.is_some()
    }

    pub fn has_node(&self) -> bool {
        self.0.data["status"]["nodeRef"]["name"].is_string()
    }

    pub fn failure_domain(&self) -> Option<&str> {
        self.0.data["spec"]["failureDomain"].as_str().filter(|name| !name.is_empty())
    }

    pub fn bootstrap_secret(&self) -> Option<&str> {
        self.0.data["spec"]["bootstrap"]["dataSecretName"].as_str().filter(|name| !name.is_empty())
    }

    /// Its MachineSet or control plane.
    pub fn controller_reference(&self) -> Option<&OwnerReference> {
        self.0.owner_references().iter().find(|owner| owner.controller == Some(true))
    }

    /// The spec and status of its MachineSet or control plane.
    pub async fn controller<K: Object>(&self, pass: &mut Pass<K>) -> Result<Option<Value>> {
        let Some(owner) = self.controller_reference() else { return Ok(None) };
        let group = owner.api_version.split('/').next().unwrap_or_default();
        Ok(pass.get_any_version(group, &owner.kind, &owner.name).await?.map(|owner| owner.data))
    }

    /// Has Cluster API drain its Node and replace it.
    pub async fn delete<K: Object>(&self, pass: &mut Pass<K>) -> Result<()> {
        if !pass.approve_one(format!("delete Machine {}", self.name())) {
            return Ok(());
        }
        let version =
            self.0.types.as_ref().and_then(|types| types.api_version.rsplit('/').next()).unwrap_or_default();
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, version, "Machine"));
        let machines = Api::<DynamicObject>::namespaced_with(
            pass.client(),
            &self.0.namespace().unwrap_or_default(),
            &resource,
        );
        let same_object = Preconditions { uid: self.0.uid(), resource_version: None };
        let deleted =
            machines.delete(self.name(), &DeleteParams::background().preconditions(same_object)).await;
        deleted.map(drop).with_context(|| format!("Deleting Machine {}", self.name()))
    }
}
