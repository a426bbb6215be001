//! The rule between tenants: an object is used from elsewhere only if it says that it may be.

use kube::{Resource, ResourceExt};

use crate::Outcome;

/// Lists, with commas between them, who else may use an object: a namespace, a cluster-scoped `Kind/name`, or `*`.
pub const ALLOW_ANNOTATION: &str = "reconcile-core/allow";

/// Checks that `user` may use `used`: both are in one namespace, both are cluster-scoped, or `used` lists the user in
/// its [annotation](ALLOW_ANNOTATION).
///
/// # Errors
///
/// It may not: [`Outcome::stalled`] with the reason `NotAllowed`, and the command that allows it.
pub fn check_allowed<A, B>(used: &A, user: &B) -> Result<(), Outcome>
where
    A: Resource<DynamicType = ()>,
    B: Resource<DynamicType = ()>,
{
    let tenant = tenant_of(user);
    if used.namespace() == user.namespace() || lists(used, &tenant) {
        return Ok(());
    }
    let kind = A::kind(&());
    let name = used.name_any();
    let command = command(&kind, used.namespace().as_deref(), &name, &tenant);
    Err(Outcome::stalled(
        "NotAllowed",
        format!("{kind} {name} does not allow its use by {tenant}; {command}"),
    ))
}

/// The name by which an annotation lists this object.
pub(crate) fn tenant_of<K: Resource<DynamicType = ()>>(user: &K) -> String {
    user.namespace().unwrap_or_else(|| format!("{}/{}", K::kind(&()), user.name_any()))
}

pub(crate) fn lists(used: &impl Resource, tenant: &str) -> bool {
    let listed = used.annotations().get(ALLOW_ANNOTATION).map_or("", String::as_str);
    let mut entries = listed.split(|c: char| c == ',' || c.is_whitespace());
    entries.any(|entry| entry == "*" || entry.eq_ignore_ascii_case(tenant))
}

/// Without `--overwrite` the command refuses to replace a list, and so cannot lock out those on it.
pub(crate) fn command(kind: &str, namespace: Option<&str>, name: &str, tenant: &str) -> String {
    let place = namespace.map(|namespace| format!(" -n {namespace}")).unwrap_or_default();
    format!(
        "its owner can run `kubectl annotate {}{place} {name} {ALLOW_ANNOTATION}={tenant}`, or add {tenant} to that \
         annotation's list",
        kind.to_lowercase()
    )
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::{ConfigMap, Node};
    use serde::de::DeserializeOwned;
    use serde_json::json;

    use super::*;

    fn object<K: DeserializeOwned>(namespace: Option<&str>, allow: &str) -> K {
        let metadata = json!({"name": "a", "namespace": namespace, "annotations": {ALLOW_ANNOTATION: allow}});
        serde_json::from_value(json!({"metadata": metadata})).unwrap()
    }

    #[test]
    fn another_namespace_must_be_listed_in_full() {
        let user: ConfigMap = object(Some("team"), "");
        for (allow, allowed) in [
            ("team", true),
            ("*", true),
            ("other, team\n", true),
            ("other team", true),
            ("", false),
            ("team-2,my-team", false),
            ("tea*", false),
            ("ConfigMap/a", false),
        ] {
            assert_eq!(
                check_allowed(&object::<ConfigMap>(Some("ops"), allow), &user).is_ok(),
                allowed,
                "{allow}"
            );
            assert_eq!(check_allowed(&object::<Node>(None, allow), &user).is_ok(), allowed, "{allow}");
        }
        assert_eq!(check_allowed(&object::<ConfigMap>(Some("team"), ""), &user), Ok(()));
    }

    #[test]
    fn a_cluster_scoped_user_is_listed_by_kind_and_name() {
        let user: Node = object(None, "");
        assert_eq!(check_allowed(&object::<ConfigMap>(Some("ops"), "node/a"), &user), Ok(()));
        let refusal = check_allowed(&object::<ConfigMap>(Some("ops"), "a"), &user).unwrap_err();
        assert!(
            refusal.to_string().contains("`kubectl annotate configmap -n ops a reconcile-core/allow=Node/a`")
        );
    }
}
