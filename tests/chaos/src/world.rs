//! One run's namespace, simulator, proxies and operator.

use std::any::Any;
use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use fault_proxy::{Proxy, Upstream};
use harness::{Namespace, Operator, RunningOperator, SwiftPods, current_condition};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::backends::Backend;
use crate::rings;
use crate::scenario::Scenario;
use crate::stage::Stage;
use crate::state::{State, exact};
use crate::tap::{self, Party, Tap, Target};

/// Keeps the runs' cluster-scoped objects apart.
const LABEL: &str = "chaos/run";
/// The kinds that hold what cannot be made again, and where in them it is.
const STORES: [(&str, &str); 3] =
    [("Secret", "/data"), ("ConfigMap", "/binaryData"), ("PersistentVolumeClaim", "/spec/volumeName")];

pub struct World {
    pub ns: Namespace,
    pub scenario: Rc<Scenario>,
    pub tap: Arc<Tap>,
    pub operator: Mutex<RunningOperator>,
    /// How long a wait lasts.
    pub patience: Duration,
    /// What is added to the annotations of every object that is applied.
    pub annotations: RefCell<Option<Value>>,
    /// The objects that got them.
    pub annotated: RefCell<Vec<Value>>,
    /// The write that a fault is set for.
    pub awaited_write: RefCell<Option<String>>,
    pub swift_pods: OnceCell<SwiftPods>,
    backend: Option<(Box<dyn Backend>, Proxy)>,
    _api_proxy: Proxy,
}

impl World {
    /// A world with the scenario's given objects, and an operator that `configure` has the last word on.
    pub async fn start(
        stage: &Stage,
        scenario: &Rc<Scenario>,
        configure: impl FnOnce(Operator) -> Operator,
    ) -> Result<Self> {
        let (ns, tap) = (stage.cluster.namespace().await?, Arc::<Tap>::default());
        let proxy = async |party, upstream, name: fn(&_) -> _| {
            let tap = tap.clone();
            Proxy::start(upstream, move |call| tap.clone().handle(party, name(&call), call)).await
        };
        let api_proxy = proxy(Party::Kubernetes, stage.api_server.clone(), tap::name_write).await?;
        let mut backend = None;
        if let Some(simulator) = scenario.backend.map(|start| start()).transpose()? {
            let upstream = Upstream::new(&simulator.url(), None)?;
            let proxy = proxy(Party::Backend, upstream, simulator.write_namer()).await?;
            backend = Some((simulator, proxy));
        }

        let mut operator = Operator::new(scenario.operator).without_crds().through(api_proxy.url());
        operator = operator.env("POD_NAMESPACE", ns.name()).arg(format!("--namespace={}", ns.name()));
        if scenario.subjects.iter().any(|it| name(it).contains("$NS")) {
            operator = operator.arg(format!("--watch-label-selector={LABEL}={}", ns.name()));
        }
        operator = scenario.chart_value.into_iter().fold(operator, Operator::chart_value);
        let operator = configure(scenario.args.iter().fold(operator, |operator, arg| operator.arg(*arg)));
        let operator = Mutex::new(operator.start(&stage.home).await?);
        let world = Self {
            ns,
            scenario: scenario.clone(),
            tap,
            operator,
            patience: stage.patience,
            annotations: RefCell::default(),
            annotated: RefCell::default(),
            awaited_write: RefCell::default(),
            swift_pods: OnceCell::new(),
            backend,
            _api_proxy: api_proxy,
        };
        world.tap.begin("start");
        for object in &world.scenario.given {
            world.apply(object).await?;
        }
        Ok(world)
    }

    /// The simulator, for a step that acts on it.
    pub fn backend<B: Backend>(&self) -> Result<&B> {
        (self.any_backend()? as &dyn Any).downcast_ref().context("the scenario has another backend")
    }

    pub fn any_backend(&self) -> Result<&dyn Backend> {
        Ok(&*self.backend.as_ref().context("the scenario has no backend")?.0)
    }

