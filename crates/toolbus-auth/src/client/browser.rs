//! The user's browser, and the port on loopback to which it brings the answer (RFC 8252).

use std::collections::HashMap;
use std::io::Write;
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use toolbus_core::Result;

use crate::denied;

const PATIENCE: Duration = Duration::from_secs(300);
const MAX_CONNECTIONS: usize = 64;

type Params = HashMap<String, String>;

pub(super) async fn open(url: String) -> Result<()> {
    let _ = writeln!(std::io::stderr(), "To sign in, open this in a browser on this machine:\n\n  {url}\n");
    // Without a desktop, the library would start a text browser on the terminal.
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    if !cfg!(target_os = "linux") || ["BROWSER", "DISPLAY", "WAYLAND_DISPLAY"].into_iter().any(is_set) {
        std::thread::spawn(move || webbrowser::open(&url));
    }
    Ok(())
}

/// Waits for the request that has our `state`. Any other is turned away.
pub(super) async fn answer(listener: &TcpListener, state: &str) -> Result<Params> {
    // Browsers open connections that they never use, so none may hold up another.
    let mut reading = FuturesUnordered::new();
    let waiting = async {
        loop {
            tokio::select! {
                accepted = listener.accept(), if reading.len() < MAX_CONNECTIONS => {
                    reading.push(tokio::time::timeout(Duration::from_secs(30), read(accepted?.0, state)));
                }
                Some(read) = reading.next() => if let Ok(Some(params)) = read { return Ok(params) },
            }
        }
    };
    let late = |_| denied(format!("nobody signed in within {PATIENCE:?}; try again"));
    tokio::time::timeout(PATIENCE, waiting).await.map_err(late)?
}

async fn read(mut socket: TcpStream, state: &str) -> Option<Params> {
    let (mut reader, mut head) = (BufReader::new((&mut socket).take(64 << 10)), String::new());
    while reader.read_line(&mut head).await.ok()? > 2 {}
    let query = head.split(' ').nth(1)?.strip_prefix("/callback?").unwrap_or_default();
    let params: Params = url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
    let is_ours = params.get("state").is_some_and(|given| given == state);
    let (status, text) = if is_ours {
        ("200 OK", "You can close this tab and go back.\n")
    } else {
        ("400 Bad Request", "This is not the answer to a sign-in.\n")
    };
    let reply = format!(
        "HTTP/1.1 {status}\r\ncontent-type: text/plain\r\ncontent-length: {}\r\nconnection: close\r\n\r\n{text}",
        text.len()
    );
    let _ = socket.write_all(reply.as_bytes()).await;
    is_ours.then_some(params)
}
