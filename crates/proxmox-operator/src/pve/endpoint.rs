//! The address of the API, in the forms that people type.

use std::fmt;
use std::net::Ipv6Addr;

use url::Url;

const BASE_PATH: &str = "/api2/json";

#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint(Url);

impl Endpoint {
    /// The error completes a sentence that begins with the field's name. It never quotes the text, which may hold
    /// a password.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let text = text.trim().trim_end_matches('/');
        let (scheme, rest) = text.split_once("://").unwrap_or(("https", text));
        let rest = if rest.parse::<Ipv6Addr>().is_ok() { format!("[{rest}]") } else { rest.to_owned() };
        let malformed = "must be a host, host:port or an http(s) URL, such as pve.example.com:8006";
        let mut url = Url::parse(&format!("{scheme}://{rest}")).map_err(|_| malformed)?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err("must not hold credentials; they have fields of their own");
        }
        let complete = url.path().ends_with(BASE_PATH);
        if !matches!(url.scheme(), "http" | "https")
            || url.query().is_some()
            || !(complete || url.path() == "/")
        {
            return Err(malformed);
        }
        // An address copied from the web interface ends in a fragment.
        url.set_fragment(None);
        if !complete {
            let authority = rest.split(['/', '#']).next().unwrap_or_default();
            if !authority.rsplit(']').next().unwrap_or_default().contains(':') {
                url.set_port(Some(8006)).map_err(|()| malformed)?;
            }
            url.set_path(BASE_PATH);
        }
        Ok(Self(url))
    }

    /// Each segment is encoded, so a name cannot reach another path.
    pub(super) fn url(&self, segments: &[&str]) -> Url {
        let mut url = self.0.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.extend(segments);
        }
        url
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_str().trim_end_matches(BASE_PATH))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_form_is_understood() {
        for (typed, base) in [
            ("pve.lan", "https://pve.lan:8006"),
            (" pve.lan\n", "https://pve.lan:8006"),
            ("pve.lan:8007", "https://pve.lan:8007"),
            ("https://pve.lan/", "https://pve.lan:8006"),
            ("HTTPS://pve.lan:443", "https://pve.lan"),
            ("https://pve.lan:8006/#v1:0:18", "https://pve.lan:8006"),
            ("fd00::1", "https://[fd00::1]:8006"),
            ("[fd00::1]:1", "https://[fd00::1]:1"),
            ("pve.lan/api2/json", "https://pve.lan"),
            ("http://proxy/pve/api2/json/", "http://proxy/pve"),
        ] {
            assert_eq!(
                Endpoint::parse(typed).unwrap().url(&["version"]).as_str(),
                format!("{base}/api2/json/version")
            );
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for typed in
            ["", "a b", "pve:99999", "ftp://pve", "https://root:pw@pve", "pve/api", "pve/api2/json?a=b"]
        {
            assert!(Endpoint::parse(typed).is_err(), "{typed}");
        }
    }

    #[test]
    fn a_name_stays_one_segment() {
        let url = Endpoint::parse("pve").unwrap().url(&["nodes", "a/../b?c#d%2F"]);
        assert_eq!(url.path(), "/api2/json/nodes/a%2F..%2Fb%3Fc%23d%252F");
    }

    proptest::proptest! {
        #[test]
        fn whatever_parses_is_a_base_for_the_api(text in "(https?://)?[a-z1:./#?@\\[\\] ]{0,16}(/api2/json)?") {
            if let Ok(Endpoint(url)) = Endpoint::parse(&text) {
                assert!(url.path().ends_with(BASE_PATH) && url.has_host() && url.username().is_empty(), "{url}");
            }
        }
    }
}
