//! The HA manager. In each round it takes every resource one step towards its requested state.
//!
//! It acts through ordinary tasks of root's, so they can be held or made to fail like any other.

use std::time::Instant;

use super::placement;
use crate::api::{guests, migrate};
use crate::task::Job;
use crate::world::World;
use crate::{Guest, GuestKind, TaskKind, USER};

const SHUTDOWN_TIMEOUT: u64 = 60;

pub enum Command {
    /// With a timeout in seconds, after which the power is cut.
    Stop(u64),
    Migrate(String),
    /// Stop, move and start.
    Relocate(String),
}

#[derive(Clone, PartialEq)]
enum State {
    Started,
    RequestStop(u64),
    Stopped,
    Migrate(String),
    Relocate(String),
    Fence,
    Recovery,
    Error,
}

pub struct Service {
    state: State,
    command: Option<Command>,
    /// The tasks begun in this state, by their place among all tasks.
    tasks: Vec<usize>,
    /// The nodes on which it would not start.
    failed_nodes: Vec<String>,
}

impl Service {
    pub fn state(&self) -> &'static str {
        match self.state {
            State::Started => "started",
            State::RequestStop(_) => "request_stop",
            State::Stopped => "stopped",
            State::Migrate(_) => "migrate",
            State::Relocate(_) => "relocate",
            State::Fence => "fence",
            State::Recovery => "recovery",
            State::Error => "error",
        }
    }

    pub fn target(&self) -> Option<&str> {
        match &self.state {
            State::Migrate(target) | State::Relocate(target) => Some(target),
            _ => None,
        }
    }
}

impl World {
    /// Runs a round, unless the last was less than a task duration ago.
    pub fn manage_ha(&mut self) {
        if self.ha.last_round.is_some_and(|last| last.elapsed() < self.options.task_duration) {
            return;
        }
        self.ha.last_round = Some(Instant::now());
        let managed: Vec<_> =
            self.ha.resources.keys().filter(|sid| self.ha.is_managed(sid)).cloned().collect();
        self.ha.services.retain(|sid, _| managed.contains(sid));
        for sid in &managed {
            let state = resting_state(self, sid);
            let service = Service { state, command: None, tasks: Vec::new(), failed_nodes: Vec::new() };
            self.ha.services.entry(sid.clone()).or_insert(service);
        }
        for (sid, command) in std::mem::take(&mut self.ha.commands) {
            if is_acceptable(self, &sid, &command) {
                self.ha.services.entry(sid).and_modify(|service| service.command = Some(command));
            }
        }
        for sid in managed {
            let Some(guest) = self.ha_guest(&sid).cloned() else { continue };
            let Some(mut service) = self.ha.services.remove(&sid) else { continue };
            if let Some(state) = (Round { world: self, sid: &sid, guest, service: &mut service }).step() {
                service.state = state;
                service.tasks.clear();
            }
            self.ha.services.insert(sid, service);
        }
    }
}

fn resting_state(world: &World, sid: &str) -> State {
    match world.ha.requested(sid) {
        Some("started") => State::Started,
        _ => State::RequestStop(SHUTDOWN_TIMEOUT),
    }
}

/// A command that is not is dropped, and only the manager's log says so.
fn is_acceptable(world: &World, sid: &str, command: &Command) -> bool {
    let (Command::Migrate(target) | Command::Relocate(target)) = command else { return true };
    world.is_online(target)
        && world.ha_guest(sid).is_some_and(|guest| guest.node != *target)
        && placement::blockers(world, sid, target).is_empty()
}

/// One resource's part of a round. Each method returns the next state, if that changes.
struct Round<'a> {
    world: &'a mut World,
    sid: &'a str,
    guest: Guest,
    service: &'a mut Service,
}

