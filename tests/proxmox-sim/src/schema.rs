//! A second opinion on the logged requests, from the schema that Proxmox publishes.
//!
//! It does not use the simulator's own parameter tables, so a mistake in those cannot hide one in
//! a client.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Context;
use serde_json::{Map, Value};

use crate::{Request, Simulator, Version, api, params, property};

/// # Checking requests against PVE's schema
impl Simulator {
    /// Lists what is wrong with the logged requests, by the `pve-api-schema.json` at `schema`.
    ///
    /// It checks that the endpoint exists in the simulated release, that no parameter is missing or
    /// unknown, and each value's type, range, length, pattern, choices and property-string keys.
    pub fn schema_violations(&self, schema: impl AsRef<Path>) -> anyhow::Result<Vec<String>> {
        let path = schema.as_ref();
        let text = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let schema: Value =
            serde_json::from_slice(&text).with_context(|| format!("{} is not JSON", path.display()))?;
        let endpoints = schema["endpoints"]
            .as_object()
            .with_context(|| format!("{} has no endpoints", path.display()))?;
        let version = self.world().options.version;
        let absent = if version < Version::V9_1 { &schema["absent_in_8.4"] } else { &Value::Null };
        let mut violations = BTreeSet::new();
        for request in self.requests() {
            let problems = check_request(endpoints, absent, &request);
            violations.extend(
                problems.iter().map(|problem| format!("{} {}: {problem}", request.method, request.path)),
            );
        }
        Ok(violations.into_iter().collect())
    }

    /// Panics if a logged request breaks `$UPSTREAM_DATA/proxmox/pve-api-schema.json`.
    ///
    /// Does nothing if that variable is not set.
    #[track_caller]
    pub fn assert_requests_conform(&self) {
        let Some(folder) = std::env::var_os("UPSTREAM_DATA").filter(|folder| !folder.is_empty()) else {
            return;
        };
        match self.schema_violations(Path::new(&folder).join("proxmox/pve-api-schema.json")) {
            Ok(violations) => {
                assert!(violations.is_empty(), "requests break PVE's schema:\n{}", violations.join("\n"))
            }
            Err(error) => panic!("UPSTREAM_DATA is set, but {error:#}"),
        }
    }
}

fn check_request(endpoints: &Map<String, Value>, absent: &Value, request: &Request) -> Vec<String> {
    let found = endpoints.iter().find_map(|(template, methods)| {
        let absent = &absent[format!("{} {template}", request.method)];
        let endpoint = methods.get(&request.method).filter(|_| absent != "endpoint")?;
        Some((endpoint, absent, api::match_path(template, &request.path)?))
    });
    let Some((endpoint, absent, mut values)) = found else { return vec!["no such endpoint".to_owned()] };
    values.extend(request.params.clone());
    let is_absent =
        |key: &&String| absent.as_array().is_some_and(|keys| keys.iter().any(|absent| absent == *key));
    let too_new = values.keys().filter(is_absent).map(|key| format!("{key}: not in this release"));
    too_new.chain(check_all(&endpoint["parameters"]["properties"], &values)).collect()
}

fn check_all(properties: &Value, values: &BTreeMap<String, String>) -> Vec<String> {
    let mut problems = Vec::new();
    for (key, schema) in properties.as_object().into_iter().flatten() {
        if schema["optional"] != 1 && schema["alias"].is_null() && !values.contains_key(key) {
            problems.push(format!("{key}: missing"));
        }
    }
    for (key, value) in values {
        let numbered = || properties.get(format!("{}[n]", property::numbered(key)?.0));
        let Some(schema) = properties.get(key).or_else(numbered) else {
            problems.push(format!("{key}: unknown"));
            continue;
        };
        let lacking = schema["requires"].as_str().filter(|other| !values.contains_key(*other));
        let found =
            check_value(schema, value).into_iter().chain(lacking.map(|other| format!("needs {other}")));
        problems.extend(found.map(|problem| format!("{key}: {problem}")));
    }
    problems
}

fn check_value(schema: &Value, value: &str) -> Vec<String> {
    if schema["format"].is_object() {
        return check_property_string(&schema["format"], value);
    }
    let has_type = match schema["type"].as_str() {
        Some("boolean") => value == "0" || value == "1",
        Some("integer") => value.parse::<i64>().is_ok(),
        Some("number") => value.parse::<f64>().is_ok_and(f64::is_finite),
        _ => true,
    };
    // Some bounds are written as strings.
    let bound = |key: &str| schema[key].as_f64().or_else(|| schema[key].as_str()?.parse().ok());
    let is_below =
        |key, actual: Option<f64>| actual.zip(bound(key)).is_some_and(|(actual, bound)| actual < bound);
    let is_above =
        |key, actual: Option<f64>| actual.zip(bound(key)).is_some_and(|(actual, bound)| actual > bound);
    let (number, length) = (value.parse().ok(), Some(value.chars().count() as f64));
    let checks = [
        ("type", !has_type),
        ("minimum", is_below("minimum", number)),
        ("maximum", is_above("maximum", number)),
        ("minLength", is_below("minLength", length)),
        ("maxLength", is_above("maxLength", length)),
        (
            "enum",
            schema["enum"].as_array().is_some_and(|choices| choices.iter().all(|choice| choice != value)),
        ),
        (
            "pattern",
            schema["pattern"].as_str().is_some_and(|pattern| !params::is_match(&from_perl(pattern), value)),
        ),
    ];
    let broken = checks.into_iter().filter(|(_, is_broken)| *is_broken);
    broken.map(|(rule, _)| format!("{value:?} breaks {rule} {}", schema[rule])).collect()
}

fn check_property_string(format: &Value, text: &str) -> Vec<String> {
    let default_key = format.as_object().into_iter().flatten().find(|(_, schema)| schema["default_key"] == 1);
    let mut values = BTreeMap::new();
    for (key, value) in property::items(text) {
        let Some(key) = key.or(default_key.map(|(key, _)| key.as_str())) else {
            return vec![format!("{value:?} has no key")];
        };
        let value = if format[key]["type"] == "boolean" { property::boolean_word(value) } else { value };
        // `virtio=<MAC>` stands for `model=virtio,macaddr=<MAC>`.
        values.extend(format[key]["keyAlias"].as_str().map(|implied| (implied.to_owned(), key.to_owned())));
        if values.insert(format[key]["alias"].as_str().unwrap_or(key).to_owned(), value.to_owned()).is_some()
        {
            return vec![format!("{key}: given twice")];
        }
    }
    check_all(format, &values)
}

fn from_perl(pattern: &str) -> String {
    pattern.replace("(?^", "(?").replace(r"\0", r"\x00")
}
