//! Takes the first action of a plan. Nothing else in this operator changes a guest.

use std::ops::ControlFlow;

use anyhow::{Context, Result, bail};
use k8s_openapi::jiff::Timestamp;
use reconcile_core::operation::{Followed, Started};
use reconcile_core::{Outcome, Pass};

use super::locate::{self, Lookup};
use super::mark::owner_of;
use super::object::GuestObject;
use super::observation::{locked, pause_for};
use super::plan::{self, Action, Change, Creation, Plan};
use super::user_data::Iso;
use super::vmid;
use crate::api::Image;
use crate::connection::Session;
use crate::pve::{self, Client, Guest, HaChange, Location, Upid, param};
use crate::task::{Migration, Record, SOON, StoredFile, Tracker, Work};

pub enum Acted {
    /// The plan has no action, or this is a dry run.
    Nothing,
    /// The action took effect at once.
    Changed,
    /// A task runs, or the action has to wait.
    Waiting(Outcome),
}

impl From<Started> for Acted {
    fn from(started: Started) -> Self {
        match started {
            Started::Previewed => Self::Nothing,
            Started::Done => Self::Changed,
            Started::Running(outcome) | Started::Held(outcome) => Self::Waiting(outcome),
        }
    }
}

/// Breaks while the recorded task runs, or when it has failed. Goes on with the work of one that has just succeeded.
pub async fn follow<K: GuestObject>(
    pass: &mut Pass<K>,
    tracker: &mut Tracker,
) -> Result<ControlFlow<Outcome, Option<Work>>> {
    let Some(task) = Record::of(pass.object()).task else { return Ok(ControlFlow::Continue(None)) };
    Ok(match tracker.follow(pass).await? {
        Followed::Idle => ControlFlow::Continue(None),
        Followed::Running(outcome) => ControlFlow::Break(outcome),
        Followed::Succeeded(_) => {
            Record::edit(pass.object_mut(), |record| plan::after_success(record, task.work))?;
            ControlFlow::Continue(Some(task.work))
        }
        Followed::Failed(outcome) => {
            let mut record = Record::of(pass.object());
            plan::after_failure(&mut record, task.work, Timestamp::now().as_second());
            record.store(pass.object_mut())?;
            if record.failure.is_some() { ControlFlow::Break(outcome) } else { ControlFlow::Continue(None) }
        }
    })
}

pub async fn take_step<K: GuestObject>(
    pass: &mut Pass<K>,
    tracker: &mut Tracker,
    plan: &Plan,
) -> Result<Acted> {
    if let Some(binding) = &plan.binding {
        binding.record.store(pass.object_mut())?;
        pass.object_mut().set_applied_image(binding.applied_image.as_ref());
    }
    plan.events.iter().for_each(|(reason, message)| pass.event(reason, message));
    plan.warnings.iter().for_each(|(reason, message)| pass.warn(reason, message));
    if let Some(awaited) = plan.awaited {
        Record::edit(pass.object_mut(), |record| record.missing_since = Some(awaited.since))?;
        let uid = Record::of(pass.object()).uid;
        vmid::reserve(&mut *tracker.session.allocation.lock().await, awaited.vmid, &uid);
    }
    if let Some(failure) = &plan.failure {
        return Ok(Acted::Waiting(pass.fail(tracker, failure)?));
    }
    if plan.is_settled {
        pass.settle(tracker)?;
    }
    if let Some(outcome) = pass.backoff(tracker).filter(|_| !plan.actions.is_empty()) {
        return Ok(Acted::Waiting(outcome));
    }
    match plan.actions.iter().find(|action| pass.approve_one(action)) {
        None => Ok(Acted::Nothing),
        Some(action @ Action::Pull { node, image }) => pull(pass, tracker, action, node, image).await,
        Some(action @ Action::Create(creation)) => create(pass, tracker, action, creation).await,
        Some(action @ Action::Change(guest, step)) => change(pass, tracker, action, guest, step).await,
        Some(action @ Action::Upload { node, iso, file }) => {
            upload(pass, tracker, action, node, iso, file).await
        }
        Some(action @ Action::RemoveFile { node, file }) => {
            remove_file(pass, tracker, action, node, file).await
        }
        Some(action @ Action::Ha(step)) => change_ha(pass, tracker, action, step).await,
    }
}

