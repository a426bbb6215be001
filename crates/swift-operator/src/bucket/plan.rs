//! What to write to a bucket. The proxies read its grants and its quota from its metadata.

use std::collections::BTreeMap;
use std::fmt;

use kube::ResourceExt;
use reconcile_core::Outcome;

use crate::api::{GrantedAccess, SwiftBucket};
use crate::checks::{self, Problems, given};

const ADOPT: &str = "swift.openstack.org/adopt";
const MARK: &str = "x-container-meta-managed-by";
const MARK_VALUE: &str = "SwiftBucket";
const GRANT: &str = "x-container-meta-grant-";
const QUOTA: &str = "x-container-meta-quota-bytes";
const VERSIONING: &str = "x-versions-enabled";

/// A bucket's headers, with names in lower case. To write an empty one removes it.
pub type Headers = BTreeMap<String, String>;

pub struct Wanted {
    name: String,
    /// By user.
    pub grants: BTreeMap<String, GrantedAccess>,
    quota: Option<u64>,
    versioning: Option<bool>,
    may_adopt: bool,
}

#[derive(Debug, PartialEq)]
pub enum Change {
    Create(Headers),
    Update(Headers),
}

impl Wanted {
    pub fn validate(object: &SwiftBucket) -> Result<Self, Outcome> {
        let spec = &object.spec;
        let name = object.name_any();
        let mut problems = Problems::default();
        problems.require(
            (3..=63).contains(&name.len()) && name.parse::<std::net::Ipv4Addr>().is_err(),
            "metadata.name must have 3 to 63 characters and be no IP address, as S3 asks of a bucket's name",
        );
        problems.reference("storeNamespace", &spec.store_namespace);
        let quota = problems.size("quota", &spec.quota);

        let mut grants = BTreeMap::new();
        let owner = given(&spec.owner).map(|owner| ("owner", owner, GrantedAccess::ReadWrite));
        let others = spec.grants.iter().map(|grant| ("grants[].user", grant.user.as_str(), grant.access));
        for (field, user, access) in owner.into_iter().chain(others) {
            let is_first = grants.insert(user.to_owned(), access).is_none();
            problems.require(
                is_first && (1..=63).contains(&user.len()),
                format!(
                    "spec.{field} must name a SwiftUser that is not named before, in at most 63 characters"
                ),
            );
            problems.reference(field, user);
        }
        problems.finish()?;
        Ok(Self {
            name,
            grants,
            quota,
            versioning: spec.versioning,
            may_adopt: checks::is_set(object, ADOPT),
        })
    }

    fn headers(&self) -> Headers {
        let mut headers = Headers::from([(MARK.to_owned(), MARK_VALUE.to_owned())]);
        for (user, access) in &self.grants {
            let value = if *access == GrantedAccess::ReadWrite { "write" } else { "read" };
            headers.insert(format!("{GRANT}{user}"), value.to_owned());
        }
        headers.extend(self.quota.map(|bytes| (QUOTA.to_owned(), bytes.to_string())));
        headers
    }
}

/// `live` is `None` if there is no bucket.
pub fn converge(wanted: &Wanted, live: Option<&Headers>) -> Result<Option<Change>, Outcome> {
    if live.is_some_and(|live| !is_marked(live)) && !wanted.may_adopt {
        let message = format!(
            "The bucket exists, and no SwiftBucket made it; to take it over, run `kubectl annotate swiftbucket {} \
             {ADOPT}=true`",
            wanted.name
        );
        return Err(Outcome::stalled("BucketExists", message));
    }
    let current = live.cloned().unwrap_or_default();
    let mut changes = blanked(&current, |name| name.starts_with(GRANT) || name == QUOTA);
    changes.extend(wanted.headers());
    changes.retain(|name, value| current.get(name) != Some(value));
    let is_versioned = current.get(VERSIONING).is_some_and(|value| value.eq_ignore_ascii_case("true"));
    if let Some(versioning) = wanted.versioning.filter(|versioning| *versioning != is_versioned) {
        changes.insert(VERSIONING.to_owned(), versioning.to_string());
    }
    Ok(match live {
        None => Some(Change::Create(changes)),
        Some(_) => (!changes.is_empty()).then_some(Change::Update(changes)),
    })
}

