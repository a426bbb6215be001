//! Decides how many pods there are to be, whose they are, and what becomes of the claims.

use reconcile_core::Outcome;

use super::claims::{self, Edit};
use super::observe::{Instance, Observed};
use super::peers::Peers;
use super::validate::Storage;
use super::{inherited, resize};

pub struct Plan<'a> {
    /// The disks that stay in use.
    pub instances: &'a [Instance],
    pub pods: i32,
    /// Why there are more pods than the spec asks for.
    pub surplus: Option<Outcome>,
    pub claim_edits: Vec<(&'a Instance, Edit)>,
    /// Whether the Go operator's pods stay as they are.
    pub keeps_pods: bool,
    pub peers: Peers,
}

impl<'a> Plan<'a> {
    pub fn new(storage: &Storage, seen: &'a Observed) -> Result<Self, Outcome> {
        claims::check_hash_values(seen)?;
        let size = resize::size(storage, seen);
        let instances = &seen.instances[..size.disks as usize];
        let edits =
            |instance| claims::edits(storage, seen, instance).into_iter().map(move |edit| (instance, edit));
        Ok(Self {
            instances,
            pods: if seen.shape.is_stopped { 0 } else { size.disks },
            // A drain needs the reporter, which those pods lack.
            keeps_pods: size.surplus.is_none() && inherited::still_serves(storage, seen),
            surplus: size.surplus,
            claim_edits: instances.iter().flat_map(edits).collect(),
            peers: Peers::new(seen),
        })
    }
}
