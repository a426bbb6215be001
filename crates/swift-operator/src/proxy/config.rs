//! The proxy's config files. Users' files address sections by name, so those names must not change.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use reconcile_core::digest;
use serde_json::json;

use super::auth::{Auth, Keystone, Login};
use super::validate::Proxy;
use super::{Needs, shared_labels, tls};
use crate::ini;
use crate::pod::{self, SWIFT_DIR};

pub type Files = BTreeMap<String, String>;

pub const PORT: i32 = 8080;
pub const MAIN: &str = "00-proxy-server.conf";
pub const USERS: &str = "01-proxy-server.conf";
pub const KEYMASTER: &str = "keymaster.conf";
/// Each file's key in the Secret, and its path in `/etc/swift`.
pub const PATHS: [(&str, &str); 4] = [
    (MAIN, "proxy-server.conf.d/00-proxy-server.conf"),
    (USERS, "proxy-server.conf.d/01-proxy-server.conf"),
    (KEYMASTER, KEYMASTER),
    (tls::CONFIG, tls::CONFIG),
];

const BEFORE_AUTH: &str =
    "catch_errors gatekeeper healthcheck proxy-logging cache listing_formats bulk tempurl ratelimit formpost";
const AFTER_AUTH: &str = "staticweb copy container-quotas account-quotas slo dlo versioned_writes symlink";

pub fn is_file(key: &str) -> bool {
    PATHS.iter().any(|(known, _)| *known == key)
}

/// An override replaces a whole file, so no text of a user's is ever merged into one of ours.
pub fn files(proxy: &Proxy, needs: &Needs, has_ipv6: bool) -> Files {
    let mut files: Files = PATHS.map(|(key, _)| (key.to_owned(), String::new())).into();
    files.insert(MAIN.to_owned(), main(proxy, needs, has_ipv6));
    files.extend(needs.encryption.as_ref().map(|it| (KEYMASTER.to_owned(), it.file.clone())));
    files.extend(proxy.has_tls().then(|| (tls::CONFIG.to_owned(), tls::config(proxy, has_ipv6))));
    files.extend(proxy.spec.default_config_overwrite.clone().into_iter().filter(|(key, _)| is_file(key)));
    files
}

pub fn has_filter(config: &str, name: &str) -> bool {
    let pipeline = ini::text(config, "pipeline:main", "pipeline").unwrap_or_default();
    pipeline.split_whitespace().any(|filter| filter == name)
}

pub fn hash(files: &Files, certificates: &[String]) -> String {
    digest(json!([files, certificates]).to_string())
}

pub fn secret(proxy: &Proxy, files: Files) -> Secret {
    let data = files.into_iter().map(|(key, text)| (key, ByteString(text.into_bytes()))).collect();
    Secret {
        metadata: pod::named(&proxy.config_name(), shared_labels()),
        data: Some(data),
        ..Default::default()
    }
}

fn main(proxy: &Proxy, needs: &Needs, has_ipv6: bool) -> String {
    let (ip, port) = match (proxy.has_tls(), has_ipv6) {
        (true, _) => ("127.0.0.1", tls::BACKEND_PORT),
        (false, true) => ("::", PORT),
        (false, false) => ("0.0.0.0", PORT),
    };
    let auth = match needs.auth {
        Auth::TempAuth { .. } => "s3api tempauth",
        Auth::Keystone(_) => "authtoken s3api s3token keystone",
    };
    let encryption =
        needs.encryption.as_ref().map(|it| format!(" {} encryption", it.keymaster)).unwrap_or_default();

    let mut file = ini::Writer::default();
    file.section("DEFAULT").set("bind_ip", ip).set("bind_port", port).set("workers", 2);
    file.set("client_timeout", proxy.spec.api_timeout);
    file.section("pipeline:main");
    file.set("pipeline", format!("{BEFORE_AUTH} {auth} {AFTER_AUTH}{encryption} proxy-logging proxy-server"));
    file.section("app:proxy-server").set("use", "egg:swift#proxy").set("account_autocreate", true);
    // On ext4 every disk answers 507 to an object with much metadata. Shunning them for it would stop all requests.
    file.set("error_suppression_interval", 0);

    for name in BEFORE_AUTH.split(' ').chain(["s3api"]).chain(AFTER_AUTH.split(' ')) {
        match name {
            "cache" => needs.cache.write_filter(&mut file),
            "versioned_writes" => _ = file.filter(name, name).set("allow_versioned_writes", true),
            _ => _ = file.filter(name, &name.replace('-', "_")),
        }
    }
    match &needs.auth {
        Auth::TempAuth { users, .. } => {
            file.filter("tempauth", "tempauth");
            for ((account, user), key) in users {
                file.set(&format!("user_{account}_{user}"), format!("{key} .admin"));
            }
        }
        Auth::Keystone(keystone) => write_keystone(&mut file, keystone),
    }
    if let Some(encryption) = &needs.encryption {
        file.filter(encryption.keymaster, encryption.keymaster);
        file.set("keymaster_config_path", format!("{SWIFT_DIR}/{KEYMASTER}"));
        file.filter("encryption", "encryption").set("disable_encryption", !encryption.is_enabled);
    }
    file.finish()
}

fn write_keystone(file: &mut ini::Writer, keystone: &Keystone) {
    let log_in = |file: &mut ini::Writer| {
        file.set("auth_url", &keystone.url);
        match &keystone.login {
            Login::Password { user, password } => {
                file.set("auth_type", "password").set("username", user).set("password", password);
                file.set("project_name", "service").set("project_domain_id", "default");
                file.set("user_domain_id", "default");
            }
            Login::Application { id, secret } => {
                file.set("auth_type", "v3applicationcredential").set("application_credential_id", id);
                file.set("application_credential_secret", secret);
            }
        }
        if let Some(region) = &keystone.region {
            file.set("region_name", region);
        }
    };
    file.section("filter:authtoken")
        .set("paste.filter_factory", "keystonemiddleware.auth_token:filter_factory");
    // Temporary URLs, S3 and public containers bring no token.
    file.set("delay_auth_decision", true).set("www_authenticate_uri", &keystone.url);
    log_in(file.set("service_type", "object-store"));
    file.filter("s3token", "s3token").set("auth_uri", format!("{}/v3", keystone.url));
    log_in(file.set("secret_cache_duration", 900));
    file.filter("keystone", "keystoneauth").set("operator_roles", "admin, SwiftOperator");
    file.set("system_reader_roles", "SwiftSystemReader").set("project_reader_roles", "SwiftProjectReader");
}
