//! Reconciles a StorageDownloadURL. Its identity is the volume id; only a file that it downloaded is ever removed.

mod plan;
mod request;

use std::sync::Arc;

use anyhow::{Context, Result};
use kube::api::ObjectMeta;
use reconcile_core::operation::Followed;
use reconcile_core::{Controller, Gauges, Mode, Outcome, Pass, Reconciler, async_trait};

use self::plan::{File, Plan, Step};
pub use self::request::check;
use crate::api::{Download, StorageDownloadURL};
use crate::connection::Proxmox;
use crate::policy::Policy;
use crate::problems::{Problems, ensure_readable};
use crate::pve::{self, Client};
use crate::task::{Record, Tracker, Work, explain};
use crate::{deletion, metrics};

pub fn controller(proxmox: &Arc<Proxmox>) -> Controller {
    Controller::new(Downloads(proxmox.clone()))
        .finalizer("storagedownloadurl.proxmox.alperen.cloud/finalizer")
        .mirror_ready("Available")
        .conditions(&[plan::FOUND])
        .transient_conditions(&["Deleting", "SpecHonoured"])
}

struct Downloads(Arc<Proxmox>);

#[async_trait]
impl Reconciler for Downloads {
    type Object = StorageDownloadURL;

    async fn reconcile(&self, pass: &mut Pass<StorageDownloadURL>) -> Result<Outcome> {
        plan::record_of(pass.object()).store(pass.object_mut())?;
        let result = self.converge(pass).await;
        let copy = Record::of(pass.object()).copy()?;
        pass.object_mut().status.get_or_insert_default().record = copy;
        explain(result)
    }

    async fn cleanup(&self, pass: &mut Pass<StorageDownloadURL>) -> Result<Outcome> {
        pass.set_condition("Deleting", true, "Deleting", "The object is being deleted");
        plan::record_of(pass.object()).store(pass.object_mut())?;
        explain(self.remove(pass).await)
    }

    fn mode(&self, object: &StorageDownloadURL) -> Result<Mode, String> {
        Policy::mode_without_guest(object)
    }

    fn parent_mode(&self, template: &ObjectMeta) -> Result<Mode, String> {
        Policy::mode_of_parent(template)
    }

    fn measure(&self, objects: impl Iterator<Item = StorageDownloadURL>, gauges: &mut Gauges) {
        metrics::count(gauges, "storage_download_url", objects.count());
    }
}

impl Downloads {
    async fn converge(&self, pass: &mut Pass<StorageDownloadURL>) -> Result<Outcome> {
        let mut problems = Problems::default();
        check("spec", &pass.object().spec.download, &mut problems);
        let download = problems.or(pass.object().spec.download.clone())?;
        let mut tracker = self.0.tracker(pass, pass.object().spec.connection_ref.clone()).await?;
        let has_just_ended = match follow(pass, &mut tracker).await? {
            Followed::Running(outcome) | Followed::Failed(outcome) => return Ok(outcome),
            followed => followed == Followed::Succeeded(Work::Downloading),
        };
        let file = observe(tracker.client(), &download.node, &download.volume()).await?;
        let plan = plan::plan(pass.object(), file, has_just_ended);
        report_differences(pass, &plan);
        act(pass, &mut tracker, &download, plan).await
    }

    async fn remove(&self, pass: &mut Pass<StorageDownloadURL>) -> Result<Outcome> {
        let Record { node: Some(node), volume: Some(volume), endpoint, .. } = Record::of(pass.object())
        else {
            return Ok(Outcome::ready("Deleted", "This object downloaded no file, so none is removed"));
        };
        ensure_readable(pass, &["spec.connectionRef"])?;
        let connection = pass.object().spec.connection_ref.clone();
        if let Some(objection) = deletion::objection(pass, connection.as_ref(), "file").await? {
            return Ok(objection);
        }
        let mut tracker = self.0.tracker(pass, connection).await?;
        let session = tracker.session.clone();
        if endpoint.is_some_and(|before| before != session.client.access().endpoint.to_string()) {
            let message = format!("{volume} was downloaded through another endpoint, so it stays");
            return Ok(Outcome::ready("Deleted", message));
        }
        if let Followed::Running(outcome) | Followed::Failed(outcome) = follow(pass, &mut tracker).await? {
            return Ok(outcome);
        }
        let gone = Outcome::ready("Deleted", format!("{volume} is gone"));
        match observe(&session.client, &node, &volume).await {
            Err(error) if error.downcast_ref().is_some_and(is_storage_gone) => Ok(gone),
            Err(error) => Err(error),
            Ok(File::Missing) => Ok(gone),
            Ok(File::Arriving(outcome)) => Ok(outcome),
            Ok(File::Present) => {
                pass.confirm().await?;
                let action = format!("remove {volume} from node {node}");
                let call = session.client.delete_file(&node, &volume);
                Ok(tracker.start(pass, Work::RemovingFile, action, call).await?.outcome().unwrap_or(gone))
            }
        }
    }
}

