//! A server's standard error: logged line by line, with its tail kept for when the server dies.

use std::collections::VecDeque;

use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::io::AsyncRead;

use super::Inbox;
use super::lines::{self, Line};

const LONGEST_LINE: usize = 8 << 10;
const TAIL_LINES: usize = 10;

#[derive(Default)]
pub(super) struct Tail(Mutex<VecDeque<String>>);

impl Tail {
    /// Reads until the stream ends. A server whose stderr is not drained would block on it.
    pub async fn drain(&self, stderr: impl AsyncRead + Unpin, inbox: &Inbox) {
        let mut lines = lines::read(stderr, LONGEST_LINE);
        while let Some(Ok(line)) = lines.next().await {
            let (Line::Whole(bytes) | Line::TooLong { head: bytes, .. }) = line;
            // Control characters could forge log lines or drive the operator's terminal.
            let line = inbox.redact(String::from_utf8_lossy(&bytes).trim_end()).replace(char::is_control, " ");
            tracing::info!(target: "toolbus::stderr", "{line}");
            let mut tail = self.0.lock();
            if tail.len() == TAIL_LINES {
                tail.pop_front();
            }
            tail.push_back(line);
        }
    }

    pub fn quote(&self) -> Option<String> {
        let mut tail = self.0.lock();
        (!tail.is_empty()).then(|| format!("its stderr ended with: {}", tail.make_contiguous().join(" | ")))
    }
}
