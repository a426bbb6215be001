//! Both ends of a tunnel, with an echo server behind it.

use std::net::SocketAddr;

use anyhow::Result;
use async_trait::async_trait;
use black_box::tunnels::{self, ECHO};
use harness::{Operator, eventually, workspace};
use serde_json::json;

use super::{Board, Scene, Stage, Suggestion, goal, text, with_kubectl};
use crate::{demo::examples, operators::ENTANGLE};

/// The inbound Entanglement, and its Service.
const CONSUMER: &str = "orders-db";
const SERVICE_PORT: u16 = 5432;

pub struct Tunnel;

impl Tunnel {
    pub async fn start(stage: &mut Stage) -> Result<Self> {
        if stage.obstacle.is_some() {
            // A named cluster may run the real edgevpn, which must stay off the public DHT.
            stage.run(Operator::new(ENTANGLE).arg("--private-discovery")).await?;
        } else {
            let edgevpn = tunnels::load_edgevpn(stage.node()?).await?;
            stage.install(ENTANGLE, json!({"edgevpn": edgevpn})).await?;
        }
        Ok(Self)
    }
}

#[async_trait(?Send)]
impl Scene for Tunnel {
    async fn apply(&self, stage: &Stage, board: &mut Board) -> Result<()> {
        board.apply_only(workspace::parse_yaml(ECHO)?).await?;
        let mut objects = vec![tunnels::new_token("network").await?];
        objects.extend(examples::load("entangle-operator/publisher.yaml", &stage.ns)?);
        let publisher = &mut examples::find(&mut objects, "Entanglement")?["spec"];
        publisher["host"] = json!(format!("echo.{}.svc", stage.ns.name()));
        publisher["port"] = json!("7");
        objects.extend(examples::load("entangle-operator/inbound.yaml", &stage.ns)?);
        board.apply(objects, goal(stage.obstacle.as_deref())).await
    }

    async fn result(&self, stage: &Stage) -> Result<Vec<String>> {
        let service = stage.ns.get("Service", CONSUMER).await?;
        if let Some(obstacle) = &stage.obstacle {
            return Ok(vec![
                format!("Both ends of a tunnel have their Deployments, and {CONSUMER} has its Service."),
                format!("No bytes were sent through it: {obstacle}."),
            ]);
        }
        let address = SocketAddr::new(text(&service, "/spec/clusterIP")?.parse()?, SERVICE_PORT);
        // The listener drops connections until it has found the publisher.
        let exchange = async || tunnels::echo_a_megabyte(&mut stage.node()?.connect(address)?).await;
        eventually("a megabyte to come back", exchange).await?;
        let program = match tunnels::real_edgevpn() {
            Some(path) => format!("The pods run {}.", path.display()),
            None => "The pods run a stand-in for edgevpn, without its protocol or encryption. \
                EDGEVPN_BINARY can name a real one."
                .to_owned(),
        };
        Ok(vec![
            format!(
                "1 MiB went to the Service {CONSUMER}, through the tunnel to an echo server, and came back."
            ),
            program,
        ])
    }

    fn suggestions(&self, stage: &Stage) -> [Suggestion; 3] {
        [
            with_kubectl(
                stage,
                "Delete the tunnel's Service. It comes back.",
                &["delete service orders-db", "get services --watch"],
            ),
            with_kubectl(
                stage,
                "Move the tunnel to a port that its Service does not lead to. Status names the mistake.",
                &[
                    r#"patch entanglement orders-db --type merge -p '{"spec": {"port": "9999"}}'"#,
                    "describe entanglement orders-db",
                ],
            ),
            with_kubectl(
                stage,
                "Spoil the tunnel's token. Status says what is wrong, and the pods keep the token that they have.",
                &[
                    r#"patch secret network -p '{"stringData": {"network_token": "oops"}}'"#,
                    "get entanglements,pods",
                ],
            ),
        ]
    }
}
