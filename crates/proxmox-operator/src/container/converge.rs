//! Carries out the plan for an existing guest, and reports on it.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::jiff::Timestamp;
use reconcile_core::{Outcome, Pass};

use super::create;
use super::plan::{self, Action, Plan};
use super::wanted::Wanted;
use crate::api::{Container, GuestStatus};
use crate::connection::Sighting;
use crate::guest::{self, Guest, Policy, Proof, Steward, Work};
use crate::pve::{Params, param};

/// For this long after a start, a guest without an address is probably still asking for one.
const BOOT_SECONDS: u64 = 120;

pub async fn run(
    pass: &mut Pass<Container>,
    steward: &mut Steward,
    wanted: &Wanted,
    mut guest: Guest,
    mut proof: Proof,
    finished: Option<Work>,
) -> Result<Outcome> {
    if proof != Proof::Marked && wanted.policy.manages() && mark(pass, steward, &mut guest).await? {
        proof = Proof::Marked;
    }
    let adopting = steward.record.vmid != Some(guest.at.vmid) || proof != Proof::Marked;
    let applied = plan::applied_image(wanted, &guest, pass.object().applied_image(), adopting);
    update_record(steward, wanted, &guest, adopting);
    // Until the guest is marked, the absence of a record is part of the proof that it is ours.
    if proof == Proof::Marked {
        steward.record.keep(pass)?;
        pass.object_mut().set_applied_image(applied.as_ref());
    }
    let has_address = report(pass, steward, &guest, proof).await;
    if finished == Some(Work::Creating) {
        pass.event("Created", format!("Created {} on node {}", guest.at, guest.at.node));
    }
    if finished == Some(Work::Starting) && !guest.power.is_running() && !guest.power.is_ha_managed() {
        return steward.fail(
            pass,
            "The container stopped right after it was started; see its console in Proxmox".into(),
        );
    }

    let Plan { mut actions, differences } = plan::plan(wanted, &guest, &steward.record, applied.as_ref());
    report_differences(pass, &differences);
    if wanted.policy == Policy::WatchOnly {
        actions.clear();
    }
    for action in actions {
        act(pass, steward, wanted, &mut guest, action).await?;
    }

    if proof == Proof::Marked {
        (steward.record.new, steward.record.failure) = (false, None);
        steward.record.keep(pass)?;
    }
    let state = if guest.power.is_running() { ("Running", "running") } else { ("Stopped", "stopped") };
    let ready = Outcome::ready(
        state.0,
        format!("Container {} is {} on node {}", guest.at.vmid, state.1, guest.at.node),
    );
    Ok(match guest.power.uptime {
        Some(uptime @ ..BOOT_SECONDS) if guest.power.is_running() && !has_address => {
            ready.recheck_after(Duration::from_secs(1 + uptime / 2))
        }
        _ => ready,
    })
}

/// Stops status from describing a guest that is not there, or is no longer ours. The id stays, as a clue.
pub fn lose_sight(pass: &mut Pass<Container>) {
    if let Some(guest) = pass.object_mut().status.as_mut().and_then(|status| status.status.as_mut()) {
        let [state, uptime, ip_address] = ["unknown", "0d0h0m0s", "nil"].map(|text| Some(text.to_owned()));
        *guest = GuestStatus { state, uptime, ip_address, ..guest.clone() };
    }
}

/// Whether the guest now bears our mark, as it does unless this is a dry run.
async fn mark(pass: &mut Pass<Container>, steward: &Steward, guest: &mut Guest) -> Result<bool> {
    let notes = steward.identity.marked_notes(guest.at.vmid, guest.config.get("description"));
    let action = format!("mark {} as this object's", guest.at);
    let marked = configure(pass, steward, guest, action, vec![param("description", notes)]).await?;
    pass.event("Adopted", format!("Adopted {} on node {}", guest.at, guest.at.node));
    Ok(marked)
}

fn update_record(steward: &mut Steward, wanted: &Wanted, guest: &Guest, adopting: bool) {
    let (endpoint, lacking) =
        (steward.client().access().endpoint.to_string(), plan::tolerated(wanted, guest));
    let record = &mut steward.record;
    record.endpoint = Some(endpoint);
    if adopting {
        (record.vmid, record.new) = (Some(guest.at.vmid), false);
        (record.template, record.tolerated) = (wanted.template().cloned(), lacking);
    } else {
        record.tolerated.retain(|option, value| lacking.get(option) == Some(value));
    }
}

