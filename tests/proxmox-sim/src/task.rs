//! Tasks: work that goes on after a request has been answered.
//!
//! Nothing runs in the background. Steps that have fallen due are taken whenever the world is
//! looked at, which nobody can tell apart from their having run on time.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use crate::GuestKind;
use crate::error::{Error, Result};
use crate::world::{World, unix_time};

/// What a task does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TaskKind {
    /// `vzcreate` or `qmcreate`
    Create,
    /// `vzclone` or `qmclone`
    Clone,
    /// `vzstart` or `qmstart`
    Start,
    /// `vzstop` or `qmstop`
    Stop,
    /// `vzshutdown` or `qmshutdown`
    Shutdown,
    /// `vzreboot` or `qmreboot`
    Reboot,
    /// `vzdestroy` or `qmdestroy`
    Destroy,
    /// `resize`
    Resize,
    /// `ociregistrypull`
    OciPull,
    /// `hastart`, which only files a request with the HA manager.
    HaStart,
    /// `hastop`, which only files a request with the HA manager.
    HaStop,
    /// `hamigrate`, which only files a request with the HA manager.
    HaMigrate,
    /// `qmconfig`
    Configure,
    /// `qmtemplate`
    Template,
    /// `vzsnapshot` or `qmsnapshot`
    Snapshot,
    /// `vzdelsnapshot` or `qmdelsnapshot`
    DeleteSnapshot,
    /// `vzmigrate` or `qmigrate`
    Migrate,
    /// `vzdump`
    Backup,
    /// `download`
    Download,
    /// `imgdel`
    DeleteVolume,
    /// `move_volume`
    MoveVolume,
    /// `qmmove`
    MoveDisk,
    /// `imgcopy`
    Upload,
    /// `vzrestore` or `qmrestore`
    Restore,
    /// `vzrollback` or `qmrollback`
    Rollback,
}

impl TaskKind {
    fn api_name(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Clone => "clone",
            Self::Start => "start",
            Self::Stop => "stop",
            Self::Shutdown => "shutdown",
            Self::Reboot => "reboot",
            Self::Destroy => "destroy",
            Self::Resize => "resize",
            Self::OciPull => "ociregistrypull",
            Self::HaStart => "hastart",
            Self::HaStop => "hastop",
            Self::Configure => "config",
            Self::Template => "template",
            Self::Snapshot => "snapshot",
            Self::DeleteSnapshot => "delsnapshot",
            Self::Migrate => "migrate",
            Self::Backup => "vzdump",
            Self::Download => "download",
            Self::DeleteVolume => "imgdel",
            Self::MoveVolume => "move_volume",
            Self::HaMigrate => "hamigrate",
            Self::MoveDisk => "qmmove",
            Self::Upload => "imgcopy",
            Self::Restore => "restore",
            Self::Rollback => "rollback",
        }
    }

    fn locks_config_file(self) -> bool {
        use TaskKind::{Configure, Create, Destroy, Reboot, Resize, Shutdown, Start, Stop, Template};
        matches!(self, Create | Start | Stop | Shutdown | Reboot | Destroy | Resize | Configure | Template)
            || matches!(self, Self::Migrate | Self::Restore)
    }
}

/// A task, as it was when asked for.
#[derive(Clone, Debug)]
pub struct Task {
    /// The id that the API returned.
    pub upid: String,
    /// What it does.
    pub kind: TaskKind,
    /// The node that it runs on.
    pub node: String,
    /// A VMID (for a clone, the source's), a file name or a storage.
    pub id: String,
    /// The user or token that started it.
    pub user: String,
    /// `OK`, `WARNINGS: <n>` or an error; `None` while it runs.
    pub exit_status: Option<String>,
    pub(crate) type_name: String,
    pub(crate) pid: u32,
    pub(crate) pstart: u32,
    pub(crate) start_time: u64,
    pub(crate) end_time: Option<u64>,
    pub(crate) log: Vec<String>,
}

type Step = Box<dyn FnOnce(&mut World) -> Result + Send>;
type Cleanup = Box<dyn FnOnce(&mut World) + Send>;

/// The work of a task. Its steps are spread evenly over the task's duration.
pub struct Job {
    kind: TaskKind,
    id: String,
    guest: Option<GuestKind>,
    /// Further guests whose configuration files it keeps locked once it has opened.
    holds: Vec<u32>,
    opening: Option<Step>,
    steps: VecDeque<Step>,
    on_failure: Option<(String, Cleanup)>,
}

