//! The files in `/etc/swift` that the operator writes.
//!
//! Swift merges the files of a directory in the order of their names. Ours is `00-<service>.conf`, and the user's is
//! `01-<service>.conf`. Users' files address sections by name, so those names must not change.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ConfigMap, Service};
use reconcile_core::digest;
use serde_json::json;

use super::inputs::Cache;
use super::shape::DEVICES_DIR;

pub type Files = BTreeMap<String, String>;

pub const SERVERS: [(&str, i32); 3] = [("account", 6202), ("container", 6201), ("object", 6200)];
pub const RSYNC_PORT: i32 = 873;
pub const CACHE_CLIENT_DIR: &str = "/etc/memcached-client";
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

pub fn is_file(key: &str) -> bool {
    paths().any(|(known, _)| known == key)
}

/// An override replaces a whole file, so no text of a user's is ever merged into one of ours.
pub fn files(overrides: &Files, cache: &Cache, bind_ip: &str) -> Files {
    let mut files: Files = paths().map(|(key, _)| (key, String::new())).collect();
    for (kind, port) in SERVERS {
        files.insert(format!("00-{kind}-server.conf"), server(kind, port, bind_ip));
    }
    files.insert("00-object-expirer.conf".to_owned(), client(cache, "cache") + "\n[object-expirer]\n");
    files.insert(
        "internal-client.conf".to_owned(),
        client(cache, "cache symlink") + "account_autocreate = true\n" + &filter("symlink", "symlink"),
    );
    files.insert("rsyncd.conf".to_owned(), rsyncd());
    files.extend(overrides.clone().into_iter().filter(|(key, _)| is_file(key)));
    files
}

pub fn hash(files: &Files, certificates: &[String]) -> String {
    digest(json!([files, certificates]).to_string())
}

/// A wildcard, since a replicator finds its devices by the addresses that its server listens on. `::` takes IPv4 too.
pub fn bind_ip(service: &Service, live: Option<&ConfigMap>) -> &'static str {
    let mut families = service.spec.iter().flat_map(|spec| spec.ip_families.iter().flatten());
    let config = live.and_then(|live| live.data.as_ref()?.get("00-object-server.conf"));
    let has_ipv6 = config.is_some_and(|text| text.lines().any(|line| line == "bind_ip = ::"));
    if has_ipv6 || families.any(|family| family == "IPv6") { "::" } else { "0.0.0.0" }
}

/// The background daemons that share a server's config.
pub fn daemons(kind: &str) -> [&'static str; 3] {
    ["replicator", "auditor", if kind == "account" { "reaper" } else { "updater" }]
}

/// Without `workers`, Swift starts one for each CPU of the Node, whatever the container's limit.
fn server(kind: &str, port: i32, bind_ip: &str) -> String {
    let mut text = format!(
        "[DEFAULT]\nbind_ip = {bind_ip}\nbind_port = {port}\ndevices = {DEVICES_DIR}\nworkers = 2\n\n\
         [pipeline:main]\npipeline = healthcheck recon {kind}-server\n\n\
         [app:{kind}-server]\nuse = egg:swift#{kind}\n"
    );
    text.extend(["healthcheck", "recon"].map(|name| filter(name, name)));
    let daemons = daemons(kind).into_iter().chain((kind == "container").then_some("sharder"));
    text.extend(daemons.map(|daemon| format!("\n[{kind}-{daemon}]\n")));
    text
}

/// The proxy inside a daemon that acts as a client. The text ends in the proxy's own section.
fn client(cache: &Cache, filters: &str) -> String {
    let mut text = format!(
        "[DEFAULT]\n\n[pipeline:main]\npipeline = catch_errors proxy-logging {filters} proxy-server\n"
    );
    text += &filter("catch_errors", "catch_errors");
    text += &filter("proxy-logging", "proxy_logging");
    text += &filter("cache", "memcache");
    text += &format!("memcache_servers = {}\ntls_enabled = {}\n", cache.servers.join(","), cache.tls);
    if cache.client_secret.is_some() {
        let files = [("certfile", "tls.crt"), ("keyfile", "tls.key"), ("cafile", "ca.crt")];
        text.extend(files.map(|(option, file)| format!("tls_{option} = {CACHE_CLIENT_DIR}/{file}\n")));
    }
    text + "\n[app:proxy-server]\nuse = egg:swift#proxy\n"
}

fn filter(section: &str, entry_point: &str) -> String {
    format!("\n[filter:{section}]\nuse = egg:swift#{entry_point}\n")
}

fn rsyncd() -> String {
    let modules = [("account", 2), ("container", 4), ("object", 8)].map(|(module, connections)| {
        format!("\n[{module}]\nmax connections = {connections}\nlock file = /var/cache/swift/rsync-{module}.lock\n")
    });
    format!(
        "port = {RSYNC_PORT}\npath = {DEVICES_DIR}\nread only = no\nuse chroot = no\n{}",
        modules.concat()
    )
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::super::shape::labels;
    use super::*;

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
