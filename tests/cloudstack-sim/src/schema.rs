//! Checks logged requests against two descriptions of the real API.
//!
//! The 4.22 description has every name and nothing else. The 4.18 one, which is `listApis` output, has types,
//! lengths and required flags, but predates `ExternalManaged` clusters.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::log::Request;

/// Required in 4.18, and optional for an `ExternalManaged` cluster.
const CLOUD_MANAGED_ONLY: [&str; 4] = ["description", "kubernetesversionid", "serviceofferingid", "size"];

#[derive(Deserialize)]
struct Description<P> {
    api: Vec<Command<P>>,
}

#[derive(Deserialize)]
struct Command<P> {
    name: String,
    params: Vec<P>,
}

#[derive(Clone, Deserialize)]
struct Param {
    name: String,
    #[serde(rename = "type")]
    kind: String,
    length: usize,
    required: bool,
}

pub(crate) fn violations(folder: &Path, requests: &[Request]) -> Result<Vec<String>> {
    let names: Description<String> = read(&folder.join("params-4.22.json"))?;
    let details: Description<Param> = read(&folder.join("list-apis-4.18.json"))?;
    let mut found = BTreeSet::new();
    for request in requests {
        let command = &request.command;
        let problems = match names.params(command) {
            Some(known) => {
                let details = details.params(command).unwrap_or_default();
                check(request, known, &[details, &added_since(command)].concat())
            }
            // Neither description has these two. Their parameters are from the server's source.
            None if command == "listPortForwardingRules" => {
                check(request, &["ipaddressid", "projectid"].map(String::from), &[])
            }
            None if command == "deleteVolume" => check(request, &["id".to_owned()], &[]),
            None => vec!["unknown command".into()],
        };
        found.extend(problems.into_iter().map(|problem| format!("{command}: {problem}")));
    }
    Ok(found.into_iter().collect())
}

impl<P> Description<P> {
    fn params(&self, command: &str) -> Option<&[P]> {
        self.api.iter().find(|described| described.name == command).map(|described| &described.params[..])
    }
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    serde_json::from_slice(&bytes).with_context(|| format!("cannot parse {}", path.display()))
}

/// The CKS parameters that came with 4.19, as the server's source declares them.
fn added_since(command: &str) -> Vec<Param> {
    let (id, vms) = (("id", "uuid", true), ("virtualmachineids", "uuids", true));
    let params = match command {
        "addVirtualMachinesToKubernetesCluster" => vec![id, vms, ("iscontrolnode", "boolean", false)],
        "removeVirtualMachinesFromKubernetesCluster" => vec![id, vms],
        "deleteKubernetesCluster" => vec![("cleanup", "boolean", false), ("expunge", "boolean", false)],
        _ => vec![],
    };
    let param = |(name, kind, required): (&str, &str, bool)| Param {
        name: name.into(),
        kind: kind.into(),
        length: 255,
        required,
    };
    params.into_iter().map(param).collect()
}

fn check(request: &Request, known: &[String], details: &[Param]) -> Vec<String> {
    let sent: BTreeSet<&str> = request.params.keys().map(|name| base_name(name)).collect();
    let unknown = sent.iter().filter(|name| !known.iter().any(|known| known == *name));
    let mut problems: Vec<String> = unknown.map(|name| format!("unknown parameter {name}")).collect();
    let external = request.param("clustertype") == Some("ExternalManaged");
    for param in details {
        let name = param.name.as_str();
        let required = param.required && !(external && CLOUD_MANAGED_ONLY.contains(&name));
        if required && (!sent.contains(name) || request.param(name) == Some("")) {
            problems.push(format!("required parameter {name} is missing"));
        } else if let Some(value) = request.param(name) {
            problems.extend(check_value(param, value));
        }
    }
    problems
}

/// A map is sent as `tags[0].key` and the like.
fn base_name(name: &str) -> &str {
    name.split_once('[').map_or(name, |(base, _)| base)
}

fn check_value(Param { name, kind, length, .. }: &Param, value: &str) -> Option<String> {
    let fits = match kind.as_str() {
        "string" if value.encode_utf16().count() > *length => {
            return Some(format!("{name} is longer than {length} characters"));
        }
        "boolean" => ["true", "false"].iter().any(|word| value.eq_ignore_ascii_case(word)),
        "short" => value.parse::<i16>().is_ok(),
        "integer" => value.parse::<i32>().is_ok(),
        "long" => value.parse::<i64>().is_ok(),
        "uuid" => is_uuid(value) || (name == "projectid" && value == "-1"),
        "uuids" => value.split(',').all(is_uuid),
        "map" => false,
        _ => true,
    };
    (!fits).then(|| format!("{name}={value:?} is not of type {kind}"))
}

fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
}
