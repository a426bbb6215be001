//! The sidecar's container and its volumes.

use k8s_openapi::api::core::v1::{
    Container, DownwardAPIVolumeSource, KeyToPath, Probe, ResourceRequirements, SecretVolumeSource, Volume,
};
use serde_json::Value;

use super::keys::Sidecar;
use crate::api::PodSettings;
use crate::edgevpn;
use crate::workload::pod::{self, Defaults};
use crate::workload::restricted::{self, User};
use crate::workload::{env, secret};

const TOKEN_VOLUME: &str = "entanglement-token";
const TOKEN_IS_CURRENT: &str = include_str!("token_is_current.sh");

/// The API server gives the ServiceAccount's token to each container that mounts nothing at this path.
const SERVICE_ACCOUNT_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const EMPTY_VOLUME: &str = "entanglement-no-service-account";

pub fn build(pod: &Value, sidecar: &Sidecar, defaults: &Defaults) -> Container {
    let settings = settings(pod, sidecar, defaults);
    let verb = if sidecar.publishes { edgevpn::PUBLISH } else { edgevpn::CONSUME };
    let log_level = defaults.log_level.as_deref().unwrap_or(pod::DEFAULT_LOG_LEVEL);
    let address = edgevpn::address(&sidecar.host, sidecar.port);
    let variables = env::over_defaults(defaults, &sidecar.env);
    let mut container = Container {
        args: Some(edgevpn::arguments(verb, log_level, &sidecar.service, &address)),
        env: Some(
            [env::token_from(&sidecar.secret)]
                .into_iter()
                .chain(env::effective(&variables).cloned())
                .collect(),
        ),
        restart_policy: sidecar.is_native.then(|| "Always".to_owned()),
        volume_mounts: Some(vec![
            pod::read_only_mount(TOKEN_VOLUME, "/etc/entangle/token"),
            pod::read_only_mount(EMPTY_VOLUME, SERVICE_ACCOUNT_PATH),
        ]),
        ..pod::container(pod::TUNNEL_CONTAINER, &settings)
    };
    let probe = Probe {
        period_seconds: Some(20),
        failure_threshold: Some(2),
        ..pod::probe(pod::shell(TOKEN_IS_CURRENT, &[]))
    };
    // A container that cannot be restarted keeps its connections, and shows the old token by not being ready.
    if sidecar.is_native || pod["spec"]["restartPolicy"] != "Never" {
        container.liveness_probe = Some(probe);
    } else {
        container.readiness_probe = Some(probe);
    }
    container
}

pub fn volumes(sidecar: &Sidecar) -> [Volume; 2] {
    let token = SecretVolumeSource {
        secret_name: Some(sidecar.secret.clone()),
        items: Some(vec![KeyToPath {
            key: secret::KEY.to_owned(),
            path: secret::KEY.to_owned(),
            mode: None,
        }]),
        optional: Some(true),
        ..Default::default()
    };
    // Unlike an emptyDir, this does not hold up a drain.
    let empty = DownwardAPIVolumeSource::default();
    [
        Volume { name: TOKEN_VOLUME.to_owned(), secret: Some(token), ..Default::default() },
        Volume { name: EMPTY_VOLUME.to_owned(), downward_api: Some(empty), ..Default::default() },
    ]
}

pub fn uses_host_network(pod: &Value, sidecar: &Sidecar) -> bool {
    sidecar.host_network.unwrap_or(pod["spec"]["hostNetwork"] == true)
}

pub fn listens_on_low_port(sidecar: &Sidecar) -> bool {
    !sidecar.publishes && restricted::is_low_port(sidecar.port)
}

fn settings(pod: &Value, sidecar: &Sidecar, defaults: &Defaults) -> PodSettings {
    // As the pod's own user, the sidecar can be ended by the other containers, as those of entangle-proxy do.
    let user = if uses_host_network(pod, sidecar) && listens_on_low_port(sidecar) {
        User::RootForLowPort
    } else if pod["spec"]["securityContext"]["runAsUser"].as_i64() > Some(0) {
        User::OfThePod
    } else {
        User::Unprivileged
    };
    let mut settings = restricted::settings(&defaults.pod, user);
    settings.image.get_or_insert_with(|| edgevpn::PINNED_IMAGE.to_owned());
    let mut resources = settings.resources.unwrap_or_default();
    if defaults.pod.resources.is_none() {
        add_limits_that_the_pod_has(&mut resources, pod);
    }
    add_own_amounts(&mut resources, &sidecar.resources);
    PodSettings { resources: Some(resources), ..settings }
}

/// A quota on limits refuses a pod in which one container has none. A LimitRange gives the sidecar its own.
fn add_limits_that_the_pod_has(resources: &mut ResourceRequirements, pod: &Value) {
    if pod["metadata"]["annotations"]["kubernetes.io/limit-ranger"].is_string() {
        return;
    }
    let containers = pod["spec"]["containers"].as_array().map_or(&[][..], Vec::as_slice);
    let mut limits = restricted::amounts("500m", "512Mi");
    limits.retain(|name, _| {
        containers.iter().all(|container| !container["resources"]["limits"][name].is_null())
    });
    resources.limits = Some(limits);
}

/// A default could contradict what the pod sets, so setting one amount of a resource drops both of its defaults.
fn add_own_amounts(resources: &mut ResourceRequirements, own: &ResourceRequirements) {
    let is_set =
        |name: &String| own.requests.iter().chain(&own.limits).any(|amounts| amounts.contains_key(name));
    for (amounts, own) in [(&mut resources.requests, &own.requests), (&mut resources.limits, &own.limits)] {
        let amounts = amounts.get_or_insert_default();
        amounts.retain(|name, _| !is_set(name));
        amounts.extend(own.clone().unwrap_or_default());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::keys::Keys;
    use super::super::keys::tests::pod;
    use super::*;

    fn built(keys: &[(&str, &str)], spec: Value) -> Value {
        let sidecar = Keys::of(&pod(keys)).sidecar().unwrap().unwrap();
        json!(build(&json!({"spec": spec}), &sidecar, &Defaults::default()))
    }

    #[test]
    fn resources_suit_the_pod() {
        let requests = json!({"cpu": "10m", "memory": "64Mi"});
        for (keys, app_limits, expected) in [
            (&[][..], json!({}), json!({"requests": requests, "limits": {}})),
            (&[], json!({"memory": "1Gi"}), json!({"requests": requests, "limits": {"memory": "512Mi"}})),
            (
                &[("memory_limit", "32Mi")],
                json!({}),
                json!({"requests": {"cpu": "10m"}, "limits": {"memory": "32Mi"}}),
            ),
            (
                &[("cpu-request", "1")],
                json!({}),
                json!({"requests": {"cpu": "1", "memory": "64Mi"}, "limits": {}}),
            ),
        ] {
            let spec = json!({"containers": [{"resources": {"limits": app_limits}}]});
            assert_eq!(built(keys, spec)["resources"], expected, "{keys:?}");
        }
    }

    #[test]
    fn only_a_container_that_restarts_is_killed_for_an_old_token() {
        for (keys, policy, probe) in [
            (&[][..], "OnFailure", "livenessProbe"),
            (&[("sidecar", "native")], "Never", "livenessProbe"),
            (&[], "Never", "readinessProbe"),
        ] {
            assert!(built(keys, json!({"restartPolicy": policy}))[probe].is_object(), "{keys:?} {policy}");
        }
    }
}
