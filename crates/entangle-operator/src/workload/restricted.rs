//! The defaults with which edgevpn meets the Pod Security level `restricted` and a quota on requests.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Capabilities, ResourceRequirements, SeccompProfile, SecurityContext, Sysctl,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use super::pod;
use crate::api::PodSettings;

/// edgevpn's image runs as root, so a pod has to name another user.
const USER: i64 = 65532;

/// Whom edgevpn runs as.
#[derive(Clone, Copy)]
pub enum User {
    Unprivileged,
    /// The pod names one that is not root.
    OfThePod,
    /// Root with NET_BIND_SERVICE alone. A low port of the node takes that, since no sysctl applies there.
    RootForLowPort,
}

/// The settings over those defaults. Settings that ask for root get no security context that would contradict them.
pub fn settings(chosen: &PodSettings, user: User) -> PodSettings {
    let asks_for_root = chosen.security_context.as_ref().is_some_and(|context| {
        context.privileged == Some(true)
            || context.run_as_user == Some(0)
            || context.run_as_non_root == Some(false)
    });
    let defaults = PodSettings {
        security_context: (!asks_for_root).then(|| security_context(user)),
        resources: Some(requests()),
        ..Default::default()
    };
    pod::layered(&defaults, Some(chosen))
}

pub fn requests() -> ResourceRequirements {
    ResourceRequirements { requests: Some(amounts("10m", "64Mi")), ..Default::default() }
}

pub fn amounts(cpu: &str, memory: &str) -> BTreeMap<String, Quantity> {
    [("cpu", cpu), ("memory", memory)]
        .map(|(name, amount)| (name.to_owned(), Quantity(amount.to_owned())))
        .into()
}

pub fn is_low_port(port: u16) -> bool {
    port < 1024
}

/// Lets any user listen on a low port of the pod's own network. `restricted` allows it.
pub fn low_ports_sysctl() -> Sysctl {
    Sysctl { name: "net.ipv4.ip_unprivileged_port_start".to_owned(), value: "0".to_owned() }
}

fn security_context(user: User) -> SecurityContext {
    let capabilities = Capabilities { add: None, drop: Some(vec!["ALL".to_owned()]) };
    let confined = SecurityContext {
        allow_privilege_escalation: Some(false),
        capabilities: Some(capabilities.clone()),
        seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".to_owned(), localhost_profile: None }),
        ..Default::default()
    };
    match user {
        User::Unprivileged => SecurityContext {
            run_as_non_root: Some(true),
            run_as_user: Some(USER),
            run_as_group: Some(USER),
            ..confined
        },
        User::OfThePod => SecurityContext { run_as_non_root: Some(true), ..confined },
        User::RootForLowPort => SecurityContext {
            capabilities: Some(Capabilities {
                add: Some(vec!["NET_BIND_SERVICE".to_owned()]),
                ..capabilities
            }),
            ..confined
        },
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn settings_that_ask_for_root_are_not_contradicted() {
        for (context, is_confined) in [
            (json!({}), true),
            (json!({"runAsUser": 7}), true),
            (json!({"runAsUser": 0}), false),
            (json!({"runAsNonRoot": false}), false),
            (json!({"privileged": true}), false),
        ] {
            let chosen = serde_json::from_value(json!({"securityContext": context})).unwrap();
            let merged = json!(settings(&chosen, User::Unprivileged).security_context);
            assert_eq!(merged["runAsNonRoot"] == true, is_confined, "{context}");
            assert_eq!(merged == context, !is_confined, "{context}");
        }
    }
}
