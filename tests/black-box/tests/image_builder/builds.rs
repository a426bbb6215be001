//! Failures and their corrections, evictions, schedules, and the limit on builds.

use super::syncers::{offer, wait_image};
use super::*;

const BUILT_AT: &str = "kubernetesupgraded.dimitrikoshkin.com/built-at";

pub async fn evict(ns: &Namespace, pod: &Value) -> Result<()> {
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name(pod)}});
    let path = format!("/api/v1/namespaces/{}/pods/{}/eviction", ns.name(), name(pod));
    ns.cluster().send("POST", &path, "application/json", &eviction).await
}

#[tokio::test]
async fn an_eviction_spends_no_retry_and_is_named() -> Result<()> {
    let (ns, operator) = start().await?;
    // A pod on a node lingers until its kubelet, here the test, has ended it.
    ns.apply_object(with(image("a", "true"), "spec.jobTemplate.spec.nodeName", json!("played"))).await?;
    let job = wait_job(&ns, "a").await?;
    let pod = wait_pending_pod(&ns, &job).await?;
    ns.patch_status("Pod", name(&pod), json!({"phase": "Running"})).await?;
    evict(&ns, &pod).await?;
    wait_says(&ns, KIND, "BuildInterrupted", "was evicted: Eviction API").await?;
    ns.wait_for("Job", name(&job), "a terminating pod", |it| it["status"]["terminating"] == 1).await?;
    assert_eq!(ns.list("Pod", "").await?.len(), 1);

    end(&ns, &pod, 137, "").await?;
    wait_says(&ns, KIND, "WaitingForPods", "was evicted").await?;
    end_pod(&ns, &job, 0, "img-1").await?;
    wait_built(&ns, "a", "img-1").await?;
    assert_eq!(count(&operator, "create jobs")?, 1);
    Ok(())
}

#[tokio::test]
async fn a_failed_build_stays_failed_when_its_job_is_cleaned_up() -> Result<()> {
    let ns = Cluster::shared().await?.namespace().await?;
    let mut operator = restless().start(&ns).await?;
    ns.apply_object(image("a", "true")).await?;
    let job = wait_job(&ns, "a").await?;
    ns.patch("Job", name(&job), json!({"spec": {"ttlSecondsAfterFinished": 3}})).await?;
    end_pod(&ns, &job, 3, "").await?;
    ns.wait_gone("Job", name(&job)).await?;
    operator.restart().await?;
    operator.wait_at_rest(CONTROLLER).await?;
    wait_says(&ns, KIND, "BuildFailed", "code 3").await?;
    assert_eq!(count(&operator, "create jobs")?, 1);

    // A tool that deletes Jobs looks like a person who asks for another try, but gets only two.
    request_rebuild(&ns, "a", json!("1")).await?;
    let mut job = job;
    for exit_code in 4..7 {
        job = wait_next_job(&ns, "a", &job).await?;
        end_pod(&ns, &job, exit_code, "").await?;
        wait_says(&ns, KIND, "BuildFailed", &format!("code {exit_code}")).await?;
        ns.delete("Job", name(&job)).await?;
    }
    operator.wait_at_rest(CONTROLLER).await?;
    wait_says(&ns, KIND, "BuildFailed", "code 6").await?;
    assert_eq!(count(&operator, "create jobs")?, 4);
    Ok(())
}

#[tokio::test]
async fn a_corrected_template_builds_and_the_syncer_tells_how_that_goes() -> Result<()> {
    let (ns, operator) = start().await?;
    let once = |script| with(template(script), "spec.template.spec.jobTemplate.backoffLimit", json!(0));
    offer(&ns, &["v1.34.3"]).await?;
    apply_all(&ns, [once("wrong"), syncer()]).await?;
    let image = wait_image(&ns, "v1.34.3").await?;
    let first = wait_job(&ns, name(&image)).await?;
    wait_says(&ns, SYNCER, "WaitingForImage", "").await?;
    end_pod(&ns, &first, 3, "").await?;
    wait_says(&ns, SYNCER, "ImageFailed", "code 3").await?;

    ns.apply_object(once("right")).await?;
    let second = wait_next_job(&ns, name(&image), &first).await?;
    assert_eq!(second["spec"]["template"]["spec"]["containers"][0]["command"][2], "right");
    end_pod(&ns, &second, 0, "img-1").await?;
    wait_says(&ns, SYNCER, "Synced", "").await?;

    // An edit and its revert build nothing once there is an image.
    for script in ["other", "right"] {
        ns.apply_object(once(script)).await?;
        let has_it = |it: &Value| it["spec"]["jobTemplate"]["spec"]["containers"][0]["command"][2] == script;
        ns.wait_for(KIND, name(&image), script, has_it).await?;
        wait_id(&ns, name(&image), "img-1").await?;
    }
    assert_eq!(count(&operator, "create jobs")?, 2);
    Ok(())
}

#[tokio::test]
async fn the_builds_of_many_syncers_take_turns() -> Result<()> {
    let (ns, _operator) = start().await?;
    offer(&ns, &["v1.34.3"]).await?;
    ns.apply_object(template("true")).await?;
    apply_all(&ns, (0..15).map(|index| with(syncer(), "metadata.name", json!(format!("s{index}"))))).await?;
    let wait_queued = async |count| {
        let is_queued =
            |it: &&Value| condition(it, "Ready").is_some_and(|ready| ready["reason"] == "BuildQueued");
        eventually("the queue", async || {
            Ok(ns.list(KIND, "").await?.iter().filter(is_queued).count() == count)
        })
        .await?;
        ns.list("Job", "").await
    };
    let jobs = wait_queued(12).await?;
    assert_eq!(jobs.len(), 3);
    end_pod(&ns, &jobs[0], 0, "img-1").await?;
    assert_eq!(wait_queued(11).await?.len(), 4);

    ns.apply_object(image("by-hand", "true")).await?;
    wait_job(&ns, "by-hand").await.map(drop)
}

#[tokio::test]
async fn a_schedule_rebuilds_a_syncers_latest_image_alone() -> Result<()> {
    let (ns, operator) = start().await?;
    offer(&ns, &["v1.34.3"]).await?;
    apply_all(&ns, [template("true"), with(syncer(), "spec.rebuildSchedule", json!("weekly"))]).await?;
    wait_says(&ns, SYNCER, "InvalidSpec", "spec.rebuildSchedule").await?;
    edit(&ns, SYNCER, json!({"rebuildSchedule": "* * * * *"})).await?;
    let image = wait_image(&ns, "v1.34.3").await?;
    let image = name(&image);
    let first = wait_job(&ns, image).await?;
    end_pod(&ns, &first, 0, "img-1").await?;
    wait_id(&ns, image, "img-1").await?;

    ns.patch(KIND, image, json!({"metadata": {"annotations": {BUILT_AT: "2020-01-01T00:00:00Z"}}})).await?;
    let second = wait_next_job(&ns, image, &first).await?;
    assert_eq!(ns.get(KIND, image).await?["spec"]["id"], "img-1");
    end_pod(&ns, &second, 0, "img-2").await?;
    wait_id(&ns, image, "img-2").await?;
    assert_eq!(count(&operator, "create jobs")?, 2);

    offer(&ns, &["v1.34.4"]).await?;
    assert_eq!(wait_image(&ns, "v1.34.4").await?["spec"]["rebuildSchedule"], "* * * * *");
    ns.wait_for(KIND, image, "no schedule", |it| it["spec"]["rebuildSchedule"].is_null()).await.map(drop)
}