    /// A scenario's manifest as it is sent: with its placeholders filled, labelled as this run's, and without owners.
    pub fn manifest(&self, template: &Value) -> Result<Value> {
        let mut object = self.fill(template)?;
        object["metadata"]["labels"][LABEL] = self.ns.name().into();
        object["metadata"].as_object_mut().map(|metadata| metadata.remove("ownerReferences"));
        Ok(object)
    }

    /// A manifest's owner references with their UIDs, unless an owner is missing.
    pub async fn owners_of(&self, template: &Value) -> Result<Option<Vec<Value>>> {
        let mut owners = template["metadata"]["ownerReferences"].as_array().cloned().unwrap_or_default();
        for owner in &mut owners {
            let name = owner["name"].as_str().unwrap_or_default();
            let Some(live) = self.ns.try_get(&kind(owner), name).await? else { return Ok(None) };
            owner["uid"] = uid(&live).clone();
        }
        Ok(Some(owners))
    }

    /// Applies a manifest that may hold placeholders.
    pub async fn apply(&self, template: &Value) -> Result<()> {
        let mut object = self.manifest(template)?;
        if let Some(owners) = self.owners_of(template).await?.filter(|owners| !owners.is_empty()) {
            object["metadata"]["ownerReferences"] = owners.into();
        }
        if let Some(annotations) = &*self.annotations.borrow() {
            json_patch::merge(&mut object["metadata"]["annotations"], annotations);
            self.annotated.borrow_mut().push(object.clone());
        }
        self.ns.apply_object(object).await.map(drop)
    }

    pub async fn create(&self) -> Result<()> {
        for subject in &self.scenario.subjects {
            self.apply(subject).await?;
        }
        Ok(())
    }

    pub async fn change(&self, spec: &Value) -> Result<()> {
        let subject = self.fill(&self.scenario.subjects[0])?;
        self.ns.patch(&kind(&subject), name(&subject), json!({"spec": self.fill(spec)?})).await.map(drop)
    }

    /// Asks for the subjects' deletion, the last one first.
    pub async fn delete(&self) -> Result<()> {
        for subject in self.live_subjects().await?.iter().rev() {
            let (kind, name) = (kind(subject), name(subject));
            match self.ns.delete(&kind, name).await {
                Err(_) if self.ns.try_get(&kind, name).await?.is_none() => {}
                result => result?,
            }
        }
        Ok(())
    }

    /// Sends a merge patch of metadata to each subject that exists, and returns those.
    pub async fn patch_subjects(&self, metadata: Value) -> Result<Vec<Value>> {
        let mut patched = Vec::new();
        for subject in &self.scenario.subjects {
            let subject = self.fill(subject)?;
            let (kind, name) = (kind(&subject), name(&subject));
            match self.ns.patch(&kind, name, json!({"metadata": metadata})).await {
                Err(_) if self.ns.try_get(&kind, name).await?.is_none() => {}
                result => patched.push(result?),
            }
        }
        Ok(patched)
    }

    /// The first subject, as stored.
    pub async fn subject(&self) -> Result<Value> {
        let subject = self.fill(&self.scenario.subjects[0])?;
        self.ns.get(&kind(&subject), name(&subject)).await
    }

    pub async fn live_subjects(&self) -> Result<Vec<Value>> {
        let mut live = Vec::new();
        for subject in &self.scenario.subjects {
            let subject = self.fill(subject)?;
            live.extend(self.ns.try_get(&kind(&subject), name(&subject)).await?);
        }
        Ok(live)
    }

    pub async fn has_reason(&self, reason: &str) -> Result<bool> {
        Ok(current_condition(&self.subject().await?, "Ready").is_some_and(|it| it["reason"] == reason))
    }

    /// The backend's items, and the objects of every kind that the scenario or the operator has written.
    pub async fn state(&self) -> Result<State> {
        let mut items = self.backend_items();
        for (path, mut object) in self.objects().await? {
            // The status of a built-in kind is Kubernetes' own, and moves in its own time.
            if !is_custom(&object) {
                object["status"].take();
            }
            rings::unpack_all(&mut object)?;
            items.push((path, object));
        }
        Ok(self.picture(items, self.tap.history()).without(&self.scenario.ignored))
    }

