//! A leader that is cut off from its Lease and from nothing else, and what a Lease cannot prevent.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use fault_proxy::{Call, Proxy, Reply, Upstream, Valve};
use harness::{Namespace, RunningOperator, eventually};
use serde_json::json;

use crate::backend::Backend;
use crate::leadership::{SHORT_TERM, candidate, replica};
use crate::{KIND, create, puppet, stage};

/// As `candidate` sets it.
const RENEW_DEADLINE: Duration = Duration::from_secs(9);

/// The leader's way to the API server.
#[derive(Default)]
struct Link {
    lease: Valve,
    /// Holds the writes to children and to status on their way to the server.
    writes: Valve,
    last_renewal: Mutex<Option<Instant>>,
    sent: Mutex<Vec<Instant>>,
    /// The last part of each such write's path, and the server's answer.
    answered: Mutex<Vec<(String, Option<u16>)>>,
}

impl Link {
    async fn carry(self: Arc<Self>, call: Call) -> Reply {
        let arrival = Instant::now();
        if call.path().contains("/leases") {
            self.lease.opened().await;
            if !call.is_get() {
                *self.last_renewal.lock().unwrap() = Some(arrival);
            }
        } else if !call.is_get() && !call.path().ends_with("/events") {
            self.sent.lock().unwrap().push(arrival);
            self.writes.opened().await;
            let reply = call.forward().await;
            let target = call.path().rsplit('/').next().unwrap().to_owned();
            self.answered.lock().unwrap().push((target, reply.status()));
            return reply;
        }
        call.forward().await
    }

    async fn lead(ns: &Namespace, backend: &Backend) -> Result<(Arc<Self>, Proxy, RunningOperator)> {
        let (link, (url, authority)) = (Arc::<Self>::default(), ns.cluster().api_server()?);
        let shared = link.clone();
        let proxy =
            Proxy::start(Upstream::new(&url, Some(&authority))?, move |call| shared.clone().carry(call))
                .await?;
        let leader = candidate(backend, SHORT_TERM).through(proxy.url()).arg("--resync-period=200ms");
        let leader = leader.start(ns).await?;
        create(ns, "a").await?;
        ns.wait_ready(KIND, "a").await?;
        Ok((link, proxy, leader))
    }
}

#[tokio::test]
async fn a_leader_that_is_cut_off_from_its_lease_stops_before_the_standby_starts() -> Result<()> {
    let ((ns, first), second) = (stage().await?, Backend::start().await?);
    let (link, _proxy, leader) = Link::lead(&ns, &first).await?;
    let _standby = replica(&ns, &second, SHORT_TERM).await?;
    // Each of these failures is new, so the leader has something to write for as long as it dares.
    first.answer("reconcile/a", "fail");
    link.lease.shut();
    let cut = Instant::now();
    let mut size = 0;
    eventually("the leader to give up", async || {
        size += 1;
        crate::edit(&ns, "a", size).await?;
        Ok(!leader.is_alive())
    })
    .await?;
    assert!(!leader.wait_exit().await?.success() && leader.logs().contains("Lost the Lease"));

    second.wait_calls("reconcile/a", 1).await?;
    let renewed = link.last_renewal.lock().unwrap().unwrap();
    let last_write = *link.sent.lock().unwrap().last().unwrap();
    let last_call = first.calls("reconcile/a").last().unwrap().at;
    assert!(last_write > cut, "the leader had stopped writing anyway");
    // The half second is for a request that began in time to reach the proxy.
    assert!(last_write.max(last_call) < renewed + RENEW_DEADLINE + Duration::from_millis(500));
    assert!(last_write.max(last_call) < second.calls("reconcile/a")[0].at);
    Ok(())
}

#[tokio::test]
async fn a_write_in_flight_outlives_its_leader_and_lands_unless_it_names_a_version() -> Result<()> {
    let ((ns, first), second) = (stage().await?, Backend::start().await?);
    let (link, _proxy, leader) = Link::lead(&ns, &first).await?;
    ns.apply_object(puppet("b", json!({}))).await?;
    ns.wait_ready(KIND, "b").await?;

    let counts = || (link.sent.lock().unwrap().len(), link.answered.lock().unwrap().len());
    // A write shows in the cluster before its answer has come back.
    eventually("the earlier writes' answers", async || Ok(counts().0 == counts().1)).await?;
    link.writes.shut();
    let (sent, answered) = counts();
    first.answer("reconcile/a", "stall");
    ns.patch(KIND, "b", json!({"spec": {"child": "late"}})).await?;
    eventually("both writes to be on their way", async || Ok(link.sent.lock().unwrap().len() == sent + 2))
        .await?;
    leader.kill();
    crate::edit(&ns, "a", 1).await?;
    ns.patch(KIND, "b", json!({"spec": {"child": null}})).await?;
    let _standby = replica(&ns, &second, SHORT_TERM).await?;
    ns.wait_ready(KIND, "a").await?;
    ns.wait_ready(KIND, "b").await?;

    link.writes.open();
    eventually("both to land", async || Ok(link.answered.lock().unwrap().len() == answered + 2)).await?;
    let mut answers = link.answered.lock().unwrap().split_off(answered);
    answers.sort();
    // A status write names the version that it saw. A creation has nothing to name, and so it lands.
    assert_eq!(answers, [("late".to_owned(), Some(201)), ("status".to_owned(), Some(409))]);
    ns.wait_ready(KIND, "a").await?;
    ns.delete(KIND, "b").await?;
    ns.wait_gone("ConfigMap", "late").await
}