async fn upload<K: GuestObject>(
    pass: &mut Pass<K>,
    tracker: &mut Tracker,
    action: &Action,
    node: &str,
    iso: &Iso,
    file: &StoredFile,
) -> Result<Acted> {
    let image = iso.build()?;
    Record::edit(pass.object_mut(), |record| record.user_data_files.extend([file.clone()]))?;
    checkpoint(pass).await?;
    let session = tracker.session.clone();
    let call = session.client.upload_iso(node, &iso.storage, &iso.file_name, &image);
    Ok(tracker.start(pass, Work::Uploading, action.to_string(), call).await?.into())
}

/// A file leaves the record only once it is seen to be gone.
async fn remove_file<K: GuestObject>(
    pass: &mut Pass<K>,
    tracker: &mut Tracker,
    action: &Action,
    node: &str,
    file: &StoredFile,
) -> Result<Acted> {
    let session = tracker.session.clone();
    let is_present = match session.client.has_file(node, &file.volume).await {
        // The spec named a storage that could never have taken the file.
        Err(error)
            if ["does not exist", "no such storage", "is not available on node"]
                .iter()
                .any(|it| error.says(it)) =>
        {
            false
        }
        listed => listed.with_context(|| format!("Looking for {} on node {node}", file.volume))?,
    };
    if !is_present {
        Record::edit(pass.object_mut(), |record| record.user_data_files.retain(|it| it != file))?;
        return Ok(Acted::Changed);
    }
    let call = session.client.delete_file(node, &file.volume);
    Ok(tracker.start(pass, Work::RemovingFile, action.to_string(), call).await?.into())
}

async fn change_ha<K: GuestObject>(
    pass: &mut Pass<K>,
    tracker: &mut Tracker,
    action: &Action,
    change: &HaChange,
) -> Result<Acted> {
    Record::edit(pass.object_mut(), |record| record.changed = true)?;
    checkpoint(pass).await?;
    if pass.object().meta().deletion_timestamp.is_some() {
        // A guest that has been given deletion protection since the pass looked keeps its HA.
        pass.confirm().await?;
    }
    let session = tracker.session.clone();
    let call = async { session.client.change_ha(change).await.map(|()| None) };
    Ok(tracker.start(pass, Work::UpdatingHa, action.to_string(), call).await?.into())
}

async fn pull<K: GuestObject>(
    pass: &mut Pass<K>,
    tracker: &mut Tracker,
    action: &Action,
    node: &str,
    image: &Image,
) -> Result<Acted> {
    let session = tracker.session.clone();
    // Proxmox would run two pulls of one image side by side, so a node gets one at a time.
    let _allocation = session.allocation.lock().await;
    let running = session.client.running_tasks(node, None).await.context("Listing tasks")?;
    let present = session.client.has_file(node, &image.volume()).await;
    if present.with_context(|| format!("Listing spec.template.image.storage {}", image.storage))? {
        return Ok(Acted::Changed);
    }
    if let Some(task) = running.iter().find(|task| task.kind() == "ociregistrypull") {
        return Ok(Acted::Waiting(Work::Pulling.under_way(Some(task))));
    }
    let stem = image.stem();
    let call = session.client.pull_image(node, &image.storage, &image.reference, &stem);
    Ok(tracker.start(pass, Work::Pulling, action.to_string(), call).await?.into())
}

