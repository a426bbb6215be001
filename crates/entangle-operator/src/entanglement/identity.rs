//! A publisher's lasting identities, in a Secret.
//!
//! From edgevpn v0.35 a name belongs to the identity that announced it until that has been silent for eight minutes.
//! Each port has its own, since a peer serves one.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{EnvVar, KeyToPath, Secret, SecretVolumeSource, Volume, VolumeMount};
use kube::api::ObjectMeta;
use reconcile_core::digest;

use super::tunnel::Tunnel;
use crate::edgevpn::identity;
use crate::workload::{env, pod};

const FOLDER: &str = "/etc/entangle/identity";
const VOLUME: &str = "identity";

pub struct Identities {
    /// By key of the Secret. A port that has left the spec stays here, so that it can come back as it was.
    files: BTreeMap<String, ByteString>,
    /// In the order of the tunnel's ports.
    pub peer_ids: Vec<String>,
}

impl Identities {
    /// Those in the Secret, and a new one for each port that has none.
    pub fn complete(tunnel: &Tunnel, stored: Option<Secret>) -> Result<Self> {
        let mut files = stored.and_then(|secret| secret.data).unwrap_or_default();
        let mut peer_ids = Vec::new();
        for index in 0..tunnel.ports.len() {
            let file = files.entry(key(tunnel, index)).or_default();
            if identity::peer_id(&file.0).is_none() {
                file.0 = identity::generate()?;
            }
            peer_ids.extend(identity::peer_id(&file.0));
        }
        Ok(Self { files, peer_ids })
    }

    pub fn secret(&self, tunnel: &Tunnel) -> Secret {
        Secret {
            metadata: ObjectMeta { name: Some(secret_name(tunnel)), ..Default::default() },
            data: Some(self.files.clone()),
            ..Default::default()
        }
    }
}

pub fn secret_name(tunnel: &Tunnel) -> String {
    format!("{}-edgevpn-identity", tunnel.name)
}

/// Has a folder for each port.
pub fn volume(tunnel: &Tunnel) -> Volume {
    let file = |index| KeyToPath {
        key: key(tunnel, index),
        path: format!("{index}/{}", identity::FILE),
        mode: None,
    };
    let secret = SecretVolumeSource {
        secret_name: Some(secret_name(tunnel)),
        items: Some((0..tunnel.ports.len()).map(file).collect()),
        ..Default::default()
    };
    Volume { name: VOLUME.to_owned(), secret: Some(secret), ..Default::default() }
}

pub fn mount() -> VolumeMount {
    pod::read_only_mount(VOLUME, FOLDER)
}

/// They lead edgevpn to the key of the port at `index`.
pub fn variables(index: usize) -> [EnvVar; 2] {
    identity::variables(&format!("{FOLDER}/{index}")).map(|(name, value)| env::literal(name, value))
}

/// An identity follows its name, wherever the list has that, since the network ties the two together.
fn key(tunnel: &Tunnel, index: usize) -> String {
    format!("{}-{}", identity::FILE, digest(&tunnel.ports[index].name))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::super::tunnel::tests::entanglement;
    use super::*;

    #[test]
    fn a_name_keeps_its_identity_through_edits() {
        let mut stored = None;
        let mut peer_ids = |fields: Value| {
            let tunnel = Tunnel::validate(&entanglement("a", fields)).unwrap();
            let identities = Identities::complete(&tunnel, stored.take()).unwrap();
            stored = Some(identities.secret(&tunnel));
            identities.peer_ids
        };
        let both = peer_ids(json!({"additionalPorts": [{"serviceUUID": "web", "port": "80"}]}));
        assert_ne!(both[0], both[1]);
        assert_eq!(peer_ids(json!({"port": "1"})), both[..1]);
        assert_eq!(peer_ids(json!({"serviceUUID": "web"})), both[1..]);
    }
}
