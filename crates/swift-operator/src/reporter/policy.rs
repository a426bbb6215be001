//! Measures whether a storage pod's NetworkPolicy is enforced, by connecting to a port that it closes to the operator.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use tokio::net::TcpStream;

use super::report::address;

const OBJECT_PORT: u16 = 6200;
/// Most network plugins drop what they do not admit, so an attempt lasts this long.
const PATIENCE: Duration = Duration::from_secs(2);
const VALID_FOR: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct PolicyProbe {
    /// By the pod's UID, when an attempt failed. One that works is quick, and is made on every pass.
    blocked: Mutex<HashMap<String, Instant>>,
}

impl PolicyProbe {
    /// Whether the operator can connect to the object server of a ready pod.
    pub async fn is_open(&self, pod: Option<&Pod>) -> bool {
        let Some(ip) = pod.and_then(address) else { return false };
        let uid = pod.and_then(ResourceExt::uid).unwrap_or_default();
        if self.was_blocked(&uid) {
            return false;
        }
        let attempt = tokio::time::timeout(PATIENCE, TcpStream::connect((ip, OBJECT_PORT))).await;
        if attempt.is_err()
            && let Ok(mut blocked) = self.blocked.lock()
        {
            blocked.insert(uid, Instant::now());
        }
        matches!(attempt, Ok(Ok(_)))
    }

    fn was_blocked(&self, uid: &str) -> bool {
        self.blocked.lock().is_ok_and(|mut blocked| {
            blocked.retain(|_, since| since.elapsed() < VALID_FOR);
            blocked.contains_key(uid)
        })
    }
}
