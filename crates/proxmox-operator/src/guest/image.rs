//! The names that an OCI image has in Proxmox. They are kubemox's, so that its files and guests are recognised.

use crate::api::Image;

impl Image {
    /// The file's name without `.tar`: `nginx:alpine` gives `nginx-alpine`.
    pub fn stem(&self) -> String {
        let words: Vec<_> = self
            .reference
            .split(|c: char| !c.is_ascii_alphanumeric())
            .filter(|word| !word.is_empty())
            .collect();
        cut(&words.join("-").to_ascii_lowercase(), 200)
    }

    pub fn volume(&self) -> String {
        format!("{}:vztmpl/{}.tar", self.storage, self.stem())
    }

    /// The tag of a guest that was created from this image.
    pub fn tag(&self) -> String {
        cut(&format!("img-{}", self.stem()), 120)
    }
}

fn cut(ascii: &str, length: usize) -> String {
    ascii[..ascii.len().min(length)].trim_end_matches('-').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn image(reference: &str) -> Image {
        Image { reference: reference.into(), storage: "local".into() }
    }

    #[test]
    fn names_are_derived_from_the_reference() {
        assert_eq!(
            image("example.com/Team/app__x:1.2").volume(),
            "local:vztmpl/example-com-team-app-x-1-2.tar"
        );
        assert_eq!(image("nginx:alpine").tag(), "img-nginx-alpine");
        assert_eq!(image(&format!("{}:1", "a".repeat(115))).tag(), format!("img-{}", "a".repeat(115)));
    }

    proptest::proptest! {
        #[test]
        fn a_stem_is_always_a_plain_file_name(reference in ".{0,300}") {
            let stem = image(&reference).stem();
            assert!(stem.len() <= 200 && !stem.starts_with('-') && !stem.ends_with('-'));
            assert!(stem.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-'));
        }
    }
}
