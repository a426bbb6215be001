//! The server's settings, and faults on demand.

use std::time::Duration;

use crate::by_hand::known;
use crate::error::ApiError;
use crate::state::{Outage, Plugin};
use crate::{Simulator, api};

/// Settings and faults. A fault for the *next* call strikes once; asking several times queues several.
impl Simulator {
    /// Turns the Kubernetes Service on or off. Entries survive.
    pub fn set_plugin(&self, plugin: Plugin) {
        self.state.lock().settings.plugin = plugin;
    }

    /// Sets the version, such as `4.18.2.0`. Below 4.19 `clustertype` is ignored, no `ExternalManaged` entry
    /// can be created, and the membership commands are unknown.
    pub fn set_version(&self, version: &str) {
        self.state.lock().settings.version = version.into();
    }

    /// Sets `default.page.size`, which is both the default and the largest size of a page. It starts at 500.
    pub fn set_max_page_size(&self, size: usize) {
        self.state.lock().settings.max_page_size = size;
    }

    /// Takes a command out of an account's role, so that it answers 432.
    pub fn deny_command(&self, account_id: &str, command: &str) {
        let mut state = self.state.lock();
        known(state.world.account(account_id), "account", account_id);
        state.settings.denied.push((account_id.into(), served(command).into()));
    }

    /// Undoes [`deny_command`](Self::deny_command).
    pub fn allow_command(&self, account_id: &str, command: &str) {
        let rule = (account_id.into(), served(command).into());
        self.state.lock().settings.denied.retain(|denied| *denied != rule);
    }

    /// Sets how long the jobs that start from now on take.
    pub fn set_job_duration(&self, duration: Duration) {
        self.state.lock().settings.job_duration = duration;
    }

    /// Sets the clock that judges a request's expiry ahead of the machine's, or behind it if negative.
    pub fn set_clock_offset(&self, seconds: i64) {
        self.state.lock().settings.clock_offset = seconds;
    }

    /// Keeps every job pending until [`release_jobs`](Self::release_jobs).
    pub fn hold_jobs(&self) {
        self.state.lock().faults.jobs_held = true;
    }

    /// Lets jobs finish again.
    pub fn release_jobs(&self) {
        self.state.lock().faults.jobs_held = false;
    }

    /// Makes the next job of `command` fail with this error. Of what the call has made, an entry, an affinity group and a
    /// VM stay, the VM in the state Error. A VM that was to be destroyed is left Stopped, with its data disks detached.
    pub fn fail_next_job(&self, command: &str, code: u16, text: &str) {
        self.state.lock().faults.jobs.push(served(command), ApiError::new(code, text));
    }

    /// Makes the next well-signed call of `command` answer with this error and do nothing.
    pub fn fail_next_call(&self, command: &str, code: u16, text: &str) {
        self.state.lock().faults.calls.push(served(command), ApiError::new(code, text));
    }

    /// Carries out the next call of `command`, then closes the connection in place of a reply.
    pub fn drop_next_reply(&self, command: &str) {
        self.state.lock().faults.lost_replies.push(served(command), ());
    }

    /// Takes the API down until [`end_outage`](Self::end_outage). Jobs carry on.
    pub fn start_outage(&self, outage: Outage) {
        self.state.lock().faults.outage = Some(outage);
    }

    /// Brings the API back.
    pub fn end_outage(&self) {
        self.state.lock().faults.outage = None;
    }
}

/// A misspelt command would make a fault that never strikes, and a test that proves nothing.
fn served(command: &str) -> &str {
    known(api::is_command(command).then_some(command), "command", command)
}
