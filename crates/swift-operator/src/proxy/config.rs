//! The proxy's config files. Users' files address sections by name, so those names must not change.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use reconcile_core::digest;
use serde_json::json;

use super::auth::{Credential, Keystone};
use super::encryption::Encryption;
use super::inputs::Inputs;
use super::tls;
use super::validate::{HAPROXY, KEYMASTER, MAIN, OVERRIDES, PORT, Proxy, is_file, shared_labels};
use crate::ini;
use crate::pod::{self, SWIFT_DIR};

pub type Files = BTreeMap<String, String>;

/// It comes after the user's file, in which a copied `use` line would otherwise undo it.
const EXTENSIONS: &str = "02-proxy-server.conf";
/// The folder in `/etc/swift` that Python finds the package `swift_operator` in.
pub const PYTHON_DIR: &str = "python";
const MODULES: [(&str, &str); 9] = [
    ("__init__.py", include_str!("swift_operator/__init__.py")),
    ("access.py", include_str!("swift_operator/access.py")),
    ("auth.py", include_str!("swift_operator/auth.py")),
    ("cache.py", include_str!("swift_operator/cache.py")),
    ("metrics.py", include_str!("swift_operator/metrics.py")),
    ("parts.py", include_str!("swift_operator/parts.py")),
    ("quotas.py", include_str!("swift_operator/quotas.py")),
    ("s3.py", include_str!("swift_operator/s3.py")),
    ("wsgi.py", include_str!("swift_operator/wsgi.py")),
];
/// Each filter that a module extends.
const EXTENDED: [(&str, &str); 6] = [
    ("healthcheck", "metrics"),
    ("cache", "cache"),
    ("s3api", "s3"),
    ("tempauth", "auth"),
    ("account-quotas", "quotas"),
    ("slo", "parts"),
];

const BEFORE_AUTH: &str = "catch_errors gatekeeper healthcheck proxy-logging cache etag-quoter listing_formats bulk tempurl ratelimit formpost";
const AFTER_AUTH: &str = "staticweb copy container-quotas account-quotas slo dlo versioned_writes symlink";
/// What S3 allows in a multipart upload.
const MOST_PARTS: u32 = 10_000;
/// How long Keystone's word is relied on, and so how long a removed user stays.
const KEYSTONE_CACHE_SECONDS: u32 = 30;

/// Each file's key in the Secret, and its path in `/etc/swift`.
pub fn paths() -> impl Iterator<Item = (&'static str, String)> {
    let layers = [MAIN, OVERRIDES, EXTENSIONS].map(|key| (key, format!("proxy-server.conf.d/{key}")));
    let plain = [KEYMASTER, HAPROXY].map(|key| (key, key.to_owned()));
    let modules = MODULES.map(|(key, _)| (key, format!("{PYTHON_DIR}/swift_operator/{key}")));
    layers.into_iter().chain(plain).chain(modules)
}

/// An override replaces a whole file. Only `keymaster.conf` is added to, since it must have every key.
pub fn files(proxy: &Proxy, inputs: &Inputs, encryption: Option<&Encryption>, has_ipv6: bool) -> Files {
    let overrides = &proxy.spec.default_config_overwrite;
    let mut files: Files = paths().map(|(key, _)| (key.to_owned(), String::new())).collect();
    files.extend(MODULES.map(|(key, text)| (key.to_owned(), text.to_owned())));
    if !overrides.contains_key(MAIN) {
        files.insert(MAIN.to_owned(), main(proxy, inputs, encryption, has_ipv6));
        files.insert(EXTENSIONS.to_owned(), extensions());
    }
    files.extend(proxy.has_tls().then(|| (HAPROXY.to_owned(), tls::config(proxy, has_ipv6))));
    files.extend(overrides.clone().into_iter().filter(|(key, _)| is_file(key)));
    files.extend(encryption.map(|it| (KEYMASTER.to_owned(), it.keymaster.to_string())));
    files
}

pub fn hash(files: &Files, inputs: &Inputs) -> String {
    digest(json!([files, inputs.digests]).to_string())
}

pub fn secret(proxy: &Proxy, files: Files) -> Secret {
    let data = files.into_iter().map(|(key, text)| (key, ByteString(text.into_bytes()))).collect();
    Secret {
        metadata: pod::named(&proxy.config_name(), shared_labels()),
        data: Some(data),
        ..Default::default()
    }
}

