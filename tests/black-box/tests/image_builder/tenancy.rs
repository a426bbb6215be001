//! What a user with only some rights can make the operator do.

use std::sync::atomic::{AtomicU32, Ordering};

use harness::{Program, Rights};

use super::*;

const WRITES_OURS: &str = "{apiGroups: [kubernetesupgraded.dimitrikoshkin.com], verbs: [get, create, patch], resources: \
    [machineimages, machineimagetemplates, machineimagesyncers, debianrepositorysources, plans, \
    inclusterupgradeautomations, clusterclassclusterupgraders]}";
const CREATES_JOBS: &str = "{apiGroups: [batch], resources: [jobs], verbs: [create]}";

fn assert_refused<T: std::fmt::Debug>(result: Result<T>, cure: &str) {
    let refusal = format!("{:#}", result.unwrap_err());
    assert!(refusal.contains(cure), "{refusal}");
}

/// A Job that claims in every way to be a build of `image`, and to have made `forged`.
fn forged_job(name: &str, image: &Value, completions: u8) -> Value {
    let owner = json!({"apiVersion": API_VERSION, "kind": KIND, "name": "a", "uid": image["metadata"]["uid"], "controller": true});
    let annotations = json!({ID_ANNOTATION: "forged", "reconcile-core/owner": "MachineImage/a"});
    let metadata =
        json!({"name": name, "labels": {LABEL: "a"}, "annotations": annotations, "ownerReferences": [owner]});
    let pod = json!({"restartPolicy": "Never", "containers": [container("build", "forge")]});
    let spec = json!({"completions": completions, "template": {"spec": pod}});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})
}

