//! What the HA manager reports.

use serde_json::{Value, json};

use super::READ;
use crate::api::{Call, Reply, Route, reply, route};
use crate::error::Result;
use crate::world::World;

pub const ROUTES: &[Route] = &[route("GET /cluster/ha/status/current", status).needs(READ)];

fn status(world: &mut World, _: &Call) -> Result<Reply> {
    let own = world.serving_node();
    let mut entries =
        vec![json!({ "id": "quorum", "type": "quorum", "node": own, "status": "OK", "quorate": 1 })];
    if !world.ha.services.is_empty() {
        entries.push(
            json!({ "id": "master", "type": "master", "node": own, "status": format!("{own} (active)") }),
        );
        entries.extend(world.nodes.iter().map(|(node, &online)| {
            let status = format!("{node} ({})", if online { "active" } else { "old timestamp - dead?" });
            json!({ "id": format!("lrm:{node}"), "type": "lrm", "node": node, "status": status })
        }));
    }
    entries.extend(world.ha.resources.keys().map(|sid| service(world, sid)));
    reply(entries)
}

fn service(world: &World, sid: &str) -> Value {
    let guest = world.ha_guest(sid);
    let requested = world.ha.requested(sid).unwrap_or_default();
    let state = match (world.ha.state(sid), requested) {
        (_, "ignored") => "ignored",
        _ if guest.is_none() => "not found",
        (None, _) => "queued",
        (Some("stopped"), "started") => "starting",
        (Some("stopped"), "disabled") => "disabled",
        (Some("started"), _) if guest.is_some_and(|guest| !guest.running()) => "starting",
        (Some("started"), "stopped" | "disabled") => "stopping",
        (Some("error"), "disabled") => "clearing error flag",
        (Some(state), _) => state,
    };
    let node = guest.map_or("---", |guest| &guest.node);
    let mut entry = json!({
        "id": format!("service:{sid}"), "type": "service", "sid": sid, "node": node, "state": state,
        "request_state": requested, "status": format!("{sid} ({node}, {state})"),
    });
    if let Some(state) = world.ha.state(sid) {
        entry["crm_state"] = state.into();
    }
    let resource = super::show(&world.ha.resources, "sid", sid).unwrap_or_default();
    for option in ["comment", "failback", "group", "max_relocate", "max_restart"] {
        if let Some(value) = resource.get(option) {
            entry[option] = value.clone();
        }
    }
    entry
}
