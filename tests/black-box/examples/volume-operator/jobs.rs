//! Tells the runtime how to follow the array's jobs, and where a Volume remembers them.

use std::time::SystemTime;

use anyhow::Result;
use kube::ResourceExt;
use reconcile_core::async_trait;
use reconcile_core::http::NoReply;
use reconcile_core::operation::{Backend, Failure, Journal, Progress, Repeats, Underway};
use serde::{Deserialize, Serialize};

use crate::api::Volume;
use crate::array::{Array, Job};

const ANNOTATION: &str = "example.com/journal";

/// The journal as it is stored. Objects outlive releases, so fields may only be added.
#[derive(Default, Deserialize, PartialEq, Serialize)]
struct Stored {
    unanswered: Option<SystemTime>,
    running: Option<String>,
    failure: Option<Failure>,
    repeats: Option<Repeats>,
}

#[async_trait]
impl Backend<Volume> for Array {
    type Handle = String;

    const FAILED: &'static str = "JobFailed";

    fn load(&self, volume: &Volume) -> Journal<String> {
        let stored = volume.annotations().get(ANNOTATION).and_then(|json| serde_json::from_str(json).ok());
        let Stored { unanswered, running, failure, repeats } = stored.unwrap_or_default();
        Journal { unanswered, running, failure, repeats }
    }

    fn store(&mut self, volume: &mut Volume, journal: Journal<String>) -> Result<()> {
        let Journal { unanswered, running, failure, repeats } = journal;
        let stored = Stored { unanswered, running, failure, repeats };
        if stored == Stored::default() {
            volume.annotations_mut().remove(ANNOTATION);
        } else {
            volume.annotations_mut().insert(ANNOTATION.to_owned(), serde_json::to_string(&stored)?);
        }
        Ok(())
    }

    async fn progress(&self, id: &String) -> Result<Progress> {
        Ok(match self.job(id).await? {
            Some(Job::Running) => Progress::Running,
            Some(Job::Done) => Progress::Succeeded,
            Some(Job::Failed(message)) => Progress::Failed(message),
            None => Progress::Unknown,
        })
    }

    fn describe(&self, id: &String) -> Underway {
        Underway { reason: "Working", message: format!("The array is running job {id}"), since: None }
    }

    fn is_unanswered(&self, error: &anyhow::Error) -> bool {
        error.downcast_ref().is_some_and(NoReply::was_sent)
    }
}
