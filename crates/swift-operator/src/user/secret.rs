//! The Secret of a SwiftUser, with the variables that the AWS SDKs and python-swiftclient read.

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::json;

use crate::api::{SwiftUser, UserKey};
use crate::tenancy::{Login, Store};

/// A copy of `status.keys`.
const KEYS: &str = "swift.openstack.org/keys";

pub fn name(user: &SwiftUser) -> String {
    format!("{}-s3", user.name_any())
}

pub fn new(user: &SwiftUser, store: &Store, key_id: &str, login: &Login, keys: &[UserKey]) -> Secret {
    let variables = [
        ("AWS_ACCESS_KEY_ID", key_id),
        ("AWS_SECRET_ACCESS_KEY", &login.key),
        ("AWS_ENDPOINT_URL", &store.endpoint),
        ("AWS_REGION", &store.region),
        ("AWS_DEFAULT_REGION", &store.region),
        ("ST_AUTH", &format!("{}/auth/v1.0", store.endpoint)),
        ("ST_USER", key_id),
        ("ST_KEY", &login.key),
    ]
    .map(|(name, value)| (name.to_owned(), ByteString(value.into())));
    let mut secret = Secret { data: Some(variables.into()), ..Secret::default() };
    secret.metadata.name = Some(name(user));
    secret.annotations_mut().insert(KEYS.to_owned(), json!(keys).to_string());
    secret
}

pub fn keys_of(secret: &Secret) -> Vec<UserKey> {
    secret.annotations().get(KEYS).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}
