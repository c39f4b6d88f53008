//! HTTP/1.1 for the client (RFC 9112), driven by whoever awaits the response.
//!
//! hyper's client runs each connection as a task of its own, and passes each request, response and body through a
//! channel. Here a connection is a plain value: its caller writes to it, reads from it, and closes it by dropping it.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::buf::Chain;
use bytes::{Buf, Bytes, BytesMut};
use futures_util::FutureExt;
use http::header::{CONNECTION, CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Version};
use httparse::Status;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::io::{poll_read_buf, poll_write_buf};

use crate::body::TRUSTED;
use crate::headers::{EVENTS, has_type};

/// The most bytes of a response's head, of a chunk's first line and of a trailer.
const MAX_HEAD: usize = 128 << 10;
const MAX_HEADERS: usize = 128;
/// The least and the most that is read at once, where the length is not known.
const READ: (usize, usize) = (4 << 10, 256 << 10);
/// A body up to this size is copied behind its head, since one plain write costs less than a vectored one.
const JOINED: usize = 8 << 10;

pub(super) struct Connection<S> {
    stream: S,
    unsent: Chain<Bytes, Bytes>,
    is_flushed: bool,
    received: BytesMut,
    next_read: usize,
    framing: Framing,
    keeps_alive: bool,
}

/// What is left of a response's body.
#[derive(Clone, Copy, PartialEq)]
enum Framing {
    Done,
    /// So many bytes, which are gathered in one buffer.
    Whole(usize),
    /// So many bytes, which are passed on as they come.
    Length(u64),
    ChunkSize,
    /// So many bytes, and then a line break.
    Chunk(u64),
    Trailers,
    UntilClosed,
}

fn malformed(what: impl std::fmt::Display) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("it is not valid HTTP/1.1: {what}"))
}

fn cut_short() -> io::Error {
    io::Error::new(ErrorKind::UnexpectedEof, "the server has closed it")
}

/// The items of a header that is a list.
fn items(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let lists = headers.get_all(name).into_iter();
    lists.flat_map(|list| list.as_bytes().split(|byte| *byte == b',')).map(<[u8]>::trim_ascii)
}

fn closes(headers: &HeaderMap) -> bool {
    items(headers, CONNECTION).any(|option| option.eq_ignore_ascii_case(b"close"))
}

/// A proxy that forwards the request needs its whole URL.
fn encode(request: &Request<Bytes>, has_whole_url: bool) -> Chain<Bytes, Bytes> {
    let (uri, body) = (request.uri(), request.body());
    let (joined, apart) = if body.len() <= JOINED { (&body[..], Bytes::new()) } else { (&[][..], body.clone()) };
    let mut head = Vec::with_capacity(512 + joined.len());
    let mut put = |parts: &[&[u8]]| parts.iter().for_each(|part| head.extend_from_slice(part));
    let authority = uri.authority().map_or("", |authority| authority.as_str()).as_bytes();
    put(&[request.method().as_str().as_bytes(), b" "]);
    if has_whole_url {
        put(&[b"http://", authority]);
    }
    put(&[uri.path().as_bytes()]);
    uri.query().into_iter().for_each(|query| put(&[b"?", query.as_bytes()]));
    put(&[b" HTTP/1.1\r\n"]);
    if !request.headers().contains_key(HOST) {
        put(&[b"host: ", authority, b"\r\n"]);
    }
    for (name, value) in request.headers() {
        if name != CONTENT_LENGTH && name != TRANSFER_ENCODING {
            put(&[name.as_ref(), b": ", value.as_bytes(), b"\r\n"]);
        }
    }
    if !body.is_empty() || matches!(*request.method(), Method::POST | Method::PUT | Method::PATCH) {
        put(&[b"content-length: ", itoa::Buffer::new().format(body.len()).as_bytes(), b"\r\n"]);
    }
    put(&[b"\r\n", joined]);
    Bytes::from(head).chain(apart)
}

