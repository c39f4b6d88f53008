//! Messages as lines on a byte stream.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio_util::codec::{Decoder, FramedRead};
use toolbus_protocol::{Malformed, Packet};

use crate::Limits;

/// How much of each end of an overlong line is kept.
const END: usize = 256;
/// Frames are gathered into writes of about this size.
const WRITE: usize = 64 << 10;

pub(super) enum Line {
    Whole(Bytes),
    TooLong { head: Bytes, tail: Bytes },
}

impl Line {
    pub fn parse(&self, limits: &Limits) -> Result<Packet, Malformed> {
        match self {
            Self::Whole(bytes) => Packet::parse(bytes.clone(), limits.max_depth),
            Self::TooLong { head, tail } => Err(Malformed::unread(head, tail, limits.too_large())),
        }
    }
}

/// The lines that are not blank. One that is longer than `limit` takes no more memory than that.
pub(super) fn read<R: AsyncRead>(reader: R, limit: usize) -> FramedRead<R, Lines> {
    FramedRead::new(reader, Lines { limit, scanned: 0, overlong: None })
}

pub(super) struct Lines {
    limit: usize,
    scanned: usize,
    /// The head of the line that is being skipped.
    overlong: Option<Bytes>,
}

impl Lines {
    fn finish(&mut self, line: Bytes) -> Option<Line> {
        self.scanned = 0;
        let head =
            self.overlong.take().or_else(|| (line.len() > self.limit).then(|| line.slice(..END.min(line.len()))));
        match head {
            Some(head) => Some(Line::TooLong { head, tail: line.slice(line.len().saturating_sub(END)..) }),
            None if matches!(line.trim_ascii(), b"" | b"\xEF\xBB\xBF") => None,
            None => Some(Line::Whole(line)),
        }
    }
}

impl Decoder for Lines {
    type Item = Line;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Line>> {
        while let Some(offset) = memchr::memchr(b'\n', &buffer[self.scanned..]) {
            let line = buffer.split_to(self.scanned + offset).freeze();
            buffer.advance(1);
            if let Some(line) = self.finish(line) {
                return Ok(Some(line));
            }
        }
        if buffer.len() > self.limit || self.overlong.is_some() {
            self.overlong.get_or_insert_with(|| Bytes::copy_from_slice(&buffer[..END.min(buffer.len())]));
            buffer.advance(buffer.len().saturating_sub(END));
        }
        self.scanned = buffer.len();
        buffer.reserve(4096);
        Ok(None)
    }

    fn decode_eof(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Line>> {
        Ok(self.decode(buffer)?.or_else(|| self.finish(buffer.split().freeze())))
    }
}

/// Writes each frame as a line, until the senders are gone.
pub(super) async fn write(frames: &mut mpsc::Receiver<Bytes>, writer: impl AsyncWrite) -> io::Result<()> {
    let mut writer = std::pin::pin!(writer);
    let (mut batch, mut buffer) = (Vec::new(), Vec::new());
    while frames.recv_many(&mut batch, 64).await > 0 {
        for frame in batch.drain(..) {
            if buffer.len() + frame.len() > WRITE {
                writer.write_all(&buffer).await?;
                writer.write_all(&frame).await?;
                buffer.clear();
            } else {
                buffer.extend_from_slice(&frame);
            }
            buffer.push(b'\n');
        }
        writer.write_all(&buffer).await?;
        buffer.clear();
        writer.flush().await?;
    }
    writer.shutdown().await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_split_of_the_input_gives_the_same_lines() {
        let long = format!("<{}>", "x".repeat(2000));
        let input = format!("one\r\n\n  \n{long}\ntwo\n\u{feff}\nlast");
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..200 {
            let (mut lines, mut buffer, mut seen) =
                (Lines { limit: 600, scanned: 0, overlong: None }, BytesMut::new(), vec![]);
            let mut rest = input.as_bytes();
            while !rest.is_empty() {
                let (chunk, after) = rest.split_at(random.usize(1..=rest.len().min(300)));
                buffer.extend_from_slice(chunk);
                rest = after;
                seen.extend(std::iter::from_fn(|| lines.decode(&mut buffer).unwrap()));
                assert!(buffer.len() <= 600);
            }
            seen.extend(std::iter::from_fn(|| lines.decode_eof(&mut buffer).unwrap()));
            let show = |line: &Line| match line {
                Line::Whole(bytes) => String::from_utf8_lossy(bytes).into_owned(),
                Line::TooLong { head, tail } => format!("{}..{}", head[0] as char, tail[END - 1] as char),
            };
            assert_eq!(seen.iter().map(show).collect::<Vec<_>>(), ["one\r", "<..>", "two", "last"]);
        }
    }
}
