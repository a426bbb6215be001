//! Acting as a user who has only some rights.

use anyhow::Result;
use serde_json::{Value, json};

use super::Namespace;
use crate::{policies::wait_aggregated, wait::eventually, workspace::parse_yaml};

const RBAC: &str = "rbac.authorization.k8s.io";

/// What a user may do. A rule is YAML, as in `{apiGroups: [''], resources: [secrets], verbs: [get]}`.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Rights {
    grants: Vec<(Scope, Right)>,
}

#[derive(Clone, Debug)]
enum Scope {
    Here,
    Namespace(String),
    Cluster,
}

#[derive(Clone, Debug)]
enum Right {
    Rule(String),
    ClusterRole(String),
}

impl Rights {
    /// No right beyond those of everyone who can log in.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a rule in the user's own namespace.
    pub fn here(self, rule: &str) -> Self {
        self.with(Scope::Here, Right::Rule(rule.to_owned()))
    }

    /// Adds a rule in another namespace.
    pub fn in_namespace(self, namespace: &str, rule: &str) -> Self {
        self.with(Scope::Namespace(namespace.to_owned()), Right::Rule(rule.to_owned()))
    }

    /// Adds a rule for all namespaces and for cluster-scoped kinds.
    pub fn everywhere(self, rule: &str) -> Self {
        self.with(Scope::Cluster, Right::Rule(rule.to_owned()))
    }

    /// Adds a ClusterRole, such as `edit`, in the user's own namespace.
    pub fn role(self, name: &str) -> Self {
        self.with(Scope::Here, Right::ClusterRole(name.to_owned()))
    }

    /// Adds a ClusterRole for all namespaces and for cluster-scoped kinds.
    pub fn role_everywhere(self, name: &str) -> Self {
        self.with(Scope::Cluster, Right::ClusterRole(name.to_owned()))
    }

    fn with(mut self, scope: Scope, right: Right) -> Self {
        self.grants.push((scope, right));
        self
    }

    /// The roles and bindings that give these rights to `user`.
    fn objects(&self, user: &str) -> Result<Vec<Value>> {
        let mut objects = Vec::new();
        for (index, (scope, right)) in self.grants.iter().enumerate() {
            let name = format!("{user}-{index}");
            let (kind, metadata) = match scope {
                Scope::Here => ("Role", json!({"name": name})),
                Scope::Namespace(namespace) => ("Role", json!({"name": name, "namespace": namespace})),
                Scope::Cluster => ("ClusterRole", json!({"name": name})),
            };
            let api_version = format!("{RBAC}/v1");
            let role = match right {
                Right::ClusterRole(role) => json!({"apiGroup": RBAC, "kind": "ClusterRole", "name": role}),
                Right::Rule(rule) => {
                    let rules = parse_yaml(rule)?;
                    objects.push(json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "rules": rules}));
                    json!({"apiGroup": RBAC, "kind": kind, "name": name})
                }
            };
            objects.push(json!({
                "apiVersion": api_version,
                "kind": format!("{kind}Binding"),
                "metadata": metadata,
                "roleRef": role,
                "subjects": [{"apiGroup": RBAC, "kind": "User", "name": user}],
            }));
        }
        Ok(objects)
    }
}

impl Namespace {
    /// A handle on this namespace that acts as a new user with only these rights, once the server honours them.
    ///
    /// Start the operator first, since that adds its kinds to `view`, `edit` and `admin`.
    pub async fn as_user(&self, rights: Rights) -> Result<Self> {
        if rights.grants.iter().any(|(_, right)| matches!(right, Right::ClusterRole(_))) {
            wait_aggregated(&self.api).await?;
        }
        // The server learns of each kind of RBAC object in order. So once it knows the last ones, it knows all.
        let probe =
            |resource: &str| format!("{{apiGroups: [harness.test], resources: [{resource}], verbs: [get]}}");
        let rights = rights.here(&probe("here")).everywhere(&probe("everywhere"));
        let name = format!("user-{:08x}", fastrand::u32(..));
        self.apply_owned(rights.objects(&name)?).await?;

        let user =
            Self { api: self.api.impersonate(self.cluster.kubeconfig(), &name).await?, ..self.clone() };
        for resource in ["here.harness.test", "everywhere.harness.test"] {
            eventually("the user's rights to be honoured", async || user.can("get", resource).await).await?;
        }
        Ok(user)
    }

    /// A handle on another namespace that acts as the same user as this one.
    pub fn in_namespace(&self, other: &Self) -> Self {
        Self { api: self.api.clone(), ..other.clone() }
    }

    /// Whether the user may do this here. A resource is written as `secrets` or `deployments.apps/status`.
    pub async fn can(&self, verb: &str, resource: &str) -> Result<bool> {
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        let attributes = json!({
            "namespace": self.name, "verb": verb, "group": group, "resource": resource, "subresource": subresource,
        });
        let review = json!({"spec": {"resourceAttributes": attributes}});
        let reply = self.api.post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &review).await?;
        Ok(reply["status"]["allowed"] == true)
    }
}
