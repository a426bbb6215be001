//! What the commands about infrastructure share: finding a row, its owner, and listing a table.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Call;
use super::listing::Listing;
use crate::access::{self, ScopeParams};
use crate::error::{ApiError, Result};
use crate::infrastructure::{Row, Table};
use crate::seed::{ZONE_ID, ZONE_NAME};
use crate::state::State;
use crate::world::{Account, World};

/// The live row that a required parameter names, if the caller may operate on it.
pub(super) fn operand<T: Clone>(call: &Call, param: &str, table: &Table<T>, what: &str) -> Result<Row<T>> {
    let row = call.params.required_entity(param, |id| table.any(id))?;
    if row.removed {
        return Err(ApiError::invalid(format!("Unable to find {what} by id {}", row.id)));
    }
    access::check_owner(&call.user.account, &row.owner)?;
    Ok(row.clone())
}

/// The ID that an optional parameter names.
pub(super) fn filter<T>(call: &Call, param: &str, table: &Table<T>) -> Result<Option<String>> {
    call.params.entity(param, |id| table.any(id).map(|row| row.id.clone()))
}

/// The project, or else the caller.
pub(super) fn new_owner(call: &Call, world: &World) -> Result<Arc<Account>> {
    let owner = call.params.entity("projectid", |id| world.project(id))?.unwrap_or(call.user.account.clone());
    access::check_owner(&call.user.account, &owner)?;
    Ok(owner)
}

/// Lists the rows in the caller's scope that `show` gives. `name_param` is the exact filter on names, if there is one.
pub(super) fn list<T>(
    state: &State,
    call: &Call,
    table: &Table<T>,
    item: &str,
    name_param: Option<&str>,
    show: impl Fn(&Row<T>) -> Option<Value>,
) -> Result<Value> {
    let listing = Listing::read(&call.params, name_param, |id| table.any(id).is_some())?;
    let owners = ScopeParams::read_with_project(&call.params, &state.world)?
        .owners(&call.user.account, &state.world)?;
    let rows = table.iter().filter(|row| owners.include(&row.owner) && listing.matches(&row.id, &row.name));
    listing.reply(&state.settings, item, rows.filter_map(show))
}

pub(super) fn with_common_fields<T>(mut fields: Value, row: &Row<T>) -> Value {
    fields["id"] = json!(row.id);
    fields["zoneid"] = json!(ZONE_ID);
    fields["zonename"] = json!(ZONE_NAME);
    fields["tags"] = row
        .tags
        .iter()
        .map(|(key, value)| json!({"key": key, "value": value, "resourceid": row.id}))
        .collect();
    owned_by(fields, &row.owner)
}

/// Adds the fields that name an owner. A project's resources have no `account`.
pub(super) fn owned_by(mut row: Value, owner: &Account) -> Value {
    if owner.is_project() {
        row["projectid"] = json!(owner.id);
        row["project"] = json!(owner.name);
    } else {
        row["account"] = json!(owner.name);
    }
    row["domainid"] = json!(owner.domain.id);
    row["domain"] = json!(owner.domain.name);
    row
}

pub(super) fn success() -> Result<Value> {
    Ok(json!({"success": true}))
}
