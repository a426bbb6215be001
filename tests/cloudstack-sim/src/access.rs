//! Who may touch what, and whose resources a list shows.

use std::sync::Arc;

use crate::error::{ApiError, Result};
use crate::params::Params;
use crate::world::{Account, Domain, Role, World};

/// Whether `caller` may operate on what `owner` owns.
pub(crate) fn reaches(caller: &Account, owner: &Account) -> bool {
    caller.is(Role::RootAdmin)
        || caller.id == owner.id
        || owner.members.contains(&caller.id)
        || (caller.is(Role::DomainAdmin) && caller.domain.contains(&owner.domain))
}

pub(crate) fn check_owner(caller: &Account, owner: &Account) -> Result<()> {
    if reaches(caller, owner) {
        return Ok(());
    }
    let caller = &caller.name;
    Err(ApiError::denied(format!(
        "Account {caller} does not have permission to operate with provided resource"
    )))
}

pub(crate) fn check_domain(caller: &Account, domain: &Domain) -> Result<()> {
    if caller.domain.id == domain.id || (!caller.is(Role::User) && caller.domain.contains(domain)) {
        return Ok(());
    }
    let (caller, domain) = (&caller.name, &domain.id);
    Err(ApiError::denied(format!(
        "Account {caller} does not have permission to operate within domain id={domain}"
    )))
}

/// The parameters that choose whose resources to list.
pub(crate) struct ScopeParams<'a> {
    domain: Option<Arc<Domain>>,
    account: Option<&'a str>,
    project: ProjectChoice,
    by_id: bool,
    list_all: bool,
    recursive: bool,
}

enum ProjectChoice {
    Unset,
    /// `projectid=-1`.
    Any,
    One(Arc<Account>),
}

impl<'a> ScopeParams<'a> {
    /// For a command that has no `projectid`.
    pub fn read(params: &'a Params, world: &World) -> Result<Self> {
        Ok(Self {
            domain: params.entity("domainid", |id| world.domain(id))?,
            account: params.text("account")?,
            project: ProjectChoice::Unset,
            by_id: params.raw("id").is_some_and(|id| !id.is_empty()),
            list_all: params.flag("listall"),
            recursive: params.flag("isrecursive"),
        })
    }

    pub fn read_with_project(params: &'a Params, world: &World) -> Result<Self> {
        let project = if params.raw("projectid") == Some("-1") {
            ProjectChoice::Any
        } else {
            params
                .entity("projectid", |id| world.project(id))?
                .map_or(ProjectChoice::Unset, ProjectChoice::One)
        };
        Ok(Self { project, ..Self::read(params, world)? })
    }

    /// The accounts and projects whose resources `caller` gets to see.
    pub fn owners(&self, caller: &Account, world: &World) -> Result<Owners> {
        if let Some(domain) = &self.domain {
            check_domain(caller, domain)?;
        }
        if let Some(owner) = self.named_owner(caller, world)? {
            check_owner(caller, &owner)?;
            return Ok(Owners(vec![owner]));
        }
        let shown = |owner: &&Arc<Account>| reaches(caller, owner) && self.shows(caller, owner);
        Ok(Owners(world.accounts.iter().filter(shown).cloned().collect()))
    }

    /// Networks differ: an admin who names no owner sees those of every account in the domain, and an ID widens nothing.
    pub fn network_owners(&self, caller: &Account, world: &World) -> Result<Owners> {
        let usual = self.owners(caller, world)?;
        if caller.is(Role::User) || self.account.is_some() || !matches!(self.project, ProjectChoice::Unset) {
            return Ok(usual);
        }
        let domain = self.domain.as_ref().unwrap_or(&caller.domain);
        let recursive = self.recursive || (self.list_all && self.domain.is_none());
        let shown = |owner: &&Arc<Account>| !owner.is_project() && domain.covers(&owner.domain, recursive);
        Ok(Owners(world.accounts.iter().filter(shown).cloned().collect()))
    }

    fn named_owner(&self, caller: &Account, world: &World) -> Result<Option<Arc<Account>>> {
        match (self.account, &self.project) {
            (Some(name), ProjectChoice::Unset) => {
                let domain = self.domain.as_ref().unwrap_or(&caller.domain);
                let missing =
                    || ApiError::invalid(format!("could not find account {name} in domain {}", domain.id));
                world.account_named(name, domain).ok_or_else(missing).map(Some)
            }
            (Some(_), _) => Err(ApiError::invalid("Account and projectId can't be specified together")),
            (None, ProjectChoice::One(project)) => Ok(Some(project.clone())),
            (None, _) => Ok(None),
        }
    }

    fn shows(&self, caller: &Account, owner: &Account) -> bool {
        let in_domain =
            self.domain.as_ref().is_none_or(|domain| domain.covers(&owner.domain, self.recursive));
        if matches!(self.project, ProjectChoice::Any) {
            return in_domain && (owner.is_project() || self.list_all);
        }
        if caller.is(Role::User) {
            return caller.id == owner.id;
        }
        // For an admin an ID reaches everywhere, even into projects; nothing else does.
        let widened = self.by_id || self.list_all || self.domain.is_some();
        in_domain && (self.by_id || !owner.is_project()) && (widened || caller.id == owner.id)
    }
}

pub(crate) struct Owners(Vec<Arc<Account>>);

impl Owners {
    pub fn include(&self, owner: &Account) -> bool {
        self.0.iter().any(|account| account.id == owner.id)
    }
}
