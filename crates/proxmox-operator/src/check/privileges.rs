//! The privileges that each purpose needs, and the commands that grant them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use clap::ValueEnum;
use reconcile_core::digest;

use crate::pve::Permissions;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Purpose {
    Containers,
    /// Containers from OCI images.
    OciImages,
    VirtualMachines,
    /// VMs with mapped PCI devices.
    PciDevices,
    /// VMs on other nodes than their template, and guests that migrate.
    Spreading,
    /// VMs with user-data from a Secret.
    UserData,
    HighAvailability,
    Templates,
    Downloads,
    /// Snapshots, and rolling back to them.
    Snapshots,
    /// Backups, and guests that are created from them.
    Backups,
    Certificates,
}

const GUEST: &str = "VM.Audit VM.Allocate VM.Config.CPU VM.Config.Memory VM.Config.Disk VM.Config.Network \
    VM.Config.Options Datastore.AllocateSpace SDN.Use";
const FETCH: &str = "Datastore.AllocateTemplate Sys.AccessNetwork";

impl Purpose {
    fn privileges(self, is_release_9: bool) -> [&'static str; 3] {
        let agent = if is_release_9 { "VM.GuestAgent.Audit" } else { "VM.Monitor" };
        match self {
            Self::Containers => [GUEST, "VM.PowerMgmt VM.Clone", ""],
            Self::OciImages => [GUEST, "VM.PowerMgmt", FETCH],
            Self::VirtualMachines => {
                [GUEST, "VM.PowerMgmt VM.Clone VM.Config.CDROM VM.Config.Cloudinit", agent]
            }
            Self::PciDevices => ["VM.Config.HWType Mapping.Use", "", ""],
            Self::Spreading => ["VM.Migrate Sys.Audit", "", ""],
            Self::UserData => [
                "VM.Config.CDROM VM.Config.Cloudinit",
                "Datastore.AllocateTemplate Datastore.Allocate Datastore.Audit",
                "",
            ],
            Self::HighAvailability => ["Sys.Audit Sys.Console", "", ""],
            Self::Templates => [GUEST, "VM.Config.HWType Datastore.Allocate", FETCH],
            Self::Downloads => ["Datastore.Audit Datastore.Allocate", FETCH, ""],
            Self::Snapshots => ["VM.Audit VM.Snapshot", "", ""],
            Self::Backups => ["VM.Audit VM.Backup Datastore.AllocateSpace", "", ""],
            Self::Certificates => ["Sys.Modify", "", ""],
        }
    }
}

#[derive(Clone, Debug)]
pub struct Need {
    privilege: &'static str,
    /// Where to grant it.
    path: String,
    purposes: Vec<Purpose>,
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self
            .purposes
            .iter()
            .filter_map(|purpose| Some(purpose.to_possible_value()?.get_name().to_owned()));
        write!(f, "{} on {}, for {}", self.privilege, self.path, Vec::from_iter(names).join(", "))
    }
}

pub fn needs(purposes: &[Purpose], is_release_9: bool) -> Vec<Need> {
    let mut by_privilege = BTreeMap::<_, Vec<_>>::new();
    for purpose in purposes {
        for privilege in purpose.privileges(is_release_9).into_iter().flat_map(str::split_whitespace) {
            by_privilege.entry(privilege).or_default().push(*purpose);
        }
    }
    let need = |(privilege, purposes): (&'static str, Vec<_>)| {
        let path = match privilege.split('.').next() {
            _ if purposes.contains(&Purpose::HighAvailability) => "/",
            Some("VM") => "/vms",
            Some("Datastore") => "/storage",
            Some("SDN") => "/sdn",
            Some("Mapping") => "/mapping",
            _ => "/nodes",
        };
        Need { privilege, path: path.to_owned(), purposes }
    };
    by_privilege.into_iter().map(need).collect()
}