async fn follow(pass: &mut Pass<StorageDownloadURL>, tracker: &mut Tracker) -> Result<Followed<Work>> {
    let work = Record::of(pass.object()).task.map(|task| task.work);
    Ok(match tracker.follow(pass).await? {
        Followed::Idle => Followed::Idle,
        Followed::Running(outcome) => Followed::Running(outcome),
        Followed::Succeeded(task) => Followed::Succeeded(task.work),
        Followed::Failed(outcome) => {
            if work == Some(Work::Downloading) {
                Record::edit(pass.object_mut(), plan::disown)?;
            }
            Followed::Failed(outcome)
        }
    })
}

async fn observe(client: &Client, node: &str, volume: &str) -> Result<File> {
    // This also finds a download of ours whose reply was lost.
    let running = client.running_tasks(node, None).await;
    let running = running.with_context(|| format!("Listing the tasks of node {node}"))?;
    let file_name = volume.rsplit('/').next();
    if let Some(task) =
        running.iter().find(|task| task.kind() == "download" && file_name == Some(task.subject()))
    {
        return Ok(File::Arriving(Work::Downloading.under_way(Some(task))));
    }
    let is_present = client.has_file(node, volume).await.with_context(|| format!("Looking for {volume}"))?;
    Ok(if is_present { File::Present } else { File::Missing })
}

async fn act(
    pass: &mut Pass<StorageDownloadURL>,
    tracker: &mut Tracker,
    download: &Download,
    plan: Plan,
) -> Result<Outcome> {
    // Status gets a copy of the record, so a dry run must not give up a file even there.
    if plan.left_behind.is_none() || pass.approve_one("give up the file that the spec named before") {
        plan.record.store(pass.object_mut())?;
    }
    if plan.outcome.is_ready() && Record::of(pass.object()).volume.is_none() {
        pass.set_condition(plan::FOUND, true, "NotDownloaded", "The file stays when this object is deleted");
    }
    match plan.step {
        Step::Wait => {}
        Step::Rest => pass.settle(tracker)?,
        Step::Complete => {
            pass.settle(tracker)?;
            // Without a stored record, `Completed` would later pass for kubemox's claim on the file.
            if pass.approve_one(format!("use {}, which is on node {}", download.volume(), download.node)) {
                pass.checkpoint().await?;
                pass.object_mut().status.get_or_insert_default().status = Some("Completed".to_owned());
            }
        }
        Step::Fail(message) => return pass.fail(tracker, message),
        Step::Download => return Ok(start(pass, tracker, download).await?.unwrap_or(plan.outcome)),
    }
    Ok(plan.outcome)
}

async fn start(
    pass: &mut Pass<StorageDownloadURL>,
    tracker: &mut Tracker,
    download: &Download,
) -> Result<Option<Outcome>> {
    if let Some(backoff) = pass.backoff(tracker) {
        return Ok(Some(backoff));
    }
    let action = format!("download {} on node {}", download.volume(), download.node);
    if !pass.approve_one(&action) {
        return Ok(None);
    }
    let session = tracker.session.clone();
    let endpoint = session.client.access().endpoint.to_string();
    Record::edit(pass.object_mut(), |record| plan::claim(record, download, endpoint))?;
    pass.object_mut().status.get_or_insert_default().status = None;
    pass.checkpoint().await?;
    let call = session.client.download(&download.node, &download.storage, request::params(download));
    let started = tracker.start(pass, Work::Downloading, action, call).await;
    if started.as_ref().is_err_and(|error| error.downcast_ref().is_some_and(pve::Error::had_no_effect)) {
        Record::edit(pass.object_mut(), plan::disown)?;
    }
    Ok(started?.outcome())
}

fn report_differences(pass: &mut Pass<StorageDownloadURL>, plan: &Plan) {
    if let Some(message) = &plan.left_behind {
        pass.warn("FileLeft", message);
    }
    if plan.has_other_url {
        let message = "spec.url has changed, and the file is not downloaded again; change spec.filename too";
        pass.set_condition("SpecHonoured", false, "OnlyAtCreation", message);
        pass.warn("OnlyAtCreation", message);
    }
}

fn is_storage_gone(error: &pve::Error) -> bool {
    error.says("storage") && error.says("does not exist")
}
