//! The body of a server's response, decoded as it comes.

use std::io::{self, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use brotli_decompressor::DecompressorWriter;
use bytes::Bytes;
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use http::header::CONTENT_ENCODING;
use http_body::{Body, Frame, SizeHint};

use super::pool;
use crate::body::BoxError;

/// How much is decoded at once, and how large that may become before the reader's own limit sees it.
const STEP: usize = 1024;
const MAX_GROWTH: usize = 32 << 20;

pub(super) struct Incoming {
    body: pool::Body,
    decoding: Option<Box<(Decoder, Bytes)>>,
}

enum Decoder {
    Gzip(MultiGzDecoder<Decoded>),
    Deflate(ZlibDecoder<Decoded>),
    Brotli(Box<DecompressorWriter<Decoded>>),
    Zstd,
}

/// What one step has given.
#[derive(Default)]
struct Decoded(Vec<u8>);

impl Write for Decoded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.0.len() + bytes.len() <= MAX_GROWTH {
            true => self.0.write(bytes),
            false => Err(io::Error::other(format!("{STEP} bytes of it are over {MAX_GROWTH} once decoded"))),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Decoder {
    fn decode(&mut self, input: &[u8]) -> Result<Vec<u8>, BoxError> {
        let pass = |decoder: &mut dyn Write| decoder.write_all(input).and_then(|()| decoder.flush());
        let decoded = match self {
            Self::Gzip(decoder) => pass(decoder).map(|()| decoder.get_mut())?,
            Self::Deflate(decoder) => pass(decoder).map(|()| decoder.get_mut())?,
            Self::Brotli(decoder) => pass(decoder).map(|()| decoder.get_mut())?,
            Self::Zstd => return Err("its `Content-Encoding` is zstd, and only gzip, deflate and br are read".into()),
        };
        Ok(std::mem::take(&mut decoded.0))
    }
}

impl Incoming {
    pub fn of(response: http::Response<pool::Body>) -> http::Response<Self> {
        let encoding = response
            .headers()
            .get(CONTENT_ENCODING)
            .map(|name| String::from_utf8_lossy(name.as_bytes()).to_lowercase());
        let decoder = encoding.and_then(|name| match name.trim() {
            "gzip" | "x-gzip" => Some(Decoder::Gzip(MultiGzDecoder::new(Decoded::default()))),
            "deflate" => Some(Decoder::Deflate(ZlibDecoder::new(Decoded::default()))),
            "br" => Some(Decoder::Brotli(Box::new(DecompressorWriter::new(Decoded::default(), 4 * STEP)))),
            "zstd" => Some(Decoder::Zstd),
            // Such as `identity`, or a character set by mistake.
            _ => None,
        });
        response.map(|body| Self { body, decoding: decoder.map(|it| Box::new((it, Bytes::new()))) })
    }
}

impl Body for Incoming {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Self { body, decoding } = self.get_mut();
        let Some((decoder, rest)) = decoding.as_deref_mut() else {
            return Pin::new(body).poll_frame(cx);
        };
        while rest.is_empty() {
            match ready!(Pin::new(&mut *body).poll_frame(cx)?) {
                Some(frame) => *rest = frame.into_data().unwrap_or_default(),
                None => return Poll::Ready(None),
            }
        }
        Poll::Ready(Some(decoder.decode(&rest.split_to(rest.len().min(STEP))).map(|text| Frame::data(text.into()))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream() && self.decoding.as_ref().is_none_or(|decoding| decoding.1.is_empty())
    }

    fn size_hint(&self) -> SizeHint {
        if self.decoding.is_some() { SizeHint::default() } else { self.body.size_hint() }
    }
}
