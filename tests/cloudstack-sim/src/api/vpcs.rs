//! VPCs.

use serde_json::{Value, json};

use super::catalog::{Kind, zone};
use super::rows::{self, success};
use super::{Call, jobs};
use crate::error::{ApiError, Result};
use crate::infrastructure::{Address, Row, Vpc};
use crate::state::State;
use crate::world::World;

/// The name is matched as a part.
pub(super) fn list(state: &mut State, call: &Call) -> Result<Value> {
    call.params.entity("zoneid", zone)?;
    let part = call.params.text("name")?.unwrap_or_default().to_lowercase();
    let show = |row: &Row<Vpc>| row.name.to_lowercase().contains(&part).then(|| vpc_row(row));
    rows::list(state, call, &state.world.infrastructure.vpcs, "vpc", None, show)
}

fn vpc_row(row: &Row<Vpc>) -> Value {
    let fields = json!({
        "name": row.name,
        "displaytext": row.name,
        "cidr": row.data.cidr.to_string(),
        "state": "Enabled",
        "vpcofferingid": row.data.offering_id,
    });
    rows::with_common_fields(fields, row)
}

/// Starting a VPC gives it a source NAT address. One that cannot start is removed.
pub(super) fn create(state: &mut State, call: &Call) -> Result<Value> {
    let params = &call.params;
    params.required_entity("zoneid", zone)?;
    let offering_id =
        params.required_entity("vpcofferingid", |id| Kind::VpcOffering.find(id).map(|_| id.to_owned()))?;
    let cidr = params.required("cidr")?;
    let cidr = cidr.parse().map_err(|_| ApiError::invalid(format!("Invalid CIDR specified {cidr}")))?;
    let owner = rows::new_owner(call, &state.world)?;
    let row =
        state.world.infrastructure.vpcs.insert(params.required("name")?, &owner, Vpc { cidr, offering_id });
    let (id, result) = (row.id.clone(), json!({"vpc": vpc_row(row)}));
    let start = move |world: &mut World, id: &str| {
        let address = Address { network_id: None, vpc_id: Some(id.into()), source_nat: true };
        world.infrastructure.take_address(None, &owner, address).map(|_| result)
    };
    jobs::start_create(state, call, id, start, remove)
}

pub(super) fn delete(state: &mut State, call: &Call) -> Result<Value> {
    let id = rows::operand(call, "id", &state.world.infrastructure.vpcs, "VPC")?.id;
    jobs::start(state, call, move |world, _| {
        let tiers = world.infrastructure.tiers(&id).count();
        if tiers > 0 {
            return Err(ApiError::invalid(format!("Can't delete VPC as its used by {tiers} networks")));
        }
        remove(world, &id);
        success()
    })
}

fn remove(world: &mut World, id: &str) {
    world.infrastructure.release_addresses(|row| row.data.vpc_id.as_deref() == Some(id));
    world.infrastructure.vpcs.remove_if(|row| row.id == id);
}
