//! Cgroups of the node's own, so that two nodes never meet and neither touches the machine's pods.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use crate::sandbox::Sandbox;

const MOUNT: &str = "/sys/fs/cgroup";

/// What the kubelet refuses to start without, on cgroup v2.
const CONTROLLERS: [&str; 4] = ["cpu", "cpuset", "memory", "pids"];

/// Moves the shell into each cgroup before `--`, and then becomes the command after it.
const JOIN: &str =
    r#"while [ "$1" != -- ]; do echo $$ >"$1/cgroup.procs" || exit; shift; done; shift; exec "$@""#;

pub(super) struct Cgroups {
    /// What the node sees as the root of each hierarchy.
    pub roots: Vec<PathBuf>,
    /// Where its daemons live. On v2, a cgroup that hands controllers down may hold no process itself.
    pub daemons: Vec<PathBuf>,
}

impl Cgroups {
    /// Creates the cgroups, which are removed with the sandbox.
    pub fn create(sandbox: &Sandbox) -> Result<Self> {
        let name = sandbox.dir().file_name().context("the state folder has no name")?;
        let is_v2 = Path::new(MOUNT).join("cgroup.controllers").exists();
        let parents =
            if is_v2 { vec![v2_parent()?] } else { v1_parents(&fs::read_to_string("/proc/self/cgroup")?) };
        let roots: Vec<_> = parents.iter().filter(|it| it.is_dir()).map(|it| it.join(name)).collect();
        ensure!(!roots.is_empty(), "no cgroup hierarchy is mounted under {MOUNT}");
        sandbox.remove_cgroups_later(&roots)?;

        let daemons = if is_v2 { vec![roots[0].join("daemons")] } else { roots.clone() };
        for group in &daemons {
            fs::create_dir_all(group)
                .with_context(|| format!("cannot create the cgroup {}", group.display()))?;
            if !is_v2 {
                inherit_cpuset(group)?;
            }
        }
        Ok(Self { roots, daemons })
    }
}

/// The start of a command line that runs the rest inside `groups`.
pub(super) fn join(groups: &[PathBuf]) -> Vec<String> {
    let groups = groups.iter().map(|group| group.display().to_string());
    ["sh", "-c", JOIN, "join"].map(String::from).into_iter().chain(groups).chain(["--".to_owned()]).collect()
}

/// Our own cgroup in each v1 hierarchy, so that the limits on this process also hold for the pods.
fn v1_parents(memberships: &str) -> Vec<PathBuf> {
    let parent = |line: &str| {
        let (hierarchy, path) = line.split_once(':')?.1.split_once(':')?;
        let mount = Path::new(MOUNT).join(hierarchy.trim_start_matches("name="));
        // In a container, what is mounted may already be our own cgroup.
        let own = Some(mount.join(path.trim_start_matches('/'))).filter(|own| own.is_dir());
        (!hierarchy.is_empty()).then(|| own.unwrap_or(mount))
    };
    memberships.lines().filter_map(parent).collect()
}

/// The top of the v2 hierarchy: our own cgroup holds processes, so it cannot hand controllers down.
fn v2_parent() -> Result<PathBuf> {
    let control = Path::new(MOUNT).join("cgroup.subtree_control");
    let enabled = fs::read_to_string(&control)?;
    for controller in CONTROLLERS.iter().filter(|it| !enabled.split_whitespace().any(|on| on == **it)) {
        fs::write(&control, format!("+{controller}"))
            .with_context(|| format!("cannot enable the {controller} controller in {}", control.display()))?;
    }
    Ok(MOUNT.into())
}

/// A new v1 cpuset has no processor and no memory, and so admits no process.
fn inherit_cpuset(group: &Path) -> Result<()> {
    for file in ["cpuset.cpus", "cpuset.mems"].iter().filter(|file| group.join(file).exists()) {
        fs::write(group.join(file), fs::read(group.join("..").join(file))?)?;
    }
    Ok(())
}
