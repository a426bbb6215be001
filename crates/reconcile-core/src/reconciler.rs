//! The trait that an operator implements.

use anyhow::Result;
use async_trait::async_trait;
use kube::api::ObjectMeta;

use crate::gauges::Gauges;
use crate::mode::Mode;
use crate::object::Object;
use crate::outcome::Outcome;
use crate::pass::Pass;

/// Brings objects of one kind about, and cleans up after them.
///
/// A pass can be cut short at any `await`, by a crash or by its [deadline](crate::Controller::deadline), so it must not wait for
/// slow work: record the work, and answer [`Outcome::waiting`]. An `Err` is retried with backoff, unless it
/// is an [`Outcome`], which stands as it is. Error text reaches status and events, so keep secrets out of it.
#[async_trait]
pub trait Reconciler: Send + Sync + 'static {
    /// The kind to reconcile. Its type needs only the fields that the reconciler uses: the others are
    /// preserved, and the runtime keeps `status.conditions` and `status.observedGeneration` by itself.
    type Object: Object;

    /// Moves the world toward what a live object asks for.
    async fn reconcile(&self, pass: &mut Pass<Self::Object>) -> Result<Outcome>;

    /// Undoes the outside effects of an object that is being deleted and has the
    /// [finalizer](crate::Controller::finalizer). [`Outcome::ready`] releases it; all else keeps it.
    ///
    /// Fields that cannot be decoded are left out of the object and named by [`Pass::unreadable_fields`]. Give
    /// the spec's fields `#[serde(default)]`, so that what remains can be decoded.
    async fn cleanup(&self, _pass: &mut Pass<Self::Object>) -> Result<Outcome> {
        Ok(Outcome::ready("Deleted", "Nothing is left to clean up"))
    }

    /// Runs in place of [`cleanup`](Self::cleanup) when the object goes because a CRD was deleted: its own, or an
    /// owner's. Nobody asked for anything else to be destroyed, so it may only release what the object holds.
    async fn abandon(&self, _pass: &mut Pass<Self::Object>) -> Result<Outcome> {
        Ok(Outcome::ready("Abandoned", "What was made for this object stays"))
    }

    /// Whether to store the finalizer before [`reconcile`](Self::reconcile) runs. A reconciler that finds out
    /// only during the pass answers `false`, and calls [`Pass::add_finalizer`] before its first effect.
    fn wants_finalizer(&self, _object: &Self::Object) -> bool {
        true
    }

    /// The mode that a switch of this kind's own asks for. The stricter of this and the
    /// `reconcile-core/mode` annotation applies.
    ///
    /// # Errors
    ///
    /// The switch has an unknown value. The text is reported, and nothing is changed.
    fn mode(&self, _object: &Self::Object) -> Result<Mode, String> {
        Ok(Mode::Reconcile)
    }

    /// Like [`mode`](Self::mode), for the object's controller in the same API group. The stricter of the two modes
    /// applies, also to a deletion, since a foreground deletion reaches children first.
    ///
    /// # Errors
    ///
    /// As for [`mode`](Self::mode).
    fn parent_mode(&self, _parent: &ObjectMeta) -> Result<Mode, String> {
        Ok(Mode::Reconcile)
    }

    /// Looks at a backend once for all objects, at [intervals](crate::Controller::poll_every), and returns
    /// the topics that changed. Objects that [subscribed](Pass::subscribe) to one of them get a pass.
    async fn poll(&self) -> Vec<String> {
        Vec::new()
    }

    /// Adds gauges about the cached objects to a scrape of `/metrics`. Nothing is kept between scrapes, so a
    /// deleted object's series go with it.
    fn measure(&self, _objects: impl Iterator<Item = Self::Object>, _gauges: &mut Gauges) {}
}
