//! A server's standard error: logged line by line, with its tail kept for when the server dies.

use std::collections::VecDeque;

use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::io::AsyncRead;

use super::Inbox;
use super::lines::{self, Line};
use crate::client::Traffic;

const LONGEST_LINE: usize = 8 << 10;
const KEPT_LINES: usize = 100;
const QUOTED_LINES: usize = 10;

#[derive(Default)]
pub(super) struct Tail(Mutex<VecDeque<String>>);

impl Tail {
    /// Reads until the stream ends. A server whose stderr is not drained would block on it.
    ///
    /// The lines in `known` are those of a start that failed, and each new attempt would repeat them.
    pub async fn drain(&self, stderr: impl AsyncRead + Unpin, inbox: &Inbox, mut known: VecDeque<String>) {
        let mut lines = lines::read(stderr, LONGEST_LINE);
        while let Some(Ok(line)) = lines.next().await {
            let text = match &line {
                Line::Whole(bytes) => String::from_utf8_lossy(bytes),
                // The cut may fall inside a secret, so the last word goes.
                Line::TooLong { head, .. } => {
                    format!("{}…", String::from_utf8_lossy(head).trim_end_matches(|c: char| !c.is_whitespace())).into()
                }
            };
            // Control characters could forge log lines or drive the operator's terminal.
            let line = inbox.redact(text.trim_end()).replace(char::is_control, " ");
            match known.iter().position(|other| *other == line).and_then(|index| known.remove(index)) {
                Some(_) => tracing::debug!(target: "toolbus::stderr", "{line}"),
                None => tracing::info!(target: "toolbus::stderr", "{line}"),
            }
            inbox.tap(Traffic::Stderr, line.as_bytes());
            let mut tail = self.0.lock();
            if tail.len() == KEPT_LINES {
                tail.pop_front();
            }
            tail.push_back(line);
        }
    }

    pub fn lines(&self) -> VecDeque<String> {
        self.0.lock().clone()
    }

    pub fn quote(&self) -> Option<String> {
        let mut tail = self.0.lock();
        let start = tail.len().saturating_sub(QUOTED_LINES);
        (!tail.is_empty()).then(|| format!("its stderr ended with: {}", tail.make_contiguous()[start..].join(" | ")))
    }
}
