//! An operator that keeps a ConfigMap for each `Greeting`.

use std::process::ExitCode;

use anyhow::Result;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ObjectMeta;
use kube::{CustomResource, ResourceExt};
use reconcile_core::{Controller, Operator, Outcome, Pass, Reconciler, async_trait, crd};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Someone to greet.
#[derive(CustomResource, Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[kube(group = "example.com", version = "v1", kind = "Greeting", namespaced)]
struct GreetingSpec {
    /// Whom the greeting is for.
    name: String,
}

#[derive(clap::Args)]
struct Settings {
    /// The word to greet with.
    #[arg(long, default_value = "Hello")]
    salutation: String,
}

#[async_trait]
impl Reconciler for Settings {
    type Object = Greeting;

    async fn reconcile(&self, pass: &mut Pass<Greeting>) -> Result<Outcome> {
        let greeting = pass.object();
        if greeting.spec.name.is_empty() {
            return Ok(Outcome::stalled("InvalidSpec", "spec.name is empty; say whom to greet"));
        }
        let text = format!("{}, {}!", self.salutation, greeting.spec.name);
        let child = ConfigMap {
            metadata: ObjectMeta { name: Some(greeting.name_any()), ..Default::default() },
            data: Some([("text".to_owned(), text)].into()),
            ..Default::default()
        };
        pass.apply(child).await?;
        Ok(Outcome::ready("Greeted", "The ConfigMap is up to date"))
    }
}

fn main() -> ExitCode {
    Operator::<Settings>::new("greeting-operator", "1.0.0")
        .crds(|_| Ok(vec![crd::<Greeting>()?]))
        .run(|settings| Ok(vec![Controller::new(settings)]))
}
