//! What is refused at admission, and what is shown on the object.

use super::*;

#[tokio::test]
async fn bad_specs_are_refused_with_the_field() -> Result<()> {
    let (ns, _operator) = start().await?;
    for (path, value, expected) in [
        ("spec", json!({}), "jobTemplate"),
        ("spec.jobTemplate", json!({}), "jobTemplate.spec"),
        ("spec.version", Value::Null, "version is required"),
        ("spec.version", json!(""), "full version"),
        ("spec.version", json!("1.34"), "full version"),
        ("spec.version", json!("v1.34.3-01"), "full version"),
        ("spec.jobTemplate.backoffLimit", json!(-1), "backoffLimit"),
        ("spec.jobTemplate.activeDeadlineSeconds", json!(0), "activeDeadlineSeconds"),
        ("spec.jobTemplate.spec.restartPolicy", json!("Always"), "Never or OnFailure"),
        ("spec.jobTemplate.spec.containers", json!([]), "must not be empty"),
    ] {
        let refusal = ns.create_as("test", with(image("a", "true"), path, value)).await.unwrap_err();
        assert!(refusal.to_string().contains(expected), "{path}: {refusal}");
    }
    Ok(())
}

#[tokio::test]
async fn the_other_kinds_refuse_bad_specs_and_admit_the_examples() -> Result<()> {
    let ns = Cluster::shared().await?.namespace().await?;
    for (object, path, value, expected) in [
        (source(""), "spec", json!({}), "spec.url"),
        (source(""), "spec.url", json!("file:///Packages"), "http or https"),
        (template(""), "spec.template.spec.jobTemplate.spec.restartPolicy", json!("Always"), "Never"),
        (syncer(), "spec.versionRange", json!("latest"), "must be a range"),
        (syncer(), "spec.sourceRef", json!({"name": "a"}), "apiVersion and kind"),
        (syncer(), "spec.machineImageTemplateRef.name", json!(""), "name is required"),
        (syncer(), "spec.historyLimit", json!(0), "historyLimit"),
        (plan(""), "spec.versionRange", json!(">=1.33<1.35"), "must be a range"),
        (automation(), "spec.planRef", json!({}), "name is required"),
        (automation(), "spec.maintenanceWindow", json!({"start": "24:00", "end": "01:00"}), "start"),
    ] {
        let refusal = ns.create_as("test", with(object, path, value)).await.unwrap_err();
        assert!(refusal.to_string().contains(expected), "{path}: {refusal}");
    }
    // No operator runs here, so the source fetches nothing.
    for file in ["releases", "template", "upgrade"] {
        ns.apply_file(format!("deploy/examples/image-builder-operator/pipeline/{file}.yaml")).await?;
    }
    Ok(())
}

#[tokio::test]
async fn unusual_but_valid_images_are_built() -> Result<()> {
    let (ns, _operator) = start().await?;
    let long = format!("{}.{}", "a".repeat(53), "b".repeat(199));
    let mut unusual = with(image(&long, "true"), "spec.version", json!("1.35.0-rc.1+k3s1"));
    unusual["spec"]["jobTemplate"]["spec"]["containers"][0]["resources"] = json!({"limits": {"cpu": 2}});
    ns.apply_object(unusual).await?;
    let job = wait_job(&ns, &long).await?;
    assert_eq!(job["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]["cpu"], "2");
    end_pod(&ns, &job, 0, "img-1").await?;
    wait_built(&ns, &long, "img-1").await.map(drop)
}

#[tokio::test]
async fn what_admission_cannot_see_is_shown_and_can_be_corrected() -> Result<()> {
    let (ns, _operator) = start().await?;
    let no_spec = json!({"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": "a"}});
    let no_image = with(image("b", "true"), "spec.jobTemplate.spec.containers", json!([{"name": "build"}]));
    for (bad, reason, cause) in
        [(no_spec, "InvalidSpec", "containers is empty"), (no_image, "InvalidChild", "image: Required")]
    {
        let good = image(name(&bad), "true");
        ns.create_as("test", bad).await?;
        let shown = wait_unready(&ns, name(&good), reason).await?;
        assert!(message(&shown).contains(cause), "{shown}");
        ns.patch(KIND, name(&good), json!({"spec": good["spec"]})).await?;
        wait_unready(&ns, name(&good), "WaitingForPods").await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_pod_that_cannot_be_created_is_explained() -> Result<()> {
    let (ns, _operator) = start().await?;
    ns.apply_object(with(image("a", "true"), "spec.jobTemplate.spec.serviceAccountName", json!("builder")))
        .await?;
    let refused = wait_unready(&ns, "a", "PodRefused").await?;
    assert!(message(&refused).contains("serviceaccount \"builder\" not found"), "{refused}");
    ns.apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: builder}}").await?;
    wait_unready(&ns, "a", "WaitingForPods").await.map(drop)
}
