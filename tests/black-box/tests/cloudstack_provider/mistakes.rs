//! Each mistake is refused, or shows on the object, which can still be deleted.

use std::process::Command;

use anyhow::Result;
use cloudstack_sim::{Options, Simulator, seed};
use harness::{Rights, workspace};
use serde_json::{Value, json};

use crate::world::*;

#[tokio::test]
async fn what_cloudstack_refuses_shows_in_its_words_and_holds_no_deletion_up() -> Result<()> {
    let world = World::new().await?;
    let _operator = provider().start(&world.ns).await?;
    let mut spec = on_shared_network();
    spec["failureDomains"][0]["zone"]["name"] = json!("typo");
    world.apply(CLUSTER, INFRA, spec).await?;
    assert!(world.not_ready(CLUSTER, INFRA, "FailureDomainStalled").await?.contains(r#"no zone "typo""#));
    world.apply(CLUSTER, INFRA, on_shared_network()).await?;
    world.ns.wait_ready(CLUSTER, INFRA).await?;

    for (name, change, reason, words) in [
        ("offering", json!({"offering": {"name": "smal"}}), "NotFound", "spec.offering"),
        ("template", json!({"template": {"name": "debian"}}), "NotFound", "spec.template"),
        ("key", json!({"sshKey": "lost"}), "Refused", "keypairs exist: lost"),
        ("disk", json!({"diskOffering": {"name": "custom"}}), "InvalidSpec", "customSizeInGB"),
        ("1st", json!({}), "InvalidSpec", "starts with a letter"),
    ] {
        world.add_machine(name, change).await?;
        let message = world.not_ready(MACHINE, name, reason).await?;
        assert!(message.contains(words), "{message}");
    }
    world.cloud.fail_next_job("deployVirtualMachine", 533, "No host has room");
    world.add_machine("job", json!({})).await?;
    assert!(world.not_ready(MACHINE, "job", "VMFailed").await?.contains("No host has room"));
    world.cloud.set_vm_limit(0);
    world.add_machine("quota", json!({})).await?;
    assert!(
        world.not_ready(MACHINE, "quota", "CloudStackError").await?.contains("Maximum amount of resources")
    );
    world.finish().await
}

#[tokio::test]
async fn the_policies_refuse_what_cannot_work_and_what_the_writer_may_not_reach() -> Result<()> {
    const TEMPLATE: &str = "CloudStackMachineTemplate";
    let world = World::new().await?;
    let refusal = |result: Result<Value>| format!("{:#}", result.unwrap_err());
    let twice =
        json!({"failureDomains": [domain("a", json!({"name": "x"})), domain("a", json!({"name": "y"}))]});
    for (spec, words) in
        [(json!({}), "is empty"), (twice, "name of its own"), (on_network(json!({})), "zone.network")]
    {
        assert!(refusal(world.apply(CLUSTER, INFRA, spec).await).contains(words), "{words}");
    }
    world.apply(CLUSTER, INFRA, on_shared_network()).await?;
    world.ns.patch_status(CLUSTER, INFRA, json!({"ready": true})).await?;
    for (change, words) in [
        (json!({"controlPlaneEndpoint": {"host": "192.0.2.11"}}), "cannot change"),
        (on_network(json!({"name": "other"})), "cannot be edited"),
    ] {
        assert!(
            refusal(world.ns.patch(CLUSTER, INFRA, json!({"spec": change})).await).contains(words),
            "{words}"
        );
    }
    let template = |offering| json!({"template": {"spec": {"offering": {"name": offering}, "template": {"name": "ubuntu"}}}});
    world.apply(TEMPLATE, "workers", template("small")).await?;
    assert!(
        refusal(world.apply(TEMPLATE, "workers", template("large")).await)
            .contains("offering.name cannot change")
    );

    let kinds = "{apiGroups: [infrastructure.cluster.x-k8s.io], resources: [cloudstackclusters, cloudstackmachines], verbs: ['*']}";
    let user = world.ns.as_user(Rights::new().here(kinds)).await?;
    let cluster = World::object(CLUSTER, "other", on_shared_network());
    assert!(refusal(user.apply_object(cluster).await).contains("may not read"));
    // Acting as another account is a new use of a Secret that the cluster names already.
    let mut as_other = domain("b", json!({"name": "x"}));
    as_other["account"] = json!("other");
    for (added, is_refused) in [(as_other, true), (domain("b", json!({"name": "x"})), false)] {
        let domains = json!([on_shared_network()["failureDomains"][0], added]);
        let patched = user.patch(CLUSTER, INFRA, json!({"spec": {"failureDomains": domains}})).await;
        assert_eq!(patched.is_err_and(|error| format!("{error:#}").contains("may not read")), is_refused);
    }
    // The right to read one Secret does not cover a second one in the same write.
    let one_secret = "{apiGroups: [''], resources: [secrets], resourceNames: [own], verbs: [get]}";
    let reader = world.ns.as_user(Rights::new().here(kinds).here(one_secret)).await?;
    let using = |secret: &str| {
        let mut domain = domain(secret, json!({"name": "x"}));
        domain["acsEndpoint"]["name"] = json!(secret);
        domain
    };
    let both = World::object(CLUSTER, "both", json!({"failureDomains": [using("own"), using("other")]}));
    assert!(refusal(reader.apply_object(both).await).contains("one new Secret at a time"));
    reader.apply_object(World::object(CLUSTER, "own", json!({"failureDomains": [using("own")]}))).await?;

    let mut spec = template("small")["template"]["spec"].take();
    user.apply_object(World::object(MACHINE, "new", spec.clone())).await?;
    spec["instanceID"] = json!(seed::VM_IDS[0]);
    assert!(
        refusal(user.apply_object(World::object(MACHINE, "demo-vm-1", spec)).await)
            .contains("only the provider")
    );
    Ok(())
}

#[tokio::test]
async fn check_trusts_the_secrets_authority_and_names_the_commands_that_the_role_lacks() -> Result<()> {
    let mut world = World::new().await?;
    world.cloud = Simulator::start_with(Options { tls: true, ..Options::default() })?;
    let check = || {
        let mut command = Command::new(workspace::binary("cloudstack-operator")?);
        command.args(["check", "credentials", "--namespace", world.ns.name()]);
        harness::run(command.env("KUBECONFIG", world.ns.cluster().kubeconfig()))
    };
    let edit = async |data| world.ns.patch("Secret", "credentials", json!({"stringData": data})).await;
    edit(json!({"api-url": world.cloud.url()})).await?;
    assert!(format!("{:#}", check().unwrap_err()).contains("certificate"));

    edit(json!({"ca.crt": world.cloud.certificate_pem()})).await?;
    world.cloud.deny_command(seed::ADMIN_ACCOUNT_ID, "createVPC");
    let report = check()?;
    let unusual: Vec<_> = report.lines().filter(|line| !line.ends_with(": allowed")).collect();
    assert_eq!(unusual, ["CloudStack 4.22.1.0", "VPCs: the role lacks createVPC"]);
    world.cloud.deny_command(seed::ADMIN_ACCOUNT_ID, "deployVirtualMachine");
    assert!(check().is_err());
    assert!(world.cloud.writes().is_empty());
    Ok(())
}
