//! Guests that exist already: importing them, and what they cost at rest.

use std::process::Command;
use std::time::Instant;

use anyhow::Result;
use harness::{Cluster, Operator, eventually};
use proxmox_sim::{GuestKind, Options, Request, Simulator, TOKEN_ID, TOKEN_SECRET};
use serde_json::{Value, json};

use crate::world::{BOTH_RELEASES, KIND, SET, VM, World, assert_says};

/// Applies what `import` prints, and returns the objects once all are ready.
async fn import(world: &World) -> Result<Vec<Value>> {
    apply(world, print_manifests(world)?).await
}

fn print_manifests(world: &World) -> Result<Vec<Value>> {
    let mut command = Command::new(harness::workspace::binary("proxmox-operator")?);
    command.args(["import", "--connection", &world.id("pve")]).env_clear();
    command.envs([("PROXMOX_TOKEN_ID", TOKEN_ID), ("PROXMOX_SECRET", TOKEN_SECRET)]);
    command.env("PROXMOX_ENDPOINT", world.pve.url()).env("PROXMOX_INSECURE_SKIP_TLS_VERIFY", "true");
    harness::workspace::parse_yaml(&harness::run(&mut command)?)
}

async fn apply(world: &World, mut objects: Vec<Value>) -> Result<Vec<Value>> {
    for object in &mut objects {
        object["metadata"]["labels"]["test"] = world.ns.name().into();
        world.ns.apply_object(object.clone()).await?;
    }
    for object in &objects {
        world
            .ns
            .wait_ready(object["kind"].as_str().unwrap(), object["metadata"]["name"].as_str().unwrap())
            .await?;
    }
    Ok(objects)
}

#[tokio::test]
async fn importing_changes_nothing_but_the_mark() -> Result<()> {
    for version in BOTH_RELEASES {
        let world = World::with_vms(version).await?;
        let (pve, _operator) = (&world.pve, world.start_operator().await?);
        let twins = [pve.add_vm("pve1", &world.id("Twin")), pve.add_vm("pve2", &world.id("twin"))];
        let containers = ["up", "down"].map(|name| pve.add_container("pve2", &world.id(name)));
        for (option, value) in
            [("sockets", "2"), ("memory", "current=2048"), ("description", "Ask Ops"), ("tags", "old")]
        {
            pve.set_option(twins[0], option, value);
        }
        pve.remove_option(containers[0], "cores");
        pve.start_guest(twins[0]);
        pve.start_guest(containers[0]);
        let unmarked = |pve: &Simulator| {
            let mut guests = pve.guests();
            guests.iter_mut().for_each(|guest| drop(guest.config.remove("description")));
            guests
        };
        let before = unmarked(pve);

        let objects = import(&world).await?;
        assert_eq!(
            objects.iter().map(|it| it["spec"]["vmid"].clone()).collect::<Vec<_>>(),
            [twins, containers].concat()
        );
        assert!(pve.guest(twins[0]).unwrap().config["description"].starts_with("Ask Ops\n"));
        assert!(import(&world).await?.is_empty());
        world.delete("twin").await?;
        world.of(KIND).delete("up").await?;
        world.assert_only_marked(4);
        assert_eq!(unmarked(pve), before);
    }
    Ok(())
}

#[tokio::test]
async fn what_changes_between_import_and_apply_stays() -> Result<()> {
    let world = World::with_vms(proxmox_sim::Version::V9_1).await?;
    let pve = &world.pve;
    let _operator = world.start_operator().await?;
    let [started, stopped] = ["started", "stopped"].map(|name| pve.add_vm("pve1", &world.id(name)));
    pve.start_guest(stopped);
    let manifests = print_manifests(&world)?;
    pve.set_option(started, "memory", "4096");
    pve.start_guest(started);
    pve.stop_guest(stopped);

    apply(&world, manifests).await?;
    assert_says(&world.falsehood("started", "SpecHonoured", "AdoptedAsIs").await?, "memory");
    world.ready("started", "Running").await?;
    world.ready("stopped", "Stopped").await?;
    world.assert_only_marked(2);
    Ok(())
}

