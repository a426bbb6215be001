//! Decides what to do, from the spec and the volume's present size.

use crate::api::VolumeSpec;

pub enum Plan {
    Nothing,
    Provision { gibibytes: u32 },
    Refuse { problem: String },
}

pub fn plan(spec: &VolumeSpec, size: Option<u32>) -> Plan {
    let least = size.unwrap_or(1);
    if spec.gibibytes < least {
        Plan::Refuse { problem: format!("spec.gibibytes must be at least {least}") }
    } else if size == Some(spec.gibibytes) {
        Plan::Nothing
    } else {
        Plan::Provision { gibibytes: spec.gibibytes }
    }
}
