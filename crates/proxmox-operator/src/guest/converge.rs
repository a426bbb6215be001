//! Carries out the plan for an existing guest, and reports on it.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use reconcile_core::{Outcome, Pass};

use super::plan::{self, Action, Difference, Plan, PowerAction};
use super::{Guest, GuestObject, Proof, Setting, Steward, Wanted, create, status};
use crate::pve::{GuestKind, Params, Vmid, option_names, param};
use crate::task::{Record, SOON, Work};

/// For this long after a start, a guest without an address is probably still asking for one.
const BOOT_SECONDS: u64 = 300;
/// A pass costs three calls, and the poll notices nearly every change sooner.
const SHORTEST_RESYNC: Duration = Duration::from_secs(20 * 60);
pub const LONGEST_RESYNC: Duration = Duration::from_secs(80 * 60);

pub async fn run<K: GuestObject>(
    pass: &mut Pass<K>,
    steward: &mut Steward,
    wanted: &Wanted,
    guest: Guest,
    proof: Proof,
    finished: Option<Work>,
) -> Result<Outcome> {
    let mut turn = Turn { pass, steward, wanted, guest, proof };
    let applied = turn.bind().await?;
    let awaits_address = status::report(turn.pass, turn.steward, &turn.guest, turn.proof).await;
    turn.check_finished(finished)?;

    let Plan { actions, differences } = plan::plan(wanted, &turn.guest, turn.record(), applied.as_ref());
    report_differences(turn.pass, &differences);
    let replacing = matches!(actions[..], [Action::Replace(_)]);
    for action in actions {
        turn.act(action).await?;
    }
    let pending = turn.pending().await?;
    // A network device that could be plugged in is pending only if that failed, and then a start would fail too.
    let has_broken_nic =
        plugs_in_nics(&turn.guest) && turn.record().written.iter().any(|option| option.starts_with("net"));
    let needs_reboot = pending && !has_broken_nic;
    if let Some(action) = plan::power(wanted, &turn.guest, turn.record(), needs_reboot).filter(|_| !replacing)
    {
        turn.switch(action).await?;
    }

    let record = &mut turn.steward.tracker.record;
    // What has just been removed is no longer ours, should someone put it back.
    record.listed = plan::listed(wanted, &turn.guest.config, record);
    (record.new, record.rebooting, record.failure) = (record.new && turn.pass.is_dry_run(), false, None);
    turn.keep()?;
    Ok(settled(wanted, &turn.guest, awaits_address, pending))
}

struct Turn<'a, K> {
    pass: &'a mut Pass<K>,
    steward: &'a mut Steward,
    wanted: &'a Wanted,
    guest: Guest,
    proof: Proof,
}

