//! What a user who has only some rights can reach through the operator.

use anyhow::Result;
use harness::{Namespace, Program, Rights, eventually, workspace};
use proxmox_sim::{Options, Simulator, TOKEN_SECRET, Version};
use serde_json::{Value, json};

use crate::snapshots::names;
use crate::world::{
    ADOPT, BACKUPS, CERTIFICATE, CONNECTION, DOWNLOAD, KIND, POLICY, SET, SNAPSHOT, TEMPLATE, VM, World,
    assert_says, message,
};

const ALLOW: &str = "reconcile-core/allow";
const MAY_USE: &str = "proxmox.alperen.cloud/may-use";

fn may_write(resources: &str) -> String {
    let verbs = "get, create, update, patch, delete";
    format!("{{apiGroups: [proxmox.alperen.cloud], resources: [{resources}], verbs: [{verbs}]}}")
}

fn may_read_secret(name: &str) -> String {
    format!("{{apiGroups: [''], resources: [secrets], resourceNames: [{name}], verbs: [get]}}")
}

#[track_caller]
fn assert_refused(result: Result<Value>, words: &str) {
    assert_says(&format!("{:#}", result.unwrap_err()), words);
}

fn patched(mut object: Value, patch: &Value) -> Value {
    json_patch::merge(&mut object, patch);
    object
}

