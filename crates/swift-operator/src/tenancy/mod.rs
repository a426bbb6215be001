//! What proxies, users and buckets must agree on.
//!
//! Each namespace has one account in a store. A SwiftUser's status names its keys, and the SwiftProxy puts those of
//! all namespaces that it allows into the access file, which its pods read while they run. A key's secret is derived
//! from the store's signing key, so neither controller reads the other's Secrets.

mod access;
mod agent;
mod store;

pub use self::access::{
    ACCESS_FILE, AccessFile, KEY_ID_DIGITS, Login, MOST_KEYS, MOST_KEYS_PER_NAMESPACE, SigningKey, account,
    is_key_id, is_tenant,
};
pub use self::agent::{AGENT, AGENT_PORT, Agents, Answer, Session};
pub use self::store::{
    PROXY_LABEL, SIGNING_KEY, Store, access_secret_name, allows, signing_secret_name, store_namespace,
};
