//! Reads a `Packages` file, a line at a time. An error never quotes it, since the URL may lead anywhere.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, bail, ensure};
use flate2::read::MultiGzDecoder;
use lzma_rust2::XzReader;

use super::version;

/// After unpacking. Debian's main index is about a quarter of this.
const LARGEST_INDEX_MIB: u64 = 256;
/// Debian's longest, a list of provided packages, is under a tenth of this.
const LONGEST_LINE: u64 = 1 << 20;
/// Enough for `xz -9`.
const XZ_MEMORY_KIB: u32 = 80 << 10;
/// These two keep the status of an object within what etcd stores.
const MOST_VERSIONS: usize = 2000;
const LONGEST_VALUE: usize = 128;

const PACKAGE: &str = "kubeadm";
const FIELDS: [&str; 3] = ["Package", "Version", "Architecture"];

/// The highest package version of each Kubernetes version.
pub type Packages = BTreeMap<String, String>;

/// The kubeadm packages of an architecture, or of any if it is empty.
pub fn read(file: impl Read, architecture: &str) -> Result<Packages> {
    read_at_most(LARGEST_INDEX_MIB, file, architecture)
}

fn read_at_most(mib: u64, file: impl Read, architecture: &str) -> Result<Packages> {
    let mut text = BufReader::new(unpack(file)?.take((mib << 20) + 1));
    let mut packages = Packages::new();
    let mut stanza = Stanza::default();
    let mut line = Vec::new();
    for number in 1.. {
        line.clear();
        let length =
            text.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).context("it is damaged")?;
        ensure!(text.get_ref().limit() > 0, "it is larger than {mib} MiB");
        let understood = match line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line) {
            _ if length as u64 == LONGEST_LINE => false,
            blank if blank.trim_ascii().is_empty() => {
                std::mem::take(&mut stanza).finish(architecture, &mut packages)
            }
            line => stanza.add(line),
        };
        if !understood {
            bail!("it is not a Packages file, plain or packed with gzip or xz (see line {number})");
        }
        ensure!(packages.len() <= MOST_VERSIONS, "it has over {MOST_VERSIONS} versions of {PACKAGE}");
        if length == 0 {
            break;
        }
    }
    Ok(packages)
}

/// Goes by content, since names and content types of mirrors cannot be relied on.
fn unpack<'a>(mut file: impl Read + 'a) -> Result<Box<dyn Read + 'a>> {
    let mut start = Vec::new();
    file.by_ref().take(6).read_to_end(&mut start)?;
    let whole = std::io::Cursor::new(start.clone()).chain(file);
    Ok(match start[..] {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(whole)),
        [0xfd, b'7', b'z', b'X', b'Z', 0] => {
            Box::new(XzReader::new_mem_limit(BufReader::new(whole), true, XZ_MEMORY_KIB))
        }
        _ => Box::new(whole),
    })
}

#[derive(Default)]
struct Stanza {
    /// In the order of [`FIELDS`].
    values: [Option<String>; 3],
    /// Which of them a folded line would continue.
    open: Option<usize>,
    started: bool,
}

impl Stanza {
    /// Whether the line can stand here.
    fn add(&mut self, line: &[u8]) -> bool {
        let value = match line {
            [b'#', ..] => return true,
            [b' ' | b'\t', ..] => line,
            _ => {
                let Some(colon) = line.iter().position(|&byte| byte == b':') else { return false };
                let name = line[..colon].trim_ascii_end();
                self.open = FIELDS.iter().position(|field| field.as_bytes().eq_ignore_ascii_case(name));
                // A repeated field means that two stanzas ran together.
                let repeated = self.open.is_some_and(|field| self.values[field].is_some());
                if repeated || !name.iter().all(u8::is_ascii_graphic) {
                    return false;
                }
                self.started = true;
                &line[colon + 1..]
            }
        };
        if let Some(field) = self.open {
            let known = self.values[field].get_or_insert_default();
            if known.len() <= LONGEST_VALUE {
                known.push_str(&String::from_utf8_lossy(value));
            }
        }
        self.started
    }

    /// Adds the package if it is wanted. Says whether the stanza was empty or described a package.
    fn finish(self, wanted: &str, packages: &mut Packages) -> bool {
        let [Some(name), Some(package), architecture] = self.values.each_ref().map(|it| it.as_deref()) else {
            return !self.started;
        };
        let package = package.trim();
        let architecture = architecture.unwrap_or_default().trim();
        let fits = wanted.is_empty() || architecture == wanted || architecture == "all";
        if name.trim() == PACKAGE && fits && is_package_version(package) {
            let known = packages.entry(version::kubernetes(package)).or_insert_with(|| package.to_owned());
            if version::compare(package, known).is_gt() {
                package.clone_into(known);
            }
        }
        true
    }
}

