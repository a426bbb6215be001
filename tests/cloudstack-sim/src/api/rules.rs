//! What load balancer and firewall rules share.

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::{Call, rows};
use crate::error::{ApiError, Result};
use crate::infrastructure::{Infrastructure, Purpose, Row, Rule};
use crate::state::State;
use crate::world::World;

pub(super) const EVERYONE: &str = "0.0.0.0/0";

/// The simulator forwards no ports and no addresses.
pub(super) fn list_forwarding(state: &mut State, call: &Call) -> Result<Value> {
    rows::filter(call, "ipaddressid", &state.world.infrastructure.addresses)?;
    Ok(json!({}))
}

pub(super) fn address<'a>(infrastructure: &'a Infrastructure, rule: &Rule) -> Option<&'a str> {
    Some(&infrastructure.addresses.get(rule.address_id.as_ref()?)?.name)
}

pub(super) fn state(rule: &Rule) -> &'static str {
    if rule.active { "Active" } else { "Add" }
}

/// A load balancer rule takes along the firewall rule that it opened.
pub(super) fn remove(world: &mut World, id: &str) {
    world.infrastructure.remove_rules(|rule| rule.id == id || rule.data.related.as_deref() == Some(id));
}

/// Firewall rules conflict only if they have a CIDR in common, to the letter, and both have ports or neither has.
pub(super) fn check_conflict(infrastructure: &Infrastructure, new: &Rule) -> Result<()> {
    let is_rival = |old: &Rule| {
        let has_same_source =
            old.protocol == new.protocol && old.cidrs.iter().any(|it| new.cidrs.contains(it));
        (old.purpose, &old.address_id, &old.network_id) == (new.purpose, &new.address_id, &new.network_id)
            && (new.purpose == Purpose::Balancing || has_same_source)
    };
    let conflict = |Row { id, data: old, .. }: &Row<Rule>| match (old.ports, new.ports) {
        (None, None) if new.icmp.is_some() => (old.icmp == new.icmp)
            .then(|| ApiError::invalid(format!("New rule conflicts with existing rule: {id}"))),
        (None, None) => {
            let text = format!(
                "There is already a firewall rule specified with protocol = {} and no ports",
                new.protocol
            );
            Some(ApiError::new(537, text))
        }
        (Some((first, last)), Some((start, end))) if first <= end && start <= last => {
            let text = format!(
                "The range specified, {start}-{end}, conflicts with rule {id} which has {first}-{last}"
            );
            Some(ApiError::new(537, text))
        }
        _ => None,
    };
    infrastructure.rules.iter().filter(|row| is_rival(&row.data)).find_map(conflict).map_or(Ok(()), Err)
}

pub(super) fn port(call: &Call, name: &str) -> Result<Option<i64>> {
    match call.params.number(name)? {
        Some(port) if !(1..=65535).contains(&port) => {
            Err(ApiError::invalid(format!("{name} is an invalid value: {port}")))
        }
        port => Ok(port),
    }
}

pub(super) fn cidrs(call: &Call) -> Result<Vec<String>> {
    let cidrs = call.params.raw("cidrlist").unwrap_or_default().split(',').filter(|cidr| !cidr.is_empty());
    let checked = |cidr: &str| {
        cidr.parse::<Ipv4Net>()
            .map(|_| cidr.to_owned())
            .map_err(|_| ApiError::invalid(format!("Source CIDRs formatting error {cidr}")))
    };
    cidrs.map(checked).collect()
}
