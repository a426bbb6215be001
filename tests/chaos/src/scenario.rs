//! How a kind's lifecycle is described.
//!
//! In manifests and patches, `$NS` stands for the run's namespace and `$BACKEND` for the simulator's address, as in
//! `http://127.0.0.1:41234`. The name of a cluster-scoped object must contain `$NS`. An owner reference is
//! written without its UID.

use std::rc::Rc;

use anyhow::Result;
use futures::future::LocalBoxFuture;
use harness::{current_condition, workspace};
use serde_json::Value;

use crate::backends::Backend;
use crate::world::World;

/// A lifecycle. It starts with [`create`](Self::create), and the runner ends it by deleting what that made.
#[derive(Default)]
pub struct Scenario {
    pub name: &'static str,
    pub operator: &'static str,
    pub args: Vec<&'static str>,
    pub backend: Option<StartBackend>,
    pub has_empty_replies: bool,
    pub has_racing_reports: bool,
    pub sampled: Option<usize>,
    pub chart_value: Option<&'static str>,
    pub foreign_crds: String,
    pub given: Vec<Value>,
    pub subjects: Vec<Value>,
    pub steps: Vec<Step>,
    pub meanwhile: Option<Hook<()>>,
    pub ignored: Vec<&'static str>,
    pub remembered: Vec<&'static str>,
    pub left: Vec<&'static str>,
    pub secrets: Vec<&'static str>,
    pub choices: Vec<Vec<Value>>,
    pub mistakes: Vec<(Value, &'static str)>,
    pub namesake_reason: Option<&'static str>,
    pub namesake_inherits: bool,
    pub namesake_spares: &'static str,
    pub of_child: Option<&'static str>,
    pub strands_child: bool,
    pub restored_reason: Option<&'static str>,
    pub discards: Vec<Value>,
    pub crowd: Option<Crowd>,
}

/// Objects on a second backend, `$HUNG`, which accepts calls and never answers.
pub struct Crowd {
    /// Such as their connection.
    pub shared: &'static str,
    /// What one of them consists of. `$INDEX` stands for its number.
    pub each: String,
    /// The reason of the warning that each must get.
    pub reason: &'static str,
}

pub struct Step {
    pub name: &'static str,
    pub action: Hook<()>,
    pub until: Hook<bool>,
    /// The merge patch of the first subject's spec, if the step is an edit.
    pub edit: Option<Value>,
    pub is_deferred: bool,
    pub is_irreversible: bool,
    pub meets_tools: bool,
    /// A part of the paths of what a deletion in this step must keep.
    pub protected: Option<&'static str>,
}

impl Step {
    fn new(name: &'static str, action: Hook<()>, until: Hook<bool>) -> Self {
        Self {
            name,
            action,
            until,
            edit: None,
            is_deferred: false,
            is_irreversible: false,
            meets_tools: false,
            protected: None,
        }
    }
}

pub type StartBackend = fn() -> Result<Box<dyn Backend>>;
pub type Hook<T> = Rc<dyn for<'a> Fn(&'a World) -> LocalBoxFuture<'a, Result<T>>>;

impl Scenario {
    /// `name` begins the names of its runs. `operator` is a binary.
    pub fn new(name: &'static str, operator: &'static str) -> Self {
        Self { name, operator, ..Self::default() }
    }

    /// Adds a flag for the operator.
    pub fn arg(mut self, arg: &'static str) -> Self {
        self.args.push(arg);
        self
    }

    /// Gives each run a simulator.
    pub fn backend(self, start: StartBackend) -> Self {
        Self { backend: Some(start), ..self }
    }

    /// Says that the backend answers in headers, so that there is no body to cut short.
    pub fn with_empty_replies(self) -> Self {
        Self { has_empty_replies: true, ..self }
    }

    /// Says that objects report on each other's progress, so that timing decides how often each is written. Faults
    /// then meet only the first write of each sort to a status in a step, and no event.
    pub fn with_racing_reports(self) -> Self {
        Self { has_racing_reports: true, ..self }
    }

    /// Gives the sample fewer runs of a lifecycle that is long.
    pub fn sampling(self, runs: usize) -> Self {
        Self { sampled: Some(runs), ..self }
    }

    /// Takes the rights, CRDs and policies that the chart renders with this value, on a control plane of their own.
    pub fn chart_value(self, value: &'static str) -> Self {
        Self { chart_value: Some(value), ..self }
    }

    /// Stands in for another project's CRDs.
    pub fn with_crds(self, foreign_crds: &str) -> Self {
        Self { foreign_crds: foreign_crds.to_owned(), ..self }
    }

    /// Objects that exist from the start, and must be the same at the end.
    pub fn given(mut self, yaml: &str) -> Self {
        self.given.extend(parse(yaml));
        self
    }

    /// The first step. It makes the subjects, which the operator reconciles, and lasts until all are `Ready`.
    pub fn create(mut self, yaml: &str) -> Self {
        self.subjects = parse(yaml);
        let until = hook(async |world: &World| {
            let is_ready =
                |it: &Value| current_condition(it, "Ready").is_some_and(|it| it["status"] == "True");
            Ok(world.live_subjects().await?.iter().all(is_ready))
        });
        self.steps.push(Step::new("create", hook(World::create), until));
        self.meeting_tools()
    }

    /// A step that sends a merge patch to the first subject's spec.
    pub fn change(self, name: &'static str, spec: Value) -> Self {
        let edit = Some(spec.clone());
        let mut this = self.step(name, async move |world: &World| world.change(&spec).await);
        this.last_step().edit = edit;
        this
    }

