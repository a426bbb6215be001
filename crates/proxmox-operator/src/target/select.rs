//! Finds the guests that a policy selects.

use std::collections::BTreeMap;
use std::fmt::Debug;

use anyhow::{Context, Result};
use kube::api::ListParams;
use kube::core::{DeserializeGuard, Selector};
use kube::{Api, ResourceExt};
use reconcile_core::{Object, Outcome, Pass, list_paged};

use super::Target;
use crate::api::GuestObjectKind;
use crate::connection::{self, name_in};

pub struct Criteria {
    pub kinds: Vec<GuestObjectKind>,
    pub labels: Selector,
    /// Where to look if guests have namespaces. Empty for the policy's own.
    pub namespaces: Vec<String>,
    /// The name of the guests' connection, which is empty for the environment's. `None` for any.
    pub connection: Option<String>,
}

#[derive(Default)]
pub struct Selection {
    /// Those that the policy may act on.
    pub targets: Vec<Target>,
    /// One for each that it may not act on.
    pub refusals: Vec<Outcome>,
}

impl Selection {
    /// Reports the guests that do not allow the policy. Returns the outcome if that leaves it nothing to do.
    pub fn report<K: Object>(&self, pass: &mut Pass<K>) -> Option<Outcome> {
        let left_out = self
            .refusals
            .first()
            .map(|first| format!("{} of the selected guests are left out. {first}", self.refusals.len()));
        if let Some(message) = &left_out {
            pass.set_condition("SpecHonoured", false, "NotAllowed", message);
            pass.warn("NotAllowed", message);
            pass.note(message);
        }
        self.targets.is_empty().then(|| match left_out {
            Some(message) => Outcome::stalled("NotAllowed", message),
            None => Outcome::ready(
                "NothingSelected",
                "No guest matches spec.labelSelector and spec.connectionRef",
            ),
        })
    }
}

/// A change of the guests wakes no policy, since each status that they write would.
pub async fn select<K: Object>(pass: &mut Pass<K>, criteria: &Criteria) -> Result<Selection> {
    let mut listed = Vec::new();
    if criteria.kinds.contains(&GuestObjectKind::VirtualMachine) {
        listed.extend(list(pass, criteria).await?.into_iter().map(Target::Machine));
    }
    if criteria.kinds.contains(&GuestObjectKind::Container) {
        listed.extend(list(pass, criteria).await?.into_iter().map(Target::Container));
    }

    let mut selection = Selection::default();
    let mut open_connections = BTreeMap::new();
    for target in listed {
        let connection = name_in(target.connection()).unwrap_or_default().to_owned();
        let is_elsewhere = criteria.connection.as_ref().is_some_and(|wanted| *wanted != connection);
        if is_elsewhere || target.meta().deletion_timestamp.is_some() {
            continue;
        }
        let Some(refusal) = target.own_refusal(pass) else {
            selection.targets.push(target);
            continue;
        };
        if !open_connections.contains_key(&connection) {
            open_connections.insert(connection.clone(), connection::allows(pass, target.connection()).await?);
        }
        match target.is_covered_by_connection() && open_connections[&connection] {
            true => selection.targets.push(target),
            false => selection.refusals.push(refusal),
        }
    }
    Ok(selection)
}

async fn list<T: Object + Clone + Debug, K: Object>(
    pass: &Pass<K>,
    criteria: &Criteria,
) -> Result<Vec<Box<T>>> {
    let by_labels = ListParams::default().labels_from(&criteria.labels);
    let in_namespace =
        |namespace: &String| by_labels.clone().fields(&format!("metadata.namespace={namespace}"));
    let lists = match (pass.is_namespaced::<T>().await?, &criteria.namespaces[..]) {
        (false, _) => vec![by_labels.clone()],
        (true, []) => pass.object().namespace().iter().map(in_namespace).collect(),
        (true, namespaces) => namespaces.iter().map(in_namespace).collect(),
    };
    let api = Api::<DeserializeGuard<T>>::all(pass.client());
    let mut objects = Vec::new();
    for params in lists {
        let listed = list_paged(&api, params).await;
        let listed = listed.with_context(|| format!("Listing {} by spec.labelSelector", T::plural(&())))?;
        objects.extend(listed.into_iter().filter_map(|object| object.0.ok()).map(Box::new));
    }
    Ok(objects)
}
