//! Tags on networks, VPCs and public addresses.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::listing::Listing;
use super::rows::success;
use super::{Call, jobs};
use crate::access;
use crate::error::{ApiError, Result};
use crate::infrastructure::Infrastructure;
use crate::state::State;
use crate::world::same_name;

type Tags = BTreeMap<String, String>;

/// If one tag is refused, none is added.
pub(super) fn create(state: &mut State, call: &Call) -> Result<Value> {
    edit(state, call, |tags, given| {
        let mut added = tags.clone();
        for tag in given {
            let key = tag.get("key").ok_or(ApiError::invalid("A tag needs a key"))?;
            let value = tag.get("value").filter(|value| !value.is_empty());
            let value =
                value.ok_or(ApiError::invalid(format!("Value for the key {key} is either null or empty")))?;
            if added.keys().any(|other| same_name(other, key)) {
                return Err(ApiError::internal(format!("tag {key} already on the resource")));
            }
            added.insert(key.clone(), value.clone());
        }
        *tags = added;
        Ok(())
    })
}

/// Without any tag in the request, all are deleted. A tag that is given with a value must have that value.
pub(super) fn delete(state: &mut State, call: &Call) -> Result<Value> {
    edit(state, call, |tags, given| {
        let is_named = |key: &str, value: &str| {
            given.iter().any(|tag| {
                tag.get("key").is_some_and(|it| same_name(it, key))
                    && tag.get("value").is_none_or(|it| same_name(it, value))
            })
        };
        let before = tags.len();
        tags.retain(|key, value| !given.is_empty() && !is_named(key, value));
        if tags.len() == before {
            return Err(ApiError::internal("Failed to delete tags"));
        }
        Ok(())
    })
}

fn edit(state: &mut State, call: &Call, change: fn(&mut Tags, &[Tags]) -> Result<()>) -> Result<Value> {
    let kind = call.params.required("resourcetype")?.to_lowercase();
    let id = call.params.required("resourceids")?.to_owned();
    let given = call.params.maps("tags");
    let caller = call.user.account.clone();
    jobs::start(state, call, move |world, _| {
        let Infrastructure { networks, vpcs, addresses, .. } = &mut world.infrastructure;
        let found = match kind.as_str() {
            "network" => networks.get_mut(&id).map(|row| (&row.owner, &mut row.tags)),
            "vpc" => vpcs.get_mut(&id).map(|row| (&row.owner, &mut row.tags)),
            "publicipaddress" => addresses.get_mut(&id).map(|row| (&row.owner, &mut row.tags)),
            _ => None,
        };
        let (owner, tags) = found
            .ok_or(ApiError::invalid(format!("Unable to find resource by uuid {id} and type {kind}")))?;
        access::check_owner(&caller, owner)?;
        change(tags, &given)?;
        success()
    })
}

/// The simulator lists the tags of one resource only.
pub(super) fn list(state: &mut State, call: &Call) -> Result<Value> {
    let Infrastructure { networks, vpcs, addresses, .. } = &state.world.infrastructure;
    let id = call.params.required("resourceid")?;
    let tags = networks
        .get(id)
        .map(|row| &row.tags)
        .or(vpcs.get(id).map(|row| &row.tags))
        .or(addresses.get(id).map(|row| &row.tags));
    let rows =
        tags.into_iter().flatten().map(|(key, value)| json!({"key": key, "value": value, "resourceid": id}));
    Listing::read(&call.params, None, |_| false)?.reply(&state.settings, "tag", rows)
}