/// Takes a whole head off the front of `received`, if there is one.
fn decode(received: &mut BytesMut) -> io::Result<Option<Response<()>>> {
    let (mut parsed, mut fields) = (httparse::Response::new(&mut []), [const { MaybeUninit::uninit() }; MAX_HEADERS]);
    let outcome =
        httparse::ParserConfig::default().parse_response_with_uninit_headers(&mut parsed, received, &mut fields);
    let Status::Complete(length) = outcome.map_err(malformed)? else { return Ok(None) };
    let (head, mut response) = (Bytes::copy_from_slice(&received[..length]), Response::new(()));
    *response.status_mut() = StatusCode::from_u16(parsed.code.unwrap_or_default()).map_err(malformed)?;
    *response.version_mut() = if parsed.version == Some(1) { Version::HTTP_11 } else { Version::HTTP_10 };
    response.headers_mut().reserve(parsed.headers.len());
    for field in &*parsed.headers {
        let start = field.value.as_ptr().addr() - received.as_ptr().addr();
        let value = HeaderValue::from_maybe_shared(head.slice(start..start + field.value.len())).map_err(malformed)?;
        response.headers_mut().append(HeaderName::from_bytes(field.name.as_bytes()).map_err(malformed)?, value);
    }
    received.advance(length);
    Ok(Some(response))
}

