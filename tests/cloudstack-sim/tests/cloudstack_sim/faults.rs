//! Jobs, and the faults that a test can ask for.

use std::time::{Duration, Instant};

use cloudstack_sim::{NewEntry, Outage, Role, seed};

use crate::client::*;

#[tokio::test]
async fn a_job_takes_its_time() {
    let (cloud, admin) = start();
    let (id, duration) = (cloud.add_entry(NewEntry::named("a")), Duration::from_millis(200));
    cloud.set_job_duration(duration);
    let began = Instant::now();
    let accepted = admin.ok(DELETE, &[("id", &id)]).await;
    while admin.job(&accepted).await["jobstatus"] == 0 {
        assert!(began.elapsed() < Duration::from_mins(1), "the job never finished");
    }
    assert!(began.elapsed() >= duration);
    assert!(cloud.entry(&id).is_none());
}

#[tokio::test]
async fn a_held_create_has_made_its_entry_and_a_held_delete_has_done_nothing() {
    let (cloud, admin) = start();
    cloud.hold_jobs();
    let id = admin.create("a", &[]).await;
    let accepted = admin.ok(DELETE, &[("id", &id)]).await;
    assert_eq!(admin.job(&accepted).await["jobstatus"], 0);
    assert_eq!(admin.names(LIST, &[]).await, ["a"]);
    assert_eq!(cloud.pending_jobs(), 2);

    cloud.release_jobs();
    assert_eq!(admin.job(&accepted).await["jobstatus"], 1);
    assert_eq!((cloud.pending_jobs(), cloud.entries().len()), (0, 0));
}

#[tokio::test]
async fn a_job_is_private_to_its_account() {
    let (cloud, admin) = start();
    let team = tenant(&cloud, seed::ROOT_DOMAIN_ID, "team", Role::User).client;
    let accepted = admin.ok(CREATE, &external("a", &[])).await;
    team.fails("queryAsyncJobResult", &[("jobid", accepted["jobid"].as_str().unwrap())], 531, "permission")
        .await;
    admin.fails("queryAsyncJobResult", &[("jobid", UNKNOWN_ID)], 431, "entity does not exist").await;
}

#[tokio::test]
async fn a_failure_strikes_its_command_once() {
    let (cloud, admin) = start();
    cloud.fail_next_call(DELETE, 429, "slow down");
    cloud.fail_next_job(DELETE, 536, "in use");
    let id = admin.create("a", &[]).await;

    admin.fails(DELETE, &[("id", &id)], 429, "slow down").await;
    assert_job_failed(&admin.run_job(DELETE, &[("id", &id)]).await, 536, "in use");
    assert!(cloud.entry(&id).is_some());
    assert_eq!(admin.run_job(DELETE, &[("id", &id)]).await["jobstatus"], 1);
}

#[tokio::test]
async fn a_call_whose_reply_is_dropped_has_been_applied() {
    let (cloud, admin) = start();
    cloud.drop_next_reply(CREATE);
    assert!(admin.post(CREATE, &external("a", &[])).send().await.is_err());
    admin.create("b", &[]).await;

    assert_eq!(admin.names(LIST, &[]).await, ["a", "b"]);
    assert_eq!(cloud.writes().iter().map(|write| write.status).collect::<Vec<_>>(), [None, Some(200)]);
}

#[tokio::test]
async fn nothing_is_applied_during_an_outage() {
    let (cloud, admin) = start();
    let create = || admin.post(CREATE, &external("a", &[]));

    cloud.start_outage(Outage::DropConnections);
    assert!(create().send().await.is_err());
    cloud.start_outage(Outage::Hang);
    assert!(create().timeout(Duration::from_millis(300)).send().await.unwrap_err().is_timeout());
    cloud.start_outage(Outage::Html(502));
    let response = create().send().await.unwrap();
    assert_eq!(response.status(), 502);
    assert!(response.text().await.unwrap().starts_with("<html>"));

    cloud.end_outage();
    assert!(admin.names(LIST, &[]).await.is_empty());
}

#[test]
#[should_panic(expected = r#"no command "createCluster""#)]
fn a_fault_for_a_misspelt_command_is_refused() {
    start().0.drop_next_reply("createCluster");
}
