//! What a policy says about itself.

use std::time::Duration;

use kube::ResourceExt;
use reconcile_core::{Outcome, Pass};

use super::observe::Observed;
use super::wanted::Wanted;
use crate::api::VirtualMachineSnapshotPolicy;

/// A change of the guests wakes no policy, so one that has none looks again this soon.
const PAUSE_WITHOUT_GUESTS: Duration = Duration::from_secs(10);

pub fn report(
    pass: &mut Pass<VirtualMachineSnapshotPolicy>,
    wanted: &Wanted,
    observed: &Observed,
) -> Outcome {
    pass.object_mut().status.get_or_insert_default().next_schedule_time = Some(wanted.times.next.to_string());
    let pause = wanted.times.until_next();
    if let Some(idle) = observed.selection.report(pass) {
        return idle.recheck_after(pause.min(PAUSE_WITHOUT_GUESTS));
    }
    let scheduled = format!("Taking snapshots of {} guests", observed.selection.targets.len());
    overdue(observed).unwrap_or(Outcome::ready("Scheduled", scheduled)).recheck_after(pause)
}

fn overdue(observed: &Observed) -> Option<Outcome> {
    let outstanding = observed.outstanding();
    observed.selection.targets.iter().find_map(|target| {
        let snapshot = outstanding.get(&observed.key_of(target))?;
        let why = snapshot.status.as_ref()?.error_message.as_ref()?;
        let message = format!(
            "{} gets no other snapshot until VirtualMachineSnapshot {} is taken or deleted: {why}",
            target.title(),
            snapshot.name_any()
        );
        Some(Outcome::waiting("SnapshotOverdue", message))
    })
}
