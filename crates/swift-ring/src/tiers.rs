//! The tree of regions, zones, servers and devices, and the replicas that each should hold.

use std::collections::BTreeMap;

use super::Device;

pub const ROOT: usize = 0;
/// Device, server, zone, region and the root.
pub const LEVELS: usize = 5;
/// A share this close to a whole number is that number.
const NOISE: f64 = 1e-9;

#[derive(Default)]
pub struct Tier {
    pub children: Vec<usize>,
    /// Set on the lowest level.
    pub device: Option<u16>,
    pub has_weight: bool,
    /// The replicas that it holds of the average partition.
    pub share: f64,
    /// The share rounded down and up. Within these, replicas are as far apart as the weights allow.
    pub least: usize,
    pub most: usize,
}

pub struct Tiers {
    /// A parent comes before its children.
    pub all: Vec<Tier>,
    /// By device id, the tiers from that device up to the root.
    paths: Vec<[usize; LEVELS]>,
}

impl Tiers {
    pub fn new(devices: &[Option<Device>], replicas: usize) -> Tiers {
        let mut all = vec![Tier::default()];
        let mut paths = vec![[ROOT; LEVELS]; devices.len()];
        let mut known = BTreeMap::new();
        for (id, (device, share)) in devices.iter().zip(shares(devices, replicas)).enumerate() {
            let Some(device) = device else { continue };
            let names = [(id as u32, ""), (0, device.server()), (device.zone, ""), (device.region, "")];
            for (level, name) in names.into_iter().enumerate().rev() {
                let parent = paths[id][level + 1];
                paths[id][level] = *known.entry((parent, name)).or_insert_with(|| {
                    let tier = all.len();
                    all.push(Tier::default());
                    all[parent].children.push(tier);
                    tier
                });
            }
            all[paths[id][0]].device = Some(id as u16);
            for tier in paths[id] {
                all[tier].share += share;
                all[tier].has_weight |= device.weight > 0.0;
            }
        }
        for tier in (0..all.len()).rev() {
            let Tier { share, ref children, .. } = all[tier];
            let mut least = (share + NOISE).floor() as usize;
            let mut most = (share - NOISE).ceil() as usize;
            if !children.is_empty() {
                // The noise of several children can add up to more than their parent's.
                least = least.max(children.iter().map(|&child| all[child].least).sum());
                most = most.min(children.iter().map(|&child| all[child].most).sum());
            }
            (all[tier].least, all[tier].most) = (least, most);
        }
        Tiers { all, paths }
    }

    /// One more than the highest device id.
    pub fn ids(&self) -> usize {
        self.paths.len()
    }

    pub fn path(&self, id: u16) -> &[usize; LEVELS] {
        &self.paths[usize::from(id)]
    }

    pub fn leaf(&self, id: u16) -> usize {
        self.path(id)[0]
    }

    /// The ids of the devices, without the gaps.
    pub fn devices(&self) -> impl Iterator<Item = u16> {
        self.all.iter().filter_map(|tier| tier.device)
    }
}

/// Shares follow the weights, but no device holds more than one replica. The others make up for that.
fn shares(devices: &[Option<Device>], replicas: usize) -> Vec<f64> {
    let weight = |id: usize| devices[id].as_ref().map_or(0.0, |device| device.weight);
    let mut ids: Vec<_> = (0..devices.len()).filter(|&id| weight(id) > 0.0).collect();
    ids.sort_by(|&a, &b| weight(a).total_cmp(&weight(b)));
    let mut sum = 0.0;
    let sums = ids.iter().map(|&id| {
        sum += weight(id);
        (id, sum)
    });
    let mut shares = vec![0.0; devices.len()];
    let mut left = replicas as f64;
    for (id, this_and_lighter) in sums.collect::<Vec<_>>().into_iter().rev() {
        shares[id] = (weight(id) / this_and_lighter * left).min(1.0);
        left -= shares[id];
    }
    shares
}
