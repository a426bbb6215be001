//! The Python programs that run in a storage pod beside Swift's own. They reach it in its ConfigMap.

#[cfg(test)]
mod tests;

/// Their folder in `/etc/swift`.
pub const FOLDER: &str = "operator";
/// The one program that imports none of the others.
pub const XATTRS: &str = include_str!("xattrs.py");

/// Each file's name and text.
pub const FILES: [(&str, &str); 13] = [
    ("absence.py", include_str!("absence.py")),
    ("chores.py", include_str!("chores.py")),
    ("daemons.py", include_str!("daemons.py")),
    ("identity.py", include_str!("identity.py")),
    ("layout.py", include_str!("layout.py")),
    ("pod.py", include_str!("pod.py")),
    ("prepare.py", include_str!("prepare.py")),
    ("reporter.py", include_str!("reporter.py")),
    ("rsyncd.py", include_str!("rsyncd.py")),
    ("runs.py", include_str!("runs.py")),
    ("start.py", include_str!("start.py")),
    ("web.py", include_str!("web.py")),
    ("xattrs.py", XATTRS),
];
