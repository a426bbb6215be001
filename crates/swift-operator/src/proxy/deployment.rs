//! The Deployment.

use k8s_openapi::api::apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment};
use k8s_openapi::api::core::v1::{
    ExecAction, KeyToPath, Lifecycle, LifecycleHandler, PodTemplateSpec, SecretProjection, VolumeProjection,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::config::{self, PORT};
use super::in_use::InUse;
use super::validate::Proxy;
use super::{Needs, tls};
use crate::pod::{self, EARLY_LABEL, INSTANCE_LABEL, Labels, Volumes, labels};

const SERVER: &str = "proxy-server";

/// What the NetworkPolicies of storage and memcached know a proxy by.
pub fn shared_labels() -> Labels {
    labels([("service", "swift"), ("component", "swift-proxy")])
}

/// A selector cannot change, so that of a live Deployment stays.
pub fn selector(proxy: &Proxy, in_use: &InUse) -> LabelSelector {
    let live = in_use.workload.as_ref().and_then(|live| Some(live.spec.as_ref()?.selector.clone()));
    let own = shared_labels().into_iter().chain(labels([(INSTANCE_LABEL, &proxy.name)]));
    live.unwrap_or_else(|| pod::selecting(own.collect()))
}

pub fn new(proxy: &Proxy, needs: &Needs, in_use: &InUse, selector: LabelSelector, hash: &str) -> Deployment {
    let image = &proxy.spec.container_image_proxy;
    let (mut metadata, mut pod) = pod::template(&selector, &proxy.placement(), in_use.template());
    // Early storage pods admit proxies by another label.
    metadata
        .labels
        .get_or_insert_default()
        .extend(shared_labels().into_iter().chain(labels([(EARLY_LABEL, "SwiftProxy")])));

    let (scheme, port) =
        if proxy.has_tls() { ("HTTPS", ("backend", tls::BACKEND_PORT)) } else { ("HTTP", ("swift", PORT)) };
    let mut server =
        pod::serving(pod::daemon(SERVER, image, SERVER), port, pod::http_probe(scheme, PORT, "/healthcheck"));
    server.resources = Some(pod::requests("50m", "128Mi"));
    pod.containers = [server].into_iter().chain(proxy.has_tls().then(|| tls::container(proxy))).collect();
    for container in &mut pod.containers {
        container.resources = proxy.spec.resources.clone().or(container.resources.take());
        container.lifecycle = Some(linger());
    }
    volumes(proxy, needs, in_use, hash).attach(&mut pod, image);
    tls::mount_certificates(proxy, &mut pod);

    let one_more = RollingUpdateDeployment {
        max_surge: Some(IntOrString::Int(1)),
        max_unavailable: Some(IntOrString::Int(0)),
    };
    let spec = DeploymentSpec {
        replicas: Some(proxy.spec.replicas),
        strategy: Some(DeploymentStrategy {
            type_: Some("RollingUpdate".to_owned()),
            rolling_update: Some(one_more),
        }),
        template: PodTemplateSpec { metadata: Some(metadata), spec: Some(pod) },
        selector,
        ..Default::default()
    };
    Deployment { metadata: pod::named(&proxy.name, shared_labels()), spec: Some(spec), status: None }
}

fn volumes(proxy: &Proxy, needs: &Needs, in_use: &InUse, hash: &str) -> Volumes {
    let files =
        config::PATHS.map(|(key, path)| KeyToPath { key: key.to_owned(), path: path.to_owned(), mode: None });
    let config = SecretProjection { name: proxy.config_name(), items: Some(files.into()), optional: None };
    let inputs = pod::Inputs {
        config: VolumeProjection { secret: Some(config), ..Default::default() },
        hash,
        swift_conf: &needs.swift_conf,
        ring_maps: &proxy.spec.ring_config_maps,
        rings: &needs.rings,
        ca_bundle: proxy.ca_bundle(),
        cache: &needs.cache,
    };
    Volumes::new(&inputs, in_use.pod())
}

/// A pod that is deleted gets new connections until every Node has heard of it.
fn linger() -> Lifecycle {
    let exec = ExecAction { command: Some(vec!["sleep".to_owned(), "10".to_owned()]) };
    Lifecycle {
        pre_stop: Some(LifecycleHandler { exec: Some(exec), ..Default::default() }),
        ..Default::default()
    }
}
