//! Tasks: slow work that goes on whether or not anyone is watching.

use serde::{Deserialize, Serialize};

use super::{Client, Result, Vmid, loose, param};

/// A task's id: `UPID:<node>:<pid>:<pstart>:<start>:<type>:<subject>:<user>:`.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(try_from = "String")]
pub struct Upid(String);

impl TryFrom<String> for Upid {
    type Error = &'static str;

    fn try_from(text: String) -> std::result::Result<Self, Self::Error> {
        let valid = text.starts_with("UPID:") && text.split(':').count() >= 9;
        valid.then_some(Self(text)).ok_or("not a UPID")
    }
}

impl Upid {
    pub fn node(&self) -> &str {
        self.field(1)
    }

    /// In seconds since 1970, by the node's clock.
    pub fn started(&self) -> i64 {
        i64::from_str_radix(self.field(4), 16).unwrap_or_default()
    }

    /// Such as `vzclone`.
    pub fn kind(&self) -> &str {
        self.field(5)
    }

    /// What the task works on: a VMID, or a file's name.
    pub fn subject(&self) -> &str {
        self.field(6)
    }

    fn field(&self, index: usize) -> &str {
        self.0.split(':').nth(index).unwrap_or_default()
    }
}

#[derive(Debug, PartialEq)]
pub enum TaskState {
    Running,
    Succeeded,
    /// It succeeded, and its log has lines that begin with `WARN:`.
    Warned,
    Failed(String),
}

impl TaskState {
    fn of(status: &str, exit: Option<String>) -> Self {
        match exit {
            _ if status == "running" => Self::Running,
            Some(exit) if exit == "OK" => Self::Succeeded,
            Some(exit) if exit.starts_with("WARNINGS:") => Self::Warned,
            exit => Self::Failed(exit.unwrap_or_else(|| "no reason given".to_owned())),
        }
    }
}

impl Client {
    pub async fn task_state(&self, task: &Upid) -> Result<TaskState> {
        #[derive(Deserialize)]
        struct Status {
            status: String,
            #[serde(default, deserialize_with = "loose::text")]
            exitstatus: Option<String>,
        }
        let reply: Status =
            self.get("read_task", &["nodes", task.node(), "tasks", &task.0, "status"], &[]).await?;
        Ok(TaskState::of(&reply.status, reply.exitstatus))
    }

    pub async fn task_log(&self, task: &Upid) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Line {
            #[serde(default, deserialize_with = "loose::text")]
            t: Option<String>,
        }
        let path = ["nodes", task.node(), "tasks", &task.0, "log"];
        let lines: Vec<Line> = self.get("read_task_log", &path, &[param("limit", 5000)]).await?;
        Ok(lines.into_iter().filter_map(|line| line.t).collect())
    }

    /// The tasks under way on a node, or on one of its guests. A login always sees its own.
    pub async fn running_tasks(&self, node: &str, vmid: Option<Vmid>) -> Result<Vec<Upid>> {
        #[derive(Deserialize)]
        struct Row {
            upid: Upid,
            #[serde(default, deserialize_with = "loose::number")]
            endtime: Option<u64>,
        }
        let mut params = vec![param("source", "active"), param("limit", 500)];
        params.extend(vmid.map(|vmid| param("vmid", vmid)));
        let rows: Vec<Row> = self.get("list_tasks", &["nodes", node, "tasks"], &params).await?;
        Ok(rows.into_iter().filter(|row| row.endtime.is_none()).map(|row| row.upid).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warnings_are_no_failure() {
        assert_eq!(TaskState::of("running", None), TaskState::Running);
        assert_eq!(TaskState::of("stopped", Some("WARNINGS: 2".into())), TaskState::Warned);
        assert_eq!(TaskState::of("stopped", Some("no space".into())), TaskState::Failed("no space".into()));
        assert!(matches!(TaskState::of("stopped", None), TaskState::Failed(_)));
    }

    #[test]
    fn a_upid_names_its_node_time_and_kind() {
        let task = Upid::try_from("UPID:n2:0001:0002:000000FF:vzstart:100:a@pve!b:".to_owned()).unwrap();
        assert_eq!((task.node(), task.started(), task.kind()), ("n2", 255, "vzstart"));
        assert!(Upid::try_from("UPID:n2".to_owned()).is_err());
    }

    proptest::proptest! {
        #[test]
        fn only_a_whole_upid_is_read(node in "[a-z0-9-]{1,9}", started: u32, subject in "[^:]{0,9}", cut: usize) {
            let text = format!("UPID:{node}:0000AB12:00C0FFEE:{started:08X}:vzclone:{subject}:a@pve!b:");
            let upid = Upid::try_from(text.clone()).unwrap();
            assert_eq!((upid.node(), upid.started(), upid.subject()), (&*node, started.into(), &*subject));
            assert!(Upid::try_from(text[..text.floor_char_boundary(cut % text.len())].to_owned()).is_err());
        }
    }
}
