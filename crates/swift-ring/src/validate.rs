//! The last check before a ring is published.
//!
//! It works from the rules and not from the builder's code, so that a mistake there does not pass here.

use std::collections::BTreeMap;

use super::{Device, Error, Goal, Ring};

/// Checks that `new` is a safe successor of `old`. Without `old` it must be as good as a fresh build.
pub fn validate(old: Option<&Ring>, new: &Ring, goal: &Goal) -> Result<(), Error> {
    if !new.is_ours() {
        return Err(Error::NotOurs);
    }
    if let Some(old) = old {
        if old.part_power() != new.part_power() {
            return Err(Error::PowerChanged { from: old.part_power(), to: new.part_power() });
        }
        check_history(old, new, goal)?;
        // Swift sees no difference, as when a ring is adopted.
        if old.devices == new.devices && old.table == new.table {
            return Ok(());
        }
    }
    check_devices(old, new, goal)?;
    // The replica count may be on its way down.
    if !(goal.replicas..=old.map_or(0, Ring::replicas).max(goal.replicas)).contains(&new.replicas()) {
        return Err(Error::WrongReplicas { found: new.replicas(), wanted: goal.replicas });
    }

    let exists = |id: u16| new.devices.get(usize::from(id)).and_then(Option::as_ref);
    let survives = |old: &Ring, id: u16| {
        exists(id).map(Device::identity) == old.devices[usize::from(id)].as_ref().map(Device::identity)
    };
    let kept = |old: &Ring, part| {
        let mut ids: Vec<_> = old.table.part(part).iter().copied().filter(|&id| survives(old, id)).collect();
        ids.sort_unstable();
        ids.dedup();
        ids
    };
    // Rows cannot wait to be dropped when replicas are lost and there are too few devices to refill them.
    let weighted = new.devices().filter(|device| device.weight > 0.0).count();
    let must_drop = old.is_some_and(|old| {
        new.replicas() == weighted
            && (0..old.table.parts()).any(|part| kept(old, part).len() < old.replicas())
    });
    let domains = Domains::new(new);
    for (part, ids) in new.table.iter().enumerate() {
        for (at, &id) in ids.iter().enumerate() {
            exists(id).ok_or(Error::NoSuchDevice { part, id })?;
            if ids[..at].contains(&id) {
                return Err(Error::SharedDevice { part, id });
            }
        }
        let Some(old) = old else {
            domains.check(part, None, ids)?;
            continue;
        };
        let kept = kept(old, part);
        let left = kept.iter().filter(|id| !ids.contains(id)).count();
        let dropped = kept.len().saturating_sub(ids.len());
        let moves =
            ids.iter().filter(|id| !kept.contains(id)).count() + old.replicas().saturating_sub(ids.len());
        if left > dropped && moves > 1 {
            return Err(Error::ManyMoves { part, moves });
        }
        if left > 0 && !(left == dropped && must_drop) {
            check_rest(part, old, goal)?;
        }
        if old.table.part(part) != ids {
            domains.check(part, Some(&kept), ids)?;
        }
    }
    Ok(())
}

fn check_history(old: &Ring, new: &Ring, goal: &Goal) -> Result<(), Error> {
    let forgotten = |&part: &usize| {
        let changed = old.table.part(part) != new.table.part(part);
        new.moved_at(part) < old.moved_at(part) || (changed && new.moved_at(part) < Some(goal.now))
    };
    (0..new.table.parts()).find(forgotten).map_or(Ok(()), |part| Err(Error::Unrecorded(part)))
}

