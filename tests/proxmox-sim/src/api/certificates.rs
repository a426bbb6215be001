//! A node's certificates.

use serde_json::{Value, json};

use super::{Call, Reply, Route, reply, route};
use crate::Certificate;
use crate::error::{Error, Result, fail_if};
use crate::params::{Param, Rule, TEXT, optional, required};
use crate::world::World;

const CUSTOM_FILE: &str = "pveproxy-ssl.pem";
const MODIFY: &[(&str, &str)] = &[("/nodes/{node}", "Sys.Modify")];
const RESTART: Param = optional("restart", Rule::Boolean);
const PEM: Rule = Rule::Format(r"(?s).*-----BEGIN .+-----END .+", "not a valid PEM-formatted string.");

pub const ROUTES: &[Route] = &[
    route("GET /nodes/{node}/certificates/info", info),
    route("POST /nodes/{node}/certificates/custom", upload)
        .takes(&[&[
            required("certificates", TEXT),
            optional("key", PEM),
            optional("force", Rule::Boolean),
            RESTART,
        ]])
        .needs(MODIFY),
    route("DELETE /nodes/{node}/certificates/custom", delete).takes(&[&[RESTART]]).needs(MODIFY),
];

fn describe(file: &str, certificate: &Certificate) -> Value {
    let Certificate { pem, fingerprint, not_before, not_after } = certificate;
    json!({ "filename": file, "fingerprint": fingerprint, "notbefore": not_before, "notafter": not_after, "pem": pem })
}

fn info(world: &mut World, call: &Call) -> Result<Reply> {
    let built_in = world.certificates.built_in.iter();
    let built_in = built_in.filter_map(|(file, pem)| Some(describe(file, &Certificate::parse(pem)?)));
    let custom = world.certificates.custom.get(call.node());
    reply(
        built_in.chain(custom.map(|(certificate, _)| describe(CUSTOM_FILE, certificate))).collect::<Value>(),
    )
}

fn upload(world: &mut World, call: &Call) -> Result<Reply> {
    let certificate = Certificate::parse(call.text("certificates")).ok_or_else(|| {
        Error::parameter("certificates", "invalid format - not a valid PEM-formatted string.\n")
    })?;
    let old_key = world.certificates.custom.get(call.node()).map(|(_, key)| key.as_str());
    let key = call.get("key").or(old_key).map(str::to_owned).ok_or_else(|| {
        Error::parameter("key", "Attempted to upload custom certificate without (existing) key.")
    })?;
    fail_if!(
        old_key.is_some() && call.flag("force") != Some(true),
        "Custom certificate file exists but force flag is not set."
    );
    fail_if!(
        !certificate.matches(&key),
        "Setting certificate files failed - key does not match the certificate (chain)"
    );
    let description = describe(CUSTOM_FILE, &certificate);
    world.certificates.custom.insert(call.node().to_owned(), (certificate, key));
    restart_if_asked(world, call);
    reply(description)
}

fn delete(world: &mut World, call: &Call) -> Result<Reply> {
    world.certificates.custom.remove(call.node());
    restart_if_asked(world, call);
    reply(Value::Null)
}

fn restart_if_asked(world: &mut World, call: &Call) {
    if call.flag("restart") == Some(true) {
        world.certificates.restarts.push(call.node().to_owned());
    }
}
