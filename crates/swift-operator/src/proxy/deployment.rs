//! The Deployment.

use k8s_openapi::api::apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment};
use k8s_openapi::api::core::v1::{
    Container, ContainerPort, EnvVar, EnvVarSource, ExecAction, KeyToPath, Lifecycle, LifecycleHandler,
    ObjectFieldSelector, PodSpec, PodTemplateSpec, SecretProjection, VolumeProjection,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::config::{self, PYTHON_DIR};
use super::encryption::Encryption;
use super::inputs::Inputs;
use super::live::{KEYS_ANNOTATION, Live};
use super::tls;
use super::validate::{PORT, Proxy, shared_labels};
use crate::pod::{self, EARLY_LABEL, INSTANCE_LABEL, SWIFT_DIR, Volumes, labels};
use crate::tenancy::{self, ACCESS_FILE, AGENT, AGENT_PORT};

pub const SERVER: &str = "proxy-server";
const DRAIN: &str = include_str!("drain.sh");
const AGENT_SCRIPT: &str = include_str!("agent.py");
/// How long the requests of a pod that is being replaced may go on. An idle pod ends at once.
const DRAIN_SECONDS: i64 = 900;

/// All that the pods are made from.
#[derive(Clone, Copy)]
pub struct Workload<'a> {
    pub proxy: &'a Proxy,
    pub live: &'a Live,
    pub inputs: &'a Inputs,
    pub encryption: Option<&'a Encryption>,
}

impl Workload<'_> {
    /// A selector cannot change, so that of a live Deployment stays.
    pub fn selector(&self) -> LabelSelector {
        let live = self.live.workload.as_ref().and_then(|live| Some(live.spec.as_ref()?.selector.clone()));
        let own = shared_labels().into_iter().chain(labels([(INSTANCE_LABEL, &self.proxy.name)]));
        live.unwrap_or_else(|| pod::selecting(own.collect()))
    }

    pub fn deployment(&self, hash: &str) -> Deployment {
        let selector = self.selector();
        let (mut metadata, mut pod) = pod::template(&selector, &self.proxy.placement(), self.live.template());
        // Early storage pods admit proxies by another label.
        let early = labels([(EARLY_LABEL, "SwiftProxy")]);
        metadata.labels.get_or_insert_default().extend(shared_labels().into_iter().chain(early));
        if let Some(encryption) = self.encryption {
            let keys: Vec<_> = encryption.keymaster.keys().map(|(key, _)| key.as_str()).collect();
            metadata.annotations.get_or_insert_default().insert(KEYS_ANNOTATION.to_owned(), keys.join(" "));
        }
        pod.termination_grace_period_seconds = Some(DRAIN_SECONDS);
        self.add_containers(&mut pod, hash);

        let one_more = RollingUpdateDeployment {
            max_surge: Some(IntOrString::Int(1)),
            max_unavailable: Some(IntOrString::Int(0)),
        };
        let strategy =
            DeploymentStrategy { type_: Some("RollingUpdate".to_owned()), rolling_update: Some(one_more) };
        let spec = DeploymentSpec {
            replicas: Some(self.proxy.spec.replicas),
            strategy: Some(strategy),
            template: PodTemplateSpec { metadata: Some(metadata), spec: Some(pod) },
            selector,
            ..Default::default()
        };
        Deployment { metadata: pod::named(&self.proxy.name, shared_labels()), spec: Some(spec), status: None }
    }

    fn add_containers(&self, pod: &mut PodSpec, hash: &str) {
        let proxy = self.proxy;
        pod.containers = vec![draining(server(proxy), "HUP")];
        pod.containers.extend(proxy.has_tls().then(|| draining(tls::container(proxy), "USR1")));
        for container in &mut pod.containers {
            container.resources = proxy.spec.resources.clone().or(container.resources.take());
        }
        self.volumes(hash).attach(pod, &proxy.spec.container_image_proxy);
        tls::mount_certificates(proxy, pod);
        let python_path = pod::variable("PYTHONPATH", &format!("{SWIFT_DIR}/{PYTHON_DIR}"));
        pod.containers[0].env.get_or_insert_default().extend([python_path, events_address()]);
        // It comes last, since it needs no volume.
        pod.containers.push(agent(proxy));
    }

    fn volumes(&self, hash: &str) -> Volumes {
        let project = |name, items| VolumeProjection {
            secret: Some(SecretProjection { name, items: Some(items), optional: None }),
            ..Default::default()
        };
        let item = |(key, path): (&str, String)| KeyToPath { key: key.to_owned(), path, mode: None };
        let inputs = pod::Inputs {
            config: project(self.proxy.config_name(), config::paths().map(item).collect()),
            hash,
            swift_conf: &self.inputs.swift_conf,
            ring_maps: &self.proxy.spec.ring_config_maps,
            rings: &self.inputs.rings,
            ca_bundle: self.proxy.ca_bundle(),
            cache: &self.inputs.cache,
        };
        let mut volumes = Volumes::new(&inputs, self.live.pod());
        let access = tenancy::access_secret_name(&self.proxy.name);
        volumes.add_to_swift_dir(project(access, vec![item((ACCESS_FILE, ACCESS_FILE.to_owned()))]));
        volumes
    }
}

