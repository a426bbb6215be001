//! The Deployment and the Service.
//!
//! The pod template is the one that kairos-io/entangle makes. Anything added to it restarts every tunnel in an
//! upgrade, and a restarted publisher can take minutes to win its name back.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy};
use k8s_openapi::api::core::v1::{
    Container, EnvVar, EnvVarSource, PodSpec, PodTemplateSpec, SecretKeySelector, SecurityContext, Service,
    ServiceSpec,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};

use super::token::{self, Marks};
use super::tunnel::{Direction, Tunnel};
use crate::settings::Settings;

pub const POD_LABEL: &str = "entanglement.kairos.io";

pub fn deployment(tunnel: &Tunnel, settings: &Settings, marks: Marks) -> Deployment {
    let annotation = |mark| BTreeMap::from([(token::ANNOTATION.to_owned(), mark)]);
    let needs_cluster_dns = tunnel.host_network && matches!(tunnel.direction, Direction::PublishService(_));
    let template = PodTemplateSpec {
        metadata: Some(ObjectMeta {
            labels: labels(tunnel),
            annotations: marks.pod.map(annotation),
            ..Default::default()
        }),
        spec: Some(PodSpec {
            containers: vec![edgevpn(tunnel, settings)],
            automount_service_account_token: Some(false),
            host_network: tunnel.host_network.then_some(true),
            dns_policy: needs_cluster_dns.then(|| "ClusterFirstWithHostNet".to_owned()),
            ..Default::default()
        }),
    };
    Deployment {
        metadata: ObjectMeta { annotations: Some(annotation(marks.deployment)), ..named(tunnel) },
        spec: Some(DeploymentSpec {
            replicas: Some(1),
            selector: LabelSelector { match_labels: labels(tunnel), ..Default::default() },
            // Two publishers would fight over the name, and two listeners on the host's network over the port.
            strategy: Some(DeploymentStrategy { type_: Some("Recreate".to_owned()), rolling_update: None }),
            template,
            ..Default::default()
        }),
        status: None,
    }
}

pub fn service(tunnel: &Tunnel, spec: &ServiceSpec) -> Service {
    let spec = ServiceSpec { selector: labels(tunnel), ..spec.clone() };
    Service { metadata: named(tunnel), spec: Some(spec), status: None }
}

fn edgevpn(tunnel: &Tunnel, settings: &Settings) -> Container {
    let verb =
        if matches!(tunnel.direction, Direction::Consume(_)) { "service-connect" } else { "service-add" };
    // edgevpn ignores flags that follow a positional argument.
    let args = [verb, "--log-level", &settings.service_log_level, &tunnel.network_name, &tunnel.address()]
        .map(str::to_owned);
    let secret =
        SecretKeySelector { name: tunnel.secret.clone(), key: token::KEY.to_owned(), optional: None };
    let token = EnvVar {
        name: token::VARIABLE.to_owned(),
        value_from: Some(EnvVarSource { secret_key_ref: Some(secret), ..Default::default() }),
        value: None,
    };
    Container {
        name: "entanglement".to_owned(),
        image: Some(settings.service_image.clone()),
        image_pull_policy: Some(settings.service_image_pull_policy.clone()),
        command: Some(vec!["/usr/bin/edgevpn".to_owned()]),
        args: Some(args.into()),
        env: Some(tunnel.env.iter().cloned().chain([token]).collect()),
        security_context: Some(SecurityContext { privileged: Some(false), ..Default::default() }),
        ..Default::default()
    }
}

fn named(tunnel: &Tunnel) -> ObjectMeta {
    ObjectMeta { name: Some(tunnel.name.clone()), ..Default::default() }
}

fn labels(tunnel: &Tunnel) -> Option<BTreeMap<String, String>> {
    Some([(POD_LABEL.to_owned(), tunnel.name.clone())].into())
}
