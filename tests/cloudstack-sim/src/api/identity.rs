//! Capabilities, domains, accounts, projects and users.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Call;
use super::listing::Listing;
use crate::access::{self, ScopeParams};
use crate::error::{ApiError, Result};
use crate::state::{Plugin, State};
use crate::world::{Account, Domain, Role, User, World, same_name};

pub(super) fn list_capabilities(state: &mut State, call: &Call) -> Result<Value> {
    let admin = !call.user.account.is(Role::User);
    Ok(json!({"capability": {
        "cloudstackversion": state.settings.version,
        "kubernetesserviceenabled": state.settings.plugin == Plugin::On,
        "kubernetesclusterexperimentalfeaturesenabled": false,
        "dynamicrolesenabled": true,
        "securitygroupsenabled": false,
        "supportELB": "false",
        "allowuserviewdestroyedvm": admin,
        "allowuserexpungerecovervm": admin,
        // This is the web console's page size, not the API's maximum.
        "defaultuipagesize": 20,
    }}))
}

pub(super) fn list_domains(state: &mut State, call: &Call) -> Result<Value> {
    let (world, params, caller) = (&state.world, &call.params, &call.user.account);
    let listing = Listing::read(params, Some("name"), |id| world.domain(id).is_some())?;
    let level = params.number("level")?;
    if let Some(domain) = params.entity("id", |id| world.domain(id))? {
        access::check_domain(caller, &domain)?;
    }
    let widened = caller.is(Role::RootAdmin) || listing.by_id() || params.flag("listall");
    let rows = world
        .domains
        .iter()
        .filter(|domain| caller.domain.id == domain.id || (widened && caller.domain.contains(domain)))
        .filter(|domain| listing.matches(&domain.id, &domain.name))
        .map(|domain| domain_row(world, domain))
        .filter(|row| level.is_none_or(|level| row["level"] == level));
    listing.reply(&state.settings, "domain", rows)
}

pub(super) fn list_accounts(state: &mut State, call: &Call) -> Result<Value> {
    let (world, params) = (&state.world, &call.params);
    let listing = Listing::read(params, Some("name"), |id| world.account(id).is_some())?;
    let owners = ScopeParams::read(params, world)?.owners(&call.user.account, world)?;
    let domain = params.entity("domainid", |id| world.domain(id))?;
    if let (Some(name), Some(domain)) = (params.text("name")?, domain) {
        let missing =
            || ApiError::invalid(format!("Unable to find account by name {name} in domain {}", domain.id));
        let account = world.account_named(name, &domain).ok_or_else(missing)?;
        access::check_owner(&call.user.account, &account)?;
    }
    let rows = world
        .accounts
        .iter()
        .filter(|account| !account.is_project() && owners.include(account))
        .filter(|account| listing.matches(&account.id, &account.name))
        .map(|account| account_row(world, account));
    listing.reply(&state.settings, "account", rows)
}

pub(super) fn list_projects(state: &mut State, call: &Call) -> Result<Value> {
    let (world, params, caller) = (&state.world, &call.params, &call.user.account);
    let listing = Listing::read(params, Some("name"), |id| world.project(id).is_some())?;
    let domain = params.entity("domainid", |id| world.domain(id))?;
    if let Some(domain) = &domain {
        access::check_domain(caller, domain)?;
    }
    let member = project_member(world, call, domain.as_deref())?;
    let rows = world
        .accounts
        .iter()
        .filter(|project| project.is_project() && access::reaches(caller, project))
        .filter(|project| member.as_ref().is_none_or(|member| project.members.contains(&member.id)))
        .filter(|project| {
            domain.as_ref().is_none_or(|domain| domain.covers(&project.domain, params.flag("isrecursive")))
        })
        .filter(|project| listing.matches(&project.id, &project.name))
        .map(|project| project_row(project));
    listing.reply(&state.settings, "project", rows)
}

/// The account whose projects a list is limited to, if any.
fn project_member(world: &World, call: &Call, domain: Option<&Domain>) -> Result<Option<Arc<Account>>> {
    let caller = &call.user.account;
    match (call.params.text("account")?, domain) {
        (Some(name), _) if caller.is(Role::User) && name != caller.name => {
            Err(ApiError::denied(format!("Can't list account {name} projects; unauthorized")))
        }
        _ if caller.is(Role::User) => Ok(Some(caller.clone())),
        (Some(name), Some(domain)) => {
            let missing =
                || ApiError::invalid(format!("Unable to find account {name} in domain {}", domain.id));
            world.account_named(name, domain).ok_or_else(missing).map(Some)
        }
        (Some(name), None) => {
            Err(ApiError::invalid(format!("could not find account {name} because domain is not specified")))
        }
        (None, None) if !call.params.flag("listall") => Ok(Some(caller.clone())),
        (None, _) => Ok(None),
    }
}

