//! `/access`: logging in, and asking what one may do.

use serde_json::{Map, Value, json};

use super::{Call, Reply, Route, reply, route};
use crate::error::Result;
use crate::params::{Rule, TEXT, optional, required};
use crate::world::World;

pub const ROUTES: &[Route] = &[
    route("POST /access/ticket", log_in).takes(&[&[
        required("username", Rule::Text(0, 64)),
        required("password", TEXT),
        optional("realm", Rule::Text(0, 32)),
        optional("new-format", Rule::Boolean),
        optional("otp", Rule::NotSimulated),
        optional("tfa-challenge", Rule::NotSimulated),
        optional("path", Rule::NotSimulated),
        optional("privs", Rule::NotSimulated),
    ]]),
    route("GET /access/permissions", permissions)
        .takes(&[&[optional("path", TEXT), optional("userid", TEXT)]]),
];

const TOP_PATHS: [&str; 8] =
    ["/", "/access", "/access/groups", "/nodes", "/pool", "/sdn", "/storage", "/vms"];

fn log_in(world: &mut World, call: &Call) -> Result<Reply> {
    let name = call.text("username");
    let user = call.get("realm").map_or_else(|| name.to_owned(), |realm| format!("{name}@{realm}"));
    let ticket = world.access.log_in(&user, call.text("password"), world.options.ticket_lifetime)?;
    let mut data = json!({ "username": user, "ticket": ticket.value, "CSRFPreventionToken": ticket.csrf_token, "cap": {} });
    if ticket.needs_second_factor {
        data["NeedTFA"] = 1.into();
    }
    reply(data)
}

fn permissions(world: &mut World, call: &Call) -> Result<Reply> {
    let who = call.get("userid").unwrap_or(&call.user);
    if who != call.user && !who.starts_with(&format!("{}!", call.user)) {
        world.access.require(&call.user, "/access", "Sys.Audit")?;
    }
    let held_at = |path: &str| -> (String, Value) {
        (
            path.to_owned(),
            world.access.privileges(who, path).into_iter().map(|privilege| (privilege, 1)).collect(),
        )
    };
    if let Some(path) = call.get("path") {
        return reply(Map::from_iter([held_at(path)]));
    }
    let paths = TOP_PATHS.into_iter().chain(world.access.acl.keys().map(String::as_str));
    reply(paths.map(held_at).filter(|(_, held)| *held != json!({})).collect::<Map<_, _>>())
}
