//! The manifests in `deploy/examples`, fitted to this run of the demo.

use std::fs;

use anyhow::{Context, Result, ensure};
use harness::workspace;
use serde_json::{Value, json};

use crate::operators;

/// Carries the namespace's name on every example, so that an operator can be kept to them.
pub const LABEL: &str = "app.kubernetes.io/instance";

/// The simulators that the examples need, on free ports so that any number of demos can run.
#[derive(Default)]
pub struct Simulators {
    proxmox: Option<proxmox_sim::Simulator>,
    cloudstack: Option<cloudstack_sim::Simulator>,
}

impl Simulators {
    pub fn start(names: &[&str]) -> Result<Self> {
        let mut this = Self::default();
        if names.contains(&operators::PROXMOX) {
            let simulator =
                this.proxmox.insert(proxmox_sim::Simulator::start(proxmox_sim::Options::default())?);
            println!("Simulated Proxmox VE: {}", simulator.url());
        }
        if names.contains(&operators::CLOUDSTACK) {
            let simulator = this.cloudstack.insert(cloudstack_sim::Simulator::start()?);
            println!("Simulated CloudStack: {}", simulator.url());
        }
        Ok(this)
    }

    pub fn cks_members(&self) -> usize {
        self.cloudstack.iter().flat_map(|cloud| cloud.entries()).map(|entry| entry.members.len()).sum()
    }

    /// Replaces the fixed addresses that the examples name with the real ones.
    fn redirect(&self, mut yaml: String) -> String {
        if let Some(simulator) = &self.proxmox {
            yaml = yaml.replace("127.0.0.1:18006", &simulator.address().to_string());
        }
        if let Some(simulator) = &self.cloudstack {
            yaml = yaml.replace("http://127.0.0.1:18080/client/api", simulator.url());
        }
        yaml
    }
}

/// An operator's example objects, in the order of their files' names.
pub fn load(operator: &str, simulators: &Simulators, namespace: &str) -> Result<Vec<Value>> {
    let dir = workspace::root().join("deploy/examples").join(operator);
    let mut objects = Vec::new();
    for file in workspace::yaml_files(&dir)? {
        let yaml = simulators.redirect(fs::read_to_string(&file)?);
        objects
            .extend(workspace::parse_yaml(&yaml).with_context(|| format!("cannot read {}", file.display()))?);
    }
    ensure!(!objects.is_empty(), "{} has no example", dir.display());
    for object in &mut objects {
        move_references(object, namespace);
        object["metadata"]["labels"][LABEL] = json!(namespace);
    }
    Ok(objects)
}

/// All examples land in one namespace, so their references to one another must follow.
fn move_references(value: &mut Value, namespace: &str) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| move_references(item, namespace)),
        Value::Object(fields) => {
            for (name, field) in fields {
                if name == "namespace" && field.is_string() {
                    *field = json!(namespace);
                }
                move_references(field, namespace);
            }
        }
        _ => {}
    }
}
