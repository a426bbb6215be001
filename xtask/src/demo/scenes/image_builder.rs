//! A Job that builds a machine image.

use anyhow::Result;
use async_trait::async_trait;
use harness::Operator;

use super::{Board, Scene, Stage, Suggestion, goal, text, with_kubectl};
use crate::{demo::examples, operators::IMAGE_BUILDER};

const IMAGE: &str = "node-1-34-3";

pub struct Build {
    /// Why no pod can run.
    obstacle: Option<String>,
}

impl Build {
    pub async fn start(stage: &mut Stage) -> Result<Self> {
        stage.run(Operator::new(IMAGE_BUILDER)).await?;
        // The build's image is public, so any node can run it.
        let obstacle = if !stage.is_named {
            stage.obstacle.clone()
        } else if stage.ns.list("Node", "").await?.is_empty() {
            Some("the cluster has no node".to_owned())
        } else {
            None
        };
        Ok(Self { obstacle })
    }
}

#[async_trait(?Send)]
impl Scene for Build {
    async fn apply(&self, stage: &Stage, board: &mut Board) -> Result<()> {
        let objects = examples::load("image-builder-operator/machine-image.yaml", &stage.ns)?;
        board.apply(objects, goal(self.obstacle.as_deref())).await
    }

    async fn result(&self, stage: &Stage) -> Result<Vec<String>> {
        let image = stage.ns.get("MachineImage", IMAGE).await?;
        let job = text(&image, "/status/jobRef/name")?;
        Ok(match &self.obstacle {
            Some(obstacle) => vec![format!("The Job {job} is made, but has not run: {obstacle}.")],
            None => vec![
                format!("The Job {job} ran, and its image has the id {}.", text(&image, "/spec/id")?),
                "In place of Packer, the Job runs a script that only reports an id.".to_owned(),
            ],
        })
    }

    fn suggestions(&self, stage: &Stage) -> [Suggestion; 3] {
        [
            with_kubectl(
                stage,
                "Register an image that was built elsewhere. It is Ready without a build.",
                &[
                    r#"patch machineimage node-1-34-3 --type merge -p '{"spec": {"id": "my-image"}}'"#,
                    "get machineimages",
                ],
            ),
            with_kubectl(
                stage,
                "Ask for a rebuild. The old id stays until a new Job has succeeded.",
                &[
                    "annotate machineimage node-1-34-3 kubernetesupgraded.dimitrikoshkin.com/rebuild=1",
                    "get machineimages,jobs",
                ],
            ),
            with_kubectl(
                stage,
                "Give the image a schedule that makes no sense. Status names the field.",
                &[
                    r#"patch machineimage node-1-34-3 --type merge -p '{"spec": {"rebuildSchedule": "61 * * * *"}}'"#,
                    "describe machineimage node-1-34-3",
                ],
            ),
        ]
    }
}