/// The text ends up in a build's environment.
fn is_package_version(text: &str) -> bool {
    text.len() < LONGEST_VALUE && text.chars().all(|c| c.is_ascii_alphanumeric() || ".+~:-".contains(c))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::Compression;
    use flate2::write::GzEncoder;

    use super::*;

    const INDEX: &str = "\
Package: kubeadm\nVersion: 1.34.1-2.1\nArchitecture: amd64\nDescription: a tool\n Version: 9.9.9-1\n .\n\n\
Package: kubeadm\nVersion: 1.34.1-1.1\nArchitecture: amd64\n\n\
Package: kubelet\nVersion: 1.34.9-1.1\nArchitecture: amd64\n\n\
Package: kubeadm\nVersion: 1.34.4-$(id)\nArchitecture: amd64\n\n\
Package: kubeadm\nVersion: 1.34.3-1.1\nArchitecture: arm64\n\n\
Architecture: amd64\nVersion: 1.34.2-1.1\nPackage: kubeadm\n";

    fn found(file: impl AsRef<[u8]>, architecture: &str) -> Vec<String> {
        read(file.as_ref(), architecture).unwrap().into_values().collect()
    }

    fn gzip(text: &str) -> Vec<u8> {
        let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
        packed.write_all(text.as_bytes()).unwrap();
        packed.finish().unwrap()
    }

    #[test]
    fn the_way_an_index_is_written_does_not_change_its_packages() {
        for file in [
            INDEX.into(),
            INDEX.trim_end().into(),
            INDEX.replace('\n', "\r\n").into_bytes(),
            INDEX.replace("\n\n", "\n \t\n\n").into_bytes(),
            INDEX.replace(": ", ":").into_bytes(),
            INDEX.replace(": ", ":\n\t").into_bytes(),
            INDEX.replace("Package", "PACKAGE").replace("Version", "version").into_bytes(),
            format!("\u{feff}# A comment\n\n{INDEX}\n\n").into_bytes(),
            [b"Maintainer: Ren\xe9\n", INDEX.as_bytes()].concat(),
            gzip(INDEX),
            [gzip(&INDEX[..20]), gzip(&INDEX[20..])].concat(),
        ] {
            assert_eq!(found(&file, "amd64"), ["1.34.1-2.1", "1.34.2-1.1"], "{}", file.escape_ascii());
        }
    }

    #[test]
    fn no_architecture_means_any() {
        assert_eq!(found(INDEX, ""), ["1.34.1-2.1", "1.34.2-1.1", "1.34.3-1.1"]);
        assert_eq!(found(INDEX.replace("arm64", "all"), "s390x"), ["1.34.3-1.1"]);
    }

    #[test]
    fn anything_else_is_an_error_that_quotes_nothing() {
        let packed = gzip(INDEX);
        let many = (0..=MOST_VERSIONS).map(|patch| format!("Package: kubeadm\nVersion: 1.0.{patch}\n\n"));
        for (file, expected) in [
            (b"<html>secret</html>".to_vec(), "line 1"),
            (b"{\"secret\": 1}".to_vec(), "not a Packages file"),
            (b"Origin: secret\nVersion: 13\n".to_vec(), "not a Packages file"),
            (b" secret".to_vec(), "line 1"),
            (INDEX.replace("\n\n", "\n").into_bytes(), "line 7"),
            (vec![b'a'; 1 << 20], "line 1"),
            (packed[..packed.len() - 4].to_vec(), "damaged"),
            (b"\xfd7zXZ\0secret".to_vec(), "damaged"),
            (gzip(&format!("#{}\n", "a".repeat(1023)).repeat(2049)), "larger than 2 MiB"),
            (many.collect::<String>().into_bytes(), "over 2000 versions"),
        ] {
            let error = format!("{:#}", read_at_most(2, &file[..], "").unwrap_err());
            assert!(error.contains(expected) && !error.contains("secret"), "{expected}: {error}");
        }
    }

    proptest::proptest! {
        #[test]
        fn a_package_is_found_among_any_others(patch: u16, other in "[a-j]{1,9}", text in "[ -~é]{0,30}") {
            let file = format!(
                "Package: {other}\nVersion: 9\nDescription: {text}\n .{text}\n\nPackage: kubeadm\nVersion: 1.2.{patch}-1"
            );
            let expected = Packages::from([(format!("v1.2.{patch}"), format!("1.2.{patch}-1"))]);
            assert_eq!(super::read(file.as_bytes(), "").unwrap(), expected);
        }

        #[test]
        fn noise_gives_no_package(start in "(\x1f|Package: )?", noise: Vec<u8>) {
            let packages = super::read(&[start.as_bytes(), &noise].concat()[..], "");
            assert!(packages.unwrap_or_default().is_empty());
        }
    }
}
