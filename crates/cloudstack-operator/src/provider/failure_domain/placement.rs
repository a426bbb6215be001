//! Finds the zone and the network that a failure domain names.

use crate::api::Zone;
use crate::cloudstack::network::Network;
use crate::cloudstack::{Client, Error, Named, Reference};

pub struct Placement {
    zone: Named,
    /// `None` for an isolated network that has yet to be made.
    network: Option<Network>,
}

pub async fn look(client: &Client, spec: &Zone) -> Result<Placement, Error> {
    let zone = client.zone(Reference::id_or_name(&spec.id, &spec.name, "zone")).await?;
    let wanted = Reference::id_or_name(&spec.network.id, &spec.network.name, "zone.network");
    let network = client.network(wanted, &zone.id).await?;
    let must_exist = !wanted.id.is_empty() || spec.network.kind.eq_ignore_ascii_case("shared");
    if network.is_none() && must_exist {
        return Err(wanted.missing("network"));
    }
    Ok(Placement { zone, network })
}

impl Placement {
    pub fn is_isolated(&self) -> bool {
        self.network.as_ref().is_none_or(|network| network.kind == "Isolated")
    }

    /// CAPC keeps what it has found in the spec, and reads it from there.
    pub fn record_in(self, spec: &mut Zone) {
        spec.id = self.zone.id;
        spec.name = self.zone.name;
        let Some(found) = self.network else { return };
        spec.network.id = found.named.id;
        spec.network.kind = found.kind;
        spec.network.routing_mode = found.ip4routing;
        if spec.network.name.is_empty() {
            spec.network.name = found.named.name;
        }
    }
}
