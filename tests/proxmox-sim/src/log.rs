//! The record of what clients asked for.

use std::collections::BTreeMap;
use std::fmt;

use crate::Simulator;

/// One request that reached the simulator.
#[derive(Clone, Debug)]
pub struct Request {
    /// Such as `POST`.
    pub method: String,
    /// The decoded path below `/api2/json`, such as `/nodes/pve1/lxc/100/config`.
    pub path: String,
    /// The parameters of the query and the body. A password is replaced by asterisks.
    pub params: BTreeMap<String, String>,
    /// The user or token, if the request proved to come from one.
    pub user: Option<String>,
    /// The status of the reply, or `None` if there was none.
    pub status: Option<u16>,
    /// Why the request was refused, if it was.
    pub error: Option<String>,
}

impl Request {
    /// Whether it asks for a change. A login does not.
    pub fn is_write(&self) -> bool {
        self.method != "GET" && self.path != crate::api::LOGIN_PATH
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, self.path)?;
        self.params.iter().try_for_each(|(key, value)| write!(f, " {key}={value:?}"))?;
        match self.status {
            Some(status) => write!(f, " -> {status}")?,
            None => write!(f, " -> no reply")?,
        }
        self.error.iter().try_for_each(|error| write!(f, " {error}"))
    }
}

/// # The log of requests
impl Simulator {
    /// Every request so far, oldest first.
    pub fn requests(&self) -> Vec<Request> {
        self.requests_since(0)
    }

    /// The requests after the first `count`.
    pub fn requests_since(&self, count: usize) -> Vec<Request> {
        self.world().requests.iter().skip(count).cloned().collect()
    }

    /// The requests that asked for a change, whether or not they got it.
    pub fn writes(&self) -> Vec<Request> {
        self.world().requests.iter().filter(|request| request.is_write()).cloned().collect()
    }
}