/// The mark stays, so that a SwiftBucket that is made again has its bucket back.
pub fn release(live: &Headers) -> Option<Change> {
    let changes = blanked(live, |name| name.starts_with(GRANT));
    (!changes.is_empty()).then_some(Change::Update(changes))
}

pub fn is_marked(live: &Headers) -> bool {
    live.get(MARK).is_some_and(|value| value == MARK_VALUE)
}

fn blanked(live: &Headers, is_chosen: impl Fn(&str) -> bool) -> Headers {
    live.keys().filter(|name| is_chosen(name)).map(|name| (name.clone(), String::new())).collect()
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Update(headers) = self else { return f.write_str("create the bucket") };
        let names =
            headers.keys().map(|name| name.trim_start_matches("x-container-meta-").trim_start_matches("x-"));
        write!(f, "change the bucket's {}", names.collect::<Vec<_>>().join(", "))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn wanted(name: &str, spec: Value, adopt: &str) -> Result<Wanted, Outcome> {
        let metadata = json!({"name": name, "annotations": {ADOPT: adopt}});
        Wanted::validate(&from_value(json!({"metadata": metadata, "spec": spec})).unwrap())
    }

    #[test]
    fn only_what_differs_is_written_and_only_to_a_bucket_of_ours() {
        let create = |headers| Ok(Some(Change::Create(from_value(headers).unwrap())));
        let update = |headers| Ok(Some(Change::Update(from_value(headers).unwrap())));
        let ann = "x-container-meta-grant-ann";
        let full = json!({"owner": "ann", "quota": "1Ki", "versioning": true});
        let made = json!({MARK: MARK_VALUE, ann: "write", QUOTA: "1024", VERSIONING: "true"});
        for (spec, adopt, live, expected) in [
            (full.clone(), "", json!(null), create(made.clone())),
            (full, "", made.clone(), Ok(None)),
            (json!({}), "", made.clone(), update(json!({ann: "", QUOTA: ""}))),
            (
                json!({"grants": [{"user": "ann"}], "quota": "1024", "versioning": false}),
                "",
                made,
                update(json!({ann: "read", VERSIONING: "false"})),
            ),
            (
                json!({"versioning": false}),
                "",
                json!({MARK: MARK_VALUE, "x-container-read": ".r:*"}),
                Ok(None),
            ),
            (json!({}), "", json!({}), Err("BucketExists")),
            (json!({}), "true", json!({}), update(json!({MARK: MARK_VALUE}))),
        ] {
            let live: Option<Headers> = from_value(live).unwrap();
            let change = converge(&wanted("photos", spec.clone(), adopt).unwrap(), live.as_ref());
            assert_eq!(change.map_err(|it| it.reason()), expected, "{spec} {live:?}");
        }
    }

    #[test]
    fn each_problem_names_its_field() {
        for (name, spec, field) in [
            ("ab", json!({}), "metadata.name"),
            ("10.0.0.1", json!({}), "metadata.name"),
            ("photos", json!({"quota": "10GB"}), "spec.quota"),
            ("photos", json!({"quota": "500m"}), "spec.quota"),
            ("photos", json!({"owner": "a\r\nx-container-read: .r:*"}), "spec.owner"),
            ("photos", json!({"owner": "ann", "grants": [{"user": "ann"}]}), "spec.grants[].user"),
            ("photos", json!({"grants": [{"user": ""}]}), "spec.grants[].user"),
        ] {
            let refusal = wanted(name, spec, "").err().unwrap().to_string();
            assert!(refusal.starts_with(field), "{refusal}");
        }
    }
}
