//! Streams that stay open leave hyper, whose buffers would be most of their memory.
//!
//! On HTTP/1.1, hyper writes the head of a subscription or of a session's stream. Then it is dropped, and the chunks
//! are written here. The connection ends with the stream.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Buf;
use futures_util::future::select;
use http::HeaderValue;
use http::header::CONNECTION;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::time::timeout;

use super::reply::{Body, Response};
use crate::body::STALL;

/// A client has no reason to send during a stream, but some end a request with a spare line break.
const STRAY_READS: usize = 16;

/// A socket that hyper uses until a stream takes it over.
pub(super) struct Handover<S>(Arc<Mutex<Shared<S>>>);

struct Shared<S> {
    socket: S,
    /// The stream's body, while hyper still has bytes to write before it.
    waiting: Option<Body>,
    ready: Option<Body>,
}

impl<S> Clone for Handover<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Handover<S> {
    pub fn new(socket: S) -> Self {
        Self(Arc::new(Mutex::new(Shared { socket, waiting: None, ready: None })))
    }

    /// Takes the body out of an HTTP/1.1 response, if it is a stream that stays open.
    pub fn offer(&self, response: &mut Response) {
        if let Some(body) = response.body_mut().take_if_standing() {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            self.0.lock().waiting = Some(body);
        }
    }

    /// Drives hyper's connection until it ends or a stream takes over, and then that stream.
    pub async fn run(self, mut connection: Pin<Box<impl Future<Output = ()>>>) {
        let taken = poll_fn(|cx| match connection.as_mut().poll(cx) {
            Poll::Ready(()) => Poll::Ready(None),
            Poll::Pending => self.0.lock().ready.take().map_or(Poll::Pending, |body| Poll::Ready(Some(body))),
        });
        let Some(body) = taken.await else { return };
        drop(connection);
        select(pin!(self.clone().write_chunks(body)), pin!(self.hung_up())).await;
    }

    async fn write_chunks(mut self, mut body: Body) -> io::Result<()> {
        while let Some(Ok(frame)) = body.frame().await {
            // An empty chunk would end the body.
            if let Some(data) = frame.data_ref().filter(|data| !data.is_empty()) {
                timeout(STALL, self.write_chunk(data)).await??;
            }
        }
        timeout(STALL, self.write_chunk(b"")).await??;
        timeout(STALL, self.shutdown()).await?
    }

    async fn write_chunk(&mut self, data: &[u8]) -> io::Result<()> {
        let size = format!("{:x}\r\n", data.len());
        self.write_all_buf(&mut Buf::chain(size.as_bytes(), data).chain(&b"\r\n"[..])).await?;
        self.flush().await
    }

    async fn hung_up(mut self) {
        for _ in 0..STRAY_READS {
            let Ok(1..) = self.read(&mut [0; 64]).await else { return };
        }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Handover<S> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().socket).poll_read(cx, into)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Handover<S> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0.lock().socket).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0.lock().socket).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.0.lock().socket.is_write_vectored()
    }

    /// hyper flushes the socket only when its own buffer is empty.
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut shared = self.0.lock();
        ready!(Pin::new(&mut shared.socket).poll_flush(cx))?;
        if let Some(body) = shared.waiting.take() {
            shared.ready = Some(body);
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().socket).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::io::{DuplexStream, duplex};
    use tokio::task::JoinHandle;
    use tokio::time::Instant;
    use toolbus_core::edge::Endpoint;
    use toolbus_core::server::Server;

    use super::super::connections::Connections;
    use super::super::{HttpServer, listen};
    use super::*;

    const REFUSED: &str = "PUT /mcp HTTP/1.1\r\nhost: localhost\r\n\r\n";
    const STREAM: &str = "GET /sse HTTP/1.1\r\nhost: localhost\r\n\r\n";

    /// A connection that holds only a few bytes, so that every write has to wait for the client.
    async fn connect(requests: &str) -> (DuplexStream, Endpoint, JoinHandle<()>) {
        let endpoint = Server::new("test", "1").build().await.unwrap();
        let (server, place) = (HttpServer::new(&endpoint), Connections::new(endpoint.limits()).add());
        let (mut client, socket) = duplex(requests.len());
        client.write_all(requests.as_bytes()).await.unwrap();
        (
            client,
            endpoint,
            tokio::spawn(async move { listen::connection(server, socket, Instant::now(), &place).await }),
        )
    }

    async fn read_until(client: &mut DuplexStream, end: &str) -> String {
        let mut text = String::new();
        while !text.ends_with(end) {
            assert!(text.len() < 1000, "{text}");
            text.push(client.read_u8().await.unwrap().into());
        }
        text
    }

    #[tokio::test(start_paused = true)]
    async fn a_stream_follows_all_that_hyper_had_to_write_and_ends_its_connection() {
        let (mut client, endpoint, _) = connect(&[REFUSED, STREAM].concat()).await;
        assert!(read_until(&mut client, "}}").await.starts_with("HTTP/1.1 405 "));
        let head = read_until(&mut client, "\r\n\r\n").await;
        assert!(head.contains("connection: close\r\n") && head.contains("transfer-encoding: chunked\r\n"), "{head}");

        let size = usize::from_str_radix(read_until(&mut client, "\r\n").await.trim(), 16).unwrap();
        let event = read_until(&mut client, "\r\n").await;
        assert!(event.starts_with("event: endpoint\n") && event.len() == size + 2, "{event}");

        client.write_all(b"\r\n").await.unwrap();
        assert_eq!(read_until(&mut client, "\n\n\r\n").await, "3\r\n:\n\n\r\n");

        endpoint.shutdown().begin();
        let mut rest = String::new();
        client.take(1000).read_to_string(&mut rest).await.unwrap();
        assert_eq!(rest, "0\r\n\r\n");
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_of_http_1_0_gets_no_chunks() {
        let (mut client, _endpoint, _) = connect(&STREAM.replace("1.1", "1.0")).await;
        read_until(&mut client, "\r\n\r\n").await;
        assert_eq!(read_until(&mut client, "\n").await, "event: endpoint\n");
    }

    #[tokio::test(start_paused = true)]
    async fn a_stream_ends_when_its_client_hangs_up_keeps_sending_or_stops_reading() {
        for (fault, after) in [("hangs up", Duration::ZERO), ("sends", Duration::ZERO), ("stalls", STALL)] {
            let (mut client, _endpoint, serving) = connect(STREAM).await;
            read_until(&mut client, "\r\n\r\n").await;
            let began = Instant::now();
            match fault {
                "hangs up" => client.shutdown().await.unwrap(),
                "sends" => assert!(client.write_all(&[0; 4096]).await.is_err()),
                _ => {}
            }
            serving.await.unwrap();
            assert_eq!(began.elapsed(), after, "{fault}");
        }
    }
}
