//! Async jobs: accepted at once, carried out when their time has come.

use std::time::{Instant, SystemTime};

use serde_json::{Value, json};

use super::Call;
use crate::access;
use crate::error::Result;
use crate::reply::timestamp;
use crate::state::{Settings, State};
use crate::world::{User, World, new_uuid};

type Work = Box<dyn FnOnce(&mut World, &Settings) -> Result<Value> + Send>;

pub(crate) struct Job {
    id: String,
    user: User,
    class: &'static str,
    created: SystemTime,
    due: Instant,
    work: Option<Work>,
    outcome: Option<(SystemTime, Result<Value>)>,
}

impl Job {
    pub fn is_pending(&self) -> bool {
        self.outcome.is_none()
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
    let id = new_uuid();
    state.jobs.push(Job {
        id: id.clone(),
        user: call.user.clone(),
        class,
        created: SystemTime::now(),
        due: Instant::now() + state.settings.job_duration,
        work: Some(work),
        outcome: None,
    });
    id
}

/// Queues `work`, and returns the first reply.
pub(super) fn start(
    state: &mut State,
    call: &Call,
    work: impl FnOnce(&mut World, &Settings) -> Result<Value> + Send + 'static,
) -> Result<Value> {
    Ok(json!({"jobid": submit(state, call, "org.apache.cloudstack.api.BaseAsyncCmd", work)}))
}

/// Like [`start`], for a command whose row with this ID exists already. The job's result has it under `item`.
pub(super) fn start_create(
    state: &mut State,
    call: &Call,
    id: String,
    item: &'static str,
    work: impl FnOnce(&mut World) -> Result<()> + Send + 'static,
) -> Result<Value> {
    let result = json!({item: {"id": id}});
    let mut reply = start(state, call, move |world, _| work(world).map(|()| result))?;
    reply["id"] = json!(id);
    Ok(reply)
}

/// Does the work of the job with this ID now.
pub(super) fn finish_now(state: &mut State, id: &str) -> Result<()> {
    let Some(job) = state.jobs.extract_if(.., |job| job.id == id).next() else { return Ok(()) };
    job.work.map_or(Ok(()), |work| work(&mut state.world, &state.settings).map(drop))
}

pub(crate) fn finish_due(state: &mut State) {
    if state.faults.jobs_held {
        return;
    }
    let now = Instant::now();
    for job in &mut state.jobs {
        if let Some(work) = job.work.take_if(|_| job.due <= now) {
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
