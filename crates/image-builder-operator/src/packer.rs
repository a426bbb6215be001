//! Reads the file that Packer's `manifest` post-processor writes.

use std::collections::BTreeSet;

use serde::Deserialize;

#[derive(Deserialize)]
struct Manifest {
    builds: Vec<Build>,
    last_run_uuid: String,
}

#[derive(Deserialize)]
struct Build {
    #[serde(default)]
    builder_type: String,
    #[serde(default)]
    artifact_id: String,
    #[serde(default)]
    packer_run_uuid: String,
}

/// The id of the one image that the last run made. An error completes "The text ...", and never quotes it.
pub fn image_id(text: &str) -> Result<String, &'static str> {
    let manifest: Manifest = serde_json::from_str(text)
        .map_err(|_| "is not a whole Packer manifest, with builds and last_run_uuid")?;
    // Runs append to the file, so earlier entries name earlier images.
    let last_run = manifest.builds.iter().filter(|build| build.packer_run_uuid == manifest.last_run_uuid);
    match Vec::from_iter(last_run.flat_map(images).collect::<BTreeSet<_>>())[..] {
        [] => Err("is a Packer manifest with no build from its last run"),
        [""] => Err("is a Packer manifest with an empty artifact_id"),
        [id] => Ok(id.to_owned()),
        _ => Err("is a Packer manifest whose last run made several images, or one in several regions"),
    }
}

/// Amazon's builders give `region:ami,region:ami`, and Cluster API wants the bare AMI id.
fn images(build: &Build) -> Vec<&str> {
    let artifact = build.artifact_id.trim();
    if !build.builder_type.starts_with("amazon-") {
        return vec![artifact];
    }
    artifact.split(',').map(|image| image.split_once(':').map_or(image, |(_region, ami)| ami)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn only_the_one_image_of_the_last_run_counts() {
        let cases: [(&[_], _); 9] = [
            (&[("old", "vsphere-iso", "a"), ("last", "vsphere-iso", "my template")], Ok("my template")),
            (&[("last", "docker", "sha256:1"), ("old", "docker", "sha256:2")], Ok("sha256:1")),
            (&[("last", "qemu", "a"), ("last", "qemu", "a")], Ok("a")),
            (&[("last", "amazon-ebs", "eu-west-1:ami-1")], Ok("ami-1")),
            (&[("last", "amazon-ebs", "eu-west-1:ami-1,us-east-1:ami-2")], Err("several")),
            (&[("last", "qemu", "a"), ("last", "qemu", "b")], Err("several")),
            (&[("old", "azure-arm", "a"), ("last", "azure-arm", "")], Err("empty artifact_id")),
            (&[("old", "qemu", "a")], Err("no build")),
            (&[], Err("no build")),
        ];
        for (builds, expected) in cases {
            let builds = builds.iter().map(|(run, builder, id)| {
                json!({"packer_run_uuid": run, "builder_type": builder, "artifact_id": id, "files": null})
            });
            let text = json!({"builds": Vec::from_iter(builds), "last_run_uuid": "last"}).to_string();
            match (super::image_id(&text), expected) {
                (Err(problem), Err(part)) => assert!(problem.contains(part), "{text}: {problem}"),
                (found, expected) => assert_eq!(found, expected.map(str::to_owned), "{text}"),
            }
        }
    }

    proptest::proptest! {
        #[test]
        fn only_a_whole_manifest_gives_the_id_of_its_last_run(earlier: Vec<String>, id in "[!-~]{1,20}", cut: usize) {
            let build = |id: &str, run| json!({"artifact_id": id, "packer_run_uuid": run});
            let builds = earlier.iter().take(3).map(|id| build(id, "earlier")).chain([build(&id, "last")]);
            let text = json!({"builds": Vec::from_iter(builds), "last_run_uuid": "last"}).to_string();
            assert_eq!(super::image_id(&text), Ok(id));
            assert!(super::image_id(&text[..text.floor_char_boundary(cut % text.len())]).is_err());
        }
    }
}
