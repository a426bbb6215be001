//! The path of a request: outage, signature, role, command, log.

mod addresses;
mod balancer;
mod catalog;
mod cks;
mod compute;
mod deploy;
mod firewall;
mod identity;
pub(crate) mod jobs;
mod listing;
mod networks;
mod rows;
mod rules;
mod tags;
mod vpcs;

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use self::catalog::Kind;
use crate::error::{ApiError, Result};
use crate::infrastructure::Purpose;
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

/// Runs a command and its job without a request.
pub(crate) fn run_at_once(state: &mut State, user_id: &str, params: &Params) -> Result<Value> {
    let found = state.world.user(user_id).cloned().zip(handler(&state.settings, params.command()));
    let (user, handler) = found.ok_or(ApiError::invalid("There is no such user or command"))?;
    let reply = handler(state, &Call { user, params: params.clone() })?;
    jobs::finish_now(state, reply["jobid"].as_str().unwrap_or_default())?;
    Ok(reply)
}

/// Whether the simulator serves a command when the plugin is on.
pub(crate) fn is_command(command: &str) -> bool {
    find(CORE, command).or(find(CKS, command)).or(find(MEMBERSHIP, command)).is_some()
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
    let membership = find(MEMBERSHIP, command).filter(|_| settings.has_external_clusters());
    let plugin = find(CKS, command).or(membership).filter(|_| settings.plugin != Plugin::OffSinceStart);
    find(CORE, command).or(plugin)
}

fn list_apis(state: &mut State, call: &Call) -> Result<Value> {
    let names = [CORE, CKS, MEMBERSHIP].concat().into_iter().map(|(name, _)| name);
    let allowed = names.filter(|name| {
        handler(&state.settings, name).is_some() && check_role(&state.settings, &call.user, name).is_ok()
    });
    let rows: Vec<_> = allowed.map(|name| json!({"name": name})).collect();
    Ok(json!({"count": rows.len(), "api": rows}))
}

fn find(commands: &[(&str, Handler)], command: &str) -> Option<Handler> {
    commands.iter().find(|(name, _)| *name == command).map(|(_, handler)| *handler)
}

const CORE: &[(&str, Handler)] = &[
    ("listApis", list_apis),
    ("listCapabilities", identity::list_capabilities),
    ("listDomains", identity::list_domains),
    ("listAccounts", identity::list_accounts),
    ("listProjects", identity::list_projects),
    ("listUsers", identity::list_users),
    ("getUser", identity::get_user),
    ("getUserKeys", identity::get_user_keys),
    ("queryAsyncJobResult", jobs::query),
    ("listZones", catalog::list_zones),
    ("listServiceOfferings", |state, call| Kind::ServiceOffering.list(state, call, "serviceoffering")),
    ("listDiskOfferings", |state, call| Kind::DiskOffering.list(state, call, "diskoffering")),
    ("listTemplates", catalog::list_templates),
    ("listNetworkOfferings", |state, call| Kind::NetworkOffering.list(state, call, "networkoffering")),
    ("listVPCOfferings", |state, call| Kind::VpcOffering.list(state, call, "vpcoffering")),
    ("listNetworkACLLists", |state, call| Kind::Acl.list(state, call, "networkacllist")),
    ("listVirtualMachines", compute::list_vms),
    ("listVirtualMachinesMetrics", compute::list_vms),
    ("deployVirtualMachine", deploy::deploy),
    ("destroyVirtualMachine", compute::destroy_vm),
    ("listVolumes", compute::list_volumes),
    ("deleteVolume", compute::delete_volume),
    ("listAffinityGroups", compute::list_groups),
    ("createAffinityGroup", compute::create_group),
    ("deleteAffinityGroup", compute::delete_group),
    ("listNetworks", networks::list),
    ("createNetwork", networks::create),
    ("deleteNetwork", networks::delete),
    ("listVPCs", vpcs::list),
    ("createVPC", vpcs::create),
    ("deleteVPC", vpcs::delete),
    ("listPublicIpAddresses", addresses::list),
    ("associateIpAddress", addresses::associate),
    ("disassociateIpAddress", addresses::disassociate),
    ("listTags", tags::list),
    ("createTags", tags::create),
    ("deleteTags", tags::delete),
    ("listLoadBalancerRules", balancer::list),
    ("createLoadBalancerRule", balancer::create),
    ("deleteLoadBalancerRule", balancer::delete),
    ("listLoadBalancerRuleInstances", balancer::list_members),
    ("assignToLoadBalancerRule", balancer::assign),
    ("removeFromLoadBalancerRule", balancer::unassign),
    ("listPortForwardingRules", rules::list_forwarding),
    ("listIpForwardingRules", rules::list_forwarding),
    ("listFirewallRules", |state, call| firewall::list(state, call, Some(Purpose::Ingress))),
    ("createFirewallRule", firewall::create_ingress),
    ("deleteFirewallRule", firewall::delete),
    ("listEgressFirewallRules", |state, call| firewall::list(state, call, Some(Purpose::Egress))),
    ("createEgressFirewallRule", firewall::create_egress),
    ("deleteEgressFirewallRule", firewall::delete),
    ("listRoutingFirewallRules", firewall::list_routing),
    ("createRoutingFirewallRule", firewall::create_routing),
    ("deleteRoutingFirewallRule", firewall::delete),
];

const CKS: &[(&str, Handler)] = &[
    ("createKubernetesCluster", cks::create),
    ("listKubernetesClusters", cks::list),
    ("deleteKubernetesCluster", cks::delete),
];

const MEMBERSHIP: &[(&str, Handler)] = &[
    ("addVirtualMachinesToKubernetesCluster", cks::add_vms),
    ("removeVirtualMachinesFromKubernetesCluster", cks::remove_vms),
];
