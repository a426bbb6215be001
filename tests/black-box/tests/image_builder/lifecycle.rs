//! Create, update, drift, failure and delete.

use super::*;

#[tokio::test]
async fn an_image_is_built_once_rests_and_takes_its_job_along() -> Result<()> {
    let ns = Cluster::shared().await?.namespace().await?;
    let mut operator = restless().start(&ns).await?;
    let created = ns.apply_file("deploy/examples/image-builder-operator/machine-image.yaml").await?.remove(0);
    let image = name(&created);

    assert_eq!(wait_unready(&ns, image, "WaitingForPods").await?["status"]["phase"], "Building");
    ns.wait_event(KIND, image, "CreatingJob").await?;
    let job = wait_job(&ns, image).await?;
    assert_eq!(job["metadata"]["labels"], json!({LABEL: image}));
    assert_eq!(job["metadata"]["ownerReferences"][0]["uid"], created["metadata"]["uid"]);
    assert_eq!([&job["spec"]["activeDeadlineSeconds"], &job["spec"]["backoffLimit"]], [3600, 1]);
    let pod = &job["spec"]["template"]["spec"];
    assert_eq!(pod["restartPolicy"], "Never");
    assert_eq!(pod["containers"][0]["env"], json!([{"name": "KUBERNETES_VERSION", "value": "v1.34.3"}]));

    // None of these is a reason for a second build.
    ns.patch(KIND, image, json!({"spec": {"jobTemplate": {"backoffLimit": 3}}})).await?;
    ns.patch("Job", name(&job), json!({"metadata": {"labels": {LABEL: null}}})).await?;
    operator.restart().await?;
    operator.wait_at_rest(CONTROLLER).await?;

    end_pod(&ns, &job, 0, "img-1\n").await?;
    let built = wait_built(&ns, image, "img-1").await?;
    assert_eq!(built["spec"]["jobTemplate"]["spec"], created["spec"]["jobTemplate"]["spec"]);
    ns.wait_ready(KIND, image).await?;
    operator.wait_at_rest(CONTROLLER).await?;
    let writes = operator.writes()?;
    operator.restart().await?;
    operator.wait_passes(CONTROLLER, 2).await?;
    assert_eq!(operator.writes()?, writes);
    assert_eq!(effects(&operator)?, ["create jobs", "patch machineimages"]);

    ns.delete(KIND, image).await?;
    ns.wait_gone("Job", name(&job)).await
}

#[tokio::test]
async fn an_image_is_not_ready_while_its_id_cannot_be_stored() -> Result<()> {
    let (ns, _operator) = start().await?;
    ns.apply(&format!(
        "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{name: {0}}}
spec:
  matchConstraints:
    namespaceSelector: {{matchLabels: {{kubernetes.io/metadata.name: {0}}}}}
    resourceRules: [{{apiGroups: ['*'], apiVersions: ['*'], operations: [UPDATE], resources: [machineimages]}}]
  validations: [{{expression: 'false', message: frozen}}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{name: {0}}}
spec: {{policyName: {0}, validationActions: [Deny]}}
",
        ns.name()
    ))
    .await?;
    ns.apply_object(image("a", "true")).await?;
    let job = wait_job(&ns, "a").await?;
    let edit = async || ns.patch(KIND, "a", json!({"metadata": {"labels": {"a": "b"}}})).await;
    eventually("the policy", async || Ok(edit().await.is_err_and(|it| it.to_string().contains("frozen"))))
        .await?;

    end_pod(&ns, &job, 0, "img-1").await?;
    let refused = wait_unready(&ns, "a", "ReconcileError").await?;
    assert!(message(&refused).contains("frozen"), "{refused}");
    assert_eq!(refused["status"]["phase"], "Building");

    ns.delete("ValidatingAdmissionPolicyBinding", ns.name()).await?;
    wait_built(&ns, "a", "img-1").await.map(drop)
}

#[tokio::test]
async fn a_failure_is_told_once_and_deleting_the_job_retries() -> Result<()> {
    let ns = Cluster::shared().await?.namespace().await?;
    let operator = restless().start(&ns).await?;
    ns.apply_object(image("a", "true")).await?;
    let first = wait_job(&ns, "a").await?;
    end_pod(&ns, &first, 3, "password hunter2 was refused").await?;

    let failed = wait_unready(&ns, "a", "BuildFailed").await?;
    assert_eq!(failed["status"]["phase"], "Failed");
    assert!(message(&failed).contains("BackoffLimitExceeded") && message(&failed).contains("code 3"));
    operator.wait_at_rest(CONTROLLER).await?;
    assert_eq!(count_events(&ns, "a", "BuildFailed").await?, 1);
    assert!(!format!("{failed}{}", operator.logs()).contains("hunter2"));

    ns.delete("Job", name(&first)).await?;
    wait_unready(&ns, "a", "WaitingForPods").await?;
    end_pod(&ns, &wait_job(&ns, "a").await?, 0, "img-2").await?;
    wait_built(&ns, "a", "img-2").await.map(drop)
}

