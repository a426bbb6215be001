//! HTTP as `pveproxy` speaks it.

use std::io;
use std::time::{Duration, Instant};

use http::header::{AUTHORIZATION, CONNECTION, CONTENT_TYPE, COOKIE, TRANSFER_ENCODING};
use http::request::Parts;
use http::{HeaderValue, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::ext::ReasonPhrase;
use serde_json::{Map, Value, json};

use crate::access::Credentials;
use crate::api::{self, Reply};
use crate::control::Effect;
use crate::error::{Body, Error, Result};
use crate::params::Values;
use crate::storage::Data;
use crate::world::Shared;
use crate::{Outage, Request, Version, multipart};

pub const BASE_PATH: &str = "/api2/json";
const JSON: &str = "application/json;charset=UTF-8";
const HTML_PAGE: &str =
    "<!DOCTYPE html>\n<html><head><title>Maintenance</title></head><body>Back soon.</body></html>\n";

type Response = http::Response<Full<Bytes>>;

/// Answers one request. An error makes the server hang up.
pub async fn answer(world: Shared, request: http::Request<Incoming>) -> io::Result<Response> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
    let (options, outage) = {
        let world = world.lock();
        (world.options.clone(), world.faults.outage)
    };
    let path = unescape(head.uri.path());
    let (params, file) = match read_body(&head, &body, options.version) {
        Ok((params, file)) => (Ok(params), file),
        Err(error) => (Err(error), Data::default()),
    };
    let mut entry = Request {
        method: head.method.to_string(),
        path: path.strip_prefix(BASE_PATH).unwrap_or(&path).trim_end_matches('/').to_owned(),
        params: params.clone().unwrap_or_default(),
        user: None,
        status: None,
        error: None,
    };
    if let Some(outage) = outage {
        return suffer(&world, entry, outage).await;
    }

    let effect = world.lock().faults.spring(&entry.method, &entry.path);
    let outcome = match &effect {
        Some(Effect::Refuse(error)) => Err(error.clone()),
        _ if !path.starts_with(BASE_PATH) => Err(early(501, &format!("no such file '{path}'"))),
        _ => carry_out(&world, &mut entry, &credentials(&head), params, file).await,
    };
    entry.error = outcome.as_ref().err().map(Error::summary);
    if let Some(Effect::DropReply) = effect {
        record(&world, entry);
        return Err(io::ErrorKind::ConnectionAborted.into());
    }
    let response = match outcome {
        Ok(reply) => success(reply),
        Err(error) => failure(&error, options.version),
    };
    record(&world, Request { status: Some(response.status().as_u16()), ..entry });
    if response.status() == StatusCode::UNAUTHORIZED {
        tokio::time::sleep(options.unauthorized_delay).await;
    }
    Ok(response)
}

