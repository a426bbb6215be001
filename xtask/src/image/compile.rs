//! Static release builds.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail, ensure};
use harness::workspace;

use crate::{operators, setup::step};

/// The profile with link-time optimisation.
pub const PROFILE: &str = "dist";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Arch {
    Amd64,
    Arm64,
}

impl Arch {
    pub fn name(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    /// What Rust and GCC call it.
    fn processor(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    fn target(self) -> String {
        format!("{}-unknown-linux-gnu", self.processor())
    }

    /// The architectures that were asked for, each once, or else this machine's.
    pub fn or_native(asked: &[Self]) -> Result<BTreeSet<Self>> {
        Ok(if asked.is_empty() { [Self::of_this_machine()?].into() } else { asked.iter().copied().collect() })
    }

    fn of_this_machine() -> Result<Self> {
        let found = [Self::Amd64, Self::Arm64].into_iter().find(|it| it.processor() == env::consts::ARCH);
        found.context("there is no image for this machine's processor: pass --arch")
    }
}

/// Builds operators for each architecture, or else for this machine's, and returns the binaries' folders.
pub fn operators(names: &[&str], arches: &[Arch], target_dir: &Path) -> Result<BTreeMap<Arch, PathBuf>> {
    let builds =
        Arch::or_native(arches)?.into_iter().map(|arch| Ok((arch, command(names, arch, target_dir)?)));
    let mut dirs = BTreeMap::new();
    for (arch, mut cargo) in builds.collect::<Result<BTreeMap<_, _>>>()? {
        step(&format!("Building for {}", arch.name()));
        ensure!(cargo.status().context("cannot run cargo")?.success(), "the build failed");
        dirs.insert(arch, target_dir.join(arch.target()).join(PROFILE));
    }
    Ok(dirs)
}

/// Builds operators as for their images, and one of the tests' programs in the same way. Returns their folder.
pub fn with_tool(names: &[&str], tool: &str, target_dir: &Path) -> Result<PathBuf> {
    let arch = Arch::of_this_machine()?;
    if !names.is_empty() {
        operators(names, &[arch], target_dir)?;
    }
    // A build of its own keeps the tool's features out of the operators.
    let status = command(&[tool], arch, target_dir)?.args(["--package", tool]).status();
    ensure!(status.context("cannot run cargo")?.success(), "the build failed");
    Ok(target_dir.join(arch.target()).join(PROFILE))
}

fn command(names: &[&str], arch: Arch, target_dir: &Path) -> Result<Command> {
    let mut cargo = workspace::cargo();
    // With a target named, the flags do not apply to procedural macros, which cannot be static.
    cargo.args(["build", "--profile", PROFILE, "--locked", "--target", &arch.target()]);
    // Naming all five fixes the features, whichever binaries are asked for, and keeps the tests' out.
    cargo.args(operators::ALL.iter().flat_map(|name| ["--package", name]));
    cargo.args(names.iter().flat_map(|name| ["--bin", name]));
    cargo.env("CARGO_ENCODED_RUSTFLAGS", rustflags(target_dir).join("\x1f"));

    let linker_variable = format!("CARGO_TARGET_{}_LINKER", arch.target().to_uppercase().replace('-', "_"));
    let is_native = cfg!(target_os = "linux") && arch.processor() == env::consts::ARCH;
    if !is_native && env::var_os(&linker_variable).is_none() {
        cargo.env(linker_variable, cross_compiler(arch)?);
    }
    Ok(cargo)
}

/// Panic messages hold the paths of source files, which must not depend on who builds.
fn rustflags(target_dir: &Path) -> Vec<String> {
    let cargo_home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let cargo_home = cargo_home.or_else(|| Some(env::home_dir()?.join(".cargo")));
    let remap = |from: &Path, to| format!("--remap-path-prefix={}={to}", from.display());
    let mut flags = vec!["-Ctarget-feature=+crt-static".to_owned(), remap(target_dir, "/target")];
    flags.extend(cargo_home.map(|home| remap(&home, "/cargo")));
    flags
}

fn cross_compiler(arch: Arch) -> Result<String> {
    let gcc = format!("{}-linux-gnu-gcc", arch.processor());
    if harness::run(Command::new(&gcc).arg("--version")).is_err() {
        let name = arch.name();
        let target = arch.target();
        let package = arch.processor().replace('_', "-");
        bail!(
            "building for {name} needs {gcc}. On Debian or Ubuntu, run \
             `apt-get install gcc-{package}-linux-gnu libc6-dev-{name}-cross` and \
             `rustup target add {target}`. Elsewhere, use deploy/images/Dockerfile"
        );
    }
    Ok(gcc)
}
