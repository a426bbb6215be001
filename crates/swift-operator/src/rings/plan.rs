//! Decides on the next rings, from the present ones and from what the disks report.

use kube::ResourceExt;
use reconcile_core::Outcome;
use swift_ring::{Device, FILES, Goal, Ring};

use super::devices::{USUAL_REPLICAS, Wanted, weighted};
use super::disks::{Disks, Member, PART_POWER, RingSet};
use super::rules::{BUILD_ANEW, Rules};
use super::takeover::History;
use super::{replication, shrink};

pub struct Plan {
    pub rings: RingSet,
    pub history: History,
    /// Whether the rings differ from the published ones.
    pub is_new: bool,
    pub moved: usize,
    /// The number of replicas that each ring is on its way to.
    pub replicas: [usize; 3],
    /// When the clock allows the next move. `None` if the rings are balanced.
    pub next_move: Option<i64>,
    /// Why no partition may move now, whatever the clock says.
    pub awaited: Option<String>,
    /// Whether a change of the devices waits for that.
    pub is_held_back: bool,
    /// Why a part of the spec is not acted on.
    pub refusal: Option<Outcome>,
}

pub fn next(old: Option<&RingSet>, disks: &Disks, rules: &Rules, history: History) -> Result<Plan, Outcome> {
    let Some(old) = old else { return first(&disks.members, rules) };
    let wanted = Wanted::new(old, &disks.members, rules, &history);
    let mut plan = Plan {
        awaited: replication::awaited(old, disks, rules),
        refusal: shrink::refusal(old, &wanted, &disks.members, rules),
        ..Plan::of(old.clone(), history)
    };
    let is_dead = |device: &Device| disks.members.iter().any(|it| it.disk.is_retired && it.is(device));
    for (index, ring) in old.iter().enumerate() {
        let may_drain = plan.refusal.is_none() && plan.awaited.is_none();
        let devices = if may_drain { wanted.with_drains(index) } else { wanted.without_drains(index) };
        plan.replicas[index] = wanted.replicas(ring, &devices);
        let is_filled = plan.awaited.is_none()
            && !ring.devices().any(is_dead)
            && (ring.replicas() != 2 || replication::is_proven(old, disks, rules));
        let replicas = replicas_of_round(ring, plan.replicas[index], &devices, is_filled);
        let goal = Goal { may_move: plan.awaited.is_none(), ..rules.goal(devices, replicas) };
        plan.advance(index, &goal, is_dead).map_err(unsafe_rings)?;
    }
    plan.is_new = plan.rings != *old;
    Ok(plan)
}

/// A round adds one replica at most, and only once those before it are filled. A proxy overlooks only one empty
/// replica: if two are empty and the one with the data is slow, it answers that the object does not exist.
fn replicas_of_round(ring: &Ring, wanted: usize, devices: &[Device], is_filled: bool) -> usize {
    if weighted(devices) < wanted {
        return ring.replicas();
    }
    wanted.min(ring.replicas() + usize::from(is_filled))
}

impl Plan {
    fn of(rings: RingSet, history: History) -> Self {
        Self {
            replicas: rings.each_ref().map(Ring::replicas),
            rings,
            history,
            is_new: false,
            moved: 0,
            next_move: None,
            awaited: None,
            is_held_back: false,
            refusal: None,
        }
    }

    /// Takes the ring of this index one step towards its goal.
    fn advance(
        &mut self,
        index: usize,
        goal: &Goal,
        is_dead: impl Fn(&Device) -> bool,
    ) -> Result<(), swift_ring::Error> {
        let ring = self.rings[index].clone();
        let is_possible = weighted(&goal.devices) >= goal.replicas;
        let removes_dead = is_possible && ring.devices().any(&is_dead);
        if ring.is_copying() && !removes_dead {
            self.expect_move(Some(goal.now));
            if goal.may_move {
                self.rings[index] = ring.end_copy();
            }
            return Ok(());
        }
        if !is_possible {
            return Ok(());
        }
        let ring = ring.abort_copy(is_dead);
        let next = swift_ring::rebalance(&ring, goal)?;
        self.expect_move(next.next_move);
        if next.ring == ring {
            return Ok(());
        }
        // Each new file makes the disks start a pass again, so only a dead disk is worth one before they are done.
        if !goal.may_move && !removes_dead {
            self.is_held_back = true;
            return Ok(());
        }
        swift_ring::validate(Some(&ring), &next.ring, goal)?;
        self.moved = self.moved.max(next.moved);
        self.rings[index] = next.ring.begin_copy(&ring);
        self.expect_move(self.rings[index].is_copying().then_some(goal.now));
        Ok(())
    }

    fn expect_move(&mut self, time: Option<i64>) {
        self.next_move = self.next_move.into_iter().chain(time).min();
    }
}

/// No pod can start without rings, so these wait only for claims and Nodes.
fn first(members: &[Member], rules: &Rules) -> Result<Plan, Outcome> {
    ensure_never_built(members, rules)?;
    let members: Vec<_> = members.iter().filter(|member| member.stays()).collect();
    if let Some(late) = members.iter().find(|member| member.new_device(0).is_none()) {
        let trouble = late.disk.pod.as_ref().and_then(reconcile_core::pod_trouble);
        let plain = format!("pod {} has no Node or no bound claim", late.disk.pod_name);
        return Err(waiting_for_disks(&trouble.unwrap_or(plain)));
    }
    let replicas = rules.replicas.unwrap_or(members.len().clamp(1, USUAL_REPLICAS));
    if members.len() < replicas {
        return Err(shrink::too_few(members.len(), replicas));
    }
    let [account, container, object] = FILES.map(|(_, port)| {
        let goal =
            rules.goal(members.iter().filter_map(|member| member.new_device(port)).collect(), replicas);
        let ring = swift_ring::build(rules.part_power, &goal).map_err(unsafe_rings)?;
        swift_ring::validate(None, &ring, &goal).map(|()| ring).map_err(unsafe_rings)
    });
    let history = History { replicas_follow_disks: rules.replicas.is_none(), ..History::default() };
    Ok(Plan { is_new: true, ..Plan::of([account?, container?, object?], history) })
}

pub fn waiting_for_disks(why: &str) -> Outcome {
    Outcome::waiting("WaitingForDisks", format!("The rings cannot be built yet: {why}"))
}

/// New rings would place every object anew, and under another part power none would ever be found.
fn ensure_never_built(members: &[Member], rules: &Rules) -> Result<(), Outcome> {
    let power = members.iter().find_map(|member| member.disk.claim.as_ref()?.annotations().get(PART_POWER));
    let is_allowed = rules.builds_anew && power.is_none_or(|it| *it == rules.part_power.to_string());
    if is_allowed || (power.is_none() && !members.iter().any(|member| member.disk.may_hold_data)) {
        return Ok(());
    }
    let message = format!(
        "The first of spec.ringConfigMaps has no rings, but the claims may hold data that was placed by some; restore \
         them or correct the field. Failing that, set spec.partPower to {} and annotate this object with \
         {BUILD_ANEW}=true",
        power.map_or("what it was", String::as_str)
    );
    Err(Outcome::stalled("RingsLost", message))
}

fn unsafe_rings(error: swift_ring::Error) -> Outcome {
    Outcome::stalled("RingRejected", format!("The next rings were not published: {error}"))
}
