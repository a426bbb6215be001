//! Debian package versions: `[epoch:]upstream[-revision]`.

use std::cmp::Ordering;

/// The Kubernetes version in a package, such as `v1.31.0-rc.1` for `1.31.0~rc.1-1.1`. It may not be a valid one.
pub fn kubernetes(package: &str) -> String {
    format!("v{}", split(package).1.replacen('~', "-", 1))
}

/// Orders two packages of one Kubernetes version as dpkg does.
pub fn compare(a: &str, b: &str) -> Ordering {
    let key = |package| {
        let (epoch, _, revision) = split(package);
        (sort_key(epoch), sort_key(revision))
    };
    key(a).cmp(&key(b))
}

fn split(package: &str) -> (&str, &str, &str) {
    let (epoch, rest) = package.split_once(':').unwrap_or(("0", package));
    let (upstream, revision) = rest.rsplit_once('-').unwrap_or((rest, "0"));
    (epoch, upstream, revision)
}

/// Text and numbers alternate. In text, `~` sorts before the end, and letters before other characters.
fn sort_key(mut part: &str) -> Vec<(Vec<i32>, u64)> {
    const END: i32 = 0;
    let rank = |c: char| match c {
        '~' => END - 1,
        _ if c.is_ascii_alphabetic() => c as i32,
        _ => c as i32 + 256,
    };
    let mut key = Vec::new();
    while !part.is_empty() {
        let (text, rest) = part.split_at(part.find(|c: char| c.is_ascii_digit()).unwrap_or(part.len()));
        let (number, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
        key.push((text.chars().map(rank).chain([END]).collect(), number.parse().unwrap_or_default()));
        part = rest;
    }
    key.push((vec![END], 0));
    key
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_epoch_and_the_revision_are_dropped() {
        for (package, expected) in [
            ("1.27.0-2.1", "v1.27.0"),
            ("1.27.0-00", "v1.27.0"),
            ("2:1.27.0", "v1.27.0"),
            ("1.28.0-rc.1-1.1", "v1.28.0-rc.1"),
            ("1.31.0~rc.1-1.1", "v1.31.0-rc.1"),
            ("1.31.0+ds-1~bpo12+1", "v1.31.0+ds"),
        ] {
            assert_eq!(kubernetes(package), expected);
        }
    }

    #[test]
    fn packages_are_ordered_by_epoch_and_then_revision() {
        let rising = ["1-00", "1-1~bpo1", "1-1", "1-1a", "1-1+b1", "1-1.1", "1-2.1", "1-10.1", "1:1-1"];
        for pair in rising.windows(2) {
            assert_eq!(compare(pair[0], pair[1]), Ordering::Less, "{pair:?}");
        }
    }

    proptest::proptest! {
        #[test]
        fn revisions_are_ordered_by_number_and_a_tilde_comes_first(a: u32, b: u32, text in "[a-z0-9.+~é]{0,8}") {
            assert_eq!(compare(&format!("1.2.3-{a}"), &format!("1.2.3-{b}")), a.cmp(&b));
            assert!(compare(&format!("1.2.3-{a}~{text}"), &format!("1.2.3-{a}")).is_lt());
        }
    }
}