    /// What a user could lose: all that the backend holds and has done, and the keys, rings and volumes that
    /// outlive the subjects. Unlike a state, it can be compared only within one run.
    pub async fn holdings(&self) -> Result<State> {
        let mut stored = Vec::new();
        for (kind, content) in STORES {
            for object in self.ns.backup(&[kind], "").await? {
                let path = format!("{}s/{}", kind.to_lowercase(), name(&object));
                if self.scenario.left.iter().any(|part| path.contains(part)) {
                    stored.push((path, exact(&json!(object.pointer(content)))));
                }
            }
        }
        Ok(self.picture([self.backend_items(), stored].concat(), Vec::new()))
    }

    /// The objects of every kind that the scenario or the operator has written, by paths such as `services/web`.
    pub async fn objects(&self) -> Result<Vec<(String, Value)>> {
        let mut objects = Vec::new();
        for collection in self.collections().await? {
            let plural = Target::of(&collection).plural;
            objects.extend(
                self.list(&collection).await?.into_iter().map(|it| (format!("{plural}/{}", name(&it)), it)),
            );
        }
        Ok(objects)
    }

    pub async fn custom_objects(&self) -> Result<Vec<Value>> {
        Ok(self.objects().await?.into_iter().map(|(_, object)| object).filter(is_custom).collect())
    }

    pub fn backend_items(&self) -> Vec<(String, Value)> {
        self.backend.iter().flat_map(|(backend, _)| backend.items()).collect()
    }

    /// Removes what would cost the control plane time for the rest of the sweep. Deleting the namespace would
    /// cost more than the run did.
    pub async fn clear(&self) -> Result<()> {
        self.operator.lock().await.kill();
        self.ns.erase(&self.custom_objects().await?).await?;
        for claim in self.ns.list("PersistentVolumeClaim", "").await? {
            self.ns.delete("PersistentVolumeClaim", name(&claim)).await?;
        }
        Ok(())
    }

    async fn collections(&self) -> Result<BTreeSet<String>> {
        let mut collections = self.tap.collections();
        for object in self.scenario.given.iter().chain(&self.scenario.subjects) {
            collections.insert(self.ns.collection_of(object).await?);
        }
        Ok(collections)
    }

    async fn list(&self, collection: &str) -> Result<Vec<Value>> {
        let is_own = collection.contains(self.ns.name());
        let selector = if is_own { String::new() } else { format!("{LABEL}={}", self.ns.name()) };
        self.ns.list_at(collection, &selector).await
    }

    fn picture(&self, items: Vec<(String, Value)>, mut history: Vec<String>) -> State {
        history.extend(self.backend.iter().flat_map(|(backend, _)| backend.history()));
        State::new(items, &history, self.placeholders())
    }

    fn placeholders(&self) -> Vec<(String, String)> {
        let backend = self.backend.iter().map(|(_, proxy)| (proxy.url().to_owned(), "$BACKEND".to_owned()));
        backend.chain([(self.ns.name().to_owned(), "$NS".to_owned())]).collect()
    }

    pub fn fill(&self, template: &Value) -> Result<Value> {
        let fill = |text: String, (own, placeholder): &(String, String)| text.replace(placeholder, own);
        Ok(serde_json::from_str(&self.placeholders().iter().fold(template.to_string(), fill))?)
    }
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

pub fn uid(object: &Value) -> &Value {
    &object["metadata"]["uid"]
}

/// For an item of a list. Those of a built-in kind do not say what they are.
pub fn is_custom(item: &Value) -> bool {
    item["apiVersion"].is_string()
}

/// With its group, since two projects may use one name.
pub fn kind(object: &Value) -> String {
    let kind = object["kind"].as_str().unwrap_or_default();
    let group = object["apiVersion"].as_str().and_then(|it| it.split_once('/'));
    group.map_or_else(|| kind.to_owned(), |(group, _)| format!("{kind}.{group}"))
}