async fn act(
    pass: &mut Pass<Container>,
    steward: &mut Steward,
    wanted: &Wanted,
    guest: &mut Guest,
    action: Action,
) -> Result<()> {
    let (at, session) = (guest.at.clone(), steward.session.clone());
    match action {
        Action::Configure(options) => {
            let changes =
                options.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(" ");
            configure(pass, steward, guest, format!("set {changes} on {at}"), options).await?;
            pass.event("Updated", format!("Set {changes} on {at}"));
            session.watch(pass, sighting(guest));
            Ok(())
        }
        Action::Grow(gib) => {
            steward.ensure_rested(pass)?;
            steward.ensure_idle(guest).await?;
            let action = format!("grow the root disk of {at} to {gib} GiB");
            steward.launch(pass, Work::Resizing, action, session.client.resize(&at, "rootfs", gib)).await
        }
        Action::Start => {
            steward.ensure_rested(pass)?;
            steward.ensure_idle(guest).await?;
            steward.launch(pass, Work::Starting, format!("start {at}"), session.client.start(&at)).await
        }
        Action::Replace(image) => {
            // The old guest goes only once the new one has all that it needs.
            create::ensure_node(steward, wanted).await?;
            create::pull(pass, steward, wanted, &image).await?;
            pass.event("Replacing", format!("Replacing {at} with one made from {}", image.reference));
            steward.destroy(pass, guest).await?;
            pass.act(create::describe(wanted), async { Ok(()) }).await.map(drop)
        }
    }
}

/// Writes options and reads the guest again. Says whether it did, as it does unless this is a dry run.
async fn configure(
    pass: &mut Pass<Container>,
    steward: &Steward,
    guest: &mut Guest,
    action: String,
    options: Params,
) -> Result<bool> {
    guest.ensure_unlocked()?;
    let effect = async {
        steward
            .client()
            .configure(&guest.at, &guest.config, options)
            .await
            .with_context(|| format!("Trying to {action}"))?;
        steward.client().config(&guest.at).await.context("Reading the new configuration")
    };
    let written = pass.act(&action, effect).await?;
    Ok(written.map(|config| guest.config = config).is_some())
}

/// Puts the guest into status and under the poll's watch. Says whether it has an address.
async fn report(pass: &mut Pass<Container>, steward: &Steward, guest: &Guest, proof: Proof) -> bool {
    steward.session.watch(pass, sighting(guest));
    let status = pass.object_mut().status.get_or_insert_default();
    let last_address = || status.status.as_ref()?.ip_address.as_ref()?.parse().ok();
    let address = if guest.power.is_running() {
        // The address is a courtesy that old versions cannot give, so a failure keeps the last one.
        steward.client().container_address(&guest.at).await.unwrap_or_else(|_| last_address())
    } else {
        None
    };
    let (observed, now) = (
        guest::observed(guest, proof, address, guest.config.get("ostype").unwrap_or("LXC")),
        Timestamp::now(),
    );
    if guest::is_due(status.status.as_ref(), status.last_observed.as_deref(), &observed, now) {
        status.status = Some(observed);
        status.last_observed = Some(format!("{now:.0}"));
    }
    address.is_some()
}

fn report_differences(pass: &mut Pass<Container>, differences: &[(&'static str, String)]) {
    let Some((reason, _)) = differences.first() else {
        return pass.set_condition("SpecHonoured", true, "Honoured", "Every field of the spec is acted on");
    };
    let message = differences.iter().map(|(_, message)| message.as_str()).collect::<Vec<_>>().join(". ");
    pass.set_condition("SpecHonoured", false, reason, &message);
    pass.warn(reason, message);
}

fn sighting(guest: &Guest) -> Sighting {
    Sighting {
        at: guest.at.clone(),
        name: guest.name().map(str::to_owned),
        running: guest.power.is_running(),
        cpus: guest.config.number("cores"),
        memory_mib: guest.config.memory(),
    }
}
