//! Decides what an image needs next.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use reconcile_core::Outcome;

use super::job::{self, ID_ANNOTATION};
use super::rebuild::{self, REQUEST};
use super::record::{self, Recorded};
use super::verdict::{self, Verdict};
use super::{origin, progress};
use crate::api::{Build, BuiltImage, MachineImage, Phase};
use crate::names;
use crate::schedule::Schedule;

/// Deleting a Job asks for another try, but a clean-up tool that deletes failed Jobs must not get one for ever.
const MOST_DELETED_JOBS: i32 = 2;

#[derive(Debug, PartialEq)]
pub enum Step {
    /// The image has its id, and no build is wanted.
    Rest,
    /// Put back an id that was dropped from the spec.
    Restore(BuiltImage),
    /// Store the id that the build reported.
    Store(BuiltImage),
    /// The build is not over, or gave no id.
    Report(Phase, Outcome),
    Start {
        deleted_jobs: i32,
    },
}

const START: Step = Step::Start { deleted_jobs: 0 };

/// `image` has been through [`record::refresh`].
pub fn next_step(image: &MachineImage, recorded: &Recorded, now: Timestamp) -> Result<Step, Outcome> {
    if let Some(built) = origin::dropped(image) {
        return Ok(Step::Restore(built));
    }
    let is_scheduled = next_scheduled(image)?.is_some_and(|time| time <= now);
    let request = rebuild::pending(image);
    let Some(build) = record::build(image) else {
        let is_wanted = image.spec.id.is_empty() || request.is_some() || is_scheduled;
        return Ok(if is_wanted { START } else { Step::Rest });
    };
    if request.is_some() && request != build.request.as_ref() {
        return Ok(START);
    }

    let is_corrected = build.spec_digest != record::spec_digest(&image.spec);
    let without_id = match &recorded.job {
        Some(job) => match follow(image, build, job, recorded) {
            Step::Report(Phase::Building, outcome) if is_corrected && is_stuck(&outcome) => return Ok(START),
            // A finished build of another version is kept, since the edit of the version may be reverted.
            Step::Report(Phase::Failed, outcome) if outcome.reason() != origin::VERSION_CHANGED => {
                Step::Report(Phase::Failed, outcome)
            }
            step => return Ok(step),
        },
        None => after_deletion(build),
    };
    let is_withdrawn =
        !image.spec.id.is_empty() && request.is_none() && image.spec.rebuild_schedule.is_empty();
    Ok(if is_withdrawn {
        Step::Rest
    } else if is_corrected || is_scheduled {
        START
    } else {
        without_id
    })
}

/// When the schedule next asks for a build of an image that has an id. A build that failed counts as one.
pub fn next_scheduled(image: &MachineImage) -> Result<Option<Timestamp>, Outcome> {
    let schedule = Schedule::parse(&image.spec.rebuild_schedule)?.filter(|_| !image.spec.id.is_empty());
    let built = origin::last_built(image).and_then(|built| built.time).or(image.creation_timestamp());
    let started = record::build(image).and_then(|build| build.start_time.clone());
    Ok(schedule.zip(built.max(started)).and_then(|(schedule, last)| schedule.next_build(last.0)))
}

/// Whether the Go operator knew this image, and could not get it an id where we can.
pub fn was_left_undone(image: &MachineImage, job: Option<&Job>) -> bool {
    let pod = &image.spec.job_template.spec;
    let mut variables = pod.containers.iter().flat_map(|container| container.env.iter().flatten());
    let passed_its_webhook = variables.any(|variable| variable.name == job::VERSION_VARIABLE);
    let could_not_go_on = match job {
        // It does not read termination messages.
        Some(job) => job::state(job) == job::State::Complete && job::annotated_id(job).is_none(),
        // The API server refused its Jobs.
        None => pod.restart_policy.is_none() || image.name_any().len() > names::LONGEST_LABEL,
    };
    image.spec.id.is_empty() && passed_its_webhook && could_not_go_on
}