impl Job {
    pub fn new(kind: TaskKind, id: impl ToString) -> Self {
        let (id, steps) = (id.to_string(), VecDeque::new());
        Self { kind, id, guest: None, holds: Vec::new(), opening: None, steps, on_failure: None }
    }

    pub fn on(guest: GuestKind, kind: TaskKind, vmid: u32) -> Self {
        Self { guest: Some(guest), ..Self::new(kind, vmid) }
    }

    /// Sets a first step that even a held or doomed task takes. If it fails, nothing is cleaned up.
    pub fn opening(self, step: impl FnOnce(&mut World) -> Result + Send + 'static) -> Self {
        Self { opening: Some(Box::new(step)), ..self }
    }

    pub fn holding(self, vmids: &[u32]) -> Self {
        Self { holds: vmids.to_vec(), ..self }
    }

    pub fn kind(&self) -> TaskKind {
        self.kind
    }

    fn type_name(&self) -> String {
        let prefix = match self.guest.filter(|_| self.kind != TaskKind::Resize) {
            Some(GuestKind::Container) => "vz",
            Some(GuestKind::Vm) if self.kind == TaskKind::Migrate => "q",
            Some(GuestKind::Vm) => "qm",
            None => "",
        };
        format!("{prefix}{}", self.kind.api_name())
    }

    pub fn step(mut self, step: impl FnOnce(&mut World) -> Result + Send + 'static) -> Self {
        self.steps.push_back(Box::new(step));
        self
    }

    /// Sets what precedes the text of an error, and how to clean up after one.
    pub fn on_failure(self, prefix: &str, cleanup: impl FnOnce(&mut World) + Send + 'static) -> Self {
        Self { on_failure: Some((prefix.to_owned(), Box::new(cleanup))), ..self }
    }
}

pub enum Mishap {
    Failure(String),
    Warning(String),
}

struct Worker {
    /// Its task's place in [`Tasks::all`].
    index: usize,
    job: Job,
    due: Instant,
    step_duration: Duration,
    warning: Option<String>,
    has_opened: bool,
}

impl Worker {
    fn locks(&self, id: &str) -> bool {
        self.job.kind.locks_config_file() && self.job.id == id
    }

    fn holds(&self, id: &str) -> bool {
        self.has_opened && self.job.holds.iter().any(|vmid| vmid.to_string() == id)
    }
}

#[derive(Default)]
pub struct Tasks {
    pub all: Vec<Task>,
    pub held: BTreeSet<TaskKind>,
    pub mishaps: Vec<(TaskKind, Mishap)>,
    /// What the running step has printed for its task's log.
    pub output: Vec<String>,
    /// What it has warned of.
    pub warning: Option<String>,
    workers: Vec<Worker>,
}

impl Tasks {
    /// Refuses while a task has the guest's configuration file locked, which no API call shows.
    pub fn check_config_file_free(&self, vmid: u32) -> Result {
        let id = vmid.to_string();
        let Some(worker) = self.workers.iter().find(|worker| worker.locks(&id) || worker.holds(&id)) else {
            return Ok(());
        };
        let file = match worker.job.guest {
            Some(GuestKind::Vm) => format!("/var/lock/qemu-server/lock-{vmid}.conf"),
            _ => format!("/run/lock/lxc/pve-config-{vmid}.lock"),
        };
        let error = Error::failed(format!("can't lock file '{file}' - got timeout"));
        Err(Error { waits: true, ..error })
    }
}

impl World {
    /// Starts a task and returns its UPID.
    pub fn spawn(&mut self, node: &str, user: &str, mut job: Job) -> String {
        let (index, kind, start_time) = (self.tasks.all.len(), job.kind, unix_time());
        let (pid, pstart) = (4000 + index as u32, 50_000 + 7 * index as u32);
        let upid = format!(
            "UPID:{node}:{pid:08X}:{pstart:08X}:{start_time:08X}:{}:{}:{user}:",
            job.type_name(),
            job.id
        );
        self.tasks.all.push(Task {
            upid: upid.clone(),
            kind,
            node: node.to_owned(),
            id: job.id.clone(),
            user: user.to_owned(),
            exit_status: None,
            type_name: job.type_name(),
            pid,
            pstart,
            start_time,
            end_time: None,
            log: Vec::new(),
        });
        let mut warning = None;
        let planned = self.tasks.mishaps.iter().position(|(victim, _)| *victim == kind);
        match planned.map(|position| self.tasks.mishaps.remove(position).1) {
            Some(Mishap::Failure(text)) => {
                job.steps = [Box::new(|_: &mut World| Err(Error::failed(text))) as Step].into()
            }
            Some(Mishap::Warning(text)) => warning = Some(text),
            None => {}
        }
        let steps = job.steps.len() + usize::from(job.opening.is_some());
        let step_duration = self.options.task_duration / steps.max(1) as u32;
        self.tasks.workers.push(Worker {
            index,
            job,
            due: Instant::now() + step_duration,
            step_duration,
            warning,
            has_opened: false,
        });
        upid
    }