async fn create<K: GuestObject>(
    pass: &mut Pass<K>,
    tracker: &mut Tracker,
    action: &Action,
    creation: &Creation,
) -> Result<Acted> {
    let session = tracker.session.clone();
    let client = &session.client;
    let mut reservations = session.allocation.lock().await;
    if let Some(source) = &creation.source
        && let Some(outcome) = wait_for_source(&session, source).await?
    {
        return Ok(Acted::Waiting(outcome));
    }
    let listed = client.guests().await.context("Listing guests")?;
    // The recorded VMID may have been taken since the pass looked, and by our own late request.
    if let Some(recorded) = creation.recorded_vmid {
        match locate::by_vmid(client, &creation.scope, &listed, recorded).await? {
            Lookup::Guest(guest) if owner_of(&guest).as_ref() == Some(&creation.owner) => {
                return Ok(Acted::Changed);
            }
            Lookup::Busy(outcome) => return Ok(Acted::Waiting(outcome)),
            Lookup::Guest(_) | Lookup::Nothing => {}
        }
    }
    let mut taken = vmid::taken(&mut reservations, &listed, &creation.owner.uid);
    taken.extend(&creation.blocked_vmids);
    let Some(vmid) = vmid::choose(client, creation.vmids.as_ref(), creation.recorded_vmid, &taken).await?
    else {
        bail!(plan::no_vmid(creation.vmids.as_ref()));
    };
    vmid::reserve(&mut reservations, vmid, &creation.owner.uid);

    Record::edit(pass.object_mut(), |record| creation.record_intent(record, vmid))?;
    match creation.upgraded_guest() {
        Some(at) => pass.event("Replacing", format!("Upgrading {at} to {}", creation.origin)),
        None => pass.object_mut().set_applied_image(creation.image.as_ref()),
    }
    checkpoint(pass).await?;
    let mut options = creation.options.clone();
    options.push(param("description", creation.notes(vmid)));
    let call = async {
        match &creation.source {
            Some(source) => client.clone_guest(&source.at, vmid, options).await,
            None => {
                let at = Location { kind: creation.scope.kind, node: creation.node.clone(), vmid };
                client.create_guest(&at, options).await
            }
        }
    };
    Ok(tracker.start(pass, Work::Creating, format!("{action} as {vmid}"), call).await?.into())
}

/// A container's clone locks its source, so another object's clone may have locked it since the pass looked.
async fn wait_for_source(session: &Session, source: &Guest) -> Result<Option<Outcome>> {
    let config = match source.lock() {
        Some(_) => source.config.clone(),
        None => {
            session.client.config(&source.at).await.with_context(|| format!("Reading {} again", source.at))?
        }
    };
    let wait =
        |lock| locked(&source.at, lock).recheck_after(session.turn_to_clone(source.at.vmid, pause_for(lock)));
    Ok(config.get("lock").map(wait))
}

async fn change<K: GuestObject>(
    pass: &mut Pass<K>,
    tracker: &mut Tracker,
    action: &Action,
    guest: &Guest,
    change: &Change,
) -> Result<Acted> {
    let session = tracker.session.clone();
    let client = &session.client;
    if let Some(outcome) = change.obstacle(guest) {
        return Ok(Acted::Waiting(outcome));
    }
    if let Some(outcome) = locate::running_task(client, &guest.at).await? {
        return Ok(Acted::Waiting(outcome));
    }
    if change.is_irreversible() {
        // The object may have been given deletion protection since the pass looked, and the VMID may have been reused.
        pass.confirm().await?;
        let config = client.config(&guest.at).await.with_context(|| format!("Reading {} again", guest.at))?;
        if config.get("digest") != guest.config.get("digest") {
            let message = format!("Looking again at {}, which has just changed", guest.at);
            return Ok(Acted::Waiting(Outcome::waiting("GuestLocked", message).recheck_after(SOON)));
        }
    }
    let before = Record::of(pass.object());
    Record::edit(pass.object_mut(), |record| change.record_intent(record, guest))?;
    // What the plan has noted of a device or of the helper cannot be read again once that is changed or gone.
    let loses_evidence = matches!(change, Change::Configure { .. } | Change::Allocate(_) | Change::Destroy);
    if loses_evidence || Record::of(pass.object()) != before {
        checkpoint(pass).await?;
    }
    if *change == Change::Destroy {
        // Its VMID is free again at once, however lately it was chosen.
        session.allocation.lock().await.remove(&guest.at.vmid);
    }
    let started = tracker.start(pass, change.work(), action.to_string(), send(client, guest, change)).await;
    if let (Change::Relocate { migration, .. }, Err(error)) = (change, &started)
        && error.downcast_ref().is_some_and(|error: &pve::Error| error.had_no_effect() && !error.is_busy())
    {
        let refused = Migration { error: Some(error.root_cause().to_string()), ..migration.clone() };
        Record::edit(pass.object_mut(), |record| record.migration = Some(refused))?;
        return Ok(Acted::Changed);
    }
    let started = started?;
    if matches!(started, Started::Done | Started::Running(_)) {
        record_effect(pass, guest, change)?;
    }
    Ok(started.into())
}

