//! Lists that are encoded once and served page by page.

use sha2::{Digest, Sha256};
use toolbus_protocol::{Json, Method, Object, Payload};

use crate::{Error, ErrorKind, Limits, Request, Result};

/// The encoded pages of one list. Two are equal when they list the same text.
///
/// ```
/// # use serde_json::json;
/// # use toolbus_core::{Context, Limits, Pages, Request};
/// # use toolbus_protocol::{Method, Payload, types::ListPromptsResult};
/// let mut limits = Limits::default();
/// limits.page_size = 2;
/// let prompts = ["plan", "review", "summary"].map(|name| json!({ "name": name }).into());
/// let pages = Pages::new(&Method::ListPrompts, prompts, &limits);
///
/// let request = Request::new(Method::ListPrompts, Payload::default(), Context::default());
/// let first: ListPromptsResult = pages.page(&request)?.decode()?;
/// assert_eq!(first.prompts.len(), 2);
/// assert!(first.next_cursor.is_some());
/// # Ok::<(), toolbus_core::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pages {
    key: &'static str,
    pages: Vec<Json>,
    /// Part of each cursor, so that a reader never mixes pages from before and after a change.
    edition: String,
}

impl Pages {
    /// Splits the items of the list that `method` asks for. A page ends at `page_size` items, or
    /// at half of `max_message_bytes`.
    pub fn new(method: &Method, items: impl IntoIterator<Item = Json>, limits: &Limits) -> Self {
        let (mut pages, mut page, mut bytes) = (Vec::<Json>::new(), Vec::new(), 0);
        for item in items {
            let full = page.len() >= limits.page_size || bytes + item.text().len() > limits.max_message_bytes / 2;
            if full && !page.is_empty() {
                pages.push(page.drain(..).collect());
                bytes = 0;
            }
            bytes += item.text().len();
            page.push(item);
        }
        pages.push(page.into_iter().collect());
        let digest = pages.iter().fold(Sha256::new(), |digest, page| digest.chain_update(page.text())).finalize();
        let edition = digest[..4].iter().map(|byte| format!("{byte:02x}")).collect();
        Self { key: method.list_key().unwrap_or("items"), pages, edition }
    }

    /// The page that a request's cursor names.
    pub fn page(&self, request: &Request) -> Result<Payload> {
        let index = match request.params.fields.get("cursor").filter(|cursor| !cursor.is_null()) {
            None => Some(0),
            Some(cursor) => cursor.as_str().and_then(|c| c.strip_prefix(&self.edition)?.parse::<usize>().ok()),
        };
        let Some((index, page)) = index.and_then(|index| Some((index, self.pages.get(index)?))) else {
            let message = "the cursor is unknown, or the list has changed; list again without a cursor";
            return Err(Error::new(ErrorKind::InvalidParams, message));
        };
        let mut result = Object::new().with(self.key, page.clone());
        if index + 1 < self.pages.len() {
            result.set("nextCursor", format!("{}{}", self.edition, index + 1).as_str());
        }
        Ok(result.into())
    }
}
