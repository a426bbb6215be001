//! Objects that the reconciled object controls.

use anyhow::Result;
use kube::Resource;
use kube::api::ApiResource;
use serde_json::json;

use super::Pass;
use super::ownership::{self, Claim};
use super::reads::typed;
use crate::object::{Object, is_namespaced};

impl<K: Object> Pass<K> {
    /// Makes a child as `desired` says, and returns it as stored. Its namespace defaults to this object's.
    ///
    /// Fields that `desired` leaves out belong to others and stay, unless we set them before. Nothing is sent if
    /// nothing differs. A child that another program made for this object is taken over in place, and one that
    /// lost its owner in an orphan deletion or a restore is taken back. A dry run gets
    /// the child as it is, or `desired` if there is none.
    ///
    /// Owner references in `desired` make those objects owners too, beside this one, which is the controller.
    ///
    /// A child that another program keeps changing is repaired less and less often, and the pass then reports
    /// `ChildContested` with that program's name.
    ///
    /// This object wakes at every later change of the child, but not for this write, whose result it has seen.
    ///
    /// # Errors
    ///
    /// An [`Outcome`](crate::Outcome) if the name is taken by something that this object does not control (`ChildConflict`), if
    /// the old child is still going away (`ChildTerminating`) or if the server finds the child invalid
    /// (`InvalidChild`). Otherwise, the request failed.
    pub async fn apply<T: Object<Scope: 'static>>(&mut self, desired: T) -> Result<T> {
        let resource = ApiResource::erase::<T>(&());
        let child = self.state.child(&resource, is_namespaced::<T>(), serde_json::to_value(desired)?)?;
        typed(&resource, &self.state.apply(child).await?)
    }

    /// Like [`apply`](Self::apply), but never changes a child that exists. For kinds such as Job.
    pub async fn create<T: Object<Scope: 'static>>(&mut self, desired: T) -> Result<T> {
        let resource = ApiResource::erase::<T>(&());
        let child = self.state.child(&resource, is_namespaced::<T>(), serde_json::to_value(desired)?)?;
        typed(&resource, &self.state.create(child).await?)
    }

    /// Like [`create`](Self::create), but only ever returns the child that this call made. For a child whose word is
    /// trusted, since anyone who may create its kind can forge an owner reference.
    ///
    /// # Errors
    ///
    /// As for [`apply`](Self::apply). Any namesake is a `ChildConflict`, and is tried again.
    pub async fn create_new<T: Object<Scope: 'static>>(&mut self, desired: T) -> Result<T> {
        let resource = ApiResource::erase::<T>(&());
        let child = self.state.child(&resource, is_namespaced::<T>(), serde_json::to_value(desired)?)?;
        typed(&resource, &self.state.create_new(child).await?)
    }

    /// Deletes the child of this name, if there is one. A namesake that this object does not control stays.
    pub async fn prune<T: Object<Scope: 'static>>(&mut self, name: &str) -> Result<()> {
        self.state.prune(&ApiResource::erase::<T>(&()), is_namespaced::<T>(), name).await
    }

    /// Takes back a child that lost its owner in an orphan deletion or a restore, and changes nothing else about it.
    /// Returns whether `child` is this object's, which in a dry run includes one that would be taken back.
    pub async fn reclaim<T: Object>(&mut self, child: &T) -> Result<bool> {
        if self.controls(child) {
            return Ok(true);
        }
        let resource = ApiResource::erase::<T>(&());
        let live = json!({"metadata": child.meta()});
        match ownership::claim(self.state.writer.stored(), &live, &resource.kind) {
            Ok(Claim::Controlled) => Ok(true),
            Ok(Claim::Orphaned | Claim::Unsigned) => {
                self.state.take_back(&resource, live).await.map(|_| true)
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
