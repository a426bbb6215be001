//! Keeps a repository's address, and its redirects, from leading to what only the operator can reach.

use anyhow::{Result, ensure};
use reconcile_core::Reach;

pub fn check_named(reach: Reach) -> Result<()> {
    ensure!(
        reach != Reach::Node,
        "its host is link-local or a cloud's metadata service, which is never called"
    );
    Ok(())
}

pub fn check_redirect(named: Reach, target: Reach) -> Result<()> {
    ensure!(
        target <= named,
        "the server redirected to a more private network; if that is right, put that address in spec.url"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fetch_never_moves_inward() {
        for (named, target, allowed) in [
            ("203.0.113.1", "2001:db8::1", true),
            ("10.0.0.1", "203.0.113.1", true),
            ("10.0.0.1", "192.168.0.1", true),
            ("127.0.0.1", "::1", true),
            ("203.0.113.1", "10.96.0.1", false),
            ("203.0.113.1", "100.64.0.1", false),
            ("203.0.113.1", "fd00::1", false),
            ("10.0.0.1", "::ffff:127.0.0.1", false),
            ("10.0.0.1", "0.0.0.0", false),
            ("127.0.0.1", "169.254.0.1", false),
            ("fe80::1", "fe80::1", false),
            ("100.100.100.200", "203.0.113.1", false),
        ] {
            let reach = |text: &str| Reach::of_address(text.parse().unwrap());
            let checked = check_named(reach(named)).and(check_redirect(reach(named), reach(target)));
            assert_eq!(checked.is_ok(), allowed, "{named} {target}");
        }
    }
}