fn follow(image: &MachineImage, build: &Build, job: &Job, recorded: &Recorded) -> Step {
    match (verdict::of(job, &recorded.pods), origin::check_job(image, job)) {
        (Verdict::Failed(cause), _) => failed(build.failure.as_ref().unwrap_or(&cause)),
        (Verdict::Unfinished, _) if job.metadata.deletion_timestamp.is_some() => {
            Step::Report(Phase::Building, progress::deleted(job))
        }
        (Verdict::Unfinished, Err(other_version)) => Step::Report(Phase::Building, other_version),
        (_, Err(other_version)) => Step::Report(Phase::Failed, other_version),
        (Verdict::Unfinished, Ok(())) => Step::Report(
            Phase::Building,
            progress::unfinished(job, &recorded.pods, &recorded.events, build.interruption.as_deref()),
        ),
        (Verdict::NoId(cause), Ok(())) => {
            let message = format!(
                "{cause}. Set spec.id or the Job's annotation {ID_ANNOTATION}, or correct spec.jobTemplate"
            );
            Step::Report(Phase::Failed, Outcome::stalled("NoImageId", message))
        }
        (Verdict::Built(id), Ok(())) => {
            let time = job.status.as_ref().and_then(|status| status.completion_time.clone());
            Step::Store(BuiltImage { version: image.spec.version.clone(), id, time })
        }
    }
}

fn after_deletion(build: &Build) -> Step {
    let deleted_jobs = build.deleted_jobs.unwrap_or_default();
    if build.expires != Some(true) && deleted_jobs < MOST_DELETED_JOBS {
        return Step::Start { deleted_jobs: deleted_jobs + 1 };
    }
    let unread = "The Job was removed before its result was read. If it made an image, set spec.id";
    failed(build.failure.as_deref().unwrap_or(unread))
}

fn failed(cause: &str) -> Step {
    let message = format!(
        "{cause}. To build again, correct spec.jobTemplate or give the annotation {REQUEST} a new value"
    );
    Step::Report(Phase::Failed, Outcome::stalled("BuildFailed", message))
}