/// RFC 9112, 6.3. Also says whether the headers leave no doubt where the next response would begin.
fn framing(method: &Method, response: &Response<()>) -> io::Result<(Framing, bool)> {
    let headers = response.headers();
    if method == Method::HEAD || matches!(response.status().as_u16(), 101 | 204 | 304) {
        return Ok((Framing::Done, response.status() != StatusCode::SWITCHING_PROTOCOLS));
    }
    let number = |text: &[u8]| str::from_utf8(text).ok().filter(|it| !it.starts_with('+'))?.parse::<u64>().ok();
    let mut lengths = items(headers, CONTENT_LENGTH).map(number);
    Ok(match (items(headers, TRANSFER_ENCODING).last(), lengths.next()) {
        (Some(coding), length) if coding.eq_ignore_ascii_case(b"chunked") => (Framing::ChunkSize, length.is_none()),
        (Some(_), _) | (None, None) => (Framing::UntilClosed, false),
        (None, Some(Some(length))) if lengths.all(|other| other == Some(length)) => match length {
            0 => (Framing::Done, true),
            _ if length > TRUSTED as u64 || has_type(headers, EVENTS) => (Framing::Length(length), true),
            _ => (Framing::Whole(length as usize), true),
        },
        (None, Some(_)) => return Err(malformed("its `Content-Length` is not one number")),
    })
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<S> {
    pub fn new(stream: S) -> Self {
        Self {
            stream,
            unsent: Bytes::new().chain(Bytes::new()),
            is_flushed: true,
            received: BytesMut::new(),
            next_read: READ.0,
            framing: Framing::Done,
            keeps_alive: true,
        }
    }

    /// Whether the server has neither closed it nor spoken since the last response. Tokio knows that without asking
    /// the system.
    pub fn is_quiet(&mut self) -> bool {
        let reading = poll_fn(|cx| poll_read_buf(Pin::new(&mut self.stream), cx, &mut &mut [0][..]));
        tokio::task::coop::unconstrained(reading).now_or_never().is_none()
    }

    /// Whether the last response has been read, and another request may follow.
    pub fn is_reusable(&self) -> bool {
        self.is_done() && self.keeps_alive && self.is_flushed && self.received.is_empty()
    }

    pub fn is_done(&self) -> bool {
        self.framing == Framing::Done
    }

    /// The bytes of the body that are still to come, if that is known.
    pub fn remaining(&self) -> Option<u64> {
        match self.framing {
            Framing::Done => Some(0),
            Framing::Whole(length) => Some(length as u64),
            Framing::Length(left) => Some(left),
            _ => None,
        }
    }

    /// Sends a request, and reads the head of its final response.
    pub async fn send(&mut self, request: Request<Bytes>, has_whole_url: bool) -> io::Result<Response<()>> {
        (self.unsent, self.is_flushed, self.next_read) = (encode(&request, has_whole_url), false, READ.0);
        self.keeps_alive = !closes(request.headers());
        let method = request.into_parts().0.method;
        let response = poll_fn(|cx| self.poll_head(cx)).await?;
        let (framing, is_clear) = framing(&method, &response)?;
        self.framing = framing;
        self.keeps_alive &= is_clear && response.version() == Version::HTTP_11 && !closes(response.headers());
        Ok(response)
    }

    fn poll_head(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Response<()>>> {
        loop {
            let head = if self.received.is_empty() { None } else { decode(&mut self.received)? };
            match head {
                Some(interim) if matches!(interim.status().as_u16(), 100 | 102..=199) => {}
                Some(response) => return Poll::Ready(Ok(response)),
                None if self.received.len() > MAX_HEAD => return Poll::Ready(Err(malformed("its head is too long"))),
                None if ready!(self.poll_receive(cx))? == 0 => return Poll::Ready(Err(cut_short())),
                None => {}
            }
        }
    }

    /// The next piece of the body.
    pub fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Option<Bytes>>> {
        loop {
            match self.take_data()? {
                Some(data) => return Poll::Ready(Ok(Some(data))),
                None if self.is_done() => return Poll::Ready(Ok(None)),
                None if ready!(self.poll_receive(cx))? > 0 => {}
                None if self.framing == Framing::UntilClosed => self.framing = Framing::Done,
                None => return Poll::Ready(Err(cut_short())),
            }
        }
    }

    /// The next piece of the body, if it has arrived.
    pub fn take_data(&mut self) -> io::Result<Option<Bytes>> {
        self.skip_framing()?;
        let here = self.received.len() as u64;
        let (length, rest) = match self.framing {
            _ if here == 0 => return Ok(None),
            Framing::Whole(length) if length as u64 <= here => (length as u64, Framing::Done),
            Framing::Length(left) if left <= here => (left, Framing::Done),
            Framing::Length(left) => (here, Framing::Length(left - here)),
            Framing::Chunk(left @ 1..) => (left.min(here), Framing::Chunk(left.saturating_sub(here))),
            Framing::UntilClosed => (here, Framing::UntilClosed),
            _ => return Ok(None),
        };
        let data = self.received.split_to(length as usize).freeze();
        self.framing = rest;
        // The end has often come with the data, and frees the connection. A fault in it is met again by the next call.
        let _ = self.skip_framing();
        if self.received.is_empty() && data.len() > READ.0 {
            self.received = BytesMut::new();
        }
        Ok(Some(data))
    }

    /// Passes over what lies between the data of two chunks, as far as it has arrived.
    fn skip_framing(&mut self) -> io::Result<()> {
        while matches!(self.framing, Framing::ChunkSize | Framing::Chunk(0) | Framing::Trailers) {
            let Some(end) = memchr::memchr(b'\n', &self.received) else {
                return if self.received.len() > MAX_HEAD { Err(malformed("a line is too long")) } else { Ok(()) };
            };
            self.framing = match (self.framing, &self.received[..=end]) {
                (Framing::ChunkSize, line) => match httparse::parse_chunk_size(line) {
                    Ok(Status::Complete((_, 0))) if line[0] == b'0' => Framing::Trailers,
                    Ok(Status::Complete((_, size @ 1..))) => Framing::Chunk(size),
                    _ => return Err(malformed("a chunk has no size")),
                },
                (Framing::Trailers, b"\r\n") => Framing::Done,
                (Framing::Trailers, _) => Framing::Trailers,
                (_, b"\r\n") => Framing::ChunkSize,
                _ => return Err(malformed("a chunk is longer than its size")),
            };
            self.received.advance(end + 1);
        }
        Ok(())
    }

    /// A server may answer before it has read the whole request, so writing goes on beside reading. If it fails, the
    /// answer or the lack of one says more than that failure does.
    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        if !self.is_flushed
            && let Poll::Ready(outcome) = self.poll_send(cx)
        {
            (self.unsent, self.is_flushed) = (Bytes::new().chain(Bytes::new()), true);
            self.keeps_alive &= outcome.is_ok();
        }
        let room = self.received.capacity() - self.received.len();
        match self.framing {
            Framing::Whole(length) => self.received.reserve(length - self.received.len()),
            _ if room < self.next_read / 2 => self.received.reserve(self.next_read),
            _ => {}
        }
        let count = ready!(poll_read_buf(Pin::new(&mut self.stream), cx, &mut self.received))?;
        self.next_read = (2 * count).clamp(READ.0, READ.1);
        Poll::Ready(Ok(count))
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.unsent.has_remaining() {
            let stream = Pin::new(&mut self.stream);
            let count = if self.unsent.last_ref().is_empty() {
                let count = ready!(stream.poll_write(cx, self.unsent.chunk()))?;
                self.unsent.advance(count);
                count
            } else {
                ready!(poll_write_buf(stream, cx, &mut self.unsent))?
            };
            if count == 0 {
                return Poll::Ready(Err(ErrorKind::WriteZero.into()));
            }
        }
        Pin::new(&mut self.stream).poll_flush(cx)
    }
}

#[cfg(test)]
mod tests;
