//! What a policy says about itself.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use reconcile_core::{Outcome, Pass};

use super::observe::Observed;
use super::wanted::Wanted;
use crate::api::VirtualMachineSnapshotPolicy;

const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
/// A change of the VirtualMachines wakes no policy, so one that has none looks again this soon.
const PAUSE_WITHOUT_MACHINES: Duration = Duration::from_secs(10);

pub fn report(
    pass: &mut Pass<VirtualMachineSnapshotPolicy>,
    wanted: &Wanted,
    observed: &Observed,
) -> Outcome {
    pass.object_mut().status.get_or_insert_default().next_schedule_time = Some(wanted.next.to_string());
    if let Some(message) = left_out(observed) {
        pass.set_condition("SpecHonoured", false, "NotAllowed", &message);
        pass.warn("NotAllowed", &message);
        pass.note(message);
    }
    // A pass can come early, and then asks again for what remains.
    let until_next = Duration::try_from(wanted.next.duration_since(Timestamp::now())).unwrap_or_default();
    let longest = if observed.machines.is_empty() { PAUSE_WITHOUT_MACHINES } else { Duration::MAX };
    outcome(observed).recheck_after(until_next.clamp(SHORTEST_PAUSE, longest))
}

fn outcome(observed: &Observed) -> Outcome {
    let outstanding = observed.outstanding();
    let overdue = observed.machines.iter().find_map(|machine| {
        let snapshot = outstanding.get(machine.name_any().as_str())?;
        let why = snapshot.status.as_ref()?.error_message.as_ref()?;
        let name = snapshot.name_any();
        Some(format!(
            "Its VM gets no other snapshot until VirtualMachineSnapshot {name} is taken or deleted: {why}"
        ))
    });
    if let Some(message) = overdue {
        return Outcome::waiting("SnapshotOverdue", message);
    }
    match (observed.machines.len(), left_out(observed)) {
        (0, Some(message)) => Outcome::stalled("NotAllowed", message),
        (0, None) => Outcome::ready(
            "NothingSelected",
            "No VirtualMachine matches spec.labelSelector and spec.connectionRef",
        ),
        (count, _) => Outcome::ready("Scheduled", format!("Taking snapshots of {count} VirtualMachines")),
    }
}

fn left_out(observed: &Observed) -> Option<String> {
    let first = observed.refusals.first()?;
    Some(format!("{} selected VirtualMachines get no snapshots. {first}", observed.refusals.len()))
}
