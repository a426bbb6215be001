//! What the client gets, and the ways to spoil it.

use std::io;

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use http::{Response, StatusCode, header};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame};

pub(crate) type Chunks = BoxStream<'static, io::Result<Bytes>>;
type Body = StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>>;

static BLANKS: [u8; 1 << 16] = [b' '; 1 << 16];

/// A reply whose body may still be arriving, or the lack of one.
#[must_use]
pub struct Reply(Option<Response<Chunks>>);

impl Reply {
    /// Closes the connection in place of a reply.
    pub fn none() -> Self {
        Self(None)
    }

    /// A reply of the proxy's own making. A status that HTTP does not allow becomes 500.
    pub fn new(status: u16, body: impl Into<Bytes>) -> Self {
        let mut response = Response::new(stream::iter([Ok(body.into())]).boxed());
        *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        Self(Some(response))
    }

    /// A 429 that asks the client to stay away for this long, as the API server's flow control sends it.
    pub fn too_many_requests(seconds: u32) -> Self {
        let mut reply = Self::new(429, "Too many requests, please try again later.\n");
        if let Some(response) = &mut reply.0 {
            response.headers_mut().insert(header::RETRY_AFTER, seconds.into());
        }
        reply
    }

    /// The status, unless there is no reply.
    pub fn status(&self) -> Option<u16> {
        self.0.as_ref().map(|response| response.status().as_u16())
    }

    /// Puts this many MiB of blanks before the body, which leaves JSON valid.
    pub fn padded(self, mebibytes: usize) -> Self {
        self.map(|body| blanks().take((mebibytes << 20) / BLANKS.len()).chain(body).boxed())
    }

    /// Follows the body with blanks, for as long as the client reads.
    pub fn endless(self) -> Self {
        self.map(|body| body.chain(blanks()).boxed())
    }

    /// Ends the body half-way, in a way that HTTP does not notice.
    pub fn truncated(self) -> Self {
        let half = |chunks: Vec<Bytes>| {
            let whole = Bytes::from(chunks.concat());
            whole.slice(..whole.len() / 2)
        };
        self.map(|body| stream::once(async move { body.try_collect().await.map(half) }).boxed())
    }

    /// Sends the head, and then nothing, with the connection left open.
    pub fn stalled(self) -> Self {
        self.map(|_| stream::pending().boxed())
    }

    pub(crate) fn map(self, change: impl FnOnce(Chunks) -> Chunks) -> Self {
        Self(self.0.map(|mut response| {
            response.headers_mut().remove(header::CONTENT_LENGTH);
            response.map(change)
        }))
    }

    /// The extensions are kept, since they hold the reason phrase.
    pub(crate) fn relay(response: reqwest::Response) -> Self {
        let mut response = Response::from(response);
        response.headers_mut().remove(header::TRANSFER_ENCODING);
        Self(Some(response.map(|body| body.into_data_stream().map_err(io::Error::other).boxed())))
    }

    pub(crate) fn into_response(self) -> Option<Response<Body>> {
        Some(self.0?.map(|chunks| StreamBody::new(chunks.map_ok(Frame::data).boxed())))
    }
}

fn blanks() -> impl Stream<Item = io::Result<Bytes>> {
    stream::repeat_with(|| Ok(Bytes::from_static(&BLANKS)))
}