    /// A step that does anything. Like every step, it ends as the one before does unless told otherwise.
    pub fn step(mut self, name: &'static str, action: impl AsyncFn(&World) -> Result<()> + 'static) -> Self {
        let until = self.last_step().until.clone();
        self.steps.push(Step::new(name, hook(action), until));
        self
    }

    /// Ends the last step when the first subject's `Ready` has this reason.
    pub fn until_reason(self, reason: &'static str) -> Self {
        self.until(async move |world: &World| world.has_reason(reason).await)
    }

    /// Ends the last step when `check` holds. After that, nothing but the operator may change the outcome.
    pub fn until(mut self, check: impl AsyncFn(&World) -> Result<bool> + 'static) -> Self {
        self.last_step().until = hook(check);
        self
    }

    /// Says that the last step calls for nothing at once, so that a dry run of it may have nothing to list.
    pub fn deferred(mut self) -> Self {
        self.last_step().is_deferred = true;
        self
    }

    /// Says that reverting the last step and repeating it need not end where it did.
    pub fn irreversible(mut self) -> Self {
        self.last_step().is_irreversible = true;
        self
    }

    /// Says that a deletion in the last step must keep the backend's items whose path contains this text.
    pub fn protecting(mut self, path: &'static str) -> Self {
        self.last_step().protected = Some(path);
        self
    }

    /// Has the subjects replaced and restored after the last step too, since only then is there something to lose.
    pub fn meeting_tools(mut self) -> Self {
        self.last_step().meets_tools = true;
        self
    }

    /// Plays another party's part, such as a kubelet's. It is called again and again while a step lasts.
    pub fn meanwhile(self, play: impl AsyncFn(&World) -> Result<()> + 'static) -> Self {
        Self { meanwhile: Some(hook(play)), ..self }
    }

    /// Leaves out of every comparison the values whose path, as a failure shows it, contains this text.
    pub fn ignoring(mut self, path: &'static str) -> Self {
        self.ignored.push(path);
        self
    }

    /// Lets the values whose path contains this text depend on the way that was taken: edits, or a restore.
    pub fn remembering(mut self, path: &'static str) -> Self {
        self.remembered.push(path);
        self
    }

    /// Lets the values whose path contains this text outlive the subjects.
    pub fn leaving(mut self, path: &'static str) -> Self {
        self.left.push(path);
        self
    }

    /// A text in the manifests that must never be shown.
    pub fn secret(mut self, text: &'static str) -> Self {
        self.secrets.push(text);
        self
    }

    /// Merge patches of the first subject's spec, for random edits. Any may follow any other, or be undone.
    pub fn reversible(mut self, alternatives: impl IntoIterator<Item = Value>) -> Self {
        self.choices.push(alternatives.into_iter().collect());
        self
    }

    /// A merge patch of that spec that admission lets through, and the reason of the event that it earns.
    pub fn mistake(mut self, spec: Value, reason: &'static str) -> Self {
        self.mistakes.push((spec, reason));
        self
    }

    /// The reason of `Ready` when a recreated subject meets what its namesake left in the backend.
    pub fn namesake_stalls(self, reason: &'static str) -> Self {
        Self { namesake_reason: Some(reason), ..self }
    }

    /// For a backend item that is the very thing that a recreated subject asks for, and so becomes its own.
    pub fn namesake_inherits(self) -> Self {
        Self { namesake_inherits: true, ..self }
    }

    /// Names the backend items that recreated subjects must leave as they are, if they inherit the others.
    pub fn namesake_spares(self, part_of_name: &'static str) -> Self {
        Self { namesake_spares: part_of_name, ..self }
    }

    /// For a backend item that a child removes. The child keeps its finalizer, so that item is never orphaned.
    pub fn of_child(self, part_of_name: &'static str) -> Self {
        Self { of_child: Some(part_of_name), ..self }
    }

    /// The child of a subject that was deleted by force must keep the item that [`Self::of_child`] names.
    pub fn stranding_its_child(self) -> Self {
        Self { strands_child: true, ..self }
    }

    /// The reason of `Ready` of a restored object, or of one that it depends on, that cannot prove what is its own.
    pub fn restored_as(self, reason: &'static str) -> Self {
        Self { restored_reason: Some(reason), ..self }
    }

    /// Names an edit, among the steps or the reversible ones, with which the user asks to lose something.
    pub fn discarding(mut self, spec: Value) -> Self {
        self.discards.push(spec);
        self
    }

    /// Adds a run in which the subjects are created beside a crowd whose backend hangs.
    pub fn beside(self, crowd: Crowd) -> Self {
        Self { crowd: Some(crowd), ..self }
    }

    /// The subjects as their author has them after a step.
    pub fn manifests_after(&self, step: usize) -> Vec<Value> {
        let mut manifests = self.subjects.clone();
        for edit in self.steps[..=step].iter().filter_map(|step| step.edit.as_ref()) {
            json_patch::merge(&mut manifests[0]["spec"], edit);
        }
        manifests
    }

    fn last_step(&mut self) -> &mut Step {
        self.steps.last_mut().expect("a scenario's first step is `create`")
    }
}

fn hook<T: 'static>(function: impl AsyncFn(&World) -> Result<T> + 'static) -> Hook<T> {
    let function = Rc::new(function);
    Rc::new(move |world| {
        let function = function.clone();
        Box::pin(async move { function(world).await })
    })
}

#[track_caller]
fn parse(yaml: &str) -> Vec<Value> {
    workspace::parse_yaml(yaml).expect("a scenario's manifests are YAML")
}
