//! Bounds the memory that reviews can take, whoever sends them.

use std::time::Duration;

use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

/// The API server accepts objects of up to 3 MiB.
const LARGEST_REVIEW: usize = 4 << 20;
/// A body up to this size never has to compete for room, so that large ones cannot crowd it out.
const SMALL_REVIEW: usize = 128 << 10;
const ALL_LARGE_BODIES: usize = 24 << 20;
const BODY_DEADLINE: Duration = Duration::from_secs(10);
/// Decoded JSON can take eighty times the room of its text.
const ALL_DECODED: usize = 48 << 20;
const BYTES_PER_OBJECT: usize = 700;
const BYTES_PER_VALUE: usize = 100;

pub(super) struct Limits {
    large_bodies: Semaphore,
    decoded: Semaphore,
}

/// A body that may be decoded for as long as this lives.
pub(super) struct Received<'a> {
    pub body: Vec<u8>,
    _room: [Option<SemaphorePermit<'a>>; 2],
}

pub(super) struct Refusal {
    pub status: StatusCode,
    pub message: &'static str,
}

const TOO_LARGE: Refusal =
    Refusal { status: StatusCode::PAYLOAD_TOO_LARGE, message: "the review is larger than 4 MiB" };
const TOO_MANY_FIELDS: Refusal =
    Refusal { status: StatusCode::PAYLOAD_TOO_LARGE, message: "the review would take over 48 MiB to decode" };
const BUSY: Refusal =
    Refusal { status: StatusCode::SERVICE_UNAVAILABLE, message: "too many large reviews are arriving" };
const TOO_SLOW: Refusal =
    Refusal { status: StatusCode::REQUEST_TIMEOUT, message: "the review did not arrive in 10 s" };
const BROKEN: Refusal = Refusal { status: StatusCode::BAD_REQUEST, message: "the review was cut off" };

impl Limits {
    pub fn new() -> Self {
        Self { large_bodies: Semaphore::new(ALL_LARGE_BODIES), decoded: Semaphore::new(ALL_DECODED) }
    }

    pub async fn receive(&self, body: Incoming) -> Result<Received<'_>, Refusal> {
        let declared = body.size_hint().exact().map(|bytes| usize::try_from(bytes).unwrap_or(usize::MAX));
        if declared > Some(LARGEST_REVIEW) {
            return Err(TOO_LARGE);
        }
        let (body, room_for_text) =
            timeout(BODY_DEADLINE, self.read(body, declared)).await.or(Err(TOO_SLOW))??;
        let size = decoded_size(&body);
        if size > ALL_DECODED {
            return Err(TOO_MANY_FIELDS);
        }
        let room_for_fields = self.decoded.acquire_many(size as u32).await.ok();
        Ok(Received { body, _room: [room_for_text, room_for_fields] })
    }

    async fn read(
        &self,
        mut body: Incoming,
        declared: Option<usize>,
    ) -> Result<(Vec<u8>, Option<SemaphorePermit<'_>>), Refusal> {
        let mut text = Vec::new();
        let mut room = None;
        while let Some(frame) = body.frame().await {
            let Ok(data) = frame.or(Err(BROKEN))?.into_data() else { continue };
            let size = text.len() + data.len();
            if size > LARGEST_REVIEW {
                return Err(TOO_LARGE);
            }
            if size > SMALL_REVIEW && room.is_none() {
                let whole = declared.unwrap_or(LARGEST_REVIEW);
                room = Some(self.large_bodies.try_acquire_many(whole as u32).or(Err(BUSY))?);
                text.reserve_exact(whole - text.len());
            }
            text.extend_from_slice(&data);
        }
        Ok((text, room))
    }
}

/// An estimate from the text alone, since decoding it to find out is what must not happen.
fn decoded_size(json: &[u8]) -> usize {
    let mut size = json.len();
    let mut in_string = false;
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => drop(bytes.next()),
            b'{' if !in_string => size += BYTES_PER_OBJECT,
            b'[' if !in_string => size += 2 * BYTES_PER_VALUE,
            b',' if !in_string => size += BYTES_PER_VALUE,
            _ => {}
        }
    }
    size
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    proptest::proptest! {
        #[test]
        fn only_structure_outside_strings_counts(text in r#"[{}\[\],"\\a]{0,30}"#) {
            let json = json!({"a": [text, 1]}).to_string();
            assert_eq!(decoded_size(json.as_bytes()), json.len() + BYTES_PER_OBJECT + 3 * BYTES_PER_VALUE);
        }
    }
}
