//! Writes to the reconciled object.
//!
//! Every write carries the resource version that it was made against, so it can neither land on a recreated
//! namesake nor hide someone else's change. After a conflict it is replayed on the live object, if that is still
//! the same object and nobody touched the same fields.

use std::borrow::Cow;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::diff::{append, collides, diff};
use super::json::{is_deleting, meta};
use super::lean::Lean;
use super::server::{Address, ApiServer};

const ATTEMPTS: usize = 4;

/// The object changed or went away during the pass. The pass ends quietly and another begins.
#[derive(Debug, thiserror::Error)]
#[error("the object changed during the pass")]
pub(crate) struct Superseded;

pub(crate) struct Writer {
    server: ApiServer,
    address: Address,
    /// The object as the server last showed it, without `managedFields`.
    stored: Arc<Value>,
    /// What we wrote to status and an older CRD pruned. It counts as stored, or each pass would write it again.
    pruned: Option<Value>,
    /// The generation that this pass acts on.
    generation: i64,
    superseded: bool,
    /// Whether a write that meets a newer version is given up, and not replayed. The first one that is stored ends this.
    pub is_strict: bool,
}

impl Writer {
    pub fn new(server: ApiServer, address: Address, stored: Value, pruned: Option<Value>) -> Self {
        let generation = generation(&stored);
        Self {
            server,
            address,
            stored: Arc::new(stored),
            pruned,
            generation,
            superseded: false,
            is_strict: false,
        }
    }

    pub fn stored(&self) -> &Value {
        &self.stored
    }

    pub fn into_stored(self) -> Value {
        Arc::unwrap_or_clone(self.stored)
    }

    pub fn pruned(&self) -> Option<&Value> {
        self.pruned.as_ref()
    }

    /// The status as we wrote it.
    pub fn status(&self) -> Cow<'_, Value> {
        let mut status = Cow::Borrowed(&self.stored["status"]);
        if let Some(pruned) = &self.pruned {
            json_patch::merge(status.to_mut(), pruned);
        }
        status
    }

    pub fn generation(&self) -> i64 {
        self.generation
    }

    /// Whether someone else has changed the object since the pass began.
    pub fn is_superseded(&self) -> bool {
        self.superseded
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        finalizers(&self.stored).any(|finalizer| finalizer == name)
    }

    /// Reads the live object, to learn whether the pass is superseded.
    pub async fn refresh(&mut self) -> Result<()> {
        let live = self.server.get_lean(&self.address).await.context("Reading the object again")?;
        let Some(live) = live.filter(|live| meta(live, "uid") == meta(&self.stored, "uid")) else {
            self.superseded = true;
            bail!(Superseded);
        };
        self.superseded |= meta(&live, "resourceVersion") != meta(&self.stored, "resourceVersion");
        self.stored = Arc::new(live);
        Ok(())
    }

    /// Fails if the object has gone, or has begun to, since the cache saw it.
    pub async fn ensure_staying(&self) -> Result<()> {
        let live = self.server.get_lean(&self.address).await.context("Reading the object again")?;
        let fields = ["uid", "deletionTimestamp"];
        if !live
            .is_some_and(|live| fields.iter().all(|field| meta(&live, field) == meta(&self.stored, field)))
        {
            bail!(Superseded);
        }
        Ok(())
    }

    /// Writes a merge patch of metadata and spec, and adds these finalizers with it.
    pub async fn write_object(&mut self, patch: &Value, new_finalizers: &[&str]) -> Result<()> {
        let base = self.stored.clone();
        let seen = self.generation;
        let edits_spec = !patch["spec"].is_null();
        self.write(None, |live| {
            if collides(patch, &base, live) || (edits_spec && generation(live) != seen) {
                bail!(Superseded);
            }
            let mut patch = Some(patch.clone());
            if !new_finalizers.is_empty() {
                append(&mut patch, patch_adding(new_finalizers, live)?);
            }
            Ok(patch)
        })
        .await
        .context("Updating the object")?;
        if edits_spec {
            self.generation = generation(&self.stored);
        }
        Ok(())
    }

    /// Writes a merge patch of status, unless it would change nothing.
    pub async fn write_status(&mut self, patch: &Value) -> Result<()> {
        let before = self.status();
        let mut intended = Value::clone(&before);
        json_patch::merge(&mut intended, patch);
        let Some(changes) = diff(&before, &intended) else { return Ok(()) };
        let patch = json!({"status": changes});
        let base = self.stored.clone();
        self.write(Some("status"), |live| {
            if collides(&patch, &base, live) {
                bail!(Superseded);
            }
            Ok(Some(patch.clone()))
        })
        .await
        .context("Updating status")?;
        self.pruned = diff(&self.stored["status"], &intended).filter(|_| !self.superseded);
        Ok(())
    }

    pub async fn add_finalizers(&mut self, names: &[&str]) -> Result<()> {
        self.write(None, |live| patch_adding(names, live))
            .await
            .with_context(|| format!("Adding the finalizer {}", names.join(", ")))
    }

    pub async fn remove_finalizer(&mut self, name: &str) -> Result<()> {
        self.write(None, |live| {
            let present = finalizers(live).any(|other| other == name);
            Ok(present.then(|| finalizer_patch(finalizers(live).filter(|&other| other != name))))
        })
        .await
        .with_context(|| format!("Removing the finalizer {name}"))
    }

    async fn write(
        &mut self,
        subresource: Option<&str>,
        patch: impl Fn(&Value) -> Result<Option<Value>>,
    ) -> Result<()> {
        let mut attempt = 1;
        loop {
            let Some(mut patch) = patch(&self.stored)? else { return Ok(()) };
            patch["metadata"]["resourceVersion"] = meta(&self.stored, "resourceVersion").into();
            let error = match self.server.merge(&self.address, subresource, &patch).await {
                Ok(Lean(written)) => {
                    self.stored = Arc::new(written);
                    self.is_strict = false;
                    return Ok(());
                }
                Err(error) => error,
            };
            if !matches!(&error, kube::Error::Api(status) if matches!(status.code, 404 | 409))
                || attempt == ATTEMPTS
            {
                return Err(error.into());
            }
            self.refresh().await?;
            if self.is_strict && self.superseded {
                bail!(Superseded);
            }
            attempt += 1;
        }
    }
}

fn generation(object: &Value) -> i64 {
    object["metadata"]["generation"].as_i64().unwrap_or_default()
}

fn finalizers(object: &Value) -> impl Iterator<Item = &str> {
    object["metadata"]["finalizers"].as_array().into_iter().flatten().filter_map(Value::as_str)
}

fn patch_adding(names: &[&str], live: &Value) -> Result<Option<Value>> {
    if is_deleting(live) {
        bail!(Superseded);
    }
    let is_missing = |name: &&str| finalizers(live).all(|other| other != *name);
    let missing: Vec<_> = names.iter().copied().filter(is_missing).collect();
    Ok((!missing.is_empty()).then(|| finalizer_patch(finalizers(live).chain(missing))))
}

fn finalizer_patch<'a>(names: impl Iterator<Item = &'a str>) -> Value {
    json!({"metadata": {"finalizers": names.collect::<Vec<_>>()}})
}