fn check_devices(old: Option<&Ring>, new: &Ring, goal: &Goal) -> Result<(), Error> {
    let mut wanted: BTreeMap<_, _> = goal.devices.iter().map(|device| (device.identity(), device)).collect();
    let old_ids = old.iter().flat_map(|old| old.devices.iter().enumerate());
    let old_ids: BTreeMap<_, _> =
        old_ids.filter_map(|(id, it)| Some((it.as_ref()?.identity(), id))).collect();
    for (id, device) in new.devices.iter().enumerate() {
        let Some(device) = device else { continue };
        let agrees = |it: &Device| {
            (it.region, it.zone, &it.meta) == (device.region, device.zone, &device.meta)
                && device.weighs(it.weight)
        };
        if !wanted.remove(&device.identity()).is_some_and(agrees) {
            return Err(Error::WrongDevice(device.label()));
        }
        if old_ids.get(&device.identity()).is_some_and(|&old_id| old_id != id) {
            return Err(Error::Renumbered(device.label()));
        }
    }
    wanted.values().next().map_or(Ok(()), |missing| Err(Error::WrongDevice(missing.label())))
}

fn check_rest(part: usize, old: &Ring, goal: &Goal) -> Result<(), Error> {
    if !goal.may_move {
        return Err(Error::Held(part));
    }
    match old.moved_at(part).map(|time| time.saturating_add(goal.rest_seconds).saturating_sub(goal.now)) {
        Some(seconds) if seconds > 0 => Err(Error::Resting { part, seconds }),
        _ => Ok(()),
    }
}

/// The regions, zones, servers and devices, each with the replicas of a partition that its weight asks for.
struct Domains {
    names: Vec<String>,
    shares: Vec<f64>,
    /// By device id, the four that it is in.
    of_device: Vec<[usize; 4]>,
    /// Those that need a replica of every partition.
    large: Vec<usize>,
}

impl Domains {
    /// Forgives the error of adding up shares.
    const NOISE: f64 = 1e-10;

    fn new(ring: &Ring) -> Domains {
        // A device is full at one replica of each partition. Filling some raises the share of all others.
        let mut full_from = f64::INFINITY;
        let (spare, weight) = loop {
            let weights = || ring.devices().map(|device| device.weight);
            let spare =
                ring.replicas().saturating_sub(weights().filter(|&it| it >= full_from).count()) as f64;
            let others = || weights().filter(|&it| it < full_from);
            let weight: f64 = others().sum();
            match others().filter(|it| it / weight * spare > 1.0).min_by(f64::total_cmp) {
                Some(lightest) => full_from = lightest,
                None => break (spare, weight),
            }
        };
        let mut names = Vec::new();
        let mut shares = Vec::new();
        let mut places = BTreeMap::new();
        let mut of_device = vec![[0; 4]; ring.devices.len()];
        for (device, domains) in ring.devices.iter().zip(&mut of_device) {
            let Some(device) = device else { continue };
            let share = match device.weight {
                0.0 => 0.0,
                own if own >= full_from => 1.0,
                own => own / weight * spare,
            };
            let region = format!("region {}", device.region);
            let zone = format!("zone {} of {region}", device.zone);
            let server = format!("server {} in {zone}", device.server());
            *domains = [region, zone, server, format!("device {}", device.label())].map(|name| {
                let place = *places.entry(name).or_insert_with_key(|name| {
                    names.push(name.clone());
                    shares.push(0.0);
                    names.len() - 1
                });
                shares[place] += share;
                place
            });
        }
        let large = (0..shares.len()).filter(|&place| shares[place] + Self::NOISE >= 1.0).collect();
        Domains { names, shares, of_device, large }
    }

    /// In a new ring each domain holds its share rounded up or down. Later none may grow beyond that.
    fn check(&self, part: usize, before: Option<&[u16]>, after: &[u16]) -> Result<(), Error> {
        let domains = |&id: &u16| &self.of_device[usize::from(id)];
        let required = if before.is_none() { &self.large[..] } else { &[] };
        for &domain in after.iter().flat_map(domains).chain(required) {
            let count = |ids: &[u16]| ids.iter().filter(|id| domains(id).contains(&domain)).count();
            let least =
                if before.is_none() { (self.shares[domain] + Self::NOISE).floor() as usize } else { 0 };
            let most = (self.shares[domain] - Self::NOISE).ceil() as usize;
            let found = count(after);
            if found < least || found > most.max(before.map_or(0, count)) {
                let wanted = if found < least { least } else { most };
                return Err(Error::Spread { part, tier: self.names[domain].clone(), found, wanted });
            }
        }
        Ok(())
    }
}
