//! The children that a tunnel should have.

use std::net::IpAddr;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Secret, Service, ServicePort};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use reconcile_core::{Outcome, pod_refusal};

use super::children::{self, Blueprint};
use super::identity::Identities;
use super::observer;
use super::tunnel::{Direction, Tunnel};
use crate::workload::baseline::{Baseline, Live};
use crate::workload::pod::Defaults;
use crate::workload::secret::Token;

/// What a plan is made from.
pub struct Observed {
    pub token: Token,
    /// The Deployment of the tunnel's name. Applying finds out whether it is ours.
    pub deployment: Option<Deployment>,
    /// The Service of `spec.serviceRef`.
    pub target: Option<Service>,
    /// A publisher's.
    pub identities: Option<Identities>,
    /// The Deployments that may publish one of a running publisher's names, its own among them.
    pub publishers: Vec<Deployment>,
    /// That of a publisher's running pod, if it has `spec.peerPort`.
    pub pod_address: Option<IpAddr>,
}

pub struct Plan {
    pub identity_secret: Option<Secret>,
    pub peer_ids: Vec<String>,
    /// The live Deployment, if its rolling-update settings must go first.
    pub rolling: Option<Deployment>,
    pub deployment: Deployment,
    pub service: Wanted<Service>,
    pub budget: Wanted<PodDisruptionBudget>,
    pub observer: Wanted<Deployment>,
}

pub enum Wanted<T> {
    Present(T),
    Absent,
    /// Not worth a request.
    AsItIs,
}

/// A mistake in what the spec refers to changes nothing, so that it cannot take a working tunnel down.
pub fn plan(tunnel: &Tunnel, observed: &Observed, defaults: &Defaults) -> Result<Plan, Outcome> {
    let live = observed.deployment.as_ref();
    let is_running = live.is_some_and(has_running_pod);
    if let Some(malformed) = observed.token.validity.stall().filter(|_| is_running) {
        return Err(malformed);
    }
    if let Direction::PublishService(name) = &tunnel.direction {
        check_target(tunnel, name, observed.target.as_ref())?;
    }

    let live_spec = live.and_then(|live| live.spec.as_ref());
    let stored =
        live.zip(live_spec).map(|(live, spec)| Live { metadata: &live.metadata, template: &spec.template });
    let mut baseline = Baseline::new(stored, defaults, tunnel.pod.as_ref(), &observed.token);
    // A pod that the namespace refuses has nothing to lose by the template that meets its rules.
    baseline.is_legacy &= is_running || live.and_then(pod_refusal).is_none();
    let identities = observed.identities.as_ref().filter(|_| !baseline.is_legacy);
    let blueprint = Blueprint { tunnel, defaults, baseline: &baseline, token: &observed.token, identities };

    let is_rolling = live_spec.and_then(|spec| spec.strategy.as_ref()?.rolling_update.as_ref()).is_some();
    let had_replicas = live_spec.and_then(|spec| spec.replicas) > Some(1);
    Ok(Plan {
        identity_secret: identities.map(|identities| identities.secret(tunnel)),
        peer_ids: identities.map(|identities| identities.peer_ids.clone()).unwrap_or_default(),
        rolling: live.filter(|_| is_rolling && tunnel.replicas == 1).cloned(),
        deployment: blueprint.deployment(),
        service: match &tunnel.direction {
            Direction::Consume(spec) => Wanted::Present(children::service(tunnel, spec)),
            _ => Wanted::Absent,
        },
        budget: match tunnel.replicas {
            2.. => Wanted::Present(children::budget(tunnel)),
            _ if had_replicas => Wanted::Absent,
            _ => Wanted::AsItIs,
        },
        observer: match tunnel.observer {
            _ if !is_running => Wanted::AsItIs,
            Some(false) => Wanted::Absent,
            _ => Wanted::Present(observer::deployment(&blueprint, observed.pod_address)),
        },
    })
}

pub fn has_running_pod(deployment: &Deployment) -> bool {
    deployment.status.as_ref().and_then(|status| status.available_replicas) > Some(0)
}

