//! The image of OpenStack Swift itself, as opposed to its operator's.

use std::fs;

use anyhow::Result;
use harness::images::{Image, Layer, Variant, swift};

use super::{Args, BARE_REGISTRY, compile::Arch, megabytes, project::Project};
use crate::setup::step;

pub fn image(project: &Project, args: &Args) -> Result<Image> {
    let mut variants = Vec::new();
    for arch in Arch::or_native(&args.arch)? {
        step(&format!("Building {} for {}", swift::NAME, arch.name()));
        let scratch = tempfile::tempdir()?;
        let mut tar = scratch.path().join("files.tar");
        if args.reuse {
            tar = swift::build_once(arch.name())?;
        } else {
            swift::build(arch.name(), &tar)?;
        }
        println!("{}: {:.1} MB unpacked", arch.name(), megabytes(fs::metadata(&tar)?.len().try_into()?));
        variants.push(Variant { architecture: arch.name(), layer: Layer::of_tar_compressed(&tar)? });
    }
    Ok(swift::image(BARE_REGISTRY, &args.tag, project.swift_labels(args.source.as_deref()), variants))
}
