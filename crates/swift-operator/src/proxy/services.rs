//! The Services `swift-public` and `swift-internal`.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Service, ServicePort, ServiceSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::{from_value, json};

use super::tls;
use super::validate::{ENDPOINTS, PORT, Proxy, shared_labels};
use crate::checks::given;
use crate::pod::{self, labels};

pub fn new(proxy: &Proxy, selector: &LabelSelector) -> Result<Vec<Service>> {
    ENDPOINTS.into_iter().map(|endpoint| service(proxy, endpoint, selector)).collect()
}

pub fn urls(proxy: &Proxy) -> BTreeMap<String, String> {
    let url = |endpoint: &str| {
        let overrides = proxy.spec.overrides.as_ref().and_then(|all| all.service.get(endpoint));
        let scheme = if proxy.certificate(endpoint).is_some() { "https" } else { "http" };
        let own = format!("{scheme}://{}:{PORT}", host(proxy, endpoint));
        overrides.and_then(|it| given(&it.endpoint_url)).map_or(own, str::to_owned)
    };
    ENDPOINTS.map(|endpoint| (endpoint.to_owned(), url(endpoint))).into()
}

fn service(proxy: &Proxy, endpoint: &str, selector: &LabelSelector) -> Result<Service> {
    let name = format!("swift-{endpoint}");
    let overrides =
        proxy.spec.overrides.as_ref().and_then(|all| all.service.get(endpoint)).cloned().unwrap_or_default();
    let port = ServicePort {
        name: Some(name.clone()),
        port: PORT,
        target_port: Some(IntOrString::Int(tls::target_port(proxy, endpoint))),
        protocol: Some("TCP".to_owned()),
        ..Default::default()
    };
    let spec = ServiceSpec {
        selector: selector.match_labels.clone(),
        ports: Some(vec![port]),
        ..from_value(json!(overrides.spec.unwrap_or_default()))?
    };

    // Other OpenStack operators make Routes and DNS names by these.
    let kind = spec.type_.as_deref().unwrap_or("ClusterIP");
    let wants_route = (endpoint == "public" && kind == "ClusterIP").to_string();
    let mut annotations =
        labels([("endpoint", endpoint), ("core.openstack.org/ingress_create", &wants_route)]);
    if kind == "LoadBalancer" {
        annotations.insert("dnsmasq.network.openstack.org/hostname".to_owned(), host(proxy, endpoint));
    }
    let added = overrides.metadata.unwrap_or_default();
    annotations.extend(added.annotations);
    let all_labels = added.labels.into_iter().chain(shared_labels()).chain(labels([("endpoint", endpoint)]));
    let mut metadata = pod::named(&name, all_labels.collect());
    metadata.annotations = Some(annotations);
    Ok(Service { metadata, spec: Some(spec), status: None })
}

fn host(proxy: &Proxy, endpoint: &str) -> String {
    format!("swift-{endpoint}.{}.svc", proxy.namespace)
}
