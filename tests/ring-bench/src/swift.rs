//! Runs Swift's own Python code.

use std::{
    ffi::OsString,
    io::Write,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use swift_ring::Device;

use crate::{MOST_ROUNDS, clusters::REPLICAS};

pub struct Swift {
    python: OsString,
}

#[derive(Deserialize)]
pub struct Figures {
    pub balance: f64,
    pub dispersion: f64,
    /// Replicas that were given a new device, over all rounds.
    pub moved: usize,
    pub rounds: usize,
}

#[derive(Deserialize)]
pub struct Built {
    /// The ring's file.
    pub ring: Vec<u8>,
    /// The CPU time of the build alone.
    pub seconds: f64,
    pub figures: Figures,
    pub changes: Vec<Figures>,
}

impl Swift {
    pub fn new(python: impl Into<OsString>) -> Swift {
        Swift { python: python.into() }
    }

    /// Builds a ring, and then takes a copy of it to each of the other lists of devices.
    pub fn build(&self, power: u8, devices: &[Device], changes: &[Vec<Device>]) -> Result<Built> {
        let list = |devices: &[Device]| devices.iter().map(describe).collect::<Value>();
        let changes: Value = changes.iter().map(|devices| list(devices)).collect();
        let request = json!({
            "power": power, "replicas": REPLICAS, "rounds": MOST_ROUNDS,
            "devices": list(devices), "changes": changes,
        });
        self.call("build", &request)
    }

    pub fn call<T: DeserializeOwned>(&self, function: &str, request: &Value) -> Result<T> {
        let mut command = Command::new(&self.python);
        command.args(["-c", include_str!("drive_swift.py"), function]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().with_context(|| format!("cannot run {}", self.python.display()))?;
        let sent = child.stdin.take().context("no pipe to Python")?.write_all(request.to_string().as_bytes());
        let output = child.wait_with_output()?;
        ensure!(output.status.success(), "Swift failed: {}", String::from_utf8_lossy(&output.stderr));
        sent?;
        serde_json::from_slice(&output.stdout).context("cannot understand Swift's answer")
    }
}

/// A device under Swift's names.
pub fn describe(device: &Device) -> Value {
    let Device { region, zone, host, port, name, weight, meta, .. } = device;
    json!({
        "region": region, "zone": zone, "ip": host, "port": port, "device": name,
        "weight": weight, "meta": meta,
    })
}
