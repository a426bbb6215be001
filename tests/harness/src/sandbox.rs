//! A state folder and a group of processes, neither of which outlives the process that made them.
//!
//! Destructors do not run for statics or after SIGKILL, so two small shells do the cleaning. The warden leads
//! the process group and reads a pipe that only we hold open. When that closes it kills the group, itself
//! included, which in turn closes the pipe that the sweeper reads.

use std::{
    ffi::OsStr,
    fs::{self, OpenOptions},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::{Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

const WARDEN: &str = "trap '' HUP INT TERM; read -r _; kill -s KILL 0";

/// Killed processes take a moment to let go of their files and cgroups, hence the attempts.
const SWEEPER: &str = r#"
trap '' HUP INT TERM
read -r _
remove_cgroups() {
  [ -f "$1/cgroups" ] || return 0
  while read -r group; do
    [ ! -d "$group" ] || find "$group" -depth -type d -exec rmdir {} + || return 1
  done <"$1/cgroups"
}
for _ in $(seq 100); do
  remove_cgroups "$1" && rm -rf "$1" && exit
  sleep 0.2
done
rm -rf "$1"
"#;

pub(crate) struct Sandbox {
    dir: PathBuf,
    warden: Child,
    sweeper: Child,
}

impl Sandbox {
    pub fn new() -> Result<Self> {
        let dir = tempfile::Builder::new()
            .prefix("harness-")
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir()
            .context("cannot make a state folder")?;
        let mut warden = shell(WARDEN).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let warden_output = warden.stdout.take().context("the warden has no output")?;
        let sweeper = shell(SWEEPER).arg(dir.path()).stdin(warden_output).stdout(Stdio::null()).spawn()?;
        Ok(Self { dir: dir.keep(), warden, sweeper })
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Writes a file into the state folder, and returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.dir.join(name);
        fs::create_dir_all(path.parent().unwrap_or(&self.dir))?;
        fs::write(&path, content).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }

    /// Has these cgroups removed along with the state folder.
    pub fn remove_cgroups_later(&self, groups: &[PathBuf]) -> Result<()> {
        let lines: Vec<_> = groups.iter().map(|group| format!("{}\n", group.display())).collect();
        self.write("cgroups", lines.concat()).map(drop)
    }

    pub fn launcher(&self) -> Launcher {
        Launcher { dir: self.dir.clone(), group: self.warden.id().cast_signed() }
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.launcher().command(program)
    }

    /// Starts a command made by [`Self::command`], with its output appended to `<name>.log`.
    pub fn spawn(&self, name: &str, command: &mut Command) -> Result<Process> {
        let log = self.dir.join(format!("{name}.log"));
        let output = OpenOptions::new().create(true).append(true).open(&log)?;
        let child = command.stdout(output.try_clone()?).stderr(output).spawn();
        let child = child.with_context(|| format!("cannot start {}", command.get_program().display()))?;
        Ok(Process { name: name.to_owned(), log, child: Mutex::new(child), command: None })
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // Waiting closes the warden's input first.
        let _ = self.warden.wait();
        let _ = self.sweeper.wait();
    }
}

/// Makes commands for a sandbox without owning it.
pub(crate) struct Launcher {
    dir: PathBuf,
    group: i32,
}

impl Launcher {
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// A command that runs in the state folder and the process group, with an empty environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().current_dir(&self.dir).process_group(self.group).stdin(Stdio::null());
        command
    }
}

/// A shell in a process group of its own, where the terminal's Ctrl-C does not reach it.
fn shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script, "harness"]).current_dir("/").stderr(Stdio::null()).process_group(0);
    command
}

/// A child process and its log. It is killed when dropped.
pub(crate) struct Process {
    name: String,
    pub log: PathBuf,
    child: Mutex<Child>,
    command: Option<Mutex<Command>>,
}

impl Process {
    /// Keeps the command that started it, for [`revive`](Self::revive).
    pub fn revivable(mut self, command: Command) -> Self {
        self.command = Some(Mutex::new(command));
        self
    }

    /// Starts it again after it has ended.
    pub fn revive(&self) -> Result<()> {
        let command = self.command.as_ref().with_context(|| format!("{} cannot be revived", self.name))?;
        *lock(&self.child) = lock(command).spawn()?;
        Ok(())
    }

    pub fn id(&self) -> u32 {
        lock(&self.child).id()
    }

    pub fn exit_status(&self) -> Option<ExitStatus> {
        lock(&self.child).try_wait().ok().flatten()
    }

    pub fn ensure_alive(&self) -> Result<()> {
        match self.exit_status() {
            Some(status) => bail!("{} has ended ({status})\n{}", self.name, log_tail(&self.log)),
            None => Ok(()),
        }
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        // The lock keeps the child from being reaped, and so its id from being reused.
        let mut child = lock(&self.child);
        ensure!(child.try_wait()?.is_none(), "{} has already ended\n{}", self.name, log_tail(&self.log));
        Ok(kill(Pid::from_raw(child.id().cast_signed()), signal)?)
    }

    pub fn kill(&self) {
        let mut child = lock(&self.child);
        let _ = child.kill();
        let _ = child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

pub(crate) fn read_log(log: &Path) -> String {
    String::from_utf8_lossy(&fs::read(log).unwrap_or_default()).into_owned()
}

/// The last lines of a log under a heading, for an error message.
pub fn log_tail(log: &Path) -> String {
    let text = read_log(log);
    let lines: Vec<_> = text.lines().collect();
    let name = log.file_name().unwrap_or_default().display();
    format!("--- end of {name} ---\n{}\n", lines[lines.len().saturating_sub(25)..].join("\n"))
}

/// Locks a mutex even if another test panicked while holding it.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
