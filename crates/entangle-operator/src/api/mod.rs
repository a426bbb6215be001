//! The kinds of `entangle.kairos.io`.

mod entanglement;
mod pod;
mod vpn;

pub use entanglement::{Entanglement, EntanglementSpec};
pub use pod::PodSettings;
pub use vpn::{Vpn, VpnSpec};
