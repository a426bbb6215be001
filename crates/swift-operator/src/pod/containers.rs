//! Containers and their probes. Programs are found through `PATH`, since their directory differs between images.

use k8s_openapi::api::core::v1::{
    Capabilities, Container, ContainerPort, EnvVar, HTTPGetAction, PodSpec, Probe, ResourceRequirements,
    SecurityContext, TCPSocketAction,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

pub const SWIFT_DIR: &str = "/etc/swift";

pub fn container<'a>(pod: &'a PodSpec, name: &str) -> Option<&'a Container> {
    pod.containers.iter().find(|container| container.name == name)
}

pub fn new_container(name: &str, image: &str, command: &[&str]) -> Container {
    Container {
        name: name.to_owned(),
        image: Some(image.to_owned()),
        image_pull_policy: Some("IfNotPresent".to_owned()),
        command: Some(command.iter().map(|&word| word.to_owned()).collect()),
        resources: Some(requests("5m", "48Mi")),
        security_context: Some(SecurityContext {
            allow_privilege_escalation: Some(false),
            capabilities: Some(Capabilities { drop: Some(vec!["ALL".to_owned()]), add: None }),
            ..Default::default()
        }),
        ..Default::default()
    }
}

/// One of Swift's programs, with the config directory of `service`.
pub fn daemon(name: &str, image: &str, service: &str) -> Container {
    new_container(name, image, &[&format!("swift-{name}"), &format!("{SWIFT_DIR}/{service}.conf.d"), "-v"])
}

/// Values reach a script as arguments, and never as part of its text.
pub fn script(name: &str, image: &str, text: &str, arguments: &[&str]) -> Container {
    new_container(name, image, &[&["sh", "-c", text, name], arguments].concat())
}

/// Gives a container a port, and probes that are slow to restart it: a busy Node must not get busier.
pub fn serving(container: Container, (name, port): (&str, i32), probe: Probe) -> Container {
    let port = ContainerPort { name: Some(name.to_owned()), container_port: port, ..Default::default() };
    let every = |seconds, failures| {
        Some(Probe { period_seconds: Some(seconds), failure_threshold: Some(failures), ..probe.clone() })
    };
    Container {
        ports: Some(vec![port]),
        readiness_probe: every(10, 3),
        liveness_probe: every(60, 5),
        ..container
    }
}

pub fn http_probe(scheme: &str, port: i32, path: &str) -> Probe {
    let request = HTTPGetAction {
        scheme: Some(scheme.to_owned()),
        path: Some(path.to_owned()),
        port: IntOrString::Int(port),
        ..Default::default()
    };
    Probe { http_get: Some(request), timeout_seconds: Some(10), ..Default::default() }
}

pub fn tcp_probe(port: i32) -> Probe {
    let connection = TCPSocketAction { port: IntOrString::Int(port), host: None };
    Probe { tcp_socket: Some(connection), timeout_seconds: Some(10), ..Default::default() }
}

pub fn variable(name: &str, value: &str) -> EnvVar {
    EnvVar { name: name.to_owned(), value: Some(value.to_owned()), value_from: None }
}

pub fn requests(cpu: &str, memory: &str) -> ResourceRequirements {
    let amounts =
        [("cpu", cpu), ("memory", memory)].map(|(name, it)| (name.to_owned(), Quantity(it.to_owned())));
    ResourceRequirements { requests: Some(amounts.into()), ..Default::default() }
}