/// With `FULL_SCALE=true` there are 500 guests and all intervals have their defaults, which takes minutes.
#[tokio::test]
async fn guests_at_rest_cost_only_list_calls_and_a_stop_is_noticed() -> Result<()> {
    let full_scale = black_box::is_full_scale();
    let world = World::on(&Cluster::shared().await?, Options::default()).await?;
    world.connect(json!({})).await?;
    let (pve, each) = (&world.pve, if full_scale { 250 } else { 8 });
    let vmids = pve.add_guests(GuestKind::Vm, "pve1", &world.id("vm"), each);
    pve.add_guests(GuestKind::Container, "pve2", &world.id("ct"), each);
    let selector = format!("--watch-label-selector=test={}", world.ns.name());
    let operator = if full_scale {
        Operator::new("proxmox-operator").without_crds().arg(selector)
    } else {
        world.operator()
    };
    let _operator = operator.start(&world.ns).await?;
    assert_eq!(import(&world).await?.len(), 2 * each);

    // The connection's own check is all that may come between the polls.
    let is_poll = |it: &Request| it.path == "/cluster/resources";
    let only_polls = |requests: &[Request]| requests.iter().all(|it| is_poll(it) || it.path == "/version");
    eventually("rest", async || Ok(pve.requests().rchunks(3).next().is_some_and(only_polls))).await?;
    let (seen, start) = (pve.requests().len(), Instant::now());
    for polls in [4, 8, 12] {
        eventually("more polls", async || Ok(pve.requests_since(seen).len() >= polls)).await?;
    }
    let requests = pve.requests_since(seen);
    println!("{} guests at rest: {} requests in {:.0?}", 2 * each, requests.len(), start.elapsed());
    assert!(only_polls(&requests), "{requests:?}");

    let start = Instant::now();
    pve.stop_guest(vmids[3]);
    world.wait_guest(vmids[3], "a start", |it| it.running()).await?;
    println!("A guest that was stopped by hand ran again after {:.0?}", start.elapsed());
    Ok(())
}

#[tokio::test]
async fn kubemoxs_gauges_describe_the_objects_that_exist() -> Result<()> {
    let world = World::with_vms(proxmox_sim::Version::V9_1).await?;
    let operator = world.start_operator().await?;
    world.of(KIND).create("box", json!({"template": {"cores": 3, "memory": 256}})).await?;
    world.of(SET).create("farm", json!({"replicas": 2, "template": {"cores": 2, "memory": 512}})).await?;
    world.of(VM).create("idle", json!({"powerState": "Stopped"})).await?;
    let shows = async |gauge: &str, name: &str, value: Option<f64>| {
        let id = world.id(name);
        let labels = if name.is_empty() { vec![] } else { vec![("name", id.as_str()), ("namespace", "")] };
        eventually(gauge, async || Ok(operator.metric(&format!("kubemox_{gauge}"), &labels).await? == value))
            .await
    };
    for (gauge, name, value) in [
        ("container_count", "", 1),
        ("container_cpu_cores", "box", 3),
        ("container_memory", "box", 256),
        ("virtual_machine_count", "", 3),
        ("virtual_machine_running_count", "", 2),
        ("virtual_machine_stopped_count", "", 1),
        ("virtual_machine_cpu_cores", "farm-0", 2),
        ("virtual_machine_memory", "farm-1", 512),
        ("virtual_machine_set_count", "", 1),
        ("virtual_machine_set_replicas", "farm", 2),
        ("virtual_machine_set_memory", "farm", 512),
        ("virtual_machine_template_count", "", 0),
        ("virtual_machine_snapshot_count", "", 0),
        ("storage_download_url_count", "", 0),
        ("custom_certificate_count", "", 0),
    ] {
        shows(gauge, name, Some(value.into())).await?;
    }
    world.of(KIND).delete("box").await?;
    shows("container_memory", "box", None).await
}
