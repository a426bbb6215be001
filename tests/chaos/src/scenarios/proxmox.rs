//! proxmox-operator. Its kinds are cluster-scoped, so their names hold `$NS`.

use serde_json::json;

use crate::backends::Proxmox;
use crate::scenario::{Crowd, Scenario};

const TOKEN: &str = "
apiVersion: v1
kind: Secret
metadata: {name: token}
stringData: {secret: 00000000-0000-4000-8000-000000000000}
";

pub(super) const CONNECTION: &str = "
apiVersion: proxmox.alperen.cloud/v1alpha1
kind: ProxmoxConnection
metadata: {name: $NS}
spec:
  endpoint: $BACKEND
  tokenID: demo@pve!operator
  secretFrom: {name: token, namespace: $NS, key: secret}
";

const CLONE: &str = "
apiVersion: proxmox.alperen.cloud/v1alpha1
kind: Container
metadata: {name: $NS}
spec:
  connectionRef: {name: $NS}
  name: shell
  nodeName: pve1
  template: {name: debian-template, cores: 2, memory: 1024, disk: [{storage: local-lvm, size: 8}]}
";

const FROM_IMAGE: &str = "
apiVersion: proxmox.alperen.cloud/v1alpha1
kind: Container
metadata: {name: $NS}
spec:
  connectionRef: {name: $NS}
  name: nginx
  nodeName: pve2
  template: {image: {reference: 'nginx:1', storage: local}, disk: [{storage: local-lvm, size: 2}]}
";

const HUNG_CONNECTION: &str = "
apiVersion: proxmox.alperen.cloud/v1alpha1
kind: ProxmoxConnection
metadata: {name: $NS-hung}
spec:
  endpoint: $HUNG
  tokenID: demo@pve!operator
  secretFrom: {name: token, namespace: $NS, key: secret}
";

pub fn all() -> Vec<Scenario> {
    vec![
        base("proxmoxconnection")
            .create(CONNECTION)
            .change("inline", json!({"secretFrom": null, "secret": proxmox_sim::TOKEN_SECRET}))
            .mistake(json!({"tokenID": "nobody@pve!none"}), "ProxmoxConnectionError"),
        guest("container")
            .create(CLONE)
            .beside(crowd())
            .change(
                "resize",
                json!({"template": {"cores": 4, "disk": [{"storage": "local-lvm", "size": 9}]}}),
            )
            .reversible([json!({"template": {"cores": 1}}), json!({"template": {"cores": 3}})])
            .reversible([json!({"template": {"memory": 256}})])
            .mistake(json!({"connectionRef": {"name": "missing"}}), "ConnectionNotFound"),
        guest("container-oci")
            .create(FROM_IMAGE)
            .change("replace", json!({"template": {"image": {"reference": "nginx:2"}}}))
            .irreversible()
            .leaving(":vztmpl/"),
    ]
}

fn crowd() -> Crowd {
    let each = CLONE.replace("metadata: {name: $NS}", "metadata: {name: $NS-$INDEX}");
    let each = each.replace("{name: $NS}", "{name: $NS-hung}").replace("shell", "shell-$INDEX");
    Crowd { shared: HUNG_CONNECTION, each, reason: "ProxmoxUnreachable" }
}

pub(super) fn base(name: &'static str) -> Scenario {
    let scenario = Scenario::new(name, "proxmox-operator").backend(|| Proxmox::start(|_| {}));
    scenario.arg("--enable-task-logs").given(TOKEN).secret(proxmox_sim::TOKEN_SECRET)
}

/// For a kind that stands for a guest.
pub(super) fn guest(name: &'static str) -> Scenario {
    base(name)
        .given(CONNECTION)
        .ignoring(".uptime")
        .ignoring(".IPAddress")
        .namesake_stalls("GuestNotOwned")
        .restored_as("GuestNotOwned")
}