pub(super) fn list_users(state: &mut State, call: &Call) -> Result<Value> {
    let (world, params) = (&state.world, &call.params);
    let listing = Listing::read(params, Some("username"), |id| world.user(id).is_some())?;
    let owners = ScopeParams::read(params, world)?.owners(&call.user.account, world)?;
    let wanted_state = params.text("state")?;
    // A plain user sees no one else, not even in the same account.
    let visible = |user: &User| !call.user.account.is(Role::User) || user.id == call.user.id;
    if params.entity("id", |id| world.user(id))?.is_some_and(|user| !visible(user)) {
        return Err(ApiError::denied("Calling user is not authorized to see the user requested by id"));
    }
    let rows = world
        .users
        .iter()
        .filter(|user| {
            owners.include(&user.account) && visible(user) && listing.matches(&user.id, &user.name)
        })
        .filter(|user| wanted_state.is_none_or(|wanted| same_name(wanted, user_state(user))))
        .map(user_row);
    listing.reply(&state.settings, "user", rows)
}

pub(super) fn get_user(state: &mut State, call: &Call) -> Result<Value> {
    let user = state.world.user_with_key(call.params.required("userapikey")?);
    let user = user.ok_or_else(|| ApiError::invalid("User with specified API key does not exist"))?;
    Ok(json!({"user": user_row(user)}))
}

pub(super) fn get_user_keys(state: &mut State, call: &Call) -> Result<Value> {
    let user = call.params.required_entity("id", |id| state.world.user(id))?;
    access::check_owner(&call.user.account, &user.account)?;
    if user.account.is(Role::RootAdmin) && !call.user.account.is(Role::RootAdmin) {
        return Err(ApiError::denied("Only a root admin can access the keys of a root admin"));
    }
    let keys = user.keys.as_ref();
    Ok(json!({"userkeys": {
        "apikey": keys.map(|keys| &keys.api_key),
        "secretkey": keys.map(|keys| &keys.secret_key),
    }}))
}

fn domain_row(world: &World, domain: &Domain) -> Value {
    let parent_path = domain.path.rsplit_once('/').map(|(parent, _)| parent);
    let parent = world.domains.iter().find(|other| Some(other.path.as_str()) == parent_path);
    without_limits(json!({
        "id": domain.id,
        "name": domain.name,
        "path": domain.path,
        "level": domain.path.matches('/').count(),
        "parentdomainid": parent.map(|parent| &parent.id),
        "parentdomainname": parent.map(|parent| &parent.name),
        "haschild": world.domains.iter().any(|other| other.id != domain.id && domain.contains(other)),
        "state": "Active",
    }))
}

fn account_row(world: &World, account: &Account) -> Value {
    let users: Vec<Value> =
        world.users.iter().filter(|user| user.account.id == account.id).map(user_row).collect();
    without_limits(json!({
        "id": account.id,
        "name": account.name,
        "accounttype": account_type(account).0,
        "roletype": account_type(account).1,
        "domainid": account.domain.id,
        "domain": account.domain.name,
        "state": "enabled",
        "user": users,
    }))
}

fn project_row(project: &Account) -> Value {
    without_limits(json!({
        "id": project.id,
        "name": project.name,
        "displaytext": project.name,
        "domainid": project.domain.id,
        "domain": project.domain.name,
        "state": "Active",
        "tags": [],
    }))
}

fn user_row(user: &User) -> Value {
    json!({
        "id": user.id,
        "username": user.name,
        "state": user_state(user),
        "account": user.account.name,
        "accountid": user.account.id,
        "accounttype": account_type(&user.account).0,
        "roletype": account_type(&user.account).1,
        "domainid": user.account.domain.id,
        "domain": user.account.domain.name,
        "usersource": "native",
        "apikey": user.keys.as_ref().map(|keys| &keys.api_key),
    })
}

fn user_state(user: &User) -> &'static str {
    if user.enabled { "enabled" } else { "disabled" }
}

fn account_type(account: &Account) -> (u8, &'static str) {
    match account.role {
        Some(Role::RootAdmin) => (1, "Admin"),
        Some(Role::DomainAdmin) => (2, "DomainAdmin"),
        Some(Role::User) | None => (0, "User"),
    }
}

/// Adds the quota fields, which are strings.
fn without_limits(mut row: Value) -> Value {
    for resource in ["vm", "cpu", "memory"] {
        row[format!("{resource}limit")] = "Unlimited".into();
        row[format!("{resource}available")] = "Unlimited".into();
    }
    row
}
