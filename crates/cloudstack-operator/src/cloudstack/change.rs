//! A command that changes something, as a value, so that a plan can hold it.

use std::time::SystemTime;

use super::{Client, Error, REQUEST_LIFETIME};

/// It has no `Debug`, since a parameter can be a machine's bootstrap data.
#[derive(Clone)]
pub struct Change {
    pub command: &'static str,
    params: Vec<(String, String)>,
    in_project: bool,
}

/// The server's first answer to a change.
pub struct Answer {
    /// What a create has made.
    pub id: Option<String>,
    /// `None` if the change is done.
    pub job_id: Option<String>,
}

impl Change {
    pub(super) fn new(command: &'static str, params: &[(&str, &str)]) -> Self {
        let params = params.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
        Self { command, params, in_project: false }
    }

    pub(super) fn with(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.params.push((name.into(), value.into()));
        self
    }

    /// What it makes belongs to the client's project, if there is one.
    pub(super) fn in_project(self) -> Self {
        Self { in_project: true, ..self }
    }

    #[cfg(test)]
    pub fn param(&self, name: &str) -> Option<&str> {
        self.params
            .iter()
            .find(|(other, value)| other == name && !value.is_empty())
            .map(|(_, value)| value.as_str())
    }
}

impl Client {
    /// Sends a change once. The server refuses it after `expiry`.
    pub async fn send(&self, change: &Change, expiry: Option<SystemTime>) -> Result<Answer, Error> {
        let project = self.project_id.as_deref().filter(|_| change.in_project).unwrap_or_default();
        let params = change.params.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let params: Vec<_> = params.chain([("projectid", project)]).collect();
        let expiry = expiry.unwrap_or_else(|| SystemTime::now() + REQUEST_LIFETIME);
        let reply = self.call_by(expiry, change.command, &params).await?;
        // createNetwork alone is no job, and answers with the network.
        let id = reply.body["id"].as_str().or(reply.body["network"]["id"].as_str());
        Ok(Answer { id: id.map(str::to_owned), job_id: reply.field("jobid")? })
    }
}
