//! Leader election. Each replica has a backend of its own, which shows who did the work.

use anyhow::Result;
use harness::{Namespace, Operator, RunningOperator, Signal, eventually};
use serde_json::json;

use crate::backend::{Backend, HOLD};
use crate::{KIND, create, puppeteer, stage};

/// Short enough to wait out, with a renew deadline that a busy machine still meets.
pub const SHORT_TERM: &str = "10s";

pub fn candidate(backend: &Backend, term: &str) -> Operator {
    let flags = ["--leader-elect", "--leader-elect-renew-deadline=9s", "--leader-elect-retry-period=300ms"];
    let operator = puppeteer(backend).arg(format!("--leader-elect-lease-duration={term}"));
    flags.into_iter().fold(operator, Operator::arg)
}

pub async fn replica(ns: &Namespace, backend: &Backend, term: &str) -> Result<RunningOperator> {
    candidate(backend, term).start(ns).await
}

async fn leads(operator: &RunningOperator) -> Result<bool> {
    Ok(operator.metric("leader_election_master_status", &[("name", "puppet")]).await? == Some(1.0))
}

async fn hand_over(signal: Signal, term: &str) -> Result<()> {
    let ((ns, first), second) = (stage().await?, Backend::start().await?);
    let leader = replica(&ns, &first, term).await?;
    eventually("a leader", async || leads(&leader).await).await?;
    let standby = replica(&ns, &second, term).await?;
    create(&ns, "a").await?;
    ns.wait_ready(KIND, "a").await?;
    first.wait_calls("poll/all", first.calls("poll/all").len() + 3).await?;
    assert!(!leads(&standby).await? && second.calls("poll/all").is_empty());
    assert_eq!(standby.writes()?, []);

    leader.signal(signal)?;
    assert_eq!(leader.wait_exit().await?.success(), signal == Signal::SIGTERM);
    second.wait_calls("reconcile/a", 1).await?;
    assert!(leads(&standby).await?);
    assert_eq!(ns.get("Lease", "puppet").await?["spec"]["leaseTransitions"], 1);
    Ok(())
}

#[tokio::test]
async fn after_sigterm_a_standby_does_not_wait_for_the_term_to_end() -> Result<()> {
    hand_over(Signal::SIGTERM, "1h").await
}

#[tokio::test]
async fn after_sigkill_a_standby_takes_over_when_the_term_ends() -> Result<()> {
    hand_over(Signal::SIGKILL, SHORT_TERM).await
}

#[tokio::test]
async fn a_frozen_leader_wakes_to_exit_and_writes_nothing() -> Result<()> {
    let ((ns, first), second) = (stage().await?, Backend::start().await?);
    let leader = replica(&ns, &first, SHORT_TERM).await?;
    first.answer("reconcile/a", HOLD);
    create(&ns, "a").await?;
    first.wait_calls("reconcile/a", 1).await?;
    leader.signal(Signal::SIGSTOP)?;
    // It wakes with a pass to finish and a new object to start on, and the new leader gets in the way of neither.
    second.answer("reconcile/a", HOLD);
    let _standby = replica(&ns, &second, SHORT_TERM).await?;
    second.wait_calls("reconcile/a", 1).await?;
    first.answer("reconcile/a", "annotate");
    create(&ns, "b").await?;

    let before = leader.writes()?;
    leader.signal(Signal::SIGCONT)?;
    assert!(!leader.wait_exit().await?.success());
    assert!(leader.logs().contains("Lost the Lease"));
    ns.wait_ready(KIND, "b").await?;
    assert_eq!(leader.writes()?, before);
    assert!(first.calls("reconcile/b").is_empty());
    Ok(())
}

#[tokio::test]
async fn a_leader_whose_lease_is_taken_exits() -> Result<()> {
    let (ns, backend) = stage().await?;
    let leader = replica(&ns, &backend, "1h").await?;
    eventually("a leader", async || leads(&leader).await).await?;
    ns.patch("Lease", "puppet", json!({"spec": {"holderIdentity": "other"}})).await?;
    assert!(!leader.wait_exit().await?.success());
    assert_eq!(ns.get("Lease", "puppet").await?["spec"]["holderIdentity"], "other");
    Ok(())
}
