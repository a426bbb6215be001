//! The format of Swift's config files.

use std::fmt::Display;

/// A file that is being written. Callers check that a value is [one line](is_line).
#[derive(Default)]
pub struct Writer(String);

impl Writer {
    pub fn section(&mut self, name: &str) -> &mut Self {
        self.0 += &format!("{}[{name}]\n", if self.0.is_empty() { "" } else { "\n" });
        self
    }

    /// The section of a middleware that comes with Swift.
    pub fn filter(&mut self, name: &str, entry_point: &str) -> &mut Self {
        self.section(&format!("filter:{name}")).set("use", format!("egg:swift#{entry_point}"))
    }

    pub fn set(&mut self, option: &str, value: impl Display) -> &mut Self {
        self.0 += &format!("{option} = {}\n", escape(&value.to_string()));
        self
    }

    pub fn finish(self) -> String {
        self.0
    }
}

/// Swift expands references only in a value that has one, and only there does it read `%%` as `%`.
pub fn escape(value: &str) -> String {
    if value.contains("%(") { value.replace('%', "%%") } else { value.to_owned() }
}

/// Whether Swift would read this value back as it is.
pub fn is_line(value: &str) -> bool {
    value.trim() == value && !value.contains(|c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}'))
}

/// An option as Swift finds it: the last one in its section, else in `DEFAULT`. `option` is in lower case.
pub fn find<'a>(file: &'a [u8], section: &str, option: &str) -> Option<&'a [u8]> {
    let mut current = &[][..];
    let mut own = None;
    let mut default = None;
    for line in file.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii) {
        if let Some(header) = line.strip_prefix(b"[") {
            current = header.split(|&byte| byte == b']').next().unwrap_or_default();
        } else if let Some(at) = line.iter().position(|byte| b"=:".contains(byte))
            && line[..at].trim_ascii().eq_ignore_ascii_case(option.as_bytes())
        {
            let value = Some(line[at + 1..].trim_ascii());
            if current == section.as_bytes() {
                own = value;
            } else if current == b"DEFAULT" {
                default = value;
            }
        }
    }
    own.or(default)
}

/// Like [`find`], for an option that is text and not empty.
pub fn text<'a>(file: &'a str, section: &str, option: &str) -> Option<&'a str> {
    str::from_utf8(find(file.as_bytes(), section, option)?).ok().filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_value_that_looks_like_a_reference_is_escaped() {
        let mut file = Writer::default();
        file.section("a").set("plain", "50%").filter("b", "c").set("odd", "%(here)s 5%");
        assert_eq!(file.finish(), "[a]\nplain = 50%\n\n[filter:b]\nuse = egg:swift#c\nodd = %%(here)s 5%%\n");
    }

    proptest::proptest! {
        #[test]
        fn a_line_is_read_back_whatever_comes_before(noise: Vec<u8>, value in "[^%]{0,20}") {
            let mut file = Writer::default();
            file.section("s").set("o", &value).section("t").set("o", "other");
            let file = [&noise, &b"\n"[..], file.finish().as_bytes()].concat();
            assert!(!is_line(&value) || find(&file, "s", "o") == Some(value.as_bytes()));
        }
    }
}