/// Gives the test's operator what it gets when one of the chart's values lists a namespace.
pub async fn list_in_value(name: &str, namespace: &Namespace, world: &World) -> Result<()> {
    let value = format!("--set={name}={{{}}}", namespace.name());
    let chart = workspace::chart("proxmox-operator");
    let arguments = ["template", "any", &chart, &value, "--show-only=templates/other-namespaces.yaml"];
    for mut object in workspace::parse_yaml(&namespace.cluster().run(Program::HELM, &arguments).await?)? {
        assert_eq!(object["metadata"]["namespace"], namespace.name());
        if object["kind"] == "RoleBinding" {
            object["subjects"] =
                json!([{"kind": "Group", "name": format!("system:serviceaccounts:{}", world.ns.name())}]);
        }
        namespace.apply_object(object).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_secret_leaves_only_if_the_author_the_chart_and_the_secret_all_allow_it() -> Result<()> {
    let world = World::new(Options::default()).await?.of(CONNECTION);
    let _operator = world.operator().arg("--resync-period=1s").start(&world.ns).await?;
    let payroll = world.ns.cluster().namespace().await?;
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": {"key": TOKEN_SECRET}});
    payroll.apply_object(secret).await?;
    let server = Simulator::start(Options::default())?;
    let from = json!({"namespace": payroll.name(), "name": "db", "key": "key"});
    let spec =
        json!({"endpoint": server.url(), "caBundle": server.ca_pem(), "secret": null, "secretFrom": from});

    let writes_connections = Rights::new().everywhere(&may_write("proxmoxconnections"));
    let writer = world.as_user(writes_connections.clone()).await?;
    assert_refused(writer.edit("pve", spec.clone()).await, &format!("Secret {}/db", payroll.name()));
    let at_home = json!({"secret": null, "secretFrom": {"name": "token", "key": "key"}});
    assert_refused(writer.edit("pve", at_home).await, "the right to get that Secret");
    let reader =
        world.as_user(writes_connections.in_namespace(payroll.name(), &may_read_secret("db"))).await?;
    reader.edit("pve", spec).await?;
    assert_refused(
        writer.edit("pve", json!({"endpoint": world.pve.url()})).await,
        "the right to get that Secret",
    );
    writer.annotate("pve", "example.com/note", json!("not the spec")).await?;

    assert_says(&world.not_ready("pve", "SecretForbidden").await?, "secretNamespaces");
    list_in_value("secretNamespaces", &payroll, &world).await?;
    let cure = format!("{ALLOW}=ProxmoxConnection/{}", world.id("pve"));
    world.ns.wait_for(CONNECTION, &world.id("pve"), &cure, |it| message(it, "Ready").contains(&cure)).await?;
    world.annotate("pve", "reconcile-core/mode", json!("DryRun")).await?;
    world
        .ns
        .wait_for(CONNECTION, &world.id("pve"), "the preview", |it| message(it, "DryRun").contains(&cure))
        .await?;
    assert!(server.requests().is_empty());
    let allow =
        json!({"metadata": {"annotations": {ALLOW: format!("ProxmoxConnection/{}", world.id("pve"))}}});
    payroll.patch("Secret", "db", allow).await?;
    world.ready("pve", "ProxmoxConnectionReady").await.map(drop)
}

#[tokio::test]
async fn what_reaches_past_an_objects_own_guest_needs_the_right_to_edit_the_connection() -> Result<()> {
    let world = World::new(Options::default()).await?;
    world.ns.cluster().install_policies("proxmox-operator").await?;
    let kinds = "containers, virtualmachines, virtualmachinesets, virtualmachinetemplates, storagedownloadurls, \
                 customcertificates";
    let writes_objects = Rights::new().everywhere(&may_write(kinds));
    let own_connection = format!(
        "{{apiGroups: [proxmox.alperen.cloud], resources: [proxmoxconnections], resourceNames: [{}], verbs: [update]}}",
        world.id("pve")
    );
    let author = world.as_user(writes_objects.clone()).await?;
    let edits_connection = writes_objects.everywhere(&own_connection);
    let editor = world.as_user(edits_connection.clone()).await?;
    // The policies are rendered for a release namespace that does not exist, so this right is granted everywhere.
    let issues = "{apiGroups: [cert-manager.io], resources: [certificates], verbs: [create]}";
    let reader =
        world.as_user(edits_connection.everywhere(&may_read_secret("login")).everywhere(issues)).await?;

    let annotated = |name: &str| json!({"metadata": {"annotations": {name: "100"}}});
    let password = json!({"cloudInitConfig": {"passwordFrom": {"name": "login", "key": "key"}}});
    let user_data = json!({"cloudInitConfig": {"userData": {"secretKeyRef": {"name": "login", "key": "key"}, "storage": "local"}}});
    let snippet = json!({"cloudInitConfig": {"custom": {"userData": "a.yaml"}}});
    let raw = json!([{"type": "raw", "deviceID": "0000:03:00"}]);
    let variable = json!({"name": "A", "valueFrom": {"secretKeyRef": {"name": "login", "key": "key"}}});
    let issued = json!({"spec": {"certManagerSpec": {"secretName": "login"}}});
    let connection = "the right to update ProxmoxConnection";
    for (row, (kind, patch, refused, words, allowed)) in [
        (KIND, annotated(ADOPT), &author, connection, &editor),
        (VM, annotated(ADOPT), &author, connection, &editor),
        (VM, annotated(MAY_USE), &author, connection, &editor),
        (SET, annotated(MAY_USE), &author, connection, &editor),
        (VM, json!({"spec": {"template": snippet}}), &author, "A snippet", &editor),
        (
            SET,
            json!({"spec": {"additionalConfig": {"cicustom": "user=local:snippets/a"}}}),
            &author,
            "A snippet",
            &editor,
        ),
        (VM, json!({"spec": {"template": {"pciDevices": raw}}}), &author, "A raw PCI", &editor),
        (
            SET,
            json!({"spec": {"pciDevices": {"mode": "shared", "devices": raw}}}),
            &author,
            "A raw PCI",
            &editor,
        ),
        (TEMPLATE, json!({}), &author, "fetches the url", &editor),
        (DOWNLOAD, json!({}), &author, "fetches the url", &editor),
        (DOWNLOAD, annotated("proxmox.alperen.cloud/state"), &editor, "record of the operator", &world),
        (VM, json!({"spec": {"template": password}}), &editor, "passwordFrom", &reader),
        (VM, json!({"spec": {"template": null, "vmSpec": password}}), &editor, "passwordFrom", &reader),
        (SET, json!({"spec": {"template": password}}), &editor, "passwordFrom", &reader),
        (KIND, json!({"spec": {"template": {"env": [variable]}}}), &editor, "env.valueFrom", &reader),
        (VM, json!({"spec": {"template": null, "vmSpec": user_data}}), &editor, "userData", &reader),
        (SET, json!({"spec": {"template": user_data}}), &editor, "userData", &reader),
        (TEMPLATE, json!({"spec": password}), &editor, "passwordFrom", &reader),
        (CERTIFICATE, issued.clone(), &author, connection, &reader),
        (CERTIFICATE, issued, &editor, "to create Certificates", &reader),
    ]
    .into_iter()
    .enumerate()
    {
        let name = format!("row-{row}");
        let object = patched(world.of(kind).manifest(&name, json!({})), &patch);
        assert_refused(refused.ns.apply_object(object.clone()).await, words);
        allowed.ns.apply_object(object).await?;
        // What has been allowed does not lock the author out, but cannot be turned on another cluster.
        author.of(kind).annotate(&name, "example.com/note", json!("mine")).await?;
        let elsewhere = json!({"connectionRef": {"name": "other"}});
        assert_refused(editor.of(kind).edit(&name, elsewhere).await, "needs the right");
    }

    let author = author.of(VM);
    author.create("plain", json!({})).await?;
    author.of(SET).create("plain", json!({})).await?;
    assert_refused(author.annotate("plain", ADOPT, json!("100")).await, connection);
    author.edit("row-1", json!({"template": {"cores": 2}})).await?;
    assert_refused(author.edit("row-1", json!({"name": "victim"})).await, connection);
    author.annotate("row-1", ADOPT, Value::Null).await?;
    let by_environment = world.of(VM).manifest("default", json!({"connectionRef": null}));
    assert_refused(
        editor.ns.apply_object(patched(by_environment, &annotated(ADOPT))).await,
        "every ProxmoxConnection",
    );
    Ok(())
}

#[tokio::test]
async fn a_team_takes_snapshots_only_of_guests_that_allow_it() -> Result<()> {
    let machines = World::with_vms(Version::V9_1).await?;
    let team = machines.ns.cluster().namespace().await?;
    let operator = machines.operator().all_namespaces().arg("--min-snapshot-interval=2s");
    let _operator = operator.start(&machines.ns).await?;
    let backups = "{apiGroups: [proxmox.alperen.cloud], resources: [guestbackuppolicies], verbs: [create, patch, delete]}";
    let user = team.as_user(Rights::new().role("edit").here(backups)).await?;
    for (verb, resource, allowed) in [
        ("create", "virtualmachinesnapshots", true),
        ("list", "containers", false),
        ("patch", "virtualmachinesnapshots/status", false),
        ("create", "containers", false),
        ("get", "virtualmachines", false),
        ("get", "proxmoxconnections", false),
    ] {
        let (plural, subresource) = resource.split_at(resource.find('/').unwrap_or(resource.len()));
        assert_eq!(
            user.can(verb, &format!("{plural}.proxmox.alperen.cloud{subresource}")).await?,
            allowed,
            "{resource}"
        );
    }
    let theirs = machines.run("web", json!({})).await?.vmid;
    machines.of(SET).create("farm", json!({})).await?;
    let ours = machines.running("farm-0").await?.vmid;
    let (policy, snapshot) = (machines.id("all"), machines.id("grab"));
    let refusal = async |kind, name: &str, reason| {
        anyhow::Ok(message(&user.wait_condition(kind, name, "Ready", "False", reason).await?, "Ready"))
    };

    let selector = json!({"matchLabels": {"test": machines.ns.name()}});
    let spec = json!({"snapshotSchedule": "@every 1s", "labelSelector": selector, "keep": 1});
    user.apply_object(machines.of(POLICY).manifest("all", spec)).await?;
    assert_says(&refusal(POLICY, &policy, "InvalidSpec").await?, "must leave 2s between its times");
    user.patch(POLICY, &policy, json!({"spec": {"snapshotSchedule": "@every 2s"}})).await?;
    assert_says(&refusal(POLICY, &policy, "NotAllowed").await?, &format!("{ALLOW}={}", team.name()));
    user.apply_object(machines.of(SNAPSHOT).manifest("grab", json!({}))).await?;
    refusal(SNAPSHOT, &snapshot, "NotAllowed").await?;
    user.apply_object(machines.of(BACKUPS).manifest("all", json!({}))).await?;
    refusal(BACKUPS, &policy, "NotAllowed").await?;
    user.delete(BACKUPS, &policy).await?;
    assert_eq!(user.list(SNAPSHOT, "").await?.len(), 1);

    machines.of(SET).annotate("farm", ALLOW, json!(team.name())).await?;
    eventually("a snapshot of the team's guest", async || Ok(!names(&machines, ours).is_empty())).await?;
    user.wait_condition(POLICY, &policy, "SpecHonoured", "False", "NotAllowed").await?;
    assert_eq!(names(&machines, theirs), [""; 0]);

    machines.of(CONNECTION).annotate("pve", ALLOW, json!(team.name())).await?;
    user.wait_ready(SNAPSHOT, &snapshot).await.map(drop)
}

#[tokio::test]
async fn by_default_a_schedule_leaves_a_minute() -> Result<()> {
    let world = World::new(Options::default()).await?.of(POLICY);
    let _operator = world.start_operator().await?;
    world.create("often", json!({"snapshotSchedule": "@every 59s"})).await?;
    assert_says(&world.not_ready("often", "InvalidSpec").await?, "must leave 60s");
    world.edit("often", json!({"snapshotSchedule": "* * * * *"})).await?;
    world.ready("often", "NothingSelected").await.map(drop)
}
