//! An operator for the `runtime` suite. It asks the test's backend how each pass is to end.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::ObjectMeta;
use kube::{CustomResource, ResourceExt};
use reconcile_core::http::{Client, Trust};
use reconcile_core::{Controller, Operator, Outcome, Pass, Reconciler, async_trait, crd, parse_duration};
use reqwest::{Method, Url};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const SECOND_FINALIZER: &str = "example.com/second";

/// Does as the backend says.
#[derive(CustomResource, Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[kube(group = "example.com", version = "v1", kind = "Puppet", namespaced, status = "PuppetStatus")]
struct PuppetSpec {
    /// A Secret to wait for.
    secret: Option<String>,
    /// A topic of the poll to subscribe to.
    topic: Option<String>,
    /// Stored in `status.intent` before the backend is called.
    intent: Option<String>,
    /// A ConfigMap to apply.
    child: Option<String>,
    /// Another backend to ask.
    backend: Option<String>,
    /// The value of the label `team` on the Puppets to count in `status.teammates`.
    team: Option<String>,
    /// The same for ConfigMaps, and `status.notes`.
    notes: Option<String>,
    /// How many ConfigMaps to list and apply.
    members: Option<u16>,
    /// An Extra to read.
    extra: Option<String>,
    /// A ConfigMap to own with others.
    shares: Option<String>,
    /// The CRD admits numbers that cannot be decoded.
    #[schemars(with = "Option<i64>")]
    size: Option<u8>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
struct PuppetStatus {
    intent: Option<String>,
    answer: Option<String>,
    teammates: Option<String>,
    notes: Option<i64>,
}

/// A kind that the operator can do without.
#[derive(CustomResource, Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[kube(group = "example.com", version = "v1", kind = "Extra", namespaced)]
struct ExtraSpec {}

#[derive(clap::Args)]
struct Settings {
    #[arg(long)]
    backend: Option<Url>,
    /// Print the CRD of Extra too.
    #[arg(long, global = true)]
    extra: bool,
    /// The deadline of a pass.
    #[arg(long, default_value = "2m", value_parser = parse_duration)]
    deadline: Duration,
    /// The concurrency of Puppets alone.
    #[arg(long)]
    puppet_concurrency: Option<usize>,
    /// Add a second finalizer.
    #[arg(long)]
    two_finalizers: bool,
}

struct Puppets {
    backend: Url,
    http: Client,
}

impl Puppets {
    async fn ask(&self, backend: &Url, operation: &str, name: &str) -> Result<String> {
        let url = backend.join(&format!("{operation}/{name}?key=hunter2"))?;
        let reply = self.http.send(operation, self.http.request(Method::GET, url)).await?;
        Ok(if reply.status.is_success() { reply.excerpt() } else { reply.status.to_string() })
    }