async fn send(client: &Client, guest: &Guest, change: &Change) -> pve::Result<Option<Upid>> {
    let at = &guest.at;
    let options = match change {
        Change::Mark { notes, .. } | Change::Summarise(notes) => vec![param("description", notes)],
        Change::EraseRoot { slot, .. } => vec![param("delete", slot)],
        Change::Configure { options, .. }
        | Change::PrepareHelper(options)
        | Change::SwapRoot(options)
        | Change::RestoreRoot(options) => options.clone(),
        Change::AttachRoot { slot, drive, .. } => vec![param(slot, drive)],
        Change::MoveDisk { disk, to, slot } => return client.move_volume(at, disk, *to, slot).await,
        Change::RollBack { snapshot, .. } => return client.roll_back(at, snapshot).await,
        Change::Relocate { migration, timeout_seconds } if guest.power.is_running() => {
            return client.migrate_running(at, &migration.to, *timeout_seconds).await;
        }
        Change::Relocate { migration, .. } => return client.migrate(at, &migration.to).await,
        Change::Allocate(options) => return client.allocate(at, &guest.config, options.clone()).await,
        Change::Grow(disk, gib) => return client.resize(at, disk, *gib).await,
        Change::MoveRoot { to, slot } => return client.move_volume(at, "mp0", *to, slot).await,
        Change::Start => return client.start(at).await,
        Change::Stop(shutdown) | Change::Reboot(shutdown) | Change::StopTemporarily(shutdown) => {
            return client.shut_down(at, *shutdown).await;
        }
        Change::RebootOutsideHa(timeout) => return client.reboot(at, *timeout).await,
        Change::ConvertToTemplate => return client.convert_to_template(at).await,
        Change::Migrate(node) => return client.migrate(at, node).await,
        Change::Destroy => return client.destroy(at).await,
    };
    client.configure(at, &guest.config, options).await.map(|()| None)
}

/// Records what is true only now that Proxmox has accepted the change.
fn record_effect<K: GuestObject>(pass: &mut Pass<K>, guest: &Guest, change: &Change) -> Result<()> {
    let at = &guest.at;
    match change {
        Change::Mark { binding, .. } => {
            let repeats = Record::of(pass.object()).repeats;
            Record { repeats, ..binding.record.clone() }.store(pass.object_mut())?;
            pass.object_mut().set_applied_image(binding.applied_image.as_ref());
            pass.event("Adopted", format!("Adopted {at} on node {}", at.node));
        }
        Change::Configure { options, password_version } => {
            if password_version.is_some() {
                Record::edit(pass.object_mut(), |record| record.password = password_version.clone())?;
            }
            pass.event("Updated", format!("Set {} on {at}", plan::describe(options)));
        }
        Change::Relocate { migration, .. } => {
            Record::edit(pass.object_mut(), |record| record.migration = Some(migration.clone()))?;
            pass.event("Migrating", format!("Migrating {at} from node {} to {}", at.node, migration.to));
        }
        Change::RollBack { snapshot, .. } => {
            pass.event("RollingBack", format!("Rolling {at} back to snapshot {snapshot}"));
        }
        Change::Reboot(_) | Change::RebootOutsideHa(_) => {
            pass.event("Rebooting", format!("Rebooting {at} to apply changes"));
        }
        _ => {}
    }
    Ok(())
}

async fn checkpoint<K: GuestObject>(pass: &mut Pass<K>) -> Result<()> {
    pass.object_mut().copy_record_to_status();
    pass.checkpoint().await
}