fn is_stuck(outcome: &Outcome) -> bool {
    [progress::STUCK, progress::REFUSED].contains(&outcome.reason())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    /// An image and its Job, which a row's events change one after the other. Each is followed by a pass.
    struct World {
        image: MachineImage,
        recorded: Recorded,
        now: Timestamp,
        last_step: String,
    }

    impl World {
        fn new() -> Self {
            let spec =
                json!({"version": "v1.34.3", "jobTemplate": {"spec": {"containers": [{"name": "b"}]}}});
            let image = MachineImage::new("a", from_value(spec).unwrap());
            let now = "2026-01-01T12:00:00Z".parse().unwrap();
            let mut world = Self { image, recorded: Recorded::default(), now, last_step: String::new() };
            world.pass();
            world
        }

        fn pass(&mut self) {
            record::refresh(&mut self.image, &self.recorded);
            let step = next_step(&self.image, &self.recorded, self.now).unwrap();
            self.last_step = match step {
                Step::Report(_, outcome) => outcome.reason().to_owned(),
                Step::Rest => {
                    record::end(&mut self.image);
                    "rest".to_owned()
                }
                Step::Restore(built) => {
                    origin::store(&mut self.image, built);
                    "restore".to_owned()
                }
                Step::Store(built) => {
                    origin::store(&mut self.image, built);
                    rebuild::mark_served(&mut self.image);
                    origin::refresh(&mut self.image, None);
                    rebuild::refresh(&mut self.image);
                    record::end(&mut self.image);
                    "store".to_owned()
                }
                Step::Start { deleted_jobs } => {
                    let mut job = job::desired(&self.image, "j");
                    job.metadata.creation_timestamp = from_value(json!(self.now.to_string())).unwrap();
                    record::begin(&mut self.image, &job, deleted_jobs);
                    self.recorded = Recorded { job: Some(job), ..Recorded::default() };
                    "start".to_owned()
                }
            };
        }

        fn end_job(&mut self, condition: &str) -> &mut Job {
            let conditions = json!([{"type": condition, "status": "True"}]);
            let status =
                json!({"succeeded": 1, "completionTime": self.now.to_string(), "conditions": conditions});
            let job = self.recorded.job.as_mut().unwrap();
            job.status = from_value(status).unwrap();
            job
        }

        fn happen(&mut self, event: &str) {
            let (verb, word) = event.split_once(':').unwrap_or((event, ""));
            let spec = &mut self.image.spec;
            match verb {
                "report" => {
                    drop(self.end_job("Complete").annotations_mut().insert(ID_ANNOTATION.into(), word.into()))
                }
                "fail" => _ = self.end_job("Failed"),
                "stick" => {
                    let unscheduled = json!([{"type": "PodScheduled", "status": "False"}]);
                    self.recorded.pods =
                        from_value(json!([{"status": {"conditions": unscheduled}}])).unwrap();
                }
                "ttl" => {
                    self.recorded.job.as_mut().unwrap().spec.as_mut().unwrap().ttl_seconds_after_finished =
                        Some(0)
                }
                "delete" => self.recorded = Recorded::default(),
                "edit" => spec.job_template.backoff_limit = Some(9),
                "id" => spec.id = word.to_owned(),
                "schedule" => spec.rebuild_schedule = "@daily".to_owned(),
                "day" => self.now += std::time::Duration::from_secs(24 * 3600),
                "request" => drop(self.image.annotations_mut().insert(REQUEST.into(), word.into())),
                "replace" => {
                    spec.id.clear();
                    self.image.annotations_mut().retain(|key, _| key == REQUEST);
                }
                "restore" => {
                    self.image.status = None;
                    self.recorded = Recorded::default();
                }
                "pass" => {}
                _ => panic!("{event}"),
            }
        }
    }

    #[test]
    fn each_history_leads_to_its_step() {
        for (events, step, id) in [
            ("pass", "WaitingForPods", ""),
            ("report:a pass", "rest", "a"),
            ("id:mine report:a", "rest", "mine"),
            // Failures and corrections.
            ("edit", "WaitingForPods", ""),
            ("fail pass", "BuildFailed", ""),
            ("fail edit", "start", ""),
            ("edit fail", "start", ""),
            ("stick edit", "start", ""),
            ("report:a edit", "rest", "a"),
            ("fail delete", "start", ""),
            ("fail delete fail delete fail delete", "BuildFailed", ""),
            ("ttl fail delete pass", "BuildFailed", ""),
            ("ttl delete", "BuildFailed", ""),
            ("ttl fail delete edit", "start", ""),
            ("ttl fail delete request:1", "start", ""),
            // Rebuilds.
            ("report:a request:1", "start", "a"),
            ("report:a request:1 fail", "BuildFailed", "a"),
            ("report:a request:1 fail request:", "rest", "a"),
            ("report:a request:1 fail id:mine pass", "rest", "mine"),
            ("report:a request:1 request: report:b pass", "rest", "b"),
            ("report:a request:1 report:a pass", "rest", "a"),
            ("report:a request:1 report:b id:a pass", "rest", "a"),
            ("report:a schedule", "rest", "a"),
            ("report:a schedule day", "start", "a"),
            ("report:a schedule day day", "WaitingForPods", "a"),
            ("report:a schedule day report:b pass", "rest", "b"),
            ("report:a schedule day fail pass", "BuildFailed", "a"),
            ("report:a schedule day fail day", "start", "a"),
            // People's tools.
            ("report:a delete replace", "restore", "a"),
            ("report:a delete id:", "start", ""),
            ("report:a delete id:mine id:", "restore", "a"),
            ("report:a request:1 report:b delete replace pass", "rest", "b"),
            ("report:a request:1 replace report:b pass", "rest", "b"),
            ("report:a request:1 report:b restore replace pass", "rest", "b"),
            ("report:a request:1 restore", "start", "a"),
        ] {
            let mut world = World::new();
            for event in events.split(' ') {
                world.happen(event);
                world.pass();
            }
            assert_eq!((world.last_step.as_str(), world.image.spec.id.as_str()), (step, id), "{events}");
        }
    }

    #[test]
    fn only_an_image_that_the_go_operator_could_not_build_was_left_undone() {
        let stamped = json!([{"name": job::VERSION_VARIABLE}]);
        for (name, env, policy, expected) in [
            ("a".to_owned(), &stamped, Value::Null, true),
            ("a".repeat(64), &stamped, json!("Never"), true),
            ("a".to_owned(), &stamped, json!("Never"), false),
            ("a".to_owned(), &json!([]), Value::Null, false),
        ] {
            let pod = json!({"restartPolicy": policy, "containers": [{"name": "b", "env": env}]});
            let image = MachineImage::new(&name, from_value(json!({"jobTemplate": {"spec": pod}})).unwrap());
            assert_eq!(was_left_undone(&image, None), expected, "{name} {pod}");
        }
    }
}