/// A privilege on one storage, node or pool counts, since that is how a login is confined.
pub fn missing(needs: &[Need], held: &Permissions) -> Vec<Need> {
    let mut missing = Vec::new();
    for mut need in needs.iter().cloned() {
        let is_poolable = matches!(need.path.as_str(), "/vms" | "/storage");
        let counts = |path: &str| {
            path == "/"
                || (need.path != "/" && path.starts_with(&need.path))
                || (is_poolable && path.starts_with("/pool/"))
        };
        if !held.paths().any(|path| counts(path) && held.has(path, need.privilege)) {
            if let Some(pool) = held.only_pool().filter(|_| need.path == "/vms") {
                need.path = format!("/pool/{pool}");
            }
            missing.push(need);
        }
    }
    missing
}

/// A role on a path replaces those that the login inherits there, so each also gets what the login holds now.
pub fn commands(missing: &[Need], held: &Permissions, login: &str) -> Vec<String> {
    let mut by_path = BTreeMap::<&str, BTreeSet<&str>>::new();
    for need in missing {
        by_path.entry(&need.path).or_insert_with(|| held.at(&need.path).collect()).insert(need.privilege);
    }
    let token_user = login.split_once('!').map(|(user, _)| user);
    let mut lines = Vec::new();
    let mut for_user = Vec::new();
    for (path, privileges) in by_path {
        let privileges = Vec::from_iter(privileges).join(",");
        // Named for its content, so that it is never a role that gives someone else more.
        let role = format!("Kubernetes-{}", &digest(&privileges)[..8]);
        let grant = |option: &str, who: &str| {
            format!("pveum acl modify {} --roles {role} --{option} {}", quote(path), quote(who))
        };
        lines.push(format!("pveum role add {role} --privs {privileges}"));
        lines.push(grant(if token_user.is_some() { "tokens" } else { "users" }, login));
        for_user.extend(token_user.filter(|user| *user != "root@pam").map(|user| grant("users", user)));
    }
    if !for_user.is_empty() {
        lines.push(
            "# A token has no more than its user. Leave these out if the user has the privileges already."
                .to_owned(),
        );
    }
    [lines, for_user].concat()
}

fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_privilege_counts_below_its_path_and_is_asked_for_inside_the_logins_pool() {
        let both = json!({"VM.Audit": 1, "VM.Snapshot": 1});
        for (held, expected) in [
            (json!({"/vms": both}), ""),
            (json!({"/pool/a": both}), ""),
            (
                json!({"/storage": both}),
                "VM.Audit on /vms, for snapshots; VM.Snapshot on /vms, for snapshots",
            ),
            (json!({"/pool/a": {"VM.Audit": 1, "VM.Allocate": 1}}), "VM.Snapshot on /pool/a, for snapshots"),
        ] {
            let missing = missing(&needs(&[Purpose::Snapshots], true), &from_value(held).unwrap());
            assert_eq!(Vec::from_iter(missing.iter().map(Need::to_string)).join("; "), expected);
        }
    }

    #[test]
    fn a_grant_keeps_what_the_login_has_and_quotes_its_name() {
        let held = from_value(json!({"/vms": {"VM.Audit": 1, "VM.Console": 1}})).unwrap();
        let missing = missing(&needs(&[Purpose::Snapshots], true), &held);
        for (login, ends) in [
            ("o'hara@pve", vec![r"--users 'o'\''hara@pve'"]),
            ("root@pam!t", vec!["--tokens 'root@pam!t'"]),
            ("k@pve!t", vec!["--tokens 'k@pve!t'", "already.", "--users 'k@pve'"]),
        ] {
            let lines = commands(&missing, &held, login);
            assert!(lines[0].ends_with("--privs VM.Audit,VM.Console,VM.Snapshot"), "{lines:?}");
            assert_eq!(lines.len(), 1 + ends.len());
            assert!(lines[1..].iter().zip(ends).all(|(line, end)| line.ends_with(end)), "{lines:?}");
        }
    }
}
