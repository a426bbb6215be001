//! Why a pod's init container, `programs/prepare.py`, keeps Swift from starting on its disk.

use k8s_openapi::api::core::v1::{ContainerStateTerminated, Pod};
use reconcile_core::Outcome;

use super::observe::{Instance, Observed};

/// The Go operator's pods have an init container of the same name.
pub const CONTAINER: &str = "xattr-restore";
/// On a claim, from a user: its disk may start although it has been away too long.
pub const REJOIN: &str = "swift.openstack.org/rejoin";

const NO_XATTRS: i32 = 95;
const OTHER_HASH_VALUES: i32 = 96;
const OTHER_PART_POWER: i32 = 97;
const AWAY_TOO_LONG: i32 = 98;
const NO_WORD: i32 = 99;

/// How the init container last ended, if it failed.
pub fn failure(pod: &Pod) -> Option<&ContainerStateTerminated> {
    let statuses = pod.status.as_ref()?.init_container_statuses.as_ref()?;
    let status = statuses.iter().find(|status| status.name == CONTAINER)?;
    let end = [&status.state, &status.last_state].into_iter().find_map(|it| it.as_ref()?.terminated.as_ref());
    end.filter(|end| end.exit_code != 0)
}

pub fn has_other_hash_values(instance: &Instance) -> bool {
    instance.pod.as_ref().and_then(failure).is_some_and(|end| end.exit_code == OTHER_HASH_VALUES)
}

pub fn outcome(seen: &Observed, instance: &Instance) -> Option<Outcome> {
    let end = failure(instance.pod.as_ref()?)?;
    let pod = seen.pod_name(instance);
    let claim = seen.shape.claim_name(instance.ordinal);
    let cause = format!(
        "The disk of claim {claim} {}",
        end.message.as_deref().map_or("is refused by its pod", str::trim)
    );
    let choice = || choice(seen, &pod);
    Some(match end.exit_code {
        NO_XATTRS => Outcome::stalled(
            "NoExtendedAttributes",
            format!("{cause}, in which Swift stores metadata; use a StorageClass that gives XFS or ext4"),
        ),
        OTHER_HASH_VALUES => Outcome::stalled(
            "HashValuesDiffer",
            format!(
                "{cause}; put them back into the key swift.conf of Secret {}. This prints the disk's copy of them: \
                 kubectl exec {pod} -c {CONTAINER} -- cat {}/.swift.conf",
                seen.inputs.swift_conf.name,
                seen.shape.mount_path()
            ),
        ),
        OTHER_PART_POWER => Outcome::stalled(
            "PartPowerDiffers",
            format!(
                "{cause}; restore the rings that it was stored with, or build new ones with that partPower"
            ),
        ),
        AWAY_TOO_LONG => Outcome::stalled("DiskOutdated", format!("{cause}. {}", choice())),
        NO_WORD => Outcome::waiting("DiskOutdated", format!("{cause} yet. {}", choice())),
        _ => return None,
    })
}

/// A new disk is offered only while every partition is sure to have a replica on a pod that is ready.
fn choice(seen: &Observed, pod: &str) -> String {
    let down = seen.instances.iter().filter(|it| seen.is_in_rings(it) && !it.is_ready()).count();
    let rejoin = format!("to use it as it is, annotate the claim with {REJOIN}=true");
    if seen.inputs.rings.files.fewest_replicas() > Some(down) {
        format!(
            "It could bring deleted objects back; to refill a new disk from the others, delete the claim and then pod \
             {pod}, or {rejoin}"
        )
    } else {
        format!("It could bring deleted objects back, but may also hold the only copy of others; {rejoin}")
    }
}
