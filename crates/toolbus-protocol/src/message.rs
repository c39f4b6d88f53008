//! JSON-RPC messages and their encoding.

use std::fmt;

use bytes::Bytes;

use crate::text::write_string;
use crate::{Json, Method, Payload, RpcError};

/// The id that pairs a response with its request.
///
/// ```
/// # use toolbus_protocol::{Json, RequestId};
/// assert_eq!(RequestId::from_json(&"7".parse()?), Some(RequestId::Number(7)));
/// assert_eq!(RequestId::from_json(&Json::from("7")), Some(RequestId::String("7".into())));
/// assert_eq!(RequestId::from_json(&Json::TRUE), None);
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum RequestId {
    /// An integer, wide enough for both signed and unsigned 64-bit ids.
    Number(i128),
    /// A string.
    String(Box<str>),
}

impl RequestId {
    /// Reads an id. Anything but a string or an integer gives `None`.
    pub fn from_json(json: &Json) -> Option<Self> {
        Self::from_text(json.text())
    }

    pub(crate) fn from_text(text: &str) -> Option<Self> {
        if text.starts_with('"') {
            serde_json::from_str(text).ok().map(Self::String)
        } else {
            text.parse().ok().map(Self::Number)
        }
    }

    fn write(&self, out: &mut String) {
        match self {
            Self::Number(number) => out.push_str(itoa::Buffer::new().format(*number)),
            Self::String(text) => write_string(out, text),
        }
    }
}

impl From<u64> for RequestId {
    fn from(number: u64) -> Self {
        Self::Number(number.into())
    }
}

impl From<&RequestId> for Json {
    fn from(id: &RequestId) -> Self {
        let mut text = String::new();
        id.write(&mut text);
        Self::new(text)
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Json::from(self).fmt(f)
    }
}

/// One JSON-RPC message.
///
/// ```
/// # use toolbus_protocol::{Message, Method, Payload};
/// let request = Message::Request { id: 1.into(), method: Method::ListTools, params: Payload::default() };
/// assert_eq!(request.encode(), r#"{"jsonrpc":"2.0","id":1,"method":"tools/list","params":{}}"#);
/// ```
#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    /// Expects a response.
    Request {
        /// Unique among the sender's unanswered requests.
        id: RequestId,
        /// What is asked.
        method: Method,
        /// Empty when the message has none.
        params: Payload,
    },
    /// Expects no response.
    Notification {
        /// What happened.
        method: Method,
        /// Empty when the message has none.
        params: Payload,
    },
    /// Answers a request.
    Response {
        /// Absent only on an error about a message whose id could not be read.
        id: Option<RequestId>,
        /// The `result` or the `error`.
        outcome: Result<Payload, RpcError>,
    },
}

impl Message {
    /// Encodes the message on one line, as stdio and event streams need it.
    pub fn encode(&self) -> Bytes {
        let mut out = String::with_capacity(self.size_hint());
        out.push_str("{\"jsonrpc\":\"2.0\"");
        if let Self::Request { id, .. } | Self::Response { id: Some(id), .. } = self {
            out.push_str(",\"id\":");
            id.write(&mut out);
        }
        match self {
            Self::Request { method, params, .. } | Self::Notification { method, params } => {
                out.push_str(",\"method\":");
                write_string(&mut out, method.as_str());
                out.push_str(",\"params\":");
                params.write(&mut out, Json::write_on_one_line);
            }
            Self::Response { outcome: Ok(result), .. } => {
                out.push_str(",\"result\":");
                result.write(&mut out, Json::write_on_one_line);
            }
            Self::Response { outcome: Err(error), .. } => {
                out.push_str(",\"error\":");
                Json::from(error).write_on_one_line(&mut out);
            }
        }
        out.push('}');
        out.into()
    }

    /// About how many bytes the message takes on the wire.
    pub fn size_hint(&self) -> usize {
        let payload = match self {
            Self::Request { params, .. } | Self::Notification { params, .. } => params.size_hint(),
            Self::Response { outcome: Ok(result), .. } => result.size_hint(),
            Self::Response { outcome: Err(error), .. } => error.message.len(),
        };
        payload + 112
    }
}
