//! Users, API tokens, tickets and privileges.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use base64::Engine;

use crate::USER;
use crate::error::{Body, Error, Result};
use crate::world::unix_time;

/// Every privilege that a simulated call asks for. Some things still need the login `root@pam`.
pub const OPERATOR_PRIVILEGES: &[&str] = &[
    "Datastore.Allocate",
    "Datastore.AllocateSpace",
    "Datastore.AllocateTemplate",
    "Datastore.Audit",
    "Mapping.Use",
    "Pool.Audit",
    "SDN.Use",
    "Sys.AccessNetwork",
    "Sys.Audit",
    "Sys.Console",
    "Sys.Modify",
    "VM.Allocate",
    "VM.Audit",
    "VM.Backup",
    "VM.Clone",
    "VM.Config.CDROM",
    "VM.Config.CPU",
    "VM.Config.Cloudinit",
    "VM.Config.Disk",
    "VM.Config.HWType",
    "VM.Config.Memory",
    "VM.Config.Network",
    "VM.Config.Options",
    "VM.GuestAgent.Audit",
    "VM.Migrate",
    "VM.Monitor",
    "VM.PowerMgmt",
    "VM.Snapshot",
];

#[derive(Default)]
pub struct Access {
    pub passwords: BTreeMap<String, String>,
    pub second_factor: BTreeSet<String>,
    pub token_secrets: BTreeMap<String, String>,
    /// Privileges by path, then by user or token.
    pub acl: BTreeMap<String, BTreeMap<String, Vec<String>>>,
    pub tickets: Vec<Ticket>,
    pub pools: BTreeSet<String>,
    pub pool_members: BTreeMap<u32, String>,
}

#[derive(Clone)]
pub struct Ticket {
    pub user: String,
    pub value: String,
    pub csrf_token: String,
    pub needs_second_factor: bool,
    expires: Instant,
}

/// What a request's headers offer.
pub struct Credentials {
    pub ticket: Option<String>,
    pub csrf_token: Option<String>,
    pub api_token: Option<String>,
}

impl Access {
    pub fn log_in(&mut self, user: &str, password: &str, lifetime: Duration) -> Result<Ticket> {
        // A ticket is renewed by giving it as the password.
        let renews =
            self.live_tickets().any(|t| t.user == user && t.value == password && !t.needs_second_factor);
        if !renews && self.passwords.get(user).is_none_or(|known| known != password) {
            return Err(Error::new(401, "authentication failure\n"));
        }
        let needs_second_factor = !renews && self.second_factor.contains(user);
        let subject = if needs_second_factor { "!tfa!%7B%22totp%22%3Atrue%7D" } else { user };
        let ticket = Ticket {
            user: user.to_owned(),
            value: format!("PVE:{subject}:{:08X}::{}", unix_time(), signature(256)),
            csrf_token: format!("{:08X}:{}", unix_time(), signature(32)),
            needs_second_factor,
            expires: Instant::now() + lifetime,
        };
        self.tickets.push(ticket.clone());
        Ok(ticket)
    }

    /// Returns the user or token that made the request.
    pub fn authenticate(&self, method: &str, credentials: &Credentials) -> Result<String> {
        let refuse = |reason: &str| Error::new(401, reason).with_body(Body::Empty);
        if let Some(token) = &credentials.api_token {
            let known = self.token_secrets.iter().find(|(id, secret)| *token == format!("{id}={secret}"));
            return known.map(|(id, _)| id.clone()).ok_or_else(|| refuse("Authentication failed!"));
        }
        let value = credentials.ticket.as_ref().ok_or_else(|| refuse("No ticket"))?;
        // Perl's header parser has unescaped the ticket by now, whether or not the client escaped it.
        let matches = |t: &&Ticket| t.value == *value || crate::wire::unescape(&t.value) == *value;
        let ticket = self.live_tickets().find(matches).ok_or_else(|| refuse("Authentication failed!"))?;
        if ticket.needs_second_factor {
            return Err(refuse("No ticket"));
        }
        // A CSRF token is tied to the user, not to one ticket.
        let vouches =
            |t: &Ticket| t.user == ticket.user && Some(&t.csrf_token) == credentials.csrf_token.as_ref();
        if method != "GET" && !self.live_tickets().any(vouches) {
            return Err(refuse("Permission denied - invalid csrf token"));
        }
        Ok(ticket.user.clone())
    }

    fn live_tickets(&self) -> impl Iterator<Item = &Ticket> {
        self.tickets.iter().filter(|ticket| ticket.expires > Instant::now())
    }

    pub fn grant(&mut self, who: &str, path: &str, privileges: &[&str]) {
        let privileges = privileges.iter().map(ToString::to_string).collect();
        self.acl.entry(path.to_owned()).or_default().insert(who.to_owned(), privileges);
    }

    /// What is granted on a pool also holds for its guests.
    pub fn privileges(&self, who: &str, path: &str) -> Vec<&str> {
        if who == USER {
            return OPERATOR_PRIVILEGES.to_vec();
        }
        let pool = path.strip_prefix("/vms/").and_then(|vmid| self.pool_members.get(&vmid.parse().ok()?));
        let mut held = self.granted(who, path);
        held.extend(pool.into_iter().flat_map(|pool| self.granted(who, &format!("/pool/{pool}"))));
        held
    }

    /// The entry nearest to `path` replaces those above it; they do not add up.
    fn granted(&self, who: &str, path: &str) -> Vec<&str> {
        let ancestors = std::iter::successors(Some(path), |path| Some(path.rsplit_once('/')?.0));
        let nearest = ancestors.chain(["/"]).find_map(|path| self.acl.get(path)?.get(who));
        nearest.into_iter().flatten().map(String::as_str).collect()
    }

    pub fn check_pool_exists(&self, pool: Option<&str>) -> Result {
        let unknown = pool.filter(|pool| !self.pools.contains(*pool));
        unknown.map_or(Ok(()), |pool| Err(Error::forbidden(&format!("pool '{pool}' does not exist"))))
    }

    pub fn join_pool(&mut self, vmid: u32, pool: Option<&str>) {
        self.pool_members.extend(pool.map(|pool| (vmid, pool.to_owned())));
    }

    pub fn allows(&self, who: &str, path: &str, privilege: &str) -> bool {
        self.privileges(who, path).contains(&privilege)
    }

    /// Demands one of the privileges in `any_of`, which are separated by `|`.
    pub fn require(&self, who: &str, path: &str, any_of: &str) -> Result {
        if any_of.split('|').any(|privilege| self.allows(who, path, privilege)) {
            return Ok(());
        }
        Err(Error::forbidden(&format!("{path}, {any_of}")))
    }
}

fn signature(length: usize) -> String {
    let bytes: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(length).collect();
    base64::engine::general_purpose::STANDARD.encode(bytes)
}
