//! Async jobs: accepted at once, carried out when their time has come.

use std::time::{Instant, SystemTime};

use serde_json::{Value, json};

use super::Call;
use crate::access;
use crate::error::{ApiError, Result};
use crate::reply::timestamp;
use crate::state::{Settings, State};
use crate::world::{User, VmState, World, new_uuid};

type Work = Box<dyn FnOnce(&mut World, &Settings) -> Result<Value> + Send>;

const ANY_CLASS: &str = "org.apache.cloudstack.api.BaseAsyncCmd";

pub(crate) struct Job {
    pub(super) id: String,
    user: User,
    class: &'static str,
    created: SystemTime,
    due: Instant,
    /// A VM that is Stopped while the job waits its turn, and Starting from this time on.
    starting: Option<(String, Instant)>,
    work: Option<Work>,
    outcome: Option<(SystemTime, Result<Value>)>,
}

impl Job {
    pub fn is_pending(&self) -> bool {
        self.outcome.is_none()
    }

    /// Has the job start this VM, half way to its end.
    pub(super) fn starts(&mut self, vm_id: &str) {
        let halfway = self.due - self.due.saturating_duration_since(Instant::now()) / 2;
        self.starting = Some((vm_id.into(), halfway));
    }
}

/// Queues `work` and returns the job's ID. `class` is the command's Java class, which replies show.
pub(super) fn submit(
    state: &mut State,
    call: &Call,
    class: &'static str,
    work: impl FnOnce(&mut World, &Settings) -> Result<Value> + Send + 'static,
) -> String {
    let work: Work = match state.faults.jobs.take(call.params.command()) {
        Some(error) => Box::new(|_, _| Err(error)),
        None => Box::new(work),
    };
    enqueue(state, call, class, work).id.clone()
}

fn enqueue<'a>(state: &'a mut State, call: &Call, class: &'static str, work: Work) -> &'a mut Job {
    state.jobs.push_mut(Job {
        id: new_uuid(),
        user: call.user.clone(),
        class,
        created: SystemTime::now(),
        due: Instant::now() + state.settings.job_duration,
        starting: None,
        work: Some(work),
        outcome: None,
    })
}

/// Queues `work`, and returns the first reply.
pub(super) fn start(
    state: &mut State,
    call: &Call,
    work: impl FnOnce(&mut World, &Settings) -> Result<Value> + Send + 'static,
) -> Result<Value> {
    Ok(json!({"jobid": submit(state, call, ANY_CLASS, work)}))
}

/// Queues work that leaves something behind when it fails. It is handed the failure that a test has asked for.
pub(super) fn start_fallible<'a>(
    state: &'a mut State,
    call: &Call,
    work: impl FnOnce(&mut World, Option<ApiError>) -> Result<Value> + Send + 'static,
) -> &'a mut Job {
    let failure = state.faults.jobs.take(call.params.command());
    enqueue(state, call, ANY_CLASS, Box::new(|world, _| work(world, failure)))
}

/// Like [`start`], for a command whose row with this ID exists already. `undo` runs if the job fails.
pub(super) fn start_create(
    state: &mut State,
    call: &Call,
    id: String,
    work: impl FnOnce(&mut World, &str) -> Result<Value> + Send + 'static,
    undo: fn(&mut World, &str),
) -> Result<Value> {
    let row_id = id.clone();
    let job = start_fallible(state, call, move |world, failure| {
        failure.map_or_else(|| work(world, &row_id), Err).inspect_err(|_| undo(world, &row_id))
    });
    Ok(json!({"id": id, "jobid": job.id}))
}

/// Does the work of the job with this ID now.
pub(super) fn finish_now(state: &mut State, id: &str) -> Result<()> {
    let Some(job) = state.jobs.extract_if(.., |job| job.id == id).next() else { return Ok(()) };
    job.work.map_or(Ok(()), |work| work(&mut state.world, &state.settings).map(drop))
}

pub(crate) fn finish_due(state: &mut State) {
    let now = Instant::now();
    for job in &mut state.jobs {
        if let Some((vm_id, _)) = job.starting.take_if(|(_, time)| *time <= now)
            && state.world.vm(&vm_id).is_some_and(|vm| vm.state == VmState::Stopped)
        {
            state.world.set_vm_state(&vm_id, VmState::Starting);
        }
        if let Some(work) = job.work.take_if(|_| job.due <= now && !state.faults.jobs_held) {
            job.outcome = Some((SystemTime::now(), work(&mut state.world, &state.settings)));
        }
    }
}

pub(super) fn query(state: &mut State, call: &Call) -> Result<Value> {
    let job = call.params.required_entity("jobid", |id| state.jobs.iter().find(|job| job.id == id))?;
    access::check_owner(&call.user.account, &job.user.account)?;
    let (status, code, result) = match &job.outcome {
        None => (0, 0, None),
        Some((_, Ok(result))) => (1, 0, Some(result.clone())),
        Some((_, Err(error))) => (2, 530, Some(json!({"errorcode": error.code, "errortext": error.text}))),
    };
    Ok(json!({
        "jobid": job.id,
        "accountid": job.user.account.id,
        "userid": job.user.id,
        "cmd": job.class,
        "jobstatus": status,
        "jobprocstatus": 0,
        "jobresultcode": code,
        "jobresulttype": result.as_ref().map(|_| "object"),
        "jobresult": result,
        "created": timestamp(job.created),
        "completed": job.outcome.as_ref().map(|(time, _)| timestamp(*time)),
    }))
}
