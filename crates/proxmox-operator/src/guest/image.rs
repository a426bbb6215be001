//! The names that an OCI image has in Proxmox. The tag is kubemox's, so that its guests are recognised.

use reconcile_core::digest;

use crate::api::Image;

impl Image {
    /// The file's name without `.tar`.
    ///
    /// `acme-app/x:1` and `acme/app-x:1` have the same words, so whoever pulled first would choose what the other runs. Only
    /// the plain names of Docker's official images, which no stranger can publish, go without a digest.
    pub fn stem(&self) -> String {
        let is_word = |word: &str| {
            !word.is_empty() && word.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit())
        };
        let (name, tag) = self.reference.split_once(':').unwrap_or_default();
        if is_word(name) && tag.split('.').all(is_word) {
            return self.words();
        }
        let stem = format!("{}-{}", cut(&self.words(), 180), cut(&digest(&self.reference), 16));
        stem.trim_start_matches('-').to_owned()
    }

    /// `nginx:alpine` gives `nginx-alpine`.
    fn words(&self) -> String {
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
        cut(&format!("img-{}", self.words()), 120)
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
    fn two_references_never_share_a_file() {
        for (one, other) in
            [("ghcr.io/acme-app/x:1", "ghcr.io/acme/app-x:1"), ("nginx:alpine", "nginx/alpine")]
        {
            assert_ne!(image(one).volume(), image(other).volume());
        }
    }

    #[test]
    fn names_are_derived_from_the_reference() {
        let volume = image("example.com/Team/app__x:1.2").volume();
        assert!(volume.starts_with("local:vztmpl/example-com-team-app-x-1-2-"), "{volume}");
        assert_eq!(image("nginx:1.25").volume(), "local:vztmpl/nginx-1-25.tar");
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
