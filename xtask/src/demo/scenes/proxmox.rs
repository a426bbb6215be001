//! Two containers in a simulated Proxmox VE.

use anyhow::{Result, ensure};
use async_trait::async_trait;
use harness::Operator;
use proxmox_sim::{Options, Simulator, TOKEN_ID, TOKEN_SECRET};
use serde_json::json;

use super::{Board, Goal, Scene, Stage, Suggestion, with_kubectl};
use crate::{demo::examples, operators::PROXMOX};

const GUESTS: [&str; 2] = ["shell", "nginx"];

pub struct Guests {
    pve: Simulator,
}

impl Guests {
    pub async fn start(stage: &mut Stage) -> Result<Self> {
        // Its kinds have no namespace, and a named cluster may hold objects that stand for real guests.
        let only_ours = format!("--watch-label-selector={}={}", examples::LABEL, stage.ns.name());
        stage.run(Operator::new(PROXMOX).arg(only_ours).arg("--poll-interval=2s")).await?;
        Ok(Self { pve: Simulator::start(Options::default())? })
    }

    /// The command that stops the first guest behind the operator's back.
    fn stop_by_hand(&self) -> Option<String> {
        let guest = self.pve.guests_named(GUESTS[0]).pop()?;
        let url = format!("{}/nodes/{}/lxc/{}/status/stop", self.pve.url(), guest.node, guest.vmid);
        Some(format!(
            "curl --insecure -X POST -H 'Authorization: PVEAPIToken={TOKEN_ID}={TOKEN_SECRET}' {url}"
        ))
    }
}

#[async_trait(?Send)]
impl Scene for Guests {
    async fn apply(&self, stage: &Stage, board: &mut Board) -> Result<()> {
        let mut objects = examples::load("proxmox-operator/connection.yaml", &stage.ns)?;
        examples::find(&mut objects, "ProxmoxConnection")?["spec"]["endpoint"] = json!(self.pve.url());
        objects.extend(examples::load("proxmox-operator/containers.yaml", &stage.ns)?);
        board.apply(objects, Goal::Ready).await
    }

    async fn result(&self, _: &Stage) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        for name in GUESTS {
            let guests = self.pve.guests_named(name);
            ensure!(guests.len() == 1 && guests[0].running(), "Proxmox does not run one guest named {name}");
            lines.push(format!(
                "The container {name} runs on {} as guest {}.",
                guests[0].node, guests[0].vmid
            ));
        }
        lines.push(format!("Proxmox VE is a simulator, at {}.", self.pve.url()));
        Ok(lines)
    }

    fn suggestions(&self, stage: &Stage) -> [Suggestion; 3] {
        let events = "kubectl events --for container/shell --watch".to_owned();
        [
            Suggestion {
                text: "Stop a guest by hand. Within about ten seconds the operator starts it again.",
                commands: self.stop_by_hand().into_iter().chain([events]).collect(),
            },
            with_kubectl(
                stage,
                "Give a running guest more memory.",
                &[
                    r#"patch container shell --type merge -p '{"spec": {"template": {"memory": 2048}}}'"#,
                    "get containers",
                ],
            ),
            with_kubectl(
                stage,
                "Spoil the API token. The connection says what is wrong, and the guests keep running.",
                &[
                    r#"patch secret proxmox-token -p '{"stringData": {"secret": "wrong"}}'"#,
                    "describe proxmoxconnection pve",
                ],
            ),
        ]
    }
}