fn main(proxy: &Proxy, inputs: &Inputs, encryption: Option<&Encryption>, has_ipv6: bool) -> String {
    let (ip, port) = match (proxy.has_tls(), has_ipv6) {
        (true, _) => ("127.0.0.1", tls::BACKEND_PORT),
        (false, true) => ("::", PORT),
        (false, false) => ("0.0.0.0", PORT),
    };
    let auth = if inputs.keystone.is_some() { "authtoken s3api s3token keystone" } else { "s3api tempauth" };
    let crypto =
        encryption.map(|it| format!(" {} encryption", it.keymaster.kind.filter())).unwrap_or_default();

    let mut file = ini::Writer::default();
    file.section("DEFAULT").set("bind_ip", ip).set("bind_port", port).set("workers", 2);
    file.set("client_timeout", proxy.spec.api_timeout);
    file.section("pipeline:main");
    file.set("pipeline", format!("{BEFORE_AUTH} {auth} {AFTER_AUTH}{crypto} proxy-logging proxy-server"));
    file.section("app:proxy-server").set("use", "egg:swift#proxy").set("account_autocreate", true);
    // On ext4 every disk answers 507 to an object with much metadata. Shunning them for it would stop all requests.
    file.set("error_suppression_interval", 0);

    for name in BEFORE_AUTH.split(' ').chain(["s3api"]).chain(AFTER_AUTH.split(' ')) {
        if name == "cache" {
            inputs.cache.write_filter(&mut file);
        } else {
            write_options(file.filter(name, &name.replace('-', "_")), name, proxy);
        }
    }
    match &inputs.keystone {
        Some(keystone) => write_keystone(&mut file, keystone),
        None => _ = file.filter("tempauth", "tempauth").set("https_hosts", proxy.https_hosts().join(" ")),
    }
    if let Some(encryption) = encryption {
        let keymaster = encryption.keymaster.kind.filter();
        file.filter(keymaster, keymaster).set("keymaster_config_path", format!("{SWIFT_DIR}/{KEYMASTER}"));
        file.filter("encryption", "encryption").set("disable_encryption", !encryption.is_enabled);
    }
    file.finish()
}

/// Where Swift's defaults are not what S3's clients assume.
fn write_options(file: &mut ini::Writer, filter: &str, proxy: &Proxy) {
    match filter {
        "s3api" => {
            file.set("max_upload_part_num", MOST_PARTS);
            // Clients wait a minute for the deletion of 1,000 objects.
            file.set("multi_delete_concurrency", 8);
            file.set("storage_domain", proxy.spec.bucket_domains.join(","));
        }
        "slo" => {
            file.set("max_manifest_segments", MOST_PARTS);
            file.set("max_manifest_size", 16 << 20);
            file.set("allow_async_delete", true);
        }
        "versioned_writes" => {
            file.set("allow_versioned_writes", true);
            file.set("allow_object_versioning", true);
        }
        _ => {}
    }
}

fn extensions() -> String {
    let mut file = ini::Writer::default();
    for (filter, module) in EXTENDED {
        file.section(&format!("filter:{filter}")).set("use", format!("call:swift_operator.{module}:factory"));
    }
    file.finish()
}

fn write_keystone(file: &mut ini::Writer, keystone: &Keystone) {
    let log_in = |file: &mut ini::Writer| {
        file.set("auth_url", &keystone.url);
        match &keystone.credential {
            Credential::Password { user, password } => {
                file.set("auth_type", "password").set("username", user).set("password", password);
                file.set("project_name", "service").set("project_domain_id", "default");
                file.set("user_domain_id", "default");
            }
            Credential::Application { id, secret } => {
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
    file.set("token_cache_time", KEYSTONE_CACHE_SECONDS);
    log_in(file.set("service_type", "object-store"));
    file.filter("s3token", "s3token").set("auth_uri", format!("{}/v3", keystone.url));
    log_in(file.set("secret_cache_duration", KEYSTONE_CACHE_SECONDS));
    file.filter("keystone", "keystoneauth").set("operator_roles", "admin, SwiftOperator");
    file.set("system_reader_roles", "SwiftSystemReader").set("project_reader_roles", "SwiftProjectReader");
}
