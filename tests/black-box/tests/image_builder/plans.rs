//! Plan, and rebuilds as a Plan sees them.

use super::*;

pub async fn wait_choice(ns: &Namespace, id: &str) -> Result<Value> {
    ns.wait_for(PLAN, "a", id, |it| it["status"]["machineImageDetails"]["id"] == id).await
}

async fn wait_no_choice(ns: &Namespace, reason: &str, text: &str) -> Result<()> {
    let status = &wait_says(ns, PLAN, reason, text).await?["status"];
    assert_eq!(status["phase"], "NoSuitableMachineImage");
    assert!(status["machineImageDetails"].is_null() && status["machineImageRef"].is_null(), "{status}");
    Ok(())
}

#[tokio::test]
async fn a_plan_follows_the_images_that_are_really_built() -> Result<()> {
    let (ns, _operator) = start().await?;
    let note = json!({"kubernetesupgraded.dimitrikoshkin.com/built": "v1.33.0=img-v1.34.8"});
    let stale = with(built("v1.34.8"), "metadata.annotations", note);
    let unbuilt = with(built("v1.34.9"), "spec.id", json!(""));
    let held = with(built("v1.34.2"), "metadata.finalizers", json!(["example.com/hold"]));
    let dormant = with(plan("v1.34.x"), "spec", json!({"versionRange": "v1.34.x"}));
    apply_all(&ns, [built("v1.34.1"), held, stale, unbuilt, built("v1.35.0"), dormant]).await?;
    wait_no_choice(&ns, "NoSelector", "machineImageSelector: {}").await?;

    edit(&ns, PLAN, json!({"machineImageSelector": {}})).await?;
    let status = &wait_choice(&ns, "img-v1.34.2").await?["status"];
    assert_eq!(
        (&status["phase"], &status["machineImageRef"]["name"]),
        (&json!("FoundMachineImage"), &json!("v1.34.2"))
    );
    ns.delete(KIND, "v1.34.2").await?;
    wait_choice(&ns, "img-v1.34.1").await?;
    edit(&ns, PLAN, json!({"versionRange": "1.34.1-01"})).await?;
    wait_no_choice(&ns, "InvalidSpec", "spec.versionRange").await?;
    edit(&ns, PLAN, json!({"versionRange": "1.33 - 1.34 || ^2"})).await?;
    wait_choice(&ns, "img-v1.34.1").await?;
    ns.delete(KIND, "v1.34.1").await?;
    wait_no_choice(&ns, "LatestVersionNotFound", "v1.34.9 fits, but is not ready").await
}

#[tokio::test]
async fn each_request_rebuilds_once_and_the_old_id_is_offered_meanwhile() -> Result<()> {
    let (ns, operator) = start().await?;
    apply_all(&ns, [with(image("a", "true"), "metadata.labels", json!({"os": "linux"})), plan("*")]).await?;
    let mut job = wait_job(&ns, "a").await?;
    end_pod(&ns, &job, 0, "img-0").await?;
    wait_choice(&ns, "img-0").await?;

    set_mode(&ns, KIND, "a", "DryRun").await?;
    request_rebuild(&ns, "a", json!("one")).await?;
    assert_eq!(wait_says(&ns, KIND, "DryRun", "create Job").await?["spec"]["id"], "img-0");
    set_mode(&ns, KIND, "a", "Reconcile").await?;
    for (request, old, new) in
        [("one", "img-0", "img-1"), ("two", "img-1", "img-2"), ("one", "img-2", "img-3")]
    {
        request_rebuild(&ns, "a", json!(request)).await?;
        let earlier = job;
        job = wait_next_job(&ns, "a", &earlier).await?;
        ns.wait_gone("Job", name(&earlier)).await?;
        assert_ne!(name(&job), name(&earlier));
        assert_eq!(wait_says(&ns, KIND, "WaitingForPods", "").await?["status"]["ready"], true);
        wait_choice(&ns, old).await?;
        end_pod(&ns, &job, 0, new).await?;
        wait_id(&ns, "a", new).await?;
        wait_choice(&ns, new).await?;
    }

    request_rebuild(&ns, "a", json!("failing")).await?;
    end_pod(&ns, &wait_next_job(&ns, "a", &job).await?, 1, "").await?;
    let failed = wait_says(&ns, KIND, "BuildFailed", "code 1").await?;
    assert_eq!((&failed["spec"]["id"], &failed["status"]["ready"]), (&json!("img-3"), &json!(true)));
    request_rebuild(&ns, "a", json!("one")).await?;
    wait_id(&ns, "a", "img-3").await?;
    assert_eq!(count_events(&ns, "a", "Rebuilt").await?, 3);
    let choices = ns.events(PLAN, "a").await?.iter().filter(|it| it["reason"] == "FoundMachineImage").count();
    assert_eq!(choices, 4, "the Plan chose each id once");
    assert_eq!(count(&operator, "create jobs")?, 5);
    Ok(())
}
