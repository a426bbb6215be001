//! Objects that the reconciled object controls.

use anyhow::{Context, Result, bail};
use kube::Resource;
use kube::api::{ApiResource, Patch, PatchParams};
use serde_json::{Value, json};

use super::ownership::{self, APPLIED, Claim, OWNER};
use super::reads::typed;
use super::{Pass, Record, is_namespaced};
use crate::kubernetes::{Address, is_plain, managed_fields, meta};
use crate::{Object, Outcome, digest};

const TAKEOVER_ATTEMPTS: usize = 5;

impl<K: Object> Pass<K> {
    /// Makes a child as `desired` says, and returns it as stored. Its namespace defaults to this object's.
    ///
    /// Fields that `desired` leaves out belong to others and stay, unless we set them before. Nothing is sent if
    /// nothing differs. A child that another program made for this object is taken over in place, and one that
    /// lost its owner in an orphan deletion or a restore is taken back. A dry run gets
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

    /// Takes back a child that lost its owner in an orphan deletion or a restore, and changes nothing else about it.
    /// Returns whether `child` is this object's, which in a dry run includes one that would be taken back.
    pub async fn reclaim<T: Object>(&mut self, child: &T) -> Result<bool> {
        if self.controls(child) {
            return Ok(true);
        }
        let resource = ApiResource::erase::<T>(&());
        let live = json!({"metadata": child.meta()});
        match ownership::claim(self.record.writer.stored(), &live, &resource.kind) {
            Ok(Claim::Controlled) => Ok(true),
            Ok(Claim::Orphaned | Claim::Unsigned) => {
                self.record.take_back(&resource, live).await.map(|_| true)
            }
            Err(_) => Ok(false),
        }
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
        desired["metadata"]["ownerReferences"] = json!([ownership::controller_reference(owner)]);
        desired["metadata"]["annotations"][OWNER] = ownership::signature(owner).into();
        let address = Address::new(resource, namespace.as_deref(), &name);
        Ok(Child { resource, namespace, address, title: format!("{} {name}", resource.kind), desired })
    }

    /// The live child, if it is ours to change.
    async fn existing(&mut self, child: &Child<'_>) -> Result<Option<(Value, Claim)>> {
        let live = self.read(child.resource, child.namespace.as_deref(), &child.address.name).await?;
        let Some(live) = live else { return Ok(None) };
        let claim = ownership::claim(self.writer.stored(), &live, &child.resource.kind)?;
        Ok(Some((live, claim)))
    }

    /// A child may be an orphan because its owner is being deleted, which the cache has yet to see. Taking it back
    /// then would hand it to the garbage collector.
    async fn begin_taking_back(&mut self, title: &str) -> Result<bool> {
        self.writer.ensure_staying().await?;
        self.begin(format!("take back {title}"))
    }

    /// Makes this object the controller of an orphan, and changes nothing else.
    async fn take_back(&mut self, resource: &ApiResource, orphan: Value) -> Result<Value> {
        let title = format!("{} {}", resource.kind, meta(&orphan, "name"));
        if !self.begin_taking_back(&title).await? {
            return Ok(orphan);
        }
        let owner = self.writer.stored();
        let mut references = orphan["metadata"]["ownerReferences"].as_array().cloned().unwrap_or_default();
        references.retain(|reference| reference["uid"] != meta(owner, "uid"));
        references.push(ownership::controller_reference(owner));
        let patch = json!({"metadata": {
            "resourceVersion": meta(&orphan, "resourceVersion"),
            "ownerReferences": references,
            "annotations": {OWNER: ownership::signature(owner)},
        }});
        let address = Address::new(resource, orphan["metadata"]["namespace"].as_str(), meta(&orphan, "name"));
        let written = self.context.server.merge(&address, None, &patch).await;
        self.written(&title, written)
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
            Some((live, claim)) => {
                let current = live["metadata"]["annotations"][APPLIED] == intent
                    && managed_fields::is_intact(&live, server.manager, &child.desired);
                let proceed = match claim {
                    Claim::Controlled => !current && self.begin(format!("update {}", child.title))?,
                    Claim::Orphaned | Claim::Unsigned => self.begin_taking_back(&child.title).await?,
                };
                if !proceed {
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
        while let Some(record) = managed_fields::taken_over(&live, server.manager, owner, APPLIED) {
            let patch = json!({"metadata": {"managedFields": record, "resourceVersion": meta(&live, "resourceVersion")}});
            match server.merge(&child.address, None, &patch).await {
                Err(kube::Error::Api(status)) if status.code == 409 && attempt < TAKEOVER_ATTEMPTS => {
                    attempt += 1
                }
                result => return Ok(result.map(drop)?),
            }
            live = server.get(&child.address).await?.context("it was deleted meanwhile")?;
            ownership::claim(self.writer.stored(), &live, &child.resource.kind)?;
        }
        Ok(())
    }

    async fn create(&mut self, child: Child<'_>) -> Result<Value> {
        match self.existing(&child).await? {
            Some((live, Claim::Controlled)) => return Ok(live),
            Some((orphan, _)) => return self.take_back(child.resource, orphan).await,
            None => {}
        }
        if !self.begin_creating(&child).await? {
            return Ok(child.desired);
        }
        let created = self.context.server.create(&child.address.collection, &child.desired).await;
        self.written(&child.title, created)
    }

    async fn prune(&mut self, resource: &ApiResource, namespaced: bool, name: &str) -> Result<()> {
        let namespace = self.home(namespaced)?;
        let Some(live) = self.read(resource, namespace.as_deref(), name).await? else { return Ok(()) };
        match ownership::claim(self.writer.stored(), &live, &resource.kind) {
            Ok(Claim::Controlled) => {}
            Ok(Claim::Orphaned) => self.writer.ensure_staying().await?,
            Ok(Claim::Unsigned) | Err(_) => return Ok(()),
        }
        self.delete(resource, namespace.as_deref(), name, meta(&live, "uid")).await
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
