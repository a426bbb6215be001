//! Finds a policy's guests and its snapshots.

use std::collections::BTreeMap;

use anyhow::Result;
use kube::ResourceExt;
use reconcile_core::Pass;

use super::wanted::{LABEL, Wanted};
use crate::api::{
    GuestObjectKind, VirtualMachineSnapshot, VirtualMachineSnapshotPolicy, VirtualMachineSnapshotSpec,
};
use crate::snapshot::is_expired;
use crate::target::{self, Selection, Target};

pub struct Observed {
    /// The policy's.
    pub namespace: Option<String>,
    pub selection: Selection,
    pub snapshots: Vec<VirtualMachineSnapshot>,
}

/// Names a guest as a snapshot's spec does.
#[derive(Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct GuestKey<'a> {
    pub kind: GuestObjectKind,
    /// `None` unless it is in another namespace than the policy.
    pub namespace: Option<&'a str>,
    pub name: &'a str,
}

impl<'a> GuestKey<'a> {
    pub fn of(spec: &'a VirtualMachineSnapshotSpec) -> Self {
        Self { kind: spec.guest_kind(), namespace: spec.guest_namespace.as_deref(), name: spec.guest_name() }
    }
}

impl Observed {
    pub fn key_of<'a>(&self, target: &'a Target) -> GuestKey<'a> {
        let namespace =
            target.meta().namespace.as_deref().filter(|own| Some(*own) != self.namespace.as_deref());
        GuestKey { kind: target.kind(), namespace, name: target.name() }
    }

    /// The snapshots that were asked for and have not been taken.
    pub fn outstanding(&self) -> BTreeMap<GuestKey<'_>, &VirtualMachineSnapshot> {
        let waiting = self.snapshots.iter().filter(|it| it.phase().is_none() && !is_expired(it));
        waiting.map(|snapshot| (GuestKey::of(&snapshot.spec), snapshot)).collect()
    }
}

pub async fn observe(pass: &mut Pass<VirtualMachineSnapshotPolicy>, wanted: &Wanted) -> Result<Observed> {
    Ok(Observed {
        namespace: pass.object().namespace(),
        snapshots: pass.list(LABEL, &wanted.id).await?,
        selection: target::select(pass, &wanted.criteria).await?,
    })
}
