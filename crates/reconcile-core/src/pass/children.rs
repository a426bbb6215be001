//! Objects that the reconciled object controls.

use anyhow::{Context, Result, bail};
use kube::Resource;
use kube::api::{ApiResource, DeleteParams, Patch, PatchParams, Preconditions};
use serde_json::{Value, json};

use super::reads::typed;
use super::{Pass, Record, is_namespaced};
use crate::kubernetes::{Address, is_deleting, is_plain, managed_fields, meta};
use crate::{Object, Outcome, digest};

/// Holds a digest of what was last applied, which shows whether we now want something else.
const APPLIED: &str = "reconcile-core/applied";
const TAKEOVER_ATTEMPTS: usize = 5;

impl<K: Object> Pass<K> {
    /// Makes a child as `desired` says, and returns it as stored. Its namespace defaults to this object's.
    ///
    /// Fields that `desired` leaves out belong to others and stay, unless we set them before. Nothing is sent if
    /// nothing differs. A child that another program made for this object is taken over in place. A dry run gets
    /// the child as it is, or `desired` if there is none.
    ///
    /// This object wakes at every later change of the child, but not for this write, whose result it has seen.
    ///
    /// # Errors
    ///
    /// An [`Outcome`] if the name is taken by something that this object does not control (`ChildConflict`), if
    /// the old child is still going away (`ChildTerminating`) or if the server finds the child invalid
    /// (`InvalidChild`). Otherwise, the request failed.
    pub async fn apply<T: Object<Scope: 'static>>(&mut self, desired: T) -> Result<T> {
        let resource = ApiResource::erase::<T>(&());
        let child = self.record.child(&resource, is_namespaced::<T>(), serde_json::to_value(desired)?)?;
        typed(&resource, self.record.apply(child).await?)
    }

    /// Like [`apply`](Self::apply), but never changes a child that exists. For kinds such as Job.
    pub async fn create<T: Object<Scope: 'static>>(&mut self, desired: T) -> Result<T> {
        let resource = ApiResource::erase::<T>(&());
        let child = self.record.child(&resource, is_namespaced::<T>(), serde_json::to_value(desired)?)?;
        typed(&resource, self.record.create(child).await?)
    }

    /// Deletes the child of this name, if there is one. A namesake that this object does not control stays.
    pub async fn prune<T: Object<Scope: 'static>>(&mut self, name: &str) -> Result<()> {
        self.record.prune(&ApiResource::erase::<T>(&()), is_namespaced::<T>(), name).await
    }

    /// Whether this very object, and not an earlier namesake, is the controller of `other`.
    pub fn controls(&self, other: &impl Resource) -> bool {
        let mut owners = other.meta().owner_references.iter().flatten();
        owners.any(|owner| {
            owner.controller == Some(true) && Some(&owner.uid) == self.object.meta().uid.as_ref()
        })
    }
}

struct Child<'a> {
    resource: &'a ApiResource,
    namespace: Option<String>,
    address: Address,
    /// Kind and name, for messages.
    title: String,
    desired: Value,
}