fn check_target(tunnel: &Tunnel, name: &str, service: Option<&Service>) -> Result<(), Outcome> {
    let Some(spec) = service.and_then(|service| service.spec.as_ref()) else {
        let message = format!("Service {name} does not exist; create it or correct spec.serviceRef");
        return Err(Outcome::waiting("ServiceNotFound", message));
    };
    // The name of such a Service leads straight to a host, whatever ports it lists.
    if spec.type_.as_deref() == Some("ExternalName") || spec.cluster_ip.as_deref() == Some("None") {
        return Ok(());
    }
    let is_tcp = |port: &&ServicePort| port.protocol.as_deref().is_none_or(|protocol| protocol == "TCP");
    let offered: Vec<_> = spec.ports.iter().flatten().filter(is_tcp).map(|port| port.port).collect();
    match tunnel.ports.iter().find(|port| !offered.contains(&port.number.into())) {
        None => Ok(()),
        Some(missing) => Err(Outcome::waiting(
            "ServicePortNotFound",
            format!(
                "Service {name} has no TCP port {}; publish one of {offered:?}, or add it",
                missing.number
            ),
        )),
    }
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::{Value, from_value, json};

    use super::super::tunnel::tests::entanglement;
    use super::*;
    use crate::edgevpn::token;
    use crate::workload::pod::TEMPLATE_VERSION;

    pub fn observed(fields: Value, deployment: Value, target: Value) -> (Tunnel, Observed) {
        let object = entanglement("a", fields);
        let tunnel = Tunnel::validate(&object).unwrap();
        let observed = Observed {
            token: Token::new(&object, "network", token::generate().unwrap().as_bytes()),
            deployment: from_value(deployment).unwrap(),
            target: from_value(target).unwrap(),
            identities: tunnel.publishes().then(|| Identities::complete(&tunnel, None).unwrap()),
            publishers: Vec::new(),
            pod_address: None,
        };
        (tunnel, observed)
    }

    fn planned(fields: Value, deployment: Value, target: Value) -> Result<Plan, Outcome> {
        let (tunnel, observed) = observed(fields, deployment, target);
        plan(&tunnel, &observed, &Defaults::default())
    }

    /// A Deployment from before templates had a version.
    fn legacy(replicas: i32, status: Value) -> Value {
        let spec =
            json!({"replicas": replicas, "selector": {}, "strategy": {"rollingUpdate": {}}, "template": {}});
        json!({"metadata": {}, "spec": spec, "status": status})
    }

    fn consumer(more: Value) -> Value {
        let mut fields = json!({"inbound": true, "serviceSpec": {"ports": [{"port": 80}]}});
        fields.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        fields
    }

    fn summary(plan: &Plan) -> String {
        fn word<T>(wanted: &Wanted<T>, name: &str) -> Option<String> {
            match wanted {
                Wanted::Present(_) => Some(format!("+{name}")),
                Wanted::Absent => Some(format!("-{name}")),
                Wanted::AsItIs => None,
            }
        }
        let words = [
            plan.identity_secret.as_ref().map(|_| "+identity".to_owned()),
            plan.rolling.as_ref().map(|_| "-rolling".to_owned()),
            word(&plan.service, "service"),
            word(&plan.budget, "budget"),
            word(&plan.observer, "observer"),
        ];
        words.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn each_child_is_planned_only_when_it_matters() {
        let running = json!({"availableReplicas": 1});
        let refused = json!({"conditions": [{"type": "ReplicaFailure", "status": "True"}]});
        for (fields, live, expected) in [
            (consumer(json!({})), json!(null), "+service"),
            (json!({}), json!(null), "+identity -service"),
            (json!({}), legacy(1, running.clone()), "-rolling -service +observer"),
            (json!({}), legacy(1, refused), "+identity -rolling -service"),
            (
                consumer(json!({"observer": false})),
                legacy(2, running.clone()),
                "-rolling +service -budget -observer",
            ),
            (consumer(json!({"replicas": 2})), legacy(1, running), "+service +budget +observer"),
        ] {
            assert_eq!(summary(&planned(fields.clone(), live, json!(null)).unwrap()), expected, "{fields}");
        }
    }

    #[test]
    fn an_observer_dials_a_publisher_whose_port_is_known() {
        let mut live = legacy(1, json!({"availableReplicas": 1}));
        live["spec"]["template"] = json!({"metadata": {"annotations": {TEMPLATE_VERSION: "2"}}});
        let (tunnel, mut observed) = observed(json!({"peerPort": 4001}), live, json!(null));
        observed.pod_address = "fd00::1".parse().ok();
        let plan = plan(&tunnel, &observed, &Defaults::default()).unwrap();
        let Wanted::Present(observer) = plan.observer else { panic!("there is no observer") };
        let peer = format!("/ip6/fd00::1/tcp/4001/p2p/{}", plan.peer_ids[0]);
        assert!(json!(observer).to_string().contains(&peer));
    }

    #[test]
    fn a_published_port_must_be_one_of_the_service() {
        for (spec, expected) in [
            (json!({"ports": [{"port": 5432, "protocol": "TCP"}]}), None),
            (json!({"ports": [{"port": 80, "targetPort": 5432}]}), Some("ServicePortNotFound")),
            (json!({"ports": [{"port": 5432, "protocol": "UDP"}]}), Some("ServicePortNotFound")),
            (json!({"clusterIP": "None"}), None),
            (json!({"type": "ExternalName"}), None),
        ] {
            let planned =
                planned(json!({"serviceRef": "db"}), json!(null), json!({"metadata": {}, "spec": spec}));
            assert_eq!(planned.err().map(|outcome| outcome.reason()), expected, "{spec}");
        }
    }

    #[test]
    fn a_low_port_takes_a_sysctl_and_on_the_node_root() {
        for (fields, has_sysctl, is_root) in [
            (consumer(json!({"port": "1024"})), false, false),
            (consumer(json!({"port": "80"})), true, false),
            (consumer(json!({"port": "80", "hostNetwork": true})), false, true),
            (json!({"port": "80", "hostNetwork": true}), false, false),
        ] {
            let deployment = json!(planned(fields.clone(), json!(null), json!(null)).unwrap().deployment);
            let pod = &deployment["spec"]["template"]["spec"];
            assert_eq!(pod["securityContext"]["sysctls"].is_array(), has_sysctl, "{fields}");
            assert_eq!(pod["containers"][0]["securityContext"]["runAsUser"].is_null(), is_root, "{fields}");
        }
    }
}