fn server(proxy: &Proxy) -> Container {
    let scheme = if proxy.has_tls() { "HTTPS" } else { "HTTP" };
    let port = if proxy.has_tls() { ("backend", tls::BACKEND_PORT) } else { ("swift", PORT) };
    let daemon = pod::daemon(SERVER, &proxy.spec.container_image_proxy, SERVER);
    let server = pod::serving(daemon, port, pod::http_probe(scheme, PORT, "/healthcheck"));
    Container { resources: Some(pod::requests("50m", "128Mi")), ..server }
}

/// Lets a server end its requests when its pod is deleted. `signal` is the one that it does so on.
fn draining(mut container: Container, signal: &str) -> Container {
    let wrapper = ["sh", "-c", DRAIN, "drain", signal].map(str::to_owned);
    container.command = Some(wrapper.into_iter().chain(container.command.into_iter().flatten()).collect());
    // A pod that is deleted gets new connections until every Node has heard of it.
    let exec = ExecAction { command: Some(vec!["sleep".to_owned(), "10".to_owned()]) };
    let pre_stop = Some(LifecycleHandler { exec: Some(exec), ..Default::default() });
    container.lifecycle = Some(Lifecycle { pre_stop, ..Default::default() });
    container
}

/// It has no probe, so that it never keeps clients from a proxy that works.
fn agent(proxy: &Proxy) -> Container {
    let server = format!("127.0.0.1:{}", if proxy.has_tls() { tls::BACKEND_PORT } else { PORT });
    let command = ["python3", "-c", AGENT_SCRIPT, "$(POD_IP)", &AGENT_PORT.to_string(), &server];
    let field_ref = Some(ObjectFieldSelector {
        field_path: "status.podIP".to_owned(),
        api_version: Some("v1".to_owned()),
    });
    let value_from = Some(EnvVarSource { field_ref, ..Default::default() });
    let port =
        ContainerPort { name: Some("metrics".to_owned()), container_port: AGENT_PORT, ..Default::default() };
    // A quota that asks for limits asks for them on every container.
    let mut resources = pod::requests("5m", "16Mi");
    if proxy.spec.resources.as_ref().is_some_and(|it| it.limits.is_some()) {
        resources.limits = pod::requests("200m", "64Mi").requests;
    }
    Container {
        env: Some(vec![EnvVar { name: "POD_IP".to_owned(), value: None, value_from }, events_address()]),
        ports: Some(vec![port]),
        resources: Some(resources),
        ..pod::new_container(AGENT, &proxy.spec.container_image_proxy, &command)
    }
}

fn events_address() -> EnvVar {
    pod::variable("AGENT_EVENTS", &format!("127.0.0.1:{AGENT_PORT}"))
}