impl<K: GuestObject> Turn<'_, K> {
    fn record(&self) -> &Record {
        &self.steward.tracker.record
    }

    /// Until the guest is marked, the absence of a record is part of the proof that it is ours.
    fn keep(&mut self) -> Result<()> {
        if self.proof == Proof::Marked { self.steward.tracker.record.keep(self.pass) } else { Ok(()) }
    }

    /// Marks the guest if need be, and brings the record up to date. Returns the image that it is made from.
    async fn bind(&mut self) -> Result<Option<crate::api::Image>> {
        if self.proof != Proof::Marked && self.wanted.policy.manages() {
            let (at, notes) = (self.guest.at.clone(), self.guest.config.get("description"));
            let notes = self.steward.identity.marked_notes(at.vmid, notes);
            if self
                .configure(format!("mark {at} as this object's"), vec![param("description", notes)])
                .await?
            {
                self.proof = Proof::Marked;
                self.pass.event("Adopted", format!("Adopted {at} on node {}", at.node));
            }
        }
        let (wanted, guest) = (self.wanted, &self.guest);
        let endpoint = Some(self.steward.client().access().endpoint.to_string());
        let record = &mut self.steward.tracker.record;
        let adopting = record.vmid != Some(guest.at.vmid) || self.proof != Proof::Marked;
        if adopting {
            let (uid, vmid, password) = (record.uid.clone(), Some(guest.at.vmid), password_version(wanted));
            *record = Record { uid, vmid, password, fixed: wanted.fixed.clone(), ..Record::default() };
            record.tolerated = plan::lacking(wanted, &guest.config, record);
        } else {
            let lacking = plan::lacking(wanted, &guest.config, record);
            record.tolerated.retain(|id, digest| lacking.get(id) == Some(digest));
        }
        record.endpoint = endpoint;
        record.listed = plan::listed(wanted, &guest.config, record);
        if !guest.power.is_running() {
            record.written.clear();
        }
        let applied = plan::applied_image(wanted, guest, self.pass.object().applied_image(), adopting);
        if self.proof == Proof::Marked {
            self.pass.object_mut().set_applied_image(applied.as_ref());
        }
        self.keep()?;
        Ok(applied)
    }

    fn check_finished(&mut self, finished: Option<Work>) -> Result<()> {
        let Guest { at, power, .. } = &self.guest;
        let (work, complaint) = match (finished, power.is_running()) {
            (Some(Work::Starting), false) => (Work::Starting, "The guest stopped right after it was started"),
            (Some(Work::Stopping), true) => {
                (Work::Stopping, "The guest is still running after it was stopped")
            }
            (Some(work @ (Work::Creating | Work::Converting)), _)
                if K::IS_TEMPLATE == (work == Work::Converting) =>
            {
                let reason = if K::IS_TEMPLATE { "VMTemplateCreated" } else { "Created" };
                self.pass.event(reason, format!("Created {at} on node {}", at.node));
                return Ok(());
            }
            _ => return Ok(()),
        };
        if power.is_ha_managed() {
            // The task has only filed a request with the HA manager.
            bail!(work.under_way(None).recheck_after(5 * SOON));
        }
        Err(self.steward.tracker.fail(self.pass, format!("{complaint}; see its console in Proxmox"))?.into())
    }

    async fn act(&mut self, action: Action) -> Result<()> {
        let (at, session) = (self.guest.at.clone(), self.steward.tracker.session.clone());
        match action {
            Action::Configure(options) => self.update(options).await,
            Action::Allocate(options) => {
                self.ensure_free().await?;
                self.note_writes(&options).await?;
                let action = format!("add {} to {at}", describe(&options));
                let call = session.client.allocate(&at, &self.guest.config, options);
                self.steward.tracker.launch(self.pass, Work::Allocating, action, call).await
            }
            Action::Grow(disk, gib) => {
                self.ensure_free().await?;
                let action = format!("grow {disk} of {at} to {gib} GiB");
                self.steward
                    .tracker
                    .launch(self.pass, Work::Resizing, action, session.client.resize(&at, &disk, gib))
                    .await
            }
            Action::Replace(image) => {
                // The old guest goes only once the new one has all that it needs.
                create::ensure_node(self.steward, self.wanted).await?;
                create::pull(self.pass, self.steward, self.wanted, &image).await?;
                self.pass
                    .event("Replacing", format!("Replacing {at} with one made from {}", image.reference));
                self.steward.destroy(self.pass, &self.guest).await?;
                self.pass.act(create::describe(self.wanted, at.kind), async { Ok(()) }).await.map(drop)
            }
        }
    }

    async fn update(&mut self, options: Params) -> Result<()> {
        let at = self.guest.at.clone();
        self.guest.ensure_unlocked()?;
        self.note_writes(&options).await?;
        let (changes, sets_password) =
            (describe(&options), options.iter().any(|(option, _)| option == "cipassword"));
        let untouched: Vec<_> = ["cores", "sockets", "memory", at.kind.name_option()]
            .into_iter()
            .filter(|polled| option_names(&options).all(|option| option != *polled))
            .collect();
        let before = self.guest.config.clone();
        if self.configure(format!("set {changes} on {at}"), options).await? && sets_password {
            self.steward.tracker.record.password = password_version(self.wanted);
        }
        self.pass.event("Updated", format!("Set {changes} on {at}"));
        // What someone else changed meanwhile has not been planned for, so the poll must still find it new.
        if untouched.iter().all(|option| before.get(option) == self.guest.config.get(option)) {
            status::watch(self.pass, self.steward, &self.guest);
        }
        self.keep()
    }

    async fn switch(&mut self, action: PowerAction) -> Result<()> {
        self.ensure_free().await?;
        let (at, session) = (self.guest.at.clone(), self.steward.tracker.session.clone());
        if action == PowerAction::Reboot {
            // A shutdown and a start, unlike Proxmox's own reboot, also work on a guest that does not answer.
            self.steward.tracker.record.rebooting = true;
            self.keep()?;
            self.pass.checkpoint().await?;
            self.pass.event("Rebooting", format!("Rebooting {at} to apply changes"));
        }
        let (client, tracker) = (&session.client, &mut self.steward.tracker);
        match action {
            PowerAction::Start => {
                tracker.launch(self.pass, Work::Starting, format!("start {at}"), client.start(&at)).await
            }
            PowerAction::Stop | PowerAction::Reboot => {
                self.pass.confirm().await?;
                let verb = if action == PowerAction::Stop { "stop" } else { "reboot" };
                tracker.launch(self.pass, Work::Stopping, format!("{verb} {at}"), client.shut_down(&at)).await
            }
            PowerAction::ConvertToTemplate => {
                let action = format!("turn {at} into a template");
                tracker.launch(self.pass, Work::Converting, action, client.convert_to_template(&at)).await
            }
        }
    }

    /// Whether a change of ours waits for a reboot. Changes that others left pending are none of our business.
    async fn pending(&mut self) -> Result<bool> {
        if self.record().written.is_empty() {
            return Ok(false);
        }
        let pending =
            self.steward.client().pending(&self.guest.at).await.context("Reading pending changes")?;
        self.steward.tracker.record.written.retain(|option| pending.contains(option));
        let options = Vec::from_iter(self.record().written.iter().map(String::as_str)).join(", ");
        if !options.is_empty() {
            self.pass.set_condition(
                "RebootPending",
                true,
                "ChangesPending",
                format!("These take effect at the next start: {options}"),
            );
        }
        self.keep()?;
        Ok(!options.is_empty())
    }

    async fn ensure_free(&self) -> Result<()> {
        self.steward.tracker.ensure_rested(self.pass)?;
        self.steward.ensure_idle(&self.guest).await
    }

    /// Puts on record what is about to be written, so that a crash cannot lose the reboot that it may need.
    async fn note_writes(&mut self, options: &Params) -> Result<()> {
        if self.guest.power.is_running() && !self.pass.is_dry_run() {
            self.steward.tracker.record.written.extend(option_names(options).map(str::to_owned));
        }
        self.keep()?;
        self.pass.checkpoint().await
    }

    /// Writes options and reads the guest again. Says whether it did, as it does unless this is a dry run.
    async fn configure(&mut self, action: String, options: Params) -> Result<bool> {
        let (steward, guest) = (&*self.steward, &self.guest);
        guest.ensure_unlocked()?;
        let effect = async {
            steward
                .client()
                .configure(&guest.at, &guest.config, options)
                .await
                .with_context(|| format!("Trying to {action}"))?;
            steward.read(guest.at.clone()).await.context("Reading the new configuration")
        };
        Ok(self.pass.act(&action, effect).await?.map(|changed| self.guest = changed).is_some())
    }
}

