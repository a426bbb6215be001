//! Proxmox VE.

use std::time::Duration;

use anyhow::Result;
use fault_proxy::Call;
use proxmox_sim::{Guest, Options, Simulator, TaskKind};
use serde_json::{Value, json};

use super::Backend;

/// A request to the HA manager counts by the task that it leads to, and an upload replaces a file with the same.
/// A second rollback loses something only if the guest ran in between, which its starts would show.
const REPEATABLE: [TaskKind; 5] =
    [TaskKind::HaStart, TaskKind::HaStop, TaskKind::HaMigrate, TaskKind::Upload, TaskKind::Rollback];

pub struct Proxmox(pub Simulator);

impl Proxmox {
    /// A cluster with someone else's running guest in it, and whatever `prepare` adds.
    pub fn start(prepare: impl FnOnce(&Simulator)) -> Result<Box<dyn Backend>> {
        let (task_duration, statistics_interval) = (Duration::from_millis(200), Duration::from_millis(300));
        let pve = Simulator::start(Options {
            tls: false,
            task_duration,
            statistics_interval,
            ..Options::default()
        })?;
        pve.start_guest(pve.add_container("pve1", "bystander"));
        prepare(&pve);
        Ok(Box::new(Self(pve)))
    }
}

impl Backend for Proxmox {
    fn url(&self) -> String {
        self.0.url()
    }

    fn write_namer(&self) -> fn(&Call) -> Option<String> {
        |call| {
            let path = call.path().trim_start_matches("/api2/json/").trim_start_matches("nodes/");
            let words = path.split('/').filter(|word| !word.contains(|it: char| it.is_ascii_digit()));
            let words: Vec<_> = [call.request.method().as_str()].into_iter().chain(words).collect();
            (!call.is_get()).then(|| words.join("-").to_lowercase())
        }
    }

    fn complaint(&self) -> &'static str {
        "did not answer as the Proxmox API does"
    }

    fn items(&self) -> Vec<(String, Value)> {
        let guests =
            self.0.guests().into_iter().map(|it| (format!("guest/{}", it.vmid), describe(&self.0, &it)));
        let volumes = self.0.volumes().into_iter().map(|it| {
            // A backup's name ends in its time.
            let timeless = it.volid.rsplitn(3, '-').nth(2).filter(|_| it.volid.contains(":backup/"));
            let volid = timeless.unwrap_or(&it.volid);
            (format!("volume/{}/{volid}", it.node.unwrap_or_default()), json!({"size": it.size}))
        });
        let snapshots = self.0.guests().into_iter().flat_map(|guest| {
            self.0
                .snapshots(guest.vmid)
                .into_iter()
                .map(move |_| (format!("snapshot/{}", guest.vmid), json!(true)))
        });
        let certificate =
            self.0.custom_certificate("pve1").map(|it| ("certificate".to_owned(), json!(it.fingerprint)));
        let ha = [self.0.ha_resources(), self.0.ha_rules()].into_iter().flatten();
        let ha = ha.map(|(id, options)| (format!("ha/{id}"), json!(options)));
        guests.chain(volumes).chain(snapshots).chain(certificate).chain(ha).collect()
    }

    fn history(&self) -> Vec<String> {
        let done = self.0.tasks().into_iter().filter(|task| task.exit_status.as_deref() == Some("OK"));
        done.filter(|task| !REPEATABLE.contains(&task.kind))
            .map(|task| format!("{:?} {}", task.kind, task.id))
            .collect()
    }
}

fn describe(pve: &Simulator, guest: &Guest) -> Value {
    let is_mac = |part: &&str| part.matches(':').count() == 5 && !part.contains(' ');
    let mut config = guest.config.clone();
    for value in config.values_mut() {
        *value = value.split(',').filter(|part| !is_mac(part)).collect::<Vec<_>>().join(",");
    }
    let data = pve.read_disk(guest.vmid, "scsi0").filter(|data| !data.is_empty());
    json!({"node": guest.node, "running": guest.running(), "config": config, "pending": guest.pending, "data": data})
}