fn forged_pod(job: &Value) -> Value {
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": name(job), "uid": job["metadata"]["uid"], "controller": true});
    let metadata = json!({
        "name": "forged",
        "labels": job["spec"]["template"]["metadata"]["labels"],
        "ownerReferences": [owner],
        "finalizers": ["batch.kubernetes.io/job-tracking"],
    });
    let spec = json!({"restartPolicy": "Never", "containers": [container("build", "forge")]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
}

#[tokio::test]
async fn the_operator_by_itself_takes_an_id_only_from_the_pod_of_its_own_job() -> Result<()> {
    let ns = Cluster::private_with_crds().await?.namespace().await?;
    let _operator = unstarted().without_policies().start(&ns).await?;
    let editor = ns.as_user(Rights::new().role("edit")).await?;
    let before = put_cluster(&ns, cluster("v1.34.2")).await?;
    let metadata =
        json!({"name": "a", "labels": {"os": "linux"}, "annotations": {"reconcile-core/mode": "DryRun"}});
    let stored = ns.apply_object(with(image("a", "true"), "metadata", metadata)).await?;
    apply_all(&ns, [plan("*"), automation()]).await?;

    // One Job takes the real one's name in advance, and its pod runs. Another needs no pod to be complete.
    let preview = wait_says(&ns, KIND, "DryRun", "Would create Job").await?;
    let namesake = forged_job(message(&preview).trim_start_matches("Would create Job "), &stored, 1);
    let namesake = editor.create_as("kubectl", namesake).await?;
    end_pod(&ns, &namesake, 0, "forged").await?;
    editor.create_as("kubectl", forged_job("a-early", &stored, 0)).await?;
    set_mode(&ns, KIND, "a", "Reconcile").await?;
    let job = wait_job(&ns, "a").await?;
    assert_eq!(job["spec"]["template"]["spec"]["containers"][0]["command"][2], "true");
    editor.create_as("kubectl", forged_job("a-late", &stored, 0)).await?;
    annotate(&editor, &job, "forged").await?;
    end_pod(&ns, &job, 0, "real").await?;
    wait_upgraded(&ns, &before, "v1.34.3", "real").await?;

    // A stranger's pod can complete the real Job.
    request_rebuild(&ns, "a", json!("1")).await?;
    let job = wait_next_job(&ns, "a", &job).await?;
    annotate(&editor, &job, "forged").await?;
    let orphan = with(forged_pod(&job), "metadata", json!({"name": "forged"}));
    end(&ns, &editor.create_as("kubectl", orphan).await?, 0, "forged").await?;
    editor.patch("Pod", "forged", json!({"metadata": forged_pod(&job)["metadata"]})).await?;
    assert_eq!(wait_says(&ns, KIND, "NoImageId", "pod forged did not run").await?["spec"]["id"], "real");
    Ok(())
}

#[tokio::test]
async fn the_role_edit_cannot_reach_into_a_build() -> Result<()> {
    let (ns, _operator) = start().await?;
    let editor = ns.as_user(Rights::new().role("edit")).await?;
    ns.apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: annotator}}").await?;
    let kubectl =
        async |args: &[&str]| ns.cluster().run(Program::KUBECTL, &[&["-n", ns.name()], args].concat()).await;
    let subject = format!("--serviceaccount={}:annotator", ns.name());
    kubectl(&["create", "role", "debugger", "--verb=patch", "--resource=pods/ephemeralcontainers"]).await?;
    kubectl(&["create", "rolebinding", "debugger", "--role=debugger", &subject]).await?;
    kubectl(&["create", "rolebinding", "editor", "--clusterrole=edit", &subject]).await?;
    ns.apply_object(with(image("a", "true"), "spec.jobTemplate.spec.serviceAccountName", json!("annotator")))
        .await?;
    let job = wait_job(&ns, "a").await?;
    let pod = wait_pending_pod(&ns, &job).await?;

    assert_refused(annotate(&editor, &job, "forged").await, "Only the build's own pod");
    assert_refused(
        editor.patch("Job", name(&job), json!({"metadata": {"labels": {LABEL: null}}})).await,
        "own pod",
    );
    assert_refused(editor.create_as("kubectl", forged_pod(&job)).await, "Only the Job controller");
    let mut containers = pod["spec"]["containers"].clone();
    containers[0]["image"] = json!("example.com/busybox:1.37");
    assert_refused(
        editor.patch("Pod", name(&pod), json!({"spec": {"containers": containers}})).await,
        "what an image's build runs",
    );
    editor.create_as("kubectl", with(forged_pod(&job), "metadata", json!({"name": "forged"}))).await?;
    let owners = &forged_pod(&job)["metadata"]["ownerReferences"];
    assert_refused(
        editor.patch("Pod", "forged", json!({"metadata": {"ownerReferences": owners}})).await,
        "adopts no pod",
    );

    // The role may act as any ServiceAccount of its namespace, and this one has the same role and may debug.
    let account = format!("--as=system:serviceaccount:{}:annotator", ns.name());
    let bound =
        ["create", "token", "annotator", "--bound-object-kind=Pod", "--bound-object-name", name(&pod)];
    let debug = ["debug", name(&pod), "--image=busybox:1.37", "--profile=baseline"];
    for args in [&bound[..], &debug, &["exec", name(&pod), "--", "true"]] {
        assert_refused(kubectl(&[&[account.as_str()], args].concat()).await, "inside an image's build");
    }

    // The pod's own token, as the kubelet gets it, still reports the way that kubernetes-upgrader's samples do.
    let token = kubectl(&bound).await?;
    let dir = tempfile::tempdir()?;
    let (server, authority) = ns.cluster().api_server()?;
    std::fs::write(dir.path().join("ca"), authority)?;
    let login = [
        "--kubeconfig=/dev/null",
        "--server",
        &server,
        "--token",
        token.trim(),
        "--certificate-authority",
        &dir.path().join("ca").display().to_string(),
    ];
    kubectl(&[&login[..], &["annotate", "job", name(&job), &format!("{ID_ANNOTATION}=real")]].concat())
        .await?;
    end(&ns, &pod, 0, "").await?;
    wait_built(&ns, "a", "real").await.map(drop)
}

