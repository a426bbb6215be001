//! Figures to judge a ring by. Balance and dispersion are those of `swift-ring-builder`.

use super::{
    Device, Table,
    tiers::{LEVELS, ROOT, Tiers},
};

/// What Swift shows for a device that has replicas and no weight.
const UNWANTED: f64 = 999.99;

pub fn balance(devices: &[Option<Device>], table: &Table) -> f64 {
    let total: f64 = devices.iter().flatten().map(|device| device.weight).sum();
    let error = |device: &Device, load: usize| match load {
        0 if device.weight == 0.0 => 0.0,
        _ if device.weight == 0.0 => UNWANTED,
        _ => 100.0 * (load as f64 / (device.weight / total * table.slots.len() as f64) - 1.0).abs(),
    };
    let loads = devices.iter().zip(table.loads(devices.len()));
    loads.filter_map(|(device, load)| Some(error(device.as_ref()?, load))).fold(0.0, f64::max)
}

/// A tier may hold an even split of what its parent may.
pub fn dispersion(tiers: &Tiers, table: &Table) -> f64 {
    let mut allowed = vec![0; tiers.all.len()];
    allowed[ROOT] = table.replicas;
    for (parent, tier) in tiers.all.iter().enumerate() {
        let children: Vec<_> = tier.children.iter().filter(|&&child| tiers.all[child].has_weight).collect();
        for &&child in &children {
            let even = allowed[parent].div_ceil(children.len());
            allowed[child] = if tiers.all[child].device.is_some() { 1 } else { even };
        }
    }
    excess(tiers, table, &allowed)
}

/// The percentage of replicas that are closer together than the weights force them to be.
pub fn crowded(tiers: &Tiers, table: &Table) -> f64 {
    excess(tiers, table, &tiers.all.iter().map(|tier| tier.most).collect::<Vec<_>>())
}

/// The percentage of replicas beyond those allowed in their tier. Each partition counts its worst level.
fn excess(tiers: &Tiers, table: &Table, allowed: &[usize]) -> f64 {
    let excess = |ids: &[u16], level: usize| {
        let tier = |id: u16| tiers.path(id)[level];
        let earlier = |at: usize| ids[..at].iter().filter(|&&id| tier(id) == tier(ids[at])).count();
        (0..ids.len()).filter(|&at| earlier(at) >= allowed[tier(ids[at])]).count()
    };
    let worst = |ids| (0..LEVELS - 1).map(|level| excess(ids, level)).max();
    100.0 * table.iter().filter_map(worst).sum::<usize>() as f64 / table.slots.len() as f64
}
