//! The files in `/etc/swift` that the operator writes.
//!
//! Swift merges the files of a directory in the order of their names. Ours is `00-<service>.conf`, and the user's is
//! `01-<service>.conf`. Users' files address sections by name, so those names must not change.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ConfigMap, Service};
use reconcile_core::digest;
use serde_json::json;

use super::shape::DEVICES_DIR;
use crate::inputs::Cache;
use crate::{ini, pod, programs};

pub type Files = BTreeMap<String, String>;

pub const SERVERS: [(&str, i32); 3] = [("account", 6202), ("container", 6201), ("object", 6200)];
pub const RSYNC_PORT: i32 = 873;
pub const CACHE_DIR: &str = "/var/cache/swift";
pub const SHARDER: &str = "container-sharder";
pub const SERVICES: [&str; 4] = ["account-server", "container-server", "object-server", "object-expirer"];

/// Each file's key in the ConfigMap, and its path in `/etc/swift`.
pub fn paths() -> impl Iterator<Item = (String, String)> {
    let layered = SERVICES.into_iter().flat_map(|service| {
        ["00", "01"].map(|layer| {
            (format!("{layer}-{service}.conf"), format!("{service}.conf.d/{layer}-{service}.conf"))
        })
    });
    layered.chain(["internal-client.conf", "rsyncd.conf"].map(|file| (file.to_owned(), file.to_owned())))
}

/// The same for the operator's own programs, which no override replaces.
pub fn program_paths() -> impl Iterator<Item = (String, String)> {
    programs::FILES.into_iter().map(|(name, _)| (name.to_owned(), format!("{}/{name}", programs::FOLDER)))
}

pub fn is_file(key: &str) -> bool {
    paths().any(|(known, _)| known == key)
}

/// An override replaces a whole file, so no text of a user's is ever merged into one of ours.
pub fn files(overrides: &Files, cache: &Cache, bind_ip: &str) -> Files {
    let mut files: Files = paths().map(|(key, _)| (key, String::new())).collect();
    for (kind, port) in SERVERS {
        files.insert(format!("00-{kind}-server.conf"), server(kind, port, bind_ip));
    }
    let mut expirer = client(cache, "cache");
    expirer.section("object-expirer");
    files.insert("00-object-expirer.conf".to_owned(), expirer.finish());
    let mut internal = client(cache, "cache symlink");
    internal.set("account_autocreate", true).filter("symlink", "symlink");
    files.insert("internal-client.conf".to_owned(), internal.finish());
    files.insert("rsyncd.conf".to_owned(), rsyncd());
    files.extend(programs::FILES.map(|(name, text)| (name.to_owned(), text.to_owned())));
    files.extend(overrides.clone().into_iter().filter(|(key, _)| is_file(key)));
    files
}

/// A digest of what a pod reads only when it starts.
pub fn hash(files: &Files, certificates: &[String], hash_values: Option<&str>) -> String {
    digest(json!([files, certificates, hash_values]).to_string())
}

/// A wildcard, since a replicator finds its devices by the addresses that its server listens on. `::` takes IPv4 too.
pub fn bind_ip(service: &Service, live: Option<&ConfigMap>) -> &'static str {
    let config = live.and_then(|live| live.data.as_ref()?.get("00-object-server.conf"));
    let has_ipv6 = config.is_some_and(|text| text.lines().any(|line| line == "bind_ip = ::"));
    if has_ipv6 || pod::has_ipv6(service) { "::" } else { "0.0.0.0" }
}

/// The background daemons that share a server's config.
pub fn daemons(kind: &str) -> [&'static str; 3] {
    ["replicator", "auditor", if kind == "account" { "reaper" } else { "updater" }]
}

/// Without `workers`, Swift starts one for each CPU of the Node, whatever the container's limit.
fn server(kind: &str, port: i32, bind_ip: &str) -> String {
    let mut file = ini::Writer::default();
    file.section("DEFAULT").set("bind_ip", bind_ip).set("bind_port", port);
    file.set("devices", DEVICES_DIR).set("workers", 2);
    file.section("pipeline:main").set("pipeline", format!("healthcheck recon {kind}-server"));
    file.section(&format!("app:{kind}-server")).set("use", format!("egg:swift#{kind}"));
    file.filter("healthcheck", "healthcheck").filter("recon", "recon");
    for daemon in daemons(kind).into_iter().chain((kind == "container").then_some("sharder")) {
        file.section(&format!("{kind}-{daemon}"));
        // An account's quota goes by the sizes that this daemon reports.
        if (kind, daemon) == ("container", "updater") {
            file.set("interval", 60);
        }
    }
    file.finish()
}

/// The proxy inside a daemon that acts as a client. The file ends in the proxy's own section.
fn client(cache: &Cache, filters: &str) -> ini::Writer {
    let mut file = ini::Writer::default();
    file.section("DEFAULT").section("pipeline:main");
    file.set("pipeline", format!("catch_errors proxy-logging {filters} proxy-server"));
    file.filter("catch_errors", "catch_errors").filter("proxy-logging", "proxy_logging");
    cache.write_filter(&mut file);
    file.section("app:proxy-server").set("use", "egg:swift#proxy");
    file
}

/// `programs/rsyncd.py` adds the login. Here it would also reach pods that have yet to be replaced, since rsync reads
/// this file on every connection.
fn rsyncd() -> String {
    let modules = [("account", 2), ("container", 4), ("object", 8)].map(|(module, connections)| {
        format!(
            "\n[{module}]\nmax connections = {connections}\nlock file = {CACHE_DIR}/rsync-{module}.lock\n"
        )
    });
    format!(
        "port = {RSYNC_PORT}\npath = {DEVICES_DIR}\nread only = no\nuse chroot = no\n{}",
        modules.concat()
    )
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;
    use crate::pod::labels;

    #[test]
    fn an_override_replaces_one_known_file_as_it_is() {
        let text = "[DEFAULT]\nlog_name = $(HOME) %s {{ .X }}\n";
        let mut expected = files(&Files::new(), &Cache::default(), "::");
        expected.insert("01-object-server.conf".into(), text.into());
        let overrides = labels([("01-object-server.conf", text), ("../swift.conf", text)]);
        assert_eq!(files(&overrides, &Cache::default(), "::"), expected);
    }

    #[test]
    fn ipv6_is_used_where_the_service_or_the_pods_have_it() {
        for (family, live, expected) in
            [("IPv4", "0.0.0.0", "0.0.0.0"), ("IPv6", "0.0.0.0", "::"), ("IPv4", "::", "::")]
        {
            let service = from_value(json!({"spec": {"ipFamilies": [family]}})).unwrap();
            let live =
                ConfigMap { data: Some(files(&Files::new(), &Cache::default(), live)), ..Default::default() };
            assert_eq!(bind_ip(&service, Some(&live)), expected);
        }
    }
}
