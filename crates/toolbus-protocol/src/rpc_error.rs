//! The `error` member of a response.

use serde::{Deserialize, Serialize};

use crate::Json;

/// A JSON-RPC error as it travels.
///
/// ```
/// # use toolbus_protocol::{Json, RpcError};
/// let error = RpcError::new(RpcError::INVALID_PARAMS, "`name` is missing");
/// assert_eq!(Json::from(&error).text(), r#"{"code":-32602,"message":"`name` is missing"}"#);
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RpcError {
    /// The class of error. The constants of this type name the standard ones.
    pub code: i64,
    /// One sentence for a person.
    #[serde(default)]
    pub message: String,
    /// Details whose shape depends on the code.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<Json>,
}

impl RpcError {
    /// The message is not JSON.
    pub const PARSE_ERROR: i64 = -32700;
    /// The message is not a JSON-RPC request.
    pub const INVALID_REQUEST: i64 = -32600;
    /// The peer has no such method.
    pub const METHOD_NOT_FOUND: i64 = -32601;
    /// The params do not fit the method.
    pub const INVALID_PARAMS: i64 = -32602;
    /// The peer failed.
    pub const INTERNAL_ERROR: i64 = -32603;
    /// An HTTP header is missing or disagrees with the body.
    pub const HEADER_MISMATCH: i64 = -32020;
    /// The request needs a capability that the client did not declare.
    pub const MISSING_CAPABILITY: i64 = -32021;
    /// The server does not speak the requested revision.
    pub const UNSUPPORTED_VERSION: i64 = -32022;

    /// An error without `data`.
    pub fn new(code: i64, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), data: None }
    }
}

impl From<&RpcError> for Json {
    fn from(error: &RpcError) -> Self {
        Self::encode(error).expect("an integer, a string and valid JSON serialize")
    }
}
