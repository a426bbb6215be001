//! The path of a request: outage, signature, role, command, log.

mod cks;
mod compute;
mod identity;
pub(crate) mod jobs;
mod listing;

use std::time::{Duration, SystemTime};

use serde_json::Value;

use crate::error::{ApiError, Result};
use crate::log::Request;
use crate::params::Params;
use crate::reply::Reply;
use crate::signature;
use crate::state::{Outage, Plugin, Settings, State};
use crate::world::{Role, User};

/// A request that has passed the signature and role checks.
#[derive(Clone)]
pub(crate) struct Call {
    user: User,
    params: Params,
}

type Handler = fn(&mut State, &Call) -> Result<Value>;

pub(crate) fn answer(state: &mut State, method: &str, params: &Params) -> Reply {
    let user = params.raw("apikey").and_then(|key| state.world.user_with_key(key)).cloned();
    let caller = user.as_ref().map(|user| user.name.clone());
    let reply = match state.faults.outage {
        Some(Outage::DropConnections) => Reply::CloseConnection,
        Some(Outage::Hang) => Reply::Never,
        Some(Outage::Html(status)) => Reply::html(status, "Down for maintenance"),
        None => {
            let outcome = run(state, user, params);
            let lost = state.faults.lost_replies.take(params.command());
            lost.map_or_else(|| Reply::of(params, outcome), |()| Reply::CloseConnection)
        }
    };
    let request = Request::new(method, params, caller, reply.status());
    if state.print_requests {
        println!("{request}");
    }
    state.log.push(request);
    reply
}

/// Whether the simulator serves a command when the plugin is on.
pub(crate) fn is_command(command: &str) -> bool {
    core_handler(command).or(cks_handler(command)).or(membership_handler(command)).is_some()
}

fn run(state: &mut State, user: Option<User>, params: &Params) -> Result<Value> {
    let unverified = || ApiError::refused(401, "unable to verify user credentials and/or request signature");
    let handler = handler(&state.settings, params.command()).ok_or_else(unverified)?;
    let user =
        user.filter(|user| user.enabled && is_fresh(&state.settings, params)).ok_or_else(unverified)?;
    // The server does check the role before the signature.
    check_role(&state.settings, &user, params.command())?;
    let expected = user.keys.as_ref().map(|keys| signature::compute(&params.sent, &keys.secret_key));
    if params.raw("signature") != expected.as_deref() {
        return Err(unverified());
    }
    params.check_printable()?;
    match state.faults.calls.take(params.command()) {
        Some(error) => Err(error),
        None => handler(state, &Call { user, params: params.clone() }),
    }
}

fn is_fresh(settings: &Settings, params: &Params) -> bool {
    let offset = Duration::from_secs(settings.clock_offset.unsigned_abs());
    let now = if settings.clock_offset < 0 { SystemTime::now() - offset } else { SystemTime::now() + offset };
    params.raw("signatureversion") != Some("3")
        || params.raw("expires").and_then(signature::parse_expiry).is_some_and(|end| end >= now)
}

fn check_role(settings: &Settings, user: &User, command: &str) -> Result<()> {
    let in_role = match command {
        "getUser" => user.account.is(Role::RootAdmin),
        "listDomains" => !user.account.is(Role::User),
        _ => true,
    };
    if in_role && !settings.denied.iter().any(|(id, denied)| *id == user.account.id && denied == command) {
        return Ok(());
    }
    let id = &user.id;
    let text =
        format!("The API [{command}] does not exist or is not available for the account for user id [{id}].");
    Err(ApiError::refused(432, text))
}

fn handler(settings: &Settings, command: &str) -> Option<Handler> {
    let membership = membership_handler(command).filter(|_| settings.has_external_clusters());
    let plugin = cks_handler(command).or(membership).filter(|_| settings.plugin != Plugin::OffSinceStart);
    core_handler(command).or(plugin)
}

fn core_handler(command: &str) -> Option<Handler> {
    Some(match command {
        "listCapabilities" => identity::list_capabilities,
        "listDomains" => identity::list_domains,
        "listAccounts" => identity::list_accounts,
        "listProjects" => identity::list_projects,
        "listUsers" => identity::list_users,
        "getUser" => identity::get_user,
        "getUserKeys" => identity::get_user_keys,
        "listZones" => compute::list_zones,
        "listNetworks" => compute::list_networks,
        "listVirtualMachines" | "listVirtualMachinesMetrics" => compute::list_vms,
        "listVolumes" => compute::list_volumes,
        "destroyVirtualMachine" => compute::destroy_vm,
        "queryAsyncJobResult" => jobs::query,
        _ => return None,
    })
}

fn cks_handler(command: &str) -> Option<Handler> {
    Some(match command {
        "createKubernetesCluster" => cks::create,
        "listKubernetesClusters" => cks::list,
        "deleteKubernetesCluster" => cks::delete,
        _ => return None,
    })
}

fn membership_handler(command: &str) -> Option<Handler> {
    Some(match command {
        "addVirtualMachinesToKubernetesCluster" => cks::add_vms,
        "removeVirtualMachinesFromKubernetesCluster" => cks::remove_vms,
        _ => return None,
    })
}