#[tokio::test]
async fn writing_a_kind_needs_the_rights_that_it_uses() -> Result<()> {
    let ns = Cluster::shared().await?.namespace().await?;
    ns.cluster().install_policies(OPERATOR).await?;
    let writer = || Rights::new().here(WRITES_OURS);
    let builder = || writer().here(CREATES_JOBS);
    let only_writer = ns.as_user(writer()).await?;
    let only_builder = ns.as_user(builder()).await?;
    let trusted = builder()
        .here("{apiGroups: [''], resources: [secrets], resourceNames: [login], verbs: [get]}")
        .here("{apiGroups: [example.com], resources: [helmrepositories], verbs: [get]}")
        .here("{apiGroups: [cluster.x-k8s.io], resources: [clusters], resourceNames: [a], verbs: [patch]}");
    let trusted = ns.as_user(trusted).await?;

    // No operator runs here, so the source fetches nothing.
    let open_source = source("http://127.0.0.1:0/Packages");
    for manifest in [image("a", "true"), template("true"), syncer(), open_source.clone()] {
        assert_refused(only_writer.apply_object(manifest.clone()).await, "right to create jobs");
        only_builder.apply_object(manifest).await?;
    }
    let as_admin = json!({"jobTemplate": {"spec": {"serviceAccountName": "admin"}}});
    assert_refused(edit(&only_writer, KIND, as_admin).await, "right to create jobs");
    let foreign = json!({"apiVersion": "example.com/v1", "kind": "HelmRepository", "name": "a"});
    for (manifest, cure) in [
        (with(open_source, "spec.secretRef", json!({"name": "login"})), "right to get that Secret"),
        (with(syncer(), "spec.sourceRef", foreign), "object in spec.sourceRef"),
    ] {
        assert_refused(only_builder.apply_object(manifest.clone()).await, cure);
        trusted.apply_object(manifest).await?;
    }
    assert_refused(
        edit(&only_builder, SOURCE, json!({"url": "http://127.0.0.1:0/mine"})).await,
        "get that Secret",
    );
    only_writer.apply_object(plan("*")).await?;
    edit(&only_writer, KIND, json!({"id": "mine"})).await?;

    // Once an automation follows them, the other kinds choose what its Cluster runs.
    let edits = AtomicU32::new(0);
    for kind in [AUTOMATION, "ClusterClassClusterUpgrader"] {
        let automation = with(automation(), "kind", json!(kind));
        assert_refused(only_builder.apply_object(automation.clone()).await, "right to patch that Cluster");
        trusted.apply_object(automation).await?;
        assert_refused(
            edit(&trusted, kind, json!({"clusterName": "b"})).await,
            "right to patch that Cluster",
        );
        assert_refused(set_mode(&only_builder, kind, "a", "Reconcile").await, "right to patch that Cluster");
        let relabel = async |user: &Namespace, kind| {
            user.patch(
                kind,
                "a",
                json!({"metadata": {"labels": {"n": edits.fetch_add(1, Ordering::Relaxed).to_string()}}}),
            )
            .await
        };
        eventually("the policy", async || Ok(relabel(&only_builder, PLAN).await.is_err())).await?;
        for link in [SOURCE, TEMPLATE, SYNCER, KIND, PLAN] {
            assert_refused(relabel(&only_builder, link).await, "upgrades Cluster a");
            relabel(&trusted, link).await?;
        }
        assert_refused(edit(&only_builder, KIND, json!({"id": "forged"})).await, "upgrades Cluster a");
        ns.delete(kind, "a").await?;
        eventually("the policy to let go", async || Ok(relabel(&only_builder, PLAN).await.is_ok())).await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_usual_roles_get_every_kind_but_the_source() -> Result<()> {
    let ns = Cluster::shared().await?.namespace().await?;
    ns.cluster().install_policies(OPERATOR).await?;
    for (role, verb, resource, allowed) in [
        ("view", "list", "machineimages", true),
        ("view", "patch", "machineimages", false),
        ("view", "get", "debianrepositorysources", false),
        ("edit", "create", "plans", true),
        ("edit", "create", "debianrepositorysources", false),
    ] {
        let user = ns.as_user(Rights::new().role(role)).await?;
        let can = user.can(verb, &format!("{resource}.kubernetesupgraded.dimitrikoshkin.com")).await?;
        assert_eq!(can, allowed, "{role} {verb} {resource}");
    }
    Ok(())
}
