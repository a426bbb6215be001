//! Finds a policy's VirtualMachines and its snapshots.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use kube::Api;
use kube::api::ListParams;
use kube::core::DeserializeGuard;
use reconcile_core::{Outcome, Pass, check_allowed};

use super::wanted::{LABEL, Wanted};
use crate::api::{VirtualMachine, VirtualMachineSnapshot, VirtualMachineSnapshotPolicy};
use crate::connection::{allows_all_guests, name_in};
use crate::snapshot::is_expired;

#[derive(Default)]
pub struct Observed {
    /// Those that the policy selects and may act on.
    pub machines: Vec<VirtualMachine>,
    /// One for each that it selects and may not act on.
    pub refusals: Vec<Outcome>,
    pub snapshots: Vec<VirtualMachineSnapshot>,
}

impl Observed {
    /// The snapshots that were asked for and have not been taken, by the name of their VirtualMachine.
    pub fn outstanding(&self) -> BTreeMap<&str, &VirtualMachineSnapshot> {
        let waiting = self.snapshots.iter().filter(|it| it.phase().is_none() && !is_expired(it));
        waiting.map(|snapshot| (snapshot.spec.virtual_machine_name.as_str(), snapshot)).collect()
    }
}

pub async fn observe(pass: &mut Pass<VirtualMachineSnapshotPolicy>, wanted: &Wanted) -> Result<Observed> {
    let mut observed = Observed { snapshots: pass.list(LABEL, &wanted.id).await?, ..Observed::default() };
    let mut open_connections = BTreeMap::new();
    for machine in selected(pass, wanted).await? {
        let reference = machine.spec.connection_ref.as_ref();
        let connection = name_in(reference).unwrap_or_default().to_owned();
        if !open_connections.contains_key(&connection) {
            open_connections.insert(connection.clone(), allows_all_guests(pass, reference).await?);
        }
        match check_allowed(&machine, pass.object()) {
            Err(refusal) if !open_connections[&connection] => observed.refusals.push(refusal),
            _ => observed.machines.push(machine),
        }
    }
    Ok(observed)
}

async fn selected(pass: &Pass<VirtualMachineSnapshotPolicy>, wanted: &Wanted) -> Result<Vec<VirtualMachine>> {
    let api = Api::<DeserializeGuard<VirtualMachine>>::all(pass.client());
    let listed = api.list(&ListParams::default().labels_from(&wanted.selector)).await;
    let listed = listed.context("Listing VirtualMachines by spec.labelSelector")?;
    let connection = name_in(pass.object().spec.connection_ref.as_ref());
    let is_selected = |machine: &VirtualMachine| {
        machine.metadata.deletion_timestamp.is_none()
            && (connection.is_none() || connection == name_in(machine.spec.connection_ref.as_ref()))
    };
    Ok(listed.into_iter().filter_map(|machine| machine.0.ok()).filter(is_selected).collect())
}
