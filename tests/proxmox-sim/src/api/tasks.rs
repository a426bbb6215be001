//! Following tasks.

use serde_json::{Value, json};

use super::{Call, Reply, Route, reply, route};
use crate::Task;
use crate::error::{Error, Result};
use crate::params::{self, COUNT, Param, Rule, TEXT, optional};
use crate::world::World;

const PAGING: &[Param] = &[optional("start", COUNT), optional("limit", COUNT)];

pub const ROUTES: &[Route] = &[
    route("GET /nodes/{node}/tasks/{upid}/status", status),
    route("GET /nodes/{node}/tasks/{upid}/log", log)
        .takes(&[PAGING, &[optional("download", Rule::NotSimulated)]]),
    route("GET /nodes/{node}/tasks", list).takes(&[
        PAGING,
        &[
            optional("source", Rule::OneOf(&["archive", "active", "all"])),
            optional("vmid", Rule::Vmid),
            optional("typefilter", TEXT),
            optional("userfilter", TEXT),
            optional("errors", Rule::Boolean),
            optional("since", COUNT),
            optional("until", COUNT),
            optional("statusfilter", Rule::NotSimulated),
        ],
    ]),
];

/// A user sees the tasks of its tokens too. Those of others need `Sys.Audit` on the node.
fn check_may_see(world: &World, call: &Call, task: &Task) -> Result {
    if task.user == call.user || task.user.starts_with(&format!("{}!", call.user)) {
        return Ok(());
    }
    world.access.require(&call.user, &format!("/nodes/{}", task.node), "Sys.Audit")
}

/// A task is known only to the node that ran it.
fn find<'a>(world: &'a World, call: &Call) -> Result<&'a Task> {
    let upid = call.text("upid");
    if !params::is_match(r"UPID:[\w-]+(:[[:xdigit:]]{8,9}){3}:[^:\s/]+:[^:\s/]*:[^:\s/]+:", upid) {
        return Err(Error::parameter("upid", "unable to parse worker upid"));
    }
    let task = world.tasks.all.iter().find(|task| task.upid == upid && task.node == call.node());
    let task = task.ok_or_else(|| Error::parameter("upid", "no such task"))?;
    check_may_see(world, call, task).map(|()| task)
}

fn describe(task: &Task) -> Value {
    let mut entry = json!({
        "upid": task.upid, "node": task.node, "pid": task.pid, "pstart": task.pstart,
        "starttime": task.start_time, "type": task.type_name, "id": task.id, "user": task.user,
    });
    if let Some((user, token)) = task.user.split_once('!') {
        (entry["user"], entry["tokenid"]) = (user.into(), token.into());
    }
    entry
}

fn status(world: &mut World, call: &Call) -> Result<Reply> {
    let task = find(world, call)?;
    let mut entry = describe(task);
    entry["status"] = "running".into();
    if let Some(exit_status) = &task.exit_status {
        (entry["status"], entry["exitstatus"]) = ("stopped".into(), exit_status.as_str().into());
    }
    reply(entry)
}

fn log(world: &mut World, call: &Call) -> Result<Reply> {
    let mut lines = find(world, call)?.log.clone();
    if lines.is_empty() {
        lines.push("no content".to_owned());
    }
    let limit = call.number("limit").map_or(50, |limit| if limit == 0 { usize::MAX } else { limit });
    page(call, limit, lines.iter().zip(1..).map(|(text, number)| json!({ "n": number, "t": text })).collect())
}

/// Newest first, and without running tasks unless `source` asks for them.
fn list(world: &mut World, call: &Call) -> Result<Reply> {
    let source = call.get("source").unwrap_or("archive");
    let wanted = world.tasks.all.iter().rev().filter(|task| {
        task.node == call.node()
            && check_may_see(world, call, task).is_ok()
            && (source == "all" || (source == "active") == task.exit_status.is_none())
            && call.get("vmid").is_none_or(|vmid| vmid == task.id)
            && call.get("typefilter").is_none_or(|kind| kind == task.type_name)
            && task.user.to_lowercase().contains(&call.text("userfilter").to_lowercase())
            && (call.flag("errors") != Some(true) || task.exit_status.as_deref() != Some("OK"))
            && (call.number("since").unwrap_or(0)..=call.number("until").unwrap_or(u64::MAX))
                .contains(&task.start_time)
    });
    let entry = |task: &Task| {
        let mut entry = describe(task);
        entry["status"] = task.exit_status.as_deref().unwrap_or("RUNNING").into();
        if let Some(end_time) = task.end_time {
            entry["endtime"] = end_time.into();
        }
        entry
    };
    page(call, call.number("limit").unwrap_or(50), wanted.map(entry).collect())
}

fn page(call: &Call, limit: usize, entries: Vec<Value>) -> Result<Reply> {
    let total = entries.len();
    Ok(Reply {
        data: entries.into_iter().skip(call.number("start").unwrap_or(0)).take(limit).collect(),
        total,
    })
}
