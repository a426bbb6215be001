//! The endpoints. Each module has a table of routes; a new family of them is one more table.

mod access;
pub mod backups;
mod certificates;
mod cluster;
mod download;
pub mod guests;
mod ha;
pub mod lxc;
pub mod migrate;
mod privileges;
pub mod qemu;
mod rollback;
mod snapshots;
mod storage;
mod tasks;
mod upload;
mod views;

use serde_json::Value;

use crate::error::{Body, Error, Result};
use crate::params::{self, Param, Rule, TEXT, Values, optional};
use crate::storage::Data;
use crate::world::World;
use crate::{Request, Version};

pub const LOGIN_PATH: &str = "/access/ticket";

const TABLES: &[&[Route]] = &[
    access::ROUTES,
    backups::ROUTES,
    certificates::ROUTES,
    cluster::ROUTES,
    download::ROUTES,
    guests::ROUTES,
    ha::groups::ROUTES,
    ha::resources::ROUTES,
    ha::rules::ROUTES,
    ha::status::ROUTES,
    lxc::clone::ROUTES,
    lxc::config::ROUTES,
    lxc::create::ROUTES,
    lxc::destroy::ROUTES,
    lxc::interfaces::ROUTES,
    lxc::move_volume::ROUTES,
    lxc::power::ROUTES,
    lxc::resize::ROUTES,
    migrate::ROUTES,
    qemu::agent::ROUTES,
    qemu::clone::ROUTES,
    qemu::config::ROUTES,
    qemu::create::ROUTES,
    qemu::destroy::ROUTES,
    qemu::move_disk::ROUTES,
    qemu::power::ROUTES,
    qemu::resize::ROUTES,
    qemu::template::ROUTES,
    rollback::ROUTES,
    snapshots::ROUTES,
    storage::ROUTES,
    tasks::ROUTES,
    upload::ROUTES,
];

type Handler = fn(&mut World, &Call) -> Result<Reply>;

pub struct Route {
    /// The method and the path, with `{name}` for a parameter.
    endpoint: &'static str,
    handler: Handler,
    params: &'static [&'static [Param]],
    /// Paths, and the privileges of which one is needed on each.
    needs: &'static [(&'static str, &'static str)],
    since: Version,
    /// Whether the request is passed on to the node in its path.
    is_proxied: bool,
}

const fn route(endpoint: &'static str, handler: Handler) -> Route {
    Route { endpoint, handler, params: &[], needs: &[], since: Version::V8_2, is_proxied: true }
}

impl Route {
    const fn takes(self, params: &'static [&'static [Param]]) -> Self {
        Self { params, ..self }
    }

    const fn needs(self, needs: &'static [(&'static str, &'static str)]) -> Self {
        Self { needs, ..self }
    }

    const fn since(self, since: Version) -> Self {
        Self { since, ..self }
    }

    const fn unproxied(self) -> Self {
        Self { is_proxied: false, ..self }
    }
}

/// A request that has passed the checks common to all endpoints.
#[derive(Clone)]
pub struct Call {
    user: String,
    values: Values,
    /// The file of an upload.
    file: Data,
}

impl Call {
    fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    fn text(&self, name: &str) -> &str {
        self.get(name).unwrap_or_default()
    }

    fn number<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.get(name)?.parse().ok()
    }

    fn flag(&self, name: &str) -> Option<bool> {
        self.get(name).map(|value| value == "1")
    }

    fn node(&self) -> &str {
        self.text("node")
    }

    fn vmid(&self) -> u32 {
        self.number("vmid").unwrap_or_default()
    }
}

pub struct Reply {
    pub data: Value,
    /// The length of a list before paging. Zero is not sent.
    pub total: usize,
}

fn reply(data: impl Into<Value>) -> Result<Reply> {
    Ok(Reply { data: data.into(), total: 0 })
}

/// Checks in PVE's order: the route, privileges, the way to the node, and only then parameters.
pub fn dispatch(world: &mut World, request: &Request, file: Data) -> Result<Reply> {
    let version = world.options.version;
    let endpoint = format!("{} {}", request.method, request.path);
    let mut routes = TABLES.iter().copied().flatten().filter(|route| route.since <= version);
    let (route, in_path) = routes
        .find_map(|route| Some((route, match_path(route.endpoint, &endpoint)?)))
        .ok_or_else(|| Error::new(501, format!("Method '{endpoint}' not implemented")))?;

    let mut call =
        Call { user: request.user.clone().unwrap_or_default(), values: request.params.clone(), file };
    for (name, value) in &in_path {
        if call.values.insert(name.clone(), value.clone()).is_some_and(|other| other != *value) {
            return Err(Error::parameter(
                name,
                "duplicate parameter (already defined in URI) with conflicting values!",
            ));
        }
    }
    for (template, privileges) in route.needs {
        let path: Vec<_> =
            template.split('/').map(|part| placeholder(part).map_or(part, |name| call.text(name))).collect();
        world.access.require(&call.user, &path.join("/"), privileges)?;
    }
    if let Some(node) = in_path.get("node").filter(|_| route.is_proxied) {
        reach(world, node)?;
    }
    let path_params: Vec<_> = in_path.keys().map(|name| path_param(name)).collect();
    params::verify(&[&path_params, &route.params.concat()], &call.values, version)?;
    (route.handler)(world, &call)
}

/// The values of the placeholders in `template`, if `path` fits it.
pub fn match_path(template: &str, path: &str) -> Option<Values> {
    let expected: Vec<_> = template.split('/').collect();
    // A volume id is the one parameter that may contain a slash.
    let limit = if template.ends_with("{volume}") { expected.len() } else { usize::MAX };
    let actual: Vec<_> = path.splitn(limit, '/').collect();
    let pairs = || expected.iter().zip(&actual);
    let fits = expected.len() == actual.len()
        && pairs().all(|(part, given)| part == given || placeholder(part).is_some());
    fits.then(|| {
        pairs().filter_map(|(part, given)| Some((placeholder(part)?.into(), (*given).into()))).collect()
    })
}

fn placeholder(part: &str) -> Option<&str> {
    part.strip_prefix('{')?.strip_suffix('}')
}

fn path_param(name: &str) -> Param {
    match name {
        "node" => optional("node", params::NODE),
        "vmid" => optional("vmid", Rule::Vmid),
        "storage" => optional("storage", params::STORAGE),
        "snapname" => snapshots::NAME,
        "sid" => ha::resources::SID,
        "group" => optional("group", params::CONFIG_ID),
        "rule" => optional("rule", params::CONFIG_ID),
        "volume" => optional("volume", TEXT),
        _ => optional("upid", TEXT),
    }
}

fn reach(world: &World, node: &str) -> Result {
    match world.nodes.get(node) {
        Some(true) => Ok(()),
        Some(false) => Err(Error::new(595, "No route to host").with_body(Body::Empty)),
        None => Err(Error::failed(format!(
            "hostname lookup '{node}' failed - failed to get address info for: {node}: Name or service not known"
        ))),
    }
}
