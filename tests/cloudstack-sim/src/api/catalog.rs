//! The zone, and the offerings, templates and ACLs that every account sees.

use serde_json::{Value, json};

use super::Call;
use super::listing::Listing;
use crate::error::{ApiError, Result};
use crate::seed::{ZONE_ID, ZONE_NAME};
use crate::state::State;
use crate::world::Template;

const ROUTER_OFFERING_ID: &str = "00000000-0000-4000-8000-000000001000";

#[derive(Clone, Copy)]
pub(super) enum Kind {
    ServiceOffering = 1,
    DiskOffering,
    NetworkOffering = 4,
    VpcOffering,
    Acl,
}

pub(super) fn zone(id: &str) -> Option<&'static str> {
    (id == ZONE_ID).then_some(ZONE_ID)
}

pub(super) fn list_zones(state: &mut State, call: &Call) -> Result<Value> {
    let listing = Listing::read(&call.params, Some("name"), |id| id == ZONE_ID)?;
    let row =
        json!({"id": ZONE_ID, "name": ZONE_NAME, "networktype": "Advanced", "allocationstate": "Enabled"});
    listing.reply(&state.settings, "zone", listing.matches(ZONE_ID, ZONE_NAME).then_some(row).into_iter())
}

impl Kind {
    fn rows(self) -> impl Iterator<Item = Value> {
        let network = |name, kind, for_vpc| json!({"name": name, "guestiptype": kind, "forvpc": for_vpc, "state": "Enabled", "serviceofferingid": ROUTER_OFFERING_ID});
        let rows = match self {
            Self::ServiceOffering => vec![
                json!({"name": "small", "cpunumber": 2, "memory": 2048, "iscustomized": false}),
                json!({"name": "large", "cpunumber": 8, "memory": 16384, "iscustomized": false}),
                json!({"name": "custom", "iscustomized": true}),
            ],
            Self::DiskOffering => vec![
                json!({"name": "small", "disksize": 5, "iscustomized": false}),
                json!({"name": "custom", "disksize": 0, "iscustomized": true}),
            ],
            Self::NetworkOffering => vec![
                network("DefaultIsolatedNetworkOfferingWithSourceNatService", "Isolated", false),
                network("DefaultIsolatedNetworkOfferingForVpcNetworks", "Isolated", true),
                network("DefaultIsolatedNetworkOfferingForVpcNetworksNoLB", "Isolated", true),
                network("DefaultSharedNetworkOffering", "Shared", false),
                json!({"name": "routed", "guestiptype": "Isolated", "forvpc": false, "networkmode": "ROUTED", "serviceofferingid": ROUTER_OFFERING_ID}),
            ],
            Self::VpcOffering => vec![
                json!({"name": "Default VPC offering"}),
                json!({"name": "Default VPC offering with Netscaler"}),
            ],
            Self::Acl => vec![
                json!({"name": "default_deny", "description": "Default Network ACL Deny All"}),
                json!({"name": "default_allow", "description": "Default Network ACL Allow All"}),
            ],
        };
        rows.into_iter().enumerate().map(move |(index, mut row)| {
            row["id"] = json!(format!("00000000-0000-4000-8000-00000000{:02}{index:02}", self as u8 + 10));
            row["displaytext"] = row["name"].clone();
            row
        })
    }

    pub fn find(self, id: &str) -> Option<Value> {
        self.rows().find(|row| row["id"] == id)
    }

    pub fn offers_balancing(network_offering_id: &str) -> bool {
        let offering = Self::NetworkOffering.find(network_offering_id).unwrap_or_default();
        offering["name"]
            .as_str()
            .is_some_and(|name| name.starts_with("DefaultIsolated") && !name.ends_with("NoLB"))
    }

    pub fn list(self, state: &State, call: &Call, item: &str) -> Result<Value> {
        list(state, call, item, self.rows().collect())
    }
}

pub(super) fn list_templates(state: &mut State, call: &Call) -> Result<Value> {
    if call.params.required("templatefilter")? != "executable" {
        return Err(ApiError::internal("The simulator has only the filter executable"));
    }
    let row = |template: &Template| {
        json!({
            "id": template.id,
            "name": template.name,
            "displaytext": template.name,
            "arch": template.arch,
            "ostypename": "Ubuntu 24.04 LTS",
            "hypervisor": "KVM",
            "format": "QCOW2",
            "isready": true,
        })
    };
    list(state, call, "template", state.world.templates.iter().map(row).collect())
}

/// The name is matched as a part, which is the loosest that any version does.
fn list(state: &State, call: &Call, item: &str, rows: Vec<Value>) -> Result<Value> {
    call.params.entity("zoneid", zone)?;
    let listing = Listing::read(&call.params, None, |id| rows.iter().any(|row| row["id"] == id))?;
    let part = call.params.text("name")?.unwrap_or_default().to_lowercase();
    let rows = rows.into_iter().filter(|row| {
        let name = row["name"].as_str().unwrap_or_default();
        listing.matches(row["id"].as_str().unwrap_or_default(), name) && name.to_lowercase().contains(&part)
    });
    listing.reply(&state.settings, item, rows)
}