#[tokio::test]
async fn a_failed_attempt_is_not_a_failed_build_but_a_deadline_is() -> Result<()> {
    let (ns, _operator) = start().await?;
    ns.apply_object(with(image("retried", "true"), "spec.jobTemplate.backoffLimit", json!(1))).await?;
    ns.apply_object(with(image("late", "true"), "spec.jobTemplate.activeDeadlineSeconds", json!(1))).await?;
    let job = wait_job(&ns, "retried").await?;
    end_pod(&ns, &job, 1, "img-0").await?;
    end_pod(&ns, &job, 0, "img-1").await?;
    wait_built(&ns, "retried", "img-1").await?;
    assert_eq!(count_events(&ns, "retried", "BuildFailed").await?, 0);
    assert!(message(&wait_unready(&ns, "late", "BuildFailed").await?).contains("DeadlineExceeded"));
    Ok(())
}

#[tokio::test]
async fn success_without_an_id_is_a_failure_until_the_job_is_annotated() -> Result<()> {
    let (ns, _operator) = start().await?;
    ns.apply_object(image("a", "true")).await?;
    let job = wait_job(&ns, "a").await?;
    end_pod(&ns, &job, 0, "").await?;
    assert_eq!(wait_unready(&ns, "a", "NoImageId").await?["status"]["phase"], "Failed");
    assert_eq!(ns.wait_event(KIND, "a", "NoImageId").await?["type"], "Warning");
    annotate(&ns, &job, "my template").await?;
    wait_built(&ns, "a", "my template").await.map(drop)
}

#[tokio::test]
async fn the_users_id_wins_and_clearing_it_builds() -> Result<()> {
    let (ns, operator) = start().await?;
    ns.apply_object(with(image("a", "true"), "spec.id", json!("mine"))).await?;
    wait_built(&ns, "a", "mine").await?;
    assert_eq!(effects(&operator)?, [""; 0]);

    ns.patch(KIND, "a", json!({"spec": {"id": null}})).await?;
    wait_unready(&ns, "a", "WaitingForPods").await?;
    end_pod(&ns, &wait_job(&ns, "a").await?, 0, "built").await?;
    wait_built(&ns, "a", "built").await?;

    ns.patch(KIND, "a", json!({"spec": {"id": "mine", "version": "v1.35.0"}})).await?;
    assert_eq!(ns.wait_ready(KIND, "a").await?["spec"]["id"], "mine");
    ns.patch(KIND, "a", json!({"spec": {"id": "", "version": "v1.34.3"}})).await?;
    assert_eq!(ns.wait_ready(KIND, "a").await?["spec"]["id"], "built");
    Ok(())
}

#[tokio::test]
async fn an_image_never_passes_for_another_version() -> Result<()> {
    let (ns, _operator) = start().await?;
    let set = async |version| ns.patch(KIND, "a", json!({"spec": {"version": version}})).await;
    ns.apply_object(image("a", "true")).await?;
    let job = wait_job(&ns, "a").await?;
    set("v1.35.0").await?;
    end_pod(&ns, &job, 0, "old").await?;
    ns.wait_for(KIND, "a", "the phase Failed", |it| it["status"]["phase"] == "Failed").await?;
    assert_eq!(wait_unready(&ns, "a", "VersionChanged").await?["spec"]["id"], Value::Null);

    ns.delete("Job", name(&job)).await?;
    wait_unready(&ns, "a", "WaitingForPods").await?;
    end_pod(&ns, &wait_job(&ns, "a").await?, 0, "new").await?;
    wait_built(&ns, "a", "new").await?;
    assert!(set("v1.36.0").await.unwrap_err().to_string().contains("version cannot change"));
    Ok(())
}

#[tokio::test]
async fn a_dry_run_neither_builds_nor_stores() -> Result<()> {
    let (ns, operator) = start().await?;
    let mode = |mode| json!({"metadata": {"annotations": {"reconcile-core/mode": mode}}});
    ns.apply_object(with(
        image("a", "true"),
        "metadata.annotations",
        json!({"reconcile-core/mode": "DryRun"}),
    ))
    .await?;
    let planned = wait_unready(&ns, "a", "DryRun").await?;
    assert!(message(&planned).starts_with("Would create Job a-"), "{planned}");
    assert_eq!([&planned["status"]["phase"], &planned["status"]["jobRef"]], [&Value::Null; 2]);
    assert_eq!(effects(&operator)?, [""; 0]);

    ns.patch(KIND, "a", mode("Reconcile")).await?;
    let job = wait_job(&ns, "a").await?;
    ns.patch(KIND, "a", mode("DryRun")).await?;
    end_pod(&ns, &job, 0, "img-1").await?;
    let planned = ns.wait_for(KIND, "a", "the plan", |it| message(it) == "Would set spec.id").await?;
    assert_eq!(planned["status"]["ready"], false);
    assert_eq!(effects(&operator)?, ["create jobs"]);
    Ok(())
}