pub(super) fn password_version(wanted: &Wanted) -> Option<String> {
    let Setting::Password(password) = wanted.settings.get("cipassword")? else { return None };
    Some(password.version.clone())
}

fn plugs_in_nics(guest: &Guest) -> bool {
    guest.config.get("hotplug").is_none_or(|features| features == "1" || features.contains("network"))
}

/// Options for people to read, without the values that are secret or long.
fn describe(options: &Params) -> String {
    let show = |(option, value): &(String, String)| match option.as_str() {
        "cipassword" | "sshkeys" | "description" | "args" => option.clone(),
        _ => format!("{option}={value}"),
    };
    options.iter().map(show).collect::<Vec<_>>().join(" ")
}

fn report_differences<K: GuestObject>(pass: &mut Pass<K>, differences: &[Difference]) {
    let Some((reason, _)) = differences.first() else {
        return pass.set_condition("SpecHonoured", true, "Honoured", "Every field of the spec is acted on");
    };
    let message = differences.iter().map(|(_, message)| message.as_str()).collect::<Vec<_>>().join(". ");
    pass.set_condition("SpecHonoured", false, reason, &message);
    pass.warn(reason, message);
}

fn settled(wanted: &Wanted, guest: &Guest, awaits_address: bool, pending: bool) -> Outcome {
    let (vmid, node) = (guest.at.vmid, &guest.at.node);
    let noun = if guest.at.kind == GuestKind::Container { "Container" } else { "VM" };
    let outcome = match (wanted.is_template, guest.power.is_running()) {
        (true, _) if guest.is_template() => {
            Outcome::ready("Available", format!("Template {vmid} is on node {node}"))
        }
        (true, _) => Outcome::stalled(
            "NotATemplate",
            format!("VM {vmid} is not a template; convert it in Proxmox, or destroy it to have a new one"),
        ),
        (false, true) => Outcome::ready("Running", format!("{noun} {vmid} is running on node {node}")),
        (false, false) => Outcome::ready("Stopped", format!("{noun} {vmid} is stopped on node {node}")),
    };
    match guest.power.uptime {
        Some(uptime @ ..BOOT_SECONDS) if awaits_address => {
            outcome.recheck_after(Duration::from_secs(1 + uptime / 2))
        }
        // The poll cannot see every reboot.
        _ if pending => outcome.recheck_after(Duration::from_secs(300)),
        _ => outcome.recheck_after(resync_of(vmid)),
    }
}

/// All guests get a pass when the operator starts. With one period for all, they would go on falling due together.
fn resync_of(vmid: Vmid) -> Duration {
    // Multiples of the golden ratio lie evenly between whole numbers, however many of them there are.
    SHORTEST_RESYNC + (LONGEST_RESYNC - SHORTEST_RESYNC).mul_f64((f64::from(vmid) * 0.618_033_988_75).fract())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_resyncs_of_500_guests_never_take_100_calls_in_a_minute() {
        let mut calls = [0; 24 * 60];
        for period in (100..600).map(resync_of) {
            // The runtime shortens a period by a tenth, on average.
            let minutes = (1..).map(|round| period.mul_f64(0.9 * f64::from(round)).as_secs() as usize / 60);
            minutes.take_while(|minute| *minute < 24 * 60).for_each(|minute| calls[minute] += 3);
        }
        let busiest = calls.into_iter().max().unwrap();
        assert!(busiest < 90, "{busiest}");
    }
}
