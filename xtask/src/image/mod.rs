//! `cargo xtask image`

mod compile;
mod project;
mod push;
mod swift;
#[cfg(test)]
mod tests;

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use harness::images::{self, File, Image, Layer, Variant, swift::NAME as SWIFT};

pub use self::compile::PROFILE;
use self::{compile::Arch, project::Project, push::Registry};
use crate::{operators, setup::step};

/// Where a kubelet and Docker take a bare name to be.
const BARE_REGISTRY: &str = "docker.io/library";

/// The most that an operator's image may hold, unpacked.
const MAX_BYTES: usize = 20_000_000;

#[derive(clap::Args)]
pub struct Args {
    /// An operator, such as `entangle` or `swift-operator`, or `swift` for OpenStack Swift itself.
    /// Default: the five operators.
    #[arg(value_name = "IMAGE", value_parser = parse_image)]
    images: Vec<&'static str>,
    /// The processors that each image runs on. Default: this machine's.
    #[arg(long, value_delimiter = ',')]
    arch: Vec<Arch>,
    /// The images' tag.
    #[arg(long, default_value = env!("CARGO_PKG_VERSION"), value_parser = parse_tag)]
    tag: String,
    /// Where the source code is published, for the images' `source` label.
    #[arg(long, value_name = "URL")]
    source: Option<String>,
    /// Also push each image, as REGISTRY/NAME:TAG. Such as `registry.example.com/team`.
    #[arg(long, value_name = "REGISTRY")]
    push: Option<Registry>,
    /// Push over plain HTTP, or without checking the registry's certificate.
    #[arg(long, requires = "push")]
    insecure: bool,
    /// Keep Swift's files in the tests' cache, and take them from there. They may lack security updates.
    #[arg(long)]
    reuse: bool,
    /// Make no archive, but write each image's files to DIR/OPERATOR. The Dockerfile copies them from there.
    #[arg(long, value_name = "DIR", conflicts_with_all = ["arch", "tag", "source", "push"])]
    files: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let project = Project::read()?;
    let operators = args.operators();
    let has_swift = args.images.contains(&SWIFT);
    ensure!(!has_swift || args.files.is_none(), "--files is for operators only, such as swift-operator");
    // A missing program is reported before the long build.
    let skopeo = args.push.as_ref().map(|_| push::skopeo()).transpose()?;
    if let Some(obstacle) = has_swift.then(images::swift_obstacle).flatten() {
        bail!(obstacle);
    }
    let publish = |name: &str, image: Image| {
        let archive = project.target_dir.join(format!("images/{name}.tar"));
        images::save(&archive, &image.archive()?)?;
        println!("Wrote {}", archive.display());
        if let Some((registry, skopeo)) = args.push.as_ref().zip(skopeo.as_ref()) {
            let reference = registry.reference(name, &args.tag);
            println!("Pushed {reference}@{}", push::copy(skopeo, &archive, &reference, args.insecure)?);
        }
        anyhow::Ok(())
    };

    if has_swift {
        publish(SWIFT, swift::image(&project, &args)?)?;
    }
    if operators.is_empty() {
        return Ok(());
    }
    let builds = compile::operators(&operators, &args.arch, &project.target_dir)?;
    for name in operators {
        step(&format!("Packing {name}"));
        let mut variants = Vec::new();
        for (arch, dir) in &builds {
            let files = images::files(name, &dir.join(name))?;
            println!("{}: {:.1} MB unpacked", arch.name(), megabytes(checked_size(&files)?));
            match &args.files {
                Some(dir) => write_files(&files, &dir.join(name))?,
                None => {
                    variants.push(Variant { architecture: arch.name(), layer: Layer::compressed(&files)? })
                }
            }
        }
        if args.files.is_none() {
            publish(name, image(name, variants, &project, &args)?)?;
        }
    }
    Ok(())
}

impl Args {
    /// The operators among the images, each once.
    fn operators(&self) -> Vec<&'static str> {
        operators::ALL.into_iter().filter(|it| self.images.is_empty() || self.images.contains(it)).collect()
    }
}

/// The folder of the operators as their images have them, and of a tool that is built like them.
pub fn dist_build(operators: &[&str], tool: &str) -> Result<PathBuf> {
    compile::with_tool(operators, tool, &Project::read()?.target_dir)
}

fn image(name: &str, variants: Vec<Variant>, project: &Project, args: &Args) -> Result<Image> {
    Ok(Image {
        repository: format!("{BARE_REGISTRY}/{name}"),
        tag: args.tag.clone(),
        user: images::USER,
        entrypoint: Some(images::entrypoint(name)),
        search_path: images::SEARCH_PATH,
        labels: project.labels(name, args.source.as_deref())?,
        variants,
    })
}

fn checked_size(files: &[File]) -> Result<usize> {
    let size = files.iter().map(|file| file.content.len()).sum();
    let actual = megabytes(size);
    let limit = megabytes(MAX_BYTES);
    ensure!(size <= MAX_BYTES, "the image would hold {actual:.1} MB, and the limit is {limit} MB");
    Ok(size)
}

fn megabytes(bytes: usize) -> f64 {
    bytes as f64 / 1e6
}

fn write_files(files: &[File], root: &Path) -> Result<()> {
    for file in files {
        let path = root.join(file.path.strip_prefix("/")?);
        images::save(&path, &file.content)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(file.mode))
            .with_context(|| format!("cannot set the mode of {}", path.display()))?;
    }
    Ok(())
}

fn parse_image(text: &str) -> Result<&'static str> {
    if ["swift", SWIFT].contains(&text) {
        return Ok(SWIFT);
    }
    let found = operators::ALL.into_iter().find(|it| [text, &format!("{text}-operator")].contains(it));
    found.with_context(|| format!("the images are {} and swift", operators::ALL.join(", ")))
}

fn parse_tag(text: &str) -> Result<String> {
    let allowed = text.chars().all(|it| it.is_ascii_alphanumeric() || "_.-".contains(it));
    ensure!(
        allowed && (1..=128).contains(&text.len()) && !text.starts_with(['.', '-']),
        "a tag has 1 to 128 letters, digits, `_`, `.` and `-`, and starts with neither of the last two"
    );
    Ok(text.to_owned())
}
