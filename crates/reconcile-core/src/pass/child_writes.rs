//! Creates, updates, takes back and deletes children.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use kube::api::{ApiResource, Patch, PatchParams};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::ownership::{self, APPLIED, Claim, OWNER};
use super::state::PassState;
use crate::digest::digest;
use crate::kubernetes::{Address, is_plain, managed_fields, meta};
use crate::outcome::Outcome;
use crate::queue::Revision;
use crate::triggers::Topic;

const TAKEOVER_ATTEMPTS: usize = 5;

pub(super) struct Child<'a> {
    resource: &'a ApiResource,
    namespace: Option<String>,
    address: Address,
    topic: Topic,
    /// Kind and name, for messages.
    title: String,
    desired: Value,
}

impl Child<'_> {
    /// The digest of what is to be applied.
    fn intent(&self) -> &str {
        self.desired["metadata"]["annotations"][APPLIED].as_str().unwrap_or_default()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Creation {
    Apply,
    Post,
}

enum Found {
    /// In a dry run, what would have been created.
    Created(Value),
    Existing(Value, Claim),
}

impl PassState {
    pub(super) fn child<'a>(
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
        let mut owners = desired["metadata"]["ownerReferences"].as_array().cloned().unwrap_or_default();
        owners.retain(|other| other["controller"] != true && other["uid"] != meta(owner, "uid"));
        owners.insert(0, ownership::controller_reference(owner));
        desired["metadata"]["ownerReferences"] = owners.into();
        desired["metadata"]["annotations"][OWNER] = ownership::signature(owner).into();
        let address = Address::new(resource, namespace.as_deref(), &name);
        let topic = self.topic(resource, namespace.as_deref(), &name);
        Ok(Child { resource, namespace, address, topic, title: format!("{} {name}", resource.kind), desired })
    }

    /// The live child, if it is ours to change.
    async fn existing(&mut self, child: &Child<'_>) -> Result<Option<(Value, Claim)>> {
        let live = self.read(child.resource, child.namespace.as_deref(), &child.address.name).await?;
        let live = live.map(Arc::unwrap_or_clone);
        let Some(live) = live else { return Ok(None) };
        let claim = ownership::claim(self.writer.stored(), &live, &child.resource.kind)?;
        Ok(Some((live, claim)))
    }

    /// Whether to try creating the child without looking first: this pass has seen that it is missing, or has just had
    /// to create a sibling for a new object. A wrong guess costs a refused request, since a creation replaces nothing.
    fn is_probably_missing(&self, child: &Child<'_>) -> bool {
        self.reads.was_absent(child.topic) || (self.is_first && self.has_created_a_child)
    }

    /// A child may be an orphan because its owner is being deleted, which the cache has yet to see. Taking it back
    /// then would hand it to the garbage collector.
    async fn begin_taking_back(&mut self, title: &str) -> Result<bool> {
        self.writer.ensure_staying().await?;
        self.begin(format!("take back {title}"))
    }

    /// Makes this object the controller of an orphan, and changes nothing else.
    pub(super) async fn take_back(&mut self, resource: &ApiResource, orphan: Value) -> Result<Value> {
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
        let namespace = orphan["metadata"]["namespace"].as_str();
        let address = Address::new(resource, namespace, meta(&orphan, "name"));
        let topic = self.watch(resource, namespace, &address.name).await;
        let written = self.context.server.merge(&address, None, &patch).await;
        self.written(topic, &title, written)
    }

    pub(super) async fn apply(&mut self, mut child: Child<'_>) -> Result<Value> {
        let intent = digest(child.desired.to_string());
        child.desired["metadata"]["annotations"][APPLIED] = intent.into();
        let applied = self.converge(&child).await?;
        let doubt = self.repairs.doubt(&child.title, child.intent(), Instant::now());
        self.contest = self.contest.take().or(doubt);
        Ok(applied)
    }

    async fn converge(&mut self, child: &Child<'_>) -> Result<Value> {
        if let Some(known) = self.reads.take_child(child.topic)
            && ownership::claim(self.writer.stored(), &known, &child.resource.kind) == Ok(Claim::Controlled)
            && self.is_as_desired(child, &known)
        {
            return Ok(known);
        }
        match self.find_or_create(child, Creation::Apply).await? {
            Found::Created(created) => Ok(created),
            Found::Existing(live, Claim::Controlled) if self.is_as_desired(child, &live) => Ok(live),
            Found::Existing(live, Claim::Controlled) => self.correct(child, live).await,
            Found::Existing(orphan, _) if self.begin_taking_back(&child.title).await? => {
                self.update(child, orphan).await
            }
            Found::Existing(orphan, _) => Ok(orphan),
        }
    }

    fn is_as_desired(&self, child: &Child<'_>, live: &Value) -> bool {
        live["metadata"]["annotations"][APPLIED] == child.intent()
            && managed_fields::is_intact(live, self.context.server.manager, &child.desired)
    }

    async fn correct(&mut self, child: &Child<'_>, live: Value) -> Result<Value> {
        if let Some(contest) = self.repairs.pause(&child.title, child.intent(), Instant::now()) {
            self.contest = Some(contest);
            return Ok(live);
        }
        if !self.begin(format!("update {}", child.title))? {
            return Ok(live);
        }
        let rival =
            managed_fields::rival(&live, self.context.server.manager, &child.desired).map(str::to_owned);
        let updated = self.update(child, live).await?;
        self.repairs.note(&child.title, child.intent(), rival, Instant::now());
        Ok(updated)
    }

    async fn update(&mut self, child: &Child<'_>, live: Value) -> Result<Value> {
        // With a UID, the apply fails if the child was deleted or replaced since it was checked.
        let mut desired = child.desired.clone();
        desired["metadata"]["uid"] = meta(&live, "uid").into();
        self.take_over(child, live).await.with_context(|| format!("Taking over {}", child.title))?;
        let params = PatchParams::apply(self.context.server.manager).force();
        let request = child.address.collection.patch(&child.address.name, &params, &Patch::Apply(&desired));
        let reply = self.context.server.send(request).await;
        self.written(child.topic, &child.title, reply)
    }

    async fn find_or_create(&mut self, child: &Child<'_>, creation: Creation) -> Result<Found> {
        let is_guess = self.is_probably_missing(child);
        if is_guess {
            self.watch(child.resource, child.namespace.as_deref(), &child.address.name).await;
        } else if let Some((live, claim)) = self.existing(child).await? {
            return Ok(Found::Existing(live, claim));
        }
        if let Some(contest) = self.repairs.pause(&child.title, child.intent(), Instant::now()) {
            bail!(contest);
        }
        // The child may have been collected with its owner, whose deletion the cache has yet to see.
        if !self.is_first {
            self.writer.ensure_staying().await?;
        }
        if !self.begin(format!("create {}", child.title))? {
            return Ok(Found::Created(child.desired.clone()));
        }
        let reply = self.send_creation(child, creation).await;
        let may_exist =
            matches!(&reply, Err(kube::Error::Api(status)) if matches!(status.code, 403 | 409 | 422));
        if is_guess
            && may_exist
            && let Some((live, claim)) = self.existing(child).await?
        {
            return Ok(Found::Existing(live, claim));
        }
        let created = self.written(child.topic, &child.title, reply)?;
        self.has_created_a_child = true;
        if creation == Creation::Apply && !self.is_first {
            self.repairs.note(&child.title, child.intent(), None, Instant::now());
        }
        Ok(Found::Created(created))
    }

    async fn send_creation(&self, child: &Child<'_>, creation: Creation) -> kube::Result<Value> {
        let server = &self.context.server;
        let Address { collection, name } = &child.address;
        if creation == Creation::Post {
            return server.create(collection, &child.desired).await;
        }
        // The server ignores the version when it creates. One that no child has makes the apply fail, instead of
        // seizing a namesake.
        let mut desired = child.desired.clone();
        desired["metadata"]["resourceVersion"] = "1".into();
        server
            .send(collection.patch(name, &PatchParams::apply(server.manager), &Patch::Apply(&desired)))
            .await
    }

    fn written(&mut self, topic: Topic, title: &str, reply: kube::Result<Value>) -> Result<Value> {
        let written = reply.map_err(|error| refusal(title, error))?;
        self.reads.note_write(topic, Revision::new(meta(&written, "uid"), meta(&written, "resourceVersion")));
        Ok(written)
    }

    /// A child's own controller writes its status at any time, so a conflict here is routine.
    async fn take_over(&self, child: &Child<'_>, mut live: Value) -> Result<()> {
        let server = &self.context.server;
        let owner = meta(self.writer.stored(), "uid");
        let mut attempt = 1;
        while let Some(record) = managed_fields::taken_over(&live, server.manager, owner, APPLIED) {
            let patch = json!({"metadata": {"managedFields": record, "resourceVersion": meta(&live, "resourceVersion")}});
            match server.merge::<IgnoredAny>(&child.address, None, &patch).await {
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

    pub(super) async fn create(&mut self, child: Child<'_>) -> Result<Value> {
        match self.find_or_create(&child, Creation::Post).await? {
            Found::Created(live) | Found::Existing(live, Claim::Controlled) => Ok(live),
            Found::Existing(orphan, _) => self.take_back(child.resource, orphan).await,
        }
    }

    pub(super) async fn create_new(&mut self, child: Child<'_>) -> Result<Value> {
        match self.find_or_create(&child, Creation::Post).await? {
            Found::Created(created) => Ok(created),
            Found::Existing(..) => {
                Err(Outcome::failed("ChildConflict", format!("{} already exists", child.title)).into())
            }
        }
    }

    pub(super) async fn prune(&mut self, resource: &ApiResource, namespaced: bool, name: &str) -> Result<()> {
        let namespace = self.home(namespaced)?;
        if self.reads.was_absent(self.topic(resource, namespace.as_deref(), name)) {
            return Ok(());
        }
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
