//! Reconciles a StorageDownloadURL. Its identity is the volume id; only a file that it downloaded is ever removed.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use kube::api::ObjectMeta;
use reconcile_core::operation::Followed;
use reconcile_core::{Controller, Gauges, Mode, Outcome, Pass, Reconciler, async_trait, digest};

use crate::api::{Download, StorageDownloadURL};
use crate::connection::Proxmox;
use crate::policy::Policy;
use crate::problems::{Problems, ensure_readable, given};
use crate::pve::{self, Params, param};
use crate::task::{Record, Tracker, Work, explain};
use crate::{deletion, metrics};

const URL: &str = "spec.url";

pub fn controller(proxmox: &Arc<Proxmox>) -> Controller {
    Controller::new(Downloads(proxmox.clone()))
        .finalizer("storagedownloadurl.proxmox.alperen.cloud/finalizer")
        .mirror_ready("Available")
}

struct Downloads(Arc<Proxmox>);

#[async_trait]
impl Reconciler for Downloads {
    type Object = StorageDownloadURL;

    async fn reconcile(&self, pass: &mut Pass<StorageDownloadURL>) -> Result<Outcome> {
        explain(self.bring_about(pass).await)
    }

    async fn cleanup(&self, pass: &mut Pass<StorageDownloadURL>) -> Result<Outcome> {
        pass.set_condition("Deleting", true, "Deleting", "The object is being deleted");
        explain(self.let_go(pass).await)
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
    async fn bring_about(&self, pass: &mut Pass<StorageDownloadURL>) -> Result<Outcome> {
        let mut problems = Problems::default();
        check("spec", &pass.object().spec.download, &mut problems);
        let download = problems.or(pass.object().spec.download.clone())?;
        let (node, volume) = (&download.node, download.volume());
        let mut tracker = self.tracker(pass).await?;
        let finished = follow(pass, &mut tracker).await?;
        ensure_no_download(&tracker, node, &volume).await?;
        let present = tracker
            .client()
            .has_file(node, &volume)
            .await
            .with_context(|| format!("Looking for {volume}"))?;

        let mut record = Record::of(pass.object());
        if let (Some(old_node), Some(old)) = (record.node.clone(), record.volume.clone())
            && (&old_node, &old) != (node, &volume)
        {
            pass.warn(
                "FileLeft",
                format!("{old} stays on node {old_node}; remove it in Proxmox if it is not needed"),
            );
            (record.node, record.volume) = (None, None);
            record.fixed.clear();
        }
        if !present {
            record.store(pass.object_mut())?;
            return fetch(pass, tracker, &download, finished).await;
        }
        let url = digest(&download.url);
        if *record.fixed.entry(URL.to_owned()).or_insert_with(|| url.clone()) != url {
            let message =
                "spec.url has changed, and the file is not downloaded again; change spec.filename too";
            pass.set_condition("SpecHonoured", false, "OnlyAtCreation", message);
            pass.warn("OnlyAtCreation", message);
        }
        let reason = if record.volume.is_some() { "Downloaded" } else { "Available" };
        record.store(pass.object_mut())?;
        pass.settle(&mut tracker)?;
        // Without a record, this word would later pass for kubemox's claim on the file.
        if !pass.is_dry_run() {
            pass.checkpoint().await?;
            pass.object_mut().status.get_or_insert_default().status = Some("Completed".to_owned());
        }
        Ok(Outcome::ready(reason, format!("{volume} is on node {node}")))
    }

    async fn let_go(&self, pass: &mut Pass<StorageDownloadURL>) -> Result<Outcome> {
        let Record { node: Some(node), volume: Some(volume), .. } = claim(pass.object()) else {
            return Ok(Outcome::ready("Deleted", "This object downloaded no file, so none is removed"));
        };
        ensure_readable(pass, &["spec.connectionRef"])?;
        let connection = pass.object().spec.connection_ref.clone();
        if let Some(objection) = deletion::objection(pass, connection.as_ref(), "file").await? {
            return Ok(objection);
        }
        let mut tracker = self.tracker(pass).await?;
        let endpoint = tracker.client().access().endpoint.to_string();
        if Record::of(pass.object()).endpoint.is_some_and(|before| before != endpoint) {
            return Ok(Outcome::ready(
                "Deleted",
                format!("{volume} was downloaded through another endpoint, so it stays"),
            ));
        }
        follow(pass, &mut tracker).await?;
        ensure_no_download(&tracker, &node, &volume).await?;
        let session = tracker.session.clone();
        let present = match session.client.has_file(&node, &volume).await {
            Err(error) if error.says("storage") && error.says("does not exist") => false,
            present => present.with_context(|| format!("Looking for {volume}"))?,
        };
        if present {
            pass.confirm().await?;
            let action = format!("remove {volume} from node {node}");
            let call = session.client.delete_file(&node, &volume);
            if let Some(outcome) = tracker.start(pass, Work::RemovingFile, action, call).await?.outcome() {
                return Ok(outcome);
            }
        }
        Ok(Outcome::ready("Deleted", format!("{volume} is gone")))
    }

    async fn tracker(&self, pass: &mut Pass<StorageDownloadURL>) -> Result<Tracker> {
        let tracker = self.0.tracker(pass, pass.object().spec.connection_ref.clone()).await?;
        claim(pass.object()).store(pass.object_mut())?;
        Ok(tracker)
    }
}

async fn fetch(
    pass: &mut Pass<StorageDownloadURL>,
    mut tracker: Tracker,
    download: &Download,
    finished: Option<Work>,
) -> Result<Outcome> {
    let (session, volume) = (tracker.session.clone(), download.volume());
    let mut record = Record::of(pass.object());
    if finished == Some(Work::Downloading) && record.volume.is_some() {
        return pass.fail(&mut tracker, format!("The download ended, but {volume} is not on the storage"));
    }
    if let Some(outcome) = pass.backoff(&tracker) {
        return Ok(outcome);
    }
    let action = format!("download {volume} on node {}", download.node);
    let missing = Outcome::waiting("Downloading", format!("{volume} is missing"));
    if !pass.approve_one(&action) {
        return Ok(missing);
    }
    (record.node, record.volume) = (Some(download.node.clone()), Some(volume.clone()));
    record.endpoint = Some(session.client.access().endpoint.to_string());
    record.fixed.insert(URL.to_owned(), digest(&download.url));
    record.store(pass.object_mut())?;
    pass.object_mut().status.get_or_insert_default().status = None;
    pass.checkpoint().await?;
    let call = session.client.download(&download.node, &download.storage, params(download));
    let started = tracker.start(pass, Work::Downloading, action, call).await;
    if started.as_ref().is_err_and(|error| error.downcast_ref().is_some_and(pve::Error::had_no_effect)) {
        disown(pass)?;
    }
    Ok(started?.outcome().unwrap_or(missing))
}

async fn follow(pass: &mut Pass<StorageDownloadURL>, tracker: &mut Tracker) -> Result<Option<Work>> {
    let was_downloading = Record::of(pass.object()).task.is_some_and(|task| task.work == Work::Downloading);
    match tracker.follow(pass).await? {
        Followed::Idle => Ok(None),
        Followed::Succeeded(task) => Ok(Some(task.work)),
        Followed::Failed(outcome) if was_downloading => disown(pass).and(Err(outcome.into())),
        Followed::Running(outcome) | Followed::Failed(outcome) => Err(outcome.into()),
    }
}

/// A download that failed made no file, so one that turns up later is someone else's.
fn disown(pass: &mut Pass<StorageDownloadURL>) -> Result<()> {
    Record::edit(pass.object_mut(), |record| (record.node, record.volume) = (None, None))
}

/// The record, or for an object that kubemox completed, one that says the same.
fn claim(object: &StorageDownloadURL) -> Record {
    let (record, download) = (Record::of(object), &object.spec.download);
    if !object.is_completed() || !record.fixed.is_empty() || record.volume.is_some() {
        return record;
    }
    Record { node: Some(download.node.clone()), volume: Some(download.volume()), ..record }
}

/// Ends the pass while the file is being downloaded, which may be by a request of ours whose reply was lost.
async fn ensure_no_download(tracker: &Tracker, node: &str, volume: &str) -> Result<()> {
    let running = tracker.client().running_tasks(node, None).await;
    let running = running.with_context(|| format!("Listing the tasks of node {node}"))?;
    match running
        .iter()
        .find(|task| task.kind() == "download" && volume.rsplit('/').next() == Some(task.subject()))
    {
        Some(task) => bail!(Work::Downloading.under_way(Some(task))),
        None => Ok(()),
    }
}

pub fn check(at: &str, download: &Download, problems: &mut Problems) {
    problems.dns_name(&format!("{at}.node"), &download.node);
    problems.id(&format!("{at}.storage"), &download.storage);
    let known = matches!(download.content.as_str(), "iso" | "vztmpl" | "import");
    problems.require(known, format!("{at}.content must be iso, vztmpl or import"));
    problems.require(
        download.stored_name().trim_matches('.').contains('.'),
        format!("{at}.filename must be a name with an extension"),
    );
    let is_web = ["http://", "https://"].iter().any(|scheme| download.url.starts_with(scheme));
    problems.require(is_web, format!("{at}.url must start with http:// or https://"));
    let paired = given(&download.checksum).is_some() == given(&download.checksum_algorithm).is_some();
    problems.require(paired, format!("{at}.checksum and {at}.checksumAlgorithm go together"));
}

fn params(download: &Download) -> Params {
    let mut params = vec![
        param("url", &download.url),
        param("content", &download.content),
        param("filename", download.stored_name()),
    ];
    let optional = [
        ("checksum", &download.checksum),
        ("checksum-algorithm", &download.checksum_algorithm),
        ("compression", &download.compression),
    ];
    params.extend(
        optional
            .into_iter()
            .filter_map(|(name, value)| Some(param(name, given(value)?.trim().to_lowercase()))),
    );
    params.extend(download.verify_certificate.map(|verify| param("verify-certificates", u8::from(verify))));
    params
}
