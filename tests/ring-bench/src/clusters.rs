//! The clusters that are compared, and what happens to them.

use fastrand::Rng;
use swift_ring::Device;

pub const REPLICAS: usize = 3;

pub struct Cluster {
    pub devices: Vec<Device>,
    pub zones: u32,
    pub power: u8,
}

/// The seed chooses the weights, and each server's zone.
pub fn all(seed: u64) -> Vec<Cluster> {
    let mut rng = Rng::with_seed(seed);
    // Devices, devices on a server, zones, regions and part power.
    let shapes = [(3, 1, 1, 1, 8), (6, 1, 2, 1, 9), (12, 2, 3, 1, 10), (30, 3, 4, 2, 12), (100, 4, 5, 1, 13)];
    let cluster = |(count, on_server, zones, regions, power): (u32, u32, u32, u32, u8)| {
        let servers = 0..count.div_ceil(on_server);
        let zone_of: Vec<_> = servers.map(|at| if at < zones { at } else { rng.u32(..zones) }).collect();
        let devices = (0..count).map(|at| {
            let (server, weight) = (at / on_server, 100.0 * f64::from(rng.u8(1..=4)));
            let zone = zone_of[server as usize];
            device(zone % regions, zone, server, at, weight)
        });
        Cluster { devices: devices.collect(), zones, power }
    };
    shapes.into_iter().map(cluster).collect()
}

impl Cluster {
    /// The list of devices after each change. Every change starts from the cluster as it was built.
    pub fn changes(&self) -> Vec<(&'static str, Vec<Device>)> {
        let (count, last) = (self.devices.len() as u32, self.devices.len() - 1);
        let grown = |added: u32, zone: u32| {
            let added = (count..count + added).map(|at| device(0, zone, at, at, 200.0));
            self.devices.iter().cloned().chain(added).collect()
        };
        let mut changes = vec![
            ("take over", self.devices.clone()),
            ("add a device", grown(1, 0)),
            ("add a zone", grown(count.div_ceil(self.zones), self.zones)),
        ];
        if last >= REPLICAS {
            let mut drained = self.devices.clone();
            drained[last].weight = 0.0;
            changes.extend([("drain a device", drained), ("remove a device", self.devices[..last].to_vec())]);
        }
        changes
    }
}

fn device(region: u32, zone: u32, server: u32, disk: u32, weight: f64) -> Device {
    let (host, name) = (format!("storage-{server}"), format!("d{disk}"));
    Device { region: region + 1, zone: zone + 1, host, port: 6200, name, weight, ..Device::default() }
}
