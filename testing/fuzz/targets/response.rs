//! An HTTP/1.1 response reads the same however the stream is cut, and no body is longer than what was sent.
#![no_main]

#[path = "../../../crates/toolbus-http/src/client/http1/mod.rs"]
mod http1;

mod body {
    /// Lower than the product's, so that short inputs lie on both sides of it.
    pub const TRUSTED: usize = 16;
}

mod headers {
    pub const EVENTS: &str = "text/event-stream";

    pub fn has_type(headers: &http::HeaderMap, name: &str) -> bool {
        headers.get(http::header::CONTENT_TYPE).is_some_and(|value| value == name)
    }
}

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use http::{HeaderMap, Request, StatusCode};
use tokio::io::{AsyncRead, ReadBuf};

/// Gives at most so many bytes to each read.
struct Pieces<'a>(&'a [u8], usize);

impl AsyncRead for Pieces<'_> {
    fn poll_read(mut self: Pin<&mut Self>, _: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let (piece, rest) = self.0.split_at(self.0.len().min(self.1).min(buffer.remaining()));
        buffer.put_slice(piece);
        self.0 = rest;
        Poll::Ready(Ok(()))
    }
}

async fn read(bytes: &[u8], size: usize) -> io::Result<(StatusCode, HeaderMap, Vec<u8>)> {
    let mut connection = http1::Connection::new(tokio::io::join(Pieces(bytes, size), Vec::new()));
    let (head, ()) = connection.send(Request::default(), false).await?.into_parts();
    let (announced, mut body) = (connection.remaining(), Vec::new());
    while let Some(data) = poll_fn(|cx| connection.poll_data(cx)).await? {
        body.extend(data);
    }
    assert!(body.len() < bytes.len() && announced.is_none_or(|length| length == body.len() as u64));
    // The stream has ended, so the connection must not be used again.
    assert!(!(connection.is_reusable() && connection.is_quiet()));
    Ok((head.status, head.headers, body))
}

libfuzzer_sys::fuzz_target!(|input: (u8, &[u8])| {
    let bytes = [b"HTTP/1.1 ", input.1].concat();
    let outcome = |size| read(&bytes, size).now_or_never().unwrap().ok();
    assert_eq!(outcome(usize::from(input.0) + 1), outcome(usize::MAX));
});