    /// Interrupts the shutdowns of a guest that are under way.
    pub fn overrule_shutdowns(&mut self, vmid: u32) {
        let is_victim =
            |worker: &Worker| worker.job.kind == TaskKind::Shutdown && worker.job.id == vmid.to_string();
        while let Some(position) = self.tasks.workers.iter().position(is_victim) {
            let worker = self.tasks.workers.remove(position);
            self.finish(worker, Err(Error::failed("received interrupt")));
        }
    }

    /// Ends a node's tasks where they stand, with their guests' locks still set.
    pub fn kill_tasks(&mut self, node: &str) {
        while let Some(position) =
            self.tasks.workers.iter().position(|it| self.tasks.all[it.index].node == node)
        {
            let mut worker = self.tasks.workers.remove(position);
            worker.job.on_failure = None;
            self.finish(worker, Err(Error::failed("unexpected status")));
        }
    }

    pub fn run_due_steps(&mut self) {
        self.count_running();
        while let Some(position) = self.next_due_worker() {
            let job = &mut self.tasks.workers[position].job;
            let is_opening = job.opening.is_some();
            let step = job.opening.take().or_else(|| job.steps.pop_front());
            let outcome = step.map_or(Ok(()), |step| step(self));
            self.count_running();
            let worker = &mut self.tasks.workers[position];
            worker.warning = self.tasks.warning.take().or(worker.warning.take());
            self.tasks.all[worker.index].log.append(&mut self.tasks.output);
            worker.has_opened = true;
            if is_opening && outcome.is_err() {
                worker.job.on_failure = None;
            }
            worker.due += worker.step_duration;
            if outcome.is_err() || worker.job.steps.is_empty() {
                let worker = self.tasks.workers.remove(position);
                self.finish(worker, outcome);
            }
        }
    }

    fn next_due_worker(&self) -> Option<usize> {
        let workers = &self.tasks.workers;
        let can_run = |(position, worker): &(usize, &Worker)| {
            let Job { kind, id, opening, .. } = &worker.job;
            let blocks =
                |earlier: &Worker| earlier.locks(id) || (kind.locks_config_file() && earlier.holds(id));
            worker.due <= Instant::now()
                && (opening.is_some() || !self.tasks.held.contains(kind))
                && self.is_online(&self.tasks.all[worker.index].node)
                && !workers[..*position].iter().any(blocks)
        };
        workers
            .iter()
            .enumerate()
            .filter(can_run)
            .min_by_key(|(_, worker)| worker.due)
            .map(|(position, _)| position)
    }

    fn finish(&mut self, worker: Worker, outcome: Result) {
        let (status, log) = match (outcome, worker.warning) {
            (Ok(()), None) => ("OK".to_owned(), vec!["TASK OK".to_owned()]),
            (Ok(()), Some(text)) => {
                ("WARNINGS: 1".to_owned(), vec![format!("WARN: {text}"), "TASK WARNINGS: 1".to_owned()])
            }
            (Err(error), _) => {
                let mut status = error.summary();
                if error.status != 500 {
                    status.insert_str(0, &format!("{} ", error.status));
                }
                if let Some((prefix, cleanup)) = worker.job.on_failure {
                    cleanup(self);
                    status.insert_str(0, &prefix);
                }
                // Further lines stand for what the failing command printed, which only the log has.
                let output = error.message.lines().skip(1).map(str::to_owned);
                (status.clone(), output.chain([format!("TASK ERROR: {status}")]).collect())
            }
        };
        let task = &mut self.tasks.all[worker.index];
        task.exit_status = Some(status);
        task.end_time = Some(unix_time());
        task.log.extend(log);
    }
}
