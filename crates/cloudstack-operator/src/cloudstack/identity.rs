//! Acting as another account, or within a project.
//!
//! Name filters are loose on some servers and ignored on others, so every name is compared again here.

use secrecy::ExposeSecret;
use serde::Deserialize;

use super::client::Account;
use super::{Client, Error, Keys};

/// Whom to act for. With all three empty, that is the endpoint's own user.
#[derive(Debug, Default)]
pub struct Tenant {
    pub account: String,
    /// The path of the account's domain. It has no effect without an account.
    pub domain: String,
    pub project: String,
}

#[derive(Deserialize)]
struct User {
    id: String,
    account: String,
    domainid: String,
    state: String,
    apikey: Option<String>,
    apikeyaccess: Option<String>,
}

#[derive(Deserialize)]
struct UserKeys {
    apikey: Option<String>,
    secretkey: Option<String>,
}

/// A domain, an account or a project.
#[derive(Deserialize)]
struct Named {
    id: String,
    name: String,
    #[serde(default)]
    path: String,
}

impl Client {
    /// Makes only the calls that `tenant` needs, since a plain user may make few of them.
    pub(super) async fn acting_for(mut self, tenant: &Tenant) -> Result<Self, Error> {
        if tenant.account.is_empty() && tenant.project.is_empty() {
            return Ok(self);
        }
        let own = self.own_account().await?;
        let account =
            if tenant.account.is_empty() { own.clone() } else { self.account(tenant, &own).await? };
        if !tenant.project.is_empty() {
            self.project_id = Some(self.project(&tenant.project, &account).await?);
        }
        if account != own {
            self.keys = self.keys_of(&account).await?;
        }
        Ok(self)
    }

    pub(super) async fn acting_account(&self) -> Result<&Account, Error> {
        if let Some(known) = self.account.get() {
            return Ok(known);
        }
        let account = self.own_account().await?;
        Ok(self.account.get_or_init(|| account))
    }

    async fn own_account(&self) -> Result<Account, Error> {
        let users: Vec<User> = self.list("listUsers", "user", &[]).await?;
        // Newer servers may hide the keys, but without `listall` they show only the caller's own account.
        let own = users.iter().find(|user| user.apikey.as_deref() == Some(self.keys.api.expose_secret()));
        let user = own.or(users.first());
        let user =
            user.ok_or_else(|| Error::Tenant("listUsers does not show the Secret's own user".into()))?;
        Ok(Account { name: user.account.clone(), domain_id: user.domainid.clone() })
    }

    async fn account(&self, tenant: &Tenant, own: &Account) -> Result<Account, Error> {
        let domain_id = if tenant.domain.is_empty() {
            own.domain_id.clone()
        } else {
            self.domain(&tenant.domain).await?
        };
        let params = [("domainid", &*domain_id), ("name", &tenant.account)];
        let rows = match self.list("listAccounts", "account", &params).await {
            Err(error) if error.says("Unable to find account") => Vec::new(),
            rows => rows?,
        };
        Ok(Account { name: only(rows, "account", &tenant.account, |row| &row.name)?.name, domain_id })
    }

    async fn domain(&self, given: &str) -> Result<String, Error> {
        let segments = domain_path(given);
        let level = (segments.len() - 1).to_string();
        let params = [("listall", "true"), ("name", segments[segments.len() - 1]), ("level", &level)];
        let rows = self.list("listDomains", "domain", &params).await?;
        Ok(only(rows, "domain", &segments.join("/"), |row| &row.path)?.id)
    }

    async fn project(&self, name: &str, account: &Account) -> Result<String, Error> {
        let params = [&account.scope()[..], &[("name", name)]].concat();
        Ok(only(self.list("listProjects", "project", &params).await?, "project", name, |row| &row.name)?.id)
    }

    /// The keys of the account's first user that can use them. None are ever created.
    async fn keys_of(&self, account: &Account) -> Result<Keys, Error> {
        let users: Vec<User> = self.list("listUsers", "user", &account.scope()).await?;
        for user in users.iter().filter(|user| user.can_act_for(account)) {
            let keys: Option<UserKeys> =
                self.call("getUserKeys", &[("id", &user.id)]).await?.field("userkeys")?;
            if let Some(UserKeys { apikey: Some(api), secretkey: Some(secret) }) = keys
                && !api.is_empty()
                && !secret.is_empty()
            {
                return Ok(Keys { api: api.into(), secret: secret.into() });
            }
        }
        Err(Error::Tenant(format!(
            "account {} has no enabled user with API keys; generate some",
            account.name
        )))
    }
}

impl Account {
    fn scope(&self) -> [(&str, &str); 3] {
        [("listall", "true"), ("domainid", &self.domain_id), ("account", &self.name)]
    }
}

impl User {
    fn can_act_for(&self, account: &Account) -> bool {
        (&self.account, &self.domainid) == (&account.name, &account.domain_id)
            && self.state.eq_ignore_ascii_case("enabled")
            && !self.apikeyaccess.as_ref().is_some_and(|access| access.eq_ignore_ascii_case("disabled"))
    }
}

/// The one row that is called `wanted`. Like the server's database, it disregards case.
fn only(
    mut rows: Vec<Named>,
    field: &str,
    wanted: &str,
    name: fn(&Named) -> &String,
) -> Result<Named, Error> {
    rows.retain(|row| name(row).to_lowercase() == wanted.to_lowercase());
    <[Named; 1]>::try_from(rows).map(|[row]| row).map_err(|rows| {
        let found = if rows.is_empty() { "no" } else { "more than one" };
        Error::Tenant(format!(
            "CloudStack shows {found} {field} {wanted:?}; correct the field {field}, or the user's access"
        ))
    })
}

/// The segments of a domain's path, starting with `ROOT` whether or not that was given.
fn domain_path(given: &str) -> Vec<&str> {
    let mut segments = given.split('/').filter(|segment| !segment.is_empty()).peekable();
    segments.next_if(|first| first.eq_ignore_ascii_case("root"));
    ["ROOT"].into_iter().chain(segments).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_starts_at_the_root() {
        let cases = [
            ("root", "ROOT"),
            ("/", "ROOT"),
            ("a/b", "ROOT/a/b"),
            ("Root/a/", "ROOT/a"),
            ("rooted", "ROOT/rooted"),
        ];
        for (given, expected) in cases {
            assert_eq!(domain_path(given).join("/"), expected);
        }
    }

    #[test]
    fn a_name_must_match_once_and_in_full() {
        let find = |names: &[&str]| {
            let rows =
                names.iter().map(|&name| Named { id: name.into(), name: name.into(), path: String::new() });
            only(rows.collect(), "project", "web", |row| &row.name).map(|row| row.id).ok()
        };
        assert_eq!(find(&["web-2", "Web"]).as_deref(), Some("Web"));
        assert_eq!(find(&["web-2"]), None);
        assert_eq!(find(&["web", "web"]), None);
    }
}