impl Record {
    fn child<'a>(
        &self,
        resource: &'a ApiResource,
        namespaced: bool,
        mut desired: Value,
    ) -> Result<Child<'a>> {
        drop_nulls(&mut desired);
        let name = meta(&desired, "name").to_owned();
        if !is_plain(&name) {
            bail!(Outcome::stalled(
                "InvalidChild",
                format!("{name:?} cannot be the name of a {}", resource.kind)
            ));
        }
        let namespace = match meta(&desired, "namespace") {
            "" => self.home(namespaced)?,
            named => Some(named.to_owned()),
        };
        let owner = self.writer.stored();
        if desired["apiVersion"] == owner["apiVersion"] {
            for (label, value) in self.selected_labels() {
                desired["metadata"]["labels"][label] = value.into();
            }
        }
        if let Some(namespace) = &namespace {
            desired["metadata"]["namespace"] = namespace.as_str().into();
        }
        desired["metadata"]["ownerReferences"] = json!([{
            "apiVersion": owner["apiVersion"],
            "kind": owner["kind"],
            "name": meta(owner, "name"),
            "uid": meta(owner, "uid"),
            "controller": true,
            "blockOwnerDeletion": true,
        }]);
        let address = Address::new(resource, namespace.as_deref(), &name);
        Ok(Child { resource, namespace, address, title: format!("{} {name}", resource.kind), desired })
    }

    /// The live child, if it is ours to change.
    async fn existing(&mut self, child: &Child<'_>) -> Result<Option<Value>> {
        let live = self.read(child.resource, child.namespace.as_deref(), &child.address.name).await?;
        if let Some(live) = &live {
            check_control(self.writer.stored(), live, &child.title)?;
        }
        Ok(live)
    }

    /// A child may be missing because it was collected with its owner, whose deletion the cache has yet to see.
    async fn begin_creating(&mut self, child: &Child<'_>) -> Result<bool> {
        self.writer.ensure_staying().await?;
        self.begin(format!("create {}", child.title))
    }

    async fn apply(&mut self, mut child: Child<'_>) -> Result<Value> {
        let server = self.context.server.clone();
        let intent = digest(child.desired.to_string());
        child.desired["metadata"]["annotations"][APPLIED] = intent.as_str().into();
        let mut params = PatchParams::apply(server.manager);
        match self.existing(&child).await? {
            Some(live) => {
                let current = live["metadata"]["annotations"][APPLIED] == intent
                    && managed_fields::is_intact(&live, server.manager, &child.desired);
                if current || !self.begin(format!("update {}", child.title))? {
                    return Ok(live);
                }
                self.take_over(&child, live.clone())
                    .await
                    .with_context(|| format!("Taking over {}", child.title))?;
                // With a UID, the apply fails if the child was deleted or replaced since it was checked.
                child.desired["metadata"]["uid"] = meta(&live, "uid").into();
                params = params.force();
            }
            None if !self.begin_creating(&child).await? => return Ok(child.desired),
            // The server ignores the version when it creates. One that no child has makes the apply fail, instead of
            // seizing a namesake that has appeared since the check.
            None => child.desired["metadata"]["resourceVersion"] = "1".into(),
        }
        let request =
            child.address.collection.patch(&child.address.name, &params, &Patch::Apply(&child.desired));
        self.written(&child.title, server.send(request).await)
    }

    fn written(&self, title: &str, reply: kube::Result<Value>) -> Result<Value> {
        let written = reply.map_err(|error| refusal(title, error))?;
        self.context.expect_echo(&self.key, &written);
        Ok(written)
    }

    /// A child's own controller writes its status at any time, so a conflict here is routine.
    async fn take_over(&self, child: &Child<'_>, mut live: Value) -> Result<()> {
        let (server, owner) = (&self.context.server, meta(self.writer.stored(), "uid"));
        let mut attempt = 1;
        while let Some(record) = managed_fields::taken_over(&live, server.manager, owner) {
            let patch = json!({"metadata": {"managedFields": record, "resourceVersion": meta(&live, "resourceVersion")}});
            match server.merge(&child.address, None, &patch).await {
                Err(kube::Error::Api(status)) if status.code == 409 && attempt < TAKEOVER_ATTEMPTS => {
                    attempt += 1
                }
                result => return Ok(result.map(drop)?),
            }
            live = server.get(&child.address).await?.context("it was deleted meanwhile")?;
            check_control(self.writer.stored(), &live, &child.title)?;
        }
        Ok(())
    }

    async fn create(&mut self, child: Child<'_>) -> Result<Value> {
        if let Some(live) = self.existing(&child).await? {
            return Ok(live);
        }
        if !self.begin_creating(&child).await? {
            return Ok(child.desired);
        }
        let created = self.context.server.create(&child.address.collection, &child.desired).await;
        self.written(&child.title, created)
    }

    async fn prune(&mut self, resource: &ApiResource, namespaced: bool, name: &str) -> Result<()> {
        let namespace = self.home(namespaced)?;
        let title = format!("{} {name}", resource.kind);
        let Some(live) = self.read(resource, namespace.as_deref(), name).await? else { return Ok(()) };
        if check_control(self.writer.stored(), &live, &title).is_err()
            || !self.begin(format!("delete {title}"))?
        {
            return Ok(());
        }
        let same_object = Preconditions { uid: Some(meta(&live, "uid").to_owned()), resource_version: None };
        let params = DeleteParams::background().preconditions(same_object);
        let request = Address::new(resource, namespace.as_deref(), name).collection.delete(name, &params);
        match self.context.server.send(request).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            result => result.map(drop).with_context(|| format!("Deleting {title}")),
        }
    }
}

fn check_control(owner: &Value, child: &Value, title: &str) -> Result<(), Outcome> {
    let mut references = child["metadata"]["ownerReferences"].as_array().into_iter().flatten();
    let terminating =
        || Outcome::waiting("ChildTerminating", format!("Waiting for the old {title} to go away"));
    let conflict = |why: String| {
        Outcome::stalled(
            "ChildConflict",
            format!("{title} already exists and {why}; delete it or use another name"),
        )
    };
    match references.find(|reference| reference["controller"] == true) {
        _ if is_deleting(child) => Err(terminating()),
        Some(controller) if controller["uid"] == meta(owner, "uid") => Ok(()),
        // The garbage collector is about to remove what an earlier namesake left.
        Some(controller)
            if controller["kind"] == owner["kind"] && controller["name"] == meta(owner, "name") =>
        {
            Err(terminating())
        }
        Some(controller) => {
            let text = |field: &str| controller[field].as_str().unwrap_or_default();
            Err(conflict(format!("belongs to {} {}", text("kind"), text("name"))))
        }
        // Some Go operators leave out `controller` on a child that has no other owner.
        None if matches!(child["metadata"]["ownerReferences"].as_array().map(Vec::as_slice), Some([only]) if only["uid"] == meta(owner, "uid")) => {
            Ok(())
        }
        None => Err(conflict("was not made for this object".to_owned())),
    }
}

/// serde writes `None` as null, which an apply refuses.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

fn refusal(title: &str, error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) if status.is_invalid() => {
            Outcome::stalled("InvalidChild", status.message).into()
        }
        error => anyhow::Error::from(error).context(format!("Writing {title}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_live_child_of_this_very_object_may_be_changed() {
        let owner = json!({"kind": "Thing", "metadata": {"name": "a", "uid": "1"}});
        let by = |name, uid, controller| json!([{"kind": "Thing", "name": name, "uid": uid, "controller": controller}]);
        for (metadata, expected) in [
            (json!({"ownerReferences": by("a", "1", true)}), None),
            (
                json!({"ownerReferences": by("a", "1", true), "deletionTimestamp": "t"}),
                Some("ChildTerminating"),
            ),
            (json!({"ownerReferences": by("a", "0", true)}), Some("ChildTerminating")),
            (json!({"ownerReferences": by("b", "2", true)}), Some("ChildConflict")),
            (json!({"ownerReferences": by("a", "1", false)}), None),
            (json!({"ownerReferences": by("b", "2", false)}), Some("ChildConflict")),
            (json!({}), Some("ChildConflict")),
        ] {
            let verdict = check_control(&owner, &json!({"metadata": metadata}), "Job a");
            assert_eq!(verdict.err().map(|outcome| outcome.reason), expected, "{metadata}");
        }
    }
}
