//! What the login may do.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{Client, Result, Vmid, param};

/// Privileges by path: the top ones, such as `/vms`, and those that the access list names.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Permissions(BTreeMap<String, BTreeMap<String, Value>>);

impl Permissions {
    pub fn has(&self, path: &str, privilege: &str) -> bool {
        self.0.get(path).is_some_and(|held| held.contains_key(privilege))
    }

    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// The privileges on a path. One that is not listed has those of the top.
    pub fn at(&self, path: &str) -> impl Iterator<Item = &str> {
        let held = self.0.get(path).or(self.0.get("/"));
        held.into_iter().flat_map(BTreeMap::keys).map(String::as_str)
    }

    /// Whether guests can be created only inside pools.
    pub fn needs_pool(&self) -> bool {
        !self.has("/vms", "VM.Allocate")
    }

    /// The pool that the login is limited to, if there is exactly one.
    pub fn only_pool(&self) -> Option<&str> {
        let allowed = self.0.keys().filter(|path| self.has(path, "VM.Allocate"));
        let pools: Vec<_> = allowed.filter_map(|path| path.strip_prefix("/pool/")).collect();
        match pools[..] {
            [pool] if self.needs_pool() => Some(pool),
            _ => None,
        }
    }

    /// Whether the login sees this pool's guests, and not all guests.
    pub fn sees_only(&self, pool: &str) -> bool {
        !self.has("/vms", "VM.Audit") && self.has(&format!("/pool/{pool}"), "VM.Audit")
    }
}

impl Client {
    pub async fn permissions(&self) -> Result<Permissions> {
        self.get("read_permissions", &["access", "permissions"], &[]).await
    }

    pub async fn may(&self, vmid: Vmid, privilege: &str) -> Result<bool> {
        let path = format!("/vms/{vmid}");
        let held: Permissions =
            self.get("read_permissions", &["access", "permissions"], &[param("path", &path)]).await?;
        Ok(held.has(&path, privilege))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_login_is_limited_to_a_pool_only_if_it_can_create_guests_nowhere_else() {
        let all = json!({"VM.Allocate": 1, "VM.Audit": 1});
        for (held, pool, sees_only) in [
            (json!({"/pool/a": all, "/storage/s": all}), Some("a"), true),
            (json!({"/pool/a": all, "/vms": {"VM.Audit": 1}}), Some("a"), false),
            (json!({"/pool/a": all, "/pool/b": all}), None, true),
            (json!({"/pool/a": all, "/vms": all}), None, false),
            (json!({}), None, false),
        ] {
            let permissions: Permissions = serde_json::from_value(held).unwrap();
            assert_eq!((permissions.only_pool(), permissions.sees_only("a")), (pool, sees_only));
        }
    }
}