async fn carry_out(
    world: &Shared,
    entry: &mut Request,
    credentials: &Credentials,
    params: Result<Values>,
    file: Data,
) -> Result<Reply> {
    if entry.path != api::LOGIN_PATH {
        entry.user = Some(world.lock().access.authenticate(&entry.method, credentials)?);
    } else if credentials.api_token.is_some() {
        return Err(Error::forbidden(
            "URI '/access/ticket' not available with API token, need proper ticket.\n",
        ));
    }
    entry.params = params?;
    let deadline = Instant::now() + world.lock().options.lock_timeout;
    loop {
        let outcome = api::dispatch(&mut world.lock(), entry, file.clone());
        if !outcome.as_ref().is_err_and(|error| error.waits) || Instant::now() >= deadline {
            return outcome;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

async fn suffer(world: &Shared, entry: Request, outage: Outage) -> io::Result<Response> {
    let status = if let Outage::Html(status) = outage { Some(status) } else { None };
    record(world, Request { status, ..entry });
    match outage {
        Outage::Html(status) => Ok(response(status, Some("text/html"), HTML_PAGE.to_owned())),
        Outage::Silent => std::future::pending().await,
        Outage::Refused | Outage::Dropped => Err(io::ErrorKind::ConnectionAborted.into()),
    }
}

fn record(world: &Shared, mut entry: Request) {
    for name in ["password", "cipassword", "key"] {
        entry.params.entry(name.into()).and_modify(|secret| *secret = "********".into());
    }
    world.lock().requests.push(entry);
}

/// An error raised before the request is dispatched.
fn early(status: u16, message: &str) -> Error {
    Error::new(status, message).with_body(Body::Text)
}

fn header(head: &Parts, name: impl http::header::AsHeaderName) -> Option<&str> {
    head.headers.get(name)?.to_str().ok()
}

fn credentials(head: &Parts) -> Credentials {
    let find = |name, key: &str| {
        let mut items = header(head, name)?.split(';');
        items.find_map(|item| item.trim_start().strip_prefix(key)?.strip_prefix(['=', ' '])).map(unescape)
    };
    let ticket = find(COOKIE, "PVEAuthCookie").or_else(|| find(AUTHORIZATION, "PVEAuthCookie"));
    Credentials {
        // A ticket wins, even a bad one.
        api_token: find(AUTHORIZATION, "PVEAPIToken").filter(|_| ticket.is_none()),
        csrf_token: header(head, "csrfpreventiontoken").map(str::to_owned),
        ticket,
    }
}

/// The parameters, and the file of an upload. That may be of any size.
fn read_body(head: &Parts, body: &[u8], version: Version) -> Result<(Values, Data)> {
    let is_upload = head.method == "POST" && head.uri.path().ends_with("/upload");
    if !is_upload || head.headers.contains_key(TRANSFER_ENCODING) {
        return Ok((read_params(head, body, version)?, Data::default()));
    }
    let parsed = multipart::parse(header(head, CONTENT_TYPE).unwrap_or_default(), body);
    let (fields, file) = parsed.map_err(|error| error.with_body(Body::Text))?;
    let mut params = decode_form(head.uri.query().unwrap_or_default())?;
    params.extend(fields);
    Ok((params, file.into()))
}

fn read_params(head: &Parts, body: &[u8], version: Version) -> Result<Values> {
    let limit = if version == Version::V8_2 { 64 << 10 } else { 512 << 10 };
    let content_type = header(head, CONTENT_TYPE).and_then(|value| value.split(';').next());
    let mut params = match content_type {
        _ if head.headers.contains_key(TRANSFER_ENCODING) => {
            Err(early(501, "chunked transfer encoding not supported"))
        }
        _ if body.is_empty() => Ok(Values::new()),
        _ if head.method != "POST" && head.method != "PUT" => {
            Err(early(501, &format!("Unexpected content for method '{}'", head.method)))
        }
        _ if body.len() > limit => Err(early(501, "for data too large")),
        None | Some("application/x-www-form-urlencoded") => decode_form(&String::from_utf8_lossy(body)),
        Some("application/json") => decode_json(body),
        Some(other) => Err(early(506, &format!("upload 'Content-Type '{other}' not implemented"))),
    }?;
    params.extend(decode_form(head.uri.query().unwrap_or_default())?);
    Ok(params)
}

/// Unlike other form parsers, PVE's also splits at `;`, and ends a value at a bare `=`.
fn decode_form(text: &str) -> Result<Values> {
    let mut params = Values::new();
    for pair in text.split(['&', ';']) {
        let mut parts = pair.split('=').map(|part| unescape(&part.replace('+', " ")));
        let Some(key) = parts.next().filter(|key| !key.is_empty()) else { continue };
        if params.insert(key.clone(), parts.next().unwrap_or_default()).is_some() {
            return Err(not_a_scalar(&key));
        }
    }
    Ok(params)
}

fn decode_json(body: &[u8]) -> Result<Values> {
    let object: Option<Map<String, Value>> = serde_json::from_slice(body)
        .map_err(|error| early(500, &format!("malformed JSON string, {error}")))?;
    let given = object.into_iter().flatten().filter(|(_, value)| !value.is_null());
    let as_text = |(key, value): (String, Value)| match value {
        Value::String(text) => Ok((key, text)),
        Value::Bool(flag) => Ok((key, u8::from(flag).to_string())),
        Value::Number(number) => Ok((key, number.to_string())),
        _ => Err(not_a_scalar(&key)),
    };
    given.map(as_text).collect()
}

fn not_a_scalar(key: &str) -> Error {
    Error::parameter(key, "type check ('string') failed - got ARRAY")
}

pub fn unescape(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn success(reply: Reply) -> Response {
    let mut body = json!({ "data": reply.data });
    if reply.total > 0 {
        body["total"] = reply.total.into();
    }
    response(200, Some(JSON), body.to_string())
}

fn failure(error: &Error, version: Version) -> Response {
    let mut envelope = json!({ "data": null });
    if !error.fields.is_empty() {
        envelope["errors"] = json!(error.fields);
    }
    if version >= Version::V8_4 {
        envelope["message"] = json!(error.message);
    }
    let mut response = match error.body {
        Body::Json => response(error.status, Some(JSON), envelope.to_string()),
        Body::Text => response(error.status, None, error.message.clone()),
        Body::Empty => response(error.status, None, String::new()),
    };
    if let Ok(reason) = ReasonPhrase::try_from(error.headline().as_bytes()) {
        response.extensions_mut().insert(reason);
    }
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    response
}

fn response(status: u16, content_type: Option<&'static str>, body: String) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    response.headers_mut().extend(content_type.map(|value| (CONTENT_TYPE, HeaderValue::from_static(value))));
    response
}
