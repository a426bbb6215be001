//! A download as Proxmox is asked for it.

use crate::api::Download;
use crate::problems::{Problems, given};
use crate::pve::{Params, param};

pub fn check(at: &str, download: &Download, problems: &mut Problems) {
    problems.dns_name(&format!("{at}.node"), &download.node);
    problems.id(&format!("{at}.storage"), &download.storage);
    let known = matches!(download.content.as_str(), "iso" | "vztmpl" | "import");
    problems.require(known, format!("{at}.content must be iso, vztmpl or import"));
    problems.require(
        download.stored_name().trim_matches('.').contains('.'),
        format!("{at}.filename must be a name with an extension"),
    );
    let is_web = ["http://", "https://"].iter().any(|scheme| download.url.starts_with(scheme));
    problems.require(is_web, format!("{at}.url must start with http:// or https://"));
    let paired = given(&download.checksum).is_some() == given(&download.checksum_algorithm).is_some();
    problems.require(paired, format!("{at}.checksum and {at}.checksumAlgorithm go together"));
}

pub fn params(download: &Download) -> Params {
    let mut params = vec![
        param("url", &download.url),
        param("content", &download.content),
        param("filename", download.stored_name()),
    ];
    let optional = [
        ("checksum", &download.checksum),
        ("checksum-algorithm", &download.checksum_algorithm),
        ("compression", &download.compression),
    ];
    params.extend(
        optional
            .into_iter()
            .filter_map(|(name, value)| Some(param(name, given(value)?.trim().to_lowercase()))),
    );
    params.extend(download.verify_certificate.map(|verify| param("verify-certificates", u8::from(verify))));
    params
}
