//! The examples that have been applied, and what became of them.

use anyhow::{Context, Result, ensure};
use harness::Namespace;
use serde_json::Value;

use super::state::{Progress, State, judge};

pub struct Board {
    pub namespace: Namespace,
    has_node: bool,
    rows: Vec<Row>,
}

struct Row {
    kind: String,
    /// The kind with its group, because a named cluster may serve another of the same name.
    full_kind: String,
    name: String,
    /// Only the kinds that an operator reconciles have one.
    state: Option<State>,
}

impl Board {
    pub fn new(namespace: Namespace, has_node: bool) -> Self {
        Self { namespace, has_node, rows: Vec::new() }
    }

    pub async fn apply(&mut self, object: Value) -> Result<()> {
        let row =
            Row::new(&object, self.has_node).context("an example lacks its apiVersion, kind or name")?;
        // A cluster-scoped example could have the name of something that matters to the cluster's owner.
        let existing = self.namespace.try_get(&row.full_kind, &row.name).await?;
        ensure!(existing.is_none(), "{} already exists, and the demo leaves it alone", row.title());
        let applied = self.namespace.apply_object(object).await;
        applied.with_context(|| format!("cannot apply {}", row.title()))?;
        self.rows.push(row);
        Ok(())
    }

    /// Reads every reconciled object again, and prints what has changed.
    pub async fn refresh(&mut self) -> Result<()> {
        for row in self.rows.iter_mut().filter(|row| row.state.is_some()) {
            let state = match self.namespace.try_get(&row.full_kind, &row.name).await? {
                Some(object) => judge(&object, self.has_node),
                None => Some(State { progress: Progress::Done, text: "was deleted".to_owned() }),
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

    /// The titles of the objects that have come this far.
    pub fn titles(&self, progress: Progress) -> Vec<String> {
        let matches = |row: &&Row| row.state.as_ref().is_some_and(|state| state.progress == progress);
        self.rows.iter().filter(matches).map(Row::title).collect()
    }

    pub fn count(&self, kind: &str) -> usize {
        self.rows.iter().filter(|row| row.kind == kind).count()
    }

    /// The reconciled kinds, as `kubectl get` takes them.
    pub fn kinds(&self) -> String {
        let mut kinds: Vec<_> =
            self.rows.iter().filter(|it| it.state.is_some()).map(|it| it.kind.to_lowercase()).collect();
        kinds.sort();
        kinds.dedup();
        kinds.join(",")
    }

    /// Deletes the examples, the last first so that each finds what its clean-up needs, and then the namespace.
    pub async fn remove(&self) -> Result<()> {
        for row in self.rows.iter().rev() {
            if self.namespace.try_get(&row.full_kind, &row.name).await?.is_some() {
                self.namespace.delete(&row.full_kind, &row.name).await?;
                self.namespace.wait_gone(&row.full_kind, &row.name).await?;
            }
        }
        self.namespace.delete("Namespace", self.namespace.name()).await
    }
}

impl Row {
    fn new(object: &Value, has_node: bool) -> Option<Self> {
        let kind = object["kind"].as_str()?.to_owned();
        let group = object["apiVersion"].as_str()?.split_once('/').map(|(group, _)| group);
        Some(Self {
            full_kind: group.map_or(kind.clone(), |group| format!("{kind}.{group}")),
            kind,
            name: object["metadata"]["name"].as_str()?.to_owned(),
            state: judge(object, has_node),
        })
    }

    fn title(&self) -> String {
        format!("{}/{}", self.kind, self.name)
    }

    fn print(&self) {
        if let Some(state) = &self.state {
            println!("  {:<40} {}", self.title(), state.text);
        }
    }
}
