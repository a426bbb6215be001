//! The access file, and the keys and tokens that follow from it. `proxy/swift_operator/` is its reader.

use std::collections::BTreeMap;

use aws_lc_rs::hmac;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use crate::api::{Role, SwiftUser, UserKey};

pub const ACCESS_FILE: &str = "access.json";
pub const KEY_ID_DIGITS: usize = 12;
/// So many keys of SwiftUsers with the longest names still fit into a Secret.
pub const MOST_KEYS: usize = 1500;
pub const MOST_KEYS_PER_NAMESPACE: usize = 100;
/// No account of the users Secret has a dot, so none can be a namespace's.
const TENANT_PREFIX: &str = "ns.";
/// It allows for clocks that differ between Nodes.
const TOKEN_SECONDS: i64 = 300;

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AccessFile {
    pub signing_key: SigningKey,
    /// By `<account>:<user>`, which is also the access key ID.
    pub users: BTreeMap<String, Login>,
    /// The bytes that each namespace may store.
    pub quotas: BTreeMap<String, Option<u64>>,
}

#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
pub struct Login {
    pub key: String,
    pub groups: Vec<String>,
    /// Seconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<i64>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct SigningKey(pub String);

impl AccessFile {
    pub fn in_secret(secret: &Secret) -> Option<Self> {
        serde_json::from_slice(&secret.data.as_ref()?.get(ACCESS_FILE)?.0).ok()
    }
}

impl Login {
    /// A user of the users Secret.
    pub fn owner(key: &str) -> Self {
        Self { key: key.to_owned(), groups: vec![".admin".to_owned()], expires: None }
    }
}

impl SigningKey {
    /// The access key ID and the login of a SwiftUser's key. No name in Kubernetes has the underscore.
    ///
    /// A user that is made again gets its key back, and a pod may still have that from the deleted one, with the revocation
    /// yet to come. A group that holds the UID tells the two logins apart, and grants nothing.
    pub fn login(&self, user: &SwiftUser, role: Role, key: &UserKey) -> (String, Login) {
        let account = account(&user.namespace().unwrap_or_default());
        let name = format!("{account}:{}_{}", user.name_any(), key.id);
        let mut groups = vec![format!("{account}:{}", user.name_any())];
        groups.extend(user.uid().map(|uid| format!(".{uid}")));
        match role {
            Role::Owner => groups.push(".admin".to_owned()),
            Role::ReadWrite => groups.push(format!("{account}:.read-write")),
            Role::ReadOnly => groups.push(format!("{account}:.read-only")),
            Role::Member => {}
        }
        let expires = key.expires.parse().ok().map(Timestamp::as_second);
        // As long as one of AWS's, which some clients insist on.
        let key = self.sign(&["key", &name])[..40].to_owned();
        (name, Login { key, groups, expires })
    }

    /// A token that a proxy accepts only while it has this very login.
    pub fn token(&self, name: &str, login: &Login, now: Timestamp) -> String {
        let expires = (now.as_second() + TOKEN_SECONDS).to_string();
        let signature = self.sign(&["token", &expires, name, &login.key, &login.groups.join(" ")]);
        format!("AUTH_tk{expires}-{}-{signature}", hex::encode(name))
    }

    /// A token of the owner of one namespace's account.
    pub fn operator_token(&self, namespace: &str, now: Timestamp) -> String {
        self.token(&format!("{}:.operator", account(namespace)), &Login::default(), now)
    }

    fn sign(&self, lines: &[&str]) -> String {
        let key = hmac::Key::new(hmac::HMAC_SHA256, self.0.as_bytes());
        hex::encode(hmac::sign(&key, lines.join("\n").as_bytes()))
    }
}

/// A namespace's account, without Swift's `AUTH_`.
pub fn account(namespace: &str) -> String {
    format!("{TENANT_PREFIX}{namespace}")
}

/// An id becomes a part of a list of groups, so one from a Secret or a status is checked first.
pub fn is_key_id(id: &str) -> bool {
    id.len() == KEY_ID_DIGITS && id.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// Whether a login is a SwiftUser's.
pub fn is_tenant(login: &str) -> bool {
    login.starts_with(TENANT_PREFIX)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn login(signing: &str, namespace: &str, uid: &str, role: Role) -> (String, Login) {
        let user = json!({"metadata": {"namespace": namespace, "name": "app", "uid": uid}, "spec": {}});
        let id = UserKey { id: "0123456789ab".into(), ..UserKey::default() };
        SigningKey(signing.into()).login(&from_value(user).unwrap(), role, &id)
    }

    #[test]
    fn a_user_that_is_made_again_has_the_same_key_and_other_tokens() {
        let [(name, deleted), (_, new)] = ["1", "2"].map(|uid| login("signing", "shop", uid, Role::Member));
        let token = |login| SigningKey("signing".into()).token(&name, login, Timestamp::UNIX_EPOCH);
        assert_eq!(deleted.key, new.key);
        assert_ne!(token(&deleted), token(&new));
    }

    /// Applications hold these keys, so the derivation must never change.
    #[test]
    fn a_key_follows_from_the_signing_key_and_the_users_place_alone() {
        let derive = |signing, namespace, role| login(signing, namespace, "1", role);
        let (name, login) = derive("signing", "shop", Role::Owner);
        assert_eq!(name, "ns.shop:app_0123456789ab");
        assert_eq!(login.key, "b6db086d7f75e9ff6f118c6d44123a89a38369cb");
        assert_eq!(derive("signing", "shop", Role::Member).1.key, login.key);
        assert_ne!(derive("signing", "bank", Role::Owner).1.key, login.key);
        assert_ne!(derive("other", "shop", Role::Owner).1.key, login.key);
    }
}
