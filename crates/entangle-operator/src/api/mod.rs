//! The kinds of `entangle.kairos.io`.

mod entanglement;

pub use entanglement::{Entanglement, EntanglementSpec};
