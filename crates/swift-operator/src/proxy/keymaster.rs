//! The file `keymaster.conf`, which holds the encryption keys or their ids in Barbican.

use std::collections::BTreeMap;
use std::fmt;

const ACTIVE: &str = "active_root_secret_id";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Local,
    Barbican,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Keymaster {
    pub kind: Kind,
    /// Values as the file has them, in which a line break continues one.
    pub options: BTreeMap<String, String>,
}

impl Kind {
    /// The name of the filter, and of the file's section.
    pub fn filter(self) -> &'static str {
        match self {
            Self::Local => "keymaster",
            Self::Barbican => "kms_keymaster",
        }
    }

    /// The option of the first key. That of a later one adds `_<id>`.
    pub fn first_key(self) -> &'static str {
        match self {
            Self::Local => "encryption_root_secret",
            Self::Barbican => "key_id",
        }
    }
}

impl Keymaster {
    pub fn local() -> Self {
        Self { kind: Kind::Local, options: BTreeMap::new() }
    }

    /// Reads the options that Swift would, those of `DEFAULT` among them.
    pub fn parse(file: &str) -> Self {
        let kind = if file.lines().any(|it| it.trim().starts_with("[kms_keymaster]")) {
            Kind::Barbican
        } else {
            Kind::Local
        };
        let mut sections = BTreeMap::<&str, BTreeMap<String, String>>::new();
        let mut section = "";
        let mut open: Option<(&str, usize)> = None;
        for line in file.trim_start_matches('\u{feff}').lines() {
            let text = line.trim();
            if text.is_empty() || text.starts_with(['#', ';']) {
                continue;
            }
            let indent = line.len() - line.trim_start().len();
            let options = sections.entry(section).or_default();
            if let Some((name, _)) = open.filter(|(_, outer)| indent > *outer) {
                options.entry(name.to_owned()).or_default().extend(["\n ", text]);
            } else if let Some(header) = text.strip_prefix('[') {
                section = header.split(']').next().unwrap_or_default();
                open = None;
            } else if let Some((name, value)) = text.split_once(['=', ':']) {
                options.insert(name.trim().to_owned(), value.trim().to_owned());
                open = Some((name.trim(), indent));
            }
        }
        let options = ["DEFAULT", kind.filter()].into_iter().filter_map(|name| sections.remove(name));
        Self { kind, options: options.flatten().collect() }
    }

    /// Each key's option and value.
    pub fn keys(&self) -> impl Iterator<Item = (&String, &String)> {
        self.options.iter().filter(|(name, _)| name.starts_with(self.kind.first_key()))
    }

    /// The option of the key that new objects get.
    pub fn active_key(&self) -> String {
        match self.options.get(ACTIVE).filter(|id| !id.is_empty()) {
            Some(id) => format!("{}_{id}", self.kind.first_key()),
            None => self.kind.first_key().to_owned(),
        }
    }

    pub fn activate(&mut self, key: &str) {
        match key.strip_prefix(self.kind.first_key()).and_then(|rest| rest.strip_prefix('_')) {
            Some(id) => self.options.insert(ACTIVE.to_owned(), id.to_owned()),
            None => self.options.remove(ACTIVE),
        };
    }
}

impl fmt::Display for Keymaster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "[{}]", self.kind.filter())?;
        self.options.iter().try_for_each(|(name, value)| writeln!(f, "{name} = {value}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_read_as_swift_reads_it() {
        let file = "\u{feff}[DEFAULT]\r\nencryption_root_secret_A: old\r\n[other]\nencryption_root_secret = no\n\
                    [keymaster]\n# encryption_root_secret_2 = no\nencryption_root_secret = one\n  more==\n\
                    active_root_secret_id=A\n";
        let expected = "[keymaster]\nactive_root_secret_id = A\nencryption_root_secret = one\n more==\n\
                        encryption_root_secret_A = old\n";
        assert_eq!(Keymaster::parse(file).to_string(), expected);
        assert_eq!(Keymaster::parse(file).active_key(), "encryption_root_secret_A");
    }

    proptest::proptest! {
        #[test]
        fn what_is_written_is_read_back(body in "([ab]{1,2}[=:]|[ab #\\[\\n]){0,30}") {
            let read = Keymaster::parse(&format!("[keymaster]\n{body}"));
            assert_eq!(Keymaster::parse(&read.to_string()), read);
        }
    }
}
