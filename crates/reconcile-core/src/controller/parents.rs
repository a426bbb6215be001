//! Applies a parent's mode to its children, and to theirs.

use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{ApiResource, ObjectMeta};

use super::cache::Cache;
use crate::kubernetes::meta;
use crate::mode::{self, Mode};
use crate::outcome::{Outcome, State};
use crate::pass::PassState;
use crate::reconciler::Reconciler;

const MOST_ANCESTORS: usize = 4;

/// The caches of all controllers of the process.
pub(super) struct Parents(pub Vec<(ApiResource, Arc<Cache>)>);

impl Parents {
    /// Makes the pass a dry run if an ancestor asks for that. Returns the outcome if nothing may run at all.
    pub async fn apply_mode(
        &self,
        reconciler: &impl Reconciler,
        state: &mut PassState,
    ) -> Result<Option<Outcome>> {
        let mut next = state.parent_reference()?;
        // Owner references can form a circle.
        for _ in 0..MOST_ANCESTORS {
            let Some(owner) = next else { break };
            let Some(parent) = self.find(state, &owner).await? else { break };
            let title = format!("{} {}", owner.kind, owner.name);
            let annotation = parent.annotations.as_ref().and_then(|all| all.get(mode::ANNOTATION));
            let annotated = Mode::select(annotation.map(String::as_str), Mode::Reconcile);
            match annotated.and_then(|annotated| Ok(annotated.max(reconciler.parent_mode(&parent)?))) {
                Ok(Mode::Reconcile) => {}
                Ok(Mode::DryRun) => {
                    state.inherits_dry_run |= !state.dry_run;
                    state.dry_run = true;
                    state.notes.push(format!("The mode is that of {title}"));
                }
                Ok(Mode::Disable) | Err(_) => return Ok(Some(disabled(&title, state))),
            }
            let group = owner.api_version.split('/').next();
            let mut owners = parent.owner_references.into_iter().flatten();
            next = owners
                .find(|other| other.controller == Some(true) && other.api_version.split('/').next() == group);
        }
        Ok(None)
    }

    /// A deletion cannot be undone, so for one the parent is read live.
    async fn find(&self, state: &mut PassState, owner: &OwnerReference) -> Result<Option<ObjectMeta>> {
        if state.deleting {
            return state.read_parent(owner).await;
        }
        let Some((resource, cache)) = self.0.iter().find(|(resource, _)| resource.kind == owner.kind) else {
            return Ok(None);
        };
        let beside_child = format!("{}/{}", meta(state.writer.stored(), "namespace"), owner.name);
        let cached = cache.get(&beside_child.into()).or_else(|| cache.get(&owner.name.as_str().into()));
        match cached.filter(|parent| meta(parent, "uid") == owner.uid) {
            Some(parent) => state.use_cached_parent(resource, &parent, owner).await,
            None => state.read_parent(owner).await,
        }
    }
}

fn disabled(parent: &str, state: &PassState) -> Outcome {
    let message = if state.deleting {
        format!(
            "Reconciling of {parent} is disabled, so the finalizer holds this object; set that one's mode to \
             Reconcile to let the deletion go on"
        )
    } else {
        format!("Reconciling of {parent} is disabled; set that one's mode to Reconcile to resume")
    };
    Outcome::new(State::Suspended, "Disabled", message)
}