impl Round<'_> {
    fn step(&mut self) -> Option<State> {
        let is_disabled = self.world.ha.requested(self.sid) == Some("disabled");
        let is_dead = self.world.dead_nodes.contains(&self.guest.node);
        let is_busy = self.service.tasks.iter().any(|task| self.world.tasks.all[*task].exit_status.is_none());
        match self.service.state.clone() {
            State::Error => {
                self.service.failed_nodes.clear();
                is_disabled.then_some(State::Stopped)
            }
            State::Fence => Some(State::Recovery),
            State::Recovery => self.recover().or(is_disabled.then_some(State::Stopped)),
            State::Stopped if is_dead && is_disabled => None,
            _ if is_dead => Some(State::Fence),
            _ if is_busy || !self.world.is_online(&self.guest.node) => None,
            State::Started => self.keep_started(),
            State::Stopped => self.keep_stopped(),
            State::RequestStop(timeout) => self.stop(timeout),
            State::Migrate(target) => self.move_to(&target, self.guest.kind == GuestKind::Container),
            State::Relocate(target) => self.move_to(&target, true),
        }
    }

    fn run(&mut self, job: Job) -> Option<State> {
        self.service.tasks.push(self.world.tasks.all.len());
        self.world.spawn(&self.guest.node, USER, job);
        None
    }

    fn limit(&self, option: &str) -> usize {
        self.world.ha.resources[self.sid].get(option).and_then(|limit| limit.parse().ok()).unwrap_or(1)
    }

    fn keep_started(&mut self) -> Option<State> {
        if self.world.ha.requested(self.sid) != Some("started") {
            return Some(State::RequestStop(SHUTDOWN_TIMEOUT));
        }
        match self.service.command.take() {
            Some(Command::Stop(timeout)) => {
                self.world.ha.request(self.sid, "stopped");
                return Some(State::RequestStop(timeout));
            }
            Some(Command::Migrate(target)) => return Some(State::Migrate(target)),
            Some(Command::Relocate(target)) => return Some(State::Relocate(target)),
            None => {}
        }
        if !self.guest.running() {
            return self.start();
        }
        self.service.tasks.clear();
        self.service.failed_nodes.clear();
        if placement::may_stay(self.world, self.sid, &self.guest.node) {
            return None;
        }
        placement::best_node(self.world, self.sid, &[])
            .filter(|node| *node != self.guest.node)
            .map(State::Migrate)
    }

    /// Tries again on this node, then on others, and then gives up.
    fn start(&mut self) -> Option<State> {
        if self.service.tasks.len() <= self.limit("max_restart") {
            return self.run(guests::start_job(&self.guest));
        }
        self.service.failed_nodes.push(self.guest.node.clone());
        if self.service.failed_nodes.len() > self.limit("max_relocate") {
            return Some(State::Error);
        }
        let other = placement::best_node(self.world, self.sid, &self.service.failed_nodes);
        Some(other.map_or(State::Started, State::Migrate))
    }

    fn keep_stopped(&mut self) -> Option<State> {
        match self.service.command.take() {
            Some(Command::Migrate(target) | Command::Relocate(target)) => Some(State::Migrate(target)),
            _ if self.world.ha.requested(self.sid) == Some("started") => Some(State::Started),
            _ => self.guest.running().then_some(State::RequestStop(SHUTDOWN_TIMEOUT)),
        }
    }

    fn stop(&mut self, timeout: u64) -> Option<State> {
        match (self.guest.running(), self.service.tasks.is_empty()) {
            (false, _) => Some(State::Stopped),
            (true, true) => self.run(guests::forced_stop_job(&self.guest, timeout)),
            (true, false) => Some(State::Error),
        }
    }

    /// A migration that fails leaves no trace but its task.
    fn move_to(&mut self, target: &str, stops_first: bool) -> Option<State> {
        let is_migration = |task: &usize| self.world.tasks.all[*task].kind == TaskKind::Migrate;
        if self.service.tasks.iter().any(is_migration) {
            return Some(resting_state(self.world, self.sid));
        }
        if stops_first && self.guest.running() && self.service.tasks.is_empty() {
            return self.run(guests::forced_stop_job(&self.guest, SHUTDOWN_TIMEOUT));
        }
        self.run(migrate::job(&self.guest, migrate::Migration::by_ha_manager(target, !stops_first)))
    }

    /// Only the configuration moves, whether or not the new node can reach the disks.
    fn recover(&mut self) -> Option<State> {
        let node = placement::best_node(self.world, self.sid, &[])?;
        let guest = self.world.guests.get_mut(&self.guest.vmid)?;
        guest.node = node;
        guest.config.retain(|option, lock| option != "lock" || lock == "create");
        Some(resting_state(self.world, self.sid))
    }
}