    async fn obey(&self, operation: &str, pass: &mut Pass<Puppet>) -> Result<Outcome> {
        let name = pass.object().name_any();
        let backend = pass.object().spec.backend.as_deref().map_or(Ok(self.backend.clone()), Url::parse)?;
        let Some(answer) =
            pass.act(format!("{operation} {name}"), self.ask(&backend, operation, &name)).await?
        else {
            return Ok(Outcome::ready("Obeyed", "Nothing was asked"));
        };
        pass.object_mut().status.get_or_insert_default().answer = Some(answer.clone());
        Ok(match answer.as_str() {
            "ready" => Outcome::ready("Obeyed", "All is well"),
            "wait" => Outcome::waiting("Waiting", "Told to wait"),
            "stall" => Outcome::stalled("Stuck", "Told to stall"),
            "fail-for-long" => {
                Outcome::failed("Failed", "Told to fail").recheck_after(Duration::from_secs(3600))
            }
            "warn" => {
                pass.warn("Warned", "Told to warn");
                Outcome::ready("Obeyed", "All is well")
            }
            "blip" => Outcome::failed("Blip", "One look failed").keep_ready_for(Duration::from_secs(5)),
            "release" => {
                pass.release_finalizer(SECOND_FINALIZER).await?;
                Outcome::waiting("HalfDone", "One finalizer is left")
            }
            "hang" => std::future::pending().await,
            "block" => {
                std::thread::sleep(Duration::from_secs(15));
                Outcome::ready("Obeyed", "All is well")
            }
            "panic" => panic!("told to panic"),
            "annotate" => {
                pass.object_mut().annotations_mut().insert("example.com/seen".into(), "yes".into());
                bail!("Failed after an edit")
            }
            other => bail!("The backend said {other}"),
        })
    }
}

async fn read_others(pass: &mut Pass<Puppet>) -> Result<()> {
    let PuppetSpec { team, notes, members, extra, shares, .. } = pass.object().spec.clone();
    if let Some(team) = team {
        let readable = pass.list::<Puppet>("team", &team).await?.len();
        let counts = format!("{readable} and {} unreadable", pass.unreadable::<Puppet>().len());
        pass.object_mut().status.get_or_insert_default().teammates = Some(counts);
    }
    if let Some(team) = notes {
        let count = pass.list::<ConfigMap>("team", &team).await?.len();
        pass.object_mut().status.get_or_insert_default().notes = Some(count.try_into()?);
    }
    if let Some(count) = members {
        let set = pass.object().name_any();
        pass.list::<ConfigMap>("set", &set).await?;
        for index in 0..count {
            let mut member = ConfigMap::default();
            member.metadata.name = Some(format!("{set}-{index}"));
            member.labels_mut().insert("set".into(), set.clone());
            member.data = Some([("index".into(), index.to_string())].into());
            pass.apply(member).await?;
        }
    }
    if let Some(name) = extra {
        pass.get_any_version("example.com", "Extra", &name).await?;
    }
    if let Some(name) = shares
        && let Some(shared) = pass.get::<ConfigMap>(&name).await?
    {
        pass.add_owner(&shared).await?;
    }
    Ok(())
}

#[async_trait]
impl Reconciler for Puppets {
    type Object = Puppet;

    async fn reconcile(&self, pass: &mut Pass<Puppet>) -> Result<Outcome> {
        let PuppetSpec { secret, topic, intent, child, .. } = pass.object().spec.clone();
        if let Some(topic) = topic {
            pass.subscribe(&topic);
        }
        if let Some(name) = secret {
            pass.get::<Secret>(&name).await?.ok_or(Outcome::waiting("SecretNotFound", name))?;
            pass.set_condition("SecretFound", true, "Found", "The Secret exists");
        }
        read_others(pass).await?;
        if child.is_some() {
            let metadata = ObjectMeta { name: child, ..Default::default() };
            pass.apply(ConfigMap { metadata, ..Default::default() }).await?;
        }
        if intent.is_some() {
            pass.object_mut().status.get_or_insert_default().intent = intent;
            pass.checkpoint().await?;
        }
        self.obey("reconcile", pass).await
    }

    async fn cleanup(&self, pass: &mut Pass<Puppet>) -> Result<Outcome> {
        if let [field, ..] = pass.unreadable_fields() {
            pass.warn("Unreadable", field.clone());
        }
        self.obey("cleanup", pass).await
    }

    async fn poll(&self) -> Vec<String> {
        self.ask(&self.backend, "poll", "all").await.into_iter().collect()
    }
}

struct Extras;

#[async_trait]
impl Reconciler for Extras {
    type Object = Extra;

    async fn reconcile(&self, _pass: &mut Pass<Extra>) -> Result<Outcome> {
        Ok(Outcome::ready("Seen", "The optional kind is served"))
    }
}

fn main() -> ExitCode {
    Operator::<Settings>::new("puppet", "1.0.0")
        .crds(|settings| {
            Ok(if settings.extra { vec![crd::<Puppet>()?, crd::<Extra>()?] } else { vec![crd::<Puppet>()?] })
        })
        .run(|settings| {
            let backend = settings.backend.context("--backend is missing")?;
            let puppets = Controller::new(Puppets { backend, http: Client::new("stage", &Trust::Anything)? });
            let puppets = puppets.finalizer("example.com/puppet").poll_every(Duration::from_millis(200));
            let mut puppets = puppets.conditions(&["SecretFound"]).deadline(settings.deadline);
            if let Some(passes) = settings.puppet_concurrency {
                puppets = puppets.concurrency(passes);
            }
            if settings.two_finalizers {
                puppets = puppets.finalizer(SECOND_FINALIZER);
            }
            Ok(vec![puppets, Controller::new(Extras).optional()])
        })
}
