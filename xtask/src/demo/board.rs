//! The examples that have been applied, and what became of them.

use anyhow::{Context, Result, ensure};
use harness::Namespace;
use serde_json::Value;

use super::state::{Goal, State, judge};

pub struct Board {
    ns: Namespace,
    applied: Vec<Name>,
    rows: Vec<Row>,
}

struct Name {
    /// With its group, because a named cluster may serve another kind of the same name.
    kind: String,
    name: String,
}

/// An object whose status is shown.
struct Row {
    name: Name,
    goal: Goal,
    state: State,
}

impl Board {
    pub fn new(ns: Namespace) -> Self {
        Self { ns, applied: Vec::new(), rows: Vec::new() }
    }

    /// Applies objects, and follows the status of all that are not Secrets.
    pub async fn apply(&mut self, objects: Vec<Value>, goal: Goal) -> Result<()> {
        for object in objects.iter().filter(|object| object["kind"] != "Secret") {
            self.follow(object, goal)?;
        }
        self.apply_only(objects).await
    }

    /// Applies objects that have no `Ready` condition.
    pub async fn apply_only(&mut self, objects: Vec<Value>) -> Result<()> {
        for object in objects {
            let name = Name::of(&object)?;
            // A cluster-scoped example could have the name of something that matters to the cluster's owner.
            let existing = self.ns.try_get(&name.kind, &name.name).await?;
            ensure!(existing.is_none(), "{name} already exists, and the demo leaves it alone");
            self.ns.apply_object(object).await.with_context(|| format!("cannot apply {name}"))?;
            self.applied.push(name);
        }
        Ok(())
    }

    /// Follows the status of an object, which need not exist yet.
    pub fn follow(&mut self, object: &Value, goal: Goal) -> Result<()> {
        self.rows.push(Row { name: Name::of(object)?, goal, state: State::unsettled("does not exist") });
        Ok(())
    }

    /// Reads every followed object again, and prints what has changed.
    pub async fn refresh(&mut self) -> Result<()> {
        for row in &mut self.rows {
            let state = match self.ns.try_get(&row.name.kind, &row.name.name).await? {
                Some(object) => judge(&object, row.goal),
                None => State::unsettled("does not exist"),
            };
            if state != row.state {
                row.state = state;
                row.print();
            }
        }
        Ok(())
    }

    pub fn print(&self) {
        self.rows.iter().for_each(Row::print);
    }

    pub fn is_ready(&self) -> bool {
        self.rows.iter().all(|row| row.state.is_ready)
    }

    pub fn unsettled(&self) -> Vec<String> {
        self.rows.iter().filter(|row| !row.state.is_settled).map(|row| row.name.to_string()).collect()
    }

    /// Deletes the examples, the last first so that each finds what its clean-up needs, and then the namespace.
    pub async fn remove(&self) -> Result<()> {
        for Name { kind, name } in self.applied.iter().rev() {
            if self.ns.try_get(kind, name).await?.is_some() {
                self.ns.delete(kind, name).await?;
                self.ns.wait_gone(kind, name).await?;
            }
        }
        // An operator loses its rights with the namespace, so it must first have released what it made there.
        for Row { name: Name { kind, name }, .. } in &self.rows {
            let made = self.ns.try_get(kind, name).await?.unwrap_or_default();
            if made["metadata"]["namespace"] == self.ns.name() {
                self.ns.wait_gone(kind, name).await?;
            }
        }
        self.ns.delete("Namespace", self.ns.name()).await
    }
}

impl Name {
    fn of(object: &Value) -> Result<Self> {
        let text = |pointer| {
            object
                .pointer(pointer)
                .and_then(Value::as_str)
                .with_context(|| format!("an example lacks {pointer}"))
        };
        let kind = match text("/apiVersion")?.split_once('/') {
            Some((group, _)) => format!("{}.{group}", text("/kind")?),
            None => text("/kind")?.to_owned(),
        };
        Ok(Self { kind, name: text("/metadata/name")?.to_owned() })
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let kind = self.kind.split('.').next().unwrap_or_default();
        formatter.pad(&format!("{kind}/{}", self.name))
    }
}

impl Row {
    fn print(&self) {
        println!("  {:<34} {}", self.name, self.state.text);
    }
}
